package lab

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

const groupLabel = "kops.k8s.io/instancegroup"

// patience bounds the lab's own work on a machine that may never come up.
const patience = time.Hour

// ServerConfig returns the administrator's configuration for one API server alone.
func (l *Lab) ServerConfig(server Instance) *rest.Config {
	config := rest.CopyConfig(l.Config)
	config.Host, config.ServerName = "https://"+server.IP, "kubernetes.default"
	return config
}

// watchServer is the balancer's health check.
func (l *Lab) watchServer(m *machine) {
	config := l.ServerConfig(Instance{IP: m.IP})
	config.Timeout = 2 * time.Second
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		l.fail(err)
		return
	}
	err = Retry(m.alive, patience, func(ctx context.Context) error {
		return client.RESTClient().Get().AbsPath("/readyz").MaxRetries(0).Do(ctx).Error()
	})
	if err == nil {
		m.serving.Store(true)
		l.log.Printf("%s: its API server is ready", m.ID)
	}
}

// labelNode stands in for kops-controller and the cloud controller: a kubelet may not give itself a role.
func (l *Lab) labelNode(m *machine, fromKops map[string]string) {
	labels := map[string]string{groupLabel: m.Group, corev1.LabelTopologyZone: m.Zone, corev1.LabelTopologyRegion: Region}
	maps.Copy(labels, fromKops)
	patch, err := json.Marshal(map[string]any{"metadata": map[string]any{"labels": labels}})
	if err != nil {
		l.fail(err)
		return
	}
	err = Retry(m.alive, patience, func(ctx context.Context) error {
		_, err := l.Client.CoreV1().Nodes().Patch(ctx, m.ID, types.MergePatchType, patch, metav1.PatchOptions{})
		return err
	})
	if err == nil {
		l.log.Printf("%s: its Node is registered", m.ID)
	}
}

// shutDown ends a machine, and then does at once what Kubernetes would do in its own time:
// it frees the machine's leases, and deletes its Node and its pods.
func (l *Lab) shutDown(m *machine) error {
	m.die()
	return Retry(l.ctx, patience, func(ctx context.Context) error {
		if err := removeEndpoint(ctx, m.IP); err != nil {
			return err
		}
		if err := l.freeLeases(ctx, m.ID); err != nil {
			return err
		}
		if err := l.Client.CoreV1().Nodes().Delete(ctx, m.ID, metav1.DeleteOptions{}); ignoreNotFound(err) != nil {
			return err
		}
		return l.deletePodsOn(ctx, m.ID)
	})
}

func (l *Lab) freeLeases(ctx context.Context, node string) error {
	leases := l.Client.CoordinationV1().Leases(metav1.NamespaceSystem)
	for _, name := range elected {
		lease, err := leases.Get(ctx, name, metav1.GetOptions{})
		if err == nil && lease.Spec.HolderIdentity != nil && strings.HasPrefix(*lease.Spec.HolderIdentity, node) {
			lease.Spec.HolderIdentity = new("")
			_, err = leases.Update(ctx, lease, metav1.UpdateOptions{})
		}
		if ignoreNotFound(err) != nil {
			return err
		}
	}
	// The API server's identity lease.
	return leases.DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{LabelSelector: corev1.LabelHostname + "=" + node})
}

func (l *Lab) deletePodsOn(ctx context.Context, node string) error {
	pods, err := l.Client.CoreV1().Pods("").List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=" + node})
	if err != nil {
		return err
	}
	for _, pod := range pods.Items {
		if err := l.Client.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, *metav1.NewDeleteOptions(0)); ignoreNotFound(err) != nil {
			return err
		}
	}
	return nil
}

func ignoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

var errCrashing = errors.New("is crashing")

// Settle waits until every instance is a Ready node with its critical pods Ready, and the terminated ones are gone.
func (l *Lab) Settle(ctx context.Context) error {
	return Retry(ctx, 3*time.Minute, l.checkSettled)
}

// holdUntilSettled is Settle for a caller that will judge the cluster itself: it doesn't wait for a lost cause.
func (l *Lab) holdUntilSettled(ctx context.Context) {
	var state error
	_ = Retry(ctx, 90*time.Second, func(ctx context.Context) error {
		if state = l.checkSettled(ctx); errors.Is(state, errCrashing) {
			return nil
		}
		return state
	})
	l.log.Printf("answering kops; what is not yet settled: %v", state)
}

func (l *Lab) checkSettled(ctx context.Context) error {
	machines := l.running()
	for _, m := range machines {
		if m.Role != RoleNode && !m.isServing() {
			return fmt.Errorf("the API server of %s is not up", m.ID)
		}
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
		apps[pod.Spec.NodeName] = append(apps[pod.Spec.NodeName], pod.Labels["k8s-app"])
		problems = append(problems, checkCriticalPod(&pod))
	}
	if len(nodes.Items) != len(machines) {
		problems = append(problems, fmt.Errorf("there are %d nodes for %d instances", len(nodes.Items), len(machines)))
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
		apps = append(apps, elected...)
	}
	return apps
}

func isReadyNode(node *corev1.Node) bool {
	return node.Labels[groupLabel] != "" && slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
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
