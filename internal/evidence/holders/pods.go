package holders

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"issuer-migrate/internal/evidence/audit"
	"issuer-migrate/internal/kube"
	"issuer-migrate/pkg/issuer"
)

// ruling is the outcome for one pod.
type ruling struct {
	verdict  issuer.Verdict
	result   issuer.Result
	evidence string
	// remedy is empty where replacing the pod is the remedy.
	remedy   string
	clearsAt time.Time
	// expires is true if what it waits for is the end of a custom token.
	expires bool
}

func cleared(evidence string) ruling {
	return ruling{verdict: issuer.Clear, result: issuer.Pass, evidence: evidence}
}

func blocked(evidence string) ruling {
	return ruling{verdict: issuer.Holds, result: issuer.Fail, evidence: evidence}
}

func waiting(evidence string, until time.Time) ruling {
	return ruling{verdict: issuer.Holds, result: issuer.Waiting, evidence: evidence, clearsAt: until}
}

// files is what the node probe saw of a pod's tokens.
type files struct {
	// outgoing is true if any is a live token of the outgoing issuer.
	outgoing bool
	// renewed is true if all that the pod asks for were seen, and none is outgoing.
	renewed bool
	issuer  string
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
		own++
		if c.ID != "" {
			f.ids = append(f.ids, c.ID)
		}
		if c.ID != "" && !j.outgoing(c) {
			f.freshIDs = append(f.freshIDs, c.ID)
		}
		switch {
		case j.outgoing(c) && (c.Expires.IsZero() || !j.Now.After(c.Expires.Add(leeway))):
			f.outgoing, f.issuer, f.issued = true, c.Issuer, c.Issued
		case !f.outgoing:
			f.issuer, f.issued = c.Issuer, later(f.issued, c.Issued)
		}
	}
	f.renewed = !f.outgoing && own > 0 && own >= len(pod.Tokens)
	return f
}

func (j *judge) judgePods() {
	if j.MintsErr != nil {
		j.note(issuer.Check{
			ID: checkPods, Result: issuer.Unknown,
			Message: fmt.Sprintf("controllers that mint tokens could not be looked for: %v", j.MintsErr),
			Remedy:  "Use credentials that may list Roles, ClusterRoles and their bindings.",
		})
	}
	for _, pod := range j.Pods {
		seen := j.filesOf(pod)
		r, ok := j.rule(pod, seen)
		if !ok {
			continue
		}
		r = j.allowForNode(pod, r)
		h := issuer.Holder{
			Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, Node: pod.Node, Workload: pod.Workload, System: pod.needsProof(),
			Issuer: seen.issuer, Verdict: r.verdict, Evidence: r.evidence, Remedy: r.remedy, ClearsAt: r.clearsAt,
		}
		if r.verdict == issuer.Holds || r.verdict == issuer.Unclear {
			if j.Outgoing != "" {
				h.Issuer = j.Outgoing
			}
			if r.remedy == "" {
				h.Remedy, h.Replace = j.replacing(pod, r), []issuer.PodRef{pod.PodRef}
				j.toReplace = append(j.toReplace, pod)
			}
		}
		switch {
		case r.verdict == issuer.Likely && !pod.Ours:
			h.Replace = []issuer.PodRef{pod.PodRef} // for those who want proof
		case r.result == issuer.Fail && pod.Obstacle != nil:
			h.Needs = issuer.NeedsPerson
		case r.result == issuer.Waiting && r.expires:
			h.Needs = issuer.NeedsExpiry
		}
		j.add(checkPods, r.result, h)
	}
	if j.forecast() {
		j.note(issuer.Check{
			ID: checkPods, Result: issuer.Waiting,
			Message: "there is no switch time yet, so this is a forecast: whatever has a token counts as a holder",
			Remedy:  "Come back when every API server signs with the new issuer and `issuer-migrate status` shows a switch time.",
		})
	}
}

// needsProof reports whether the stale-token window is too little to clear this pod. node-local-dns is a
// system pod, but it clears as an application does, because a restart is an outage for its node.
func (p *Pod) needsProof() bool {
	return p.System && !kube.IsNodeLocalDNS(p.Workload)
}

// replacing is the remedy for a pod that a new one would clear.
func (j *judge) replacing(pod *Pod, r ruling) string {
	wait := "Nothing: it can clear by itself. "
	if r.result != issuer.Waiting {
		wait = ""
	}
	switch {
	case pod.Obstacle != nil:
		_, name, _ := strings.Cut(pod.Workload, "/")
		return wait + "It can't be evicted, because " + pod.Obstacle.Cause + ". " + pod.Obstacle.Remedy +
			" If it has no use for its token, --waive " + checkPods + "=" + pod.Namespace + "/" + cmp.Or(name, pod.Name) + "."
	case j.forecast() && r.expires:
		return wait + "After the switch, `--refresh needed` replaces it unless --wait lasts that long."
	case j.forecast() && wait != "":
		return wait + "After the switch, `--refresh needed` replaces it only if it doesn't."
	case j.forecast():
		return "Nothing yet. After the switch, `--refresh needed` replaces it."
	case r.expires:
		return wait + "To be done sooner, replace it: " + neededCommand + "."
	case wait != "":
		return wait + "To be done sooner, replace it: " + refreshCommand + "."
	case r.result == issuer.Unknown:
		return "See to what could not be read, or replace it: " + refreshCommand + "."
	}
	return "Replace it: " + neededCommand + "."
}

// rule returns false for a pod that has no token of any kind.
func (j *judge) rule(pod *Pod, seen files) (ruling, bool) {
	old := j.forecast() || pod.Born.Before(j.SwitchTime)
	minter, pasted := j.minter(pod), j.pastedInto(pod)
	if len(pod.Tokens) == 0 && minter == "" && pasted == "" {
		return ruling{}, false
	}

	// What outlives the pod's own tokens comes first.
	var r ruling
	switch {
	case pod.Node == "" && !j.forecast():
		return cleared("it is not scheduled, so it has no token yet"), true
	case pod.Ours:
		return ruling{verdict: issuer.Likely, result: issuer.Pass, evidence: "it is issuer-migrate's own Job, which reloads its token and soon ends"}, true
	case pasted != "":
		r = blocked(pasted)
	case old && minter != "":
		r = blocked(fmt.Sprintf("%s, and its account %s may mint tokens, which it may have cached", j.predates(), minter))
	case !old && !seen.outgoing:
		return cleared("it is newer than the switch time"), true
	case !j.HasAccount(pod.Account):
		return ruling{
			verdict: issuer.Clear, result: issuer.Warn,
			evidence: "its token is refused already, as its ServiceAccount " + pod.Account + " no longer exists",
			remedy:   "It is left alone, since it would not come back. Recreate the account and then delete the pod, or remove the workload.",
		}, true
	case !pod.Deleted.IsZero() && j.Now.After(pod.Deleted.Add(leeway)):
		return ruling{
			verdict: issuer.Clear, result: issuer.Warn,
			evidence: "its token is refused already, as it should have ended at " + stamp(pod.Deleted),
			remedy:   "Look for the finalizer or the node that keeps it terminating.",
		}, true
	case !old:
		r = blocked("the node probe found the outgoing issuer in its token file, though the pod is newer than the switch time")
	case pod.Deleted.IsZero() && (pod.Node == "" || j.Nodes[pod.Node] != nil):
		return j.ruleRunning(pod, seen), true
	default:
		r = blocked(j.predates())
	}
	return j.waitIfLeaving(pod, r), true
}

// waitIfLeaving turns a failure into a wait if the pod is on its way out anyway.
func (j *judge) waitIfLeaving(pod *Pod, r ruling) ruling {
	switch {
	case j.forecast():
	case !pod.Deleted.IsZero() && j.Now.After(pod.Deleted.Add(leeway)):
		r.remedy = "It should have ended at " + stamp(pod.Deleted) + ": look for the finalizer or the node that keeps it terminating."
	case !pod.Deleted.IsZero():
		r = waiting(r.evidence+"; it is terminating", later(pod.Deleted, j.Now))
		r.remedy = "Wait for it to end."
	case j.Nodes[pod.Node] == nil:
		// A kubelet can outlive its Node. The pod garbage collector waits 40 s, and runs every 20.
		r = waiting(r.evidence+"; its Node is gone, but its token is valid until the pod is too", j.Now.Add(time.Minute))
		r.remedy = "Wait for Kubernetes to remove it, or delete it."
	}
	return r
}

// ruleRunning judges a pod from before the switch time by its own tokens.
func (j *judge) ruleRunning(pod *Pod, seen files) ruling {
	tokens := slices.DeleteFunc(slices.Clone(pod.Tokens), j.expired)
	if len(tokens) == 0 && !seen.outgoing {
		return ruling{
			verdict: issuer.Clear, result: issuer.Warn,
			evidence: "every token that it got before the switch time has expired",
			remedy:   "Nothing, unless it reads its token only once: then it is failing already.",
		}
	}
	evidence := j.predates()
	switch {
	case j.forecast():
	case seen.outgoing:
		evidence = "the node probe found the outgoing issuer in its token file"
	case seen.renewed:
		evidence = "its token file is renewed, but it predates the switch time and may have read the file only once"
	}

	if i := slices.IndexFunc(tokens, func(t Token) bool { return t.SubPath }); i >= 0 {
		return blocked(j.predates() + ", and it mounts " + tokens[i].Path + " with subPath, which is never renewed")
	}
	if how := j.holdsOn(pod, seen); how != "" {
		return blocked(how)
	}
	custom := slices.DeleteFunc(slices.Clone(tokens), Token.counted)
	switch {
	case pod.needsProof() && (pod.CNI || len(custom) > 0 || !j.logs.has(pod.Account)):
		return blocked(evidence + systemProof)
	case j.Strict:
		return blocked(evidence + "; --strict asks for a new pod")
	case len(custom) > 0:
		return j.ruleCustom(evidence, custom)
	case j.forecast():
		return waiting(evidence+", the default one, which can clear without a restart", time.Time{})
	case seen.outgoing && j.Now.After(j.SwitchTime.Add(audit.StaleAfter)):
		return blocked(evidence + ", which kubelet should have renewed by now")
	}
	if r, ok := j.ruleByLogs(pod, seen); ok {
		return r
	}
	if pod.needsProof() {
		return blocked(evidence + systemProof)
	}
	r := j.ruleByWindow(evidence, seen)
	if use := j.openWatch(pod, seen); use != nil && r.verdict == issuer.Likely {
		return blocked(keepsWatch(use) + ", which outlasts the window")
	}
	return r
}

const systemProof = "; a system pod must be proven clear"

// ruleCustom judges a pod with tokens whose use no counter shows. Each clears when its last old copy expires.
func (j *judge) ruleCustom(evidence string, custom []Token) ruling {
	life := func(t Token) time.Duration {
		if t.Life == audit.StaleAfter {
			return 365 * 24 * time.Hour // see expired
		}
		return t.Life
	}
	token := slices.MaxFunc(custom, func(a, b Token) int { return cmp.Compare(life(a), life(b)) })
	evidence = fmt.Sprintf("%s; no counter shows the use of its %s token at %s", evidence, span(token.Life), token.Path)
	if life(token) > patience {
		return blocked(evidence)
	}
	r := waiting(evidence+", so that has to expire", time.Time{})
	if r.expires = true; !j.forecast() {
		r.clearsAt = j.SwitchTime.Add(token.Life + leeway + time.Second)
	}
	return r
}

// ruleByWindow judges a pod that has only default tokens.
func (j *judge) ruleByWindow(evidence string, seen files) ruling {
	j.leaning++
	switch w := j.window; {
	case w.result == issuer.Waiting:
		return waiting(evidence, w.until)
	case w.result == issuer.Fail:
		return blocked(evidence + "; some pod is using a stale token, and it may be this one")
	case w.result == issuer.Unknown:
		return ruling{verdict: issuer.Unclear, result: issuer.Unknown, evidence: evidence + "; the stale-token counter could not be read"}
	case seen.renewed:
		return ruling{verdict: issuer.Likely, result: issuer.Pass, evidence: "its token file is renewed, and no stale token was used in the window"}
	case !j.NodeProbe:
		return ruling{verdict: issuer.Likely, result: issuer.Pass, evidence: "no stale token was used in the window; its token file was not read"}
	}
	return ruling{verdict: issuer.Unclear, result: issuer.Unknown, evidence: evidence + ", and the node probe did not see its token file"}
}

func (j *judge) predates() string {
	if j.forecast() {
		return "it has a token"
	}
	return "it predates the switch time"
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

// counted reports whether the stale-token counter shows the use of an old copy.
func (t Token) counted() bool {
	return t.Life == audit.StaleAfter && t.Audience == ""
}

// expired reports whether every copy from before the switch time has expired.
// A request for 3607 s, and no other, may be granted a year.
func (j *judge) expired(t Token) bool {
	return !j.forecast() && t.Life != audit.StaleAfter && j.Now.After(j.SwitchTime.Add(t.Life+leeway))
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
