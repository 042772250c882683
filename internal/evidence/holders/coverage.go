package holders

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"issuer-migrate/internal/evidence/audit"
	"issuer-migrate/pkg/issuer"
)

const (
	// maxShippedLag is how long before now shipped logs may end.
	maxShippedLag = 15 * time.Minute
	// bootTime is how soon after its start a server logs its first event.
	bootTime = 2 * time.Minute
	// maxFailures is how many looks in a row may fail to read a log before that blocks.
	maxFailures = 3
)

// coverage is what the servers' own logs cover, taken together. Silence is evidence only there.
type coverage struct {
	servers []audit.Coverage
	// missing says which logs are not to be had, and failing which could not be read this time.
	missing, failing []string
	failures         int
	// since and until bound the last interval that every log has.
	since, until time.Time
	// watchesBy is from when every watch that is open began in the logs.
	watchesBy time.Time
	// reviews is false if the logs show that nothing asks for TokenReviews.
	reviews bool
	extents map[string]audit.Extent
}

func coverageOf(f Facts) coverage {
	c := coverage{servers: f.Audit.Servers, since: f.Seen.ServerLost, until: f.Now, reviews: f.Audit.Reviewed, extents: map[string]audit.Extent{}}
	for _, s := range c.servers {
		// Under a policy that leaves much out, a quiet log is no fault.
		problem, passes := "", s.Policy.Shortfall() == ""
		switch {
		case s.Err != nil:
			problem, passes = s.Err.Error(), s.Failing()
		case s.Since.IsZero():
			problem = "it is empty"
		case f.Now.Sub(s.Until) > audit.MaxQuiet:
			problem = "it ends at " + stamp(s.Until)
		}
		switch {
		case problem == "":
		case passes:
			c.failing, c.failures = append(c.failing, "on "+s.Node+": "+problem), max(c.failures, s.Failures)
		default:
			c.missing = append(c.missing, "on "+s.Node+": "+problem)
		}
		c.since, c.until = later(c.since, s.Since), earlier(s.Until, c.until)
		if s.Started.IsZero() || !s.Since.Before(s.Started.Add(bootTime)) {
			c.watchesBy = later(c.watchesBy, s.Since.Add(f.LongestWatch))
		}
		c.reviews = c.reviews || !s.Policy.LogsReviews()
	}
	if !c.whole() {
		c.since, c.until = time.Time{}, f.Now
	}
	return c
}

// whole reports whether the log of every server was read up to now.
func (c coverage) whole() bool {
	return len(c.servers) > 0 && len(c.missing)+len(c.failing) == 0
}

// extent returns how many of an account's requests the logs have.
func (c coverage) extent(account string) audit.Extent {
	extent, known := c.extents[account]
	if !known && c.whole() {
		extent = audit.All
		for _, s := range c.servers {
			extent = min(extent, s.Policy.Extent(account))
		}
		c.extents[account] = extent
	}
	return extent
}

// hasRenewals reports whether the logs have every token that a kubelet got from a time on.
func (c coverage) hasRenewals(since time.Time) bool {
	return c.whole() && !c.since.After(since) && !slices.ContainsFunc(c.servers, func(s audit.Coverage) bool { return !s.Policy.LogsRenewals() })
}

// judgeLogs says what the logs lack for naming outside callers. A cluster that has none to give is only warned.
func (j *judge) judgeLogs() {
	const (
		ship    = "Pass the audit logs of every API server, from before the switch time until now, with --audit-log."
		replace = "Replace the tokens that CI systems and other outside clients were given."
		unseen  = "tokens that are kept outside the cluster can't be seen"
	)
	check := issuer.Check{ID: checkOutside, Result: issuer.Unknown, Remedy: ship}
	switch logs := j.logs; {
	case j.AuditErr != nil:
		check.Message = fmt.Sprintf("not all audit logs could be read: %v", j.AuditErr)
	case len(logs.failing) > 0:
		check.Message = "an API server's audit log could not be read (" + strings.Join(logs.failing, "; ") + ")"
		check.Remedy = "If that lasts, look at the server's kubelet and its log file."
		if j.forecast() || j.Outlook {
			check.Result = issuer.Warn
		} else if logs.failures < maxFailures {
			check.Result, check.Until = issuer.Waiting, j.Now.Add(recheck)
		}
	case logs.whole() && !j.forecast() && logs.since.After(j.SwitchTime) && logs.until.Before(logs.since.Add(j.Window)):
		check.Result, check.Until = issuer.Waiting, j.after(logs.since.Add(j.Window))
		check.Message = fmt.Sprintf("the audit logs are complete only from %s, and must span %s to show callers outside the cluster", stamp(logs.since), span(j.Window))
		check.Remedy = "If the servers keep less than that, raise auditLogMaxBackups."
	case logs.whole() && j.Audit.End.IsZero():
		check.Result, check.Remedy = issuer.Warn, replace
		check.Message = "the API servers' audit logs have no request by a service account, so " + unseen
	case logs.whole() && logs.extent("*/*") == audit.Some:
		check.Result, check.Remedy = issuer.Warn, replace
		check.Message = "the audit policy is not known to log all requests of service accounts, so some " + unseen
	case logs.whole(), !j.AuditLogs && j.logsToCome():
		return
	case !j.AuditLogs && len(logs.missing) > 0:
		check.Result, check.Remedy = issuer.Warn, replace+" Or pass shipped logs with --audit-log."
		check.Message = "not every API server's audit log can be read (" + strings.Join(logs.missing, "; ") + "), so " + unseen
	case !j.AuditLogs:
		check.Result, check.Remedy, check.Message = issuer.Warn, replace, unseen+" without an audit log"
	case j.Audit.End.IsZero():
		check.Message = "the audit logs have no request by a service account"
	case !j.Audit.End.After(j.SwitchTime):
		check.Message = "the audit logs have no request by a service account since the switch time"
	case j.Now.Sub(j.Audit.End) > maxShippedLag:
		check.Message = fmt.Sprintf("the audit logs end at %s, more than %s ago", stamp(j.Audit.End), span(maxShippedLag))
		if j.forecast() {
			check.Result = issuer.Warn
		}
	default:
		return
	}
	if !j.dropped() {
		j.note(check)
	}
}

// logsToCome reports whether logs that were not read now will be there to judge by.
func (j *judge) logsToCome() bool {
	return j.LogsSkipped || len(j.logs.failing) > 0 || j.forecast() && j.LogsWillClear && len(j.logs.missing) == 0
}

// era is what is known of the issuer of a token that the logs show.
type era int

const (
	undated era = iota
	outgoingEra
	freshEra
)

// eraOf goes by the token's own claims where it was found somewhere, then by
// the server that issued it, then by when it was issued or first used.
func (j *judge) eraOf(use *audit.Use) era {
	name := j.nameOf(use.Issuer, use.Key)
	if found, ok := j.byID[use.ID]; ok {
		name = cmp.Or(j.name(found), name)
	}
	switch {
	case name != "" && name != j.Outgoing && j.Outgoing != "":
		return freshEra
	case name != "" || j.forecast():
		return outgoingEra
	case !use.Issued.Before(j.SwitchTime):
		return freshEra
	case !use.Issued.IsZero() || use.Last.Before(j.SwitchTime) || use.ID != "" && use.First.Before(j.SwitchTime):
		return outgoingEra
	case use.ID != "" && use.PodUID != "" && j.renewalsLogged:
		return outgoingEra
	}
	return undated
}
