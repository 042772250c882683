package holders

import (
	"fmt"
	"slices"
	"time"

	"issuer-migrate/internal/evidence/audit"
	"issuer-migrate/pkg/issuer"
)

// These are counted from the renewal of a pod's token file.
const (
	// reloadWithin is when a client that reloads has read the new token. The usual libraries look once a minute.
	reloadWithin = 2 * time.Minute
	// showWithin is when a busy client that doesn't reload has shown that.
	showWithin = reloadWithin + time.Minute
	// reopenWithin is when a client that reloads has reopened its watches, which client-go does every 5 to 10 minutes.
	reopenWithin = reloadWithin + 10*time.Minute
)

const (
	// renewAfter is the age by which kubelet has renewed a default token: at 80 % of its life, and then at a pod sync.
	renewAfter = audit.StaleAfter*4/5 + 100*time.Second
	// longSilence is how long covering logs must show no request of a pod, unless the window is shorter.
	longSilence = 45 * time.Minute
	// recheck is when something that is overdue is worth another look.
	recheck = 30 * time.Second
)

// renewedBy returns a time from which a pod's files had no token of the outgoing issuer.
// It is zero in a forecast, unless the probe saw them.
func (j *judge) renewedBy(pod *Pod, seen files) time.Time {
	custom := slices.ContainsFunc(pod.Tokens, func(t Token) bool { return !t.counted() })
	if j.forecast() {
		if custom {
			return time.Time{}
		}
		return seen.issued
	}
	by := j.SwitchTime.Add(audit.StaleAfter)
	if custom {
		// The logs don't tell which of its tokens a request had.
		for _, token := range pod.Tokens {
			by = later(by, j.SwitchTime.Add(token.Life+leeway))
		}
		return by
	}
	if seen.renewed && !seen.issued.IsZero() {
		by = earlier(by, seen.issued)
	}
	// The file may have been renewed again since.
	for _, use := range j.podUses[pod.UID] {
		if len(pod.Tokens) == 1 && use.Issued.After(j.SwitchTime) {
			by = earlier(by, use.Issued)
		}
	}
	return by
}

// eraFor is eraOf for a token of a running pod, which may be one that its file has.
func (j *judge) eraFor(use *audit.Use, seen files) era {
	if use.ID != "" && slices.Contains(seen.freshIDs, use.ID) {
		return freshEra
	}
	return j.eraOf(use)
}

// holdsOn says how the logs show that a pod doesn't reload its token, or "". That needs no coverage.
func (j *judge) holdsOn(pod *Pod, seen files) string {
	renewed := j.renewedBy(pod, seen)
	for _, use := range slices.Backward(j.podUses[pod.UID]) {
		late := !renewed.IsZero() && use.ID != "" && !slices.Contains(seen.ids, use.ID) && use.Last.After(renewed.Add(reloadWithin))
		if (use.Stale || late) && j.eraFor(use, seen) == outgoingEra {
			return fmt.Sprintf("the audit logs show %q in it still using a token of the outgoing issuer at %s, when its file should have had a newer one", use.Agent, stamp(use.Last))
		}
	}
	return ""
}

// ruleByLogs judges a pod with only default tokens by those that it is seen to
// use. It returns false if the logs or the node probe leave that open.
func (j *judge) ruleByLogs(pod *Pod, seen files) (ruling, bool) {
	switch {
	case !j.logs.has(pod.Account), !seen.outgoing && !seen.renewed:
		return ruling{}, false
	case seen.outgoing:
		due := later(seen.issued.Add(renewAfter), j.Now.Add(recheck))
		return waiting("the node probe found the outgoing issuer in its token file, which kubelet renews by itself", due), true
	}
	uses, renewed := j.podUses[pod.UID], j.renewedBy(pod, seen)
	movedOn := map[string]time.Time{}
	for _, use := range uses {
		switch j.eraFor(use, seen) {
		case freshEra:
			movedOn[use.Agent] = later(movedOn[use.Agent], use.Last)
		case undated:
			if use.ID == "" || !use.WatchEnds.IsZero() || use.Last.After(renewed.Add(reloadWithin)) {
				return ruling{}, false
			}
		}
	}

	// The pod is likely clear once the logs reach due.
	due, doubt := renewed.Add(showWithin), "its token file has only just been renewed"
	found := "its token file is renewed, and the audit logs show that it has moved on to the new token"
	if len(uses) == 0 {
		due, doubt = j.logs.since.Add(min(j.Window, longSilence)), "its token file is renewed, and the audit logs show no request of it so far"
		found = "its token file is renewed, and the audit logs show no request of it"
	}
	wait := func(until time.Time, why string) {
		if until.After(due) {
			due, doubt = until, why
		}
	}
	for _, use := range uses {
		switch reloads := movedOn[use.Agent].After(use.Last); {
		case j.eraFor(use, seen) == freshEra:
		case use.WatchEnds.IsZero() && !reloads:
			found = "its token file is renewed, and the audit logs show no use of the old token for " + span(j.Window)
			wait(later(later(renewed, use.Last), j.logs.since).Add(j.Window),
				fmt.Sprintf("its token file is renewed, but %q in it has made no request since one with the old token", use.Agent))
		case use.WatchEnds.IsZero():
		case reloads && use.WatchEnds.After(j.Now) && use.WatchEnds.Sub(j.Now) <= j.Window:
			wait(use.WatchEnds, "it has moved on to the new token, but "+keepsWatch(use))
		case j.logs.until.Before(renewed.Add(reopenWithin)):
			wait(renewed.Add(reopenWithin), "its token file is renewed, but "+keepsWatch(use))
		default:
			return blocked("its token file is renewed, but " + keepsWatch(use) + ", which a client that reloads would have reopened by now"), true
		}
	}
	switch {
	case j.window.result == issuer.Fail:
		// Only a log that lacks something can leave a rise unexplained, so no restart is known to help.
		j.leaning++
		return ruling{verdict: issuer.Unclear, result: issuer.Unknown, evidence: "the audit logs show nothing against it, but they don't explain every use of a stale token"}, true
	case j.logs.until.Before(due):
		return waiting(doubt, later(due, j.Now.Add(time.Second))), true
	}
	j.logged++
	return ruling{verdict: issuer.Likely, result: issuer.Pass, evidence: found}, true
}

// openWatch returns a use of an outgoing token that has a watch open which the window may not have seen end.
func (j *judge) openWatch(pod *Pod, seen files) *audit.Use {
	for _, use := range j.podUses[pod.UID] {
		if use.WatchEnds.After(j.Now) && j.eraFor(use, seen) == outgoingEra {
			return use
		}
	}
	return nil
}

func keepsWatch(use *audit.Use) string {
	return fmt.Sprintf("the audit logs show that %q in it keeps a watch open on the old token", use.Agent)
}

func earlier(a, b time.Time) time.Time {
	if a.Before(b) {
		return a
	}
	return b
}
