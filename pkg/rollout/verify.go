package rollout

import (
	"context"
	"errors"
	"slices"

	"issuer-migrate/internal/check"
	"issuer-migrate/internal/evidence/inventory"
	"issuer-migrate/pkg/issuer"
)

// VerifyOptions are the options of Verify.
type VerifyOptions struct {
	// Gate adds the checks of the next stage's gate. Half way through a roll there is none, and that fails.
	Gate bool
	// Stage asks for the gate before this stage, and fails if it is not the next one. It implies Gate.
	Stage issuer.Stage
}

// Verify runs the checks for the current stage, and with Gate those of the next one's gate.
func (e *Engine) Verify(ctx context.Context, o VerifyOptions) (Report, error) {
	if e.Config.Role.Account != "" && e.Config.ClusterOnly {
		return Report{}, errors.New("a role takes AWS, which --cluster-only leaves alone")
	}
	return e.run(ctx, func(s *session) error {
		withGate, how := o.Gate || o.Stage != "", opening{kops: kopsChecked, writes: anyState}
		if withGate {
			how.kind = observedMove
		}
		ctx, err := open(ctx, s, how)
		if err != nil {
			return err
		}
		if withGate {
			if err := requireTarget(s); err != nil {
				return err
			}
		}
		followRoll(ctx, s)
		stage := s.snapshot().current()
		checks, err := verifyCluster(ctx, s, stage)
		if err != nil {
			return err
		}
		halt := s.require(stage, checks...)
		if halt == nil && s.locked && s.snapshot().rolledOut() {
			if err := s.finish(ctx, stage); err != nil {
				return err
			}
		}
		if withGate {
			err := verifyGate(ctx, s, o.Stage)
			if _, isHeld := errors.AsType[*held](err); err != nil && (!isHeld || halt == nil) {
				halt = err
			}
		}
		s.announceBlock(ctx)
		return halt
	})
}

// verifyCluster is what must hold in any stage, and the canary while an issuer is being removed.
func verifyCluster(ctx context.Context, s *session, stage issuer.Stage) (issuer.Checks, error) {
	now := s.snapshot()
	g := &gate{observer: s.observer, Transition: Transition{Stage: stage}}
	checks := slices.Concat(s.opening, issuer.Checks{checkKnown(now), checkSafe(now)}, s.Cluster.Health(ctx), podsAuthenticate(ctx, g), podsStart(ctx, g))

	removal := canary{s.observer, issuer.Drop}
	if now.outgoing() == s.record.To {
		removal.stage = issuer.Initial
	}
	seen, watched := removal.watchOnce(ctx)
	if checks = append(checks, seen...); watched {
		// A trip stands until the issuer is back, however quiet the next minute is.
		checks = append(checks, s.applyWaivers(removal.stage, checkRetry(now, removal.stage))...)
		if err := recordWatch(ctx, s, removal, seen, false); err != nil {
			return nil, err
		}
	}

	checks = append(checks, slices.Concat(g.ask(ctx, inTier(rolling)), checkEndedRows(ctx, s.observer), verifyAccounts(ctx, g))...)
	switch role := s.config.Role; {
	case role.Role != "" && !g.stsTried:
		checks = append(checks, assumeRole(ctx, s.observer, role)...)
	case role.Role == "" && role.Account != "":
		checks = append(checks, explainAccess(ctx, s, role.Namespace, role.Account)...)
	case newIsToSign(g) && s.record.Store != nil && !slices.ContainsFunc(checks, func(c issuer.Check) bool { return c.ID == check.STSAssumeRole }):
		checks = append(checks, stsUntried())
	}
	return checks, nil
}

// verifyGate judges the gate of the next stage, and says which that is. If asked is set, it must be that one.
func verifyGate(ctx context.Context, s *session, asked issuer.Stage) error {
	now, goal := s.snapshot(), Goal{Stage: issuer.Drop}
	t, more := Decide(now, goal)
	s.report.Toward = t.Stage
	switch {
	case asked != "" && asked != t.Stage:
		return stop(issuer.Found(check.StageRolled, issuer.Fail, "the gate before %s was asked for, but the cluster is at %s, and its next stage is %s", asked, now.stage(), t.Stage).
			WithRemedy("`issuer-migrate status` shows what each API server has."))
	case asked == "" && now.stage() == issuer.Mixed:
		return stop(issuer.Found(check.StageRolled, issuer.Fail, "the API servers are half way to %s, so no next stage can begin", t.Stage).
			WithRemedy("Finish the roll. To ask whether it may go on, add --stage %s.", t.Stage))
	case asked == "" && more && s.record.Rotation != nil && !s.record.StageOf(now.Specs.Written).Before(t.Stage):
		// kops has taken this step already, so an open gate would be read as leave to take the one after it.
		return stop(issuer.Found(check.StageRolled, issuer.Fail, "the keyset is at %s and the API servers are not, so no next stage can begin", t.Stage).
			WithRemedy("Run `kops update cluster --yes` and roll them. To ask whether that may go on, add --stage %s.", t.Stage))
	case !more && s.saved == nil && s.record.Rotation == nil && checkFrom(now, true) != nil:
		return s.require(t.Stage, checkFrom(now, true)...)
	case !more:
		return s.require(t.Stage, issuer.Found(check.StageRolled, issuer.Pass, "every API server is at drop, so no gate was left to judge"))
	}
	s.note(t.Stage, issuer.Checks{issuer.Found(check.StageRolled, issuer.Pass, "the gate that was judged is the one before %s", t.Stage)})
	return s.pass(ctx, &gate{observer: s.observer, Transition: t, goal: goal})
}

func assumeRole(ctx context.Context, o *observer, v inventory.RoleUse) issuer.Checks {
	token, err := stsToken(ctx, o, v.Namespace, v.Account)
	if err != nil {
		return issuer.Checks{issuer.Found(check.STSAssumeRole, issuer.Unknown, "%v", err).
			WithRemedy("Name an existing account with --service-account NAMESPACE/NAME.")}
	}
	return o.Proof.AssumeRole(ctx, v.Role, token)
}
