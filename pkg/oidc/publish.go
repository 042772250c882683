package oidc

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"issuer-migrate/pkg/issuer"
)

// step is one change to AWS.
type step struct {
	what string
	do   func(context.Context) error
}

// Publish writes the site's documents, makes them readable and registers the IAM
// provider, as far as that is not done yet. It returns the changes that it made,
// or with dryRun would make.
//
// The checks are those of Preflight; if they block, nothing is changed. After a
// change Publish waits for it to show from outside, and adds a blocking check if
// it doesn't. IAM is changed only once the issuer's URL serves the site's keys.
// After an error, calling it again carries on.
func (c *Client) Publish(ctx context.Context, s Site, dryRun bool) (changes []string, checks issuer.Checks, err error) {
	v := c.survey(ctx, s)
	if v.checks.Blocked() {
		return nil, v.checks, nil
	}
	inS3, inIAM := v.bucketSteps(), c.providerSteps(v.provider, s)
	if len(inS3)+len(inIAM) == 0 {
		return nil, v.checks, nil
	}
	// A provider makes AWS trust whoever answers at its URL, so the documents are proven first.
	for _, part := range []struct {
		steps   []step
		awaited string
		check   func() issuer.Check
	}{
		{inS3, "the documents to show", func() issuer.Check { return c.checkDocumentsServed(ctx, s, "") }},
		{inIAM, "the provider to show", func() issuer.Check { return c.checkProvider(ctx, s) }},
	} {
		for _, step := range part.steps {
			if !dryRun {
				c.progress(step.what)
				if err := step.do(ctx); err != nil {
					return changes, v.checks, fmt.Errorf("could not %s: %w. %s", step.what, err, remedyFor(err))
				}
			}
			changes = append(changes, step.what)
		}
		var outcome issuer.Check
		if !dryRun && !c.await(ctx, part.awaited, func() bool { outcome = part.check(); return !outcome.Blocks() }) {
			return changes, append(v.checks, outcome), ctx.Err()
		}
	}
	return changes, v.checks, nil
}

// bucketSteps are the changes to make in S3.
func (v *survey) bucketSteps() (steps []step) {
	s := v.site
	if v.create {
		steps = append(steps, step{fmt.Sprintf("create bucket %s in %s, with ACLs off", s.Store.Bucket, s.Store.Region), v.createBucket})
	}
	var documents []step
	for _, w := range v.writes {
		what := "write " + s.objectURL(w.path)
		if v.access.acl {
			what += " with a public-read ACL"
		}
		documents = append(documents, step{what, func(ctx context.Context) error { return v.put(ctx, w) }})
	}
	var opening []string
	if v.access.loosen {
		opening = append(opening, "turn off BlockPublicPolicy and RestrictPublicBuckets")
	}
	if v.access.grant {
		opening = append(opening, "add a policy statement that lets anybody read the two documents")
	}
	var open []step
	if opening != nil {
		open = []step{{strings.Join(opening, " and ") + " on bucket " + s.Store.Bucket, v.open}}
	}
	// An existing bucket is opened only once the documents are in. A new one is
	// opened at once, since a later run could not tell that it is ours.
	if v.create {
		return slices.Concat(steps, open, documents)
	}
	return append(documents, open...)
}

func (v *survey) createBucket(ctx context.Context) error {
	input := &s3.CreateBucketInput{Bucket: v.bucket.name}     // ACLs are off by default, and saying so would take another permission
	if region := v.site.Store.Region; region != "us-east-1" { // which S3 refuses to have named
		input.CreateBucketConfiguration = &types.CreateBucketConfiguration{LocationConstraint: types.BucketLocationConstraint(region)}
	}
	_, err := v.bucket.CreateBucket(ctx, input)
	if hasCode(err, "BucketAlreadyExists") {
		return errors.New("another account has a bucket of that name")
	} else if err != nil && !hasCode(err, "BucketAlreadyOwnedByYou") { // the answer to an earlier attempt was lost
		return v.bucket.failed("s3:CreateBucket", err)
	}
	v.client.await(ctx, "the bucket to appear", func() bool {
		_, err = v.client.BucketRegion(ctx, *v.bucket.name)
		return !errors.Is(err, ErrNoBucket)
	})
	return err
}

// put writes a document as kOps will, with the bucket's default encryption, and
// only over what the survey saw.
func (v *survey) put(ctx context.Context, w write) error {
	key, action := v.site.Store.Key(w.path), "s3:PutObject"
	input := &s3.PutObjectInput{Bucket: v.bucket.name, Key: &key, Body: bytes.NewReader(w.data), ContentType: aws.String("application/json"), IfMatch: w.replaces.etag}
	if !w.replaces.exists {
		input.IfNoneMatch = aws.String("*")
	}
	if v.access.acl {
		input.ACL, action = types.ObjectCannedACLPublicRead, "s3:PutObject and s3:PutObjectAcl"
	}
	_, err := v.bucket.PutObject(ctx, input)
	if !hasCode(err, "PreconditionFailed") {
		return failed(action, *v.bucket.name+"/"+key, err)
	}
	now, err := v.bucket.object(ctx, key)
	if err == nil && !bytes.Equal(now.data, w.data) { // equal if the answer to an earlier attempt was lost
		return errors.New("somebody else wrote it in the meantime")
	}
	return err
}

// open lets a policy make the documents public. If the policy is refused, an
// existing bucket gets its Block Public Access back.
func (v *survey) open(ctx context.Context) error {
	if !v.access.loosen {
		return v.addGrant(ctx)
	}
	before, err := v.bucket.block(ctx)
	if err != nil {
		return err
	}
	if err := v.bucket.setBlock(ctx, block{blockACLs: before.blockACLs, ignoreACLs: before.ignoreACLs}); err != nil {
		return err
	}
	v.client.await(ctx, "S3 to accept a public policy", func() bool {
		err = v.addGrant(ctx)
		return !isDenied(err)
	})
	if err == nil || v.create {
		return err
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), attemptLimit)
	defer cancel()
	if restoreErr := v.bucket.setBlock(ctx, before); restoreErr != nil {
		return fmt.Errorf("%w; Block Public Access stays loosened, as %w", err, restoreErr)
	}
	return fmt.Errorf("%w; Block Public Access is as it was", err)
}

// addGrant adds our statement to the policy as it is this moment. S3 has no
// conditional put of a policy, so the time between read and write is kept short.
func (v *survey) addGrant(ctx context.Context) error {
	policy, err := v.bucket.policy(ctx)
	if err != nil || v.site.granted(policy) {
		return err
	}
	_, err = v.bucket.PutBucketPolicy(ctx, &s3.PutBucketPolicyInput{Bucket: v.bucket.name, Policy: aws.String(policy.With(v.site.grant()).String())})
	if _, message := apiError(err); isDenied(err) && strings.Contains(message, "BlockPublicPolicy") {
		return fmt.Errorf("%w; if neither the bucket nor the account shows that setting, ask whether the organization enforces it: then a CDN in front of a private bucket is the way", v.bucket.failed("s3:PutBucketPolicy", err))
	}
	return v.bucket.failed("s3:PutBucketPolicy", err)
}
