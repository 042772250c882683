package refresh

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"issuer-migrate/internal/check"
	"issuer-migrate/pkg/issuer"
)

// What the estimate allows for a pod to stop and its replacement to get Ready,
// and for kubelet's next measurement of an emptyDir.
const (
	usualRestart   = 30 * time.Second
	usualMeasuring = 45 * time.Second
)

// dryRun takes one look at each workload, and records what a run would.
func (r *run) dryRun(ctx context.Context, workloads []*workload) (Result, error) {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelWorkloads)
	durations := make([]time.Duration, len(workloads))
	for i, w := range workloads {
		group.Go(func() error {
			s, err := r.look(ctx, w)
			if err == nil {
				r.forecast(ctx, w, s)
				durations[i] = w.estimate(s)
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return Result{}, err
	}
	result := Result{Checks: r.report(issuer.Found(check.RefreshObstacle, issuer.Pass, "no pod is at risk of not coming back"))}
	if r.isStopped() {
		return result, nil
	}
	sum, longest := map[class]time.Duration{}, map[class]time.Duration{}
	for i, w := range workloads {
		for _, t := range w.queue {
			result.Pods = append(result.Pods, t.ref())
		}
		sum[w.class], longest[w.class] = sum[w.class]+durations[i], max(longest[w.class], durations[i])
	}
	for class := range sum {
		result.Duration += max(longest[class], sum[class]/time.Duration(class.parallel()))
	}
	return result, nil
}

// forecast leaves in the queue the pods that a run would evict.
func (r *run) forecast(ctx context.Context, w *workload, s *state) {
	w.updateQueue(s)
	r.screen(ctx, w, s)
	// A run waits for pods that are starting. It also replaces first those that are not Ready, and the new ones may well be.
	mayRecover := s.settling(r.options.Timeout) || slices.ContainsFunc(w.queue, func(t *target) bool {
		_, obstructed := r.obstacle(w, t, s)
		return !s.byUID[t.pod.UID].ready && t.refusal == nil && !obstructed
	})
	warned := false
	w.queue = slices.DeleteFunc(w.queue, func(t *target) (left bool) {
		if check, found := r.obstacle(w, t, s); found {
			r.record(check)
			return true
		}
		held, found := w.holdUp(t, s)
		if found && (!mayRecover || t.closed || !s.byUID[t.pod.UID].ready) {
			r.record(r.underWaiver(held))
			return true
		}
		if found && !warned {
			held.Result, warned = issuer.Warn, true
			r.record(held)
		}
		return false
	})
}

// estimate is how long the pods of the queue would take: one by itself, and the others in waves.
func (w *workload) estimate(s *state) time.Duration {
	if len(w.queue) == 0 {
		return 0
	}
	first := w.queue[0]
	width := min(limit(first, s), maxUnderway)
	waves := 1 + (len(w.queue)-1+width-1)/width
	wave := usualRestart + s.minReady
	if len(s.byUID[first.pod.UID].stakes.emptyDirs) > 0 {
		// Whichever pod is measured next goes next.
		wave += usualMeasuring / time.Duration(min(len(w.queue), maxUnmeasured))
	}
	return time.Duration(waves) * wave
}
