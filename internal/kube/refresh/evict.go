package refresh

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"issuer-migrate/internal/check"
	"issuer-migrate/internal/kube"
	"issuer-migrate/pkg/issuer"
)

const (
	againRemedy     = "Run the same command again."
	unmeasuredCause = "its kubelet did not measure its volumes anew in time"
	maxUnmeasured   = 10
)

// refusals has, for one pass over a queue, the budgets that have said no, and
// why. They would say the same for every Ready pod. The key nil is an unknown budget.
type refusals map[*kube.Budget]string

// evictSome evicts as many pods of the queue as the workload can spare. It notes with each of the others why not.
func (r *run) evictSome(ctx context.Context, w *workload, s *state) (err error) {
	refused, queued := refusals{}, len(w.queue)
	w.unmeasured = 0
	w.queue = slices.DeleteFunc(w.queue, func(t *target) (done bool) {
		if err == nil && !w.mustWait(t, s) && !r.isStopped() {
			done, err = r.tryEvict(ctx, w, t, s, refused)
		}
		return done
	})
	if len(w.queue) < queued {
		r.say("replacing pods of %s in %s: %d of %d", w.name, w.namespace, len(w.asked)-len(w.queue), len(w.asked))
	}
	// A budget may span workloads, and open again when another's replacement is Ready.
	if len(refused) > 0 && r.occupy(w.namespace, 0) {
		w.progressed = time.Now()
	}
	return err
}

// tryEvict reports whether the pod is done with: evicted, gone, or left alone for lack of consent.
func (r *run) tryEvict(ctx context.Context, w *workload, t *target, s *state, refused refusals) (done bool, err error) {
	p := s.byUID[t.pod.UID]
	hold := func(why, remedy string) (bool, error) {
		t.held = finding(check.RefreshBudget, issuer.Fail, t.pod, "was not evicted: "+why, remedy)
		return false, nil
	}
	if check, found := r.obstacle(w, t, s); found {
		t.held = check
		return false, nil
	}
	if why := w.shortage(t, s); why != "" && p.ready {
		return hold(why, unavailableRemedy)
	}
	if why, known := refused[t.budget]; known && t.budget != nil && p.ready {
		return hold(why, kube.BudgetRemedy(p.ready))
	}
	// Each pod that waits may cost a request to its kubelet, and one of these few will soon have its turn.
	if w.unmeasured >= maxUnmeasured && len(p.stakes.emptyDirs) > 0 {
		return hold(unmeasuredCause, againRemedy)
	}
	switch r.clearance(ctx, w, t, s, pollStats) {
	case needsConsent:
		return true, nil
	case needsMeasuring:
		if t.closed {
			t.held, _ = w.holdUp(t, s)
			return false, nil
		}
		w.unmeasured++
		return hold(unmeasuredCause, againRemedy)
	case cleared:
	}
	err = r.evict(ctx, t.pod)
	cause, byBudget := apierrors.StatusCause(err, policyv1.DisruptionBudgetCause)
	switch {
	case err == nil:
		r.begin(w, t, s)
		return true, nil
	case apierrors.IsNotFound(err): // it has gone by itself
		return true, nil
	case byBudget:
		refused[t.budget] = cause.Message
		return hold(cause.Message, kube.BudgetRemedy(p.ready))
	case apierrors.IsConflict(err): // it has changed or gone, as the next look will show
		return hold(err.Error(), againRemedy)
	case isRefusal(err):
		return hold(err.Error(), "Deal with that and run the same command again, or delete the pod yourself at a good time.")
	}
	return false, fmt.Errorf("evicting pod %s: %w", kube.Subject(t.pod), err)
}

// evict evicts this incarnation of the pod and no other.
func (r *run) evict(ctx context.Context, pod *corev1.Pod) error {
	eviction := &policyv1.Eviction{
		ObjectMeta:    metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name},
		DeleteOptions: &metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(pod.UID))},
	}
	// Left to itself, client-go would answer a budget's refusal by trying for 100 s.
	return r.client.PolicyV1().RESTClient().Post().AbsPath("/api/v1").Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("eviction").
		Body(eviction).MaxRetries(0).Timeout(requestTimeout).Do(ctx).Error()
}

// isRefusal is true for the errors that a pod with two budgets or a faulty one
// gets, and for an admission webhook's or policy's no. A 429 alone only asks for a pause.
func isRefusal(err error) bool {
	text := strings.ToLower(err.Error())
	return strings.Contains(text, "poddisruptionbudget") || strings.Contains(text, "denied the request") || strings.Contains(text, "denied request") ||
		apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause)
}

// occupy changes the count of replacements under way in a namespace, and reports whether there are any.
func (r *run) occupy(namespace string, change int) (busy bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.busy[namespace] += change
	return r.busy[namespace] > 0
}
