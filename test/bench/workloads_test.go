package bench

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"
	"sigs.k8s.io/yaml"

	"issuer-migrate/internal/testcluster"
)

// Each workload has a Deployment, so many ReplicaSets, a ConfigMap and a custom
// resource. Each namespace has a Helm release with so many revisions.
const revisions = 3

// emptyKinds is how many more kinds of custom resource there are, as operators bring them.
const emptyKinds = 30

type workloadModels struct {
	deployment *appsv1.Deployment
	replicaSet *appsv1.ReplicaSet
	monitor    *unstructured.Unstructured
	// manifest is a Deployment in YAML.
	manifest []byte
}

func newWorkloadModels(b *testing.B, cluster *testcluster.Cluster, pod *corev1.Pod) (m workloadModels) {
	b.Helper()
	ctx, apps, create := b.Context(), cluster.Client.AppsV1(), metav1.CreateOptions{FieldManager: "helm"}
	meta, selector := metav1.ObjectMeta{Name: "model", Labels: pod.Labels}, &metav1.LabelSelector{MatchLabels: pod.Labels}
	template := corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: pod.Labels}, Spec: *pod.Spec.DeepCopy()}
	// Admission adds the token's volume to the pod alone.
	template.Spec.Volumes, template.Spec.Containers[0].VolumeMounts = template.Spec.Volumes[:1], template.Spec.Containers[0].VolumeMounts[:1]
	deployment := &appsv1.Deployment{ObjectMeta: meta, Spec: appsv1.DeploymentSpec{Selector: selector, Template: template}}
	var err error
	m.manifest, err = yaml.Marshal(deployment)
	must(b, err)
	m.deployment, err = apps.Deployments(pod.Namespace).Create(ctx, deployment, create)
	must(b, err)
	meta.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(m.deployment, appsv1.SchemeGroupVersion.WithKind("Deployment"))}
	m.replicaSet, err = apps.ReplicaSets(pod.Namespace).Create(ctx, &appsv1.ReplicaSet{ObjectMeta: meta, Spec: appsv1.ReplicaSetSpec{Selector: selector, Template: template}}, create)
	must(b, err)

	client := dynamic.NewForConfigOrDie(cluster.Config)
	definitions := client.Resource(schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"})
	for i := range emptyKinds + 1 {
		group := "example.com"
		if i > 0 {
			group = fmt.Sprintf("operator-%d.example.com", i)
		}
		definition := model[unstructured.Unstructured](b, "definition.yaml")
		definition.SetName("monitors." + group)
		must(b, unstructured.SetNestedField(definition.Object, group, "spec", "group"))
		_, err = definitions.Create(ctx, definition, create)
		must(b, err)
	}
	monitors := client.Resource(schema.GroupVersionResource{Group: "example.com", Version: "v1", Resource: "monitors"}).Namespace(pod.Namespace)
	must(b, wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, time.Minute, true, func(ctx context.Context) (bool, error) {
		if m.monitor, err = monitors.Create(ctx, model[unstructured.Unstructured](b, "monitor.yaml"), create); apierrors.IsNotFound(err) {
			return false, nil
		}
		return true, err
	}))
	return m
}

func (l *loader) addWorkload(b *testing.B, namespace, name string, withToken bool) {
	deployment, monitor := l.deployment.DeepCopy(), l.monitor.DeepCopy()
	if withToken {
		deployment.Spec.Template.Spec.Containers[0].Env[0].Value = l.paste(b, "Deployment")
		must(b, unstructured.SetNestedField(monitor.Object, l.paste(b, "Monitor.example.com"), "spec", "bearerToken"))
	}
	configMap := &corev1.ConfigMap{Data: map[string]string{"config.yaml": string(l.manifest)}}
	for resource, o := range map[string]object{"deployments": deployment, "example.com/monitors": monitor, "configmaps": configMap} {
		o.SetNamespace(namespace)
		o.SetName(name)
		l.put(b, resource, o)
	}
	for revision := range revisions {
		l.replicaSet.Namespace, l.replicaSet.Name, l.replicaSet.OwnerReferences[0].Name = namespace, fmt.Sprint(name, "-", revision), name
		if *l.replicaSet.Spec.Replicas = 0; revision == 0 {
			*l.replicaSet.Spec.Replicas = podsPerWorkload
		}
		l.put(b, "replicasets", l.replicaSet)
	}
}

// addRelease writes a release of some 100 kB, whose chart has a template for each of its manifests.
func (l *loader) addRelease(b *testing.B, namespace string, withToken bool) {
	const manifests = 40
	values := map[string]string{}
	if withToken {
		values["token"] = l.paste(b, "HelmRelease")
	}
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	manifest := strings.Repeat(string(l.manifest)+"---\n", manifests)
	must(b, json.NewEncoder(w).Encode(map[string]any{"config": values, "manifest": manifest, "chart": map[string][]byte{"templates": []byte(manifest)}}))
	must(b, w.Close())
	for revision := 1; revision <= revisions; revision++ {
		labels := map[string]string{"owner": "helm", "name": "services", "version": strconv.Itoa(revision), "status": "superseded"}
		if revision == revisions {
			labels["status"] = "deployed"
		}
		l.put(b, "secrets", &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "sh.helm.release.v1.services.v" + labels["version"], Labels: labels},
			Type:       "helm.sh/release.v1", Data: map[string][]byte{"release": base64.StdEncoding.AppendEncode(nil, packed.Bytes())},
		})
	}
}
