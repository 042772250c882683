package refresh_test

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/kubernetes"

	"issuer-migrate/internal/kube"
	"issuer-migrate/internal/sleep"
	"issuer-migrate/internal/testcluster"
	"issuer-migrate/pkg/issuer"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t testing.TB, what string, done func() bool) {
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
	t         testing.TB
	namespace string
	// client is what runs are given.
	client kubernetes.Interface

	mu sync.Mutex
	// broken has the apps whose new pods can't pull their image.
	broken map[string]bool
	// unready has the apps whose new pods run, but never pass their readiness probe.
	unready map[string]bool
	// dead has the nodes whose kubelet does nothing.
	dead map[string]bool
	// startup is how long a pod takes to get Ready, from when it is first seen on its node.
	startup time.Duration
	started map[types.UID]time.Time
	// stopped has the apps of the pods that were stopped, in order, and lowest the fewest Ready pods that each had since.
	stopped []string
	lowest  map[string]int
}

func newRig(t testing.TB, c *testcluster.Cluster, namespace string) *rig {
	r := &rig{
		Cluster: c, t: t, namespace: namespace, client: c.Client,
		broken: map[string]bool{}, unready: map[string]bool{}, dead: map[string]bool{}, started: map[types.UID]time.Time{}, lowest: map[string]int{},
	}
	c.AddAccount(t, namespace, "default")
	var group sync.WaitGroup
	group.Go(func() {
		for ctx := t.Context(); sleep.For(ctx, 150*time.Millisecond) == nil; {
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
		if r.started[pod.UID].IsZero() && pod.Spec.NodeName != "" {
			r.started[pod.UID] = time.Now()
		}
		switch {
		case r.dead[pod.Spec.NodeName]:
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
		case r.unready[app] && pod.Status.Phase == corev1.PodRunning:
		case r.unready[app]:
			testcluster.MarkReady(pod)
			pod.Status.Conditions, pod.Status.ContainerStatuses[0].Ready = nil, false
			_, _ = pods.UpdateStatus(ctx, pod, metav1.UpdateOptions{})
		case time.Since(r.started[pod.UID]) >= r.startup:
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

// change alters how the rig behaves.
func (r *rig) change(alter func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	alter()
}

func (r *rig) breakApp(app string) {
	r.change(func() { r.broken[app] = true })
}

func (r *rig) history() (stopped []string, lowest map[string]int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.stopped, maps.Clone(r.lowest)
}

// edit changes the template of a workload that is being made.
type edit func(*corev1.PodSpec)

func template(app string, edits []edit) (metav1.ObjectMeta, *metav1.LabelSelector, corev1.PodTemplateSpec) {
	labels, spec := map[string]string{"app": app}, testcluster.Pod("", "", "").Spec
	for _, edit := range edits {
		edit(&spec)
	}
	return metav1.ObjectMeta{Name: app}, &metav1.LabelSelector{MatchLabels: labels},
		corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: spec}
}

func (r *rig) deployment(app string, replicas int32, edits ...edit) {
	meta, selector, pod := template(app, edits)
	_, err := r.Client.AppsV1().Deployments(r.namespace).Create(r.t.Context(),
		&appsv1.Deployment{ObjectMeta: meta, Spec: appsv1.DeploymentSpec{Replicas: &replicas, Selector: selector, Template: pod}}, metav1.CreateOptions{})
	must(r.t, err)
}

func (r *rig) statefulSet(app string, replicas int32, edits ...edit) {
	meta, selector, pod := template(app, edits)
	_, err := r.Client.AppsV1().StatefulSets(r.namespace).Create(r.t.Context(),
		&appsv1.StatefulSet{ObjectMeta: meta, Spec: appsv1.StatefulSetSpec{Replicas: &replicas, Selector: selector, Template: pod}}, metav1.CreateOptions{})
	must(r.t, err)
}

// daemonSet is OnDelete if maxUnavailable is "". By default it runs on the nodes labelled pool=main.
func (r *rig) daemonSet(app, maxUnavailable string, edits ...edit) {
	meta, selector, pod := template(app, edits)
	if pod.Spec.NodeSelector == nil {
		pod.Spec.NodeSelector = map[string]string{"pool": "main"}
	}
	strategy := appsv1.DaemonSetUpdateStrategy{Type: appsv1.OnDeleteDaemonSetStrategyType}
	if maxUnavailable != "" {
		strategy = appsv1.DaemonSetUpdateStrategy{RollingUpdate: &appsv1.RollingUpdateDaemonSet{MaxUnavailable: new(intstr.Parse(maxUnavailable))}}
	}
	_, err := r.Client.AppsV1().DaemonSets(r.namespace).Create(r.t.Context(),
		&appsv1.DaemonSet{ObjectMeta: meta, Spec: appsv1.DaemonSetSpec{Selector: selector, Template: pod, UpdateStrategy: strategy}}, metav1.CreateOptions{})
	must(r.t, err)
}

// budget covers the apps, and is in force on return.
func (r *rig) budget(minAvailable int32, apps ...string) {
	r.budgetOf(intstr.FromInt32(minAvailable), apps...)
}

func (r *rig) budgetOf(minAvailable intstr.IntOrString, apps ...string) {
	budgets := r.Client.PolicyV1().PodDisruptionBudgets(r.namespace)
	_, err := budgets.Create(r.t.Context(), &policyv1.PodDisruptionBudget{ObjectMeta: metav1.ObjectMeta{Name: apps[0]}, Spec: policyv1.PodDisruptionBudgetSpec{
		MinAvailable: &minAvailable,
		Selector:     &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{{Key: "app", Operator: metav1.LabelSelectorOpIn, Values: apps}}},
	}}, metav1.CreateOptions{})
	must(r.t, err)
	eventually(r.t, "the budget", func() bool {
		budget, err := budgets.Get(r.t.Context(), apps[0], metav1.GetOptions{})
		return err == nil && budget.Status.ExpectedPods > 0 && int(budget.Status.CurrentHealthy) == r.countReady(apps)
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

func (r *rig) countReady(apps []string) int {
	return len(slices.DeleteFunc(r.ready(), func(pod issuer.PodRef) bool {
		return !slices.ContainsFunc(apps, func(app string) bool { return strings.HasPrefix(pod.Name, app+"-") })
	}))
}

// awaitRunning returns the pods once n of them run, Ready or not.
func (r *rig) awaitRunning(n int) (refs []issuer.PodRef) {
	eventually(r.t, "the pods", func() bool {
		list, err := r.Client.CoreV1().Pods(r.namespace).List(r.t.Context(), metav1.ListOptions{FieldSelector: "status.phase=Running"})
		must(r.t, err)
		refs = nil
		for _, pod := range list.Items {
			refs = append(refs, issuer.PodRef{Namespace: pod.Namespace, Name: pod.Name, UID: string(pod.UID)})
		}
		return len(refs) == n
	})
	return refs
}

// addNode adds a node to a pool that has the name of the rig's namespace.
func (r *rig) addNode(name string) {
	node := testcluster.Node(name)
	node.Labels["pool"] = r.namespace
	_, err := r.Client.CoreV1().Nodes().Create(r.t.Context(), node, metav1.CreateOptions{})
	must(r.t, err)
}

// inOwnPool keeps pods to the nodes of addNode.
func (r *rig) inOwnPool(spec *corev1.PodSpec) {
	spec.NodeSelector = map[string]string{"pool": r.namespace}
}

func (r *rig) patchNode(name, patch string) {
	_, err := r.Client.CoreV1().Nodes().Patch(r.t.Context(), name, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	must(r.t, err)
}

// patchApp patches the workload of a resource, such as "daemonsets".
func (r *rig) patchApp(resource, app, patch string) {
	must(r.t, r.Client.AppsV1().RESTClient().Patch(types.MergePatchType).Namespace(r.namespace).Resource(resource).Name(app).Body([]byte(patch)).Do(r.t.Context()).Error())
}

func pinnedTo(node string) edit {
	return func(spec *corev1.PodSpec) {
		spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: nodeNamed(node)}}
	}
}

func nodeNamed(node string) *corev1.NodeSelector {
	return &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
		MatchFields: []corev1.NodeSelectorRequirement{{Key: metav1.ObjectNameField, Operator: corev1.NodeSelectorOpIn, Values: []string{node}}},
	}}}
}

func withVolume(name string, source corev1.VolumeSource) edit {
	return func(spec *corev1.PodSpec) {
		spec.Volumes = append(spec.Volumes, corev1.Volume{Name: name, VolumeSource: source})
	}
}
