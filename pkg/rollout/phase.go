package rollout

import (
	"cmp"
	"slices"
	"time"

	"issuer-migrate/internal/evidence/rejection"
	"issuer-migrate/internal/state"
	"issuer-migrate/pkg/issuer"
)

// Phase says what the cluster is in the middle of. The record stores what can't
// be observed of it in Attempt, Canary, Repair, Replacing, RollbackTo and
// Tripped, and only this file reads or writes those fields.
type Phase string

// The phases.
const (
	// Resting: every server and the spec are at one stage.
	Resting Phase = "resting"
	// Rolling: some server, or the spec, is at another stage than the rest.
	Rolling Phase = "rolling"
	// Repairing: servers are getting back an issuer that some had lost.
	Repairing Phase = "repairing"
	// Removing: an issuer is being removed behind an open gate, and the canary has not finished.
	Removing Phase = "removing"
	// Restoring: the canary has tripped, and the issuer is not back on every server yet.
	Restoring Phase = "restoring"
)

// Phase returns the phase that the cluster is in.
func (s Snapshot) Phase() Phase {
	r := s.Record
	low, high := s.span()
	switch {
	case r.Tripped != "" && r.RollbackTo == s.restoreStage() && s.lacks(s.removedBy(s.trippedStage())):
		return Restoring
	case s.armed() && s.lacks(r.SwitchTime.Issuer):
		return Removing
	case r.Repair:
		return Repairing
	case low != high || slices.ContainsFunc(s.Servers, s.halfReplaced):
		return Rolling
	}
	return Resting
}

// armed reports whether the gate for removing an issuer has opened on the present switch time.
func (s Snapshot) armed() bool { return s.Record.Canary != nil && s.Record.SwitchTime != nil }

// watched reports whether the canary has found a server in order.
func (s Snapshot) watched(id string) bool {
	return s.armed() && slices.Contains(s.Record.Canary.Watched, id)
}

func (s Snapshot) repairing() bool { return s.Record.Repair || s.Phase() == Restoring }

// halfReplaced reports whether we have drained a server and not terminated it.
func (s Snapshot) halfReplaced(server issuer.Server) bool {
	return server.Cordoned && server.ID == s.Record.Replacing
}

// interrupted reports whether a run may have ended in the middle of a replacement.
func (s Snapshot) interrupted() bool { return s.Record.Replacing != "" || s.Phase() != Resting }

// unconfirmed reports whether a stage was begun, and its last checks have not passed yet.
func (s Snapshot) unconfirmed(stage issuer.Stage) bool {
	a := s.Record.Attempt
	return a != nil && a.Started && a.Stage == stage
}

// headedBackTo is where an unfinished rollback is headed, or "".
func (s Snapshot) headedBackTo() issuer.Stage { return s.Record.RollbackTo }

// tripped returns what the canary said when it last stopped a stage, or "".
func (s Snapshot) tripped(stage issuer.Stage) string {
	if stage != s.trippedStage() {
		return ""
	}
	return s.Record.Tripped
}

func (s Snapshot) trippedStage() issuer.Stage { return cmp.Or(s.Record.TrippedStage, issuer.Drop) }

// restoreStage is the stage that undoes the one that tripped.
func (s Snapshot) restoreStage() issuer.Stage {
	if s.trippedStage() == issuer.Initial {
		return issuer.Trust
	}
	return issuer.Switch
}

// removedBy returns the issuer that a stage does without: OLD in the drop, NEW at initial.
func (s Snapshot) removedBy(stage issuer.Stage) string {
	return map[issuer.Stage]string{issuer.Drop: s.Record.From, issuer.Initial: s.Record.To}[stage]
}

// current is the stage that is being rolled out, else the one that comes next.
func (s Snapshot) current() issuer.Stage {
	if a := s.Record.Attempt; a != nil && (a.Started || s.rolledOut()) {
		return a.Stage
	}
	return s.upcoming()
}

// rolledOut reports whether someone has replaced servers for the attempt, and all are at its stage.
func (s Snapshot) rolledOut() bool {
	a := s.Record.Attempt
	low, high := s.span()
	return a != nil && low == a.Stage && high == a.Stage &&
		slices.ContainsFunc(s.known(), func(server issuer.Server) bool { return !slices.Contains(a.Servers, server.ID) })
}

// attemptLife is how long an open gate and its waivers are relied on between runs.
const attemptLife = 7 * 24 * time.Hour

// journal changes the record in hand. The session saves it.
type journal struct {
	*state.Record
	snapshot func() Snapshot
	now      func() time.Time
}

// endStaleAttempt ends an attempt that was given up while no run of ours looked.
// A server that is new and not at its stage shows that the cluster went elsewhere.
func (j journal) endStaleAttempt() {
	a, s := j.Attempt, j.snapshot()
	if a == nil {
		j.expireWaivers() // of a release that kept no attempt
		return
	}
	strayed := slices.ContainsFunc(s.known(), func(server issuer.Server) bool {
		return j.StageOf(server.Issuers) != a.Stage && !slices.Contains(a.Servers, server.ID)
	})
	reverted := a.Started && s.Specs.Stored && j.StageOf(s.Specs.Written) != a.Stage
	if strayed || reverted || j.now().Sub(a.Since) > attemptLife {
		j.endAttempt()
	}
}

// attempt makes a stage the one that is being tried, and ends the try at any other.
func (j journal) attempt(stage issuer.Stage) {
	if j.Attempt != nil && j.Attempt.Stage != stage {
		j.endAttempt()
	}
	if j.Attempt == nil {
		j.Attempt = &state.Attempt{Stage: stage, Since: j.now().UTC().Truncate(time.Second)}
		for _, server := range j.snapshot().Servers {
			j.Attempt.Servers = append(j.Attempt.Servers, server.ID)
		}
	}
}

func (j journal) endAttempt() {
	j.expireWaivers()
	j.Attempt, j.Canary = nil, nil
}

func (j journal) expireWaivers() {
	for i := range j.Waivers {
		j.Waivers[i].Spent = true
	}
}

// keepWaiver records a waiver for later runs, unless that would end another attempt that is past its gate.
func (j journal) keepWaiver(w issuer.Waiver) {
	if a := j.Attempt; a != nil && a.Stage != w.Stage && (a.Started || j.Canary != nil) {
		w.Spent = true
	} else {
		j.attempt(w.Stage)
	}
	if !slices.Contains(j.Waivers, w) {
		j.Waivers = append(j.Waivers, w)
	}
}

// start notes that a stage is being rolled out, and reports whether that is news.
func (j journal) start(stage issuer.Stage) bool {
	if j.Attempt != nil && j.Attempt.Stage == stage && j.Attempt.Started {
		return false
	}
	if j.Attempt != nil && j.Attempt.Stage == stage {
		j.Attempt = nil // its waivers stay, and it sets out from the servers of now
	}
	j.attempt(stage)
	if j.Attempt.Started = true; stage == issuer.Drop {
		j.TrustingRoles = nil // from here on they may lose OLD
	}
	return true
}

// drive notes that we are about to roll out a transition ourselves.
func (j journal) drive(t Transition) {
	s := j.snapshot()
	j.start(t.Stage)
	j.Repair = t.Repair
	if s.armed() && t.Issuers.Accepts(j.SwitchTime.Issuer) {
		j.Canary = nil
	}
	i := slices.IndexFunc(s.Servers, func(server issuer.Server) bool { return server.Cordoned })
	if i >= 0 && !t.Repair && !slices.ContainsFunc(s.Servers, s.halfReplaced) {
		// Someone else's roll was cut short, or ours and the record is lost.
		j.Replacing = s.Servers[i].ID
	}
}

func (j journal) replace(server issuer.Server) { j.Replacing = server.ID }

// rolled notes that every server has been replaced.
func (j journal) rolled() { j.Repair, j.Replacing = false, "" }

// finish notes that a stage is reached and confirmed.
func (j journal) finish(stage issuer.Stage) {
	if j.Rotation != nil && stage == issuer.Drop {
		j.Rotation.Ended = j.now().UTC().Truncate(time.Second)
	}
	if j.endAttempt(); j.RollbackTo == stage {
		j.RollbackTo = ""
	}
	if j.snapshot().tripped(stage) != "" {
		j.Tripped, j.TrippedStage = "", ""
	}
}

// headBackTo notes where a rollback is to end; "" gives it up. Only a rollback
// that also brings the issuer back can take the place of a restoration.
func (j journal) headBackTo(stage issuer.Stage) {
	if s := j.snapshot(); s.Phase() != Restoring || stage != "" && s.trippedStage() == issuer.Drop {
		j.RollbackTo = stage
	}
}

// arm notes that the gate for removing an issuer has opened, and the usual rate of authentication errors.
func (j journal) arm(stage issuer.Stage, rate float64, noise rejection.Noise) {
	j.attempt(stage)
	j.Canary, j.DropRate, j.DropNoise = &issuer.Canary{}, &rate, noise
	if j.snapshot().tripped(stage) != "" {
		j.Tripped, j.TrippedStage = "", ""
	}
}

// passCanary notes the servers that the canary has found in order.
func (j journal) passCanary(ids []string) {
	if j.Canary != nil {
		j.Canary = &issuer.Canary{Watched: ids}
	}
}

// trip notes that a stage got tokens rejected. With restore, apply and rollback undo it before all else.
func (j journal) trip(stage issuer.Stage, why string, restore bool) {
	j.endAttempt()
	if j.SwitchTime != nil {
		j.SwitchTime.GateOpened = new(false)
	}
	if j.Tripped, j.TrippedStage = why, stage; restore {
		j.RollbackTo = j.snapshot().restoreStage()
	}
}

// voidSwitchTime forgets the switch time, and with it the gate that opened on it.
func (j journal) voidSwitchTime() { j.SwitchTime, j.Canary = nil, nil }

// openGate notes that the evidence for removing an issuer was found complete. It is void with the switch time.
func (j journal) openGate(outgoing string) {
	if st := j.snapshot().switchTime(outgoing); st != nil {
		st.GateOpened = new(true)
	}
}
