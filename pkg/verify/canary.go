package verify

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"issuer-migrate/internal/check"
	"issuer-migrate/internal/english"
	"issuer-migrate/internal/evidence/rejection"
	"issuer-migrate/pkg/issuer"
)

// canaryMinAttempts is the least traffic that says anything.
const canaryMinAttempts = 20

// traffic is what some servers counted between two readings.
type traffic struct {
	nodes            []string
	errors, attempts float64
	// errorRate and attemptRate are sums of the servers' own rates, per second.
	errorRate, attemptRate float64
	// seconds is the longest time for which any of them counted.
	seconds float64
}

// add counts a server from its reading in from, or else from the start of its process.
func (t *traffic) add(from []issuer.Counters, to issuer.Counters) {
	start := issuer.Counters{At: to.Started}
	for _, earlier := range from {
		// A process's start time is derived from the machine's boot time, which wobbles when the clock is set.
		sameProcess := earlier.Server == to.Server && to.Started.Sub(earlier.Started).Abs() <= 2*time.Second
		if sameProcess && earlier.Attempts <= to.Attempts && earlier.Errors <= to.Errors {
			start = earlier
		}
	}
	seconds := max(1, to.At.Sub(start.At).Seconds())
	t.nodes = append(t.nodes, to.Node)
	t.errors += to.Errors - start.Errors
	t.attempts += to.Attempts - start.Attempts
	t.errorRate += (to.Errors - start.Errors) / seconds
	t.attemptRate += (to.Attempts - start.Attempts) / seconds
	t.seconds = max(t.seconds, seconds)
}

// ErrorRate returns the cluster's authentication errors per second between two
// readings. A server that is not in from, or has restarted, counts from the
// start of its process; so a nil from gives the average over the servers' lives.
func ErrorRate(from, to []issuer.Counters) float64 {
	var all traffic
	for _, reading := range to {
		all.add(from, reading)
	}
	return all.errorRate
}

// Canary judges whether the servers that no longer accept the old issuer, whose
// IDs are in dropped, reject tokens that were in use. before is the cluster's
// [ErrorRate] before the drop, and from and to are readings as for that.
//
// The check is drop.canary. Fail means that the old issuer must be restored,
// and Warn that the readings are no evidence either way.
//
// Errors are held against the rate of the whole cluster, because a client that
// was always refused may have moved to any server. Errors on the servers that
// still accept the old issuer count up to that rate and no further: a rise
// there is not the drop's doing.
func Canary(before float64, from, to []issuer.Counters, dropped []string) issuer.Checks {
	id := check.DropCanary
	var canaries, others traffic
	for _, reading := range to {
		if slices.Contains(dropped, reading.Server) {
			canaries.add(from, reading)
		} else {
			others.add(from, reading)
		}
	}
	expected := before * canaries.seconds
	elsewhere := min(others.errorRate, before) * canaries.seconds
	seen := fmt.Sprintf("%s in %s on %s", english.Plural(int(canaries.errors), "authentication error"),
		time.Duration(canaries.seconds)*time.Second, strings.Join(canaries.nodes, ", "))
	// Clients stay with the server that they moved to, so one that has just come back may have none.
	fairShare := others.attemptRate * float64(len(canaries.nodes)) / float64(max(1, len(others.nodes)))

	check := issuer.Check{ID: id, Result: issuer.Warn}
	switch {
	case canaries.errors+elsewhere > rejection.Limit(expected):
		check.Result = issuer.Fail
		check.Message = fmt.Sprintf("%s without the old issuer, where the whole cluster's earlier rate gives %.1f: something still uses a token of it", seen, expected)
		check.Remedy = "Find the client, which is probably outside the cluster, with `issuer-migrate tokens --audit-log FILE`, and give it a new token."
	case len(dropped) == 0 || len(canaries.nodes) < len(dropped):
		check.Result = issuer.Unknown
		check.Message = fmt.Sprintf("there are counters for %d of the %s without the old issuer", len(canaries.nodes), english.Plural(len(dropped), "API server"))
		check.Remedy = "Run the command again once every API server answers."
	case canaries.errors > 0 && expected < 0.1:
		check.Message = seen + ", where there were hardly any before: too few to tell from chance"
		check.Remedy = "Watch authentication_attempts{result=\"error\"}: a client that seldom calls may hold a token of the old issuer."
	case canaries.attempts < canaryMinAttempts || canaries.attemptRate < fairShare/2:
		check.Message = fmt.Sprintf("%s, but only %s: too little of the cluster's traffic to be evidence", seen, english.Plural(int(canaries.attempts), "request"))
		check.Remedy = "Nothing yet. Clients stay on the servers they moved to; once the last has lost the old issuer, all of them are seen."
	default:
		check.Result = issuer.Pass
		check.Message = fmt.Sprintf("%s, out of %s; the cluster's earlier rate gives %.1f", seen, english.Plural(int(canaries.attempts), "request"), expected)
	}
	return issuer.Checks{check}
}
