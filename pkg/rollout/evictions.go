package rollout

import (
	"context"
	"slices"
	"time"

	"issuer-migrate/internal/check"
	"issuer-migrate/internal/kube/refresh"
	"issuer-migrate/pkg/issuer"
)

// Refresh says which holders may be replaced.
type Refresh string

// The values of Refresh.
const (
	// RefreshNeeded replaces only the pods that won't clear by themselves. One with
	// a token of a custom lifetime is left alone if that expires within the wait.
	RefreshNeeded Refresh = "needed"
	RefreshSystem Refresh = "system"
	RefreshAll    Refresh = "all"
	RefreshNone   Refresh = "none"
)

const refreshNeededFlag = "--refresh " + string(RefreshNeeded)

// chooser picks the pods to evict from the gate's last search. It changes nothing, so a real run and its dry run share it.
type chooser struct {
	*gate
	scope refresh.Options
	// giveUp is when the run stops waiting for tokens to clear.
	giveUp time.Time
	// tried has the UIDs of the pods of earlier rounds.
	tried map[string]bool
}

func newChooser(g *gate, scope refresh.Options) chooser {
	if g.record.Leaked() && g.refresh == RefreshNeeded {
		g.refresh = RefreshAll // nothing gets the time to clear by itself
	}
	return chooser{gate: g, scope: scope, giveUp: g.Clock.Now().Add(g.config.Wait), tried: map[string]bool{}}
}

// usualWait is how long default tokens take to clear. No pod is restarted for a token that expires sooner.
const usualWait = time.Hour

// takes reports whether the user's choice covers a holder.
func (c chooser) takes(h issuer.Holder) bool {
	switch c.refresh {
	case RefreshNone:
		return false
	case RefreshAll:
		return h.Verdict != issuer.Clear
	case RefreshSystem:
		return h.System && h.Verdict != issuer.Clear && h.Verdict != issuer.Likely
	}
	if h.Needs == issuer.NeedsExpiry {
		since := c.Clock.Now()
		if st := c.snapshot().switchTime(c.Removes); st != nil {
			since = st.At
		}
		return h.ClearsAt.IsZero() || h.ClearsAt.After(c.giveUp) && h.ClearsAt.After(since.Add(usualWait+shortWait))
	}
	// One that needs a person is tried too, since what keeps it from being evicted may be waived.
	return h.Needs == issuer.NeedsRestart || h.Verdict == issuer.Holds && h.Needs == issuer.NeedsPerson
}

// pods lists those whose replacement clears a holder that matches.
func (c chooser) pods(match func(issuer.Holder) bool) (pods []issuer.PodRef) {
	// A holder whose finding the user has waived is left alone.
	waived := map[string]bool{}
	for some := range slices.Chunk(c.found.Checks, copiedAtOnce) {
		for _, found := range c.peek(some) {
			if found.Result == issuer.Waived && found.Subject != "" {
				waived[found.Subject] = true
			}
		}
	}
	listed := map[string]bool{}
	for _, h := range c.found.Holders {
		if len(h.Replace) == 0 || !match(h) || waived[subjectOf(h)] {
			continue
		}
		// A pod may have no finding, but a waiver of it is meant to keep it running all the same.
		if h.Kind == "Pod" && c.peek(issuer.Checks{{ID: check.HoldersPods, Result: issuer.Fail, Subject: subjectOf(h), Owner: ownerOf(h)}}).Open() {
			continue
		}
		for _, pod := range h.Replace {
			if !listed[pod.UID] && !c.tried[pod.UID] {
				listed[pod.UID], pods = true, append(pods, pod)
			}
		}
	}
	return pods
}

func subjectOf(h issuer.Holder) string {
	if h.Namespace == "" {
		return h.Name
	}
	return h.Namespace + "/" + h.Name
}

// exclusions are those of this call and, unless it takes them back, those on record.
func (o *observer) exclusions() []string {
	return slices.Concat(o.record.Exclude, o.newExclusions())
}

// newExclusions are those of this call that have yet to be seen to name something.
func (o *observer) newExclusions() []string {
	return slices.DeleteFunc(slices.Clone(o.config.Exclude), func(name string) bool {
		return name == ExcludeNone || slices.Contains(o.record.Exclude, name)
	})
}

func (c chooser) options() refresh.Options {
	o := c.scope
	o.Spare, o.SpareLoneReplicas = c.exclusions(), c.refresh != RefreshAll
	o.Timeout, o.Progress = min(c.config.Timeout, podTimeout), c.progress.Say
	o.Waived = func(found issuer.Check) bool { return !c.waive(issuer.Checks{found}).Blocked() }
	return o
}

// preview returns the pods that could be evicted with every consent given, the consents
// that this takes, and what stands in the way of the other pods.
func (c chooser) preview(ctx context.Context, pods []issuer.PodRef) (refresh.Result, error) {
	options := c.options()
	options.Waived = func(found issuer.Check) bool {
		return found.Fix.Action == issuer.Consent || !c.peek(issuer.Checks{found}).Blocked()
	}
	if len(pods) == 0 {
		return refresh.Result{}, nil
	}
	return fetch(ctx, c.observer, "try the evictions", func(ctx context.Context) (refresh.Result, error) {
		return c.Objects.Preview(ctx, pods, options)
	})
}

// withFixes makes each finding's fix one that this command can follow. Where the pod that must go is
// refused, that takes a person; where --refresh doesn't cover it, another value.
func (c chooser) withFixes(checks issuer.Checks, refused map[string]bool) issuer.Checks {
	stuck, uncovered := map[string]bool{}, map[string]bool{}
	for _, h := range c.found.Holders {
		if slices.ContainsFunc(h.Replace, func(pod issuer.PodRef) bool { return refused[pod.UID] }) {
			stuck[subjectOf(h)] = true
		} else if h.Needs != "" && len(h.Replace) > 0 && !c.takes(h) {
			uncovered[subjectOf(h)] = true
		}
	}
	checks = slices.Clone(checks)
	for i := range checks {
		switch found := &checks[i]; {
		case !found.Blocks() || !curedByEviction(*found):
		case stuck[found.Subject]:
			found.Fix, found.Remedy = issuer.Fix{}, "It is excluded, or can't be evicted as it is. Replace it yourself, or lift what keeps it."
		case !uncovered[found.Subject] || !drives(c.gate):
		case found.Fix.Action == issuer.Evict && c.refresh != RefreshNeeded:
			*found = found.WithFlag(refreshNeededFlag)
		default:
			*found = found.WithFlag("--refresh all")
		}
	}
	return checks
}

func curedByEviction(c issuer.Check) bool {
	return c.Fix.Action == issuer.Evict || c.Fix.Action == issuer.EvictAll
}

// needingAPerson returns the findings that block, and that this run's evictions won't clear.
func needingAPerson(checks issuer.Checks) issuer.Checks {
	return slices.DeleteFunc(slices.Clone(checks), func(c issuer.Check) bool { return !c.Blocks() || curedByEviction(c) })
}

// missingConsents returns the findings of a preview that end a run. A pod that only can't be evicted may yet end by itself.
func missingConsents(findings issuer.Checks) issuer.Checks {
	return slices.DeleteFunc(slices.Clone(findings), func(c issuer.Check) bool {
		return !c.Blocks() || c.ID != check.RefreshDisruption
	})
}

// exclusionsExist finds a mistyped --exclude while it has not yet cost anybody a pod.
// The others go into the record, so that a later run without the flag spares them too.
func exclusionsExist(ctx context.Context, g *gate) issuer.Checks {
	names := g.newExclusions()
	result, err := fetch(ctx, g.observer, "list the pods that --exclude names", func(ctx context.Context) (refresh.Result, error) {
		return g.Objects.Preview(ctx, nil, refresh.Options{Exclude: names})
	})
	if err != nil {
		return unknown(check.RefreshExclude, "look for what --exclude names", err)
	}
	mistyped := unmet(result.Checks)
	for _, name := range names {
		if !slices.ContainsFunc(mistyped, func(c issuer.Check) bool { return c.Subject == name }) && !slices.Contains(g.record.Exclude, name) {
			g.record.Exclude = append(g.record.Exclude, name)
		}
	}
	return mistyped
}

// drainsHarmless holds because kops evicts whatever runs beside an API server, and erases its local data.
func drainsHarmless(ctx context.Context, g *gate) issuer.Checks {
	checks, err := fetch(ctx, g.observer, "look at the pods beside the API servers", func(ctx context.Context) (issuer.Checks, error) {
		return g.Objects.CheckDrain(ctx, g.snapshot().nodes(), g.exclusions())
	})
	if err != nil {
		checks = unknown(check.RefreshObstacle, "tell what replacing the API servers would erase", err)
	}
	// The canary's restoration takes only servers that were new a minute ago.
	if g.snapshot().Phase() == Restoring {
		return asWarnings(checks)
	}
	return checks
}
