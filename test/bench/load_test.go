package bench

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/yaml"

	"issuer-migrate/internal/testcluster"
)

// The shape of the cluster.
const (
	podsPerNode      = 30
	podsPerSecret    = 3
	podsPerWorkload  = 10
	podsPerNamespace = 100
	// One in so many Secrets, Deployments and custom resources has a token, and one in ten Helm releases.
	objectsPerToken = 100
)

// loader fills a cluster. Each model object goes through the API server once,
// to get its defaults and managedFields. Copies go straight into etcd, which
// takes a small part of the time that creating them would.
type loader struct {
	cluster *testcluster.Cluster
	pod     *corev1.Pod
	node    *corev1.Node
	secret  *corev1.Secret
	encoder runtime.Encoder
	batch   []any
	workloadModels
	pods int
	// pasted counts by kind the holders of a pasted token.
	pasted map[string]int
}

func newLoader(b *testing.B, cluster *testcluster.Cluster) *loader {
	b.Helper()
	ctx, api := b.Context(), cluster.Client.CoreV1()
	stored := schema.GroupVersions{corev1.SchemeGroupVersion, appsv1.SchemeGroupVersion}
	l := &loader{cluster: cluster, pasted: map[string]int{}, encoder: scheme.Codecs.EncoderForVersion(protobuf.NewSerializer(scheme.Scheme, scheme.Scheme), stored)}
	create, update := metav1.CreateOptions{FieldManager: "kube-controller-manager"}, metav1.UpdateOptions{FieldManager: "kubelet"}

	pod := model[corev1.Pod](b, "pod.yaml")
	created, err := api.Pods(pod.Namespace).Create(ctx, pod, create)
	must(b, err)
	created.Status = pod.Status
	l.pod, err = api.Pods(pod.Namespace).UpdateStatus(ctx, created, update)
	must(b, err)
	must(b, api.Pods(pod.Namespace).Delete(ctx, pod.Name, *metav1.NewDeleteOptions(0)))

	node := testcluster.Node("model")
	for i := range 50 { // as many as kubelet reports
		image := fmt.Sprintf("images.example.com/team/service-%d", i)
		node.Status.Images = append(node.Status.Images, corev1.ContainerImage{Names: []string{fmt.Sprintf("%s@sha256:%064d", image, i), image + ":1.2.3"}})
	}
	l.node, err = api.Nodes().Create(ctx, node, create)
	must(b, err)

	l.secret, err = api.Secrets(pod.Namespace).Create(ctx, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: "model"},
		Data:       map[string][]byte{"ca.crt": cluster.CA, "tls.crt": cluster.Config.CertData, "tls.key": cluster.Config.KeyData},
	}, create)
	must(b, err)
	l.workloadModels = newWorkloadModels(b, cluster, pod)
	return l
}

func model[T any](b *testing.B, name string) *T {
	b.Helper()
	text, err := os.ReadFile(path.Join("testdata", name))
	must(b, err)
	object := new(T)
	must(b, yaml.UnmarshalStrict(text, object))
	return object
}

func (l *loader) growTo(b *testing.B, pods int) {
	b.Helper()
	for ; l.pods < pods; l.pods++ {
		l.add(b, l.pods)
	}
	l.flush(b)
	// Wait until the last pod is in the server's cache.
	must(b, wait.PollUntilContextTimeout(b.Context(), time.Second, 20*time.Minute, true, func(ctx context.Context) (bool, error) {
		list, err := l.cluster.Client.CoreV1().Pods(l.pod.Namespace).List(ctx, metav1.ListOptions{ResourceVersion: "0", FieldSelector: "metadata.name=" + l.pod.Name})
		return err == nil && len(list.Items) == 1, nil
	}))
}

// add writes pod number i, and whatever else is due with it.
func (l *loader) add(b *testing.B, i int) {
	namespace := fmt.Sprint("team-", i/podsPerNamespace)
	workload := fmt.Sprint("service-", i/podsPerWorkload)
	meta := func(namespace, name string) metav1.ObjectMeta {
		return metav1.ObjectMeta{Namespace: namespace, Name: name, CreationTimestamp: l.pod.CreationTimestamp}
	}
	if i%podsPerNamespace == 0 {
		l.put(b, "namespaces", &corev1.Namespace{ObjectMeta: meta("", namespace)})
		l.addRelease(b, namespace, i/podsPerNamespace%10 == 0)
	}
	if i%podsPerWorkload == 0 {
		l.put(b, "serviceaccounts", &corev1.ServiceAccount{ObjectMeta: meta(namespace, workload)})
		l.addWorkload(b, namespace, workload, i/podsPerWorkload%objectsPerToken == 0)
	}
	if i%podsPerNode == 0 {
		l.node.Name = fmt.Sprintf("i-%017x", i/podsPerNode)
		l.put(b, "minions", l.node)
	}
	if i%podsPerSecret == 0 {
		l.secret.Namespace, l.secret.Name = namespace, fmt.Sprint("secret-", i)
		delete(l.secret.Data, "token")
		if i%(podsPerSecret*objectsPerToken) == 0 {
			l.secret.Data["token"] = []byte(l.paste(b, "Secret"))
		}
		l.put(b, "secrets", l.secret)
	}
	replicaSet := workload + "-" + l.pod.Labels["pod-template-hash"]
	l.pod.Namespace, l.pod.Name, l.pod.OwnerReferences[0].Name = namespace, fmt.Sprintf("%s-%05x", replicaSet, i), replicaSet
	l.pod.Spec.NodeName, l.pod.Spec.ServiceAccountName, l.pod.Spec.DeprecatedServiceAccount = l.node.Name, workload, workload
	l.put(b, "pods", l.pod)
}

// paste returns a token, and counts the holder that gets it.
func (l *loader) paste(b *testing.B, kind string) string {
	l.pasted[kind]++
	return l.cluster.Sign(b, map[string]any{"iss": testcluster.Old, "sub": "system:serviceaccount:default:default"})
}

type object interface {
	runtime.Object
	metav1.Object
}

func (l *loader) put(b *testing.B, resource string, o object) {
	o.SetUID(uuid.NewUUID())
	o.SetResourceVersion("")
	encoder := l.encoder
	if _, custom := o.(*unstructured.Unstructured); custom {
		encoder = unstructured.UnstructuredJSONScheme
	}
	value, err := runtime.Encode(encoder, o)
	must(b, err)
	key := path.Join("/registry", resource, o.GetNamespace(), o.GetName())
	if l.batch = append(l.batch, map[string]any{"request_put": map[string][]byte{"key": []byte(key), "value": value}}); len(l.batch) == 100 {
		l.flush(b)
	}
}

// flush sends one transaction through etcd's JSON gateway.
func (l *loader) flush(b *testing.B) {
	body, err := json.Marshal(map[string]any{"success": l.batch})
	must(b, err)
	l.batch = nil
	request, err := http.NewRequestWithContext(b.Context(), http.MethodPost, l.cluster.Etcd+"/v3/kv/txn", bytes.NewReader(body))
	must(b, err)
	response, err := http.DefaultClient.Do(request)
	must(b, err)
	answer, err := io.ReadAll(response.Body)
	must(b, err)
	must(b, response.Body.Close())
	if response.StatusCode != http.StatusOK {
		b.Fatalf("etcd answered %s: %s", response.Status, answer)
	}
}
