package engine

import (
	"context"

	"issuer-migrate/internal/cluster"
	"issuer-migrate/pkg/issuer"
)

// table is every gate. A transition may go ahead when each row that applies to
// it is open, and every command asks these same rows.
var table = []row{
	{tier: preflight, when: always, require: serversKnown},
	{tier: preflight, when: always, require: safeStep},
	{tier: preflight, when: leavesUpdatesToTheUser, require: lifecycleAcknowledged},
	{tier: preflight, when: changes, require: validManifest},
	{tier: preflight, when: changes, require: serversMatchManifest},
	{tier: preflight, when: removesOthers, require: othersProvenGone},
	{tier: preflight, when: removes, require: notTrippedBefore},
	{tier: preflight, when: resumesRemoving, require: ownTokenStays},
	{tier: preflight, when: editsSpec, require: ownsSpec},
	{tier: preflight, when: startsDriving, require: kopsWorks},
	{tier: preflight, when: startsDriving, require: permitted},
	{tier: preflight, when: drives, require: nothingElsePending},
	{tier: preflight, when: reliesOnIAM, require: inClusterAccount},
	{tier: preflight, when: needsStore, require: storeUsable},
	{tier: preflight, when: changes, require: healthy},
	{tier: preflight, when: oldTakesOver, require: nothingDependsOnNew},

	{tier: evidence, when: startsRemoving, require: noHolders, action: evictHolders},
	{tier: evidence, when: othersAreRemoving, require: canaryQuiet},
	{tier: evidence, when: needsWorkingTokens, require: podsAuthenticate},
	{tier: evidence, when: removesAny, require: podsStart},
	{tier: evidence, when: publishesEarly, require: documentsProven, action: publish},
	{tier: evidence, when: newTakesOver, require: documentsProven, action: publish},
	{tier: evidence, when: drops, require: documentsProven},
	{tier: evidence, when: oldTakesOver, require: oldStillServed},
	{tier: evidence, when: signerChanges, require: rolesTrustSigner, action: editRoles},
	{tier: evidence, when: newTakesOver, require: stsAccepts},
	{tier: evidence, when: drops, require: stsAccepts},
}

func always(*gate) bool          { return true }
func changes(g *gate) bool       { return g.Changes }
func drives(g *gate) bool        { return g.goal.Drives }
func startsDriving(g *gate) bool { return g.goal.Drives && !g.underWay }
func editsSpec(g *gate) bool     { return startsDriving(g) && !g.planning }
func signerChanges(g *gate) bool { return g.Signer != "" }
func newTakesOver(g *gate) bool  { return g.Signer != "" && g.Signer == g.record.To }
func oldTakesOver(g *gate) bool  { return g.Signer != "" && g.Signer != g.record.To }
func removes(g *gate) bool       { return g.Removes != "" }
func removesOthers(g *gate) bool { return len(g.RemovesOthers) > 0 }
func removesAny(g *gate) bool    { return startsRemoving(g) || removesOthers(g) }
func drops(g *gate) bool         { return startsRemoving(g) && g.Stage == issuer.Drop }

// Once a removal is under way behind an open gate, the canary takes the place of the evidence.
func startsRemoving(g *gate) bool { return removes(g) && g.snapshot().Phase() != Removing }

func resumesRemoving(g *gate) bool { return drives(g) && removes(g) && !startsRemoving(g) }

// We watch the canary of our own rolls as we go.
func othersAreRemoving(g *gate) bool { return removes(g) && !drives(g) }

// A repair makes tokens work again, and a removal that has begun has the canary.
func needsWorkingTokens(g *gate) bool { return removesAny(g) || changes(g) && !g.Repair && !removes(g) }

// A repair doesn't wait for AWS; the switch after it still does.
func needsStore(g *gate) bool { return changes(g) && !g.Back && !g.Repair && g.Stage != issuer.Drop }

func reliesOnIAM(g *gate) bool {
	return hasStore(g) && (needsStore(g) || drops(g)) || signerChanges(g) && hasRoles(g)
}

// Only a write shows that we may write, and that is better known before the first roll.
func publishesEarly(g *gate) bool {
	return drives(g) && needsStore(g) && g.Stage == issuer.Trust && g.goal.Stage != issuer.Trust
}

// In a move between stores, each `kops update` between the two signers needs an override. Ours have it.
func leavesUpdatesToTheUser(g *gate) bool {
	if drives(g) {
		return !g.goal.Back && g.goal.Stage == issuer.Switch && g.snapshot().Phase() != Restoring
	}
	return g.Stage == issuer.Switch || g.Stage == issuer.Trust && oldTakesOver(g)
}

// row is one requirement, and when it applies.
type row struct {
	tier    tier
	when    func(*gate) bool
	require requirement
	// action, if the command takes it, works to meet the requirement and returns its result.
	action *action
}

// tier orders the rows. A dry run stops after the preflight, whose rows start no pod.
type tier int

const (
	preflight tier = iota
	evidence
)

// A requirement only looks: a gate has no way to write.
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
	// stsTried is true once roles have been assumed with a token of NEW.
	stsTried bool
	// found is the last search for holders.
	found cluster.Evidence
}

func (g *gate) waive(checks issuer.Checks) issuer.Checks { return g.applyWaivers(g.Stage, checks) }

func (g *gate) waivePreflight(checks issuer.Checks) issuer.Checks {
	return g.waivers.apply(g.record.Waivers, g.Stage, true, checks)
}

// unlessReclaiming turns what the way back would cost into warnings where a
// server has never accepted NEW: OLD signs there anyway, and the rest need repair.
func (g *gate) unlessReclaiming(checks issuer.Checks) issuer.Checks {
	if low, _ := g.snapshot().serverSpan(); oldTakesOver(g) && low == issuer.Initial {
		return asWarnings(checks)
	}
	return checks
}

// actor takes a row's action and returns the row's result. taken is false if the command doesn't take that action.
type actor func(ctx context.Context, r row, open bool) (checks issuer.Checks, taken bool, err error)

// evaluate returns the opening checks and the findings of the rows up to a tier, with waivers applied.
// The findings of a tier are reported together, but no probe starts once the preflight has failed.
func (g *gate) evaluate(ctx context.Context, last tier, opening issuer.Checks, act actor) (issuer.Checks, error) {
	all := g.waivePreflight(opening)
	for i, r := range table {
		if r.tier > last {
			break
		}
		if i > 0 && r.tier != table[i-1].tier && !all.Open() {
			break
		}
		if !r.when(g) {
			continue
		}
		checks, taken, err := act(ctx, r, all.Open())
		if err != nil {
			return all, err
		}
		if !taken {
			checks = r.require(ctx, g)
		}
		all = append(all, g.waivers.apply(g.record.Waivers, g.Stage, r.tier == preflight, checks)...)
	}
	return all, nil
}
