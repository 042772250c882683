package rollout

import (
	"context"
	"errors"
	"slices"

	"issuer-migrate/internal/check"
	"issuer-migrate/internal/state"
	"issuer-migrate/internal/text/history"
	"issuer-migrate/pkg/issuer"
	"issuer-migrate/pkg/oidc"
)

// Cleanup removes what AWS has of the issuers that the cluster is done with, then the record and
// the lock. Without Yes it lists that. The record goes only if beforeDeleting has returned no error.
func (e *Engine) Cleanup(ctx context.Context, beforeDeleting func(history.Report) error) (Report, error) {
	return e.run(ctx, func(s *session) error {
		ctx, err := open(ctx, s, opening{kops: kopsRequired, writes: func(now Snapshot) bool { return s.saved != nil || now.Record.From != now.Record.To }})
		if err != nil {
			return err
		}
		now := s.snapshot()
		g := &gate{observer: s.observer, Transition: Transition{Stage: now.stage()}}
		if err := s.require(g.Stage, slices.Concat(s.opening, issuer.Checks{checkKnown(now)}, checkEnded(now), checkEndedRows(ctx, s.observer))...); err != nil {
			return err
		}
		if s.config.Yes && !s.locked && s.saved != nil {
			return errors.New("the cluster has left the recorded migration by other means: name the issuer that is gone with --from, and the present one with --to")
		}
		if gone := now.retired(); len(gone) > 0 && now.Manifest.Cloud == "aws" {
			if err := retire(ctx, s, g, gone); err != nil {
				return err
			}
		}
		return deleteRecord(ctx, s, beforeDeleting)
	})
}

// checkEnded holds where no token of the issuer that is gone can be in use, and none can be made.
func checkEnded(s Snapshot) issuer.Checks {
	low, high := s.span()
	switch r := s.Record; {
	case r.To == "" || r.From == r.To:
		return nil
	case low != high || low != issuer.Initial && low != issuer.Drop || s.Phase() != Resting || s.unsettled() != "":
		return issuer.Checks{issuer.Found(check.CleanupStage, issuer.Fail, "the move from %s to %s has not ended, so both %ss may be needed", r.From, r.To, r.Noun()).
			WithRemedy("Finish it with `issuer-migrate %s`, or end it with `issuer-migrate rollback --to-stage initial`. `issuer-migrate status` shows where it stands.", r.Command())}
	case low == issuer.Drop && r.Rotation == nil && !s.Record.GateOpened(r.From):
		return issuer.Checks{issuer.Found(check.HoldersUnproven, issuer.Unknown, "no gate before the drop is on record, so pods may still take tokens of %s to AWS", r.From).
			WithRemedy("Waive this once every pod that uses a role has been restarted, or a day has passed, since the last server signed with it.")}
	}
	return issuer.Checks{issuer.Found(check.CleanupStage, issuer.Pass, "every API server, the spec and what a new server would boot with are at %s", low)}
}

// issuersOf returns all that a record has had to do with in AWS.
func issuersOf(r state.Record) []state.Leftover {
	all := slices.Clone(r.Leftovers)
	if r.From == r.To || r.Rotation != nil {
		return all
	}
	all = append(all, state.Leftover{Issuer: r.From, Store: r.OldStore()})
	if r.Store != nil && r.To != oidc.PendingIssuer {
		all = append(all, state.Leftover{Issuer: r.To, Store: r.Store, Target: true})
	}
	return all
}

// inherit keeps in a new record what an earlier one would have cleaned up.
func inherit(r, earlier *state.Record) {
	r.Leftovers = slices.DeleteFunc(issuersOf(*earlier), func(l state.Leftover) bool {
		return l.Issuer == r.From || l.Issuer == r.To || l.Store == nil && !earlier.ServesOld() && l.Issuer == earlier.From
	})
}

// retired returns the issuers on record that nothing in the cluster uses. A store that the spec has now is taken off them.
func (s Snapshot) retired() (gone []state.Leftover) {
	s.Specs.Bootable = nil
	issuerMove{}.name(&s) // whichever move is on record, these are issuers
	for _, l := range issuersOf(s.Record) {
		if s.anywhere(func(list issuer.Issuers) bool { return list.Accepts(l.Issuer) }) || slices.Contains(s.Specs.Spec.Authenticators, l.Issuer) {
			continue
		}
		at := issuer.Migration{Store: l.Store}
		if isStoreOf(s.Specs.Spec.Fields.Discovery, at) || isStoreOf(s.Specs.Applied.Fields.Discovery, at) {
			l.Store = nil
		}
		gone = append(gone, l)
	}
	return gone
}

func retire(ctx context.Context, s *session, g *gate, gone []state.Leftover) error {
	keys, checks := s.API.Keys(ctx, Snapshot{Servers: s.servers}.known())
	if err := s.require(g.Stage, g.waivePreflight(append(checks, inClusterAccount(ctx, g)...))...); err != nil {
		return err
	}
	if len(keys.Keys) == 0 {
		return stop(noKeys(check.CleanupShared, "tell this cluster's documents from another's")...)
	}
	checks = nil
	for _, l := range gone {
		r := oidc.Retirement{Abandoned: l.Target, EditRoles: s.config.AllowRoleEdits, Site: oidc.Site{
			Issuer: l.Issuer, Cluster: s.snapshot().Manifest.Name, Keys: keys,
			Waived: func(c issuer.Check) bool { return g.waivePreflight(issuer.Checks{c}).Open() },
		}}
		if l.Store != nil {
			r.Store = *l.Store
		}
		s.say("looking at what AWS has of %s", l.Issuer)
		found, err := fetch(ctx, s.observer, "remove what AWS has of "+l.Issuer, func(ctx context.Context) (issuer.Checks, error) {
			changes, found, err := s.write.Publisher.Retire(ctx, r, !s.locked)
			s.report.Changes = append(s.report.Changes, changes...)
			return found, err
		})
		if err != nil {
			return err
		}
		checks = append(checks, found...)
	}
	return s.require(g.Stage, checks...)
}

// deleteRecord deletes the record, and then the lock that guarded it.
func deleteRecord(ctx context.Context, s *session, before func(history.Report) error) error {
	if s.saved != nil {
		if s.locked {
			if err := s.save(ctx); err != nil { // so that the history has what this run removed
				return err
			}
			if before != nil {
				if err := before(s.record.History.Report(s.record.Cluster, s.record.Migration)); err != nil {
					return err
				}
			}
			if err := retry(ctx, s.observer, "delete the record", s.write.Records.Delete); err != nil {
				return err
			}
		}
		s.changed("delete the record (%s) and the lock", state.Location)
	}
	if !s.config.Yes {
		return nil
	}
	s.release()
	s.locked, s.held, s.release = false, nil, func() {}
	return retry(context.WithoutCancel(ctx), s.observer, "delete the lock", s.write.Lock.Delete)
}
