package rollout

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"issuer-migrate/internal/check"
	"issuer-migrate/internal/state"
	"issuer-migrate/pkg/issuer"
	"issuer-migrate/pkg/oidc"
)

// resolve settles which move this is. There is one record, so a migration and a rotation exclude each other.
func resolve(ctx context.Context, s *session) (issuer.Checks, error) {
	s.keysSeen = s.record.Rotation != nil
	s.forgetMove()
	stored, checks, err := loadRecord(ctx, s)
	switch {
	case err != nil || checks.Blocked():
		return checks, err
	case stored != nil && stored.Rotation != nil:
		return resolveRecordedRotation(ctx, s, stored)
	case s.kind == keysOnly:
		return resolveNewRotation(ctx, s, stored)
	}
	checks, err = resolveMigration(ctx, s, stored)
	if err == nil && !checks.Blocked() && s.kind == observedMove {
		err = adoptRotation(ctx, s, stored)
	}
	return checks, err
}

// forgetMove leaves the session with a record that has no target.
func (s *session) forgetMove() {
	s.record = &state.Record{}
	s.record = untargeted(s.snapshot())
}

// resolveMigration takes the recorded migration, or works one out from the flags,
// the manifest and the servers. Without a target, To stays empty.
func resolveMigration(ctx context.Context, s *session, stored *state.Record) (issuer.Checks, error) {
	target, err := targetOf(ctx, s.observer)
	if err != nil {
		return nil, err
	}
	if stored != nil && stored.Rotation == nil {
		s.record = stored
		s.journal().endStaleAttempt()
		now := s.snapshot()
		low, high := now.serverSpan()
		_, furthest := now.span()
		elsewhere := low == issuer.Mixed && len(now.known()) > 0
		untouched := low == issuer.Initial && furthest == issuer.Initial
		ended := elsewhere || now.Phase() != Removing && (untouched || low == issuer.Drop)
		switch wanted := wants(target, stored.Migration); {
		case wanted && untouched && now.Specs.Stored:
			// Nothing of ours is in the spec, so its present values are the original ones.
			if target.From, target.To = stored.From, stored.To; stored.Store != nil {
				target.Store, target.BucketRegion = stored.Store.String(), stored.Store.Region
			}
		case wanted && !elsewhere:
			stored.Migration = stored.WithAudit(target)
			if now.Specs.Stored {
				stored.Migration = withEdits(stored.Migration, now.Specs.Spec)
			}
			return nil, nil
		case !ended:
			return issuer.Checks{issuer.Found(check.RecordTarget, issuer.Fail, "the cluster is at %s of a migration from %s to %s, and the flags ask for another", high, stored.From, stored.To).
				WithRemedy("Leave out --discovery-store, --to and --from to finish it, or end it with `issuer-migrate rollback --to-stage initial`.")}, nil
		}
	}
	m, checks, err := workOut(ctx, s.observer, target)
	m.OwnIRSA = m.OwnIRSA || rolesTrustOld(ctx, s.observer, m)
	switch {
	case errors.Is(err, issuer.ErrNoTarget):
		s.record = untargeted(s.snapshot())
		return nil, nil
	case err != nil:
		return nil, err
	case stored != nil && stored.From == m.From && stored.To == m.To:
		stored.Migration = m
		return checks, nil
	}
	s.startRecord(m, stored)
	return append(checks, checkFrom(s.snapshot(), false)...), nil
}

// startRecord begins the record of a move, with what outlasts the earlier one if there is one.
func (s *session) startRecord(m issuer.Migration, earlier *state.Record) {
	s.record = &state.Record{Record: *issuer.NewRecord(s.snapshot().Manifest.Name, m)}
	if earlier != nil {
		s.record.Owner, s.record.History, s.record.Exclude = earlier.Owner, earlier.History, earlier.Exclude
		if earlier.Version == s.record.Version { // each kind of move leaves its own fields out of the digest
			s.record.BootDigest = earlier.BootDigest
		}
		if m.Rotation != nil || earlier.Rotation != nil {
			s.record.History = earlier.History.Closed()
		}
		inherit(s.record, earlier)
	}
}

// untargeted is a record with no target. From is what the servers sign with.
func untargeted(s Snapshot) *state.Record {
	r := &state.Record{}
	if r.From = s.Manifest.Issuers().Signer(); len(s.known()) > 0 {
		r.From = s.known()[0].Issuers.Signer()
	}
	return r
}

// loadRecord returns nil if there is none. One that can't be used is a failed check, and is left alone.
func loadRecord(ctx context.Context, s *session) (record *state.Record, checks issuer.Checks, err error) {
	if s.saved, err = fetch(ctx, s.observer, "read the record, "+state.Location, s.write.Records.Load); err != nil || s.saved == nil {
		return nil, nil, err
	}
	record, err = state.Parse(s.saved)
	if specs := s.snapshot().Specs; err == nil && specs.Stored && record.Cluster != "" && record.Cluster != specs.Spec.Name {
		err = fmt.Errorf("it belongs to the cluster %s", record.Cluster)
	}
	if err == nil {
		if slices.Contains(s.config.Exclude, ExcludeNone) {
			record.Exclude = nil
		}
		return record, nil, nil
	}
	unusable := issuer.Found(check.RecordReadable, issuer.Fail, "the record in %s can't be used: %v", state.Location, err)
	if errors.Is(err, issuer.ErrNewerRecord) {
		return nil, issuer.Checks{unusable.WithRemedy("Use the release of issuer-migrate that wrote it, or a later one.")}, nil
	}
	return nil, issuer.Checks{unusable.WithRemedy("Keep a copy, delete it with `%s`, and run again with the target and --from. The stage is observed anew; the wait for old tokens starts over.", state.DeleteCommand)}, nil
}

// wants reports whether the flags agree with a migration, as far as they are given.
func wants(t issuer.Target, m issuer.Migration) bool {
	if t.Store != "" && !isStoreOf(&issuer.Discovery{Store: t.Store}, m) {
		return false
	}
	return cmp.Or(t.To, m.To) == m.To && cmp.Or(t.From, m.From) == m.From
}

// checkFrom doubts an OLD that no server accepts while they accept another
// issuer, since that one may be what was meant, and the cluster would seem to
// be past the drop. Unless strict, the other must look like OLD, or be kOps' default.
func checkFrom(s Snapshot, strict bool) issuer.Checks {
	plain := func(url string) string {
		return strings.Trim(strings.TrimPrefix(strings.TrimPrefix(strings.ToLower(url), "https:"), "http:"), "/")
	}
	from, accepted := s.Record.From, s.accepted()
	i := slices.IndexFunc(accepted, func(name string) bool {
		return name != s.Record.To && (strict || plain(name) == plain(from) || name == s.Manifest.DefaultIssuer)
	})
	if i < 0 || from == "" || accepted.Accepts(from) {
		return nil
	}
	return issuer.Checks{issuer.Found(check.IssuerFrom, issuer.Fail, "--from is %s, which no API server accepts; they do accept %s", from, accepted[i]).
		WithRemedy("If that is the old issuer, give it as --from. Issuers are compared byte for byte.")}
}

// workOut resolves a migration with the bucket's real region, where it can be had.
func workOut(ctx context.Context, o *observer, target issuer.Target) (issuer.Migration, issuer.Checks, error) {
	now := o.snapshot()
	c := now.Manifest
	if now.Specs.Stored {
		c = now.Specs.Spec
	}
	var running []issuer.Issuers
	for _, s := range now.known() {
		running = append(running, s.Issuers)
	}
	m, checks, err := issuer.Resolve(c, target, running)
	if errors.Is(err, issuer.ErrNoTarget) && o.file != nil {
		m, checks, err = issuer.Resolve(*o.file, target, running)
		if target.To = m.To; m.Store != nil {
			target.Store = m.Store.String()
		}
	}
	if err != nil || m.Store == nil || target.BucketRegion != "" || o.config.ClusterOnly {
		return m, checks, err
	}
	region, err := o.bucketRegion(ctx, m.Store.Bucket)
	switch {
	case errors.Is(err, oidc.ErrNoBucket):
		return m, checks, nil // publishing says so, or creates it
	case err != nil:
		return m, append(except(checks, check.DiscoveryRegion), unknown(check.DiscoveryRegion, "find the region of bucket "+m.Store.Bucket, err)...), nil
	}
	if target.BucketRegion = region; target.Store == "" && o.config.Target.To == "" && (m.To == c.StoreURL(*m.Store) || m.To == m.Store.URL(c.IPv6Only)) {
		target.To = "" // derived from a guessed region
	}
	return issuer.Resolve(c, target, running)
}

// rolesTrustOld finds IRSA of the user's own that no manifest shows. If IAM can't be asked, the gate before the switch says so.
func rolesTrustOld(ctx context.Context, o *observer, m issuer.Migration) bool {
	specs := o.snapshot().Specs
	if !specs.Stored || specs.Spec.Cloud != "aws" || m.From == "" || m.To == "" || m.From == m.To || m.ServesOld() || m.From == "https://api.internal."+specs.Spec.Name {
		return false
	}
	return len(o.IAM.Roles(ctx, m.From, m.To).Trusting) > 0
}
