package rollout

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"issuer-migrate/pkg/issuer"
	"issuer-migrate/pkg/oidc"
)

// resolve settles which migration this is: the recorded one, or one worked out
// from the flags, the manifest and the servers. Without a target, To stays empty.
func (r *run) resolve(ctx context.Context) (issuer.Checks, error) {
	r.record = r.untargeted("")
	stored, checks, err := r.loadRecord(ctx)
	if err != nil || checks.Blocked() {
		return checks, err
	}
	target := r.config.Target
	if stored != nil {
		r.record = stored
		low, high := r.span(r.running().Running...)
		_, furthest := r.fullSpan()
		untouched := low == issuer.Initial && furthest == issuer.Initial
		over := low == issuer.Mixed && len(r.known()) > 0 || untouched || low == issuer.Drop && stored.Canary == nil
		switch wanted := wants(target, stored.Migration); {
		case wanted && untouched && r.spec != nil:
			// Nothing of ours is in the spec, so its present values are the original ones.
			if target.From, target.To = stored.From, stored.To; stored.Store != nil {
				target.Store, target.BucketRegion = stored.Store.String(), stored.Store.Region
			}
		case wanted && (low != issuer.Mixed || len(r.known()) == 0):
			return nil, nil
		case !over:
			return issuer.Checks{issuer.Found("record.target", issuer.Fail, "the cluster is at %s of a migration from %s to %s, and the flags ask for another", high, stored.From, stored.To).
				WithRemedy("Leave out --discovery-store, --to and --from to finish it, or end it with `issuer-migrate rollback --to-stage initial`.")}, nil
		}
	}
	m, checks, err := r.workOut(ctx, target)
	if errors.Is(err, issuer.ErrNoTarget) {
		r.record = r.untargeted(r.cluster().Issuers().Signer())
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	if stored != nil && stored.From == m.From && stored.To == m.To {
		stored.Migration = m
		return checks, nil
	}
	owner := r.record.Owner
	r.record = issuer.NewRecord(r.cluster().Name, m)
	r.record.Owner = owner
	return checks, nil
}

// untargeted is a record with no target. From is what the servers sign with, or fallback if none has told.
func (r *run) untargeted(fallback string) *issuer.Record {
	from := fallback
	if known := r.known(); len(known) > 0 {
		from = known[0].Issuers.Signer()
	}
	return &issuer.Record{Migration: issuer.Migration{From: from}}
}

// wants reports whether the flags agree with a migration, as far as they are given.
func wants(t issuer.Target, m issuer.Migration) bool {
	if t.Store != "" {
		store, err := issuer.ParseStore(t.Store)
		if err != nil || m.Store == nil || store.String() != m.Store.String() {
			return false
		}
	}
	return cmp.Or(t.To, m.To) == m.To && cmp.Or(t.From, m.From) == m.From
}

// workOut resolves a migration with the bucket's real region, where it can be had.
func (r *run) workOut(ctx context.Context, target issuer.Target) (issuer.Migration, issuer.Checks, error) {
	var running []issuer.Issuers
	for _, s := range r.known() {
		running = append(running, s.Issuers)
	}
	m, checks, err := issuer.Resolve(r.cluster(), target, running)
	if errors.Is(err, issuer.ErrNoTarget) && r.file != nil {
		m, checks, err = issuer.Resolve(*r.file, target, running)
		if target.To = m.To; m.Store != nil {
			target.Store = m.Store.String()
		}
	}
	if err != nil || m.Store == nil || target.BucketRegion != "" || r.config.ClusterOnly {
		return m, checks, err
	}
	region, err := r.bucketRegion(ctx, m.Store.Bucket)
	switch {
	case errors.Is(err, oidc.ErrNoBucket):
		return m, checks, nil // publishing says so, or creates it
	case err != nil:
		checks = slices.DeleteFunc(checks, func(c issuer.Check) bool { return c.ID == "discovery.region" })
		return m, append(checks, unknown("discovery.region", "find the region of bucket "+m.Store.Bucket, err)), nil
	}
	if target.BucketRegion = region; target.Store == "" && r.config.Target.To == "" &&
		(m.To == r.cluster().StoreURL(*m.Store) || m.To == m.Store.URL(r.cluster().IPv6Only)) {
		target.To = "" // derived from a guessed region
	}
	return issuer.Resolve(r.cluster(), target, running)
}

// requireTarget fails where there is no migration to speak of.
func (r *run) requireTarget(checks issuer.Checks) error {
	if r.record.To == "" && !checks.Blocked() {
		return issuer.ErrNoTarget
	}
	if r.record.To == "" || r.record.From == "" {
		r.note("", checks)
		return errHalt
	}
	return nil
}
