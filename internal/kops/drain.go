package kops

import (
	"context"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"issuer-migrate/internal/kube"
	"issuer-migrate/internal/sleep"
)

const (
	drainPoll = 2 * time.Second
	// drainSlack is how long an eviction, or the removal of a pod whose grace period is over, may take.
	drainSlack = 10 * time.Second
)

// drain watches kops drain a node. It only reads.
type drain struct {
	client  kubernetes.Interface
	node    string
	timeout time.Duration
	// repair gives up on pods that are unready or stuck, and mayFail on every pod at the time-out.
	repair, mayFail bool

	// terminating has when each pod was first seen terminating. Our clock may not be the cluster's.
	terminating map[types.UID]time.Time
}

// leftBehind ends a drain whose instance is to be terminated with these pods on it.
type leftBehind struct{ pods []string }

func (l *leftBehind) Error() string { return strings.Join(l.pods, ", ") }

// watch returns once the drain is to be stopped, or the context ends.
func (d *drain) watch(ctx context.Context) error {
	start := time.Now()
	onNode := metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("spec.nodeName", d.node).String()}
	for {
		if err := sleep.For(ctx, drainPoll); err != nil {
			return err
		}
		pods, err := kube.Collect(ctx, d.client.CoreV1().Pods(metav1.NamespaceAll).List, onNode, func(pod *corev1.Pod) (*corev1.Pod, bool) {
			return pod, isDrained(pod)
		})
		if err != nil && time.Since(start) > d.timeout {
			return fmt.Errorf("the drain of %s did not end within %s, and its pods can't be listed; run the same command again to carry on: %w", d.node, d.timeout, err)
		}
		if err := d.judge(pods, start, time.Now()); err != nil {
			return err
		}
	}
}

// isDrained reports whether a drain waits for a pod to go.
func isDrained(pod *corev1.Pod) bool {
	owner := metav1.GetControllerOfNoCopy(pod)
	return !kube.IsMirror(pod) && (owner == nil || owner.Kind != "DaemonSet" || kube.IsFinished(pod))
}

// judge takes the pods that are left, and returns nil if the drain should go on.
func (d *drain) judge(pods []*corev1.Pod, start, now time.Time) error {
	var left []string
	allLost := true
	for _, pod := range pods {
		state, lost := d.stateOf(pod, start, now)
		left = append(left, fmt.Sprintf("%s/%s (%s)", pod.Namespace, pod.Name, state))
		allLost = allLost && lost
	}
	switch overdue := now.Sub(start) > d.timeout; {
	case len(left) == 0:
		return nil
	case d.repair && allLost, d.mayFail && overdue:
		return &leftBehind{left}
	case overdue:
		return fmt.Errorf("the drain of %s did not end within %s, and the instance was not terminated. Left are %s. "+
			"See their budgets with `kubectl get pdb -A`, and delete any pod that may go. Then run the same command again; "+
			"--roll-arg=--drain-timeout=DURATION waits longer, and --roll-arg=--fail-on-drain-error=false terminates the instance at the time-out",
			d.node, d.timeout, strings.Join(left, ", "))
	}
	return nil
}

// stateOf says why a pod is still there, and whether waiting for it protects nothing.
func (d *drain) stateOf(pod *corev1.Pod, start, now time.Time) (state string, lost bool) {
	if pod.DeletionTimestamp == nil {
		if kube.IsReady(pod) {
			return "ready, and its eviction is refused", false
		}
		return "unready, and its eviction is refused", now.Sub(start) >= drainSlack
	}
	if d.terminating == nil {
		d.terminating = map[types.UID]time.Time{}
	}
	if _, seen := d.terminating[pod.UID]; !seen {
		d.terminating[pod.UID] = now
	}
	var grace time.Duration
	if seconds := pod.DeletionGracePeriodSeconds; seconds != nil {
		grace = time.Duration(*seconds) * time.Second
	}
	if now.Sub(d.terminating[pod.UID]) < grace+drainSlack {
		return "shutting down", false
	}
	return "still terminating after its grace period", true
}
