package rollout

import (
	"context"
	"errors"

	"issuer-migrate/internal/check"
	"issuer-migrate/internal/kops"
	"issuer-migrate/pkg/issuer"
)

// applySpec writes the fields or the keyset and runs `kops update`, as far as that hasn't happened.
func applySpec(ctx context.Context, s *session, g *gate) error {
	// The gate may have waited for hours since it asked.
	if s.Clock.Now().Sub(g.askedAt) >= previewLife {
		if err := s.require(g.Stage, g.ask(ctx, func(r row) bool { return r.again })...); err != nil {
			return err
		}
	}
	d, edit := s.stored, !s.move().written(g)
	if !edit && len(d.pending.Issuer) == 0 && s.snapshot().Specs.Booting.Equivalent(g.Issuers) {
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
		write = s.move().write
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

func writeSpec(ctx context.Context, s *session, g *gate) error {
	written, err := fetch(ctx, s.observer, "write the spec", func(ctx context.Context) (kops.Spec, error) {
		return s.write.Kops.Write(ctx, s.stored.spec, g.Fields)
	})
	if errors.Is(err, kops.ErrChanged) {
		return stop(specChanged(s.record.Migration))
	}
	if err != nil {
		return err
	}
	s.locate(ctx, &written.Cluster)
	s.stored.spec = written
	s.changed("set the spec to the stage %s", g.Stage)
	return nil
}

func runKopsUpdate(ctx context.Context, s *session, g *gate) error {
	if s.owner() == OwnerTerraform {
		return awaitTerraform(s, g)
	}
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
	s.stored.applied = applied
	if err := s.stored.lookAtKeys(ctx); err != nil {
		return err
	}
	if booting := s.snapshot().Specs.Booting; !booting.Equivalent(g.Issuers) {
		return stop(issuer.Found(check.SpecApplied, issuer.Fail, "after `kops update` new instances would get %s, not %s", s.describe(booting), g.Issuers).
			WithRemedy("No instance was replaced. Look at `kops get cluster --full`: someone may have edited the spec, or this kops drops a field."))
	}
	return nil
}

// requireSameSpec halts if the spec, or a rotation's keyset, is no longer the one that was checked.
func requireSameSpec(ctx context.Context, s *session, _ *gate) error {
	same, err := fetch(ctx, s.observer, "read the cluster's spec", s.stored.unchanged)
	if err == nil && !same {
		return stop(specChanged(s.record.Migration))
	}
	return err
}

func specChanged(m issuer.Migration) issuer.Check {
	if m.Rotation != nil {
		return issuer.Found(check.SpecChanged, issuer.Fail, "someone else changed the spec or the signing keys while this was running; their change was left as it is").
			WithRemedy("Find out who, and look at `kops get keypairs service-account --distrusted` and `kops update cluster`. Then run the same command again.")
	}
	return issuer.Found(check.SpecChanged, issuer.Fail, "someone else edited the spec while this was running; their edit was left as it is").
		WithRemedy("Find out who, and see what is pending with `kops update cluster`. Then run the same command again. If a pipeline did it, migrate from Git instead: docs/gitops.md.")
}
