package rollout

import (
	"context"

	"issuer-migrate/internal/check"
	"issuer-migrate/internal/kops"
	"issuer-migrate/pkg/issuer"
)

// applySpec writes the fields and runs `kops update`, as far as that hasn't happened.
func applySpec(ctx context.Context, s *session, g *gate) error {
	// The gate may have waited for hours since it asked.
	if s.Clock.Now().Sub(g.askedAt) >= previewLife {
		if err := s.require(g.Stage, g.ask(ctx, func(r row) bool { return r.again })...); err != nil {
			return err
		}
	}
	d, edit := s.stored, !s.move.written(g)
	if !edit && len(d.pending.Issuer) == 0 && d.applied.Issuers().Equivalent(g.Issuers) {
		return nil
	}
	if err := awaitSettled(ctx, s); err != nil {
		return err
	}
	if err := requireStillSafe(s, g); err != nil {
		return err
	}
	st := s.record.SwitchTime
	vouched := st != nil && st.Stamp != "" && st.Issuer != g.Issuers.Signer()

	write := requireSameSpec
	if edit {
		write = s.move.write
	}
	if err := write(ctx, s, g); err != nil {
		return err
	}
	if err := runKopsUpdate(ctx, s, g); err != nil {
		return err
	}
	if vouched {
		// The only change since the state's version was noted is ours, and made nothing a signer.
		st.Stamp = stateVersion(ctx, s.observer)
	}
	return trackSwitchTime(ctx, s)
}

// requireStillSafe is the last word before each point of no return: on a fresh
// look, the transition must be safe and do no more than its gate has judged.
func requireStillSafe(s *session, g *gate) error {
	now := s.snapshot()
	fresh := now.transitionTo(g.Stage)
	unproven := fresh.Removes != "" && !now.neverSigned(fresh.Removes) && (!now.armed() || now.switchTime(fresh.Removes) == nil)
	added, _ := now.state().Step(fresh.Issuers)
	if len(added) == 0 && (unproven || len(fresh.RemovesOthers) > 0 || fresh.Signer != "" && g.Signer == "") {
		return errLookAgain
	}
	return s.require(g.Stage, issuer.CheckStep(added))
}

func runKopsUpdate(ctx context.Context, s *session, g *gate) error {
	s.say("running kops update")
	keepRoles := s.snapshot().keepsRoles(g.Stage)
	if err := retry(ctx, s.observer, "apply the spec", func(ctx context.Context) error { return s.write.Kops.Update(ctx, keepRoles) }); err != nil {
		return err
	}
	s.changed("run kops update for the stage %s", g.Stage)
	s.stored.remember(kops.Pending{})
	applied, err := fetch(ctx, s.observer, "read the applied spec", s.Kops.Applied)
	if err != nil {
		return err
	}
	if s.stored.applied = applied; !applied.Issuers().Equivalent(g.Issuers) {
		return stop(issuer.Found(check.SpecApplied, issuer.Fail, "after `kops update` new instances would get the issuers %s, not %s", applied.Issuers(), g.Issuers).
			WithRemedy("No instance was replaced. Look at `kops get cluster --full`: someone may have edited the spec, or this kops drops a field."))
	}
	return nil
}

// requireSameSpec halts if the spec is no longer the one that was checked.
func requireSameSpec(ctx context.Context, s *session, _ *gate) error {
	now, err := fetch(ctx, s.observer, "read the cluster's spec", s.Kops.Spec)
	if err == nil && now.Revision != s.stored.spec.Revision {
		return stop(specChanged())
	}
	return err
}

func specChanged() issuer.Check {
	return issuer.Found(check.SpecChanged, issuer.Fail, "someone else edited the spec while this was running; their edit was left as it is").
		WithRemedy("Find out who, and see what is pending with `kops update cluster`. Then run the same command again. If a pipeline did it, migrate from Git instead: docs/gitops.md.")
}
