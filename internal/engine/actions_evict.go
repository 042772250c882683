package engine

import (
	"cmp"
	"context"
	"slices"
	"time"

	"issuer-migrate/internal/check"
	"issuer-migrate/internal/cluster"
	"issuer-migrate/internal/kube/refresh"
	"issuer-migrate/pkg/issuer"
)

// Refresh says which holders may be replaced. The zero value means RefreshSystem.
type Refresh string

// The values of Refresh.
const (
	RefreshSystem Refresh = "system"
	RefreshNeeded Refresh = "needed"
	RefreshAll    Refresh = "all"
	RefreshNone   Refresh = "none"
)

// evictHolders replaces the holders that it may, and stays for the others as long as Wait allows.
var evictHolders = &action{wanted: always, take: func(ctx context.Context, s *session, g *gate, noneLeft requirement) (issuer.Checks, error) {
	e := &evictor{s: s, stage: g.Stage, which: g.refresh, giveUp: s.Clock.Now().Add(s.config.Wait), tried: map[string]bool{}}
	// The pods that are too old are replaced before any probe, which saves a pass over every node.
	// Which pods need it can't be told without the probes.
	for byAge := g.refresh != RefreshNone && g.refresh != RefreshNeeded && s.config.Search.NodeProbe; ; byAge = false {
		started := s.Clock.Now()
		if err := awaitSettled(ctx, s, g.Stage); err != nil {
			return nil, err
		}
		awaitSwitchTime(ctx, s.observer, g.Removes)
		if st := s.snapshot().switchTime(g.Removes); byAge && st != nil && !st.At.IsZero() && checkSwitchTime(ctx, s.observer, g.Removes).Result == issuer.Pass {
			found, err := search(ctx, s.observer, g.Removes, false)
			if err == nil {
				_, err = e.round(ctx, found)
			}
			if err != nil {
				return nil, err
			}
			continue
		}
		checks := g.waive(noneLeft(ctx, g))
		keepStaleReading(s, g.Removes, g.found)
		if evicted, err := e.round(ctx, g.found); err != nil {
			return nil, err
		} else if evicted {
			restartWindow(ctx, s, g.Removes)
			continue
		}
		if checks.Open() && !e.stopped() {
			// What could not be replaced has turned out not to matter.
			return append(checks, asWarnings(e.findings)...), nil
		}
		// A pod that could not be evicted may yet end or clear by itself, and so ends no wait.
		until, _ := checks.Waiting()
		left := e.giveUp.Sub(s.Clock.Now())
		if rest := except(checks, check.HoldersOutside); !e.stopped() && s.Clock.Now().Before(e.callersDue) &&
			!onlyOutside(checks).Open() && (rest.Open() || !rest.Blocked() && left > 0) {
			s.say("waiting for the new pods to show in the audit logs")
			if err := s.Clock.Sleep(ctx, 20*time.Second); err != nil {
				return nil, err
			}
			continue
		}
		if checks.Blocked() || e.stopped() || left <= 0 {
			return refresh.Merge(checks, g.waive(e.findings)), nil
		}
		if err := s.save(ctx); err != nil {
			return nil, err
		}
		s.say("old tokens are left; they should have cleared by %s", until.UTC().Format(time.RFC3339))
		// Each search starts a pod on every node, so slow searches are repeated less often.
		took := s.Clock.Now().Sub(started)
		pause := max(min(cmp.Or(s.config.Search.Window, time.Hour)/3, 5*time.Minute), 4*took)
		pause = min(pause, max(until.Sub(s.Clock.Now())+2*time.Second, took, 5*time.Second))
		if err := s.Clock.Sleep(ctx, min(pause, left)); err != nil {
			return nil, err
		}
		e.rounds = 0 // the wait can bring up more to replace, and no pod is tried twice
	}
}}

func onlyOutside(checks issuer.Checks) issuer.Checks {
	return slices.DeleteFunc(slices.Clone(checks), func(c issuer.Check) bool { return c.ID != check.HoldersOutside })
}

// keepStaleReading puts the reading that the stale-token window counts from into the record.
func keepStaleReading(s *session, outgoing string, found cluster.Evidence) {
	if st := s.snapshot().switchTime(outgoing); st != nil && found.Stale != nil {
		st.Stale = found.Stale
	}
}

// evictor replaces the pods that hold a token of the outgoing issuer.
type evictor struct {
	s     *session
	stage issuer.Stage
	which Refresh
	scope refresh.Options
	// giveUp is when the run stops waiting for tokens to clear.
	giveUp time.Time
	// callersDue is when the pods that were replaced should have shown, in the audit
	// logs, that they no longer use the tokens which they had minted or been given.
	callersDue time.Time
	// tried has the UIDs of the pods of earlier rounds.
	tried    map[string]bool
	rounds   int
	findings issuer.Checks
}

const (
	// maxRounds is a bound, since a replacement can bring up more to replace.
	maxRounds = 3
	// podTimeout is the longest that the replacement of one pod is waited for.
	podTimeout = 5 * time.Minute
)

func (e *evictor) stopped() bool { return refresh.Stopped(e.s.applyWaivers(e.stage, e.findings)) }

// round evicts the pods that a search has found or, without the lock, says which
// it would. It returns false if there was none to try.
func (e *evictor) round(ctx context.Context, found cluster.Evidence) (bool, error) {
	s, pods := e.s, e.candidates(found)
	if len(pods) == 0 || e.rounds == maxRounds || e.stopped() {
		return false, nil
	}
	e.rounds++
	for _, pod := range pods {
		e.tried[pod.UID] = true
	}
	o := e.scope
	o.Timeout, o.DryRun, o.Progress = min(s.config.Timeout, podTimeout), !s.locked, s.progress.Say
	o.Waived = func(c issuer.Check) bool { return !s.applyWaivers(e.stage, issuer.Checks{c}).Blocked() }
	replaced, checks, err := s.write.Evict(ctx, pods, o)
	if len(replaced) > 0 && s.locked {
		s.allowToSettle(settlingTime(s.snapshot()))
		e.callersDue = s.Clock.Now().Add(2 * time.Minute)
	}
	s.logEviction(e.stage, replaced, found.Holders)
	e.findings = refresh.Merge(e.findings, checks)
	return true, err
}

// takes reports whether the user's choice covers a holder.
func (e *evictor) takes(h issuer.Holder) bool {
	switch e.which {
	case RefreshNone:
		return false
	case RefreshAll:
		return h.Verdict != issuer.Clear
	case RefreshNeeded:
		// One that needs a person is tried too, since what keeps it from being evicted may be waived.
		return h.Verdict == issuer.Holds && h.Needs != issuer.NeedsTime && (h.Needs != issuer.NeedsExpiry || h.ClearsAt.After(e.giveUp))
	}
	return h.System && h.Verdict != issuer.Clear && h.Verdict != issuer.Likely
}

// candidates lists the pods whose replacement clears a holder.
func (e *evictor) candidates(found cluster.Evidence) (pods []issuer.PodRef) {
	// A finding that the user has waived is left alone.
	waived := map[string]bool{}
	for _, c := range e.s.applyWaivers(e.stage, found.Checks) {
		if c.Result == issuer.Waived && c.Subject != "" {
			waived[c.Subject] = true
		}
	}
	listed := map[string]bool{}
	for _, h := range found.Holders {
		if !e.takes(h) || waived[h.Namespace+"/"+h.Name] || waived[h.Name] {
			continue
		}
		// A likely pod has no finding, but a waiver of it is meant to keep it running all the same.
		if h.Verdict == issuer.Likely && e.s.applyWaivers(e.stage, issuer.Checks{{
			ID: check.HoldersPods, Result: issuer.Fail, Subject: h.Namespace + "/" + h.Name, Owner: ownerOf(h),
		}}).Open() {
			continue
		}
		for _, pod := range h.Replace {
			if !listed[pod.UID] && !e.tried[pod.UID] {
				listed[pod.UID], pods = true, append(pods, pod)
			}
		}
	}
	return pods
}
