package oidc

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws/arn"

	"issuer-migrate/internal/awspolicy"
	"issuer-migrate/pkg/issuer"
)

// PendingIssuer stands for the URL of a distribution that is not made yet: CloudFront picks its domain.
const PendingIssuer = "https://new-distribution.cloudfront.invalid"

// CDN asks for a CloudFront distribution in front of a private bucket.
type CDN struct {
	// Certificate is the ARN of an ACM certificate for the host of the site's Issuer. Without
	// one, the issuer is the distribution's own URL, which is PendingIssuer until it is made.
	Certificate string
}

// Validate checks, without asking AWS, that a distribution can serve the store as the issuer.
func (d CDN) Validate(store issuer.Store, issuerURL string) issuer.Checks {
	refuse := func(remedy, format string, args ...any) issuer.Checks {
		return issuer.Checks{fail(idCDN, remedy, format, args...)}
	}
	const ownCDN = "Serve the documents yourself, and give that URL with --to, without --create-cdn."
	certificate, err := arn.Parse(d.Certificate)
	_, fits := originPath(store, issuerURL)
	switch partition := partitionOf(store.Region); {
	case partition == "aws-us-gov":
		return refuse(ownCDN, "GovCloud has no CloudFront")
	case partition == "aws-eusc":
		return refuse(ownCDN, "the European Sovereign Cloud has no CloudFront that can be set up from here")
	case partition == "aws-cn":
		return refuse(ownCDN, "in China, CloudFront serves only a domain of your own with an ICP registration, which can't be set up from here")
	case d.Certificate == "" && issuerURL != PendingIssuer && !strings.HasSuffix(issuerURL, ".cloudfront.net"):
		return refuse("Give --cdn-certificate, or leave out --to to use CloudFront's own domain.", "a distribution for %s needs a certificate for that domain", issuerURL)
	case d.Certificate == "" && issuerURL == PendingIssuer:
		return issuer.Checks{warn(idCDN, "`issuer-migrate publish --create-cdn --yes` makes it and prints its URL; apply does the same on its way.",
			"CloudFront picks the new issuer's domain when the distribution is made: %s stands for it here", PendingIssuer)}
	case d.Certificate == "":
	case issuerURL == PendingIssuer || (Site{Issuer: issuerURL, Store: store}).direct():
		return refuse("Give the domain with --to https://DOMAIN.", "--cdn-certificate is for a domain of your own")
	case err != nil || certificate.Service != "acm" || certificate.Region != "us-east-1":
		return refuse("Request or import one there, and give its ARN.", "CloudFront takes only an ACM certificate in us-east-1, and %q is none", d.Certificate)
	case !fits:
		return refuse("Give --to without a path, or with the end of the store's prefix as its path.", "no distribution can serve %s at %s", store, issuerURL)
	}
	return nil
}

// originPath is the part of the store's prefix that the issuer's path leaves out.
func originPath(store issuer.Store, issuerURL string) (path string, fits bool) {
	u, err := url.Parse(issuerURL)
	if err != nil {
		return "", false
	}
	return strings.CutSuffix(strings.TrimSuffix("/"+store.Prefix, "/"), u.Path)
}

// cdnName is the name of a store's origin access control, and the comment by which its distribution is found again.
func cdnName(store issuer.Store) string {
	digest := sha256.Sum256([]byte(store.String()))
	return fmt.Sprintf("issuer-migrate-%.32s-%x", store.Bucket, digest[:8])
}

func (s Site) originHost() string {
	return hostIn(s.Store.URL(false))
}

// aliases has the issuer's host if that is a domain of the user's.
func (s Site) aliases() []string {
	if s.CDN.Certificate == "" {
		return nil
	}
	return []string{hostIn(s.Issuer)}
}

// cdnGrant is the statement that lets one distribution read the two documents.
func (s Site) cdnGrant(distributionARN string) awspolicy.Statement {
	return awspolicy.Statement{
		Sid: s.sid(cdnSid), Effect: awspolicy.Allow, Principal: awspolicy.Principal{"Service": {awspolicy.CloudFront}},
		Action: awspolicy.Values{"s3:GetObject"}, Resource: s.documentARNs(),
		Condition: awspolicy.Conditions{"StringEquals": {"AWS:SourceArn": {distributionARN}}},
	}
}

// CreateCDN is the part of Publish that needs no issuer: it makes the bucket and the distribution of a
// site with a CDN, and waits for CloudFront. CDNURL then has the issuer. Calling it again carries on.
func (p *Publisher) CreateCDN(ctx context.Context, s Site) (changes []string, checks issuer.Checks, err error) {
	if s.CDN == nil {
		return nil, nil, errors.New("the site asks for no CDN")
	}
	v := p.survey(ctx, s)
	if v.checks.Blocked() {
		return nil, v.checks, nil
	}
	changes, err = p.take(ctx, v.inNewBucket(v.cdnSteps()), false)
	return changes, v.checks, withRemedy(err)
}

// lookAtCDN finds the site's distribution. One that differs from what we would make is never changed.
func (v *survey) lookAtCDN(ctx context.Context) (err error) {
	const remedy = "Put that right in CloudFront, or use another prefix."
	s := v.site
	if v.cdn, err = v.cloudFront.findDistribution(ctx, s.Store); err != nil {
		return err
	}
	d := v.cdn
	path, _ := originPath(s.Store, s.Issuer)
	switch ownDomain := s.CDN.Certificate != ""; {
	case !d.exists && !ownDomain && s.Issuer != PendingIssuer:
		v.add(fail(idCDN, "Leave out --create-cdn if that distribution is your own, and --to if it is not.", "%s is not a distribution that was made for %s", s.Issuer, s.Store))
	case !d.exists:
		v.cdn.arn = "arn:aws:cloudfront::" + v.storage.id + ":distribution/PENDING"
		v.add(pass(idCDN, "a CloudFront distribution will be made in front of %s", s.Store))
	case !d.enabled:
		v.add(fail(idCDN, "Enable it, or let `issuer-migrate cleanup` finish removing it.", "distribution %s, made for %s, is disabled", d.id, s.Store))
	case d.origin != s.originHost()+path || d.control == "":
		v.add(fail(idCDN, remedy, "distribution %s should read %s with origin access control, and reads %s", d.id, s.originHost()+path, d.origin))
	case len(issuer.Without(s.aliases(), d.aliases)) > 0 || !ownDomain && s.Issuer != PendingIssuer && s.Issuer != "https://"+d.domain:
		v.add(fail(idCDN, remedy, "distribution %s, made for %s, serves %s and not %s", d.id, s.Store, strings.Join(append(d.aliases, d.domain), ", "), s.Issuer))
	default:
		v.add(pass(idCDN, "distribution %s (%s) stands in front of %s", d.id, d.domain, s.Store))
	}
	return nil
}

// withCDNGrant replaces the statement of a distribution that is gone.
func (v *survey) withCDNGrant(policy awspolicy.Policy) awspolicy.Policy {
	s := v.site
	if s.allows(policy, v.read) {
		return policy
	}
	stale := func(statement awspolicy.Statement) bool {
		return statement.Sid == s.sid(cdnSid) && s.isGrant(statement)
	}
	return policy.Without(stale).With(s.cdnGrant(v.cdn.arn))
}

// cdnSteps come after the bucket is ours: a distribution serves whoever holds its origin's name.
func (v *survey) cdnSteps() (steps []step) {
	s, c := v.site, v.cloudFront
	if s.CDN == nil {
		return nil
	}
	if !v.cdn.exists {
		steps = append(steps, step{"create a CloudFront distribution with origin access control in front of " + s.Store.String(), func(ctx context.Context) (err error) {
			v.cdn, err = c.createDistribution(ctx, s)
			return err
		}})
	}
	if !v.cdn.exists || !s.allows(v.policy, v.read) {
		steps = append(steps, step{"add a policy statement that lets the distribution read the two documents on bucket " + s.Store.Bucket, func(ctx context.Context) error {
			return v.bucket.editPolicy(ctx, v.withCDNGrant)
		}})
	}
	if !v.cdn.deployed {
		steps = append(steps, step{"wait for CloudFront to deploy the distribution", func(ctx context.Context) error {
			_, err := c.awaitDeployment(ctx, v.cdn.id)
			return err
		}})
	}
	return steps
}
