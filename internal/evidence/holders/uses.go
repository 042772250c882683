package holders

import (
	"fmt"
	"slices"
	"time"

	"issuer-migrate/internal/evidence/audit"
)

// These are counted from the renewal of a pod's token file.
const (
	// reloadWithin is when a client that reloads has read the new token. The usual libraries look once a minute.
	reloadWithin = 2 * time.Minute
	// showWithin is when a busy client that doesn't reload has shown that.
	showWithin = reloadWithin + time.Minute
	// reopenWithin is when a client that reloads has reopened its watches, which client-go does every 5 to 10 minutes.
	reopenWithin = reloadWithin + 10*time.Minute
)

const (
	// renewAfter is the age by which kubelet has renewed a default token: at 80 % of its life, and then at a pod sync.
	renewAfter = audit.StaleAfter*4/5 + 100*time.Second
	// startUp is how long after its start a pod may make calls that it never repeats, as an init container does.
	startUp = 5 * time.Minute
	// cacheTime is how long a server may answer from its cache that a token is not stale.
	cacheTime = 11 * time.Second
	// recheck is when something that is overdue is worth another look.
	recheck = 30 * time.Second
)

// renewedBy returns a time from which a pod's files had no token of the outgoing issuer.
// It is zero in a forecast, unless the probe saw them.
func (j *judge) renewedBy(pod *Pod, seen files) time.Time {
	custom := slices.ContainsFunc(pod.Tokens, Token.custom)
	if j.forecast() {
		if custom {
			return time.Time{}
		}
		return seen.issued
	}
	by := j.WindowOpens()
	if custom {
		// The logs don't tell which of its tokens a request had.
		for _, token := range pod.Tokens {
			by = later(by, j.SwitchTime.Add(token.Life+leeway))
		}
		return by
	}
	if seen.renewed && !seen.issued.IsZero() {
		by = earlier(by, seen.issued)
	}
	// The file may have been renewed again since.
	for _, use := range j.podUses[pod.UID] {
		if len(pod.Tokens) == 1 && use.Issued.After(j.SwitchTime) {
			by = earlier(by, use.Issued)
		}
	}
	return by
}

// eraFor is eraOf for a token of a running pod. That may be one which its file has, and
// a default token that is not stale when all of the outgoing issuer are, is a new one.
func (j *judge) eraFor(use *audit.Use, seen files) era {
	if use.ID != "" && slices.Contains(seen.freshIDs, use.ID) {
		return freshEra
	}
	found := j.eraOf(use)
	fromFile := use.ID == "" || !seen.renewed || !use.Last.After(seen.issued.Add(reloadWithin))
	if found == undated && fromFile && !use.Stale && use.Last.After(j.WindowOpens().Add(cacheTime)) {
		return freshEra
	}
	return found
}

// keptUse returns a use which proves that a pod doesn't reload its token, or nil. That needs no coverage.
func (j *judge) keptUse(pod *Pod, seen files) *audit.Use {
	renewed := j.renewedBy(pod, seen)
	for _, use := range slices.Backward(j.podUses[pod.UID]) {
		late := !renewed.IsZero() && use.ID != "" && !slices.Contains(seen.ids, use.ID) && use.Last.After(renewed.Add(reloadWithin))
		if (use.Stale || late) && j.eraFor(use, seen) == outgoingEra {
			return use
		}
	}
	return nil
}

// foreignUse returns a use of an old token that is bound to a pod and can't be from its files, or nil.
// Someone has minted that token, and it ends with the pod.
func (j *judge) foreignUse(pod *Pod, old bool) *audit.Use {
	var expired time.Time
	for _, token := range pod.Tokens {
		if old && !j.expired(token) {
			return nil
		}
		expired = later(expired, j.SwitchTime.Add(token.Life+leeway))
	}
	for _, use := range j.podUses[pod.UID] {
		if old && j.eraOf(use) != freshEra && use.Last.After(expired) || !old && j.nameOf(use.Issuer, use.Key) == j.Outgoing {
			return use
		}
	}
	return nil
}

// ledger is the account of a pod's uses of tokens that may be outgoing.
type ledger struct {
	// open is the ruling on a use that is not accounted for. It has no verdict if there is none.
	open ruling
	// movedOn is true if the pod was seen on a new token.
	movedOn bool
	// undated is true if only the stale-token counter can tell some use from an old one.
	undated bool
	// quietBy is when its calls at start-up have been left unrepeated for long enough.
	quietBy time.Time
}

// account goes through a pod's uses. Each old one must be followed by a new one of the same user agent.
// One that isn't is waited for as long as a client that reloads may take, and then needs a new pod.
func (j *judge) account(pod *Pod, seen files, renewed time.Time) ledger {
	var l ledger
	uses := j.podUses[pod.UID]
	movedOn := func(old *audit.Use) bool {
		return slices.ContainsFunc(uses, func(use *audit.Use) bool {
			return use.Agent == old.Agent && use.Last.After(old.Last) && j.eraFor(use, seen) == freshEra
		})
	}
	hold := func(until time.Time, format string, use *audit.Use) {
		switch evidence := fmt.Sprintf(format, use.Agent); {
		case !j.logs.until.Before(until):
			l.open = blocked(evidence)
		case l.open.verdict == "" || !l.open.clearsAt.IsZero() && until.After(l.open.clearsAt):
			l.open = waiting(evidence, j.after(until))
			l.open.ifSilent = true
		}
	}
	for _, use := range uses {
		found := j.eraFor(use, seen)
		fresh, from := found == freshEra, renewed
		if found == undated || use.ID == "" {
			l.undated, from = true, later(renewed, j.WindowOpens())
		}
		l.movedOn = l.movedOn || fresh
		// Without ids, a watch that was opened while the old token was not yet stale may be on that one.
		watches := use.WatchEnds.After(j.logs.until) && (!fresh || use.ID == "" && use.WatchOpened.Before(j.WindowOpens()))
		const keepsWatch = "%q in it keeps a watch open on the old token"
		switch reloads := fresh || movedOn(use); {
		case watches && reloads && use.WatchEnds.Sub(j.Now) <= j.Window:
			hold(use.WatchEnds, keepsWatch, use)
		case watches:
			hold(from.Add(reopenWithin), keepsWatch, use)
		case reloads:
		case use.Last.Before(pod.Born.Add(startUp)):
			l.quietBy = later(l.quietBy, use.Last.Add(j.Window))
		default:
			hold(later(j.settledBy(from), j.lastChance()), "%q in it has used the old token, and has not been seen on a new one", use)
		}
	}
	return l
}

// settledBy returns when the logs have had time, since a renewal, to show who goes on with the old token.
// Two programs can have one user agent, so a use of the new token doesn't end that wait.
func (j *judge) settledBy(renewed time.Time) time.Time {
	return later(renewed, j.logs.since).Add(max(showWithin, min(j.Window, reopenWithin)))
}

// lastChance returns the earliest time at which a pod is restarted for its silence. Up to then the gate is shut anyway.
func (j *judge) lastChance() time.Time {
	return j.SwitchTime.Add(min(j.Window, renewAfter+showWithin))
}
