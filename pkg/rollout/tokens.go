package rollout

import (
	"context"
	"slices"

	"issuer-migrate/internal/check"
	"issuer-migrate/internal/evidence/holders"
	"issuer-migrate/internal/kube/refresh"
	"issuer-migrate/pkg/issuer"
)

// removalStage is the drop, or initial if that is asked for or a rollback to it is unfinished.
func removalStage(s Snapshot, back bool) issuer.Stage {
	if back || s.headedBackTo() == issuer.Initial && s.signs(s.Record.From) {
		return issuer.Initial
	}
	return issuer.Drop
}

// Tokens finds who holds a token of the outgoing issuer. While that issuer
// still signs the result is a forecast, in which holders only warn.
func (e *Engine) Tokens(ctx context.Context, back bool) (Report, error) {
	return e.run(ctx, func(s *session) error {
		ctx, err := open(ctx, s, opening{kops: kopsUnused, noWait: true})
		if err == nil && back {
			err = requireTarget(s)
		}
		if err != nil {
			return err
		}
		now := s.snapshot()
		stage := removalStage(now, back)
		outgoing := now.removedBy(stage)
		found, err := search(ctx, s.observer, outgoing, withProbes)
		if err != nil {
			return err
		}
		s.report.Holders, s.report.Searched = found.Holders, found.Searched
		checks := except(s.opening, check.DiscoveryRegion) // the bucket's region is beside the point here
		if s.record.To == "" || now.signs(outgoing) {
			for i, c := range found.Checks {
				if c.Result == issuer.Fail || c.Result == issuer.Waiting {
					found.Checks[i].Result = issuer.Warn
				}
			}
		} else if now.accepted().Accepts(outgoing) {
			checks = append(checks, checkKnown(now), checkSwitchTime(ctx, s.observer, outgoing))
		}
		if s.record.To == "" || s.record.From == s.record.To {
			// With no migration to speak of, only a source that can't be read is a finding.
			found.Checks = slices.DeleteFunc(found.Checks, func(c issuer.Check) bool { return !c.Blocks() })
		} else if now.accepted().Accepts(outgoing) {
			checks = append(checks, evictionWarnings(ctx, &gate{observer: s.observer, Transition: Transition{Stage: stage, Removes: outgoing}, refresh: RefreshNeeded, found: found})...)
		}
		// Nothing follows that they could halt, and require would keep several copies of them.
		s.report.Checks = distinct(slices.Insert(found.Checks, 0, checks...))
		for some := range slices.Chunk(s.report.Checks, copiedAtOnce) {
			copy(some, s.applyWaivers(stage, some))
		}
		return nil
	})
}

// evictionWarnings says what would keep the pods that need a restart from being evicted.
func evictionWarnings(ctx context.Context, g *gate) issuer.Checks {
	c := newChooser(g, refresh.Options{})
	result, err := c.preview(ctx, c.pods(c.takes))
	if err != nil {
		result.Checks = unknown(check.RefreshObstacle, "tell which pods can be evicted", err)
	}
	return asWarnings(slices.DeleteFunc(g.peek(result.Checks), func(c issuer.Check) bool { return c.Result == issuer.Pass }))
}

// Refresh evicts the pods within scope that hold a token of the outgoing issuer.
// Without Yes it lists them, going by their age, and starts no pod.
func (e *Engine) Refresh(ctx context.Context, back bool, which Refresh, scope refresh.Options) (Report, error) {
	return e.run(ctx, func(s *session) error {
		ctx, err := open(ctx, s, opening{kops: kopsHelpful, writes: anyState})
		if err == nil {
			err = requireTarget(s)
		}
		if err != nil {
			return err
		}
		now := s.snapshot()
		stage := removalStage(now, back)
		outgoing := now.removedBy(stage)
		if s.record.From == s.record.To {
			return s.require(stage, s.opening...)
		}
		// A pod that starts before the switch time might get a token of the outgoing issuer again.
		if s.locked {
			awaitSwitchTime(ctx, s.observer, outgoing)
		}
		since := checkSwitchTime(ctx, s.observer, outgoing)
		if since.Result == issuer.Waiting && !s.config.Yes {
			since.Result, since.Remedy = issuer.Warn, "With --yes it is recorded and waited for."
		}
		if err := s.require(stage, append(s.opening, checkKnown(now), since)...); err != nil || now.neverSigned(outgoing) {
			return err
		}
		g, how := &gate{observer: s.observer, Transition: Transition{Stage: stage, Removes: outgoing}, refresh: which}, outlook
		if s.locked {
			how = withProbes
		}
		if len(g.newExclusions()) > 0 {
			if err := s.require(stage, exclusionsExist(ctx, g)...); err != nil {
				return err
			}
		}
		if g.found, err = search(ctx, s.observer, outgoing, how); err != nil {
			return err
		}
		evictions := newEvictor(s, g, scope)
		evictions.giveUp = s.Clock.Now() // --wait is for the lock alone
		if _, err := evictions.round(ctx, g.waive(g.found.Checks)); err != nil {
			return err
		}
		return s.require(stage, append(evictions.findings, evictions.inTheWay...)...)
	})
}

// restartWindow starts the stale-token window again if a counter rose while pods were
// being replaced. Else their last calls would be held against the pods that are left.
func restartWindow(ctx context.Context, s *session, outgoing string) {
	st := s.snapshot().switchTime(outgoing)
	if st == nil || len(st.Stale) == 0 {
		return
	}
	// Without a new reading the old one stands, and the next search reports the rise.
	now, err := s.API.Counters(ctx, s.servers)
	if rise, _ := holders.StaleRise(st.Stale, now); err == nil && rise > 0 {
		st.Stale = now
		s.say("stale tokens were in use until now, so their window starts again")
	}
}
