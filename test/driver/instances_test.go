package driver

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/wait"

	"issuer-migrate/internal/kops"
	"issuer-migrate/internal/testcluster"
	"issuer-migrate/pkg/issuer"
)

// live is a cluster that kops made, with a real API server to hold its Nodes and pods.
type live struct {
	*testcluster.Cluster
	kops *kops.CLI
	spec kops.Spec
	aws  aws.Config
}

func startLive(t *testing.T, edits ...string) live {
	cluster := testcluster.Start(t)
	cluster.StartControllers(t, "disruption")
	config := create(t, edits...)
	// kops looks for a context with the cluster's name.
	kubeconfig := cluster.Kubeconfig(t)
	renamed := strings.ReplaceAll(string(must(os.ReadFile(kubeconfig))), ": test.example.com", ": "+name)
	if err := os.WriteFile(kubeconfig, []byte(renamed), 0o600); err != nil {
		t.Fatal(err)
	}
	k := &kops.CLI{
		Path: "kops", Name: name, Kubeconfig: kubeconfig, Client: cluster.Client,
		RollArgs: []string{"--use-kubeconfig", "--post-drain-delay=0s", "--control-plane-interval=0s"},
	}
	return live{cluster, k, must(k.Spec(t.Context())), config}
}

// controlPlane returns the ID of the control plane's one instance.
func (l live) controlPlane(t *testing.T) string {
	t.Helper()
	all := must(l.kops.Instances(t.Context())).Instances
	i := slices.IndexFunc(all, func(in kops.Instance) bool { return in.CloudGroup == "cp.masters."+name })
	if i < 0 {
		t.Fatalf("no control plane among %+v", all)
	}
	return all[i].ID
}

// register gives an instance a Node, which unlike most on AWS is not named after it.
func (l live) register(t *testing.T, id string) string {
	node := testcluster.Node("node-of-" + id)
	node.Spec.ProviderID = "aws:///us-east-1a/" + id
	return must(l.Client.CoreV1().Nodes().Create(t.Context(), node, metav1.CreateOptions{})).Name
}

// addBehindBudget adds a lone replica whose budget allows no eviction.
func (l live) addBehindBudget(t *testing.T, app, node string, ready bool) {
	t.Helper()
	pod := testcluster.Pod("apps", app, node)
	pod.Labels = map[string]string{"app": app}
	if !ready {
		pod.Status.Phase = corev1.PodRunning
	}
	l.AddPod(t, pod)
	budgets := l.Client.PolicyV1().PodDisruptionBudgets("apps")
	must(budgets.Create(t.Context(), &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Name: app},
		Spec:       policyv1.PodDisruptionBudgetSpec{MinAvailable: new(intstr.FromInt32(1)), Selector: &metav1.LabelSelector{MatchLabels: pod.Labels}},
	}, metav1.CreateOptions{}))
	if err := wait.PollUntilContextTimeout(t.Context(), 100*time.Millisecond, 2*time.Minute, true, func(ctx context.Context) (bool, error) {
		budget, err := budgets.Get(ctx, app, metav1.GetOptions{})
		return err == nil && budget.Status.ExpectedPods == 1, err
	}); err != nil {
		t.Fatal(err)
	}
}

func TestInstancesWithRealKops(t *testing.T) {
	l := startLive(t)
	id := l.controlPlane(t)

	t.Run("an API server of another cluster is found out", func(t *testing.T) {
		if check := kops.CheckAPI(l.kops.Instances(t.Context())); check.Result != issuer.Fail || !strings.Contains(check.Message, "another cluster") {
			t.Errorf("got %+v", check)
		}
	})
	node := l.register(t, id)

	t.Run("an API that is out of kops' reach is found out", func(t *testing.T) {
		k := *l.kops
		k.RollArgs = nil // kops calls the cluster's own name, which the test's proxy refuses
		if check := kops.CheckAPI(k.Instances(t.Context())); check.Result != issuer.Fail || !strings.Contains(check.Message, "can't reach the API") {
			t.Errorf("got %+v", check)
		}
	})

	t.Run("the group of a Node without the label", func(t *testing.T) {
		listing, err := l.kops.Instances(t.Context())
		servers := []issuer.Server{{ID: "1", Node: node}}
		new(kops.Groups).Learn(listing, l.spec.Cluster, servers)
		if check := kops.CheckAPI(listing, err); check.Result != issuer.Pass || servers[0].Group != "cp" {
			t.Errorf("group %q, %+v", servers[0].Group, check)
		}
	})

	t.Run("the roll of all servers selects no workers", func(t *testing.T) {
		t.Setenv("KUBECONFIG", l.kops.Kubeconfig)
		preview := plainKops(t, "", slices.DeleteFunc(l.kops.RollServersArgs(), func(arg string) bool { return arg == "--yes" })...)
		if !strings.Contains(preview, "\ncp\t") || strings.Contains(preview, "\nnodes\t") {
			t.Errorf("kops would roll:\n%s", preview)
		}
	})

	t.Run("a validation that fails stops a roll, with kOps' reason", func(t *testing.T) {
		must(l.Client.CoreV1().Nodes().Patch(t.Context(), node, types.MergePatchType,
			[]byte(`{"metadata": {"annotations": {"kops.k8s.io/needs-update": ""}}}`), metav1.PatchOptions{}))
		want := []kops.Unrolled{{Group: "cp", Name: node}}
		if got := must(l.kops.Instances(t.Context())).Unrolled(l.spec.Cluster, nil, nil); !slices.Equal(got, want) {
			t.Errorf("unrolled are %+v", got)
		}
		k := *l.kops
		k.RollArgs = append(slices.Clone(k.RollArgs), "--validation-timeout=1ns")
		if replaced, err := k.RollGroup(t.Context(), "cp"); replaced || !errors.Is(err, kops.ErrNotValidated) || strings.Contains(err.Error(), "Error:") {
			t.Errorf("got %t, %v", replaced, err)
		}
	})

	l.addBehindBudget(t, "unready", node, false)
	l.addBehindBudget(t, "ready", node, true)

	t.Run("a repair leaves a ready pod to its budget, and says so", func(t *testing.T) {
		k := *l.kops
		k.RollArgs = append(slices.Clone(k.RollArgs), "--drain-timeout=12s")
		if _, err := k.DeleteInstanceToRepair(t.Context(), node); err == nil || !strings.Contains(err.Error(), "apps/ready (ready, and its eviction is refused)") {
			t.Errorf("got %v", err)
		}
		if l.controlPlane(t) != id {
			t.Error("the instance was terminated")
		}
	})

	t.Run("a repair gets past an unready pod behind its budget, and one that can't terminate", func(t *testing.T) {
		// With no kubelet the pod stays Terminating, as it does when the CNI can't take its network down.
		if err := l.Client.CoreV1().Pods("apps").Delete(t.Context(), "ready", *metav1.NewDeleteOptions(1)); err != nil {
			t.Fatal(err)
		}
		k, said := *l.kops, ""
		k.Progress = func(line string) { said += line + "\n" }
		if found, err := k.DeleteInstanceToRepair(t.Context(), node); err != nil || !found || l.controlPlane(t) == id {
			t.Fatalf("the instance is still there: %t, %v", found, err)
		}
		for _, want := range []string{"disruption budget", "apps/unready (unready", "apps/ready (still terminating"} {
			if !strings.Contains(said, want) {
				t.Errorf("%q is not in:\n%s", want, said)
			}
		}
		if found, err := k.DeleteInstanceToRepair(t.Context(), node); found || err != nil {
			t.Errorf("a second time: %t, %v", found, err)
		}
	})

	t.Run("a repair takes an instance whose Node has no provider ID", func(t *testing.T) {
		id := l.AddNode(t, l.controlPlane(t)).Name
		if found, err := l.kops.DeleteInstanceToRepair(t.Context(), id); err != nil || !found || l.controlPlane(t) == id {
			t.Errorf("the instance is still there: %t, %v", found, err)
		}
	})
}
