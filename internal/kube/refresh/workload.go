package refresh

import (
	"context"
	"errors"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"issuer-migrate/internal/check"
	"issuer-migrate/internal/kube"
	"issuer-migrate/internal/sleep"
	"issuer-migrate/pkg/issuer"
)

// patience is how long a pod is held back before it is given up, unless its
// workload is settling. It lets budgets and taints catch up with the last replacement.
const patience = 10 * time.Second

// workload is the pods to replace that one controller owns, and how far that has got.
type workload struct {
	namespace string
	owner     metav1.OwnerReference
	// name is the KIND/NAME that its users know it by.
	name  string
	class class
	// asked has all the pods to replace, and oldest is when the first of them was created.
	asked  map[types.UID]bool
	oldest time.Time

	// queue has the pods that are still to be evicted, and underway the evictions that are not yet made good.
	queue    []*target
	underway []*eviction
	// baseline is how many pods were available when no eviction was last under way.
	baseline int
	// claimed has the pods that have been taken for a replacement.
	claimed map[types.UID]bool
	// proven is true once a replacement has become available.
	proven bool
	// failed is true once that of a Ready pod hasn't, and gaveUpOnUnready once that of another hasn't.
	failed, gaveUpOnUnready bool
	// progressed is when an eviction last began or ended.
	progressed time.Time
	// screened is true once the pods that lack consent have been taken out of the queue.
	screened bool
	// unmeasured counts the pods that, in the last pass, only waited for kubelet to measure their volumes anew.
	unmeasured int
}

func newWorkload(t *target, owner metav1.OwnerReference) *workload {
	return &workload{
		namespace: t.pod.Namespace, owner: owner, name: kube.Workload(t.pod), class: t.class,
		asked: map[types.UID]bool{}, oldest: t.pod.CreationTimestamp.Time, claimed: map[types.UID]bool{},
	}
}

func (w *workload) add(t *target) {
	w.queue, w.asked[t.pod.UID] = append(w.queue, t), true
	if created := t.pod.CreationTimestamp.Time; created.Before(w.oldest) {
		w.oldest = created
	}
}

func (w *workload) isDaemonSet() bool {
	return w.owner.Kind == "DaemonSet"
}

// replaceWorkload returns when every pod has been replaced or given up. If the
// run stops, it only sees through the evictions that are under way.
func (r *run) replaceWorkload(ctx context.Context, w *workload) error {
	w.progressed = time.Now()
	answered := time.Now()
	unfinished := func() bool { return len(w.underway) > 0 || (len(w.queue) > 0 && !r.isStopped()) }
	for unfinished() {
		began := time.Now()
		s, err := r.look(ctx, w)
		// Looks get rarer the longer nothing happens, and the longer one takes.
		pause := max(min(pollInterval+time.Since(w.progressed)/10, 5*time.Second), 2*time.Since(began))
		if err == nil {
			err = r.step(ctx, w, s)
		}
		switch {
		case err == nil && !unfinished():
			return nil
		case err == nil:
			answered = time.Now()
		case !isTransient(err) || time.Since(answered) > r.options.Timeout:
			return err
		}
		if seconds, ok := apierrors.SuggestsClientDelay(err); ok {
			pause = max(pause, time.Duration(seconds)*time.Second)
		}
		if err := sleep.For(ctx, pause); err != nil {
			return err
		}
	}
	return nil
}

// isTransient reports whether an error may be over in a moment: any but a definite answer from the server.
func isTransient(err error) bool {
	_, answered := errors.AsType[*apierrors.StatusError](err)
	return !answered || kube.Transient(err)
}

func (r *run) step(ctx context.Context, w *workload, s *state) error {
	r.followReplacements(w, s)
	w.updateQueue(s)
	if !w.screened {
		r.screen(ctx, w, s)
	}
	if err := r.evictSome(ctx, w, s); err != nil {
		return err
	}
	if len(w.underway) > 0 || r.isStopped() {
		return nil
	}
	wait := min(patience, r.options.Timeout)
	if s.settling(r.options.Timeout) && !w.failed {
		wait = r.options.Timeout
	}
	if w.unmeasured > 0 {
		wait = max(wait, 2*outdatedAfter)
	}
	if time.Since(w.progressed) > wait {
		for _, t := range w.queue {
			r.record(r.underWaiver(t.held))
		}
		w.queue = nil
	}
	return nil
}

// underWaiver lets a waiver of refresh.ready cover the pods that a workload
// can't spare. They are what a failed replacement leaves behind, in its run and in the next.
func (r *run) underWaiver(held issuer.Check) issuer.Check {
	notReady := held
	notReady.ID = check.RefreshReady
	if held.Remedy == unavailableRemedy && r.isWaived(notReady) {
		return notReady
	}
	return held
}

// updateQueue drops the pods that have gone by themselves, or with their node. It puts
// first those that are not Ready: replacing them costs nothing, and may free a budget.
func (w *workload) updateQueue(s *state) {
	var unready, ready []*target
	for _, t := range w.queue {
		switch p := s.byUID[t.pod.UID]; {
		case p == nil || p.terminating || (t.pod.Spec.NodeName != "" && s.nodes[p.node] == nil):
		case p.ready:
			ready = append(ready, t)
		default:
			unready = append(unready, t)
		}
	}
	w.queue = slices.Concat(unready, ready)
}
