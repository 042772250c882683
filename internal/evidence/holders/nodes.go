package holders

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"issuer-migrate/internal/evidence/probe"
	"issuer-migrate/pkg/issuer"
)

// NeedsProbe reports whether a token of the outgoing issuer can have reached the node.
func (q Question) NeedsProbe(node *Node) bool {
	return q.NodeProbe && (q.SwitchTime.IsZero() || node.Created.Before(q.SwitchTime))
}

// Unfit says why there is no point in starting a probe on the node, or returns nil.
func (n *Node) Unfit(hostNetwork bool) error {
	switch {
	case n.Windows:
		return errors.New("it runs Windows")
	case n.Unready != "" && (!hostNetwork || !n.OnlyNetwork):
		return errors.New("it is not Ready: " + n.Unready)
	}
	return nil
}

func (j *judge) judgeNodes() {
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
		reading := j.Nodes[name].Reading
		if reading == nil {
			continue
		}
		if reading.Err != nil {
			unread++
			j.unreadNode(name, reading.Err)
		}
		for _, found := range reading.Copies {
			j.judgeCopy(name, found, writers[name])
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
	const remedy = "Repair or replace the node. If probes are refused, use --probe-namespace for a namespace whose Pod Security level is privileged, " +
		"or --probe-image for a busybox that nodes can pull. --node-probe=false goes by pod ages instead."
	j.holders = append(j.holders, issuer.Holder{Kind: "Node", Name: name, Node: name, Verdict: issuer.Unclear, Evidence: err.Error(), Remedy: remedy})
	j.note(issuer.Check{
		ID: checkNodes, Result: issuer.Unknown, Subject: name, Remedy: remedy,
		Message: fmt.Sprintf("node %s could not be probed: %v", name, err),
	})
}

func (j *judge) judgeCopy(node string, found probe.Copy, candidates []*Pod) {
	h := issuer.Holder{Kind: "Node", Name: node, Node: node, Issuer: found.Issuer, Verdict: issuer.Clear, System: true}
	writers := writersOf(found, candidates)
	if len(writers) == 1 {
		h.Workload = writers[0].Workload // so that a report can fold the copies of all nodes
	}
	result := issuer.Pass
	switch dead := j.dead(found.Claims); {
	case found.Legacy():
		h.Evidence = found.Path + " has a legacy token, which no change of issuer affects"
	case dead != "":
		result = issuer.Warn
		h.Evidence = fmt.Sprintf("%s has a token of account %s that %s", found.Path, found.Account, dead)
		h.Remedy = "The drop changes nothing for it. If new pods don't start on the node, replace the pod that writes the file."
	case !j.outgoing(found.Claims):
		h.Evidence = "the node probe found an issuer that stays in " + found.Path
	default:
		result, h.Verdict = issuer.Fail, issuer.Holds
		h.Evidence = fmt.Sprintf("%s has a token %s", found.Path, describe(found.Claims))
		h.Remedy = "No pod on the node is known to write that file. Remove it if its plugin is gone, or replace the node."
		if len(writers) > 0 {
			h.Remedy = "Replace the pod that writes it: " + refreshCommand + ". If the file stays as it is, look into that pod, or remove the file if its plugin is gone."
		}
		for _, writer := range writers {
			h.Replace = append(h.Replace, writer.PodRef)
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
