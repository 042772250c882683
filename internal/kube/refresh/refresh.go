// Package refresh gives pods new tokens by evicting them, so that their
// controllers make new ones. It changes no template, and so causes no drift
// from what is in Git.
package refresh

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"

	"issuer-migrate/internal/kube"
	"issuer-migrate/pkg/issuer"
)

// The ids of the checks.
const (
	idObstacle = "refresh.obstacle"
	idBudget   = "refresh.budget"
	idReady    = "refresh.ready"
)

const (
	defaultTimeout = 5 * time.Minute
	// budgetPatience is how long a budget has to catch up with the last replacement.
	budgetPatience = 10 * time.Second
	pollInterval   = 500 * time.Millisecond
	requestTimeout = 15 * time.Second
	// parallelWorkloads is how many workloads other than a CNI are worked on at once.
	parallelWorkloads = 8
)

// Options narrows and paces a run.
type Options struct {
	// Namespace and Selector, a label selector, leave out the pods that don't match.
	Namespace, Selector string
	// Timeout is how long a replacement has to get Ready, beyond the grace
	// period of the pod that it replaces. The default is five minutes.
	Timeout time.Duration
	// DryRun evicts nothing.
	DryRun bool
	// Progress, if set, gets a short line for each step, from several goroutines.
	Progress func(string)
}

// Run replaces those of pods that still exist: first the CNI's, one plugin at a
// time, then the other system pods, then the rest. It returns the pods that it
// evicted or, in a dry run, would evict.
//
// Pods that would not come back (refresh.obstacle) or that a budget protects
// (refresh.budget) are named and left alone, and the run goes on. It stops at
// the first replacement that doesn't get Ready (refresh.ready).
func Run(ctx context.Context, client kubernetes.Interface, pods []issuer.PodRef, o Options) (replaced []issuer.PodRef, checks issuer.Checks, err error) {
	o.Timeout = cmp.Or(o.Timeout, defaultTimeout)
	r := &run{client: client, options: o, busy: map[string]int{}}
	workloads, err := r.plan(ctx, pods)
	if err != nil {
		return nil, nil, err
	}
	if o.DryRun {
		if err := r.rehearse(ctx, workloads); err != nil {
			return nil, nil, err
		}
		return r.replaced, r.report(idObstacle, "no pod is at risk of not coming back"), nil
	}
	for _, class := range []class{classCNI, classSystem, classOther} {
		if err = r.replaceClass(ctx, workloads, class); err != nil {
			// What was not tried has not passed.
			return r.replaced, r.findings, err
		}
	}
	return r.replaced, slices.Concat(
		r.report(idObstacle, "no pod was at risk of not coming back"),
		r.report(idBudget, "no budget held up an eviction"),
		r.report(idReady, fmt.Sprintf("every evicted pod has a Ready replacement (%d in all)", len(r.replaced))),
	), nil
}

// run is the state of one Run.
type run struct {
	client  kubernetes.Interface
	options Options

	mu       sync.Mutex
	replaced []issuer.PodRef
	findings issuer.Checks
	stopped  bool
	// busy counts the replacements under way, by namespace.
	busy map[string]int
}

func (r *run) rehearse(ctx context.Context, workloads []*workload) error {
	for _, w := range workloads {
		c, err := r.controller(ctx, w)
		if err != nil {
			return err
		}
		if c.gone {
			r.giveUp(w, c, w.pods)
			continue
		}
		for _, pod := range w.pods {
			r.replaced = append(r.replaced, w.ref(pod))
		}
	}
	return nil
}

func (r *run) replaceClass(ctx context.Context, workloads []*workload, class class) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelWorkloads)
	if class == classCNI {
		group.SetLimit(1)
	}
	for _, w := range workloads {
		if w.class == class {
			group.Go(func() error { return r.replaceWorkload(ctx, w) })
		}
	}
	return group.Wait()
}

func (r *run) say(format string, args ...any) {
	if r.options.Progress != nil {
		r.options.Progress(fmt.Sprintf(format, args...))
	}
}

// find records a finding about a pod. problem completes "pod NAMESPACE/NAME ".
func (r *run) find(id string, pod *corev1.Pod, problem, remedy string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stopped = r.stopped || id == idReady
	r.findings = append(r.findings, issuer.Check{
		ID: id, Result: issuer.Fail, Subject: kube.Subject(pod), Owner: kube.Owner(pod),
		Message: "pod " + kube.Subject(pod) + " " + problem, Remedy: remedy,
	})
}

func (r *run) isStopped() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.stopped
}

// report returns the findings with an id in order of subject, or a pass.
func (r *run) report(id, pass string) issuer.Checks {
	checks := slices.DeleteFunc(slices.Clone(r.findings), func(c issuer.Check) bool { return c.ID != id })
	if len(checks) == 0 {
		return issuer.Checks{{ID: id, Result: issuer.Pass, Message: pass}}
	}
	slices.SortStableFunc(checks, func(a, b issuer.Check) int { return cmp.Compare(a.Subject, b.Subject) })
	return checks
}
