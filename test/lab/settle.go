package lab

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

var errCrashing = errors.New("is crashing")

// Settle waits until every instance is a Ready node with its critical pods Ready, and the terminated ones are gone.
// Until StopChurn, it leaves out the workers that come and go.
func (l *Lab) Settle(ctx context.Context) error {
	return retryEvery(ctx, 5*time.Minute, l.settleInterval(), l.checkSettled)
}

// holdUntilSettled is Settle for a caller that will judge the cluster itself: it doesn't wait for a lost cause.
func (l *Lab) holdUntilSettled(ctx context.Context) {
	var state error
	_ = retryEvery(ctx, 90*time.Second, l.settleInterval(), func(ctx context.Context) error {
		if state = l.checkSettled(ctx); errors.Is(state, errCrashing) {
			return nil
		}
		return state
	})
	l.log.Printf("answering kops; what is not yet settled: %v", state)
}

// settleInterval keeps the lab's own lists of pods from slowing the boot that it waits for.
func (l *Lab) settleInterval() time.Duration {
	if l.options.Production {
		return time.Second
	}
	return retryInterval
}

func (l *Lab) checkSettled(ctx context.Context) error {
	machines := slices.DeleteFunc(l.running(), l.isChurning)
	for _, m := range machines {
		if m.Role != RoleNode && !m.isServing() {
			return fmt.Errorf("the API server of %s is not up", m.ID)
		}
	}
	if err := l.nlb.checkAlive(); err != nil {
		return err
	}
	nodes, err := l.Client.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	pods, err := l.Client.CoreV1().Pods("").List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	var problems []error
	apps := map[string][]string{}
	for _, pod := range pods.Items {
		if m := l.machine(pod.Spec.NodeName); m != nil && l.isChurning(m) {
			continue
		}
		apps[pod.Spec.NodeName] = append(apps[pod.Spec.NodeName], pod.Labels["k8s-app"])
		problems = append(problems, checkCriticalPod(&pod))
	}
	for _, node := range nodes.Items {
		if m := l.machine(node.Name); m == nil || !l.isChurning(m) && !slices.Contains(machines, m) {
			problems = append(problems, fmt.Errorf("the Node %s has no instance", node.Name))
		}
	}
	for _, m := range machines {
		if !slices.ContainsFunc(nodes.Items, func(n corev1.Node) bool { return n.Name == m.ID && isReadyNode(&n) }) {
			problems = append(problems, fmt.Errorf("%s is not a Ready node", m.ID))
		}
		for _, app := range expectedApps(m.Role) {
			if !slices.Contains(apps[m.ID], app) {
				problems = append(problems, fmt.Errorf("%s has no %s pod", m.ID, app))
			}
		}
	}
	return errors.Join(problems...)
}

func expectedApps(role Role) []string {
	apps := []string{"calico-node", "kube-proxy"}
	if role != RoleNode {
		apps = append(apps, "kube-apiserver")
	}
	if role == RoleControlPlane {
		apps = append(append(apps, cloudController), elected...)
	}
	return apps
}

func isReadyNode(node *corev1.Node) bool {
	return node.Labels[corev1.LabelTopologyZone] != "" && slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}

func checkCriticalPod(pod *corev1.Pod) error {
	if !strings.HasPrefix(pod.Spec.PriorityClassName, "system-") || pod.Status.Phase == corev1.PodSucceeded {
		return nil
	}
	for _, container := range pod.Status.ContainerStatuses {
		if !container.Ready && container.RestartCount > 0 {
			return fmt.Errorf("pod %s %w", pod.Name, errCrashing)
		}
	}
	if pod.Status.Phase != corev1.PodRunning || slices.ContainsFunc(pod.Status.ContainerStatuses, func(c corev1.ContainerStatus) bool { return !c.Ready }) {
		return fmt.Errorf("pod %s is not ready", pod.Name)
	}
	return nil
}
