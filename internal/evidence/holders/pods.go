package holders

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"issuer-migrate/internal/evidence/audit"
	"issuer-migrate/internal/kube"
	"issuer-migrate/pkg/issuer"
)

// ruling is the outcome for one pod or caller.
type ruling struct {
	verdict  issuer.Verdict
	result   issuer.Result
	evidence string
	// remedy is set where replacing the pod is no remedy.
	remedy   string
	clearsAt time.Time
	// leaving is true if the pod is on its way out, and is not to be evicted.
	leaving bool
	// expires is true if what it waits for is the end of a custom token.
	expires bool
	// ifSilent is true if it will need a new pod unless it is seen on a new token.
	ifSilent bool
	// movedOn is true if it was seen on one.
	movedOn bool
	// suspect is true if it may be the cause of a rise of the counter.
	suspect bool
	// unread is true if all that it lacks is the reading of its token file.
	unread bool
}

func cleared(evidence string) ruling {
	return ruling{verdict: issuer.Clear, result: issuer.Pass, evidence: evidence}
}

func likely(evidence string) ruling {
	return ruling{verdict: issuer.Likely, result: issuer.Pass, evidence: evidence}
}

func blocked(evidence string) ruling {
	return ruling{verdict: issuer.Holds, result: issuer.Fail, evidence: evidence}
}

func waiting(evidence string, until time.Time) ruling {
	return ruling{verdict: issuer.Holds, result: issuer.Waiting, evidence: evidence, clearsAt: until}
}

func unclear(evidence string) ruling {
	return ruling{verdict: issuer.Unclear, result: issuer.Unknown, evidence: evidence}
}

// files is what the node probe saw of a pod's tokens.
type files struct {
	// outgoing is true if any is a live token of the outgoing issuer.
	outgoing bool
	// renewed is true if all that the pod asks for were seen, and none is outgoing.
	renewed bool
	// untold is true if the key of any can't be told.
	untold bool
	issuer string
	// issued is that of the outgoing token, or else of the newest.
	issued time.Time
	// ids are those of all its tokens, and freshIDs of those whose issuer stays.
	ids, freshIDs []string
}

func (j *judge) filesOf(pod *Pod) files {
	var f files
	node := j.Nodes[pod.Node]
	if node == nil || node.Reading == nil {
		return f
	}
	own := 0
	for _, c := range node.Reading.Pods[pod.UID] {
		if c.PodUID != pod.UID {
			continue // a Secret that is projected along with them, and judged as one
		}
		if j.untold(c) {
			f.untold = true
			continue
		}
		own++
		if c.ID != "" {
			f.ids = append(f.ids, c.ID)
		}
		if c.ID != "" && !j.outgoing(c) {
			f.freshIDs = append(f.freshIDs, c.ID)
		}
		switch {
		case j.outgoing(c) && (c.Expires.IsZero() || !j.Now.After(c.Expires.Add(leeway))):
			f.outgoing, f.issuer, f.issued = true, j.name(c), c.Issued
		case !f.outgoing:
			f.issuer, f.issued = j.name(c), later(f.issued, c.Issued)
		}
	}
	f.renewed = !f.outgoing && own > 0 && own >= len(pod.Tokens)
	return f
}

func (j *judge) judgePods() {
	if j.MintsErr != nil {
		j.note(issuer.Check{
			ID: checkPods, Result: issuer.Unknown,
			Message: fmt.Sprintf("the rights of the pods' accounts could not be read: %v", j.MintsErr),
			Remedy:  "Use credentials that may list Roles, ClusterRoles and their bindings.",
		})
	}
	type suspect struct {
		pod *Pod
		ruling
	}
	var suspects []suspect
	guilty, silent := false, false
	for _, pod := range j.Pods {
		seen := j.filesOf(pod)
		switch r, ok := j.rule(pod, seen); {
		case !ok:
		case r.suspect:
			suspects, silent = append(suspects, suspect{pod, r}), silent || !r.movedOn
		default:
			guilty = guilty || r.result == issuer.Fail
			j.addPod(pod, seen, r)
		}
	}
	// The counter names nobody, so the likelier causes of a rise are replaced first: the
	// pods that need it anyway, then those that were never seen on a new token, then the rest.
	for _, s := range suspects {
		if !guilty && (!s.movedOn || !silent) {
			s.ruling = blocked(s.evidence)
		}
		j.addPod(s.pod, j.filesOf(s.pod), s.ruling)
	}
	if j.forecast() {
		j.note(issuer.Check{ID: checkPods, Result: issuer.Waiting, Message: "there is no switch time yet, so this is a forecast"})
	}
}

func (j *judge) addPod(pod *Pod, seen files, r ruling) {
	r = j.allowForNode(pod, r)
	h := issuer.Holder{
		Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, Node: pod.Node, Workload: pod.Workload, System: pod.needsProof(),
		Issuer: seen.issuer, Verdict: r.verdict, Evidence: r.evidence, Remedy: r.remedy, ClearsAt: r.clearsAt, RestartIfSilent: r.ifSilent,
	}
	if r.verdict == issuer.Holds || r.verdict == issuer.Unclear {
		h.Issuer = cmp.Or(j.Outgoing, h.Issuer)
	}
	// A likely pod has it too, for those who want proof.
	if r.verdict != issuer.Clear && !r.leaving && !pod.Ours {
		h.Replace = []issuer.PodRef{pod.PodRef}
	}
	switch {
	case h.Replace == nil:
	case r.result == issuer.Fail && pod.Obstacle != nil:
		h.Needs, h.Evidence, h.Remedy = issuer.NeedsPerson, h.Evidence+"; it can't be evicted, because "+pod.Obstacle.Cause, pod.Obstacle.Remedy
	case r.result == issuer.Fail:
		h.Remedy = j.restartRemedy()
	case r.result == issuer.Unknown:
		h.Remedy = "See to what could not be read, or replace the pod."
	case r.expires:
		h.Needs = issuer.NeedsExpiry
	}
	j.add(checkPods, r.result, h)
}

func (j *judge) restartRemedy() string {
	if j.forecast() {
		return "It needs a new pod after the switch."
	}
	return "Replace it: " + neededCommand + "."
}

// old reports whether a pod can have got a token of the outgoing issuer from its kubelet.
func (j *judge) old(pod *Pod) bool {
	return j.forecast() || pod.Born.Before(j.SwitchTime)
}

// needsProof reports whether the stale-token window is too little to clear this pod. node-local-dns is a
// system pod, but it clears as an application does, because a restart is an outage for its node.
func (p *Pod) needsProof() bool {
	return p.System && !kube.IsNodeLocalDNS(p.Workload)
}

// rule returns false for a pod that has no token of any kind.
func (j *judge) rule(pod *Pod, seen files) (ruling, bool) {
	old := j.old(pod)
	minter, pasted, foreign := j.minter(pod), j.pastedInto(pod), j.foreignUse(pod, old)
	if len(pod.Tokens) == 0 && minter == "" && pasted == "" && foreign == nil {
		return ruling{}, false
	}

	// What outlives the pod's own tokens comes first.
	var r ruling
	switch {
	case foreign != nil && j.HasAccount(foreign.Account):
		r = blocked(fmt.Sprintf("%q uses an old token that was minted for it", foreign.Agent))
	case pod.Node == "" && !j.forecast():
		return cleared("it is not scheduled, so it has no token yet"), true
	case pod.Ours:
		return likely("it is issuer-migrate's own Job, which reloads its token and soon ends"), true
	case pasted != "":
		r = blocked(pasted)
	case old && minter != "":
		r = blocked("its account " + minter + " can create tokens, and it may have kept an old one")
	case seen.untold && !seen.outgoing && !j.forecast():
		r = unclear("the node probe read its token file" + keyUntold)
	case !old && !seen.outgoing:
		return cleared("it is newer than the switch time"), true
	case !j.HasAccount(pod.Account) && !j.verifiedElsewhere(pod):
		return ruling{
			verdict: issuer.Clear, result: issuer.Warn,
			evidence: "its token is refused already, as its ServiceAccount " + pod.Account + " no longer exists",
			remedy:   "Recreate the account and then delete the pod, or remove the workload.",
		}, true
	case !pod.Deleted.IsZero() && j.Now.After(pod.Deleted.Add(leeway)):
		return ruling{
			verdict: issuer.Clear, result: issuer.Warn,
			evidence: "its token is refused already, as it should have ended", remedy: stuckRemedy,
		}, true
	case !old:
		r = blocked("its token file is old, though the pod is newer than the switch time")
	case j.forecast() || pod.Deleted.IsZero() && j.Nodes[pod.Node] != nil:
		r = j.ruleRunning(pod, seen)
	default:
		r = blocked("it predates the switch time")
	}
	return j.waitIfLeaving(pod, r), true
}

// verifiedElsewhere reports whether a pod may have an outgoing token that works without its account.
// STS asks no API server, and refuses a token only once its key is withdrawn.
func (j *judge) verifiedElsewhere(pod *Pod) bool {
	return j.Keys != nil && slices.ContainsFunc(pod.Tokens, func(t Token) bool { return t.Audience != "" && !j.expired(t) })
}

const stuckRemedy = "Look for the finalizer or the node that keeps it terminating."

// waitIfLeaving turns a failure into a wait if the pod is on its way out anyway.
func (j *judge) waitIfLeaving(pod *Pod, r ruling) ruling {
	switch {
	case !pod.Deleted.IsZero() && j.Now.After(pod.Deleted.Add(leeway)):
		r.remedy = stuckRemedy
	case !pod.Deleted.IsZero():
		r = waiting("it is terminating", later(pod.Deleted, j.Now))
	case pod.Node != "" && j.Nodes[pod.Node] == nil:
		// A kubelet can outlive its Node. The pod garbage collector waits 40 s, and runs every 20.
		r = waiting("its Node is gone, but its token is valid until the pod is too", j.Now.Add(time.Minute))
	default:
		return r
	}
	r.leaving = true
	return r
}

// ruleRunning judges a pod from before the switch time by its own tokens.
func (j *judge) ruleRunning(pod *Pod, seen files) ruling {
	tokens := pod.Tokens
	if slices.ContainsFunc(tokens, j.expired) {
		tokens = slices.DeleteFunc(slices.Clone(tokens), j.expired)
	}
	if len(tokens) == 0 && !seen.outgoing {
		return cleared("every token that it got before the switch time has expired")
	}
	if i := slices.IndexFunc(tokens, func(t Token) bool { return t.SubPath }); i >= 0 {
		return blocked("it mounts " + tokens[i].Path + " with subPath, which is never renewed")
	}
	if use := j.keptUse(pod, seen); use != nil {
		j.remember(use, time.Time{})
		return blocked(fmt.Sprintf("%q in it is still using an old token after kubelet renewed the file", use.Agent))
	}

	custom, rights := slices.ContainsFunc(tokens, Token.custom), j.HasRights != nil && j.HasRights(pod.Account)
	covered := j.logs.extent(pod.Account) != audit.Some || j.logsToCome()
	switch {
	case pod.needsProof() && pod.CNI:
		return blocked("it is a system pod of the network, which must be proven clear")
	case pod.needsProof() && (custom || !covered):
		return blocked("it is a system pod, and no audit log can clear it")
	case j.Strict:
		return blocked("--strict asks for a new pod")
	case custom:
		return j.ruleCustom(tokens)
	case rights && !covered && !j.logs.whole() && !j.AuditLogs:
		return blocked("its account has rights, and no audit log can show it on a new token")
	case j.forecast():
		r := waiting("it has a default token, which kubelet renews", time.Time{})
		r.ifSilent = rights || len(j.podUses[pod.UID]) > 0
		return r
	case seen.outgoing && j.Now.After(j.WindowOpens()):
		return blocked("its token file is old, and kubelet should have renewed it by now")
	case j.logsToCome():
		r := waiting("the audit logs were not read this time", j.Now.Add(recheck))
		r.ifSilent = rights
		return r
	case seen.outgoing:
		due := j.WindowOpens().Add(j.Window)
		if covered {
			due = later(seen.issued.Add(renewAfter), j.Now.Add(recheck))
		}
		r := waiting("its token file is old, and kubelet renews it by itself", due)
		r.ifSilent = rights || len(j.podUses[pod.UID]) > 0
		return r
	}
	return j.ruleRenewed(pod, seen, rights)
}

// ruleRenewed judges a pod with only default tokens, whose file is not known to be old. First each use
// of an old token must be accounted for. Then its silence must count, and then the counter must agree.
func (j *judge) ruleRenewed(pod *Pod, seen files, rights bool) ruling {
	renewed := j.renewedBy(pod, seen)
	l := j.account(pod, seen, renewed)
	if l.open.verdict != "" {
		return l.open
	}
	if rights && !l.movedOn {
		const never = "its account has rights, and it has not been seen on a new token"
		due := later(later(renewed.Add(showWithin), j.settledBy(j.logs.since)), j.lastChance())
		if l.undated {
			due = later(due, j.settledBy(j.WindowOpens()))
		}
		if !j.logs.until.Before(due) {
			return blocked(never)
		}
		r := waiting(never+" yet", j.after(due))
		r.ifSilent = true
		return r
	}

	logged := j.logs.extent(pod.Account)
	r, due := likely("it has moved on to the new token"), j.settledBy(renewed)
	switch {
	case logged == audit.Some:
		r, due = likely("no stale token was used in the window"), time.Time{}
	case !l.movedOn:
		r, due = likely("its account has no rights, and the audit logs show it idle"), later(renewed, j.logs.since.Add(j.Window))
	}
	if logged != audit.Some {
		due = later(later(due, l.quietBy), j.logs.watchesBy)
	}
	if j.logs.reviews || l.undated {
		logged = min(logged, audit.Most)
	}
	evidence := r.evidence
	r.movedOn = l.movedOn
	switch r = j.askCounter(r, logged); {
	case r.suspect, r.result == issuer.Unknown:
	case j.logs.until.Before(due) && due.After(r.clearsAt):
		return waiting(evidence+", but not yet for long enough", j.after(due))
	case r.verdict == issuer.Likely && !seen.renewed && j.NodeProbe:
		r = unclear("the node probe did not see its token file")
		r.unread = true
	case r.verdict == issuer.Likely && !seen.renewed:
		r.evidence += "; its token file was not read"
	}
	return r
}

// ruleCustom judges a pod with tokens whose use no counter shows. Each clears when its last old copy expires.
func (j *judge) ruleCustom(tokens []Token) ruling {
	life := func(t Token) time.Duration {
		if !t.custom() {
			return 0
		}
		if t.Life == audit.StaleAfter {
			return 365 * 24 * time.Hour // see expired
		}
		return t.Life
	}
	token := slices.MaxFunc(tokens, func(a, b Token) int { return cmp.Compare(life(a), life(b)) })
	evidence := fmt.Sprintf("no counter shows the use of its %s token at %s", span(token.Life), token.Path)
	if life(token) > patience {
		return blocked(evidence)
	}
	r := waiting(evidence+", so that has to expire", cmp.Or(j.SwitchTime, j.Now).Add(token.Life+leeway+time.Second))
	r.expires = true
	return r
}

// minter returns an account that the pod can act as and that may create tokens.
func (j *judge) minter(pod *Pod) string {
	if j.Mints == nil {
		return ""
	}
	if len(pod.Tokens) > 0 && j.Mints(pod.Account) {
		return pod.Account
	}
	for _, object := range j.usedBy(pod) {
		for _, token := range object.Tokens {
			if j.Mints(token.Account) {
				return token.Account
			}
		}
	}
	return ""
}

// custom reports whether the stale-token counter misses the use of an old copy.
func (t Token) custom() bool {
	return t.Life != audit.StaleAfter || t.Audience != ""
}

// expired reports whether every copy from before the switch time has expired.
// A request for 3607 s, and no other, may be granted a year.
func (j *judge) expired(t Token) bool {
	return !j.forecast() && t.Life != audit.StaleAfter && j.Now.After(j.SwitchTime.Add(t.Life+leeway))
}
