package workloadpatch

import (
	"os"
	"os/exec"
	"reflect"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"issuer-migrate/internal/testcluster"
)

const workloads = `
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: shop}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      serviceAccountName: web
      initContainers: [{name: "123", image: i}]
      containers:
      - {name: app, image: i, env: [{name: AWS_REGION, value: us-west-2}], volumeMounts: [{name: data, mountPath: /data}]}
      volumes: [{name: data, emptyDir: {}}]
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: report, namespace: shop}
spec:
  schedule: "@daily"
  jobTemplate: {spec: {template: {spec: {serviceAccountName: web, restartPolicy: Never, containers: [{name: app, image: i}]}}}}
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: other, namespace: shop}
spec:
  schedule: "@daily"
  jobTemplate: {spec: {template: {spec: {restartPolicy: Never, containers: [{name: app, image: i}]}}}}
`

func TestThePrintedCommandsWorkOnARealAPIServer(t *testing.T) {
	cluster := testcluster.Start(t, testcluster.Options{Issuers: []string{"https://a.example.com"}})
	cluster.AddAccount(t, "shop", "web")
	kubeconfig := cluster.Kubeconfig(t)
	paste := func(command string) {
		t.Helper()
		cmd := exec.CommandContext(t.Context(), "sh", "-c", command)
		cmd.Env = append(os.Environ(), "KUBECONFIG="+kubeconfig, "HOME="+t.TempDir())
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", command, err, out)
		}
	}
	find := func() []Workload {
		t.Helper()
		found, err := Find(t.Context(), cluster.Client, "shop", "web")
		if err != nil || len(found) != 2 {
			t.Fatalf("%+v, %v", found, err)
		}
		return found
	}
	paste("kubectl create -f - <<'END'" + workloads + "END")
	a := Access{Namespace: "shop", Account: "web", Provider: "arn:aws-cn:iam::123456789012:oidc-provider/a.example.com/b", Region: "cn-north-1"}
	patchAll := func() []Workload {
		for _, w := range find() {
			patch, err := a.Patch(w)
			if err != nil {
				t.Fatal(err)
			}
			paste("  " + strings.ReplaceAll(patch, "\n", "\n  ")) // as a terminal shows it
		}
		return find()
	}
	paste(a.Annotate())
	patched := patchAll()
	for _, w := range patched {
		for _, c := range slices.Concat(w.Pod.Containers, w.Pod.InitContainers) {
			region := map[bool]string{true: "us-west-2", false: "cn-north-1"}[w.Name == "web" && c.Name == "app"]
			if !slices.Contains(c.Env, corev1.EnvVar{Name: "AWS_ROLE_ARN", Value: "arn:aws-cn:iam::123456789012:role/shop.web"}) ||
				!slices.Contains(c.Env, corev1.EnvVar{Name: "AWS_REGION", Value: region}) || c.VolumeMounts[0].MountPath != mountPath {
				t.Errorf("%s, container %s: %+v", w.Name, c.Name, c)
			}
		}
	}
	if web := patched[0].Pod; len(web.Volumes) != 2 || len(web.Containers[0].VolumeMounts) != 2 {
		t.Errorf("its own volume is lost: %+v", web)
	}
	if again := patchAll(); !reflect.DeepEqual(again[0].Pod.Volumes, patched[0].Pod.Volumes) || len(again[1].Pod.Containers[0].Env) != 5 {
		t.Errorf("a second patch gives %+v", again)
	}
	if _, err := Find(t.Context(), cluster.Client, "shop", "wbe"); err == nil {
		t.Error("an account that doesn't exist was found")
	}
}
