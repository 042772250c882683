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

// Preflight finds out, without changing anything, whether the site can be
// published, and whether it stays readable when kOps writes it. Permission to
// write shows only in Publish.
func (c *Client) Preflight(ctx context.Context, s Site) issuer.Checks {
	return c.survey(ctx, s).checks
}

// survey is what a site is like now, and what publishing it takes.
type survey struct {
	client *Client
	site   Site
	// account has the provider, and storage is as whom S3 is called.
	account, storage account
	bucket           bucket

	checks issuer.Checks
	errs   []error // reads that failed

	create   bool
	access   access
	writes   []write
	provider provider
	policy   awspolicy.Policy
	cdn      distribution
	foreign  bool
	// loosened is the bucket's Block Public Access as it was, once this run has changed it.
	loosened *block
}

// write is a document to put in the bucket.
type write struct {
	path     string
	data     []byte
	replaces object
}

func (c *Client) survey(ctx context.Context, s Site) *survey {
	v := &survey{client: c, site: s, bucket: c.bucket(s.Store), checks: s.validate()}
	if v.checks.Blocked() {
		return v
	}
	var err error
	if v.account, v.storage, err = c.accounts(ctx); err != nil {
		v.add(unknown(idPermissions, err))
		return v
	}
	v.errs = append(v.errs, v.lookAtBucket(ctx))
	if v.provider, err = c.provider(ctx, v.account.provider(s.Issuer)); err == nil {
		v.add(v.provider.checkAdoption(s))
	}
	errs := flatten(append(v.errs, err))
	for _, err := range errs {
		v.add(finding(idPermissions, issuer.Unknown, v.remedyFor(err), "%v", err))
	}
	if len(errs) == 0 {
		v.add(pass(idPermissions, "%s may read what was looked at; permission to write shows when publishing", v.account.caller))
	}
	return v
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
	region, err := v.client.BucketRegion(ctx, s.Store.Bucket)
	switch {
	case errors.Is(err, ErrNoBucket) && s.CreateBucket:
		v.create = true
		v.add(pass(idBucket, "bucket %s will be made in %s", s.Store.Bucket, s.Store.Region))
		v.checkAccess(ctx, settings{block: block{true, true, true, true}})
		return v.lookAtDocuments(ctx)
	case errors.Is(err, ErrNoBucket):
		v.add(fail(idBucket, "Check its name, or add --create-bucket.", "bucket %s doesn't exist", s.Store.Bucket))
		return nil
	case err != nil:
		return err
	}

	whose, err := v.client.bucket(issuer.Store{Bucket: s.Store.Bucket, Region: region}).owner(ctx, v.storage.id)
	switch {
	case err != nil:
		return err
	case whose == closedBucket || whose == unknownBucket:
		v.add(v.checkClosed(whose))
		return nil
	case region != s.Store.Region:
		v.add(fail(idBucket, "Plan again with --bucket-region "+region+": the region is part of the issuer's URL.", "bucket %s is in %s, not in %s", s.Store.Bucket, region, s.Store.Region))
		return nil
	case whose == sharedBucket:
		v.checkForeign(ctx)
	default:
		v.add(pass(idBucket, "bucket %s is in %s and belongs to account %s", s.Store.Bucket, region, v.storage.id))
		var set settings
		if set, err = v.bucket.settings(ctx); err == nil {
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
		if served, _, err := v.client.fetch(ctx, named.Issuer); err == nil && bytes.Equal(served, document.data) {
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
