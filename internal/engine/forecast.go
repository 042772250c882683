package engine

import (
	"context"

	"issuer-migrate/internal/kube/refresh"
	"issuer-migrate/pkg/issuer"
)

// Forecast is rollout.Forecast, which describes the fields.
type Forecast struct {
	Plan       issuer.Plan
	Spec       []byte
	Migration  issuer.Migration
	Servers    []issuer.Server
	Restarts   []issuer.Holder
	AWSChanges []string
}

// Plan returns the stages that are left, with the preflight checks, and the spec as kOps prints it.
func (e *Engine) Plan(ctx context.Context) (plan issuer.Plan, spec []byte, err error) {
	f, err := e.plan(ctx, issuer.Drop, func(context.Context, *session, *Forecast) {})
	return f.Plan, f.Spec, err
}

// Forecast is Plan for one run of Apply, with the pods that it would evict and what it would publish.
func (e *Engine) Forecast(ctx context.Context, until issuer.Stage, which Refresh) (Forecast, error) {
	return e.plan(ctx, until, func(ctx context.Context, s *session, f *Forecast) {
		if until == issuer.Drop {
			f.Restarts = forecastRestarts(ctx, s, which)
		}
		if len(f.Plan.AWS) > 0 && until != issuer.Trust {
			f.AWSChanges = forecastPublishing(ctx, s)
		}
	})
}

func (e *Engine) plan(ctx context.Context, until issuer.Stage, add func(context.Context, *session, *Forecast)) (f Forecast, err error) {
	report, err := e.run(ctx, func(s *session) error {
		ctx, err := open(ctx, s, opening{kops: kopsRequired})
		if err != nil {
			return err
		}
		now := s.snapshot()
		f = Forecast{Plan: issuer.Plan{Cluster: now.Manifest.Name, From: s.record.From, To: s.record.To}, Spec: s.stored.spec.Manifest.Source().Data, Servers: now.Servers}
		if err := requireTarget(s); err != nil {
			return err
		}
		goal := Goal{Stage: until, Drives: true}
		t, more := s.decide(ctx, goal)
		if !more {
			f.Plan = s.record.Plan(now.Manifest, issuer.Drop)
			if until != issuer.Drop {
				f.Plan.Stage = now.stage()
			}
			return rest(ctx, s)
		}
		f.Plan = s.record.Plan(now.Manifest, t.Stage.Previous())
		f.Plan.Stage = now.stage()
		s.note(t.Stage, s.record.CheckAudit(now.Manifest, t.Stage.Previous()))
		g := &gate{observer: s.observer, Transition: t, goal: goal, planning: true}
		if !issuer.Switch.Before(t.Stage) && s.record.ServesOld() {
			// These block only at the switch, by when the user can have seen to them.
			s.note(t.Stage, asWarnings(rolesTrustSigner(ctx, &gate{observer: s.observer})))
		}
		add(ctx, s, &f)
		return s.pass(ctx, g, preflight)
	})
	f.Plan.Checks, f.Migration = report.Checks, report.Migration
	return f, err
}

// forecastRestarts lists the pods that would be evicted, going by their ages, or returns nil if it can't.
func forecastRestarts(ctx context.Context, s *session, which Refresh) []issuer.Holder {
	if which == RefreshNone {
		return []issuer.Holder{}
	}
	s.say("listing the pods that would be restarted")
	// Reading Secrets is one of the things that the plan asks leave for. The preflight must still see that the run will.
	noSecrets := *s.observer
	noSecrets.config.Search.ScanSecrets = false
	found, err := search(ctx, &noSecrets, s.record.From, false)
	var pods []issuer.PodRef
	var costs issuer.Checks
	if err == nil {
		e := &evictor{s: s, stage: issuer.Drop, which: which, giveUp: s.Clock.Now().Add(s.config.Wait)}
		pods, costs, err = s.write.Evict(ctx, e.candidates(found), refresh.Options{DryRun: true, Progress: s.progress.Say})
	}
	if err != nil {
		s.say("could not list them: %v", err)
		return nil
	}
	s.note(issuer.Drop, asWarnings(costs))
	return holdersOf(pods, found.Holders)
}

// forecastPublishing returns what publishing would change, or nil where the preflight has something to say first.
func forecastPublishing(ctx context.Context, s *session) []string {
	site, checks := describeSite(ctx, &gate{observer: s.observer, Transition: Transition{Stage: issuer.Switch}})
	if checks.Blocked() {
		return nil
	}
	changes, checks, err := s.write.Publish(ctx, site, true)
	if err != nil || checks.Blocked() {
		return nil
	}
	return append([]string{}, changes...)
}
