// Package refresh gives pods new tokens by evicting them, so that their
// controllers make new ones. It changes no template, and so causes no drift
// from what is in Git.
//
// A run sorts the pods into workloads (plan.go). For each it repeats three
// steps: look at its pods (state.go), see which evictions have been made good
// (replacement.go), and evict as many more as it can spare (workload.go). A pod
// with something to lose (stakes.go) is evicted only with consent (consent.go).
package refresh

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/kubernetes"

	"issuer-migrate/internal/check"
	"issuer-migrate/internal/kube"
	"issuer-migrate/pkg/issuer"
)

const (
	defaultTimeout = 5 * time.Minute
	pollInterval   = 500 * time.Millisecond
	requestTimeout = 15 * time.Second
	// parallelWorkloads is how many workloads other than a CNI are worked on at once.
	parallelWorkloads = 8
)

// Options narrows and paces a run.
type Options struct {
	// Namespaces and Selector, a label selector, leave out the pods that don't match.
	Namespaces []string
	Selector   string
	// Exclude leaves out workloads and pods. See [CheckExclusion].
	Exclude []string
	// Spare is like Exclude, but an entry that names nothing is no finding.
	Spare []string
	// SpareLoneReplicas asks for consent before an application's only Ready replica is evicted.
	SpareLoneReplicas bool
	// Waived, if set, reports whether the user has waived a finding, which then doesn't stop
	// the run. For refresh.disruption that is the consent. It is called by one goroutine at a time.
	Waived func(issuer.Check) bool
	// Timeout is how long a replacement has to get Ready, beyond the grace
	// period of the pod that it replaces. The default is five minutes.
	Timeout time.Duration
	// DryRun evicts nothing. It returns the pods and the blocking findings of a run
	// in which every replacement gets Ready, and warns of what else that would cost.
	DryRun bool
	// Progress, if set, gets a short line for each step, from several goroutines.
	Progress func(string)
}

// Result is what a run did or, in a dry run, would do.
type Result struct {
	// Pods are those that were evicted.
	Pods []issuer.PodRef
	// Checks have no waivers applied.
	Checks issuer.Checks
	// Duration is a dry run's estimate of how long the run would take.
	Duration time.Duration
}

// Evict replaces those of pods that still exist: first the CNI's, one plugin at a
// time, then the other system pods, then the rest.
//
// Pods that would not come back (refresh.obstacle), that their workload can't spare
// (refresh.budget) or that need consent (refresh.disruption) are named and left
// alone, and the run goes on. It stops
// when a Ready pod gets no Ready replacement (refresh.ready), and doesn't start
// if an exclusion names nothing (refresh.exclude). Only a finding that is not
// waived stops it, so the checks of a run that stopped early always block.
func Evict(ctx context.Context, client kubernetes.Interface, pods []issuer.PodRef, o Options) (Result, error) {
	o.Timeout = cmp.Or(o.Timeout, defaultTimeout)
	r := &run{
		client: client, options: o, nodes: nodeCache{client: client}, volumes: volumeStats{client: client},
		busy: map[string]int{}, disruptions: map[string]*disruption{},
	}
	workloads, err := r.plan(ctx, pods)
	if err != nil {
		return Result{}, err
	}
	if o.DryRun {
		return r.dryRun(ctx, workloads)
	}
	for _, class := range []class{classCNI, classSystem, classOther} {
		if err = r.replaceClass(ctx, workloads, class); err != nil {
			// What was not tried has not passed.
			return Result{Pods: r.replaced, Checks: r.report()}, err
		}
	}
	if r.isStopped() {
		r.noteStop(workloads)
		return Result{Pods: r.replaced, Checks: r.report()}, nil
	}
	return Result{Pods: r.replaced, Checks: r.report(
		issuer.Found(check.RefreshObstacle, issuer.Pass, "no pod was at risk of not coming back"),
		issuer.Found(check.RefreshBudget, issuer.Pass, "no budget held up an eviction"),
		issuer.Found(check.RefreshReady, issuer.Pass, "no evicted pod lacks a Ready replacement (%d evicted in all)", len(r.replaced)),
	)}, nil
}

// run is the state of one call of Evict.
type run struct {
	client    kubernetes.Interface
	options   Options
	inventory *kube.Inventory
	nodes     nodeCache
	volumes   volumeStats

	mu       sync.Mutex
	replaced []issuer.PodRef
	findings issuer.Checks
	// disruptions are by the NAMESPACE/NAME of their workload.
	disruptions map[string]*disruption
	// stoppedBy is the finding that stopped the run, counted from 1, or 0.
	stoppedBy int
	// busy counts the replacements under way, by namespace.
	busy map[string]int
}

func (r *run) replaceClass(ctx context.Context, workloads []*workload, class class) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(class.parallel())
	rest := slices.DeleteFunc(slices.Clone(workloads), func(w *workload) bool { return w.class != class })
	for len(rest) > 0 {
		// The ReplicaSets of one Deployment take turns.
		n := 1
		for n < len(rest) && rest[n].namespace == rest[0].namespace && rest[n].name == rest[0].name {
			n++
		}
		turns := rest[:n]
		rest = rest[n:]
		group.Go(func() error {
			for _, w := range turns {
				if err := r.replaceWorkload(ctx, w); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return group.Wait()
}

func (r *run) say(format string, args ...any) {
	if r.options.Progress != nil {
		r.options.Progress(fmt.Sprintf(format, args...))
	}
}
