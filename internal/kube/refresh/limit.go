package refresh

import (
	"cmp"
	"fmt"
	"slices"

	"issuer-migrate/internal/check"
	"issuer-migrate/internal/kube"
	"issuer-migrate/pkg/issuer"
)

// maxUnderway bounds the evictions of one workload at a time, whatever its budget allows.
const maxUnderway = 50

const unavailableRemedy = "Get its other pods Ready, then run the same command again. Or delete the pod yourself at a good time."

// limit is how many of a workload's pods may be unavailable: as many as the
// pod's budget and the controller both allow, or 1 if neither says. No budget
// lets the last of several replicas go.
func limit(t *target, s *state) int {
	n := cmp.Or(s.maxUnavailable, 1)
	if t.budget != nil {
		n = min(t.budget.MaxUnavailable, cmp.Or(s.maxUnavailable, t.budget.MaxUnavailable))
	}
	return max(1, min(n, s.desired-1))
}

// mustWait reports whether the evictions under way leave no place for the pod's.
func (w *workload) mustWait(t *target, s *state) bool {
	switch {
	case len(w.underway) == 0:
		return false
	case len(w.underway) >= min(limit(t, s), maxUnderway):
		return true
	case s.byUID[t.pod.UID].ready:
		// One pod goes first, so that a workload whose new pods can't start loses only that.
		return !w.proven || slices.ContainsFunc(w.underway, func(e *eviction) bool { return !e.wasReady })
	}
	return !w.proven && !w.gaveUpOnUnready
}

// obstacle returns a finding if the pod should not be evicted, whatever becomes of the other pods.
func (r *run) obstacle(w *workload, t *target, s *state) (issuer.Check, bool) {
	if node := t.pod.Spec.NodeName; node != "" && s.nodes.Leaving(node) {
		return finding(check.RefreshObstacle, issuer.Warn, t.pod, fmt.Sprintf("was left alone: its node %s seems to be leaving the cluster", node),
			"If the pod doesn't go with its node, run the same command again."), true
	}
	obstacle := cmp.Or(s.upgrade.Obstacle(t.pod), r.inventory.SchedulingObstacle(t.pod, s.nodes))
	if obstacle == nil && s.gone {
		obstacle = &kube.Obstacle{
			Cause:  fmt.Sprintf("its %s %q no longer exists", w.owner.Kind, w.owner.Name),
			Remedy: "Delete the pod yourself, if it isn't needed.",
		}
	}
	if obstacle == nil {
		return issuer.Check{}, false
	}
	return obstructed(t.pod, obstacle), true
}

// holdUp returns the finding that a run would have now, if the workload or its budget can't spare the pod.
func (w *workload) holdUp(t *target, s *state) (issuer.Check, bool) {
	if why := w.shortage(t, s); why != "" && s.byUID[t.pod.UID].ready {
		return finding(check.RefreshBudget, issuer.Fail, t.pod, "can't be evicted now: "+why, unavailableRemedy), true
	}
	if t.refusal != nil {
		return finding(check.RefreshBudget, issuer.Fail, t.pod, "can't be evicted now: "+t.refusal.Cause, t.refusal.Remedy), true
	}
	return issuer.Check{}, false
}

// shortage says why a workload can't spare a Ready pod, or returns "". It counts
// every unavailable pod, so that a second run takes nothing beyond what the first did.
func (w *workload) shortage(t *target, s *state) string {
	if allowed := limit(t, s); s.unavailable >= allowed {
		return fmt.Sprintf("%s allows %d unavailable pods, and has %d", w.name, allowed, s.unavailable)
	}
	if w.failed {
		return fmt.Sprintf("a new pod of %s did not become Ready", w.name)
	}
	if w.proven {
		return ""
	}
	if p := w.newestUnavailable(s); p != nil {
		return fmt.Sprintf("the newest pod of %s, %s, is not available, so a replacement may not be either", w.name, p.name)
	}
	return ""
}

// newestUnavailable returns a pod that shows how new pods fare, if they fare badly.
func (w *workload) newestUnavailable(s *state) (newest *replica) {
	for _, p := range s.pods {
		if w.asked[p.uid] || p.terminating || p.node == "" || p.onRemovedNode || (p.onBootingNode && !p.stuck) {
			continue
		}
		if newest == nil || p.created.After(newest.created) || (p.created.Equal(newest.created) && !p.available) {
			newest = p
		}
	}
	if newest == nil || newest.available {
		return nil
	}
	return newest
}
