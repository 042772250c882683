package oidc

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"issuer-migrate/internal/awspolicy"
	"issuer-migrate/pkg/issuer"
)

// owner is whose an existing bucket is.
type owner int

const (
	ownBucket     owner = iota
	sharedBucket        // another account's, which lets us in
	closedBucket        // another account's, which doesn't
	unknownBucket       // closed to us, and not known to be ours or another's
)

// owner tells a name that a stranger holds from a permission that we lack, though S3 answers both with 403.
func (b bucket) owner(ctx context.Context, account string) (owner, error) {
	_, err := b.HeadBucket(ctx, &s3.HeadBucketInput{Bucket: b.name, ExpectedBucketOwner: &account})
	if !isDenied(err) {
		return ownBucket, b.failed("s3:ListBucket", err)
	}
	if _, err = b.HeadBucket(ctx, &s3.HeadBucketInput{Bucket: b.name}); !isDenied(err) {
		return sharedBucket, b.failed("s3:ListBucket", err)
	}
	list, listErr := b.ListBuckets(ctx, &s3.ListBucketsInput{Prefix: b.name})
	switch {
	case listErr != nil:
		return unknownBucket, nil
	case slices.ContainsFunc(list.Buckets, func(own types.Bucket) bool { return aws.ToString(own.Name) == *b.name }):
		return ownBucket, b.failed("s3:ListBucket", err)
	}
	return closedBucket, nil
}

// checkClosed is the finding for a bucket that we can't look into.
func (v *survey) checkClosed(whose owner) issuer.Check {
	name := v.site.Store.Bucket
	remedy := "Bucket names are global: choose another. If the bucket is meant to be shared with you: " + v.askOwner()
	if whose == closedBucket {
		return fail(idBucket, remedy, "the name %s is taken by a bucket of another account, which lets account %s do nothing", name, v.storage.id)
	}
	return finding(idBucket, issuer.Unknown, "If it is yours: Allow s3:ListBucket for these credentials. If not: "+remedy,
		"bucket %s exists and is closed to %s: either another account holds the name, or a permission is missing", name, v.storage.caller)
}

// askOwner is the remedy for a bucket of another account: all that we, kOps and STS need of it.
func (v *survey) askOwner() string {
	s := v.site
	us := awspolicy.Principal{"AWS": {"arn:" + v.storage.partition + ":iam::" + v.storage.id + ":root"}}
	onDocuments := awspolicy.Values{"s3:DeleteObject", "s3:GetObject", "s3:GetObjectAcl", "s3:PutObject"}
	if s.StateACL != "" {
		onDocuments = append(onDocuments, "s3:PutObjectAcl")
	}
	policy := awspolicy.Policy{}.With(
		awspolicy.Statement{
			Effect: awspolicy.Allow, Principal: us, Resource: awspolicy.Values{s.bucketARN()},
			Action: awspolicy.Values{"s3:GetBucketLocation", "s3:GetBucketPolicyStatus", "s3:GetEncryptionConfiguration", "s3:ListBucket"},
		},
		awspolicy.Statement{Effect: awspolicy.Allow, Principal: us, Action: onDocuments, Resource: s.documentARNs()},
	)
	settings := "ACLs off"
	if s.direct() {
		policy, settings = policy.With(s.grant()), "ACLs off, SSE-S3 as the default encryption, and BlockPublicPolicy and RestrictPublicBuckets off"
	}
	return "Have its owner set " + settings + ", and merge this into its policy: " + policy.String()
}

// remedyFor sends the user to the bucket's owner for a permission that only the owner can give.
func (v *survey) remedyFor(err error) string {
	var call *callError
	if v.foreign && isDenied(err) && errors.As(err, &call) && strings.HasPrefix(call.action, "s3:") {
		return "Both accounts must allow " + call.action + ". " + v.askOwner()
	}
	return remedyFor(err)
}

func (v *survey) checkForeign(ctx context.Context) {
	s := v.site
	v.foreign = true
	v.add(warn(idBucket, "Go on only if you trust that account. Ask it who else may write to the bucket, and whether a lifecycle rule expires the documents.",
		"bucket %s belongs to another account, so its policy and settings can't be read: %s", s.Store.Bucket, takeover))
	switch {
	case s.CDN != nil:
		v.add(fail(idCDN, "Have its owner apply what `issuer-migrate publish --create-cdn --out DIR` writes, and give the distribution's URL with --to.",
			"bucket %s belongs to another account, so a distribution can't be let into it from here", s.Store.Bucket))
	case s.direct():
		v.checkForeignAccess(ctx)
	default:
		v.add(s.checkPrivate())
	}
}

// checkForeignAccess is chooseAccess for a bucket of another account, whose
// policy only its owner can read or change.
func (v *survey) checkForeignAccess(ctx context.Context) {
	s := v.site
	public, err := v.bucket.public(ctx)
	switch {
	case err != nil:
		v.errs = append(v.errs, err)
	case !public:
		v.add(fail(idPublic, v.askOwner(), "bucket %s belongs to another account and has no public policy", s.Store.Bucket))
	case !v.prover.Served(ctx, s.Issuer, s.Keys).Blocked():
		v.add(pass(idPublic, "the owner of bucket %s lets anybody read the two documents", s.Store.Bucket))
	default:
		v.add(finding(idAccount, issuer.Unknown, "Once the following is done, waive this check: the documents are still fetched once they are written. "+v.askOwner(),
			"bucket %s belongs to another account, whose settings can't be read from here", s.Store.Bucket))
	}
}
