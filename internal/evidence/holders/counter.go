package holders

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"issuer-migrate/internal/evidence/audit"
	"issuer-migrate/pkg/issuer"
)

const (
	// listenFor is how long the counter must have had every default token of the outgoing issuer in view, beside complete logs.
	listenFor = 3 * time.Minute
	// retryFor is how long readings are repeated that a logged use has made ambiguous.
	retryFor = 5 * time.Minute
)

// counter is what serviceaccount_stale_tokens_total says. It is the second witness: it counts each use of
// a default pod token that is over 3607 s old, also in a TokenReview and in a request that the policy
// leaves out. But it names nobody, so what matters is since when the logs explain all of its rise.
type counter struct {
	// err is set if it could not be read.
	err error
	// From since until until, no server has counted a use that its log lacks.
	since, until time.Time
	// fromStart is true if that holds for the whole life of each server.
	fromStart bool
	// begun is true if it holds only from this reading on.
	begun bool
	// rise is how many uses the logs lack, between two readings since the window opened.
	rise float64
	// A reading is dated to the second, so a logged use beside it may be on either side, and
	// could stand in for one that is in no log. These say whether that is so at since and at until.
	vagueSince, vagueUntil bool
	// readings are to be passed to the next look.
	readings []issuer.Counters
}

// WindowOpens returns from when every default token of the outgoing issuer is stale.
func (q Question) WindowOpens() time.Time {
	return q.SwitchTime.Add(audit.StaleAfter)
}

func (j *judge) readCounter() counter {
	c := counter{since: j.Seen.ServerLost, until: j.Now, fromStart: j.Seen.ServerLost.IsZero(), err: j.CountersErr}
	switch {
	case c.err == nil && len(j.Counters) == 0:
		c.err = errors.New("there is no API server to ask")
		fallthrough
	case c.err != nil, j.forecast(), len(j.logs.failing) > 0, j.LogsSkipped:
		c.readings = j.Opened
		return c
	}
	for _, now := range j.Counters {
		var log audit.Coverage
		if i := slices.IndexFunc(j.Audit.Servers, func(s audit.Coverage) bool { return s.Server == now.Server }); i >= 0 {
			log = j.Audit.Servers[i]
		}
		from, keep := now, now
		start := issuer.Counters{At: now.Started, Started: now.Started}
		before, known := earlierReading(j.Opened, now)
		switch lacking := explain(before, now, log).lacking; {
		case !now.Started.IsZero() && explain(start, now, log).lacking == 0:
			from = start
		case known && lacking == 0:
			from, keep, c.fromStart = before, before, false
		default:
			c.fromStart, c.begun = false, true
			// Where a log has lost that time, the uses may have been in it.
			if known && !before.At.Before(j.WindowOpens()) && (log.Err != nil || !log.Since.After(before.At)) {
				c.rise += lacking
			}
		}
		told := explain(from, now, log)
		c.vagueSince, c.vagueUntil = c.vagueSince || told.vagueSince, c.vagueUntil || told.vagueUntil
		c.since, c.until, c.readings = later(c.since, from.At), earlier(c.until, now.At), append(c.readings, keep)
	}
	return c
}

type explanation struct {
	lacking                float64
	vagueSince, vagueUntil bool
}

// explain holds a server's log against the rise of its counter between two readings.
func explain(from, to issuer.Counters, log audit.Coverage) explanation {
	var atFirst, within, atLast float64
	for second, n := range log.Counted {
		switch {
		case second < to.Started.Unix() || second < from.At.Unix()-1 || second > to.At.Unix():
		case second <= from.At.Unix() && from.Stale > 0:
			atFirst += float64(n)
		case second >= to.At.Unix()-1:
			atLast += float64(n)
		default:
			within += float64(n)
		}
	}
	rise := to.Stale - from.Stale
	return explanation{max(0, rise-atFirst-within-atLast), rise > within && atFirst > 0, rise > within && atLast > 0}
}

// earlierReading returns the reading that is of the same process as now.
func earlierReading(from []issuer.Counters, now issuer.Counters) (issuer.Counters, bool) {
	for _, c := range from {
		if c.Server == now.Server && c.Started.Sub(now.Started).Abs() <= 2*time.Second && c.Stale <= now.Stale {
			return c, true
		}
	}
	return issuer.Counters{}, false
}

// StaleRise returns how many stale tokens were counted between two readings, and
// whether both are of the same processes. A server that is new or has restarted adds nothing.
func StaleRise(from, to []issuer.Counters) (rise float64, unbroken bool) {
	unbroken = len(from) == len(to)
	for _, now := range to {
		if before, known := earlierReading(from, now); known {
			rise += now.Stale - before.Stale
		} else {
			unbroken = false
		}
	}
	return rise, unbroken
}

// askCounter lets the counter confirm a ruling that is likely by the logs, or by nothing else.
// logged is how many of the pod's uses the logs would show.
func (j *judge) askCounter(r ruling, logged audit.Extent) ruling {
	j.leaning++
	c, opens := j.counter, j.WindowOpens()
	var due time.Time
	switch {
	case logged == audit.Some:
		due = later(c.since, opens).Add(j.Window)
	case logged == audit.Most:
		due = later(c.since.Add(j.Window), opens.Add(min(j.Window, listenFor)))
	case !c.fromStart:
		due = c.since.Add(j.Window)
	}
	pending := r.evidence + ", but the stale-token counter has yet to confirm that"
	if logged == audit.Some {
		pending = "it may have read its token only once, which the stale-token counter has yet to rule out"
	}
	vague := logged != audit.All
	switch {
	case c.err != nil && j.Now.Before(opens):
		return waiting(pending, later(due, j.Now.Add(recheck)))
	case c.err != nil:
		return unclear("the stale-token counter could not be read")
	case c.rise > 0:
		suspect := waiting("some pod uses a stale token that no log names, and it may be this one", due)
		suspect.suspect, suspect.movedOn = true, r.movedOn
		return suspect
	case c.until.Before(due):
		return waiting(pending, j.after(due))
	case vague && c.vagueSince && c.until.Before(opens.Add(j.Window)):
		return waiting(pending, opens.Add(j.Window))
	case vague && c.vagueUntil && c.until.Before(later(opens.Add(j.Window), due.Add(retryFor))):
		return waiting(pending, j.Now.Add(time.Second))
	}
	return r
}

// judgeCounter explains the counter. It never blocks: each pod that depends on
// the counter does that itself, so that waiving those pods opens the gate.
func (j *judge) judgeCounter() {
	if j.leaning == 0 || j.dropped() || j.Outlook {
		return
	}
	if j.Window < j.LongestWatch {
		j.note(issuer.Check{
			ID: checkWindow, Result: issuer.Warn, Remedy: "Leave out --window, unless you know your clients.",
			Message: fmt.Sprintf("--window is %s, but the API servers keep a watch open for up to %s: a client that read its token once may go unseen", span(j.Window), span(j.LongestWatch)),
		})
	}
	check := issuer.Check{ID: checkStale, Result: issuer.Warn}
	switch c := j.counter; {
	case c.err != nil && j.Now.Before(j.WindowOpens()):
		check.Result, check.Message = issuer.Pass, "the stale-token counter is not needed before "+stamp(j.WindowOpens())
	case c.err != nil:
		check.Message, check.Remedy = fmt.Sprintf("the stale-token counters could not be read: %v", c.err), "Make /metrics readable on every API server."
	case c.rise > 0:
		check.Message = fmt.Sprintf("the stale-token counter rose by %.0f more than the audit logs explain: some pod uses a token that is over an hour old", c.rise)
		check.Remedy = "The counter names no pod. If you know which it is, replace that one and run again with --yes."
	case c.begun:
		check.Message = fmt.Sprintf("stale tokens were used that no audit log shows, so the counter must be watched for %s from now", span(j.Window))
		check.Remedy, check.Fix.Action = "A run with --yes records this reading.", issuer.RunWithYes
	default:
		check.Result, check.Message = issuer.Pass, "no API server has counted a stale token since "+stamp(c.since)+" that the audit logs don't explain"
	}
	j.note(check)
}
