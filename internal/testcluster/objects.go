package testcluster

import (
	"bytes"
	"cmp"
	"encoding/json"
	"net/http"
	"path"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/kubernetes"
)

// roleWorker is the label that kops-controller gives a worker.
const roleWorker = "node-role.kubernetes.io/node"

// Node returns a Ready Linux worker at 127.0.0.1, not yet created.
func Node(name string) *corev1.Node {
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{corev1.LabelOSStable: "linux", corev1.LabelHostname: name, roleWorker: ""}},
		Status: corev1.NodeStatus{
			Addresses:  []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: "127.0.0.1"}},
			Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
			NodeInfo:   corev1.NodeSystemInfo{OperatingSystem: "linux"},
		},
	}
}

// AddNode creates Node(name).
func (c *Cluster) AddNode(t testing.TB, name string) *corev1.Node {
	t.Helper()
	node, err := c.Client.CoreV1().Nodes().Create(t.Context(), Node(name), metav1.CreateOptions{})
	must(t, err)
	return node
}

// Backdate makes a Node, a pod or a ServiceAccount older by rewriting it in etcd, as no API server
// lets a client set a creation time.
func (c *Cluster) Backdate(t testing.TB, object metav1.Object, age time.Duration) {
	t.Helper()
	resource, folder := "pods", "pods"
	switch object.(type) {
	case *corev1.Node:
		resource, folder = "nodes", "minions"
	case *corev1.ServiceAccount:
		resource, folder = "serviceaccounts", "serviceaccounts"
	}
	data, err := c.Client.CoreV1().RESTClient().Get().NamespaceIfScoped(object.GetNamespace(), object.GetNamespace() != "").
		Resource(resource).Name(object.GetName()).SetHeader("Accept", "application/json").DoRaw(t.Context())
	must(t, err)
	var stored unstructured.Unstructured
	must(t, stored.UnmarshalJSON(data))
	stored.SetCreationTimestamp(metav1.NewTime(time.Now().Add(-age)))
	stored.SetResourceVersion("")
	value, err := stored.MarshalJSON()
	must(t, err)
	put, err := json.Marshal(map[string][]byte{"key": []byte(path.Join("/registry", folder, object.GetNamespace(), object.GetName())), "value": value})
	must(t, err)
	response, err := http.Post(c.Etcd+"/v3/kv/put", "application/json", bytes.NewReader(put))
	must(t, err)
	must(t, response.Body.Close())
	if response.StatusCode != http.StatusOK {
		t.Fatalf("etcd answered %s", response.Status)
	}
}

// AddAccount creates a ServiceAccount and its namespace, where they don't exist.
func (c *Cluster) AddAccount(t testing.TB, namespace, name string) {
	t.Helper()
	_, err := c.Client.CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}}, metav1.CreateOptions{})
	if !apierrors.IsAlreadyExists(err) {
		must(t, err)
	}
	_, err = c.Client.CoreV1().ServiceAccounts(namespace).Create(t.Context(), &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
	if !apierrors.IsAlreadyExists(err) {
		must(t, err)
	}
}

// Pod returns a pod, not yet created, with one container "main" and the token
// volume that admission would give it. Its account is "default".
func Pod(namespace, name, node string) *corev1.Pod {
	const volume = "kube-api-access-test"
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name},
		Spec: corev1.PodSpec{
			NodeName:           node,
			ServiceAccountName: "default",
			Containers: []corev1.Container{{
				Name:         "main",
				Image:        "none",
				VolumeMounts: []corev1.VolumeMount{{Name: volume, MountPath: "/var/run/secrets/kubernetes.io/serviceaccount", ReadOnly: true}},
			}},
			Volumes: []corev1.Volume{{Name: volume, VolumeSource: corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{
				Sources: []corev1.VolumeProjection{{ServiceAccountToken: &corev1.ServiceAccountTokenProjection{Path: "token", ExpirationSeconds: new(int64(3607))}}},
			}}}},
		},
	}
}

// AddPod creates a pod, with its namespace and ServiceAccount, and gives it its
// status. A status with no phase is filled in as Running and Ready.
func (c *Cluster) AddPod(t testing.TB, pod *corev1.Pod) *corev1.Pod {
	t.Helper()
	c.AddAccount(t, pod.Namespace, cmp.Or(pod.Spec.ServiceAccountName, "default"))
	return createPod(t, c.Client, pod)
}

func createPod(t testing.TB, client kubernetes.Interface, pod *corev1.Pod) *corev1.Pod {
	t.Helper()
	pods := client.CoreV1().Pods(pod.Namespace)
	created, err := pods.Create(t.Context(), pod, metav1.CreateOptions{})
	must(t, err)
	class := created.Status.QOSClass
	created.Status = *pod.Status.DeepCopy()
	created.Status.QOSClass = class
	if created.Status.Phase == "" {
		MarkReady(created)
	}
	created, err = pods.UpdateStatus(t.Context(), created, metav1.UpdateOptions{})
	must(t, err)
	return created
}

// MarkReady fills in the status of a pod whose containers have all just started.
func MarkReady(pod *corev1.Pod) {
	now := metav1.Now()
	pod.Status.Phase = corev1.PodRunning
	pod.Status.StartTime = &now
	pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue, LastTransitionTime: now}}
	pod.Status.ContainerStatuses = nil
	for _, container := range pod.Spec.Containers {
		pod.Status.ContainerStatuses = append(pod.Status.ContainerStatuses, corev1.ContainerStatus{
			Name:  container.Name,
			Ready: true,
			State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: now}},
		})
	}
}
