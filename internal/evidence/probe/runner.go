package probe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/ptr"

	"issuer-migrate/internal/evidence/claims"
)

const (
	pollInterval = 500 * time.Millisecond
	// requestTimeout bounds the requests that must go through even after a cancel.
	requestTimeout = 15 * time.Second
	maxOutput      = 8 << 20
	// collectWithin is how long a run that is alive leaves a probe that it no longer waits for.
	collectWithin = 10 * time.Second
)

// Runner starts probes and collects them. All fields must be set.
type Runner struct {
	Client           kubernetes.Interface
	Image, Namespace string
	// Parallel is how many probes exist at a time.
	Parallel int
	// Timeout is how long one probe may take, image pull included. It is also
	// the pod's own deadline, which ends it if we are killed.
	Timeout time.Duration
	// Progress is told how many nodes are done, after each.
	Progress func(done, total int)
}

// Read runs the node probe on each of the nodes. The result has an entry for each.
func (r Runner) Read(ctx context.Context, nodes []string) map[string]Reading {
	return probeEach(ctx, r, nodes, func(p pass, node string) Reading { return p.read(ctx, node) })
}

// Sandboxes runs the sandbox probe on each of the nodes. The result has an entry for each.
func (r Runner) Sandboxes(ctx context.Context, nodes []string) map[string]error {
	return probeEach(ctx, r, nodes, func(p pass, node string) error {
		_, err := p.run(ctx, p.sandboxProbe(node, p.requests))
		return err
	})
}

// pass is what the probes of one pass over the nodes share.
type pass struct {
	Runner
	requests corev1.ResourceRequirements
	use      *quotaUse
}

func probeEach[T any](ctx context.Context, r Runner, nodes []string, probe func(pass, string) T) map[string]T {
	if len(nodes) == 0 {
		return nil
	}
	p := pass{r, r.resources(ctx), &quotaUse{changed: time.Now()}}
	results := make(map[string]T, len(nodes))
	var mu sync.Mutex
	var group errgroup.Group
	group.SetLimit(r.Parallel)
	for _, node := range nodes {
		group.Go(func() error {
			result := probe(p, node)
			mu.Lock()
			defer mu.Unlock()
			results[node] = result
			r.Progress(len(results), len(nodes))
			return nil
		})
	}
	_ = group.Wait() // the errors are in the results
	return results
}

// run sees a probe through. It starts a second one if the first is deleted
// under it, as a drain or another run's Sweep may do.
func (p pass) run(ctx context.Context, pod *corev1.Pod) (string, error) {
	output, err := p.runOnce(ctx, pod, p.use)
	if errors.Is(err, errVanished) {
		return p.runOnce(ctx, pod, p.use)
	}
	return output, err
}

func (r Runner) runOnce(ctx context.Context, pod *corev1.Pod, use *quotaUse) (string, error) {
	if err := ctx.Err(); err != nil {
		return "", err
	}
	// We choose the name, so that we can remove a pod whose creation seemed to fail.
	pod.Name = newName(pod)
	defer func() { _ = r.remove(ctx, pod.Name) }() // what stays has a deadline, and Sweep finds it
	if err := r.create(ctx, pod, use); err != nil {
		return "", err
	}
	use.add(1)
	defer use.add(-1)
	return r.await(ctx, pod, containerName)
}

// await returns the output of the pod's container, or why there is none by the deadline.
func (r Runner) await(ctx context.Context, pod *corev1.Pod, container string) (string, error) {
	deadline := time.NewTimer(r.Timeout)
	defer deadline.Stop()
	ticker := time.NewTicker(pollInterval)
	defer ticker.Stop()
	pending := errors.New("the probe pod did not start")
	for polls := 1; ; polls++ {
		select {
		case <-ctx.Done():
			return "", ctx.Err()
		case <-deadline.C:
			return "", fmt.Errorf("%w (waited %s)", pending, r.Timeout)
		case <-ticker.C:
		}
		// Few probes take this long, so the further requests are few too.
		slow := polls%4 == 0
		if slow && r.nodeGone(ctx, pod.Spec.NodeName) {
			return "", errNodeGone
		}
		output, final, err := r.poll(ctx, pod, container, slow && container == containerName)
		if final {
			return output, err
		}
		if err != nil {
			pending = err
		}
	}
}

func (r Runner) nodeGone(ctx context.Context, name string) bool {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	_, err := r.Client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	return apierrors.IsNotFound(err)
}

// poll looks at a probe once. An error that isn't final says what it is waiting for.
func (r Runner) poll(ctx context.Context, started *corev1.Pod, container string, withEvents bool) (output string, final bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	pod, err := r.Client.CoreV1().Pods(started.Namespace).Get(ctx, started.Name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return "", true, errVanished
	case err != nil:
		return "", apierrors.IsForbidden(err), fmt.Errorf("looking at the probe pod: %w", err)
	}

	var state corev1.ContainerState
	for _, status := range slices.Concat(pod.Status.ContainerStatuses, pod.Status.EphemeralContainerStatuses) {
		if status.Name == container {
			state = status.State
		}
	}
	switch {
	case state.Terminated != nil && state.Terminated.ExitCode == 0:
		if kind := Kind(pod.Labels[Label]); kind == Sandbox || kind == locate {
			return state.Terminated.Message, true, nil
		}
		return r.output(ctx, pod, container, state.Terminated.Message)
	case pod.DeletionTimestamp != nil:
		return "", true, errVanished
	case pod.Status.Reason == "DeadlineExceeded":
		return "", false, nil // our own deadline follows, and gives the cause
	case pod.Status.Phase == corev1.PodFailed && strings.HasPrefix(pod.Status.Reason, "OutOf"):
		return "", true, fmt.Errorf("%w (%s)", ErrFull, pod.Status.Reason)
	case pod.Status.Phase == corev1.PodFailed && pod.Status.Reason != "":
		return "", true, fmt.Errorf("kubelet refused the probe pod: %s: %s", pod.Status.Reason, pod.Status.Message)
	case state.Terminated != nil:
		return "", true, fmt.Errorf("the probe exited with status %d: %s", state.Terminated.ExitCode,
			claims.Redact(cmp.Or(state.Terminated.Message, state.Terminated.Reason)))
	case state.Running != nil:
		return "", false, errors.New("the probe did not finish")
	case state.Waiting != nil && state.Waiting.Reason != "ContainerCreating":
		// A first ErrImagePull may be a hiccup of the registry.
		return "", state.Waiting.Reason != "ErrImagePull",
			fmt.Errorf("the probe pod can't start: %s: %s", state.Waiting.Reason, state.Waiting.Message)
	case withEvents:
		final, err := r.complaint(ctx, pod)
		return "", final, err
	}
	return "", false, nil
}

// complaint returns what kubelet's events say about a pod that doesn't start,
// which is the only place where a CNI plugin's error shows. A plugin that is
// not authenticated won't recover by itself, so that is final.
func (r Runner) complaint(ctx context.Context, pod *corev1.Pod) (final bool, complaint error) {
	events, err := r.Client.CoreV1().Events(r.Namespace).List(ctx, metav1.ListOptions{
		FieldSelector: "type=Warning,involvedObject.uid=" + string(pod.UID),
	})
	if err != nil {
		return false, fmt.Errorf("the probe pod did not start, and its events can't be read: %w", err)
	}
	for _, event := range events.Items {
		message := claims.Redact(event.Message)
		noNetwork := !pod.Spec.HostNetwork && (event.Reason == "FailedCreatePodSandBox" || event.Reason == "NetworkNotReady")
		switch {
		case noNetwork:
			complaint = fmt.Errorf("%w: %s", ErrNoNetwork, message)
			if strings.HasSuffix(message, "Unauthorized") {
				return true, complaint
			}
		case !errors.Is(complaint, ErrNoNetwork):
			complaint = fmt.Errorf("the probe pod did not start: %s: %s", event.Reason, message)
		}
	}
	return false, complaint
}

func (r Runner) remove(ctx context.Context, name string) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), requestTimeout)
	defer cancel()
	err := r.Client.CoreV1().Pods(r.Namespace).Delete(ctx, name, *metav1.NewDeleteOptions(0))
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("removing the probe pod %s/%s: %w", r.Namespace, name, err)
	}
	return nil
}

// Sweep removes the probes that killed runs left behind. now is the cluster's time.
func (r Runner) Sweep(ctx context.Context, now time.Time) error {
	list, err := r.Client.CoreV1().Pods(r.Namespace).List(ctx, metav1.ListOptions{LabelSelector: Label})
	if err != nil {
		return fmt.Errorf("looking for leftover probe pods in %s: %w", r.Namespace, err)
	}
	var errs []error
	for i := range list.Items {
		if pod := &list.Items[i]; abandoned(pod, now) && ctx.Err() == nil {
			errs = append(errs, r.remove(ctx, pod.Name))
		}
	}
	return errors.Join(append(errs, ctx.Err())...)
}

// abandoned reports whether no run can be waiting for the pod. A run that was
// just about to collect it starts another.
func abandoned(pod *corev1.Pod, now time.Time) bool {
	age := now.Sub(pod.CreationTimestamp.Time) - collectWithin
	if pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed {
		return age > 0
	}
	return age > time.Duration(ptr.Deref(pod.Spec.ActiveDeadlineSeconds, 0))*time.Second
}
