package refresh

import (
	"context"

	"golang.org/x/sync/errgroup"

	"issuer-migrate/internal/check"
	"issuer-migrate/internal/kube"
	"issuer-migrate/pkg/issuer"
)

// dryRun takes one look at each workload, and records what a run would evict and what it would cost.
func (r *run) dryRun(ctx context.Context, workloads []*workload) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelWorkloads)
	evictable := make([][]issuer.PodRef, len(workloads))
	for i, w := range workloads {
		group.Go(func() error {
			s, err := r.look(ctx, w)
			if err == nil {
				evictable[i] = r.forecast(w, s)
			}
			return err
		})
	}
	if err := group.Wait(); err != nil || r.isStopped() {
		return err
	}
	for _, refs := range evictable {
		r.replaced = append(r.replaced, refs...)
	}
	return nil
}

// forecast returns the pods that a run would evict. It gives each warning once for the workload.
func (r *run) forecast(w *workload, s *state) (evictable []issuer.PodRef) {
	w.updateQueue(s)
	// Pods that are not Ready go first, and their replacements may well be.
	hopeful := len(w.queue) > 0 && !s.byUID[w.queue[0].pod.UID].ready
	given := map[string]bool{}
	for _, t := range w.queue {
		if check, found := r.obstacle(w, t, s); found {
			r.record(check)
			continue
		}
		risks, held := t.risks, false
		if why := w.shortage(t, s); why != "" && s.byUID[t.pod.UID].ready {
			risks = append(risks, kube.Risk{ID: check.RefreshBudget, Problem: "would be held back: " + why, Remedy: unavailableRemedy})
		}
		if s.desired == 1 && !w.isDaemonSet() {
			risks = append(risks, kube.LoneReplica())
		}
		for _, risk := range risks {
			held = held || risk.ID == check.RefreshBudget
			if !given[risk.Remedy] {
				given[risk.Remedy] = true
				r.record(warning(t.pod, risk))
			}
		}
		if !held || (hopeful && t.wasReady) {
			evictable = append(evictable, t.ref())
		}
	}
	return evictable
}
