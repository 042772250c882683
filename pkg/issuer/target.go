package issuer

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"issuer-migrate/internal/check"
)

// Target is what the user asked for. Every field may be empty.
type Target struct {
	// From is the issuer that the cluster runs, where the manifest can't tell.
	From string
	// To is NEW, where it isn't the store's own URL.
	To string
	// Store is s3://BUCKET/PREFIX.
	Store string
	// BucketRegion is the store's region. The cluster's is assumed without it.
	BucketRegion string
	// NoAudit declines the temporary audit log, and InsistOnAudit takes back an earlier NoAudit.
	NoAudit, InsistOnAudit bool
}

// Given reports whether the user has named an issuer or a store.
func (t Target) Given() bool { return t.From != "" || t.To != "" || t.Store != "" }

// ErrNoTarget is returned where neither the Target nor the manifest names NEW.
var ErrNoTarget = errors.New("no target issuer: give --discovery-store s3://BUCKET/PREFIX to turn on IRSA, or --to URL for a plain rename")

// Resolve works out the migration from a manifest and the user's wishes. running
// has the issuers of each API server, and is empty offline. If the checks block,
// the migration is filled in only as far as it is known.
func Resolve(c Cluster, t Target, running []Issuers) (Migration, Checks, error) {
	if unsupported := supported(c, t); unsupported.Blocked() {
		return Migration{From: cmp.Or(t.From, c.Issuers().Signer()), To: t.To}, unsupported, nil
	}
	if unfilled := checkFilledIn(c); len(running) == 0 && unfilled.Blocked() {
		return Migration{}, unfilled, nil
	}
	to, store, err := t.destination(c)
	if err != nil {
		return Migration{}, nil, err
	}
	var checks Checks
	if store != nil {
		checks = t.locate(c, store, to)
		if checks.Blocked() { // NEW can't be told without the region
			return Migration{From: t.From, Store: store}, checks, nil
		}
		to = cmp.Or(to, c.issuerFor(*store))
		if own, ok := c.Fields.Discovery.store(); ok && own.Bucket == store.Bucket {
			c.StoreRegion = store.Region
		}
	}
	var from string
	var found Checks
	if len(running) > 0 {
		from, found = t.liveOrigin(c, to, running)
	} else {
		from, found = t.offlineOrigin(c, to)
	}
	if checks = append(checks, found...); from == "" {
		return Migration{To: to, Store: store}, checks, nil
	}
	return newMigration(c, from, to, store).WithAudit(t), checks, nil
}

// destination returns NEW and its store. NEW is empty where it is the store's URL.
func (t Target) destination(c Cluster) (string, *Store, error) {
	if t.Store != "" {
		store, err := ParseStore(t.Store)
		return t.To, &store, err
	}
	to := t.To
	own, hasStore := c.Fields.Discovery.store()
	if to == "" {
		if hasStore && c.Fields.Issuer == "" && (t.From == "" || !own.serves(t.From)) && !listsStore(c.Fields.Additional) {
			return "", &own, nil
		}
		if to = t.impliedByManifest(c); to == "" {
			return "", nil, ErrNoTarget
		}
		if at, ok := storeAt(to); ok {
			return to, &at, nil
		}
	}
	if hasStore && (own.serves(to) || c.Fields.Issuer == to) {
		return to, &own, nil
	}
	return to, nil, nil
}

func listsStore(issuers []string) bool {
	return slices.ContainsFunc(issuers, func(issuer string) bool { _, ok := storeAt(issuer); return ok })
}

// impliedByManifest reads NEW from a manifest that is under way, or returns "".
func (t Target) impliedByManifest(c Cluster) string {
	list := c.Issuers()
	signer, additional := list.Signer(), list[1:]
	_, hasStore := c.Fields.Discovery.store()
	switch {
	case t.From != "" && signer != t.From:
		return signer
	case t.From != "" || c.isDefault(signer):
		// The stage trust pins OLD and puts NEW first. An additional issuer that
		// isn't a store's may well be there for good.
		if c.Fields.Issuer != "" && listsStore(additional[:min(1, len(additional))]) {
			return additional[0]
		}
	case slices.ContainsFunc(additional, c.isDefault):
		return signer
	case listsStore(additional):
		// Between two stores, trust looks the same as switch.
		if !hasStore && listsStore(additional[:1]) {
			return additional[0]
		}
	case hasStore:
		return signer
	}
	return ""
}

// locate fills in the store's region: as given, as an issuer's URL has it, or the cluster's.
func (t Target) locate(c Cluster, store *Store, to string) Checks {
	named := store.NamedRegion()
	if named != "" && cmp.Or(t.BucketRegion, named) != named {
		return Checks{Found(check.DiscoveryRegion, Fail, "--bucket-region is %s, but the name of bucket %s puts it in %s", t.BucketRegion, store.Bucket, named).
			WithRemedy("Leave out --bucket-region.")}
	}
	store.Region = cmp.Or(t.BucketRegion, store.Region, named)
	for _, issuer := range append([]string{to, c.Fields.Issuer}, c.Fields.Additional...) {
		if at, ok := storeAt(issuer); ok && at.Bucket == store.Bucket {
			store.Region = cmp.Or(store.Region, at.Region)
		}
	}
	if store.Region != "" {
		return nil
	}
	store.Region = c.Region
	if to != "" {
		return nil // behind a CDN the region is no part of the issuer
	}
	return Checks{guessedRegion(c, *store)}
}

// guessedRegion says that a bucket is taken to be in the cluster's region.
func guessedRegion(c Cluster, store Store) Check {
	if c.Region == "" {
		return Found(check.DiscoveryRegion, Unknown, "the region of bucket %s is part of the issuer, and the manifest names no region", store.Bucket).
			WithRemedy("Give --bucket-region.")
	}
	return Found(check.DiscoveryRegion, Warn, "bucket %s is taken to be in the cluster's region, %s; the region is part of the issuer", store.Bucket, c.Region).
		WithRemedy("If it is elsewhere, give --bucket-region.")
}

// supported refuses what only other tools can publish. A plain rename needs no publishing.
func supported(c Cluster, t Target) Checks {
	id := check.DiscoveryUnsupported
	const rename = "Use an s3:// store, or rename the issuer with --to alone."
	d := c.Fields.Discovery
	switch {
	case c.DiscoveryService != "":
		return Checks{Found(id, Fail, "the manifest uses discoveryService, which is not supported").
			WithRemedy("Only discoveryStore in S3 can be migrated to or from.")}
	case d != nil && d.Store != "" && !strings.HasPrefix(d.Store, "s3://"):
		return Checks{Found(id, Fail, "the manifest's store %s is not in S3, which is not supported", d.Store).
			WithRemedy("Only discoveryStore in S3 can be migrated to or from.")}
	case strings.Contains(t.Store, "://") && !strings.HasPrefix(t.Store, "s3://") && !strings.HasPrefix(t.Store, "http"):
		return Checks{Found(id, Fail, "the store %s is not in S3, which is not supported", t.Store).WithRemedy(rename)}
	case t.Store != "" && c.Cloud != "" && c.Cloud != "aws":
		return Checks{Found(id, Fail, "the cluster runs on %s, and publishing is supported only on AWS", c.Cloud).
			WithRemedy("Rename the issuer with --to alone.")}
	}
	return nil
}
