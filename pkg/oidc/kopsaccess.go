package oidc

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"issuer-migrate/pkg/issuer"
)

// checkKopsAccess makes the reads that each `kops update` makes from the switch on, with the credentials
// that kops has for them. Without one of them, the migration would stop between two rolls.
func (v *survey) checkKopsAccess(ctx context.Context) (checks issuer.Checks) {
	report := func(who string, err error) {
		if err == nil {
			return
		}
		check := finding(idPermissions, issuer.Unknown, v.remedyFor(err), "from the switch on, kops needs what %s can't do: %v", who, err)
		if check.Subject = "kops"; isDenied(err) {
			check.Result, check.Remedy = issuer.Fail, check.Remedy+" If kops runs with other credentials that may, waive this finding."
		}
		checks = append(checks, check)
	}
	inIAM := v.account.caller
	if v.iam.role != "" {
		inIAM = v.iam.role + " (KOPS_AWS_ROLE_ARN)"
	}
	report(inIAM, v.iam.readEveryProvider(ctx))
	report(v.storage.caller, v.readAsKops(ctx))
	if writes := v.provider.kopsWrites(v.site); len(writes) > 0 {
		checks = append(checks, warn(idPermissions, "See that "+inIAM+" has "+strings.Join(writes, ", ")+".",
			"at the switch kops will change %s, and its permission for that can't be tried", v.provider.arn))
	}
	return checks
}

// readEveryProvider is how kOps finds the cluster's provider. It gives up at the first that it can't read.
func (c *IAM) readEveryProvider(ctx context.Context) error {
	list, err := c.api.ListOpenIDConnectProviders(ctx, &iam.ListOpenIDConnectProvidersInput{})
	if err != nil {
		return failed("iam:ListOpenIDConnectProviders", "the account", err)
	}
	for _, item := range list.OpenIDConnectProviderList {
		_, err := c.api.GetOpenIDConnectProvider(ctx, &iam.GetOpenIDConnectProviderInput{OpenIDConnectProviderArn: item.Arn})
		if err != nil && !hasCode(err, "NoSuchEntity") {
			return failed("iam:GetOpenIDConnectProvider", aws.ToString(item.Arn), err)
		}
	}
	return nil
}

// readAsKops makes those of kOps' reads in S3 that the survey has not made. What doesn't exist yet is tried once it is published.
func (v *survey) readAsKops(ctx context.Context) error {
	b := v.bucket
	if !v.foreign { // S3 tells only the owner from every region
		if _, err := b.GetBucketLocation(ctx, &s3.GetBucketLocationInput{Bucket: b.name}); err != nil && !hasCode(err, "NoSuchBucket") {
			return b.failed("s3:GetBucketLocation", err)
		}
	}
	for _, path := range documentPaths {
		if _, err := b.hasPublicACL(ctx, v.site.Store.Key(path)); err != nil && !hasCode(err, "NoSuchBucket", "NoSuchKey") {
			return err
		}
	}
	return nil
}

// kopsWrites returns the IAM actions by which kOps will bring a provider that somebody else made into line.
func (p provider) kopsWrites(s Site) (actions []string) {
	if !p.exists {
		return nil
	}
	if !maps.Equal(p.tags, s.tags()) {
		actions = append(actions, "iam:TagOpenIDConnectProvider", "iam:UntagOpenIDConnectProvider")
	}
	if !slices.Equal(slices.Sorted(slices.Values(p.thumbprints)), thumbprints) {
		actions = append(actions, "iam:UpdateOpenIDConnectProviderThumbprint")
	}
	if len(issuer.Without(p.audiences, s.audiences())) > 0 {
		actions = append(actions, "iam:RemoveClientIDFromOpenIDConnectProvider")
	}
	return actions
}
