package holders

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"issuer-migrate/internal/evidence/audit"
	"issuer-migrate/internal/evidence/claims"
	"issuer-migrate/pkg/issuer"
)

// client is as close as audit logs get to naming a program.
type client struct{ account, agent string }

// caller sums up one client's uses of tokens that belong to no running pod.
type caller struct {
	// old is the last use of a token that may be outgoing, with the latest end of any watch on one. It is nil if there is none.
	old *audit.Use
	// expires is when the last of those tokens does. It is zero unless that is known of all.
	expires time.Time
	// tokens counts them, and first and newest are when the first and the last of them came into use.
	tokens        int
	first, newest time.Time
	// firstFresh and lastFresh bound its uses of new tokens.
	firstFresh, lastFresh time.Time
	// legacy is its last use of a legacy token.
	legacy *audit.Use
}

// judgeCallers sorts the uses that the logs show or earlier runs saw. It judges those
// of no running pod, client by client, and leaves the others to judgePods.
func (j *judge) judgeCallers() {
	callers := map[client]*caller{}
	var order []client
	for use := range j.uses() {
		ended, finished := j.Finished[use.PodUID]
		copied := finished && (ended.IsZero() && use.Stale || !ended.IsZero() && use.Last.After(ended.Add(leeway)))
		switch {
		case use.Legacy && j.secrets != nil: // it ends with its Secret
			j.legacyUses = append(j.legacyUses, use)
			continue
		case j.byUID[use.PodUID] != nil:
			j.podUses[use.PodUID] = append(j.podUses[use.PodUID], use)
			continue
		case use.PodUID != "" && !copied: // it ended with its pod
			continue
		case audit.IsOurs(use.Agent): // each run looks at its own credentials
			continue
		}
		k := client{use.Account, use.Agent}
		if callers[k] == nil {
			callers[k], order = &caller{}, append(order, k)
		}
		j.enter(callers[k], use)
	}
	for _, k := range order {
		j.judgeCaller(callers[k])
	}
}

// enter adds a use to a client's account, unless its token is dead or is judged elsewhere.
func (j *judge) enter(c *caller, use *audit.Use) {
	found, known := j.byID[use.ID]
	expires := cmp.Or(found.Expires, j.recalled[keyOf(use)].Expires)
	copies, copied := j.copies[use.Account]
	switch {
	case use.Legacy:
		c.legacy = use
	case j.eraOf(use) == freshEra:
		c.firstFresh, c.lastFresh = earlier(cmp.Or(c.firstFresh, use.First), use.First), later(c.lastFresh, use.Last)
	case !j.HasAccount(use.Account), known && j.dead(found) != "", !expires.IsZero() && j.Now.After(expires.Add(leeway)):
	case copied && (copies.live || use.ID == "" || !use.Last.After(copies.written.Add(leeway))):
		// A CNI plugin reads its file for each call, and holders.host judges that file.
	case c.old == nil:
		c.old, c.expires, c.tokens, c.first, c.newest = use, expires, 1, use.First, use.First
	default:
		last := *c.old
		if use.Last.After(last.Last) {
			last = *use
		}
		last.WatchEnds = later(c.old.WatchEnds, use.WatchEnds)
		if expires.IsZero() || !c.expires.IsZero() && expires.After(c.expires) {
			c.expires = expires
		}
		c.old, c.tokens, c.first, c.newest = &last, c.tokens+1, earlier(c.first, use.First), later(c.newest, use.First)
	}
}

func (j *judge) judgeCaller(c *caller) {
	use := cmp.Or(c.old, c.legacy)
	if use == nil {
		return
	}
	namespace, name, _ := strings.Cut(use.Account, "/")
	h := issuer.Holder{Kind: "Caller", Namespace: namespace, Name: name, Issuer: claims.LegacyIssuer}
	r := cleared("a legacy token, which no change of issuer affects")
	if c.old != nil {
		h.Issuer = j.Outgoing
		r, h.Replace = j.ruleCaller(c)
	}
	if j.Keys != nil && c.legacy != nil && r.result == issuer.Pass {
		use, h.Issuer, r = c.legacy, "", unclear("a legacy token, whose Secret could not be read")
	}
	h.Verdict, h.ClearsAt = r.verdict, r.clearsAt
	h.Evidence = fmt.Sprintf("%q called from %s, last at %s, with %s", use.Agent, j.placeOf(use), stamp(use.Last), r.evidence)
	if object := j.pastedIn[use.ID]; object != nil {
		head := cmp.Or(object.PartOf, object.Reference)
		h.Evidence += "; that token is in " + head.Kind + " " + path.Join(object.Namespace, head.Name)
	}
	switch {
	case len(h.Replace) > 0:
		h.Remedy = j.restartRemedy()
	case r.result == issuer.Fail && j.pastedIn[use.ID] != nil:
		h.Remedy = "Replace the token there, and see that the client takes the new one."
	case r.result == issuer.Fail || r.result == issuer.Unknown:
		h.Remedy = "Give that client a token that was minted after the switch time. If it has one, or is gone, use --waive " + checkOutside + "=" + use.Account + "."
	}
	if r.result != issuer.Pass {
		j.remember(use, c.expires)
	}
	j.add(checkOutside, r.result, h)
}

// ruleCaller accounts for a client's old tokens. Its evidence follows the word "with".
// It also returns the pods whose replacement is likely to end their use.
func (j *judge) ruleCaller(c *caller) (ruling, []issuer.PodRef) {
	use := c.old
	sources, replaced := j.sourcesOf(use)
	quiet, heard := j.Window, j.Audit.End
	if j.logs.whole() {
		heard = j.logs.until
	}
	if !replaced.IsZero() {
		quiet = min(quiet, reopenWithin)
	}
	quietBy := later(later(use.Last, j.logs.since).Add(quiet), use.WatchEnds)
	movedOn := !j.forecast() && c.lastFresh.After(use.Last)
	usesBoth := use.Last.After(c.firstFresh.Add(reloadWithin)) && j.Now.Sub(use.Last) < reopenWithin
	// A client that has changed its token twice is likely to do so again.
	changeBy := c.newest.Add(2 * c.newest.Sub(c.first) / time.Duration(max(1, c.tokens-1)))

	switch {
	case movedOn && !heard.Before(quietBy) && len(j.logs.failing) == 0:
		return likely("an old token, and since then only with a new one"), nil
	case len(sources) > 0:
		return blocked("an old token that pod " + sources[0].Namespace + "/" + sources[0].Name + " may have minted or been given"), sources
	case use.WatchEnds.Sub(j.Now) > j.Window:
		return blocked("an old token, and keeps a watch open on it"), nil
	case movedOn && !usesBoth:
		return waiting("an old token, and has yet to show that it stays with its new one", j.after(quietBy)), nil
	case j.Now.Before(replaced.Add(showWithin)):
		return waiting("an old token, perhaps of a pod that has just been replaced", j.Now.Add(recheck)), nil
	case !movedOn && c.tokens > 2 && j.Now.Before(changeBy) && changeBy.Sub(j.Now) <= patience:
		return waiting("an old token, which it seems to renew by itself", changeBy), nil
	case !j.forecast() && !c.expires.IsZero() && c.expires.Sub(j.Now) <= patience:
		return waiting("an old token that expires at "+stamp(c.expires), c.expires.Add(leeway)), nil
	case j.forecast():
		return blocked("a token that belongs to no pod"), nil
	case j.eraOf(use) == outgoingEra:
		return blocked("a token from before the switch time"), nil
	case use.ID == "":
		return unclear("a token that can't be dated, as no server before Kubernetes 1.30 logs its id"), nil
	}
	return unclear("a token that the logs don't show being issued"), nil
}

// sourcesOf returns the running pods that may have minted a token or read it from a Secret that has
// another now. It also returns when a pod that could have a new one started, just as the use ended.
func (j *judge) sourcesOf(use *audit.Use) (sources []issuer.PodRef, replaced time.Time) {
	if j.pastedIn[use.ID] != nil || use.PodUID != "" {
		return nil, replaced // a new pod would get the same token
	}
	if j.givers == nil {
		j.givers = []*Pod{}
		for _, pod := range j.Pods {
			if len(j.usedBy(pod)) > 0 || j.minter(pod) != "" {
				j.givers = append(j.givers, pod)
			}
		}
	}
	from := AddressOf(use.Address)
	ofAccount := func(o *Object) bool {
		return slices.ContainsFunc(o.Tokens, func(t Pasted) bool { return t.Account == use.Account })
	}
	for _, pod := range j.givers {
		given := slices.ContainsFunc(j.usedBy(pod), ofAccount)
		// Every node has a system pod that mints, but only for accounts beside it.
		mints := j.minter(pod) != "" && (!pod.System || strings.HasPrefix(use.Account, pod.Namespace+"/"))
		// Behind a proxy or a load balancer the address tells nothing, and a pod that mints only at its start is not in the logs.
		calls := from != 0 && (from == pod.IP || from == pod.HostIP) || !pod.System && strings.HasPrefix(use.Account, pod.Namespace+"/") ||
			slices.ContainsFunc(j.podUses[pod.UID], func(own *audit.Use) bool { return own.Agent == use.Agent })
		switch {
		case pod.Ours:
		case given && j.pastedInto(pod) != "", mints && calls && j.old(pod) && !pod.Born.After(use.Last):
			sources = append(sources, pod.PodRef)
		case (given || mints) && !j.old(pod) && pod.Born.Sub(use.Last).Abs() <= reloadWithin:
			replaced = later(replaced, pod.Born)
		}
	}
	return sources, replaced
}

// placeOf names where a request came from.
func (j *judge) placeOf(use *audit.Use) string {
	from := AddressOf(use.Address)
	if from == 0 {
		return "an unknown address"
	}
	for _, pod := range j.Pods {
		if pod.IP == from && pod.HostIP != from && !pod.Born.After(use.Last) {
			return use.Address + " (pod " + pod.Namespace + "/" + pod.Name + ")"
		}
	}
	return use.Address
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
	copied := func(account string, live bool, written time.Time) {
		j.copies[account] = hostCopies{j.copies[account].live || live, later(j.copies[account].written, written)}
	}
	for i, object := range j.Objects {
		for _, token := range object.Tokens {
			if index(token.Claims); token.ID != "" {
				j.pastedIn[token.ID] = &j.Objects[i]
			}
		}
		for _, token := range object.History {
			index(token.Claims)
		}
	}
	for _, node := range j.Nodes {
		if node.Reading == nil {
			continue
		}
		for _, found := range node.Reading.Copies {
			// A legacy token accounts for no call but its own, which the logs mark.
			if index(found.Claims); found.PodUID == "" && !found.Legacy() {
				copied(found.Account, j.live(found.Claims), found.Issued)
			}
		}
	}
	// Where no probe has read the file, it is as old as the pod that writes it. Calico's plugin has an account of its own.
	for _, pod := range j.Pods {
		if node := j.Nodes[pod.Node]; pod.CNI && node != nil && node.Reading == nil && j.minter(pod) != "" {
			copied(pod.Account, j.old(pod), pod.Born)
			copied(pod.Namespace+"/calico-cni-plugin", j.old(pod), pod.Born)
		}
	}
}
