package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"issuer-migrate/internal/check"
	"issuer-migrate/pkg/issuer"
)

// Apply runs the stages that are left, up to until. Without Yes it runs the preflight and says what it would do.
func (e *Engine) Apply(ctx context.Context, until issuer.Stage, which Refresh) (Report, error) {
	return e.run(ctx, func(s *session) error {
		ctx, err := openToDrive(ctx, s, func(now Snapshot) bool {
			low, _ := now.span()
			return low == issuer.Drop && now.Phase() == Resting
		})
		if err != nil {
			return err
		}
		s.journal().headBackTo("")
		return reach(ctx, s, Goal{Stage: until, Drives: true}, which)
	})
}

// Rollback goes back to a stage, or with "" to the one before the furthest that any server has reached.
func (e *Engine) Rollback(ctx context.Context, to issuer.Stage, which Refresh) (Report, error) {
	return e.run(ctx, func(s *session) error {
		ctx, err := openToDrive(ctx, s, func(now Snapshot) bool {
			_, high := now.span()
			return now.Record.From == now.Record.To || high == issuer.Initial && now.headedBackTo() == "" && now.Phase() == Resting
		})
		if err != nil {
			return err
		}
		if s.record.From == s.record.To {
			return errors.New("no earlier issuer is on record: give --from with the issuer to go back to, which for most clusters is https://api.internal.NAME")
		}
		now := s.snapshot()
		_, high := now.serverSpan()
		if unfinished := now.headedBackTo(); !high.Before(unfinished) && now.tripped(issuer.Initial) == "" {
			to = cmp.Or(to, unfinished)
		}
		if to = cmp.Or(to, now.oneBack()); high != issuer.Mixed && high.Before(to) {
			return fmt.Errorf("no server is past %s, so %s is not a step back: use `issuer-migrate apply --until %s`", high, to, to)
		}
		return reach(ctx, s, Goal{Stage: to, Back: true, Drives: true}, which)
	})
}

// reach takes the cluster to a goal or, without the lock, says what that would take.
func reach(ctx context.Context, s *session, goal Goal, which Refresh) error {
	s.report.Toward = goal.Stage
	t, more := s.decide(ctx, goal)
	if !more {
		s.journal().headBackTo("")
		return rest(ctx, s)
	}
	if s.awaitsCDN() && s.locked {
		g := &gate{observer: s.observer, Transition: t, goal: goal}
		if err := s.pass(ctx, g, preflight); err != nil {
			return err
		}
		if err := createCDN(ctx, s, g); err != nil {
			return err
		}
	} else if s.awaitsCDN() {
		s.changed("create a CloudFront distribution in front of %s, and take its URL as NEW", s.record.Store)
	}
	s.say("OLD is %s", s.record.From)
	s.say("NEW is %s", s.record.To)
	if s.config.Target.Audit {
		s.note(t.Stage, s.record.CheckAudit(s.snapshot().Manifest, t.Stage.Previous()))
	}
	if !s.locked {
		listChanges(s, t.Stage, goal)
		return s.pass(ctx, &gate{observer: s.observer, Transition: t, goal: goal}, preflight)
	}
	err := drive(ctx, s, goal, which)
	if err == nil {
		s.journal().headBackTo("")
	}
	if err == nil || errors.Is(err, errHalt) {
		sumUp(ctx, s, err == nil)
	}
	return err
}

// listChanges reports what a dry run would do, from the stage first on.
func listChanges(s *session, first issuer.Stage, goal Goal) {
	now, step := s.snapshot(), issuer.Stage.Next
	if goal.Back {
		step = issuer.Stage.Previous
	}
	for stage := first; ; stage = step(stage) {
		wanted := s.record.Issuers(stage, now.Manifest)
		count := len(now.known())
		if stage == first {
			count = len(now.queue(wanted))
		}
		s.changed("%s: set the issuers to %s, and replace %d API server(s)", stage, shortNames(s.record.Migration, wanted...), count)
		if stage == goal.Stage || step(stage) == stage {
			return
		}
	}
}

// rest ends a run that has nothing to do. A cluster in trouble is not reported as done.
func rest(ctx context.Context, s *session) error {
	now := s.snapshot()
	health := s.Cluster.Health(ctx)
	for i := range health {
		// With no switch time on record, no gate has let this drop through.
		if health[i].Blocks() && now.stage() == issuer.Drop && (s.record.Owner == "" || now.switchTime(s.record.From) == nil) {
			health[i].Remedy += " If this began when the issuer changed, `issuer-migrate rollback --from OLD` makes the servers accept the old one again."
		}
	}
	checks := slices.Concat(s.opening, issuer.Checks{checkKnown(now), checkSafe(now)}, health)
	if now.lacks(now.removedBy(now.stage())) {
		checks = append(checks, checkRetry(now, now.stage())...) // a pipeline's canary has tripped
	}
	if now.stage() == issuer.Switch {
		checks = append(checks, checkLifecycle(s.observer)...)
	}
	return s.require(now.stage(), checks...)
}

// sumUp adds to the report what the user must know about where the run has ended.
func sumUp(ctx context.Context, s *session, done bool) {
	s.announceBlock(ctx)
	now := s.snapshot()
	warnsOf := func(id string) bool {
		return slices.ContainsFunc(s.report.Checks, func(c issuer.Check) bool { return c.ID == id && c.Result == issuer.Warn })
	}
	// The gate of a repair warned of damage that may be gone by now.
	if warnsOf(check.IssuersSafe) {
		s.note(now.stage(), asWarnings(issuer.Checks{checkSafe(now)}))
	}
	if warnsOf(check.ClusterHealth) {
		s.note(now.stage(), asWarnings(s.Cluster.Health(ctx)))
	}
	if _, high := now.span(); high == issuer.Switch {
		s.note(now.current(), checkLifecycle(s.observer))
	}
	if done && now.stage() == issuer.Drop && s.record.Store != nil {
		if !slices.ContainsFunc(s.report.Checks, func(c issuer.Check) bool { return c.ID == check.STSAssumeRole }) {
			s.note(issuer.Drop, issuer.Checks{stsUntried()})
		}
		s.snippet("A trust policy for a role that the account NAMESPACE/NAME may assume", "json", func() (string, error) {
			return s.AWS.TrustPolicy(ctx, s.record.To, "NAMESPACE", "NAME")
		})
	}
}
