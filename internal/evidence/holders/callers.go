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

func (j *judge) judgeCallers() {
	const pass = "Pass the audit logs of every API server, from before the switch time until now, with --audit-log."
	switch {
	case !j.AuditLogs:
		j.note(issuer.Check{
			ID: checkOutside, Result: issuer.Warn, Remedy: "Replace the tokens that CI systems and other outside clients were given. " + pass,
			Message: "tokens that are kept outside the cluster can't be seen without an audit log; the drop's canary notices them only once they are rejected",
		})
		return
	case j.AuditErr != nil:
		j.note(issuer.Check{ID: checkOutside, Result: issuer.Unknown, Remedy: pass, Message: fmt.Sprintf("not all could be read: %v", j.AuditErr)})
	case !j.Audit.End.After(j.SwitchTime):
		j.note(issuer.Check{
			ID: checkOutside, Result: issuer.Unknown, Remedy: pass,
			Message: "the audit logs have no request by a service account since the switch time",
		})
	}

	renewed := map[client]time.Time{}
	for _, use := range j.Audit.Uses {
		if c := (client{use.Account, use.Agent}); j.fresh(use) {
			renewed[c] = later(renewed[c], use.Last)
		}
	}
	for _, use := range j.Audit.Uses {
		switch {
		case j.fresh(use):
		case use.PodUID == "":
			j.judgeCaller(use, renewed[client{use.Account, use.Agent}].After(use.Last))
		case j.byUID[use.PodUID] != nil:
			// In a forecast, or before the switch time, this shows a client that doesn't reload.
			j.caught[use.PodUID] = later(j.caught[use.PodUID], use.Last)
		case !j.podGone(use.PodUID):
			j.judgeCaller(use, false)
		}
	}
}

// fresh reports whether a token is known to be from after the switch time.
func (j *judge) fresh(use audit.Use) bool {
	return !j.forecast() && !use.Issued.Before(j.SwitchTime)
}

// judgeCaller judges a token that belongs to no running pod. The logs don't
// tell when it expires. superseded means that its client went on with a fresh one.
func (j *judge) judgeCaller(use audit.Use, superseded bool) {
	namespace, name, _ := strings.Cut(use.Account, "/")
	h := issuer.Holder{
		Kind: "Caller", Namespace: namespace, Name: name, Issuer: j.Outgoing, Verdict: issuer.Holds,
		Remedy: "Give that client a token that was minted after the switch time. If it has one, or is gone, pass newer logs or use --waive " +
			checkOutside + "=" + use.Account + ".",
	}
	seen := fmt.Sprintf("%q called from %s, last at %s,", use.Agent, cmp.Or(use.Address, "an unknown address"), stamp(use.Last))
	result := issuer.Fail
	switch {
	case use.Legacy:
		result, h.Verdict, h.Issuer, h.Remedy = issuer.Pass, issuer.Clear, claims.LegacyIssuer, ""
		h.Evidence = seen + " with a legacy token, which no change of issuer affects"
	case !j.HasAccount(use.Account):
		result, h.Verdict, h.Remedy = issuer.Warn, issuer.Clear, "The drop changes nothing for it."
		h.Evidence = seen + " with a token that is refused already, as its ServiceAccount no longer exists"
	case j.forecast():
		h.Evidence = seen + " with a token that belongs to no pod"
	case superseded && (use.Last.Before(j.SwitchTime) || j.Audit.End.Sub(use.Last) >= j.Window):
		result, h.Verdict, h.Remedy = issuer.Pass, issuer.Likely, ""
		h.Evidence = seen + " with an older token, and since then only with one from after the switch time"
	case use.Last.Before(j.SwitchTime):
		result, h.Verdict = issuer.Warn, issuer.Unclear
		h.Evidence = seen + " and not since the switch time"
	case use.Issued.IsZero() && !use.First.Before(j.SwitchTime):
		result, h.Verdict, h.Issuer = issuer.Unknown, issuer.Unclear, ""
		h.Evidence = seen + " with a token that the logs don't show being issued"
	default:
		h.Evidence = seen + " with a token from before the switch time"
	}
	j.add(checkOutside, result, h)
}
