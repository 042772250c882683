package oidc

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/cloudfront"
	"github.com/aws/aws-sdk-go-v2/service/cloudfront/types"

	"issuer-migrate/internal/sleep"
	"issuer-migrate/pkg/issuer"
)

const (
	// cachingDisabled is the ID of AWS' managed cache policy. A cached key set would refuse a new signing key.
	cachingDisabled = "4135ea2d-6df8-44a3-9df3-4b5a84be39ad"
	originID        = "documents"
	leastTLS        = types.MinimumProtocolVersionTLSv122021
	deployLimit     = 45 * time.Minute
)

// distribution is a CloudFront distribution, or the lack of one.
type distribution struct {
	exists, enabled, deployed bool
	id, arn, domain           string
	aliases                   []string
	// origin is the host and path that it reads, and control the ID of that origin's access control.
	origin, control string
}

// CloudFront manages the distributions in front of stores. It goes by the credentials
// for S3, as a distribution belongs with its bucket.
type CloudFront struct {
	waiter
	api *cloudfront.Client
}

// CDNURL returns the URL of the distribution that was made for a store, or PendingIssuer if there is none.
func (c *CloudFront) CDNURL(ctx context.Context, store issuer.Store) (string, error) {
	if partitionOf(c.api.Options().Region) != "aws" || partitionOf(store.Region) != "aws" {
		return PendingIssuer, nil // CDN.Validate says why not
	}
	d, err := c.findDistribution(ctx, store)
	if err != nil {
		return "", withRemedy(err)
	}
	if !d.exists {
		return PendingIssuer, nil
	}
	return "https://" + d.domain, nil
}

func (c *CloudFront) findDistribution(ctx context.Context, store issuer.Store) (found distribution, err error) {
	pages := cloudfront.NewListDistributionsPaginator(c.api, &cloudfront.ListDistributionsInput{})
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil || page.DistributionList == nil {
			return found, failed("cloudfront:ListDistributions", "the account", err)
		}
		for _, item := range page.DistributionList.Items {
			if aws.ToString(item.Comment) != cdnName(store) {
				continue
			}
			if found.exists {
				return found, conflict{fmt.Errorf("distributions %s and %s both have the comment %s, which only the one that serves the issuer may have", found.id, aws.ToString(item.Id), cdnName(store))}
			}
			found = distribution{
				exists: true, enabled: aws.ToBool(item.Enabled), deployed: aws.ToString(item.Status) == "Deployed",
				id: aws.ToString(item.Id), arn: aws.ToString(item.ARN), domain: aws.ToString(item.DomainName),
			}
			if item.Aliases != nil {
				found.aliases = item.Aliases.Items
			}
			if item.Origins != nil && len(item.Origins.Items) == 1 {
				origin := item.Origins.Items[0]
				found.origin, found.control = aws.ToString(origin.DomainName)+aws.ToString(origin.OriginPath), aws.ToString(origin.OriginAccessControlId)
			}
		}
	}
	return found, nil
}

// findOriginControl returns the ID of the store's origin access control, or "".
func (c *CloudFront) findOriginControl(ctx context.Context, store issuer.Store) (string, error) {
	pages := cloudfront.NewListOriginAccessControlsPaginator(c.api, &cloudfront.ListOriginAccessControlsInput{})
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil || page.OriginAccessControlList == nil {
			return "", failed("cloudfront:ListOriginAccessControls", "the account", err)
		}
		for _, item := range page.OriginAccessControlList.Items {
			if aws.ToString(item.Name) == cdnName(store) {
				return aws.ToString(item.Id), nil
			}
		}
	}
	return "", nil
}

func (c *CloudFront) createOriginControl(ctx context.Context, store issuer.Store) (id string, err error) {
	out, err := c.api.CreateOriginAccessControl(ctx, &cloudfront.CreateOriginAccessControlInput{OriginAccessControlConfig: &types.OriginAccessControlConfig{
		Name: aws.String(cdnName(store)), OriginAccessControlOriginType: types.OriginAccessControlOriginTypesS3,
		SigningBehavior: types.OriginAccessControlSigningBehaviorsAlways, SigningProtocol: types.OriginAccessControlSigningProtocolsSigv4,
	}})
	if err == nil {
		return aws.ToString(out.OriginAccessControl.Id), nil
	} else if !hasCode(err, "OriginAccessControlAlreadyExists") {
		return "", failed("cloudfront:CreateOriginAccessControl", cdnName(store), err)
	}
	if !c.await(ctx, "CloudFront to list it", func() bool { id, err = c.findOriginControl(ctx, store); return id != "" || err != nil }) {
		return "", fmt.Errorf("CloudFront has the origin access control %s, and doesn't list it yet", cdnName(store))
	}
	return id, err
}

// createDistribution can't make a second one. A name is taken by one origin access control only, and
// that one's ID is the distribution's caller reference, which CloudFront takes once.
func (c *CloudFront) createDistribution(ctx context.Context, s Site) (d distribution, err error) {
	control, err := c.createOriginControl(ctx, s.Store)
	if err != nil {
		return d, err
	}
	tags := &types.Tags{}
	labels := s.cdnTags()
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		tags.Items = append(tags.Items, types.Tag{Key: &key, Value: aws.String(labels[key])})
	}
	_, err = c.api.CreateDistributionWithTags(ctx, &cloudfront.CreateDistributionWithTagsInput{
		DistributionConfigWithTags: &types.DistributionConfigWithTags{DistributionConfig: s.distributionConfig(control), Tags: tags},
	})
	if err != nil && !hasCode(err, "DistributionAlreadyExists") {
		return d, failed("cloudfront:CreateDistribution and cloudfront:TagResource", s.Store.String(), err)
	}
	if !c.await(ctx, "CloudFront to list it", func() bool { d, err = c.findDistribution(ctx, s.Store); return d.exists || err != nil }) {
		return d, fmt.Errorf("CloudFront has made the distribution, and lists none with the comment %s; if it was deleted by hand, delete the origin access control of that name too", cdnName(s.Store))
	}
	return d, err
}

func (s Site) cdnTags() map[string]string {
	tags := map[string]string{clusterTag: s.Cluster}
	maps.Copy(tags, s.Labels)
	return tags
}

func (s Site) distributionConfig(control string) *types.DistributionConfig {
	path, _ := originPath(s.Store, s.Issuer)
	config := &types.DistributionConfig{
		CallerReference: aws.String("issuer-migrate-" + control), Comment: aws.String(cdnName(s.Store)), Enabled: aws.Bool(true), IsIPV6Enabled: aws.Bool(true),
		Origins: &types.Origins{Quantity: aws.Int32(1), Items: []types.Origin{{
			Id: aws.String(originID), DomainName: aws.String(s.originHost()), OriginPath: &path,
			OriginAccessControlId: &control, S3OriginConfig: &types.S3OriginConfig{OriginAccessIdentity: aws.String("")},
		}}},
		DefaultCacheBehavior: &types.DefaultCacheBehavior{
			TargetOriginId: aws.String(originID), ViewerProtocolPolicy: types.ViewerProtocolPolicyHttpsOnly, CachePolicyId: aws.String(cachingDisabled),
		},
		ViewerCertificate: &types.ViewerCertificate{CloudFrontDefaultCertificate: aws.Bool(true)},
	}
	if aliases := s.aliases(); aliases != nil {
		config.Aliases = &types.Aliases{Quantity: aws.Int32(1), Items: aliases}
		config.ViewerCertificate = &types.ViewerCertificate{ACMCertificateArn: &s.CDN.Certificate, SSLSupportMethod: types.SSLSupportMethodSniOnly, MinimumProtocolVersion: leastTLS}
	}
	return config
}

// awaitDeployment returns the distribution's version once its last change is in effect.
func (c *CloudFront) awaitDeployment(ctx context.Context, id string) (etag *string, err error) {
	began := time.Now()
	for said := began; ; {
		out, err := c.api.GetDistribution(ctx, &cloudfront.GetDistributionInput{Id: &id})
		switch {
		case err != nil:
			return nil, failed("cloudfront:GetDistribution", id, err)
		case aws.ToString(out.Distribution.Status) == "Deployed":
			return out.ETag, nil
		case time.Since(began) > deployLimit:
			return nil, errors.New("it is still in progress after " + deployLimit.String())
		case time.Since(said) > time.Minute:
			said = time.Now()
			c.progress(fmt.Sprintf("CloudFront has been deploying %s for %s; it can take half an hour", id, time.Since(began).Round(time.Minute)))
		}
		if err := sleep.For(ctx, max(c.timeout/6, shortestPause)); err != nil {
			return nil, err
		}
	}
}

// deleteDistribution disables it first, as CloudFront demands. One that is gone is no error.
func (c *CloudFront) deleteDistribution(ctx context.Context, id string) error {
	err := c.retryOn(ctx, "CloudFront to let the distribution go", func() error {
		out, err := c.api.GetDistribution(ctx, &cloudfront.GetDistributionInput{Id: &id})
		if err != nil {
			return failed("cloudfront:GetDistribution", id, err)
		}
		if config := out.Distribution.DistributionConfig; aws.ToBool(config.Enabled) {
			config.Enabled = aws.Bool(false)
			if _, err := c.api.UpdateDistribution(ctx, &cloudfront.UpdateDistributionInput{Id: &id, IfMatch: out.ETag, DistributionConfig: config}); err != nil {
				return failed("cloudfront:UpdateDistribution", id, err)
			}
		}
		etag, err := c.awaitDeployment(ctx, id)
		if err != nil {
			return err
		}
		_, err = c.api.DeleteDistribution(ctx, &cloudfront.DeleteDistributionInput{Id: &id, IfMatch: etag})
		return failed("cloudfront:DeleteDistribution", id, err)
	}, "DistributionNotDisabled", "PreconditionFailed", "InvalidIfMatchVersion")
	if hasCode(err, "NoSuchDistribution") {
		return nil
	}
	return err
}

func (c *CloudFront) deleteOriginControl(ctx context.Context, id string) error {
	err := c.retryOn(ctx, "CloudFront to see that the distribution is gone", func() error {
		out, err := c.api.GetOriginAccessControl(ctx, &cloudfront.GetOriginAccessControlInput{Id: &id})
		if err != nil {
			return failed("cloudfront:GetOriginAccessControl", id, err)
		}
		_, err = c.api.DeleteOriginAccessControl(ctx, &cloudfront.DeleteOriginAccessControlInput{Id: &id, IfMatch: out.ETag})
		return failed("cloudfront:DeleteOriginAccessControl", id, err)
	}, "OriginAccessControlInUse")
	if hasCode(err, "NoSuchOriginAccessControl") {
		return nil
	}
	return err
}
