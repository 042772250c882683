package rejection

import (
	"time"

	"issuer-migrate/pkg/issuer"
)

// slotSeconds is the length of the slots that tell a client which keeps being refused from a burst.
const slotSeconds = 10

// traffic is what some servers counted between two readings.
type traffic struct {
	nodes    []string
	attempts float64
	Causes
	// errorRate and attemptRate are sums of the servers' own rates, per second. The first leaves out unrelated errors.
	errorRate, attemptRate float64
	// seconds is the longest time for which any of them counted.
	seconds float64
	// booted counts the servers that count from their start, and unlogged those without a log.
	booted, unlogged int
	// busy has the slots in which a log shows an unexplained error.
	busy map[int64]bool
}

// add counts a server from its reading in from, or else from the start of its process.
// An error that its log doesn't account for is unexplained.
func (t *traffic) add(from []issuer.Counters, to issuer.Counters, logs ServerLogs) {
	start, booted := issuer.Counters{At: to.Started}, 1
	for _, earlier := range from {
		// A process's start time is derived from the machine's boot time, which wobbles when the clock is set.
		sameProcess := earlier.Server == to.Server && to.Started.Sub(earlier.Started).Abs() <= 2*time.Second
		if sameProcess && earlier.Attempts <= to.Attempts && earlier.Errors <= to.Errors {
			start, booted = earlier, 0
		}
	}
	log, logged := logs[to.Server]
	if !logged {
		t.unlogged++
	}
	// Readings are dated to the second, so the errors around them may be on either side.
	first, last := start.At.Unix(), to.At.Unix()
	around, within := log.between(first-1, last), log.between(first+1, last-2)
	errors := to.Errors - start.Errors
	unexplained := min(errors, max(errors-around.Unrelated-around.Dead, within.Unexplained))
	dead := min(errors-unexplained, around.Dead)
	if t.busy == nil {
		t.busy = map[int64]bool{}
	}
	for second, c := range log.Seconds {
		if first < second && second <= last && c.Unexplained > 0 {
			t.busy[second/slotSeconds] = true
		}
	}

	seconds := max(1, to.At.Sub(start.At).Seconds())
	t.nodes = append(t.nodes, to.Node)
	t.Causes = Causes{Unrelated: t.Unrelated + errors - unexplained - dead, Dead: t.Dead + dead, Unexplained: t.Unexplained + unexplained}
	t.attempts += to.Attempts - start.Attempts
	t.errorRate += (unexplained + dead) / seconds
	t.attemptRate += (to.Attempts - start.Attempts) / seconds
	t.seconds = max(t.seconds, seconds)
	t.booted += booted
}

func trafficOf(from, to []issuer.Counters, logs ServerLogs) (all traffic) {
	for _, reading := range to {
		all.add(from, reading, logs)
	}
	return all
}

// Rate returns the errors per second between two readings, but for those that the logs show to be unrelated.
// A server that is not in from, or has restarted, counts from the start of its process.
func Rate(from, to []issuer.Counters, logs ServerLogs) float64 {
	return trafficOf(from, to, logs).errorRate
}
