package rollout

import (
	"context"
	"fmt"
	"slices"
	"time"

	"issuer-migrate/pkg/issuer"
)

// What a user adds to the spec between runs.
const addedIssuer, addedAudience = "https://added.example.com", "added"

var stages = []issuer.Stage{issuer.Initial, issuer.Trust, issuer.Switch, issuer.Drop}

// editSpec adds an audience or an issuer with plain kops, while nothing else is being rolled out.
func (s *user) editSpec() {
	if s.broken || !s.spec.Equal(s.template) || !s.spec.Equal(s.completed) || len(s.those(s.outdated)) > 0 || s.plain() {
		return
	}
	edited := s.spec
	if d := edited.Discovery; d != nil && !slices.Contains(d.AdditionalAudiences, addedAudience) {
		edited.Discovery = &issuer.Discovery{Store: d.Store, EnableProvider: d.EnableProvider, AdditionalAudiences: append(slices.Clip(d.AdditionalAudiences), addedAudience)}
	} else if !slices.Contains(edited.Additional, addedIssuer) {
		edited.Additional = append(slices.Clip(edited.Additional), addedIssuer)
		s.original.Additional = append(slices.Clip(s.original.Additional), addedIssuer)
	}
	s.replaceAndUpdate(edited)
	for s.rollOne() {
	}
}

// lostEdit names what the user has added and a write would take out.
func lostEdit(before, after issuer.Fields) string {
	has := func(d *issuer.Discovery) bool {
		return d != nil && slices.Contains(d.AdditionalAudiences, addedAudience)
	}
	switch {
	case slices.Contains(before.Additional, addedIssuer) && !slices.Contains(after.Additional, addedIssuer):
		return addedIssuer
	case has(before.Discovery) && after.Discovery != nil && !has(after.Discovery):
		return "the audience"
	}
	return ""
}

// fieldsAt is the spec as someone would edit it to a stage by hand.
func (s *user) fieldsAt(stage issuer.Stage) issuer.Fields {
	if stage == issuer.Initial {
		return s.original
	}
	f := fieldsOf[stage]
	if f.Additional = slices.Concat(f.Additional, s.original.Additional); f.Discovery != nil && s.spec.Discovery != nil {
		f.Discovery = s.spec.Discovery
	}
	return f
}

// runPipeline rolls out a change that guard or verify has let through: one of next, one made by hand, or the last one again.
func (s *user) runPipeline(back bool) {
	if s.chance(0.7) {
		_, _ = s.command("publish", func(ctx context.Context, e *Engine) (Report, error) { return e.Publish(ctx) })
		s.refresh(back)
	}
	stage := stages[s.rand.IntN(len(stages))]
	switch n := s.rand.IntN(10); {
	case n < 7 || s.outsider:
		// Only next sets the canary up, and only the canary sees an outsider.
		if fields := s.next(back); fields != nil {
			s.merge(*fields)
		} else if !s.outsider {
			s.merge(s.spec)
		}
	case n < 9:
		s.merge(s.fieldsAt(stage))
	case stage != issuer.Initial && s.passes("verify --stage "+string(stage), func(ctx context.Context, e *Engine) (Report, error) {
		return e.Verify(ctx, VerifyOptions{Stage: stage})
	}):
		s.rollOut(s.fieldsAt(stage))
	}
}

func (s *user) passes(name string, call func(context.Context, *Engine) (Report, error)) bool {
	report, err := s.command(name, call)
	return err == nil && report.Outcome == Done
}

func (s *user) next(back bool) *issuer.Fields {
	var step Step
	_, _ = s.command(fmt.Sprint("next, back: ", back), func(ctx context.Context, e *Engine) (report Report, err error) {
		step, report, err = e.Next(ctx, s.describe(s.spec), back)
		return report, err
	})
	if step.Fields != nil && lostEdit(s.spec, *step.Fields) != "" {
		s.fail("next reverts the user's edit of %s", lostEdit(s.spec, *step.Fields))
	}
	return step.Fields
}

// merge is deploy/roll-out.sh.
func (s *user) merge(f issuer.Fields) {
	if s.passes(fmt.Sprint("guard ", s.describe(f).Issuers()), func(ctx context.Context, e *Engine) (Report, error) {
		e.Config.Yes = false
		return e.Guard(ctx, s.describe(f))
	}) {
		s.rollOut(f)
	}
}

// rollOut stops at the first check that fails. If that is the canary, the user reverts the change, as its remedy says.
func (s *user) rollOut(f issuer.Fields) {
	before := s.spec
	s.recordLost = s.recordLost || s.record == nil // nothing has noted the original spec
	s.replaceAndUpdate(f)
	if !s.passes("status --record", func(ctx context.Context, e *Engine) (Report, error) { return e.Record(ctx) }) {
		return
	}
	for s.rollOne() {
		report, err := s.command("verify", func(ctx context.Context, e *Engine) (Report, error) { return e.Verify(ctx, VerifyOptions{}) })
		if slices.ContainsFunc(report.Checks, func(c issuer.Check) bool { return c.ID == "drop.canary" && c.Result == issuer.Fail }) && !before.Equal(f) {
			s.replaceAndUpdate(before)
			for s.rollOne() {
			}
		}
		if err != nil || !report.Checks.Open() {
			return
		}
	}
}

func (w *world) replaceAndUpdate(f issuer.Fields) {
	if f.Issuer == newIssuer && !w.published {
		w.fail("NEW signs before it is published")
	}
	w.spec, w.completed = f, f
	w.setTemplate(f)
	w.revision++
	w.stamp++
	w.judge()
}

// rollOne replaces a server that is out of date, as kops does, and returns false if there is none.
func (w *world) rollOne() bool {
	for len(w.those(w.up)) < len(w.instances) {
		w.pass(time.Minute)
	}
	left := w.those(w.outdated)
	if len(left) == 0 {
		return false
	}
	w.end(left[0])
	w.pass(5 * time.Minute)
	return true
}
