package rollout

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"issuer-migrate/internal/check"
	"issuer-migrate/internal/state"
	"issuer-migrate/pkg/issuer"
)

// Nothing in a cluster shows when a key was made. So the watch keeps two dates for a kid, under these prefixes:
// when it was made, if a rotation's record or the user has said, and when the watch first saw it.
const (
	createdPrefix = "created."
	seenPrefix    = "seen."
)

// dateKeys notes the dates that are new, and judges the age of each key that signs. overdue are the findings of those over a year old.
func dateKeys(ctx context.Context, s *session, servers []issuer.Server) (checks, overdue issuer.Checks) {
	now, dates := s.Clock.Now().UTC(), map[string]string{}
	signing := map[string]bool{}
	for _, server := range servers {
		signing[server.Keys[0]], dates[seenPrefix+server.Keys[0]] = true, now.Format(time.DateOnly)
	}
	if r := s.record.Rotation; r != nil {
		keys := slices.Clone(r.Outgoing)
		if r.Incoming != nil {
			keys = append(keys, *r.Incoming)
		}
		for _, key := range keys {
			if key.KID != "" && !key.Created.IsZero() {
				dates[createdPrefix+key.KID] = key.Created.UTC().Format(time.DateOnly)
			}
		}
	}
	kept, err := s.write.Watch.Dates(ctx)
	maps.DeleteFunc(dates, func(entry, _ string) bool { return kept[entry] != "" })
	if err == nil && len(dates) > 0 {
		err = s.write.Watch.AddDates(ctx, dates)
	}
	if err != nil {
		checks = append(checks, issuer.Found(check.KeysAge, issuer.Warn, "the dates of the signing keys can't be kept: %v", err).WithRemedy("Apply deploy/watch.yaml."))
	}
	maps.Copy(dates, kept)
	for _, kid := range slices.Sorted(maps.Keys(signing)) {
		found, old := checkAge(kid, dates[createdPrefix+kid], dates[seenPrefix+kid], now)
		found.Subject = kid
		if checks = append(checks, found); old {
			overdue = append(overdue, found)
		}
	}
	return checks, overdue
}

// checkAge passes a key only by the date on which it was made. Having seen it can only show that it is old.
func checkAge(kid, created, seen string, now time.Time) (found issuer.Check, old bool) {
	const rotate = "Rotate it with `issuer-migrate rotate-key`."
	made, madeErr := time.Parse(time.DateOnly, created)
	first, firstErr := time.Parse(time.DateOnly, seen)
	why := "the watch first saw it on " + seen
	switch yearAgo := now.AddDate(-1, 0, 0); {
	case madeErr == nil && made.Before(yearAgo):
		return issuer.Found(check.KeysAge, issuer.Warn, "the signing key %s is over a year old: it was made on %s", kid, created).WithRemedy(rotate), true
	case firstErr == nil && first.Before(yearAgo):
		return issuer.Found(check.KeysAge, issuer.Warn, "the signing key %s is over a year old: %s", kid, why).WithRemedy(rotate), true
	case madeErr == nil && !made.After(now.AddDate(0, 0, 1)): // a day, for time zones
		return issuer.Found(check.KeysAge, issuer.Pass, "the signing key %s was made on %s", kid, created), false
	case created != "":
		why = fmt.Sprintf("%.40q is not a past date, written as YYYY-MM-DD", created)
	}
	return issuer.Found(check.KeysAge, issuer.Warn, "the age of the signing key %s is unknown: %s", kid, why).
		WithRemedy("Take its date from `kops get keypairs service-account`, and run `kubectl -n %s patch configmap %s -p '{\"data\":{\"%s\":\"YYYY-MM-DD\"}}'`.", state.WatchNamespace, state.KeyDates, createdPrefix+kid), false
}
