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

	orCDN = "put a CDN in front of a private bucket and give its URL with --to."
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
func (s Site) granted(policy awspolicy.Policy) bool {
	for _, path := range documentPaths {
		if _, allowed := policy.Find(awspolicy.Allow, awspolicy.AnonymousRead(s.objectARN(path))); allowed != awspolicy.Yes {
			return false
		}
	}
	return true
}

// chooseAccess finds the way to make the documents public that kOps' later
// writes will keep. kOps sends a public ACL unless the bucket's policy is
// public, and when it is, rewrites any document that has such an ACL. So ACLs
// serve only while the policy is not public, and a policy must not be made
// public under another cluster that relies on ACLs.
func (v *survey) chooseAccess(ctx context.Context, set settings) {
	s := v.site
	account, err := v.client.accountBlock(ctx, v.account.id, s.Store.Region)
	effective, granted := set.block.or(account), s.granted(set.policy)
	aclsWork := set.acls && !effective.ignoreACLs && !set.public
	kopsSendsACL := s.Issuer == s.Store.URL(s.IPv6Only) && (s.StateACL == "" || s.StateACL == publicRead)

	v.access.acl = aclsWork && !effective.blockACLs && kopsSendsACL
	if !v.access.acl {
		v.access.grant = !granted
		v.access.loosen = set.block.restrict || v.access.grant && set.block.blockPolicy
	}

	switch {
	case err != nil && v.access == (access{}) && !v.client.Served(ctx, s.Issuer, s.Keys).Blocked():
		v.add(pass(idAccount, "the documents are public already, so the account's Block Public Access allows it"))
	case err != nil:
		v.add(unknown(idAccount, err))
	case !v.access.acl && (account.restrict || v.access.grant && account.blockPolicy):
		v.add(fail(idAccount, "This tool never changes an account's settings. Have BlockPublicPolicy and RestrictPublicBuckets turned off for the account (or its organization), or "+orCDN,
			"Block Public Access of account %s keeps the documents private", v.account.id))
	default:
		v.add(pass(idAccount, "Block Public Access of account %s lets the documents be public", v.account.id))
	}
	v.add(v.checkPublic(set), v.checkPolicy(set.policy), s.checkEncryption(set.kms))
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
		return fail(idPublic, "Remove that statement, or use another bucket; --create-bucket makes one.",
			"only Block Public Access keeps statement %s of bucket %s from taking effect: turning it off would expose more than the two documents", dormant.Name(), name)
	case v.access.loosen && !v.site.AllowPublicPolicy && !v.create:
		return fail(idPublic, "Add --allow-public-policy to turn off BlockPublicPolicy and RestrictPublicBuckets on this bucket; only the two documents become public. Or "+orCDN,
			"Block Public Access of bucket %s keeps the documents private, so STS could not read them", name)
	case v.access.grant:
		return pass(idPublic, "the policy of bucket %s can let anybody read the two documents, whoever writes them", name)
	}
	return pass(idPublic, "the policy of bucket %s lets anybody read the two documents, whoever writes them", name)
}

func (v *survey) checkPolicy(policy awspolicy.Policy) issuer.Check {
	const remedy = "Exempt the two documents from that statement with NotResource, or use another bucket."
	s := v.site
	check, acl := pass(idPolicy, "nothing in the policy of bucket %s is in the way", s.Store.Bucket), s.StateACL
	if v.access.acl {
		acl = publicRead
	}
	for _, path := range documentPaths {
		if denial, denied := policy.Find(awspolicy.Deny, awspolicy.Write(s.objectARN(path), acl)); denied == awspolicy.Yes {
			return fail(idPolicy, remedy, "statement %s of the bucket's policy denies kOps' way of writing %s, which leaves encryption to the bucket's default", denial.Name(), s.objectURL(path))
		}
		switch denial, denied := policy.Find(awspolicy.Deny, awspolicy.AnonymousRead(s.objectARN(path))); denied {
		case awspolicy.Yes:
			return fail(idPolicy, remedy, "statement %s of the bucket's policy denies anonymous reads of %s", denial.Name(), s.objectURL(path))
		case awspolicy.Maybe:
			check = finding(idPolicy, issuer.Unknown, remedy, "statement %s of the bucket's policy may deny STS the reading of %s, even if it can be read from here", denial.Name(), s.objectURL(path))
		case awspolicy.No:
		}
	}
	if size := len(policy.With(s.grant()).String()); v.access.grant && size > maxBucketPolicy {
		return fail(idPolicy, "Shorten the policy, or use another bucket.", "the policy of bucket %s would grow to %d bytes, and S3 takes %d", s.Store.Bucket, size, maxBucketPolicy)
	}
	return check
}

func (s Site) checkEncryption(kms bool) issuer.Check {
	if kms {
		return fail(idEncryption, "Set the bucket's default encryption to SSE-S3 (AES256), or use another bucket; --create-bucket makes one.",
			"bucket %s encrypts with KMS by default: kOps writes with the default, and such objects can't be read anonymously", s.Store.Bucket)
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

// checkForeignAccess is chooseAccess for a bucket of another account, whose
// policy only its owner can read or change.
func (v *survey) checkForeignAccess(ctx context.Context) {
	const remedy = "Have its owner add the statement that `issuer-migrate publish --out DIR` writes, with ACLs off and SSE-S3 as the default encryption."
	s := v.site
	public, err := v.bucket.public(ctx)
	switch {
	case err != nil:
		v.errs = append(v.errs, err)
	case !public:
		v.add(fail(idPublic, remedy, "bucket %s belongs to another account and has no public policy", s.Store.Bucket))
	case !v.client.Served(ctx, s.Issuer, s.Keys).Blocked():
		v.add(pass(idPublic, "the owner of bucket %s lets anybody read the two documents", s.Store.Bucket))
	default:
		v.add(finding(idAccount, issuer.Unknown, remedy+" Then waive this check: the documents are still fetched from outside once they are written.",
			"bucket %s belongs to another account, whose settings can't be read from here", s.Store.Bucket))
	}
}
