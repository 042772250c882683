package oidc

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"issuer-migrate/pkg/issuer"
)

// The checks of this file are about the time after publishing: kOps must be able to rewrite the documents, and they must stay.

// checkEndpoint holds kOps to the same S3 as ours. S3_ENDPOINT redirects each of its s3:// paths.
func (v *survey) checkEndpoint() issuer.Checks {
	s := v.site
	if s.S3Endpoint == "" {
		return nil
	}
	theirs, ours := hostIn(s.S3Endpoint), hostIn(aws.ToString(v.bucket.Options().BaseEndpoint))
	switch region := cmp.Or(s.S3Region, "us-east-1"); {
	case theirs != ours && !atAWS(theirs):
		return issuer.Checks{fail(idEndpoint, "Keep kOps' state in AWS' S3, and unset S3_ENDPOINT. Or serve the documents yourself, and rename the issuer with --to alone.",
			"with S3_ENDPOINT set, kOps writes %s at %s and not in AWS, so its updates would fail or never reach the published keys", s.Store, theirs)}
	case region != s.Store.Region:
		return issuer.Checks{fail(idEndpoint, "Use a bucket in "+region+", or unset S3_ENDPOINT.",
			"with S3_ENDPOINT set, kOps takes every bucket to be in S3_REGION (%s), and bucket %s is in %s", region, s.Store.Bucket, s.Store.Region)}
	}
	return issuer.Checks{pass(idEndpoint, "S3_ENDPOINT leads kOps to the bucket that is published to")}
}

// checkStateACL is about KOPS_STATE_S3_ACL, which kOps puts on the documents too.
func (v *survey) checkStateACL(set settings) issuer.Checks {
	const remedy = "Set KOPS_STATE_S3_ACL to bucket-owner-full-control, which every bucket takes, or unset it."
	s := v.site
	public := strings.HasPrefix(s.StateACL, publicRead) || s.StateACL == "authenticated-read"
	switch {
	case s.StateACL == "":
		return nil
	case !set.acls && s.StateACL != "bucket-owner-full-control" && s.StateACL != "private":
		return issuer.Checks{fail(idStateACL, remedy, "bucket %s has ACLs off, and would refuse kOps' writes with KOPS_STATE_S3_ACL=%s", s.Store.Bucket, s.StateACL)}
	case public && set.block.blockACLs:
		return issuer.Checks{fail(idStateACL, remedy, "bucket %s blocks public ACLs, and would refuse kOps' writes with KOPS_STATE_S3_ACL=%s", s.Store.Bucket, s.StateACL)}
	}
	return issuer.Checks{pass(idStateACL, "bucket %s takes KOPS_STATE_S3_ACL=%s", s.Store.Bucket, s.StateACL)}
}

// checkLifecycle finds a rule that would take the documents away. kOps rewrites them only when the keys change.
func (v *survey) checkLifecycle(ctx context.Context) issuer.Check {
	s, b := v.site, v.bucket
	out, err := b.GetBucketLifecycleConfiguration(ctx, &s3.GetBucketLifecycleConfigurationInput{Bucket: b.name})
	if hasCode(err, "NoSuchLifecycleConfiguration") {
		return pass(idLifecycle, "bucket %s has no lifecycle rules", *b.name)
	} else if err != nil {
		return unknown(idLifecycle, b.failed("s3:GetLifecycleConfiguration", err))
	}
	documents, _ := s.documents() // validated
	for _, rule := range out.Rules {
		for _, path := range documentPaths {
			if fate := fateUnder(rule); fate != "" && selects(rule, s.Store.Key(path), int64(len(documents[path]))) {
				return fail(idLifecycle, "Narrow that rule with a prefix or a tag, or use another bucket; `issuer-migrate publish --create-bucket` makes one.",
					"lifecycle rule %q would %s %s, and from then on STS would refuse every token", aws.ToString(rule.ID), fate, s.objectURL(path))
			}
		}
	}
	return pass(idLifecycle, "no lifecycle rule of bucket %s takes the documents away", *b.name)
}

// fateUnder says how a rule makes the current version of an object unreadable, or is empty.
func fateUnder(rule types.LifecycleRule) string {
	archives := func(t types.Transition) bool {
		return t.StorageClass == types.TransitionStorageClassGlacier || t.StorageClass == types.TransitionStorageClassDeepArchive
	}
	switch e := rule.Expiration; {
	case rule.Status != types.ExpirationStatusEnabled:
	case e != nil && (e.Date != nil || aws.ToInt32(e.Days) > 0):
		return "delete"
	case slices.ContainsFunc(rule.Transitions, archives):
		return "archive"
	}
	return ""
}

// selects reports whether a rule applies to an object without tags.
func selects(rule types.LifecycleRule, key string, size int64) bool {
	filter := cmp.Or(rule.Filter, &types.LifecycleRuleFilter{})
	and := cmp.Or(filter.And, &types.LifecycleRuleAndOperator{})
	prefix := cmp.Or(aws.ToString(filter.Prefix), aws.ToString(and.Prefix), aws.ToString(rule.Prefix)) //nolint:staticcheck // S3 returns old rules in the old form
	above, below := cmp.Or(filter.ObjectSizeGreaterThan, and.ObjectSizeGreaterThan), cmp.Or(filter.ObjectSizeLessThan, and.ObjectSizeLessThan)
	return strings.HasPrefix(key, prefix) && filter.Tag == nil && len(and.Tags) == 0 && size > aws.ToInt64(above) && (aws.ToInt64(below) == 0 || size < *below)
}
