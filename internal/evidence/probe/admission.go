package probe

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/wait"

	"issuer-migrate/internal/sleep"
)

// quotaLag is how long the quota controller may take to notice that a probe has ended.
const quotaLag = 30 * time.Second

// DryRun puts a probe for the node through admission, and starts nothing. It returns the API server's error as it is.
func (r Runner) DryRun(ctx context.Context, kind Kind, node string) error {
	resources := r.resources(ctx)
	pod := r.sandboxProbe(node, resources)
	if kind == Node {
		pod = r.nodeProbe(node, resources, PodsFolder, allPods)
	}
	pod.Name = newName(pod)
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	_, err := r.Client.CoreV1().Pods(r.Namespace).Create(ctx, pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	return err
}

func newName(pod *corev1.Pod) string {
	return fmt.Sprintf("issuer-migrate-%s-probe-%s", pod.Labels[Label], rand.String(8))
}

// create makes the pod. Where a quota has room for fewer probes than run at a time, they take turns.
func (r Runner) create(ctx context.Context, pod *corev1.Pod, use *quotaUse) error {
	for {
		// The request is left to finish, so that a cancel leaves no pod that we don't know of.
		createCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), requestTimeout)
		_, err := r.Client.CoreV1().Pods(r.Namespace).Create(createCtx, pod, metav1.CreateOptions{})
		cancel()
		// The name is random, so a pod that has it comes from this request, sent twice.
		if err == nil || apierrors.IsAlreadyExists(err) {
			return nil
		}
		if !waitsForQuota(err) || !use.mayFree(min(quotaLag, r.Timeout)) {
			return fmt.Errorf("%w: %w", ErrNotCreated, err)
		}
		if err := sleep.For(ctx, wait.Jitter(pollInterval, 2)); err != nil {
			return err
		}
	}
}

// waitsForQuota reports whether a quota is used up, or was being charged for another pod at that moment.
func waitsForQuota(err error) bool {
	return apierrors.IsConflict(err) || apierrors.IsForbidden(err) && strings.Contains(err.Error(), "exceeded quota")
}

// quotaUse tracks the probes of one pass, to tell a quota that they fill from one that is full without them.
type quotaUse struct {
	mu      sync.Mutex
	running int
	// changed starts as the beginning of the pass, as the pass before may still be counted.
	changed time.Time
}

func (u *quotaUse) add(probes int) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.running, u.changed = u.running+probes, time.Now()
}

// mayFree reports whether a probe is running, or ended less than lag ago.
func (u *quotaUse) mayFree(lag time.Duration) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.running > 0 || time.Since(u.changed) < lag
}
