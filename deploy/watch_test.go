package deploy_test

import (
	"crypto/sha256"
	"fmt"
	"os"
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	"sigs.k8s.io/yaml"
)

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

// kOps hashes a manifest without the white space around it, and applies it only if that hash is new to the cluster.
func TestTheIndexHasTheManifestsHash(t *testing.T) {
	var index struct {
		Kind     string
		Metadata struct{ Name string }
		Spec     struct {
			Addons []struct{ Name, Manifest, ManifestHash string }
		}
	}
	// With an apiVersion, kOps would take the index itself for a manifest.
	if err := yaml.UnmarshalStrict([]byte(read(t, "addon.yaml")), &index); err != nil || index.Kind != "Addons" || len(index.Spec.Addons) != 1 {
		t.Fatalf("%+v, %v", index, err)
	}
	addon := index.Spec.Addons[0]
	if want := fmt.Sprintf("%x", sha256.Sum256([]byte(strings.TrimSpace(read(t, addon.Manifest))))); addon.ManifestHash != want {
		t.Errorf("set the manifestHash in addon.yaml to %s", want)
	}
}

// kOps' validation counts the pods of the system priority classes, and its channels fail on an object that can't
// be changed, as a Job can't, or that is unready. A drain waits for budgets, and our roll asks before it erases a volume.
func TestNothingOfTheWatchCanHoldUpARoll(t *testing.T) {
	cronJobs := 0
	for document := range strings.SplitSeq(read(t, "watch.yaml"), "\n---\n") {
		var object batchv1.CronJob
		if err := yaml.Unmarshal([]byte(document), &object); err != nil {
			t.Fatal(err)
		}
		switch object.Kind {
		case "Namespace", "ServiceAccount", "ConfigMap", "ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding":
		case "CronJob":
			cronJobs++
			pod := object.Spec.JobTemplate.Spec.Template
			if spec := pod.Spec; spec.PriorityClassName != "" || len(spec.Tolerations)+len(spec.Volumes)+len(spec.Containers[0].Env) > 0 {
				t.Errorf("the pod has a priority class, a toleration, a volume or a variable: %+v", spec)
			}
			if pod.Labels["app.kubernetes.io/name"] != "issuer-migrate" {
				t.Errorf("the drop's gate won't know the pod by the labels %v", pod.Labels)
			}
		default:
			t.Errorf("watch.yaml has a %s", object.Kind)
		}
	}
	if cronJobs != 1 {
		t.Errorf("watch.yaml has %d CronJobs", cronJobs)
	}
}
