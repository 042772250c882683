package oidc

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"issuer-migrate/pkg/issuer"
)

// madeForTag names the cluster for which a bucket was made. By it a rerun knows a bucket that --create-bucket covers.
const madeForTag = "issuer-migrate/made-for"

// inAccountNamespace reports whether the bucket's name is one that no other account can have.
func inAccountNamespace(bucket string) bool { return issuer.Store{Bucket: bucket}.NamedRegion() != "" }

// checkNewName judges the name of a bucket that is to be made.
func (v *survey) checkNewName() issuer.Check {
	name, region := v.site.Store.Bucket, v.site.Store.Region
	suffix := "-" + v.storage.id + "-" + region + "-an"
	switch {
	case !strings.HasSuffix(name, "-an"):
		return warn(idBucket, "Prefer a name that ends in "+suffix+", which no other account can ever have.",
			"bucket %s will be made in %s; if it is ever deleted, whoever takes its name can sign as the issuer", name, region)
	case !strings.HasSuffix(name, suffix):
		return fail(idBucket, "End the name in "+suffix+".", "account %s can't make bucket %s in %s: a name that ends in -an must have the account and the region before that", v.storage.id, name, region)
	}
	return pass(idBucket, "bucket %s will be made in %s, under a name that only account %s can have", name, region, v.storage.id)
}

// inNewBucket puts the making of the bucket, if that is needed, before the steps. They are then tried
// again while S3 says that there is no such bucket, as it may even after it has shown it.
func (v *survey) inNewBucket(steps []step) []step {
	if !v.create {
		return steps
	}
	all := []step{{fmt.Sprintf("create bucket %s in %s, with ACLs off", v.site.Store.Bucket, v.site.Store.Region), v.createBucket}}
	for _, s := range steps {
		all = append(all, step{s.what, func(ctx context.Context) error {
			return v.retryOn(ctx, "S3 to show the new bucket", func() error { return s.do(ctx) }, "NoSuchBucket")
		}})
	}
	return all
}

// createBucket tags the bucket in the same request, as an organization may demand. That
// takes one more permission, without which the bucket is made bare.
func (v *survey) createBucket(ctx context.Context) error {
	s := v.site
	tags := map[string]string{madeForTag: s.Cluster}
	maps.Copy(tags, s.Labels)
	err := v.bucket.create(ctx, s.Store.Region, tags)
	if Permanent(err) {
		if err = v.bucket.create(ctx, s.Store.Region, nil); err == nil && len(s.Labels) > 0 {
			v.add(warn(idBucket, "Tag it yourself; to tag a new bucket, allow s3:TagResource.", "bucket %s could not be given the cluster's cloudLabels", s.Store.Bucket))
		}
	}
	return err
}

func (b bucket) create(ctx context.Context, region string, tags map[string]string) error {
	input := &s3.CreateBucketInput{Bucket: b.name} // ACLs are off by default, and saying so would take another permission
	if inAccountNamespace(*b.name) {
		input.BucketNamespace = types.BucketNamespaceAccountRegional
	}
	if region != "us-east-1" { // which S3 refuses to have named
		input.CreateBucketConfiguration = &types.CreateBucketConfiguration{LocationConstraint: types.BucketLocationConstraint(region)}
	}
	for _, key := range slices.Sorted(maps.Keys(tags)) {
		config := cmp.Or(input.CreateBucketConfiguration, &types.CreateBucketConfiguration{})
		config.Tags = append(config.Tags, types.Tag{Key: &key, Value: aws.String(tags[key])})
		input.CreateBucketConfiguration = config
	}
	_, err := b.CreateBucket(ctx, input)
	if hasCode(err, "BucketAlreadyOwnedByYou") { // the answer to an earlier attempt was lost
		return nil
	}
	return b.failed("s3:CreateBucket", err)
}

// madeFor reports whether the bucket is known to have been made for the cluster.
func (b bucket) madeFor(ctx context.Context, cluster string) bool {
	out, err := b.GetBucketTagging(ctx, &s3.GetBucketTaggingInput{Bucket: b.name})
	return err == nil && slices.ContainsFunc(out.TagSet, func(tag types.Tag) bool {
		return aws.ToString(tag.Key) == madeForTag && aws.ToString(tag.Value) == cluster
	})
}
