package rollout

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"issuer-migrate/internal/check"
	"issuer-migrate/internal/kube/refresh"
	"issuer-migrate/pkg/issuer"
)

// stagesTo lists the stages from first to a goal.
func stagesTo(first issuer.Stage, goal Goal) []issuer.Stage {
	step := issuer.Stage.Next
	if goal.Back {
		step = issuer.Stage.Previous
	}
	stages := []issuer.Stage{first}
	for stage := first; stage != goal.Stage && step(stage) != stage; stage = step(stage) {
		stages = append(stages, step(stage))
	}
	return stages
}

// gatesAhead returns the gates that follow g on the way to its goal, each as if the stages before it were done.
func gatesAhead(g *gate) (gates []*gate) {
	now, r := g.snapshot(), g.record
	for _, stage := range stagesTo(g.Stage, g.goal)[1:] {
		t := now.transitionTo(stage)
		t.Changes, t.Back, t.Repair, t.Signer, t.Removes, t.RemovesOthers = true, g.goal.Back, false, "", now.removedBy(stage), nil
		if stage == issuer.Switch && !t.Back {
			t.Signer = r.To
		} else if stage == issuer.Trust && t.Back {
			t.Signer = r.From
		}
		gates = append(gates, &gate{observer: g.observer, Transition: t, goal: g.goal, underWay: true, refresh: g.refresh})
	}
	return gates
}

// foresee asks the rows that match as a dry run does, and adds what a person must do to the forecast.
// It uses up no waiver, since the stage that one belongs to has not come.
func (g *gate) foresee(ctx context.Context, match func(row) bool) (all issuer.Checks) {
	for _, r := range g.table() {
		if match(r) && r.when(g) {
			all = append(all, g.peek(r.foreseen(ctx, g))...)
		}
	}
	// What clears by itself is no work, and a dry run doesn't wait for it.
	all = distinct(slices.DeleteFunc(all, func(c issuer.Check) bool { return c.Result == issuer.Waiting }))
	g.addWork(all, true)
	return all
}

// addWork adds to the forecast the findings that block.
func (g *gate) addWork(checks issuer.Checks, certain bool) {
	for _, c := range checks {
		if c.Blocks() {
			g.forecast.Work = append(g.forecast.Work, Task{Stage: g.Stage, Check: c, Certain: certain})
		}
	}
}

// lookAhead returns what is already known to hold up the stages after g's.
func lookAhead(ctx context.Context, g *gate) (all issuer.Checks) {
	for _, later := range gatesAhead(g) {
		all = append(all, unmet(later.foresee(ctx, func(r row) bool { return r.ahead }))...)
	}
	return all
}

// foreseeHolders is what the search for holders and the evictions will come to, as far as that can be told without probes.
func foreseeHolders(ctx context.Context, g *gate) issuer.Checks {
	if now := g.snapshot(); now.neverSigned(g.Removes) || g.Stage == issuer.Initial && !now.accepted().Accepts(g.Removes) {
		return nil
	}
	g.say("looking for what will stand in the way of removing %s", shortNames(g.record.Migration, g.Removes))
	var err error
	if g.found, err = search(ctx, g.observer, g.Removes, outlook); err != nil {
		return unknown(check.HoldersUnproven, "look for tokens", err)
	}

	if g.record.Leaked() {
		return foreseeBreakage(ctx, g)
	}
	c := newChooser(g, refresh.Options{})
	sure := c.pods(c.takes)
	expected := c.pods(func(h issuer.Holder) bool { return c.takes(h) || c.refresh == RefreshNeeded && h.RestartIfSilent })
	result, err := c.preview(ctx, expected)
	if err != nil {
		return append(slices.Clone(g.found.Checks), unknown(check.RefreshObstacle, "tell which pods can be evicted", err)...)
	}
	isSure, refused := uids(sure), uids(sure)
	g.forecast.Restarts, g.forecast.RestartTime = []Restart{}, result.Duration
	for i, h := range holdersOf(result.Pods, g.found.Holders) {
		g.forecast.Restarts = append(g.forecast.Restarts, Restart{Holder: h, Certain: isSure[result.Pods[i].UID]})
		delete(refused, result.Pods[i].UID)
	}

	// What keeps a pod from being evicted holds up the run only if the pod must go.
	sureOwners := map[string]bool{}
	for _, h := range holdersOf(sure, g.found.Holders) {
		sureOwners[ownerOf(h)] = true
	}
	checks := c.withFixes(g.peek(g.found.Checks), refused)
	checks = slices.DeleteFunc(checks, func(found issuer.Check) bool { return !found.Blocks() || curedByEviction(found) })
	for _, found := range g.peek(result.Checks) {
		switch one := (issuer.Checks{found}); {
		case !found.Blocks():
		case len(missingConsents(one)) > 0 && sureOwners[found.Owner]:
			checks = append(checks, found)
		default:
			g.addWork(one, false)
			g.forecast.consents = append(g.forecast.consents, missingConsents(one)...)
		}
	}

	// Where the command that goes through has a wider --refresh, it needs the consents for that.
	if slices.ContainsFunc(checks, func(found issuer.Check) bool { return found.Fix.Flag == refreshNeededFlag }) {
		wider := *g
		wider.refresh = RefreshNeeded
		w := newChooser(&wider, refresh.Options{})
		if result, err := w.preview(ctx, w.pods(func(h issuer.Holder) bool { return w.takes(h) || h.RestartIfSilent })); err == nil {
			consents := missingConsents(g.peek(result.Checks))
			g.addWork(consents, false)
			g.forecast.consents = append(g.forecast.consents, consents...)
		}
	}

	// Any other pod may turn out to have read its token only once.
	if c.tried = uids(expected); c.refresh == RefreshNeeded {
		if others, err := c.preview(ctx, c.pods(func(h issuer.Holder) bool { return h.Verdict == issuer.Holds })); err == nil {
			g.addWork(slices.DeleteFunc(g.peek(others.Checks), func(found issuer.Check) bool { return found.Owner == "" }), false)
		}
	}
	return checks
}

func uids(pods []issuer.PodRef) map[string]bool {
	set := make(map[string]bool, len(pods))
	for _, pod := range pods {
		set[pod.UID] = true
	}
	return set
}

// wayThrough fills in how far the run gets with every consent given, and the flags that give them.
func (f *Forecast) wayThrough(o *observer, which Refresh) {
	stages := f.Stages
	slices.SortStableFunc(f.Work, func(a, b Task) int {
		return cmp.Compare(slices.Index(stages, a.Stage), slices.Index(stages, b.Stage))
	})
	given := map[string]bool{}
	add := func(words ...string) {
		if flag := strings.Join(words, " "); !given[flag] {
			given[flag], f.Flags = true, append(f.Flags, words...)
		}
	}
	for _, c := range checkOwner(o) {
		add(flagsFor(c)...)
	}
	for _, stage := range stages {
		var due issuer.Checks
		for _, task := range f.Work {
			if task.Stage == stage && task.Certain {
				due = append(due, task.Check)
			}
		}
		if slices.ContainsFunc(due, func(c issuer.Check) bool { return flagsFor(c) == nil }) {
			if f.Until == issuer.Switch && o.record.ServesOld() {
				add(flagsFor(checkLifecycle(o)[0])...)
			}
			return
		}
		removal := o.snapshot().removedBy(stage) != ""
		if removal {
			due = append(due, f.consents...)
		}
		for _, c := range due {
			add(flagsFor(c)...)
		}
		waits := removal && which != RefreshAll && !o.snapshot().neverSigned(o.snapshot().removedBy(stage)) || f.LeadTime > 0
		if waits && o.config.Wait == 0 && !o.record.Leaked() {
			add("--wait", suggestedWait)
		}
		f.Until = stage
	}
}

// flagsFor returns the words that, added to a command, open a finding that blocks. It returns nil if there are none.
func flagsFor(c issuer.Check) []string {
	switch {
	case !c.Blocks():
	case c.Fix.Action == issuer.GiveFlag:
		return strings.Fields(c.Fix.Flag)
	case c.Fix.Action == issuer.Consent:
		return []string{"--waive", issuer.Waiver{ID: c.ID, Subject: cmp.Or(c.Owner, c.Subject)}.String()}
	}
	return nil
}
