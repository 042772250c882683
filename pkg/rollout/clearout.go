package rollout

import (
	"context"
	"slices"
	"time"

	"issuer-migrate/internal/kube/refresh"
	"issuer-migrate/pkg/issuer"
	"issuer-migrate/pkg/verify"
)

// removeLeftovers clears away the probes of runs that were killed. They also
// end by themselves, so a failure here stops nothing.
func (r *run) removeLeftovers(ctx context.Context) {
	if err := r.evidence.RemoveProbes(ctx, r.config.Evidence.Probes); err != nil {
		r.say("could not remove the probes of earlier runs: %v", err)
	}
}

// search looks for holders of an issuer: since its switch time if there is one, else as a forecast.
func (r *run) search(ctx context.Context, outgoing string, probes bool) (verify.Evidence, error) {
	e := r.config.Evidence
	search := verify.Search{
		Outgoing: outgoing, Accepted: r.accepted(), Servers: r.servers,
		NodeProbe: probes && !e.SkipNodeProbe, ScanSecrets: !e.SkipSecrets, Strict: e.Strict,
		SystemNamespaces: e.SystemNamespaces, AuditLogs: e.AuditLogs, Window: e.Window, Probes: e.Probes,
	}
	st := r.switchTime(outgoing)
	if st != nil {
		search.SwitchTime, search.Stale = st.At, st.Stale
	}
	var evidence verify.Evidence
	err := r.retry(ctx, "look for holders of "+outgoing, func() (err error) {
		evidence, err = r.evidence.Holders(ctx, search)
		return err
	})
	if err == nil && st != nil && probes {
		st.Stale = evidence.Stale
	}
	return evidence, err
}

// neverSigned reports whether it is on record that no token of the issuer was ever in use.
func (r *run) neverSigned(outgoing string) bool {
	st := r.switchTime(outgoing)
	return st != nil && st.At.IsZero()
}

// checkGone is the evidence that no token of an issuer is left, without acting on it.
func (r *run) checkGone(ctx context.Context, outgoing string) issuer.Checks {
	checks := issuer.Checks{r.checkSwitchTime(ctx, outgoing, false)}
	if !checks.Open() || r.neverSigned(outgoing) {
		return checks
	}
	evidence, err := r.search(ctx, outgoing, true)
	if err != nil {
		return append(checks, unknown("holders.unproven", "prove that no token is left", err))
	}
	return append(checks, evidence.Checks...)
}

// Refresh says which holders Apply and Rollback may replace.
type Refresh string

// The values of Refresh. The zero value means RefreshSystem.
const (
	RefreshSystem Refresh = "system"
	RefreshAll    Refresh = "all"
	RefreshNone   Refresh = "none"
)

// replaceable lists the pods whose replacement clears a holder that stands in the way.
func (r *run) replaceable(stage issuer.Stage, evidence verify.Evidence, which Refresh) []issuer.PodRef {
	// A finding that the user has waived is left alone.
	waived := map[string]bool{}
	for _, c := range r.lift(stage, evidence.Checks) {
		if c.Result == issuer.Waived && c.Subject != "" {
			waived[c.Subject] = true
		}
	}
	var pods []issuer.PodRef
	listed := map[string]bool{}
	for _, h := range evidence.Holders {
		if h.Verdict == issuer.Clear || which == RefreshNone || which != RefreshAll && !h.System || waived[h.Namespace+"/"+h.Name] || waived[h.Name] {
			continue
		}
		for _, pod := range h.Replace {
			if !listed[pod.UID] {
				listed[pod.UID], pods = true, append(pods, pod)
			}
		}
	}
	return pods
}

// replace evicts pods, or says which it would.
func (r *run) replace(ctx context.Context, stage issuer.Stage, pods []issuer.PodRef, o refresh.Options) (issuer.Checks, error) {
	o.Timeout, o.DryRun, o.Exclude = min(r.config.Timeout, podTimeout), !r.locked, r.config.Exclude
	o.Waived = func(c issuer.Check) bool { return !r.lift(stage, issuer.Checks{c}).Blocked() }
	o.Progress = func(line string) { r.say("%s", line) }
	replaced, checks, err := r.evict(ctx, pods, o)
	if len(replaced) > 0 && r.locked {
		r.disturbed()
	}
	for _, pod := range replaced {
		r.changed("replace pod %s/%s", pod.Namespace, pod.Name)
	}
	return checks, err
}

// podTimeout is the longest that the replacement of one pod is waited for.
const podTimeout = 5 * time.Minute

// clearOut is the gate before an issuer is removed. It replaces the holders that
// it may, and stays for the others as long as Wait allows.
func (r *run) clearOut(ctx context.Context, stage issuer.Stage, outgoing string, which Refresh) error {
	giveUp := r.clock.now().Add(r.config.Wait)
	tried := map[string]bool{}
	var refreshed issuer.Checks
	// The pods that are too old are replaced before any probe, which saves a pass over every node.
	byAge := which != RefreshNone && !r.config.Evidence.SkipNodeProbe
	for rounds := 0; ; byAge = false {
		started := r.clock.now()
		if err := r.awaitSettled(ctx, stage); err != nil {
			return err
		}
		if err := r.require(stage, r.checkSwitchTime(ctx, outgoing, true)); err != nil {
			return err
		}
		if r.neverSigned(outgoing) {
			r.proven = r.proofOf(outgoing)
			return nil
		}
		r.say("looking for tokens of %s", r.nick(outgoing))
		evidence, err := r.search(ctx, outgoing, !byAge)
		if err != nil {
			return err
		}
		// A replacement can bring up more to replace, but not without end.
		pods := slices.DeleteFunc(r.replaceable(stage, evidence, which), func(p issuer.PodRef) bool { return tried[p.UID] })
		if len(pods) > 0 && rounds < 3 && !refresh.Stopped(r.lift(stage, refreshed)) {
			rounds++
			for _, pod := range pods {
				tried[pod.UID] = true
			}
			found, err := r.replace(ctx, stage, pods, refresh.Options{})
			if err != nil {
				return err
			}
			refreshed = refresh.Merge(refreshed, found)
			continue
		}
		if byAge {
			continue // that is no proof
		}
		checks, stopped := r.lift(stage, evidence.Checks), refresh.Stopped(r.lift(stage, refreshed))
		if checks.Open() && !stopped {
			r.proven = r.proofOf(outgoing)
			// What refresh could not replace has turned out not to matter.
			return r.require(stage, append(checks, soften(refreshed)...)...)
		}
		// A pod that could not be evicted may yet end or clear by itself, and so ends no wait.
		blocked := checks.Blocked() || stopped
		checks = refresh.Merge(checks, r.lift(stage, refreshed))
		until, _ := checks.Waiting()
		left := giveUp.Sub(r.clock.now())
		if blocked || left <= 0 {
			r.note(stage, checks)
			return errHalt
		}
		if err := r.save(ctx); err != nil {
			return err
		}
		r.say("old tokens are left; they should have cleared by %s", until.UTC().Format(time.RFC3339))
		// Each look starts a pod on every node, so looks get rarer as they get dearer.
		pause := max(min(r.config.Evidence.Window/3, 5*time.Minute), 4*r.clock.now().Sub(started))
		if err := r.clock.sleep(ctx, min(pause, left)); err != nil {
			return err
		}
	}
}
