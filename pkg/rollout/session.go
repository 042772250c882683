package rollout

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"issuer-migrate/internal/state"
	"issuer-migrate/internal/text/history"
	"issuer-migrate/pkg/issuer"
)

// session is one call of the engine: an observer that may also write, and the report so far.
type session struct {
	*observer
	write  Writers
	report Report
	// opening has the checks that say whether the first look can be trusted.
	opening issuer.Checks
	// kind is the kind of move that the command works on.
	kind kind
	// keysSeen is true if the last look was a rotation's, and so has the keys.
	keysSeen bool
	// gatesAsked has the stages whose gate has been asked beyond the preflight.
	gatesAsked map[issuer.Stage]bool
	// proof has the last results of the checks that were made since the stage began to be rolled out.
	proof issuer.Checks
	// saved is the record as the cluster has it.
	saved []byte
	// logged is how many of the report's changes the history has.
	logged int
	// held ends when the lock is lost. It is nil without the lock.
	held    context.Context
	release func()
}

// run runs the body of a command, and turns its end into a report.
func (e *Engine) run(ctx context.Context, body func(*session) error) (Report, error) {
	o := &observer{
		Readers: e.Readers, config: e.Config, progress: e.Progress, record: &state.Record{}, regions: map[string]string{},
		waivers: &waivers{given: slices.Clone(e.Config.Waivers), usedFor: map[issuer.Waiver]issuer.Stage{}},
		tables:  map[move][]row{}, forecast: &Forecast{},
	}
	o.driver = serverDriver{o}
	for _, m := range []move{issuerMove{}, keyMove{}} {
		if o.tables[m] = e.table; e.table == nil {
			o.tables[m] = tableOf(m)
		}
	}
	s := &session{observer: o, write: e.Writers, release: func() {}, gatesAsked: map[issuer.Stage]bool{}}
	defer func() {
		e.Progress.stage.Store(nil)
		s.release()
	}()
	err := body(s)
	// The checks of an interrupted run only say that it was interrupted.
	if ctx.Err() != nil {
		return Report{}, context.Cause(ctx)
	}
	if s.held != nil {
		if ctx = s.held; ctx.Err() != nil {
			return Report{}, context.Cause(ctx)
		}
	}
	now := s.snapshot()
	s.report.Migration, s.report.Stage, s.report.Idle = s.record.Migration, now.stage(), now.idle()
	h, isHeld := errors.AsType[*held](err)
	if err == nil || isHeld {
		err = s.save(ctx)
	}
	if err != nil {
		return s.report, err
	}
	s.report.Checks = append(s.report.Checks, s.waivers.unused()...)
	s.report.conclude(h)
	return s.report, nil
}

func (s *session) journal() journal {
	return journal{Record: s.record, snapshot: s.snapshot, now: s.Clock.Now}
}

func (s *session) changed(format string, args ...any) {
	s.report.Changes = append(s.report.Changes, fmt.Sprintf(format, args...))
}

// snippet adds a text to the report, if it can be had. It is advice, so its absence stops nothing.
func (s *session) snippet(title, language string, text func() (string, error)) {
	if body, err := text(); err == nil {
		s.report.Snippets = append(s.report.Snippets, Snippet{Title: title, Language: language, Text: body})
	} else {
		s.say("left out %q: %v", title, err)
	}
}

// note puts checks into the report, with the waivers of the stage applied, in
// place of earlier results of the same checks. It returns them as noted.
func (s *session) note(stage issuer.Stage, checks issuer.Checks) issuer.Checks {
	checks = distinct(s.applyWaivers(stage, checks))
	s.report.Checks, s.proof = updated(s.report.Checks, checks), updated(s.proof, checks)
	return checks
}

// require notes the checks, and halts the run unless they are open.
func (s *session) require(stage issuer.Stage, checks ...issuer.Check) error {
	if noted := s.note(stage, checks); !noted.Open() {
		return stop(noted...)
	}
	return nil
}

// decide is Decide on the last look. A run that drives asks kops whether its last update was cut short.
func (s *session) decide(ctx context.Context, goal Goal) (Transition, bool) {
	now := s.snapshot()
	low, high := now.span()
	if goal.Drives && low == high && high != issuer.Drop && (issuer.Initial.Before(low) || now.headedBackTo() != "") {
		pending, err := s.stored.preview(ctx)
		now.HalfApplied = err != nil || len(pending.Issuer) > 0
	}
	now.Unhealthy = goal.Drives && low == issuer.Drop && now.Phase() == Repairing && s.Cluster.Health(ctx).Blocked()
	return Decide(now, goal)
}

// pass evaluates a gate, and halts the run unless it is open. Under the lock it takes the given actions.
func (s *session) pass(ctx context.Context, g *gate, actions ...*action) error {
	checks, err := g.evaluate(ctx, s.opening, func(ctx context.Context, r row, open bool) (issuer.Checks, bool, error) {
		s.gatesAsked[g.Stage] = true
		if !s.locked || !slices.Contains(actions, r.action) || !r.action.wanted(g) {
			return nil, false, nil
		}
		if !open {
			// The gate is shut already. What else is in the way is worth knowing, but not a probe.
			return unmet(g.foresee(ctx, func(other row) bool { return other.action == r.action })), true, nil
		}
		checks, err := r.action.take(ctx, s, g, r.require)
		return checks, true, err
	})
	s.report.Searched = g.found.Searched
	halt := s.require(g.Stage, checks...)
	if err != nil {
		// What the actions got done belongs in the history. The error to report is theirs.
		_ = s.save(ctx)
		return err
	}
	if halt == nil && g.Changes {
		if startsRemoving(g) {
			s.journal().openGate(g.Removes)
		}
		s.log(history.Opened(g.Stage, distinct(slices.Clone(checks)), g.found.Searched...))
	}
	return halt
}

// save writes the record if it has changed, and only under the lock.
func (s *session) save(ctx context.Context) error {
	if !s.locked || s.record.To == "" || s.record.From == "" || s.awaitsCDN() {
		return nil
	}
	var waived []history.Entry
	for _, w := range s.waivers.unrecorded {
		kept := len(s.record.Waivers)
		if s.journal().keepWaiver(w); len(s.record.Waivers) > kept {
			waived = append(waived, history.Entry{Kind: history.Waived, Stage: w.Stage, Text: w.String(), Reason: w.Reason})
		}
	}
	s.waivers.unrecorded = nil
	s.log(waived...)
	data, err := json.MarshalIndent(s.record, "", "  ")
	if err != nil || bytes.Equal(data, s.saved) {
		return err
	}
	if err := retry(ctx, s.observer, "save the record", func(ctx context.Context) error { return s.write.Records.Save(ctx, data) }); err != nil {
		return err
	}
	s.saved = data
	return nil
}

// finish ends the attempt at a stage that has been reached.
func (s *session) finish(ctx context.Context, stage issuer.Stage) error {
	if err := s.save(ctx); err != nil { // so that the waivers just used end with it
		return err
	}
	s.journal().finish(stage)
	s.waivers.expire()
	s.log(history.Finished(stage, s.proof))
	s.proof = nil
	s.write.Records.Event(ctx, false, "StageCompleted", fmt.Sprintf("Stage %s: every API server has %s", stage, s.describe(s.record.Issuers(stage, s.snapshot().Manifest))))
	return s.save(ctx)
}

func (s *session) announceStart(ctx context.Context, stage issuer.Stage) {
	s.write.Records.Event(ctx, false, "StageStarted", fmt.Sprintf("Stage %s: API servers are to get %s", stage, s.describe(s.record.Issuers(stage, s.snapshot().Manifest))))
}

// announceBlock leaves an Event if a run under the lock ends blocked.
func (s *session) announceBlock(ctx context.Context) {
	if i := slices.IndexFunc(s.report.Checks, issuer.Check.Blocks); s.locked && i >= 0 {
		s.write.Records.Event(ctx, true, "Blocked", s.report.Checks[i].ID+": "+s.report.Checks[i].Message)
	}
}
