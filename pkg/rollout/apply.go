package rollout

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
		ctx, err := openToDrive(ctx, s, issuersOnly, Snapshot.finished)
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
		ctx, err := openToDrive(ctx, s, recordedMove, func(now Snapshot) bool {
			_, high := now.span()
			return now.Record.From == now.Record.To || now.Record.Leaked() || high == issuer.Initial && now.headedBackTo() == "" && now.Phase() == Resting
		})
		if err != nil {
			return err
		}
		if s.record.Leaked() {
			return stop(staysGone())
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
			return fmt.Errorf("no server is past %s, so %s is not a step back: use `issuer-migrate %s --until %s`", high, to, s.record.Command(), to)
		}
		if r := s.record.Rotation; r != nil && r.Leftover && to.Before(issuer.Switch) {
			return stop(noEarlierSigner(r))
		}
		return reach(ctx, s, Goal{Stage: to, Back: true, Drives: true}, which)
	})
}

// reach takes the cluster to a goal or, without the lock, says what that would take.
func reach(ctx context.Context, s *session, goal Goal, which Refresh) error {
	s.report.Toward, s.report.Back = goal.Stage, goal.Back
	t, more := s.decide(ctx, goal)
	if !more {
		s.journal().headBackTo("")
		return nothingToDo(ctx, s, goal)
	}
	if s.snapshot().Phase() == Restoring {
		s.waivers.withdraw(check.DropRetry) // as the real run does
	}
	first := &gate{observer: s.observer, Transition: t, goal: goal, refresh: which}
	if s.awaitsCDN() && s.locked {
		if err := s.require(t.Stage, append(first.waivePreflight(s.opening), first.ask(ctx, inTier(preflight))...)...); err != nil {
			return err
		}
		if err := createCDN(ctx, s, first); err != nil {
			return err
		}
	} else if s.awaitsCDN() {
		s.changed("create a CloudFront distribution in front of %s, and take its URL as NEW", s.record.Store)
	}
	from, to := s.record.Spelled()
	s.say("OLD is %s", from)
	s.say("NEW is %s", to)
	if !goal.Back && !s.record.Leaked() {
		noteAudit(s, t.Stage)
	}
	if !s.locked {
		return dryRun(ctx, s, first)
	}

	// A repair is urgent, and a look at the stages after it can wait.
	if !t.Repair {
		s.sayEach("this will stop a later stage", lookAhead(ctx, first))
		s.sayEach("this will break", s.forecast.Breaks)
	}
	err := drive(ctx, s, goal, which)
	if err == nil {
		s.journal().headBackTo("")
		err = requireGoal(s.snapshot(), goal)
	}
	if _, isHeld := errors.AsType[*held](err); err == nil || isHeld {
		sumUp(ctx, s, err == nil)
	}
	return err
}

// noteAudit says what the audit logs will show, while a stage that is to come depends on them.
func noteAudit(s *session, next issuer.Stage) {
	s.note(next, s.record.CheckAudit(s.snapshot().Manifest, next.Previous()))
}

// requireGoal is the only way for apply and rollback to be done: the last look must show the goal.
func requireGoal(now Snapshot, goal Goal) error {
	if now.shows(goal) {
		return nil
	}
	low, high := now.span()
	return stop(issuer.Found(check.StageRolled, issuer.Fail, "the cluster is not at %s: its servers and its spec are between %s and %s", goal.Stage, low, high).
		WithRemedy("`issuer-migrate status` shows what each API server has."))
}

// nothingToDo ends a run that has nothing to do. A cluster in trouble is not reported as done.
func nothingToDo(ctx context.Context, s *session, goal Goal) error {
	now := s.snapshot()
	health := s.Cluster.Health(ctx)
	for i := range health {
		if health[i].Blocks() && now.stage() == issuer.Drop && !now.Record.GateOpened(s.record.From) && s.record.Rotation == nil {
			health[i].Remedy += " If this began when the issuer changed, `issuer-migrate rollback --from OLD` makes the servers accept the old one again."
		}
	}
	checks := slices.Concat(s.opening, issuer.Checks{checkKnown(now), checkSafe(now)}, health, checkEndedRows(ctx, s.observer))
	if now.lacks(now.removedBy(now.stage())) {
		checks = append(checks, checkRetry(now, now.stage())...) // a pipeline's canary has tripped
	}
	if now.stage() == issuer.Switch {
		checks = append(checks, checkLifecycle(s.observer)...)
	}
	return cmp.Or(s.require(now.stage(), checks...), requireGoal(now, goal))
}

// checkEndedRows asks the rows that must hold once every server is at a stage.
func checkEndedRows(ctx context.Context, o *observer) issuer.Checks {
	g := &gate{observer: o, Transition: Transition{Stage: o.snapshot().stage()}}
	return g.ask(ctx, inTier(ended))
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
	// What is known to stop a later stage can be seen to at the same time.
	for _, task := range s.forecast.Work {
		if !done && task.Certain && !s.gatesAsked[task.Stage] {
			s.report.Checks = append(s.report.Checks, asWarnings(issuer.Checks{task.Check})...)
		}
	}
	if done && now.stage() == issuer.Drop && s.record.Store != nil {
		if !slices.ContainsFunc(s.report.Checks, func(c issuer.Check) bool { return c.ID == check.STSAssumeRole }) {
			s.note(issuer.Drop, issuer.Checks{stsUntried()})
		}
		s.snippet("A trust policy for a role that the account NAMESPACE/NAME may assume", "json", func() (string, error) {
			return s.IAM.TrustPolicy(ctx, s.record.To, "NAMESPACE", "NAME")
		})
	}
}
