package driver

import (
	"slices"
	"strings"
	"testing"

	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"issuer-migrate/internal/kops"
)

// defaultShape has no DNS, and three API servers behind a network load balancer.
func defaultShape() []string {
	group := func(group string) string {
		return "\n---\napiVersion: kops.k8s.io/v1alpha2\nkind: InstanceGroup\nmetadata: {name: " + group + ", labels: {kops.k8s.io/cluster: " + name + "}}\n" +
			"spec: {role: Master, image: ami-1e749f67, machineType: t3.medium, minSize: 1, maxSize: 1, subnets: [a]}"
	}
	return []string{
		"api: {dns: {}}", "api: {loadBalancer: {class: Network, type: Public}}",
		"{type: Private}", "{type: None}",
		"  dnsZone: $ZONE\n", "",
		"instanceGroup: cp}", "instanceGroup: cp}, {name: b, instanceGroup: cp2}, {name: c, instanceGroup: cp3}",
		"/19, type: Public}", "/19, type: Public}" + group("cp2") + group("cp3"),
	}
}

// targets returns the instances to which the load balancer sends connections.
func (l live) targets(t *testing.T) []string {
	client := elb.NewFromConfig(l.aws)
	var ids []string
	for _, group := range must(client.DescribeTargetGroups(t.Context(), &elb.DescribeTargetGroupsInput{})).TargetGroups {
		for _, target := range must(client.DescribeTargetHealth(t.Context(), &elb.DescribeTargetHealthInput{TargetGroupArn: group.TargetGroupArn})).TargetHealthDescriptions {
			ids = append(ids, *target.Target.Id)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(ids)))
}

func TestAServerLeavesTheLoadBalancerBeforeItIsTerminated(t *testing.T) {
	l, ctx := startLive(t, defaultShape()...), t.Context()
	id := l.controlPlane(t)
	node := l.register(t, id)
	before := l.targets(t)
	if len(before) != 3 || !slices.Contains(before, id) {
		t.Fatalf("at first the targets are %v", before)
	}
	others := slices.DeleteFunc(before, func(other string) bool { return other == id })

	// The cluster doesn't validate: two of its servers have no Node. A budget stops the drain.
	l.addBehindBudget(t, "ready", node, true)
	l.kops.RollArgs = append(l.kops.RollArgs, "--drain-timeout=3s")
	if _, err := l.kops.DeleteInstance(ctx, node, false); err == nil || !strings.Contains(err.Error(), "apps/ready") {
		t.Fatalf("got %v", err)
	}
	if now := l.targets(t); !slices.Equal(now, others) || l.controlPlane(t) != id {
		t.Errorf("during the drain of %s the targets are %v", id, now)
	}
	taints := must(l.Client.CoreV1().Nodes().Get(ctx, node, metav1.GetOptions{})).Spec.Taints
	if !slices.ContainsFunc(taints, func(taint corev1.Taint) bool { return taint.Key == kops.TaintKey }) {
		t.Errorf("nothing shows that the server was left out of the load balancer: %v", taints)
	}

	if err := l.Client.CoreV1().Pods("apps").Delete(ctx, "ready", *metav1.NewDeleteOptions(0)); err != nil {
		t.Fatal(err)
	}
	if found, err := l.kops.DeleteInstance(ctx, node, false); err != nil || !found || l.controlPlane(t) == id {
		t.Fatalf("the instance is still there: %t, %v", found, err)
	}
	if now := l.targets(t); slices.ContainsFunc(others, func(other string) bool { return !slices.Contains(now, other) }) {
		t.Errorf("of %v, the targets now are %v", others, now)
	}
}
