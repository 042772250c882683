package holders

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"issuer-migrate/internal/evidence/probe"
	"issuer-migrate/internal/kube"
	"issuer-migrate/pkg/issuer"
)

// NodeRecheck is when a node that is booting or leaving is worth another look.
const NodeRecheck = 30 * time.Second

// NeedsProbe reports whether a token of the outgoing issuer can have reached the node.
func (q Question) NeedsProbe(node *Node) bool {
	return q.NodeProbe && (q.SwitchTime.IsZero() || node.Created.Before(q.SwitchTime))
}

// Unfit says why there is no point in starting a probe on the node, or returns nil.
// A node that is booting or leaving gets one, which waits for it to come up or go.
func (n *Node) Unfit(kind probe.Kind) error {
	switch {
	case n.Windows:
		return errors.New("it runs Windows")
	case n.State == kube.NodeSettled && n.Unready != "" && (kind != probe.Node || !n.OnlyNetwork):
		return errors.New("it is not Ready: " + n.Unready)
	}
	return nil
}

// Explain marks the failure of a probe as temporary if the node is booting or
// leaving. The state may change while a probe runs, so callers pass the failure
// through the node as it was before and as it is after.
func (n *Node) Explain(err error) error {
	if err == nil || n.State == kube.NodeSettled || n.Windows || probe.IsTemporary(err) || errors.Is(err, probe.ErrNotCreated) {
		return err
	}
	return probe.Temporary(fmt.Errorf("it is %s, and %w", n.State, err))
}

// allowForNode adjusts the ruling on a pod to the state of its node.
func (j *judge) allowForNode(pod *Pod, r ruling) ruling {
	node := j.Nodes[pod.Node]
	if node == nil || j.forecast() || r.verdict != issuer.Holds && r.verdict != issuer.Unclear {
		return r
	}
	var unread error
	if node.Reading != nil {
		unread = node.Explain(node.Reading.Err)
	}
	switch {
	case node.State == kube.NodeLeaving:
		r.verdict, r.result, r.clearsAt = issuer.Holds, issuer.Waiting, j.Now.Add(NodeRecheck)
		r.evidence += "; its node is leaving"
		r.leaving = r.leaving || node.Unready != "" // no kubelet would carry out an eviction
	case r.unread && probe.IsTemporary(unread):
		r = waiting(r.evidence+" yet", j.Now.Add(NodeRecheck))
	case r.unread && errors.Is(unread, probe.ErrFull):
		// The node's own finding keeps the gate shut. Waiving that one is then --node-probe=false for this node alone.
		r = likely("nothing shows it on an old token; its token file was not read, as its node is full")
	}
	return r
}

func (j *judge) judgeNodes() {
	if !j.NodeProbe && j.Outlook {
		return
	}
	if !j.NodeProbe {
		j.note(issuer.Check{
			ID: checkNodes, Result: issuer.Warn,
			Message: "no node was probed, so token files were not read and the verdicts go by pod ages",
			Remedy:  "Leave out --node-probe=false to have them read.",
		})
		j.note(issuer.Check{
			ID: checkHost, Result: issuer.Warn,
			Message: "the nodes' CNI configuration was not read: the pods that write it must be newer than the switch time, but a copy that they leave as it is goes unseen",
			Remedy:  "Leave out --node-probe=false to have it read.",
		})
		return
	}
	writers := map[string][]*Pod{}
	for _, pod := range j.Pods {
		if pod.CNI && pod.Deleted.IsZero() {
			writers[pod.Node] = append(writers[pod.Node], pod)
		}
	}
	unread := 0
	for _, name := range slices.Sorted(maps.Keys(j.Nodes)) {
		node := j.Nodes[name]
		reading := node.Reading
		if reading == nil {
			continue
		}
		if reading.Err != nil {
			unread++
			j.unreadNode(name, node.Explain(reading.Err))
		}
		for _, found := range reading.Copies {
			if j.secretOf(found.Claims) == nil {
				j.judgeCopy(node, found, writers[name])
			}
		}
	}
	if unread > 0 && len(j.findings[checkHost]) == 0 {
		j.note(issuer.Check{
			ID: checkHost, Result: issuer.Warn,
			Message: "the CNI configuration was not read on every node",
			Remedy:  "See " + checkNodes + ".",
		})
	}
}

func (j *judge) unreadNode(name string, err error) {
	h := issuer.Holder{Kind: "Node", Name: name, Node: name, Verdict: issuer.Unclear, Evidence: err.Error()}
	result := issuer.Unknown
	switch {
	case probe.IsTemporary(err):
		result, h.Verdict, h.ClearsAt = issuer.Waiting, issuer.Holds, j.Now.Add(NodeRecheck)
	case errors.Is(err, probe.ErrFull):
		h.Remedy = fmt.Sprintf("Let this user patch pods/ephemeralcontainers in kube-system, or go by pod ages on this node alone with --waive %s=%s.", checkNodes, name)
	default:
		h.Remedy = "Repair or replace the node. If probes are refused, give --probe-namespace a privileged namespace, or --probe-image a busybox that nodes can pull."
	}
	h.Needs = needOf(result, h)
	j.holders = append(j.holders, h)
	j.note(issuer.Check{
		ID: checkNodes, Result: result, Subject: name, Remedy: h.Remedy, Until: h.ClearsAt,
		Message: fmt.Sprintf("node %s could not be probed: %v", name, err),
	})
}

func (j *judge) judgeCopy(node *Node, found probe.Copy, candidates []*Pod) {
	h := issuer.Holder{Kind: "Node", Name: node.Name, Node: node.Name, Issuer: j.name(found.Claims), Verdict: issuer.Clear, System: true}
	writers := writersOf(found, candidates)
	if len(writers) == 1 {
		h.Workload = writers[0].Workload // so that a report can fold the copies of all nodes
	}
	result := issuer.Pass
	switch dead := j.dead(found.Claims); {
	case j.immune(found.Claims):
		h.Evidence = found.Path + " has a legacy token, which no change of issuer affects"
	case dead != "":
		result = issuer.Warn
		h.Evidence = fmt.Sprintf("%s has a token of account %s that %s", found.Path, found.Account, dead)
		h.Remedy = "If new pods don't start on the node, replace the pod that writes the file."
	case !j.outgoing(found.Claims):
		h.Evidence = found.Path + " has a token of the new " + j.noun()
	default:
		result, h.Verdict = issuer.Fail, issuer.Holds
		h.Evidence = found.Path + " has an old token of account " + found.Account
		h.Remedy = "No pod on the node is known to write that file. Remove it if its plugin is gone, or replace the node."
		if len(writers) > 0 {
			h.Remedy = "Replace the pod that writes it: " + neededCommand + ". If the file stays as it is, remove it."
		}
		for _, writer := range writers {
			h.Replace = append(h.Replace, writer.PodRef)
		}
		if j.untold(found.Claims) {
			result, h.Verdict, h.Evidence = issuer.Unknown, issuer.Unclear, found.Path+" has a token of account "+found.Account+keyUntold
		}
		if node.State == kube.NodeLeaving {
			result, h.ClearsAt = issuer.Waiting, j.Now.Add(NodeRecheck)
			h.Evidence += "; the node is leaving"
		}
	}
	j.add(checkHost, result, h)
}

// writersOf picks, from a node's CNI pods, those that can have written the copy.
func writersOf(found probe.Copy, candidates []*Pod) []*Pod {
	// Calico's file has a token of calico-cni-plugin, which calico-node or canal mints.
	plugin, _, _ := strings.Cut(path.Base(found.Account), "-")
	for _, matches := range []func(*Pod) bool{
		func(p *Pod) bool { return p.UID == found.PodUID },
		func(p *Pod) bool { return p.Account == found.Account },
		func(p *Pod) bool { return strings.Contains(p.Workload, plugin) },
	} {
		if writers := slices.DeleteFunc(slices.Clone(candidates), func(p *Pod) bool { return !matches(p) }); len(writers) > 0 {
			return writers
		}
	}
	return candidates
}
