package rejection

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"issuer-migrate/internal/check"
	"issuer-migrate/internal/english"
	"issuer-migrate/pkg/issuer"
)

const (
	// minAttempts is the least traffic that says anything.
	minAttempts = 20
	// noticeable is the rate of refusals, per second, that noise must not hide for the canary to pass.
	noticeable = 0.1
)

// Watch is what was seen while servers lost an issuer or a key.
type Watch struct {
	// Rate and Noise are what Measure gave before.
	Rate  float64
	Noise Noise
	// From and To are readings, as for the function Rate.
	From, To []issuer.Counters
	Logs     ServerLogs
	// Dropped has the IDs of the servers that no longer accept the issuer.
	Dropped []string
	// Key is true if what they lost is a signing key.
	Key bool
}

// Judge returns the check drop.canary. Fail means that the issuer must be
// restored, and Warn that the readings are too little evidence.
//
// Errors are held against the rate of the whole cluster, because a client that
// was always refused may have moved to any server. Errors on the servers that
// still accept the issuer count up to that rate and no further: a rise
// there is not the removal's doing.
func (w Watch) Judge() issuer.Check {
	lost := "the old issuer"
	if w.Key {
		lost = issuer.OldKey
	}
	var canaries, others traffic
	for _, reading := range w.To {
		if slices.Contains(w.Dropped, reading.Server) {
			canaries.add(w.From, reading, w.Logs)
		} else {
			others.add(w.From, reading, w.Logs)
		}
	}
	seconds, boots := canaries.seconds, float64(canaries.booted)
	// Dead tokens that a canary still knows as such are of the issuer that stays.
	expected := max(0, w.Rate*seconds-min(canaries.Dead, w.Noise.DeadRate*seconds))
	elsewhere := min(others.errorRate*seconds, expected)
	allowance := w.Noise.Burst + boots*w.Noise.Boot
	limit := Limit(expected) + allowance
	unseen := (limit - expected) / seconds

	persists := false
	if w.Noise.Logged && canaries.unlogged == 0 {
		// Slots are busy or not, so their count varies less than that of errors.
		usual := w.Noise.BusyRate * seconds
		chance := usual + 4*math.Sqrt(usual*max(0, 1-w.Noise.BusyRate*slotSeconds)) + 2
		// A burst may come at any time, and reach into two slots.
		busyLimit := chance + boots*w.Noise.BootBusy + min(w.Noise.Burst, 2)
		if persists = float64(len(canaries.busy)) > busyLimit; busyLimit < seconds/slotSeconds {
			unseen = min(unseen, busyLimit/seconds)
		}
	}

	seen := fmt.Sprintf("%s in %s on %s", english.Plural(int(canaries.Unexplained), "authentication error"),
		time.Duration(seconds)*time.Second, strings.Join(canaries.nodes, ", "))
	if explained := canaries.Unrelated + canaries.Dead; explained > 0 {
		seen += fmt.Sprintf(" (and %.0f for which the servers logged another cause)", explained)
	}
	noisy := expected >= 1 || allowance >= 1
	// Clients stay with the server that they moved to, so one that has just come back may have none.
	fairShare := others.attemptRate * float64(len(canaries.nodes)) / float64(max(1, len(others.nodes)))

	check := issuer.Check{ID: check.DropCanary, Result: issuer.Warn}
	switch {
	case canaries.Unexplained+elsewhere > limit || persists:
		check.Result = issuer.Fail
		check.Message = fmt.Sprintf("%s without %s, where the whole cluster's earlier rate gives %.1f: something still uses a token of it", seen, lost, expected)
		if persists && canaries.Unexplained+elsewhere <= limit {
			check.Message = seen + " without " + lost + ", which keep coming where earlier ones came in bursts: something still uses a token of it"
		}
		check.Remedy = "Find the client, which is probably outside the cluster, and give it a new token. `issuer-migrate tokens` names it once an audit log shows it."
	case len(w.Dropped) == 0 || len(canaries.nodes) < len(w.Dropped):
		check.Result = issuer.Unknown
		check.Message = fmt.Sprintf("there are counters for %d of the %s without %s", len(canaries.nodes), english.Plural(len(w.Dropped), "API server"), lost)
		check.Remedy = "Run the command again once every API server answers."
	case canaries.Unexplained > 0 && expected < 0.1 && !noisy:
		check.Message = seen + ", where there were hardly any before: too few to tell from chance"
		check.Remedy = "Watch authentication_attempts{result=\"error\"}: a client that seldom calls may hold a token of " + lost + "."
	case canaries.attempts < minAttempts || canaries.attemptRate < fairShare/2:
		check.Message = fmt.Sprintf("%s, but only %s: too little of the cluster's traffic to be evidence yet", seen, english.Plural(int(canaries.attempts), "request"))
	case noisy && unseen > noticeable:
		check.Message = fmt.Sprintf("%s, as before, but that noise hides a client unless it is refused %s", seen, atLeast(unseen))
		check.Remedy = "Watch the clients outside the cluster yourself. A longer --soak sees more, and so does stopping what was refused all along."
	default:
		check.Result = issuer.Pass
		check.Message = fmt.Sprintf("%s, out of %s; the cluster's earlier rate gives %.1f", seen, english.Plural(int(canaries.attempts), "request"), expected)
		if noisy {
			check.Message += ", and would not hide a client that is refused " + atLeast(unseen)
		}
	}
	return check
}

func atLeast(rate float64) string {
	return fmt.Sprintf("at least %.1f times a minute", 60*rate)
}
