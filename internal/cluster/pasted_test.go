package cluster

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"
	"sigs.k8s.io/yaml"

	"issuer-migrate/internal/check"
	"issuer-migrate/internal/testcluster"
	"issuer-migrate/pkg/issuer"
)

// createAll creates the objects of a YAML stream. It waits for the kinds that the stream itself defines.
func createAll(t *testing.T, c *testcluster.Cluster, stream string) {
	t.Helper()
	client := dynamic.NewForConfigOrDie(c.Config)
	for document := range strings.SplitSeq(stream, "\n---\n") {
		var object unstructured.Unstructured
		if err := yaml.Unmarshal([]byte(document), &object.Object); err != nil {
			t.Fatalf("%v in\n%s", err, document)
		}
		resource, _ := meta.UnsafeGuessKindToResource(object.GroupVersionKind())
		eventually(t, object.GetKind()+" "+object.GetName(), func(ctx context.Context) (bool, error) {
			_, err := client.Resource(resource).Namespace(object.GetNamespace()).Create(ctx, &object, metav1.CreateOptions{})
			if apierrors.IsNotFound(err) {
				return false, nil
			}
			return true, err
		})
	}
}

func eventually(t *testing.T, what string, done wait.ConditionWithContextFunc) {
	t.Helper()
	if err := wait.PollUntilContextTimeout(t.Context(), 100*time.Millisecond, time.Minute, true, done); err != nil {
		t.Fatalf("%s: %v", what, err)
	}
}

// helmRevision stores a release as Helm does: its JSON, gzipped, in base64.
func helmRevision(t *testing.T, kind, name string, revision int, status, release string) string {
	t.Helper()
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	if _, err := w.Write([]byte(release)); errors.Join(err, w.Close()) != nil {
		t.Fatal(err)
	}
	data := "data"
	if kind == "Secret" {
		data = "type: helm.sh/release.v1\nstringData"
	}
	return fmt.Sprintf(`
---
apiVersion: v1
kind: %s
metadata: {namespace: shop, name: sh.helm.release.v1.%s.v%d, labels: {owner: helm, name: %[2]s, version: "%[3]d", status: %s}}
%s: {release: %s}`, kind, name, revision, status, data, base64.StdEncoding.EncodeToString(packed.Bytes()))
}

const pastedObjects = `apiVersion: apps/v1
kind: Deployment
metadata: {namespace: shop, name: web, annotations: {kubectl.kubernetes.io/last-applied-configuration: '{"value":"$TOKEN"}'}}
spec:
  replicas: 2
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec: {containers: [{name: app, image: none, env: [{name: API_TOKEN, value: $TOKEN}]}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {namespace: shop, name: idle}
spec:
  replicas: 0
  selector: {matchLabels: {app: idle}}
  template:
    metadata: {labels: {app: idle}}
    spec: {containers: [{name: app, image: none, args: [--token=$TOKEN]}]}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {namespace: shop, name: db}
spec:
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec:
      initContainers: [{name: setup, image: none, command: [sh, -c, "echo $WRAPPED | base64 -d"]}]
      containers: [{name: app, image: none}]
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {namespace: shop, name: agent}
spec:
  selector: {matchLabels: {app: agent}}
  template:
    metadata: {labels: {app: agent}, annotations: {bearer: $TOKEN}}
    spec: {containers: [{name: app, image: none}]}
---
apiVersion: batch/v1
kind: CronJob
metadata: {namespace: shop, name: nightly}
spec:
  schedule: "@daily"
  suspend: true
  jobTemplate: {spec: {template: {spec: {restartPolicy: Never, containers: [{name: app, image: none, args: [$TOKEN]}]}}}}
---
apiVersion: batch/v1
kind: Job
metadata: {namespace: shop, name: nightly-1, ownerReferences: [{apiVersion: batch/v1, kind: CronJob, name: nightly, uid: u, controller: true}]}
spec: {template: {spec: {restartPolicy: Never, containers: [{name: app, image: none, args: [$TOKEN]}]}}}
---
apiVersion: v1
kind: Pod
metadata: {namespace: shop, name: nightly-1-a, ownerReferences: [{apiVersion: batch/v1, kind: Job, name: nightly-1, uid: u, controller: true}]}
spec: {containers: [{name: app, image: none, args: [$TOKEN]}]}
---
apiVersion: batch/v1
kind: Job
metadata: {namespace: shop, name: once}
spec: {template: {spec: {restartPolicy: Never, containers: [{name: app, image: none, args: [$TOKEN]}]}}}
---
apiVersion: v1
kind: Secret
metadata: {namespace: shop, name: reapplied, annotations: {kubectl.kubernetes.io/last-applied-configuration: '{"data":{"a":"$WRAPPED"}}'}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: nodes.example.com}
spec:
  group: example.com
  scope: Cluster
  names: {plural: nodes, kind: Node}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]
---
apiVersion: example.com/v1
kind: Node
metadata: {name: remote}
spec: {users: [{name: ci, kubeconfig: $WRAPPED}]}
---
apiVersion: example.com/v1
kind: Node
metadata: {name: keyed}
spec:
  ? $TOKEN
  : allowed
---
apiVersion: example.com/v1
kind: Node
metadata: {name: clean}`

func TestPastedTokensAreFoundInEveryPlace(t *testing.T) {
	const ns = "shop"
	c := testcluster.Start(t)
	c.AddAccount(t, ns, "default")
	c.StartControllers(t, "deployment", "replicaset")
	token := c.Sign(t, map[string]any{"iss": testcluster.Old, "sub": "system:serviceaccount:shop:default"})
	wrapped := base64.StdEncoding.EncodeToString([]byte("token: " + token))
	values, manifest := `{"config":{"token":"`+token+`"}}`, `{"manifest":"kind: Secret\ndata:\n  config: `+wrapped+`\n"}`
	createAll(t, c, strings.NewReplacer("$TOKEN", token, "$WRAPPED", wrapped).Replace(pastedObjects)+
		helmRevision(t, "Secret", "current", 1, "superseded", values)+
		helmRevision(t, "Secret", "current", 2, "deployed", values)+
		helmRevision(t, "Secret", "current", 3, "failed", "{}")+
		helmRevision(t, "Secret", "upgraded", 9, "failed", values)+
		helmRevision(t, "Secret", "upgraded", 10, "deployed", "{}")+
		helmRevision(t, "ConfigMap", "rendered", 1, "failed", manifest))

	pods, deployments := c.Client.CoreV1().Pods(ns), c.Client.AppsV1().Deployments(ns)
	bare := func(name string, change func(*corev1.Pod)) *corev1.Pod {
		pod := testcluster.Pod(ns, name, "worker")
		change(pod)
		return c.AddPod(t, pod)
	}
	bare("done", func(p *corev1.Pod) { p.Spec.Containers[0].Args, p.Status.Phase = []string{token}, corev1.PodSucceeded })
	bare("static-worker", func(p *corev1.Pod) {
		p.Spec.Containers[0].Args, p.Annotations = []string{token}, map[string]string{corev1.MirrorPodAnnotationKey: "x"}
	})
	debugged := bare("debugged", func(*corev1.Pod) {})
	debugged.Spec.EphemeralContainers = []corev1.EphemeralContainer{{
		EphemeralContainerCommon: corev1.EphemeralContainerCommon{Name: "debug", Image: "none", Args: []string{token}},
	}}
	if _, err := pods.UpdateEphemeralContainers(t.Context(), debugged.Name, debugged, metav1.UpdateOptions{}); err != nil {
		t.Fatal(err)
	}
	awaitPods := func(with, without int) {
		eventually(t, "the pods of web", func(ctx context.Context) (bool, error) {
			list, err := pods.List(ctx, metav1.ListOptions{LabelSelector: "app=web"})
			all := len(list.Items)
			left := len(slices.DeleteFunc(list.Items, func(p corev1.Pod) bool { return p.Spec.Containers[0].Env == nil }))
			return left == with && all == with+without, err
		})
	}
	awaitPods(2, 0)

	admin, err := New(c.Config, nil)
	if err != nil {
		t.Fatal(err)
	}
	// look returns the holders by KIND/NAME, with the result of their findings.
	var evidence Evidence
	look := func(cluster *Cluster) map[string]string {
		t.Helper()
		search := Search{Outgoing: testcluster.Old, SwitchTime: time.Now().Add(-time.Hour), ScanSecrets: true}
		if evidence, err = cluster.Holders(t.Context(), search); err != nil {
			t.Fatal(err)
		}
		if text, _ := json.Marshal(evidence); bytes.Contains(text, []byte(token[len(token)-40:])) || bytes.Contains(text, []byte(wrapped[len(wrapped)-40:])) {
			t.Error("the evidence has a token in it")
		}
		found := map[string]string{}
		for _, h := range evidence.Holders {
			if h.Kind == "Pod" || h.Kind == "Node" {
				continue
			}
			key := h.Kind + "/" + h.Name
			i := slices.IndexFunc(evidence.Checks, func(c issuer.Check) bool {
				return c.ID == check.HoldersSecrets && c.Subject == strings.TrimPrefix(h.Namespace+"/"+h.Name, "/")
			})
			if i < 0 || found[key] != "" || h.Verdict == issuer.Holds && !strings.Contains(h.Remedy, "after the switch") {
				t.Fatalf("no finding, named twice, or no word on when to mint: %+v", h)
			}
			found[key] = string(evidence.Checks[i].Result) + ": " + h.Evidence
		}
		return found
	}
	found := look(admin)
	want := map[string]string{
		"Deployment/web":          "fail: field spec.template.spec.containers[app].env[API_TOKEN].value has a token of account shop/default that never expires; 2 pods have it, such as web-",
		"Deployment/idle":         "fail: field spec.template.spec.containers[app].args[0] has",
		"StatefulSet/db":          "fail: field spec.template.spec.initContainers[setup].command[2] has",
		"DaemonSet/agent":         "fail: field spec.template.metadata.annotations.bearer has",
		"CronJob/nightly":         "fail: field spec.jobTemplate.spec.template.spec.containers[app].args[0] has a token of account shop/default that never expires; pod nightly-1-a has it",
		"Job/once":                "fail: field spec.template",
		"BarePod/debugged":        "fail: field spec.ephemeralContainers[debug].args[0] has",
		"BarePod/done":            "warn: nothing runs from it",
		"StaticPod/static":        "fail: field spec.containers[main].args[0] of Pod static-worker",
		"Secret/reapplied":        "warn: nothing runs from it",
		"Node.example.com/remote": "fail: field spec.users[ci].kubeconfig has",
		"Node.example.com/keyed":  "fail: field spec.(hidden) has",
		"HelmRelease/current":     "fail: key release of Secret sh.helm.release.v1.current.v2 has",
		"HelmRelease/upgraded":    "warn: nothing runs from it, but key release of Secret sh.helm.release.v1.upgraded.v9",
		"HelmRelease/rendered":    "fail: key release of ConfigMap",
	}
	for key, start := range want {
		if !strings.HasPrefix(found[key], start) {
			t.Errorf("%s:\n got %s\nwant %s", key, found[key], start)
		}
	}
	if len(found) != len(want) {
		t.Errorf("got %d holders, want %d: %q", len(found), len(want), found)
	}
	for _, place := range []string{"pods", "workloads and their history", "Secrets", "ConfigMaps", "the Helm releases in them", "custom resources"} {
		if !slices.Contains(evidence.Searched, place) {
			t.Errorf("%q is not among %q", place, evidence.Searched)
		}
	}

	t.Run("a rollout leaves only history", func(t *testing.T) {
		eventually(t, "the update", func(ctx context.Context) (bool, error) {
			web, err := deployments.Get(ctx, "web", metav1.GetOptions{})
			if err != nil {
				return false, err
			}
			web.Spec.Template.Spec.Containers[0].Env, web.Annotations = nil, nil
			web.Spec.Strategy = appsv1.DeploymentStrategy{Type: appsv1.RecreateDeploymentStrategyType}
			_, err = deployments.Update(ctx, web, metav1.UpdateOptions{})
			return err == nil, nil
		})
		awaitPods(0, 2)
		if got := look(admin)["Deployment/web"]; !strings.HasPrefix(got, "warn: ") || !strings.Contains(got, "of ReplicaSet web-") {
			t.Error(got)
		}
	})

	t.Run("what can't be searched is unknown", func(t *testing.T) {
		createAll(t, c, `apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: narrow}
rules:
- {verbs: [list], apiGroups: ["", apps, rbac.authorization.k8s.io, apiextensions.k8s.io, policy], resources: ["*"]}
- {verbs: [list], apiGroups: [batch], resources: [jobs]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: narrow}
roleRef: {kind: ClusterRole, name: narrow}
subjects: [{kind: User, name: narrow}]`+helmRevision(t, "Secret", "bomb", 1, "deployed", strings.Repeat(" ", 65<<20)))
		narrow, err := New(c.User(t, "narrow"), nil)
		if err != nil {
			t.Fatal(err)
		}
		look(narrow)
		var unknown []string
		for _, c := range evidence.Checks {
			if c.ID == check.HoldersSecrets && (c.Result == issuer.Unknown || c.Result == issuer.Pass) {
				unknown = append(unknown, c.Subject)
			}
		}
		if want := []string{"cronjobs", "custom-resources", "shop/sh.helm.release.v1.bomb.v1"}; !slices.Equal(unknown, want) {
			t.Errorf("unknown: got %q, want %q", unknown, want)
		}
		for _, place := range []string{"workloads and their history", "CronJobs", "Secrets", "the Helm releases in them", "custom resources"} {
			if slices.Contains(evidence.Searched, place) {
				t.Errorf("%q is among %q", place, evidence.Searched)
			}
		}
	})
}
