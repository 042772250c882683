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

// Publisher puts an issuer in place in AWS, and removes one.
type Publisher struct {
	waiter
	buckets    *Buckets
	cloudFront *CloudFront
	iam        *IAM
	prover     *Prover
}

// Preflight finds out, without changing anything, whether the site can be published, whether kOps
// can look after it from the switch on, and what Publish would change. Permission to write shows only in Publish.
func (p *Publisher) Preflight(ctx context.Context, s Site) (changes []string, checks issuer.Checks) {
	v := p.survey(ctx, s)
	if v.checks.Blocked() {
		return nil, v.checks
	}
	changes, _ = p.take(ctx, slices.Concat(v.bucketSteps(), p.iam.providerSteps(v.provider, s)), true) // a dry run doesn't fail
	return changes, append(v.checks, v.checkKopsAccess(ctx)...)
}

// Publish writes the site's documents, makes them readable and registers the IAM
// provider, as far as that is not done yet. It returns the changes that it made.
// With dryRun it is Preflight.
//
// If the site can't be published, nothing is changed. After a change Publish waits for it to show
// to an anonymous reader, and adds a blocking check if it doesn't. IAM is changed only once
// the issuer's URL serves the site's keys. After an error, calling it again carries on.
func (p *Publisher) Publish(ctx context.Context, s Site, dryRun bool) (changes []string, checks issuer.Checks, err error) {
	if dryRun {
		changes, checks = p.Preflight(ctx, s)
		return changes, checks, nil
	}
	v := p.survey(ctx, s)
	if v.checks.Blocked() {
		return nil, v.checks, nil
	}
	if s.Issuer == PendingIssuer {
		return nil, v.checks, errors.New("the distribution's URL is not known yet: CreateCDN comes first")
	}
	inS3, inIAM := v.bucketSteps(), p.iam.providerSteps(v.provider, s)
	if len(inS3)+len(inIAM) == 0 {
		return nil, append(v.checks, v.checkKopsAccess(ctx)...), nil
	}
	// A provider makes AWS trust whoever answers at its URL, so the documents are proven first.
	if changes, err = p.take(ctx, inS3, false); err != nil {
		return changes, v.checks, fmt.Errorf("%w. %s", err, v.remedyFor(err))
	}
	var outcome issuer.Check
	if !p.await(ctx, "the documents to show", func() bool { outcome = p.prover.checkDocumentsServed(ctx, s, ""); return !outcome.Blocks() }) {
		return changes, append(v.checks, v.explainUnserved(ctx, outcome)), ctx.Err()
	}
	more, err := p.take(ctx, inIAM, false)
	if changes = append(changes, more...); err != nil {
		return changes, v.checks, withRemedy(err)
	}
	if !p.await(ctx, "the provider to show", func() bool { outcome = p.iam.checkProvider(ctx, s); return !outcome.Blocks() }) {
		return changes, append(v.checks, outcome), ctx.Err()
	}
	return changes, append(v.checks, v.checkKopsAccess(ctx)...), nil
}

// take makes the changes in order, and returns those that it made, or with dryRun would make.
func (p *Publisher) take(ctx context.Context, steps []step, dryRun bool) (changes []string, err error) {
	for _, step := range steps {
		if !dryRun {
			p.progress(step.what)
			if err := step.do(ctx); err != nil {
				return changes, fmt.Errorf("could not %s: %w", step.what, err)
			}
		}
		changes = append(changes, step.what)
	}
	return changes, nil
}

// explainUnserved gives the remedy for documents that are in place and can't be read. A bucket that
// this run opened in vain is closed again, unless there is a provider: STS may be reading what this machine can't.
func (v *survey) explainUnserved(ctx context.Context, outcome issuer.Check) issuer.Check {
	s := v.site
	outcome.Fix = issuer.Fix{} // publishing has been tried
	switch {
	case s.CDN != nil && s.CDN.Certificate != "":
		outcome.Remedy = fmt.Sprintf("Point the DNS name %s at %s, with a CNAME or an alias record. Then run the command again.", s.aliases()[0], v.cdn.domain)
	case outcome.Result == issuer.Unknown:
	case s.CDN != nil:
		outcome.Remedy = "Run the command again in a few minutes. If that doesn't help, ask whether a control policy of the organization keeps CloudFront from reading the bucket."
	case v.access.grant && v.grantLost(ctx):
		outcome.Remedy = "Something else has replaced the bucket's policy since, and the statement for the documents is gone. If Terraform owns the policy, add the statement there: `issuer-migrate publish --out DIR` writes it."
	case s.direct():
		outcome.Remedy = unseenDenial
	default:
		outcome.Remedy = fmt.Sprintf("The documents are in %s. See that %s serves them to anybody, and has cached nothing older; then run the command again.", s.Store, s.Issuer)
	}
	switch {
	case v.loosened == nil || ctx.Err() != nil:
	case v.provider.exists:
		outcome.Message += "; Block Public Access stays loosened, as the issuer may be in use"
	default:
		outcome.Message += "; " + v.close(ctx)
	}
	return outcome
}

// bucketSteps are the changes to make in S3 and CloudFront.
func (v *survey) bucketSteps() []step {
	s, steps := v.site, v.cdnSteps()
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
	// An existing bucket is opened only once the documents are in. A new one is opened
	// at once: if it could not be tagged, a later run can't tell that it is ours.
	if v.create {
		return v.inNewBucket(slices.Concat(steps, open, documents))
	}
	return slices.Concat(steps, documents, open)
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
