package driver

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const apiServerGroup = `apiVersion: kops.k8s.io/v1alpha2
kind: InstanceGroup
metadata: {name: api, labels: {kops.k8s.io/cluster: ` + name + `}}
spec: {role: APIServer, image: ami-1e749f67, machineType: t3.medium, minSize: 2, maxSize: 2, subnets: [a]}
`

func TestARepairTakesAServerOfAGroupOutOfTheLoadBalancer(t *testing.T) {
	// kOps allows an APIServer group only with DNS.
	l, ctx := startLive(t, "api: {dns: {}}", "api: {loadBalancer: {class: Network, type: Public}}"), t.Context()
	t.Setenv("KOPS_FEATURE_FLAGS", os.Getenv("KOPS_FEATURE_FLAGS")+",+APIServerNodes")
	plainKops(t, apiServerGroup, "create", "-f", "-")
	plainKops(t, "", "update", "cluster", "--yes", "--create-kube-config=false")
	listed := func() (ids []string) {
		for _, in := range must(l.kops.Instances(ctx)).Instances {
			if in.CloudGroup == "api.apiservers."+name {
				ids = append(ids, in.ID)
			}
		}
		return ids
	}
	group := listed()
	id, other := group[0], group[1]
	node := l.register(t, id)
	if before := l.targets(t); !slices.Contains(before, id) {
		t.Fatalf("at first the targets are %v", before)
	}

	// The cluster doesn't validate: its other servers have no Node. A budget stops the drain.
	l.addBehindBudget(t, "ready", node, true)
	l.kops.RollArgs = append(l.kops.RollArgs, "--drain-timeout=3s", "--validate-count=1", "--validation-timeout=1ns")
	if _, err := l.kops.DeleteInstanceToRepair(ctx, node); err == nil || !strings.Contains(err.Error(), "apps/ready") {
		t.Fatalf("got %v", err)
	}
	if now := l.targets(t); slices.Contains(now, id) || !slices.Contains(now, other) || !slices.Contains(listed(), id) {
		t.Errorf("during the drain of %s the targets are %v", id, now)
	}

	if err := l.Client.CoreV1().Pods("apps").Delete(ctx, "ready", *metav1.NewDeleteOptions(0)); err != nil {
		t.Fatal(err)
	}
	if found, err := l.kops.DeleteInstanceToRepair(ctx, node); err != nil || !found {
		t.Fatalf("the second time: %t, %v", found, err)
	}
	if now := listed(); len(now) != 2 || slices.Contains(now, id) || !slices.Contains(now, other) {
		t.Errorf("of %v, the group now has %v", group, now)
	}

	// A rolling update can be aimed only at a whole group, so the control plane's way out rests on this.
	t.Run("kops refuses a control-plane group of several instances", func(t *testing.T) {
		output, err := exec.CommandContext(ctx, "kops", "edit", "instancegroup", "cp", "--set", "spec.maxSize=2").CombinedOutput()
		if err == nil || !strings.Contains(string(output), "must have maxSize set to 1") {
			t.Errorf("got %v:\n%s", err, output)
		}
	})
}
