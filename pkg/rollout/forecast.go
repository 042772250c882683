package rollout

import (
	"context"
	"slices"
	"time"

	"issuer-migrate/internal/english"
	"issuer-migrate/internal/manifest"
	"issuer-migrate/pkg/issuer"
)

// Forecast is what a run would do, and what it asks of the user.
type Forecast struct {
	Plan issuer.Plan
	// Manifest is the text that the plan sets out from, and Cluster what it says.
	Manifest *manifest.Manifest
	Cluster  issuer.Cluster
	// Servers is nil offline.
	Servers []issuer.Server
	// Stages are those that the run would go through.
	Stages []issuer.Stage
	// Work is all that a person must do or agree to, in the order of the stages.
	Work []Task
	// Restarts are the pods that would be evicted, as of now, and nil if they could not be listed.
	Restarts    []Restart
	RestartTime time.Duration
	// NoOldTokens is true on a way back on which NEW has never signed, so that nothing is waited for.
	NoOldTokens bool
	// LogsClear is true if audit logs will be able to clear pods.
	LogsClear bool
	// Owner is who writes the spec, by the flag or the record, and "" if neither says.
	Owner string
	// Breaks is what will lose its access with a compromised key, which is not waited for.
	Breaks issuer.Checks
	// LeadTime is how long a key must have been served before it signs, and zero if none is to take over.
	LeadTime time.Duration
	// AWSChanges is what publishing would change, and nil if that could not be told or lies beyond the run.
	AWSChanges []string
	// The same run with Flags added goes through as far as Until, which is before its goal where a person must act on the way.
	Until issuer.Stage
	Flags []string

	// consents are those that the run needs if a pod that is expected to be restarted is.
	consents issuer.Checks
}

// Task is a finding that will hold up a stage. Unless it is Certain, it does so only if its pod turns out to need a restart.
type Task struct {
	Stage issuer.Stage
	issuer.Check
	Certain bool
}

// Restart is a pod that would be evicted. Unless it is Certain, that happens only if it is not seen on a new token.
type Restart struct {
	issuer.Holder
	Certain bool
}

// suggestedWait is the --wait that covers default tokens, with or without an audit log.
const suggestedWait = "3h"

// Plan forecasts a run of Apply. Only the preflight decides its outcome: what will hold up a gate is a warning.
func (e *Engine) Plan(ctx context.Context, until issuer.Stage, which Refresh) (Report, error) {
	r, err := e.run(ctx, func(s *session) error {
		ctx, err := open(ctx, s, opening{kind: issuersOnly, kops: kopsRequired})
		if err != nil {
			return err
		}
		now := s.snapshot()
		s.report.Toward, s.report.Forecast = until, s.forecast
		s.forecast.Plan = issuer.Plan{Cluster: now.Manifest.Name, From: s.record.From, To: s.record.To}
		s.forecast.Manifest, s.forecast.Cluster, s.forecast.Servers = s.stored.spec.Manifest, now.Manifest, now.Servers
		if err := requireTarget(s); err != nil {
			return err
		}
		goal := Goal{Stage: until, Drives: true}
		t, more := s.decide(ctx, goal)
		if !more {
			s.forecast.Plan = s.record.Plan(now.Manifest, issuer.Drop)
			if until != issuer.Drop {
				s.forecast.Plan.Stage = now.stage()
			}
			return nothingToDo(ctx, s, goal)
		}
		noteAudit(s, t.Stage)
		g := &gate{observer: s.observer, Transition: t, goal: goal, planning: true, refresh: which}
		checks := startForecast(ctx, s, g)
		ahead := slices.Concat(unmet(g.foresee(ctx, func(r row) bool { return r.ahead && r.tier != preflight })), lookAhead(ctx, g))
		s.forecast.wayThrough(s.observer, which)
		return s.require(g.Stage, append(checks, asWarnings(ahead)...)...)
	})
	if r.Forecast != nil {
		r.Forecast.Plan.Checks = r.Checks
	}
	return r, err
}

// dryRun says what a run would do, from g on. It is blocked by whatever is known to block that run, at any stage.
func dryRun(ctx context.Context, s *session, g *gate) error {
	now := s.snapshot()
	for _, stage := range stagesTo(g.Stage, g.goal) {
		wanted, count := s.record.Issuers(stage, now.Manifest), len(now.known())
		if stage == g.Stage {
			count = len(now.queue(wanted))
		}
		change := "set the issuers to " + shortNames(s.record.Migration, wanted...)
		if s.record.Rotation != nil {
			change = keyChangeTo(now, stage, g.goal.Back)
		}
		s.changed("%s: %s, and replace %s", stage, change, english.Plural(count, "API server"))
	}
	checks := startForecast(ctx, s, g)
	checks = append(checks, g.foresee(ctx, func(r row) bool { return r.tier == evidence || r.tier == removal })...)
	if !g.Changes && !g.Repair {
		// Only the end of this stage is left, or the next one's gate, and both ask for this.
		found := g.peek(podsAuthenticate(ctx, g))
		g.addWork(found, true)
		checks = slices.Concat(checks, found, g.foresee(ctx, inTier(rolling)))
	}
	if g.goal.Back && g.goal.Stage == issuer.Switch {
		found := g.peek(checkLifecycle(s.observer)) // the rollback is not held up for it, but ends by asking for it
		g.addWork(found, true)
		checks = append(checks, found...)
	}
	checks = append(checks, lookAhead(ctx, g)...)
	checks = append(checks, s.forecast.Breaks...)
	s.forecast.wayThrough(s.observer, g.refresh)
	s.report.Forecast = s.forecast
	// The waivers of each stage have been applied, and those of the first must not be applied to the others.
	if s.report.Checks = distinct(append(s.report.Checks, checks...)); !checks.Open() {
		return stop(checks...)
	}
	return nil
}

// startForecast describes the stages that are left, and returns the preflight of the first.
func startForecast(ctx context.Context, s *session, g *gate) issuer.Checks {
	now, f := s.snapshot(), s.forecast
	f.Cluster, f.Servers, f.Stages = now.Manifest, now.Servers, stagesTo(g.Stage, g.goal)
	f.Owner = s.owner()
	f.LogsClear = s.record.LogsClearPods(now.Manifest, g.Stage.Previous())
	if f.NoOldTokens = g.goal.Back && (now.neverSigned(s.record.To) || !now.accepted().Accepts(s.record.To)); f.NoOldTokens {
		f.Restarts = []Restart{}
	}
	if !g.goal.Back {
		if f.Plan = (issuer.Plan{Cluster: now.Manifest.Name, From: s.record.From, To: s.record.To}); s.record.Rotation == nil {
			f.Plan = s.record.Plan(now.Manifest, g.Stage.Previous())
		}
		f.Plan.Stage = now.stage()
	}
	checks := append(g.waivePreflight(s.opening), g.ask(ctx, inTier(preflight))...)
	g.addWork(distinct(slices.Clone(checks)), true)
	return checks
}
