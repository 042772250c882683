package rollout

import (
	"cmp"
	"context"
	"slices"
	"time"

	"issuer-migrate/internal/kube/refresh"
	"issuer-migrate/pkg/issuer"
)

// evictHolders replaces the holders that it may, and stays for the others as long as Wait allows.
var evictHolders = &action{wanted: always, take: func(ctx context.Context, s *session, g *gate, noneLeft requirement) (issuer.Checks, error) {
	e := newEvictor(s, g, refresh.Options{})
	e.lastRows = func() issuer.Checks {
		return g.ask(ctx, func(r row) bool { return r.tier == removal && r.action == nil })
	}
	for {
		started := s.Clock.Now()
		if err := awaitSettled(ctx, s); err != nil {
			return nil, err
		}
		awaitSwitchTime(ctx, s.observer, g.Removes)
		checks := g.waive(noneLeft(ctx, g))
		// One failed read must neither end a long wait nor cost anybody a pod.
		for tries := 1; tries < maxLooks && slices.ContainsFunc(checks, couldNotLook); tries++ {
			if err := s.Clock.Sleep(ctx, 10*poll); err != nil {
				return nil, err
			}
			checks = g.waive(noneLeft(ctx, g))
		}
		if err := s.save(ctx); err != nil { // what was seen must outlast a kill
			return nil, err
		}
		if evicted, err := e.round(ctx, checks); err != nil {
			return nil, err
		} else if evicted {
			continue
		}
		if s.record.Leaked() {
			return whatBreaks(refresh.Merge(checks, g.waive(e.findings))), nil
		}
		if checks.Open() && !e.stopped() {
			// What could not be replaced has turned out not to matter.
			return append(checks, asWarnings(g.waive(e.findings))...), nil
		}
		// A pod that could not be evicted may yet end or clear by itself, and so ends no wait.
		until, _ := checks.Waiting()
		left := e.giveUp.Sub(s.Clock.Now())
		if due := until.Sub(s.Clock.Now()); !e.lastEviction.IsZero() && due < shortWait {
			left = max(left, e.lastEviction.Add(shortWait).Sub(s.Clock.Now()))
		}
		if checks.Blocked() || e.stopped() || e.inTheWay.Blocked() || left <= 0 {
			return refresh.Merge(e.explain(checks), g.waive(append(e.findings, e.inTheWay...))), nil
		}
		s.say("old tokens are left; they should have cleared by %s", until.UTC().Format(time.RFC3339))
		// Each search starts a pod on every node, so slow searches are repeated less often.
		took := s.Clock.Now().Sub(started)
		pause := max(min(cmp.Or(s.config.Search.Window, time.Hour)/3, 5*time.Minute), 4*took)
		pause = min(pause, max(until.Sub(s.Clock.Now())+2*time.Second, took, 5*time.Second))
		for _, h := range g.found.Holders {
			if h.RestartIfSilent && !h.ClearsAt.IsZero() { // its restart should not come late
				pause = min(pause, max(h.ClearsAt.Sub(s.Clock.Now()), 4*took, time.Minute))
			}
		}
		if err := s.Clock.Sleep(ctx, min(pause, left)); err != nil {
			return nil, err
		}
		e.rounds = 0 // the wait can bring up more to replace, and no pod is tried twice
	}
}}

// evictor replaces the pods that hold a token of the outgoing issuer.
type evictor struct {
	chooser
	s *session
	// narrowed is true if pods are replaced whatever else is in the way: the user has picked them, or their key has leaked.
	narrowed bool
	// lastRows asks the rows that come after the holders', and is nil once they have been open.
	lastRows func() issuer.Checks

	rounds       int
	lastEviction time.Time
	findings     issuer.Checks
	// inTheWay is what kept the last round from evicting application pods.
	inTheWay issuer.Checks
	// refused has the UIDs of the pods that are excluded, or can't be evicted.
	refused map[string]bool
}

const (
	// maxRounds is a bound, since a replacement can bring up more to replace.
	maxRounds = 4
	// maxLooks is how often a search is made while something in it can't be read.
	maxLooks = 2
	// podTimeout is the longest that the replacement of one pod is waited for.
	podTimeout = 5 * time.Minute
	// shortWait is how long a run stays after its own evictions, without --wait, for the new pods to show in the evidence.
	shortWait = 5 * time.Minute
)

func newEvictor(s *session, g *gate, scope refresh.Options) *evictor {
	return &evictor{
		chooser: newChooser(g, scope), s: s, refused: map[string]bool{},
		narrowed: len(scope.Namespaces) > 0 || scope.Selector != "" || g.record.Leaked(),
	}
}

func (e *evictor) stopped() bool { return refresh.Stopped(e.waive(e.findings)) }

// round evicts the pods that the gate's last search has found or, without the lock, says which
// it would. checks are that search's, with waivers applied. It returns false if there was none to try.
func (e *evictor) round(ctx context.Context, checks issuer.Checks) (bool, error) {
	e.inTheWay = nil
	pods := e.pods(e.takes)
	if len(pods) == 0 || e.rounds == maxRounds || e.stopped() || e.found.LogsUnread && e.refresh == RefreshSystem {
		return false, nil
	}
	pods, err := e.spareApplications(ctx, pods, checks)
	if err != nil || len(pods) == 0 {
		return false, err
	}
	s, options := e.s, e.options()
	options.DryRun = !s.locked
	result, err := s.write.Evictions.Evict(ctx, pods, options)
	replaced := result.Pods
	e.rounds++
	e.noteRefused(pods, result)
	for _, pod := range pods {
		e.tried[pod.UID] = true
	}
	if len(replaced) > 0 && s.locked {
		e.lastEviction = s.Clock.Now()
		s.allowToSettle(settlingTime(s.snapshot()))
		restartWindow(ctx, s, e.Removes)
	}
	s.logEviction(e.Stage, replaced, e.found.Holders)
	e.findings = refresh.Merge(e.findings, result.Checks)
	return true, err
}

// spareApplications returns only the system pods while something that needs a person would keep
// the gate shut anyway. Replacing those is part of the cure for much that can be in the way.
func (e *evictor) spareApplications(ctx context.Context, pods []issuer.PodRef, checks issuer.Checks) ([]issuer.PodRef, error) {
	system := e.pods(func(h issuer.Holder) bool { return h.System && e.takes(h) })
	if len(system) == len(pods) || e.narrowed {
		return pods, nil
	}
	possible, err := e.preview(ctx, pods)
	if err != nil {
		return nil, err
	}
	e.noteRefused(pods, possible)
	findings := e.waive(possible.Checks)
	e.inTheWay = slices.Concat(missingConsents(findings), needingAPerson(e.explain(checks)))
	if len(e.inTheWay) == 0 && e.lastRows != nil {
		if e.inTheWay = unmet(e.lastRows()); len(e.inTheWay) == 0 {
			e.lastRows = nil
		}
	}
	if len(e.inTheWay) == 0 {
		return pods, nil
	}
	e.s.say("no application pod is evicted while %s is in the way", e.inTheWay[0].ID)
	e.findings = refresh.Merge(e.findings, unmet(findings))
	return system, nil
}

// noteRefused keeps the pods that were asked for and passed over, but for those that lack only a consent.
func (e *evictor) noteRefused(asked []issuer.PodRef, result refresh.Result) {
	consents := missingConsents(result.Checks)
	for i, h := range holdersOf(asked, e.found.Holders) {
		e.refused[asked[i].UID] = !slices.ContainsFunc(consents, func(c issuer.Check) bool { return c.Owner == ownerOf(h) })
	}
	for _, pod := range result.Pods {
		delete(e.refused, pod.UID)
	}
}

func (e *evictor) explain(checks issuer.Checks) issuer.Checks { return e.withFixes(checks, e.refused) }
