package holders

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"issuer-migrate/internal/evidence/audit"
	"issuer-migrate/internal/evidence/claims"
	"issuer-migrate/pkg/issuer"
)

// client is as close as audit logs get to naming a program.
type client struct{ account, agent string }

// renewal is from when to when a client used tokens of an issuer that stays.
type renewal struct{ first, last time.Time }

// judgeCallers judges the tokens that the logs show, and leaves those of running pods to judgePods.
func (j *judge) judgeCallers() {
	j.judgeLogs()
	renewed := map[client]renewal{}
	for i := range j.Audit.Uses {
		if use := &j.Audit.Uses[i]; j.byUID[use.PodUID] == nil && j.eraOf(use) == freshEra {
			c := client{use.Account, use.Agent}
			renewed[c] = renewal{earlier(cmp.Or(renewed[c].first, use.First), use.First), later(renewed[c].last, use.Last)}
		}
	}
	for i := range j.Audit.Uses {
		use := &j.Audit.Uses[i]
		ended, finished := j.Finished[use.PodUID]
		switch {
		case j.byUID[use.PodUID] != nil:
			j.podUses[use.PodUID] = append(j.podUses[use.PodUID], use)
		case j.eraOf(use) == freshEra, j.Self != nil && use.ID != "" && use.ID == j.Self.ID:
		case use.PodUID == "":
			j.judgeCaller(use, renewed[client{use.Account, use.Agent}])
		case finished && (ended.IsZero() && use.Stale || !ended.IsZero() && use.Last.After(ended.Add(leeway))):
			j.judgeCaller(use, renewal{}) // someone has copied it
		}
	}
}

// judgeLogs says what is missing from the logs. Those of the servers are read unasked, so their lack only warns.
func (j *judge) judgeLogs() {
	const (
		pass    = "Pass the audit logs of every API server, from before the switch time until now, with --audit-log."
		replace = "Replace the tokens that CI systems and other outside clients were given. "
		late    = "; the drop's canary notices them only once they are rejected"
	)
	check := issuer.Check{ID: checkOutside, Result: issuer.Unknown, Remedy: pass}
	switch {
	case j.AuditErr != nil:
		check.Message = fmt.Sprintf("not all could be read: %v", j.AuditErr)
	case j.logs.whole() && j.Audit.End.IsZero():
		check.Result, check.Remedy = issuer.Warn, replace+"Have the audit policy log the group system:serviceaccounts."
		check.Message = "the API servers' audit logs have no request by a service account, so tokens that are kept outside the cluster can't be seen" + late
	case j.logs.whole():
		return
	case !j.AuditLogs && len(j.logs.gaps) > 0:
		check.Result, check.Remedy = issuer.Warn, replace+"Reading the servers' logs takes `get` on nodes/proxy. "+pass
		check.Message = "not every API server's audit log can be read (" + strings.Join(j.logs.gaps, "; ") + "), so tokens that are kept outside the cluster may go unseen" + late
	case !j.AuditLogs:
		check.Result, check.Remedy = issuer.Warn, replace+"Before the switch, --enable-audit gives the servers a log for the length of the migration."
		check.Message = "tokens that are kept outside the cluster can't be seen without an audit log" + late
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
	j.note(check)
}

// judgeCaller judges a token that belongs to no running pod, and is not known to be of an issuer that stays.
func (j *judge) judgeCaller(use *audit.Use, next renewal) {
	namespace, name, _ := strings.Cut(use.Account, "/")
	h := issuer.Holder{
		Kind: "Caller", Namespace: namespace, Name: name, Issuer: j.Outgoing, Verdict: issuer.Holds,
		Remedy: "Give that client a token that was minted after the switch time; for a controller that mints its own, a restart does that. " +
			"If it has one, or is gone, use --waive " + checkOutside + "=" + use.Account + ".",
	}
	seen := fmt.Sprintf("%q called from %s, last at %s,", use.Agent, cmp.Or(use.Address, "an unknown address"), stamp(use.Last))
	found, known := j.byID[use.ID]
	copies, copied := j.copies[use.Account]
	superseded, quietBy := next.last.After(use.Last), use.Last.Add(j.quietFor(use))
	result := issuer.Fail
	switch {
	case use.Legacy:
		result, h.Verdict, h.Issuer, h.Remedy = issuer.Pass, issuer.Clear, claims.LegacyIssuer, ""
		h.Evidence = seen + " with a legacy token, which no change of issuer affects"
	case !j.HasAccount(use.Account):
		result, h.Verdict, h.Remedy = issuer.Warn, issuer.Clear, "The drop changes nothing for it."
		h.Evidence = seen + " with a token that is refused already, as its ServiceAccount no longer exists"
	case known && j.dead(found) != "":
		return // the place where it was found says so
	case copied && (copies.live || use.ID == "" || !use.Last.After(copies.written.Add(leeway))):
		return // a CNI plugin, which reads its file for each call: holders.host judges that file
	case j.forecast():
		h.Evidence = seen + " with a token that belongs to no pod"
	case superseded && (use.Last.Before(j.SwitchTime) || !j.Audit.End.Before(quietBy)) && use.WatchEnds.Before(j.Now):
		result, h.Verdict, h.Remedy = issuer.Pass, issuer.Likely, ""
		h.Evidence = seen + " with an older token, and since then only with one from after the switch time"
	case use.WatchEnds.After(j.Now) && j.eraOf(use) == outgoingEra:
		h.Evidence = seen + " with a token of the outgoing issuer, and keeps a watch open on it"
	case superseded && use.Last.Before(next.first.Add(reloadWithin)):
		result, h.ClearsAt = issuer.Waiting, later(quietBy, j.Now.Add(time.Second))
		h.Evidence, h.Remedy = seen+" with an older token, and has only just gone on with a newer one", "Wait, and see that it stays with the newer one."
	case use.Last.Before(j.SwitchTime):
		result, h.Verdict = issuer.Warn, issuer.Unclear
		h.Evidence = seen + " and not since the switch time"
	case known && !found.Expires.IsZero() && found.Expires.Sub(j.Now) <= patience:
		result, h.ClearsAt = issuer.Waiting, found.Expires.Add(leeway)
		h.Evidence = seen + " with a token " + describe(found)
	case j.eraOf(use) == undated:
		result, h.Verdict, h.Issuer = issuer.Unknown, issuer.Unclear, ""
		if h.Evidence = seen + " with a token that the logs don't show being issued"; use.ID == "" {
			h.Evidence += ", as no server before Kubernetes 1.30 logs which token a request had"
		}
	default:
		h.Evidence = seen + " with a token from before the switch time"
	}
	j.add(checkOutside, result, h)
}

// quietFor returns how long a token must have been left unused. A steady client shows that sooner than a window.
func (j *judge) quietFor(use *audit.Use) time.Duration {
	const calls = 10
	busy := use.Last.Sub(use.First)
	if use.Requests <= calls || busy < 30*time.Second {
		return j.Window
	}
	return min(j.Window, max(time.Minute, calls*busy/time.Duration(use.Requests-1)))
}

// hostCopies sums up the copies on nodes of one account's tokens.
type hostCopies struct {
	live    bool
	written time.Time
}

// indexTokens notes the tokens that were found in files on nodes and in objects, which dates them in the logs.
func (j *judge) indexTokens() {
	index := func(c claims.Claims) {
		if c.ID != "" {
			j.byID[c.ID] = c
		}
	}
	for _, object := range j.Objects {
		for _, token := range object.Tokens {
			index(token.Claims)
		}
	}
	for _, node := range j.Nodes {
		if node.Reading == nil {
			continue
		}
		for _, found := range node.Reading.Copies {
			index(found.Claims)
			if sum := j.copies[found.Account]; found.PodUID == "" && !found.Legacy() {
				j.copies[found.Account] = hostCopies{sum.live || j.live(found.Claims), later(sum.written, found.Issued)}
			}
		}
	}
}
