package refresh_test

import (
	"context"
	"maps"
	"sync"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"issuer-migrate/internal/kube"
	"issuer-migrate/internal/testcluster"
	"issuer-migrate/pkg/issuer"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !done(); time.Sleep(100 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting for %s", what)
		}
	}
}

// rig is one namespace of a cluster with real controllers. It plays scheduler and kubelet.
type rig struct {
	*testcluster.Cluster
	t         *testing.T
	namespace string

	mu sync.Mutex
	// broken has the apps whose new pods can't pull their image.
	broken map[string]bool
	// stopped has the apps of the pods that were stopped, in order, and lowest the fewest Ready pods that each had since.
	stopped []string
	lowest  map[string]int
}

func newRig(t *testing.T, c *testcluster.Cluster, namespace string) *rig {
	r := &rig{Cluster: c, t: t, namespace: namespace, broken: map[string]bool{}, lowest: map[string]int{}}
	c.AddAccount(t, namespace, "default")
	var group sync.WaitGroup
	group.Go(func() {
		for ctx := t.Context(); kube.Sleep(ctx, 150*time.Millisecond) == nil; {
			r.sync(ctx)
		}
	})
	t.Cleanup(group.Wait)
	return r
}

// sync takes each pod one step further. What fails is tried again at the next.
func (r *rig) sync(ctx context.Context) {
	pods := r.Client.CoreV1().Pods(r.namespace)
	list, err := pods.List(ctx, metav1.ListOptions{})
	if err != nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	ready := map[string]int{}
	for i := range list.Items {
		pod := &list.Items[i]
		app := pod.Labels["app"]
		switch {
		case pod.DeletionTimestamp != nil:
			if pods.Delete(ctx, pod.Name, *metav1.NewDeleteOptions(0)) == nil {
				r.stopped = append(r.stopped, app)
			}
		case app == "": // the test gives it its status
		case pod.Spec.NodeName == "":
			node := "n1"
			if affinity := pod.Spec.Affinity; affinity != nil {
				node = affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms[0].MatchFields[0].Values[0]
			}
			_ = pods.Bind(ctx, &corev1.Binding{ObjectMeta: metav1.ObjectMeta{Name: pod.Name}, Target: corev1.ObjectReference{Name: node}}, metav1.CreateOptions{})
		case kube.IsReady(pod):
			ready[app]++
		case r.broken[app]:
			pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "main", State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "ImagePullBackOff"}}}}
			_, _ = pods.UpdateStatus(ctx, pod, metav1.UpdateOptions{})
		default:
			testcluster.MarkReady(pod)
			_, _ = pods.UpdateStatus(ctx, pod, metav1.UpdateOptions{})
		}
	}
	for _, app := range r.stopped {
		if lowest, ok := r.lowest[app]; !ok || ready[app] < lowest {
			r.lowest[app] = ready[app]
		}
	}
}

func (r *rig) breakApp(app string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.broken[app] = true
}

func (r *rig) history() (stopped []string, lowest map[string]int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.stopped, maps.Clone(r.lowest)
}

func template(app string) (metav1.ObjectMeta, *metav1.LabelSelector, corev1.PodTemplateSpec) {
	labels := map[string]string{"app": app}
	return metav1.ObjectMeta{Name: app}, &metav1.LabelSelector{MatchLabels: labels},
		corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: testcluster.Pod("", "", "").Spec}
}

func (r *rig) deployment(app string, replicas int32) {
	meta, selector, pod := template(app)
	_, err := r.Client.AppsV1().Deployments(r.namespace).Create(r.t.Context(),
		&appsv1.Deployment{ObjectMeta: meta, Spec: appsv1.DeploymentSpec{Replicas: &replicas, Selector: selector, Template: pod}}, metav1.CreateOptions{})
	must(r.t, err)
}

func (r *rig) statefulSet(app string, replicas int32) {
	meta, selector, pod := template(app)
	_, err := r.Client.AppsV1().StatefulSets(r.namespace).Create(r.t.Context(),
		&appsv1.StatefulSet{ObjectMeta: meta, Spec: appsv1.StatefulSetSpec{Replicas: &replicas, Selector: selector, Template: pod}}, metav1.CreateOptions{})
	must(r.t, err)
}

// daemonSet is OnDelete if maxUnavailable is "". It runs on the nodes labelled pool=main.
func (r *rig) daemonSet(app, maxUnavailable string) {
	meta, selector, pod := template(app)
	pod.Spec.NodeSelector = map[string]string{"pool": "main"}
	strategy := appsv1.DaemonSetUpdateStrategy{Type: appsv1.OnDeleteDaemonSetStrategyType}
	if maxUnavailable != "" {
		strategy = appsv1.DaemonSetUpdateStrategy{RollingUpdate: &appsv1.RollingUpdateDaemonSet{MaxUnavailable: new(intstr.Parse(maxUnavailable))}}
	}
	_, err := r.Client.AppsV1().DaemonSets(r.namespace).Create(r.t.Context(),
		&appsv1.DaemonSet{ObjectMeta: meta, Spec: appsv1.DaemonSetSpec{Selector: selector, Template: pod, UpdateStrategy: strategy}}, metav1.CreateOptions{})
	must(r.t, err)
}

// budget covers the apps, and is in force on return. Their pods must be Ready.
func (r *rig) budget(minAvailable int32, apps ...string) {
	budgets := r.Client.PolicyV1().PodDisruptionBudgets(r.namespace)
	_, err := budgets.Create(r.t.Context(), &policyv1.PodDisruptionBudget{ObjectMeta: metav1.ObjectMeta{Name: apps[0]}, Spec: policyv1.PodDisruptionBudgetSpec{
		MinAvailable: new(intstr.FromInt32(minAvailable)),
		Selector:     &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{{Key: "app", Operator: metav1.LabelSelectorOpIn, Values: apps}}},
	}}, metav1.CreateOptions{})
	must(r.t, err)
	eventually(r.t, "the budget", func() bool {
		budget, err := budgets.Get(r.t.Context(), apps[0], metav1.GetOptions{})
		return err == nil && budget.Status.CurrentHealthy >= minAvailable
	})
}

// ready returns the Ready pods.
func (r *rig) ready() (refs []issuer.PodRef) {
	list, err := r.Client.CoreV1().Pods(r.namespace).List(r.t.Context(), metav1.ListOptions{})
	must(r.t, err)
	for _, pod := range list.Items {
		if kube.IsReady(&pod) && pod.DeletionTimestamp == nil {
			refs = append(refs, issuer.PodRef{Namespace: pod.Namespace, Name: pod.Name, UID: string(pod.UID)})
		}
	}
	return refs
}

func (r *rig) awaitReady(n int) []issuer.PodRef {
	eventually(r.t, "the pods", func() bool { return len(r.ready()) == n })
	return r.ready()
}
