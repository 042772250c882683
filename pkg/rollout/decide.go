package rollout

import "issuer-migrate/pkg/issuer"

// Goal is where a command is headed.
type Goal struct {
	Stage issuer.Stage
	Back  bool
	// Drives is true for apply and rollback, which run kops themselves. They
	// first finish, or undo, what an earlier run has left.
	Drives bool
}

// Decide returns the next transition towards a goal, and false if there is none to take.
func Decide(s Snapshot, goal Goal) (Transition, bool) {
	choose := nextStage
	if goal.Back {
		choose = previousStage
	}
	stage, more := choose(s, goal)
	if goal.Drives && s.Phase() == Restoring {
		stage, more = s.restoreStage(), true
	}
	return s.transitionTo(stage), more
}

func nextStage(s Snapshot, goal Goal) (issuer.Stage, bool) {
	low, high := s.span()
	stage := s.upcoming()
	switch {
	case low == issuer.Drop && s.Unhealthy:
		// The last server that accepted OLD was replaced from outside, just as a repair began.
		stage = issuer.Switch
	case low == issuer.Drop:
		return issuer.Drop, goal.Drives && goal.Stage == issuer.Drop && s.Phase() != Resting
	case !goal.Drives:
	case low == issuer.Switch && high == issuer.Drop && s.Phase() != Removing && !s.Record.Leaked():
		// A drop that no gate of ours has let through is undone first, unless that would restore a leaked key.
		stage = issuer.Switch
	case low == high && issuer.Initial.Before(low) && (s.unfinished() || low == goal.Stage && s.unconfirmed(low)):
		stage = low
	}
	return stage, !goal.Stage.Before(stage)
}

func previousStage(s Snapshot, goal Goal) (issuer.Stage, bool) {
	low, high := s.serverSpan()
	lowest, furthest := s.span()
	switch {
	case high.Before(furthest):
		// The spec is ahead of every server: it is taken back to them first.
		return high, true
	case goal.Drives && lowest == furthest && high != issuer.Drop && s.unfinished():
		return high, true
	case !goal.Stage.Before(high):
		// A rollback is done only once its last checks have passed.
		unconfirmed := goal.Drives && s.headedBackTo() == high
		return goal.Stage, lowest != furthest || unconfirmed && goal.Stage == high
	case low.Before(issuer.Switch) && high == issuer.Drop:
		return issuer.Trust, true
	}
	return high.Previous(), true
}

// unfinished reports whether a stage that every server shows has yet to be applied
// or watched in full. An update that was cut short can leave instances booting with another.
func (s Snapshot) unfinished() bool {
	return s.HalfApplied || s.Phase() != Resting
}

// upcoming is the stage after the earliest one that the cluster shows.
func (s Snapshot) upcoming() issuer.Stage {
	if low, _ := s.span(); low != issuer.Mixed {
		return low.Next()
	}
	return issuer.Trust
}

// oneBack is the default end of a rollback. A stage that no server has yet is
// simply taken back. Where some servers still sign with OLD, switch would be a step forward.
func (s Snapshot) oneBack() issuer.Stage {
	low, high := s.serverSpan()
	_, furthest := s.span()
	switch {
	case high.Before(furthest):
		return high
	case low.Before(issuer.Switch) && high == issuer.Drop:
		return issuer.Trust
	}
	return high.Previous()
}
