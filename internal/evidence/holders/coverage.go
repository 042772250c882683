package holders

import (
	"fmt"
	"slices"
	"time"

	"issuer-migrate/internal/evidence/audit"
	"issuer-migrate/pkg/issuer"
)

const (
	// maxServerLag is how long a running server's log may have been silent, and still count as being written.
	maxServerLag = 5 * time.Minute
	// maxShippedLag is how long before now shipped logs may end.
	maxShippedLag = 15 * time.Minute
	// bootTime is how soon after its start a server logs its first event.
	bootTime = 2 * time.Minute
)

// coverage is what the servers' own logs cover, taken together. Silence is evidence only there.
type coverage struct {
	servers []audit.Coverage
	// gaps says, for each server whose log can't be read up to now, why not.
	gaps []string
	// since and until bound the time that every log has.
	since, until time.Time
	// hasWatches is true if every watch that is open began in the logs.
	hasWatches bool
	// unlogged is true if a server has counted more stale tokens than its log shows. A pod that hands
	// its token to a service, such as Vault, is in no log: only the counter sees the TokenReview.
	unlogged bool
	accounts map[string]bool
}

func coverageOf(f Facts) coverage {
	c := coverage{servers: f.Audit.Servers, until: f.Now, hasWatches: true, accounts: map[string]bool{}}
	for _, s := range c.servers {
		switch {
		case s.Err != nil:
			c.gaps = append(c.gaps, fmt.Sprintf("on %s %v", s.Node, s.Err))
		case s.Since.IsZero():
			c.gaps = append(c.gaps, "on "+s.Node+" it is empty")
		case f.Now.Sub(s.Until) > maxServerLag:
			c.gaps = append(c.gaps, "on "+s.Node+" it ends at "+stamp(s.Until))
		}
		c.since, c.until = later(c.since, s.Since), earlier(s.Until, c.until)
		fromStart := !s.Started.IsZero() && s.Since.Before(s.Started.Add(bootTime))
		c.unlogged = c.unlogged || fromStart && countedMore(s, f.Counters)
		c.hasWatches = c.hasWatches && (fromStart || s.Until.Sub(s.Since) >= f.LongestWatch)
	}
	return c
}

func countedMore(log audit.Coverage, counters []issuer.Counters) bool {
	logged := 0
	for second, n := range log.Counted {
		if second >= log.Started.Unix() {
			logged += n
		}
	}
	return slices.ContainsFunc(counters, func(c issuer.Counters) bool { return c.Server == log.Server && c.Stale > float64(logged) })
}

// whole reports whether the log of every server was read up to now.
func (c coverage) whole() bool {
	return len(c.servers) > 0 && len(c.gaps) == 0
}

// has reports whether the logs have every request of an account, and every watch that it keeps.
func (c coverage) has(account string) bool {
	covered, known := c.accounts[account]
	if !known {
		covered = c.whole() && c.hasWatches && !c.unlogged && !slices.ContainsFunc(c.servers, func(s audit.Coverage) bool { return !s.Policy.LogsAccount(account) })
		c.accounts[account] = covered
	}
	return covered
}

// hasRenewals reports whether the logs have every token that a kubelet got from a time on.
func (c coverage) hasRenewals(since time.Time) bool {
	return c.whole() && !c.since.After(since) && !slices.ContainsFunc(c.servers, func(s audit.Coverage) bool { return !s.Policy.LogsRenewals() })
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
	iss := use.Issuer
	if found, ok := j.byID[use.ID]; ok {
		iss = found.Issuer
	}
	switch {
	case iss != "" && iss != j.Outgoing && j.Outgoing != "":
		return freshEra
	case iss != "" || j.forecast():
		return outgoingEra
	case !use.Issued.Before(j.SwitchTime):
		return freshEra
	case !use.Issued.IsZero() || use.ID != "" && use.First.Before(j.SwitchTime):
		return outgoingEra
	case use.ID != "" && use.PodUID != "" && j.renewalsLogged:
		return outgoingEra
	}
	return undated
}
