package rollout

import (
	"cmp"
	"context"
	"slices"
	"time"

	"issuer-migrate/internal/cluster"
	"issuer-migrate/pkg/issuer"
)

// sharedRows are the requirements of every kind of move, which adds rows of its own. A transition
// may go ahead when each row that applies to it is open, and every command asks these same rows.
var sharedRows = []row{
	{tier: preflight, when: always, require: serversKnown},
	{tier: preflight, when: changes, require: serversMatchManifest},
	{tier: preflight, when: removesOthers, require: othersProvenGone},
	{tier: preflight, when: removes, require: notTrippedBefore, ahead: true},
	{tier: preflight, when: resumesRemoving, require: ownTokenStays},
	{tier: preflight, when: editsSpec, require: ownsSpec},
	{tier: preflight, when: startsDriving, require: kopsWorks},
	{tier: preflight, when: startsDriving, require: permitted},
	{tier: preflight, when: excludes, require: exclusionsExist},
	{tier: preflight, when: startsChanging, require: drainsHarmless},
	{tier: preflight, when: runsUpdate, require: nothingElsePending, again: true},
	{tier: preflight, when: changesWithKops, require: nothingUnrolled, again: true},
	{tier: preflight, when: changes, require: healthy},

	{tier: evidence, when: othersAreRemoving, require: canaryQuiet},
	{tier: evidence, when: needsWorkingTokens, require: podsAuthenticate},

	// Evictions come last, when all else is known to be in order. They can cure what the two rows after them find.
	{tier: removal, when: startsRemoving, require: noHolders, action: evictHolders, foresee: foreseeHolders, ahead: true},
	{tier: removal, when: removesAny, require: podsAuthenticate},
	{tier: removal, when: removesAny, require: podsStart, foresee: unforeseeable},

	{tier: rolling, when: serversShouldAgree, require: serversAgree},
}

// tableOf returns every row of a kind of move, in the order in which they are asked.
func tableOf(m move) []row {
	table := slices.Concat(sharedRows, m.rows())
	slices.SortStableFunc(table, func(a, b row) int { return cmp.Compare(a.tier, b.tier) })
	return table
}

func always(*gate) bool            { return true }
func changes(g *gate) bool         { return g.Changes }
func changesWithKops(g *gate) bool { return g.Changes && g.snapshot().Specs.Stored }
func drives(g *gate) bool          { return g.goal.Drives }
func runsUpdate(g *gate) bool      { return g.goal.Drives && g.owner() != OwnerTerraform }
func startsDriving(g *gate) bool   { return g.goal.Drives && !g.underWay }
func editsSpec(g *gate) bool       { return startsDriving(g) && !g.planning }
func startsChanging(g *gate) bool  { return g.Changes && !g.underWay }
func signerChanges(g *gate) bool   { return g.Signer != "" }
func newTakesOver(g *gate) bool    { return g.Signer != "" && g.Signer == g.record.To }
func oldTakesOver(g *gate) bool    { return g.Signer != "" && g.Signer != g.record.To }
func removes(g *gate) bool         { return g.Removes != "" }
func removesOthers(g *gate) bool   { return len(g.RemovesOthers) > 0 }
func removesAny(g *gate) bool      { return startsRemoving(g) || removesOthers(g) }
func drops(g *gate) bool           { return startsRemoving(g) && g.Stage == issuer.Drop }

// Once a removal is under way behind an open gate, the canary takes the place of the evidence.
func startsRemoving(g *gate) bool { return removes(g) && g.snapshot().Phase() != Removing }

func resumesRemoving(g *gate) bool { return drives(g) && removes(g) && !startsRemoving(g) }

// Neither a repair nor a removal that is being watched evicts a pod, so a mistyped name must not hold them up.
func excludes(g *gate) bool {
	return len(g.newExclusions()) > 0 && !g.Repair && g.snapshot().Phase() != Removing
}

// We watch the canary of our own rolls as we go.
func othersAreRemoving(g *gate) bool { return removes(g) && !drives(g) }

// A repair makes tokens work again, and a removal has a row of its own.
func needsWorkingTokens(g *gate) bool {
	return changes(g) && !g.Repair && !removes(g) && !removesOthers(g)
}

// Until a repair is complete, servers are known to reject each other's tokens. The gate has just asked before the first server.
func serversShouldAgree(g *gate) bool {
	return !drives(g) || g.replaced > 0 && !g.snapshot().rejecting()
}

// row is one requirement, and when it applies.
type row struct {
	tier    tier
	when    func(*gate) bool
	require requirement
	// action, if the command takes it, works to meet the requirement and returns its result.
	action *action
	// foresee takes the place of require in a dry run, which starts no pod and takes no action.
	foresee requirement
	// ahead is true if the row can be foreseen while earlier stages are still to come.
	ahead bool
	// again is true if the row is asked once more before the spec is written, where the gate has waited.
	again bool
}

// foreseen returns what a dry run can tell of the row.
func (r row) foreseen(ctx context.Context, g *gate) issuer.Checks {
	if r.foresee != nil {
		return r.foresee(ctx, g)
	}
	return r.require(ctx, g)
}

func unforeseeable(context.Context, *gate) issuer.Checks { return nil }

// tier orders the rows.
type tier int

const (
	// preflight rows start no pod and mint no token.
	preflight tier = iota
	evidence
	removal
	// rolling rows are no part of the gate. They are asked between two servers, by apply and by a pipeline's verify.
	rolling
	// ended rows are asked once every server is at the stage, before the move counts as done.
	ended
)

// A requirement only looks: a gate has no way to write. If it could not look, it says `unknown` under its own id.
type requirement func(context.Context, *gate) issuer.Checks

// An action changes something, and is taken only while no earlier row holds the transition up.
type action struct {
	// wanted reports whether the user's settings allow it, and it has something to work on.
	wanted func(*gate) bool
	take   func(ctx context.Context, s *session, g *gate, require requirement) (issuer.Checks, error)
}

// gate is one evaluation of the table.
type gate struct {
	*observer
	Transition
	goal Goal
	// underWay is true if this run has taken a transition before.
	underWay bool
	// planning is true for plan, which does not ask who owns the spec.
	planning bool
	refresh  Refresh
	// askedAt is when the evaluation began.
	askedAt time.Time
	// replaced counts the servers that this run has replaced for the transition.
	replaced int
	// stsTried is true once roles have been assumed with a token of NEW.
	stsTried bool
	// found is the last search for holders.
	found cluster.Evidence
}

func (g *gate) waive(checks issuer.Checks) issuer.Checks { return g.applyWaivers(g.Stage, checks) }

func (g *gate) waivePreflight(checks issuer.Checks) issuer.Checks {
	return g.waivers.apply(g.record.Waivers, g.Stage, true, checks)
}

// warnIfRepairing turns what the way back would cost into warnings where a
// server has never accepted NEW: OLD signs there anyway, and the rest need repair.
func (g *gate) warnIfRepairing(checks issuer.Checks) issuer.Checks {
	if low, _ := g.snapshot().serverSpan(); oldTakesOver(g) && low == issuer.Initial {
		return asWarnings(checks)
	}
	return checks
}

// ask returns the findings of the rows that match and apply, with waivers applied. It takes no action.
func (g *gate) ask(ctx context.Context, match func(row) bool) (all issuer.Checks) {
	for _, r := range g.table() {
		if match(r) && r.when(g) {
			all = append(all, g.waivers.apply(g.record.Waivers, g.Stage, r.tier == preflight, r.require(ctx, g))...)
		}
	}
	return all
}

func inTier(t tier) func(row) bool { return func(r row) bool { return r.tier == t } }

// actor takes a row's action and returns the row's result. taken is false if the command doesn't take that action.
type actor func(ctx context.Context, r row, open bool) (checks issuer.Checks, taken bool, err error)

// evaluate returns the opening checks and the findings of the gate's rows, with waivers applied.
// All findings are reported together, but no probe starts once the preflight has failed.
func (g *gate) evaluate(ctx context.Context, opening issuer.Checks, act actor) (issuer.Checks, error) {
	g.askedAt = g.Clock.Now()
	all := append(g.waivePreflight(opening), g.ask(ctx, inTier(preflight))...)
	if !all.Open() {
		return all, nil
	}
	for _, r := range g.table() {
		if r.tier != evidence && r.tier != removal || !r.when(g) {
			continue
		}
		checks, taken, err := act(ctx, r, all.Open())
		if err != nil {
			return all, err
		}
		if !taken {
			checks = r.require(ctx, g)
		}
		all = append(all, g.waive(checks)...)
	}
	return all, nil
}

// peek marks the findings that are waived for the gate's stage, and uses up no waiver.
func (g *gate) peek(checks issuer.Checks) issuer.Checks {
	return g.waivers.peek(g.record.Waivers, g.Stage, checks)
}
