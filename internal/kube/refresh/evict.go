package refresh

import (
	"context"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"issuer-migrate/internal/kube"
)

// maxBatch bounds a batch, whatever a DaemonSet allows.
const maxBatch = 50

// replaceWorkload works through the pods in batches. The first has one pod,
// so that a workload which can't start any more loses only that.
func (r *run) replaceWorkload(ctx context.Context, w *workload) error {
	for pods, limit := w.pods, 1; len(pods) > 0 && !r.isStopped(); limit = maxBatch {
		c, room, err := r.awaitRoom(ctx, w, pods[0])
		if err != nil {
			return err
		}
		if c.gone || room == 0 {
			r.giveUp(w, c, pods)
			return nil
		}
		batch := pods[:min(len(pods), room, limit)]
		if !kube.IsReady(batch[0]) {
			batch = batch[:1] // its room says nothing about that of Ready pods
		}
		r.say("replacing pods of %s in %s: %d of %d", w.name, w.namespace, len(w.pods)-len(pods)+len(batch), len(w.pods))
		done, err := r.replaceBatch(ctx, w, c, batch)
		if err != nil {
			return err
		}
		pods = pods[done:]
	}
	return nil
}

// awaitRoom returns how many pods, from next on, the controller lets go at once.
func (r *run) awaitRoom(ctx context.Context, w *workload, next *corev1.Pod) (controller, int, error) {
	// Its status lags behind the last replacement, by minReadySeconds or more.
	patience := r.options.Timeout
	if next == w.pods[0] {
		patience = min(patience, budgetPatience)
	}
	for deadline := time.Now().Add(patience); ; {
		c, err := r.controller(ctx, w)
		room := max(0, c.maxUnavailable-c.unavailable)
		if w.owner.Kind != "DaemonSet" || !kube.IsReady(next) {
			room = 1
		}
		if late := time.Now().After(deadline); late || (err == nil && (c.gone || room > 0)) || (err != nil && !passing(err)) {
			return c, room, err
		}
		if err := kube.Sleep(ctx, pollInterval); err != nil {
			return c, 0, err
		}
	}
}

func (r *run) giveUp(w *workload, c controller, pods []*corev1.Pod) {
	for _, pod := range pods {
		if c.gone {
			r.refuse(pod, &kube.Obstacle{
				Cause:  fmt.Sprintf("its %s %q no longer exists", w.owner.Kind, w.owner.Name),
				Remedy: "Delete the pod yourself, if it isn't needed.",
			})
		} else {
			r.find(idBudget, pod, fmt.Sprintf("was not evicted: its DaemonSet allows %d unavailable pods, and has %d", c.maxUnavailable, c.unavailable),
				"Get its other pods Ready, then run `issuer-migrate refresh --yes` again.")
		}
	}
}

// replaceBatch evicts the pods and waits for their replacements. It returns how
// many it has dealt with, which is fewer than all if a budget allows fewer at once.
func (r *run) replaceBatch(ctx context.Context, w *workload, c controller, batch []*corev1.Pod) (done int, err error) {
	before, err := r.siblings(ctx, w, c, batch)
	if err != nil {
		return 0, err
	}
	var evicted []*corev1.Pod
	for _, pod := range batch {
		if r.isStopped() {
			break
		}
		err := r.evict(ctx, pod, !w.refused && len(evicted) == 0)
		if apierrors.IsTooManyRequests(err) && len(evicted) > 0 {
			break
		}
		done++
		switch {
		case err == nil:
			evicted, w.refused = append(evicted, pod), false
			r.mu.Lock()
			r.replaced = append(r.replaced, w.ref(pod))
			r.mu.Unlock()
		case apierrors.IsNotFound(err) || apierrors.IsConflict(err): // it has gone by itself
		case isRefusal(err):
			w.refused = true
			r.find(idBudget, pod, "was not evicted: "+explainRefusal(err),
				"Add a replica or loosen the PodDisruptionBudget and run `issuer-migrate refresh --yes` again, or delete the pod yourself at a good time.")
		default:
			return done, fmt.Errorf("evicting pod %s: %w", kube.Subject(pod), err)
		}
	}
	if len(evicted) == 0 {
		return done, nil
	}
	r.occupy(w.namespace, 1)
	defer r.occupy(w.namespace, -1)
	return done, r.awaitReplacements(ctx, w, before, evicted)
}

func (r *run) occupy(namespace string, change int) (busy bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.busy[namespace] += change
	return r.busy[namespace] > 0
}

// evict evicts this incarnation of the pod and no other. If patient, it tries for
// a while; and as a budget may span workloads, for as long as any other is being replaced.
func (r *run) evict(ctx context.Context, pod *corev1.Pod, patient bool) error {
	eviction := &policyv1.Eviction{
		ObjectMeta:    metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name},
		DeleteOptions: &metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(pod.UID))},
	}
	patience := min(r.options.Timeout, budgetPatience)
	for deadline := time.Now().Add(patience); ; {
		// Left to itself, client-go would answer a budget's refusal by trying for 100 s.
		err := r.client.PolicyV1().RESTClient().Post().AbsPath("/api/v1").Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("eviction").
			Body(eviction).MaxRetries(0).Timeout(requestTimeout).Do(ctx).Error()
		if r.occupy(pod.Namespace, 0) {
			deadline = time.Now().Add(patience)
		}
		if !patient || !kube.Transient(err) || time.Now().After(deadline) {
			return err
		}
		if err := kube.Sleep(ctx, 2*pollInterval); err != nil {
			return err
		}
		if r.isStopped() {
			return err
		}
	}
}

// isRefusal is true for a budget's no, for the error that a pod with two budgets gets, and for an admission webhook's no.
func isRefusal(err error) bool {
	return apierrors.IsTooManyRequests(err) || strings.Contains(err.Error(), "PodDisruptionBudget") || strings.Contains(err.Error(), "denied the request")
}

func explainRefusal(err error) string {
	if cause, ok := apierrors.StatusCause(err, policyv1.DisruptionBudgetCause); ok {
		return cause.Message
	}
	return err.Error()
}
