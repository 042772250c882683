package oidc

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"slices"

	"github.com/go-jose/go-jose/v4"

	"issuer-migrate/internal/awspolicy"
	"issuer-migrate/pkg/issuer"
)

// survey is what a site is like now, and what publishing it takes.
type survey struct {
	*Publisher
	site Site
	// account has the provider, and storage is as whom S3 is called.
	account, storage account
	bucket           bucket

	checks issuer.Checks
	errs   []error // reads that failed

	// create says that the bucket is to be made. fresh says so too of one that an earlier run made and did not get to use.
	create, fresh bool
	access        access
	writes        []write
	provider      provider
	policy        awspolicy.Policy
	cdn           distribution
	foreign       bool
	// loosened is the bucket's Block Public Access as it was, once this run has changed it.
	loosened *block
}

// write is a document to put in the bucket.
type write struct {
	path     string
	data     []byte
	replaces object
}

// survey looks again while S3 both has the bucket and has not, as it may for one that was just made.
func (p *Publisher) survey(ctx context.Context, s Site) (v *survey) {
	_ = p.retryOn(ctx, "S3 to show the new bucket", func() error { // the checks have the errors
		v = &survey{Publisher: p, site: s, bucket: p.buckets.bucket(s.Store), checks: s.validate()}
		if !v.checks.Blocked() {
			v.look(ctx)
		}
		return errors.Join(v.errs...)
	}, "NoSuchBucket", "NotFound")
	return v
}

func (v *survey) look(ctx context.Context) {
	var err error
	if v.account, v.storage, err = v.iam.accounts(ctx); err != nil {
		v.add(unknown(idPermissions, err))
		return
	}
	bucketErr := v.lookAtBucket(ctx)
	if v.provider, err = v.iam.provider(ctx, v.account.provider(v.site.Issuer)); err == nil {
		v.add(v.provider.checkAdoption(v.site))
	}
	v.errs = flatten(append(v.errs, bucketErr, err))
	for _, err := range v.errs {
		v.add(finding(idPermissions, issuer.Unknown, v.remedyFor(err), "%v", err))
	}
	if len(v.errs) == 0 {
		v.add(pass(idPermissions, "%s may read what was looked at; permission to write shows when publishing", v.account.caller))
	}
}

func flatten(errs []error) (flat []error) {
	for _, err := range errs {
		if joined, ok := err.(interface{ Unwrap() []error }); ok {
			flat = append(flat, flatten(joined.Unwrap())...)
		} else if err != nil {
			flat = append(flat, err)
		}
	}
	return flat
}

// doubts are the checks that the user can settle when they are unknown.
var doubts = []string{idAccount, idPolicy, idWriters, idLifecycle}

func (v *survey) add(checks ...issuer.Check) {
	for _, check := range checks {
		doubt := check.ID == idNeighbours || check.Result == issuer.Unknown && slices.Contains(doubts, check.ID)
		if check.Blocks() && doubt && v.site.Waived != nil && v.site.Waived(check) {
			check.Result = issuer.Waived
		}
		v.checks = append(v.checks, check)
	}
}

func (v *survey) lookAtBucket(ctx context.Context) error {
	s := v.site
	if partition := partitionOf(s.Store.Region); partition != v.account.partition {
		v.add(fail(idBucket, "Use a bucket and credentials of the cluster's partition.", "region %s is in partition %s, and the credentials are for %s", s.Store.Region, partition, v.account.partition))
		return nil
	}
	v.add(v.checkEndpoint()...)
	if s.CDN != nil {
		if err := v.lookAtCDN(ctx); err != nil {
			return err
		}
	}
	region, err := v.buckets.BucketRegion(ctx, s.Store.Bucket)
	switch {
	case errors.Is(err, ErrNoBucket) && s.CreateBucket:
		v.create, v.fresh = true, true
		v.add(v.checkNewName())
		v.checkAccess(ctx, settings{block: blockAll})
		return v.lookAtDocuments(ctx)
	case errors.Is(err, ErrNoBucket):
		v.add(fail(idBucket, "Check its name, or add --create-bucket.", "bucket %s doesn't exist", s.Store.Bucket).WithFlag("--create-bucket"))
		return nil
	case err != nil:
		return err
	}

	whose, err := v.buckets.bucket(issuer.Store{Bucket: s.Store.Bucket, Region: region}).owner(ctx, v.storage.id)
	switch {
	case err != nil:
		return err
	case whose == closedBucket || whose == unknownBucket:
		v.add(v.checkClosed(whose))
		return nil
	case region != s.Store.Region:
		v.add(fail(idBucket, "Plan again with --bucket-region "+region+": the region is part of the issuer's URL.", "bucket %s is in %s, not in %s", s.Store.Bucket, region, s.Store.Region).WithFlag("--bucket-region " + region))
		return nil
	case whose == sharedBucket:
		v.checkForeign(ctx)
	default:
		v.add(pass(idBucket, "bucket %s is in %s and belongs to account %s", s.Store.Bucket, region, v.storage.id))
		var set settings
		if set, err = v.bucket.settings(ctx); err == nil {
			v.fresh = s.CreateBucket && len(set.policy.Statements) == 0 && v.bucket.madeFor(ctx, s.Cluster)
			v.checkAccess(ctx, set)
		}
	}
	return errors.Join(err, v.lookAtDocuments(ctx))
}

// lookAtDocuments decides which documents to write, and whether that may be done.
func (v *survey) lookAtDocuments(ctx context.Context) error {
	s := v.site
	wanted, err := s.documents()
	if err != nil {
		return err
	}
	found := map[string]object{}
	if !v.create {
		for _, path := range documentPaths {
			if found[path], err = v.bucket.object(ctx, s.Store.Key(path)); err != nil {
				return err
			}
		}
	}
	check, keep := v.checkDocuments(ctx, found[issuer.DiscoveryPath], found[issuer.KeysPath])
	v.add(check)
	if keep {
		wanted[issuer.KeysPath] = found[issuer.KeysPath].data
	}
	for _, path := range documentPaths {
		old := found[path]
		current := bytes.Equal(old.data, wanted[path]) && (!old.kms || !s.direct() && s.CDN == nil)
		if current && v.access.acl {
			if current, err = v.bucket.hasPublicACL(ctx, s.Store.Key(path)); err != nil {
				return err
			}
		}
		if !current {
			v.writes = append(v.writes, write{path, wanted[path], old})
		}
	}
	return nil
}

// checkDocuments judges what is in the store. With keep, its keys are more than
// the servers', and stay: kOps publishes a new key before the servers have it.
func (v *survey) checkDocuments(ctx context.Context, document, keys object) (check issuer.Check, keep bool) {
	const remedy = "Use another prefix. If nothing uses these documents any more, delete them first."
	s := v.site
	var named discovery
	var published jose.JSONWebKeySet
	if json.Unmarshal(document.data, &named) != nil {
		named = discovery{}
	}
	switch {
	case !document.exists && !keys.exists:
		return pass(idDocuments, "%s holds no documents yet", s.Store), false
	case !keys.exists && named.Issuer == s.Issuer:
		return pass(idDocuments, "%s holds this issuer's discovery document and no keys", s.Store), false
	case json.Unmarshal(keys.data, &published) != nil || !shareKey(published, s.Keys):
		return fail(idDocuments, remedy, "%s holds documents that share no key with this cluster: overwriting them could cut another cluster off from AWS", s.Store), false
	}
	if named.Issuer != s.Issuer && s.Store.Validate(named.Issuer, nil).Open() {
		if served, _, err := v.prover.fetch(ctx, named.Issuer); err == nil && bytes.Equal(served, document.data) {
			return fail(idDocuments, remedy, "%s serves this cluster's issuer %s, whose tokens would stop working with AWS", s.Store, named.Issuer), false
		}
	}
	public, _ := publicKeys(s.Keys) // validated
	if extra := lacking(public, published); len(extra) > 0 {
		keep = len(lacking(published, public)) == 0
		fate := map[bool]string{true: "left as they are", false: "replaced"}[keep]
		slices.Sort(extra)
		return warn(idDocuments, "If a key rotation is under way, finish it first.", "the keys in %s include %q, which the API servers don't trust; they are %s", s.Store, extra, fate), keep
	}
	return pass(idDocuments, "the documents in %s are this cluster's", s.Store), false
}
