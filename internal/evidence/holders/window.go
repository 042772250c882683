package holders

import (
	"fmt"
	"slices"
	"time"

	"issuer-migrate/internal/evidence/audit"
	"issuer-migrate/pkg/issuer"
)

// window is the state of the watch on serviceaccount_stale_tokens_total.
//
// From 3607 s after the switch time, every default pod token of the outgoing
// issuer is stale, and each use of one is counted. If no server counts any for
// a while, then no pod that calls the API in that while still uses one.
type window struct {
	result  issuer.Result
	until   time.Time
	message string
	opened  []issuer.Counters
}

// WindowOpens returns when the stale-token counter starts to mean something.
func (q Question) WindowOpens() time.Time {
	return q.SwitchTime.Add(audit.StaleAfter)
}

func staleWindow(q Question, f Facts) window {
	opens := q.WindowOpens()
	switch {
	case q.SwitchTime.IsZero():
		return window{result: issuer.Waiting}
	case f.Now.Before(opens):
		return window{result: issuer.Waiting, until: opens.Add(q.Window), message: "the stale-token window opens at " + stamp(opens)}
	case f.CountersErr != nil:
		return window{result: issuer.Unknown, opened: f.Opened, message: fmt.Sprintf("the stale-token counters could not be read: %v", f.CountersErr)}
	case len(f.Counters) == 0:
		return window{result: issuer.Unknown, opened: f.Opened, message: "there is no API server whose stale-token counter could be read"}
	}

	// A reading from before the window opens belongs to an earlier switch.
	from := f.Opened
	if slices.ContainsFunc(from, func(c issuer.Counters) bool { return c.At.Before(opens) }) {
		from = nil
	}
	rise, unbroken := StaleRise(from, f.Counters)
	unsure, restart := false, false
	if rise > 0 {
		rise, unsure, restart = unexplained(from, f)
	}
	switch {
	case rise > 0:
		return window{
			result: issuer.Fail, opened: f.Counters,
			message: fmt.Sprintf("the stale-token counter rose by %.0f since %s, beyond what audit logs explain: some pod uses a token that is over an hour old", rise, stamp(from[0].At)),
		}
	case len(from) == 0:
		from = sinceStart(f.Counters, opens)
	case !unbroken || restart:
		from = f.Counters
	}

	w := window{result: issuer.Pass, opened: from}
	var start time.Time
	for _, c := range from {
		start = later(start, c.At)
	}
	w.until = start.Add(q.Window)
	w.message = fmt.Sprintf("no API server has counted a stale token since %s that the audit logs don't explain", stamp(start))
	if slices.ContainsFunc(f.Counters, func(c issuer.Counters) bool { return c.At.Before(w.until) }) {
		w.result = issuer.Waiting
		w.message = fmt.Sprintf("the stale-token counters must stay flat on all API servers, with no restart, for %s from %s", span(q.Window), stamp(start))
	} else if unsure {
		w.result, w.until = issuer.Waiting, f.Now.Add(recheck)
		w.message = "a stale token was used just as its counter was read, so it takes another reading to tell whether the audit logs explain them all"
	}
	return w
}

// unexplained returns how many stale tokens were counted that the logs don't
// show. Those that they do show are judged one by one, and may be of the issuer that stays.
//
// A reading is dated to the second, so the uses around it may be on either side,
// and could hide one that a policy left out. unsure is true if that leaves the
// answer open, and restart if no later reading can close it.
func unexplained(from []issuer.Counters, f Facts) (rise float64, unsure, restart bool) {
	for _, now := range f.Counters {
		counted, _ := StaleRise(from, []issuer.Counters{now})
		i := slices.IndexFunc(f.Audit.Servers, func(c audit.Coverage) bool { return c.Server == now.Server })
		if counted == 0 || i < 0 {
			rise += counted
			continue
		}
		log := f.Audit.Servers[i]
		first := from[slices.IndexFunc(from, func(c issuer.Counters) bool { return c.Server == now.Server })].At.Unix()
		var atFirst, within, atLast float64
		for second, n := range log.Counted {
			switch {
			case second < first-1 || second > now.At.Unix():
			case second <= first:
				atFirst += float64(n)
			case second >= now.At.Unix()-1:
				atLast += float64(n)
			default:
				within += float64(n)
			}
		}
		rise += max(0, counted-atFirst-within-atLast)
		leavesOut := func(p *Pod) bool { return !log.Policy.LogsAccount(p.Account) }
		if counted > within && slices.ContainsFunc(f.Pods, leavesOut) {
			unsure, restart = true, restart || atFirst > 0
		}
	}
	return rise, unsure, restart
}

// StaleRise returns how many stale tokens were counted between two readings, and
// whether both are of the same processes. A server that is new or has restarted adds nothing.
func StaleRise(from, to []issuer.Counters) (rise float64, unbroken bool) {
	unbroken = len(from) == len(to)
	for _, now := range to {
		i := slices.IndexFunc(from, func(c issuer.Counters) bool { return c.Server == now.Server })
		if i < 0 || from[i].Started.Sub(now.Started).Abs() > 2*time.Second || now.Stale < from[i].Stale {
			unbroken = false
			continue
		}
		rise += now.Stale - from[i].Stale
	}
	return rise, unbroken
}

// sinceStart backdates the counters that are at zero, since they always were.
// So a cluster that has never seen a stale token needs no earlier reading.
func sinceStart(counters []issuer.Counters, opens time.Time) []issuer.Counters {
	from := slices.Clone(counters)
	for i, c := range from {
		if c.Stale == 0 && !c.Started.IsZero() {
			from[i].At = later(opens, c.Started)
		}
	}
	return from
}

// judgeWindow explains the window. It never blocks: each pod that depends on the
// window does that itself, so that waiving those pods opens the gate.
func (j *judge) judgeWindow() {
	if j.leaning+j.logged > 0 && j.Window < j.LongestWatch && !j.dropped() {
		j.note(issuer.Check{
			ID: checkWindow, Result: issuer.Warn, Remedy: "Leave out --window, unless you know your clients.",
			Message: fmt.Sprintf("--window is %s, but the API servers keep a watch open for up to %s: a client that read its token once may go unseen", span(j.Window), span(j.LongestWatch)),
		})
	}
	if j.leaning == 0 || j.dropped() {
		return
	}
	check := issuer.Check{ID: checkStale, Result: issuer.Warn, Message: j.window.message}
	switch j.window.result {
	case issuer.Waiting:
		check.Remedy = "Come back at " + stamp(j.window.until) + ", or stay with `issuer-migrate apply --yes --wait DURATION`. " +
			"Replacing the pods needs no wait: " + refreshCommand + "."
	case issuer.Fail:
		check.Remedy = "The counter names no pod, and also rises for an old token of the new issuer. Only an audit log tells; else replace them all: " + refreshCommand + ". " +
			"If you have just replaced that pod, run again with --yes: the window starts over."
	case issuer.Unknown:
		check.Remedy = "Make /metrics readable on every API server, or replace the pods: " + refreshCommand + "."
	default:
		check.Result = issuer.Pass
	}
	j.note(check)
}
