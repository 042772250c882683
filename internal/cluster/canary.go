package cluster

import (
	"issuer-migrate/internal/evidence/rejection"
	"issuer-migrate/pkg/issuer"
)

// ErrorRate returns the cluster's authentication errors per second between two
// readings. A server that is not in from, or has restarted, counts from the
// start of its process; so a nil from gives the average over the servers' lives.
func ErrorRate(from, to []issuer.Counters) float64 {
	return rejection.Rate(from, to, nil)
}

// Canary judges whether the servers that no longer accept the old issuer, whose
// IDs are in dropped, reject tokens that were in use. before is the cluster's
// [ErrorRate] before the drop, and from and to are readings as for that.
//
// The check is drop.canary. Fail means that the old issuer must be restored,
// and Warn that the readings are no evidence either way.
// It goes by the counters alone, so every error counts, whatever its cause.
func Canary(before float64, from, to []issuer.Counters, dropped []string) issuer.Checks {
	return issuer.Checks{rejection.Watch{Rate: before, From: from, To: to, Dropped: dropped}.Judge()}
}
