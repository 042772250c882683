package refresh

import (
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"issuer-migrate/internal/check"
	"issuer-migrate/internal/kube"
	"issuer-migrate/pkg/issuer"
)

// unreadyPatience is how long the replacement of a pod that was not Ready is waited for. A CNI's gets the whole timeout.
const unreadyPatience = 30 * time.Second

// eviction is a pod that has been evicted, until another is available in its place.
type eviction struct {
	*target
	node string
	// at is when it was evicted, and ended when it was first seen to be gone.
	at, ended time.Time
	// before has the workload's pods at that time.
	before   map[types.UID]*replica
	replaced bool
}

// begin records an eviction, and counts it into the state so that the next one of this pass sees it.
func (r *run) begin(w *workload, t *target, s *state) {
	p := s.byUID[t.pod.UID]
	t.wasReady = t.wasReady || p.ready
	if len(w.underway) == 0 {
		w.baseline = s.available
	}
	w.underway = append(w.underway, &eviction{target: t, node: p.node, at: time.Now(), before: s.byUID})
	w.progressed = time.Now()
	if p.available {
		s.unavailable++
	}
	if p.ready {
		s.serving--
	}
	r.occupy(w.namespace, 1)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.replaced = append(r.replaced, t.ref())
}

// followReplacements ends the evictions that have been made good, or won't be.
func (r *run) followReplacements(w *workload, s *state) {
	w.underway = slices.DeleteFunc(w.underway, func(e *eviction) bool {
		if !s.gone && !r.follow(w, e, s) {
			return false
		}
		w.progressed = time.Now()
		r.occupy(w.namespace, -1)
		return true
	})
}

// follow reports whether an eviction is over, and records a finding if it ended badly.
func (r *run) follow(w *workload, e *eviction, s *state) (over bool) {
	var successor *replica
	if !e.replaced {
		successor = w.successor(e, s)
		if successor != nil && successor.available {
			e.replaced, w.claimed[successor.uid], w.proven = true, true, true
		} else if !r.owesReplacement(w, e, s, successor) {
			e.replaced = true
		}
	}
	// A pod can't finish terminating on a node that is gone or silent, and runs nothing there that we could wait for.
	lingers := s.byUID[e.pod.UID] != nil && s.nodes[e.node] != nil && !s.nodes.Silent(e.node)
	if !lingers && e.ended.IsZero() {
		e.ended = time.Now()
	}
	if e.replaced && !lingers {
		return true
	}
	hopeless := !e.replaced && successor != nil && successor.stuck && !successor.onBootingNode && !successor.onRemovedNode
	if !r.isOverdue(w, e, s, hopeless) {
		return false
	}

	problem := "it has no replacement"
	switch {
	case !e.replaced && successor != nil && !successor.ready:
		w.claimed[successor.uid] = true
		problem = fmt.Sprintf("its replacement %s is not Ready: %s", successor.name, successor.trouble)
	case !e.replaced && successor != nil:
		problem = fmt.Sprintf("its replacement %s has not stayed Ready for long enough", successor.name)
	case lingers:
		problem = "it is still terminating"
	}
	describe := fmt.Sprintf("`kubectl -n %s describe %s`", w.namespace, w.name)
	if !e.wasReady {
		w.gaveUpOnUnready = true
		r.record(finding(check.RefreshReady, issuer.Warn, e.pod, "was not Ready beforehand. It was evicted, and "+problem, "If the workload should be running, find the cause with "+describe+"."))
		return true
	}
	w.failed = true
	r.record(finding(check.RefreshReady, issuer.Fail, e.pod, fmt.Sprintf("was evicted, but after %s %s", time.Since(e.at).Round(time.Second), problem),
		fmt.Sprintf("Find the cause with %s, then run the same command again. To go on with the other workloads, add `--waive %s=%s`.", describe, check.RefreshReady, kube.Owner(e.pod))))
	return true
}

// isOverdue reports whether an eviction has been waited for long enough.
func (r *run) isOverdue(w *workload, e *eviction, s *state, hopeless bool) bool {
	grace := time.Duration(ptr.Deref(e.pod.Spec.TerminationGracePeriodSeconds, 0)) * time.Second
	switch {
	case time.Since(e.at) > grace+r.options.Timeout+s.minReady:
		return true
	case e.wasReady:
		return hopeless
	case e.ended.IsZero():
		return false // its token is valid until it is gone
	}
	return hopeless || w.gaveUpOnUnready || (w.class != classCNI && time.Since(e.ended) > unreadyPatience)
}

// successor returns the new pod that is in an evicted one's place, or nil. Where any
// of several could be, it picks one that is available, or else one that is stuck.
func (w *workload) successor(e *eviction, s *state) (found *replica) {
	for _, p := range s.pods {
		inPlace := (!w.isDaemonSet() || p.node == e.node) && (w.owner.Kind != "StatefulSet" || p.name == e.pod.Name)
		switch {
		case !inPlace || e.before[p.uid] != nil || w.claimed[p.uid] || p.terminating:
		case p.available:
			return p
		case found == nil || p.stuck:
			found = p
		}
	}
	return found
}

// owesReplacement is false if the workload was scaled down, another of its pods
// has taken the room, or the DaemonSet has no more use for a pod on that node.
func (r *run) owesReplacement(w *workload, e *eviction, s *state, successor *replica) bool {
	if w.isDaemonSet() {
		return !s.nodes.Removed(e.node) && (successor != nil || s.nodes.Silent(e.node) || r.inventory.Misfit(e.pod, s.nodes[e.node]) == "")
	}
	if !e.before[e.pod.UID].available {
		return s.available < s.desired
	}
	return s.available < min(s.desired, w.baseline)
}
