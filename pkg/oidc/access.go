package oidc

import (
	"context"
	"errors"

	"issuer-migrate/internal/awspolicy"
	"issuer-migrate/pkg/issuer"
)

const (
	publicRead      = "public-read"
	maxBucketPolicy = 20 << 10
)

// settings is what decides who can read a bucket's objects.
type settings struct {
	block  block
	policy awspolicy.Policy
	public bool // S3's verdict on the policy
	acls   bool
	kms    bool
}

// access is how the documents come to be readable. With neither acl nor grant,
// nothing needs doing.
type access struct {
	acl    bool // each object gets a public ACL
	grant  bool // the bucket policy gets a statement
	loosen bool // the bucket's Block Public Access must let a public policy work
}

func (b bucket) settings(ctx context.Context) (s settings, err error) {
	errs := make([]error, 5)
	s.block, errs[0] = b.block(ctx)
	s.policy, errs[1] = b.policy(ctx)
	s.public, errs[2] = b.public(ctx)
	s.acls, errs[3] = b.hasACLs(ctx)
	s.kms, errs[4] = b.usesKMS(ctx)
	return s, errors.Join(errs...)
}

// granted reports whether the policy lets anybody read both documents.
func (s Site) granted(policy awspolicy.Policy) bool { return s.allows(policy, awspolicy.AnonymousRead) }

func (s Site) allows(policy awspolicy.Policy, read func(resource string) awspolicy.Request) bool {
	for _, document := range s.documentARNs() {
		if _, allowed := policy.Find(awspolicy.Allow, read(document)); allowed != awspolicy.Yes {
			return false
		}
	}
	return true
}

// read is the request by which a document is fetched for STS, unless a CDN of the user's does that.
func (v *survey) read(resource string) awspolicy.Request {
	if v.site.CDN != nil {
		return awspolicy.CloudFrontRead(resource, v.cdn.arn)
	}
	return awspolicy.AnonymousRead(resource)
}

// checkAccess judges the settings of a bucket of our own account.
func (v *survey) checkAccess(ctx context.Context, set settings) {
	s := v.site
	if v.policy = set.policy; s.direct() {
		v.chooseAccess(ctx, set)
	} else {
		v.add(s.checkPrivate())
	}
	v.add(v.checkPolicy(set))
	if s.direct() || s.CDN != nil {
		v.add(s.checkEncryption(set.kms))
	}
	v.add(v.checkStateACL(set)...)
	if !v.create {
		v.add(v.checkWriters(ctx, set)...)
		v.add(v.checkLifecycle(ctx))
	}
}

func (s Site) checkPrivate() issuer.Check {
	return pass(idPublic, "nothing is made public: %s must serve the documents from %s", s.Issuer, s.Store)
}

// chooseAccess finds the way to make the documents public that kOps' later
// writes will keep. kOps sends a public ACL unless the bucket's policy is
// public, and when it is, rewrites any document that has such an ACL. So ACLs
// serve only while the policy is not public, and a policy must not be made
// public under another cluster that relies on ACLs.
func (v *survey) chooseAccess(ctx context.Context, set settings) {
	s := v.site
	account, err := v.buckets.accountBlock(ctx, v.storage.id, s.Store.Region)
	effective, granted := set.block.or(account), s.granted(set.policy)
	aclsWork := set.acls && !effective.ignoreACLs && !set.public
	kopsSendsACL := s.Issuer == s.Store.URL(s.IPv6Only) && (s.StateACL == "" || s.StateACL == publicRead)

	v.access.acl = aclsWork && !effective.blockACLs && kopsSendsACL
	if !v.access.acl {
		v.access.grant = !granted
		v.access.loosen = set.block.restrict || v.access.grant && set.block.blockPolicy
	}

	switch {
	case err != nil && v.access == (access{}) && !v.prover.Served(ctx, s.Issuer, s.Keys).Blocked():
		v.add(pass(idAccount, "the documents are public already, so the account's Block Public Access allows it"))
	case err != nil:
		v.add(unknown(idAccount, err))
	case !v.access.acl && (account.restrict || v.access.grant && account.blockPolicy):
		v.add(fail(idAccount, "This tool never changes an account's settings. Have BlockPublicPolicy and RestrictPublicBuckets turned off for the account (or its organization), or "+orCreateCDN,
			"Block Public Access of account %s keeps the documents private", v.storage.id))
	default:
		v.add(pass(idAccount, "Block Public Access of account %s lets the documents be public", v.storage.id))
	}
	v.add(v.checkPublic(set))
	if aclsWork && v.access.grant {
		v.add(v.checkNeighbours(ctx))
	}
}

func (v *survey) checkPublic(set settings) issuer.Check {
	name := v.site.Store.Bucket
	dormant, open := set.policy.OpenBesides(documentPaths...)
	switch {
	case v.access.acl:
		return pass(idPublic, "bucket %s has ACLs on: the two documents get a public-read ACL, from kOps too", name)
	case v.access.loosen && set.block.restrict && (open == awspolicy.Yes || open == awspolicy.Maybe && set.public):
		return fail(idPublic, "Remove that statement, or use another bucket; `issuer-migrate publish --create-bucket` makes one.",
			"only Block Public Access keeps statement %s of bucket %s from taking effect: turning it off would expose more than the two documents", dormant.Name(), name)
	case v.access.loosen && !v.site.AllowPublicPolicy && !v.fresh:
		return fail(idPublic, "Add --allow-public-policy to turn off BlockPublicPolicy and RestrictPublicBuckets on this bucket; only the two documents become public. Or "+orCreateCDN,
			"Block Public Access of bucket %s keeps the documents private, so STS could not read them", name).WithFlag("--allow-public-policy")
	case v.access.grant:
		return pass(idPublic, "the policy of bucket %s can let anybody read the two documents, whoever writes them", name)
	}
	return pass(idPublic, "the policy of bucket %s lets anybody read the two documents, whoever writes them", name)
}

func (v *survey) checkPolicy(set settings) issuer.Check {
	const remedy = "Exempt the two documents from that statement with NotResource, or use another bucket."
	s, policy := v.site, set.policy
	check, acl := pass(idPolicy, "nothing in the policy of bucket %s is in the way", s.Store.Bucket), s.StateACL
	if v.access.acl {
		acl = publicRead
	}
	reads, reader, grown := "anonymous reads", "STS", policy
	if s.CDN != nil {
		reads, reader, grown = "CloudFront's reads", "CloudFront", v.withCDNGrant(policy)
	} else if v.access.grant {
		grown = s.withGrant(policy)
	}
	for _, path := range documentPaths {
		if denial, denied := policy.Find(awspolicy.Deny, awspolicy.Write(s.objectARN(path), acl, set.kms)); denied == awspolicy.Yes {
			return fail(idPolicy, remedy, "statement %s of the bucket's policy denies kOps' way of writing %s, which names no KMS key and leaves encryption to the bucket's default", denial.Name(), s.objectURL(path))
		}
		if !s.direct() && s.CDN == nil {
			continue
		}
		switch denial, denied := policy.Find(awspolicy.Deny, v.read(s.objectARN(path))); denied {
		case awspolicy.Yes:
			return fail(idPolicy, remedy, "statement %s of the bucket's policy denies %s of %s", denial.Name(), reads, s.objectURL(path))
		case awspolicy.Maybe:
			check = finding(idPolicy, issuer.Unknown, remedy, "statement %s of the bucket's policy may deny %s the reading of %s, even if it can be read from here", denial.Name(), reader, s.objectURL(path))
		case awspolicy.No:
		}
	}
	if size := len(grown.String()); size > maxBucketPolicy {
		return fail(idPolicy, "Shorten the policy, or use another bucket.", "the policy of bucket %s would grow to %d bytes, and S3 takes %d", s.Store.Bucket, size, maxBucketPolicy)
	}
	return check
}

func (s Site) checkEncryption(kms bool) issuer.Check {
	if kms {
		return fail(idEncryption, "Set the bucket's default encryption to SSE-S3 (AES256), or use another bucket; `issuer-migrate publish --create-bucket` makes one.",
			"bucket %s encrypts with KMS by default: kOps writes with the default, and such objects can't be read anonymously, nor by CloudFront without a key policy for it", s.Store.Bucket)
	}
	return pass(idEncryption, "the default encryption of bucket %s allows anonymous reads", s.Store.Bucket)
}

func (v *survey) checkNeighbours(ctx context.Context) issuer.Check {
	store := v.site.Store
	switch key, err := v.bucket.neighbour(ctx, store.Key(issuer.DiscoveryPath)); {
	case err != nil:
		return unknown(idNeighbours, err)
	case key != "":
		return fail(idNeighbours, "Use another bucket, or first let the bucket's policy grant the reading of that issuer's two documents.",
			"s3://%s/%s is public by its ACL, which kOps takes away at its next update once the bucket's policy is public", store.Bucket, key)
	}
	return pass(idNeighbours, "no other issuer in bucket %s relies on ACLs", store.Bucket)
}
