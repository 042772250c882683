package refresh_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"issuer-migrate/internal/kube/refresh"
	"issuer-migrate/internal/testcluster"
	"issuer-migrate/pkg/issuer"
)

const nodes = 4

func TestRun(t *testing.T) {
	c := testcluster.Start(t)
	c.StartControllers(t, "deployment", "replicaset", "daemonset", "statefulset", "disruption")
	for i := range nodes {
		node := testcluster.Node(fmt.Sprint("n", i+1))
		node.Labels["pool"] = "main"
		_, err := c.Client.CoreV1().Nodes().Create(t.Context(), node, metav1.CreateOptions{})
		must(t, err)
	}
	// They mostly wait, so several run at once, whatever -parallel is.
	var group errgroup.Group
	group.SetLimit(8)
	for name, test := range map[string]func(*testing.T, *rig){
		"order-and-pace":   testOrderAndPace,
		"broken-cni":       testBrokenCNI,
		"closed-budget":    testClosedBudget,
		"shared-budget":    testSharedBudget,
		"daemonset-budget": testDaemonSetAtItsLimit,
		"obstacles":        testObstacles,
		"dry-run":          testDryRun,

		"repeated-runs":         testRepeatedRunsTakeOnePodInAll,
		"unready-beforehand":    testUnreadyPodsStopNothing,
		"unready-behind-budget": testUnreadyPodBehindItsBudgetStopsNothing,
		"waiver":                testWaiverLetsTheRunGoOn,
		"on-delete":             testChangedOnDeleteTemplateIsNotRolledOut,
		"budget-pace":           testBudgetSetsThePace,
		"exclusion":             testExclusion,
		"throttled":             testThrottlingIsWaitedOut,
		"forecast":              testDryRunNamesTheCosts,
		"unschedulable":         testPodWithNowhereToGoIsLeft,
		"joining-node":          testJoiningNodeHoldsNothingUp,
		"local-data":            testLocalDataNeedsConsent,
		"drain":                 testADrainNeedsConsentToo,
		"lone-replica":          testLoneReplicaNeedsConsent,
		"scaled-down":           testReplicaThatBecomesTheOnlyOneIsSpared,
		"filled-meanwhile":      testOldMeasurementIsNotActedOn,
		"estimate":              testEstimate,
		"leaving-node":          testLeavingNodeNeedsNoReplacement,
	} {
		group.Go(func() error {
			t.Run(name, func(t *testing.T) { test(t, newRig(t, c, name)) })
			return nil
		})
	}
	must(t, group.Wait())
}

func (r *rig) run(pods []issuer.PodRef, o refresh.Options) (replaced []issuer.PodRef, findings issuer.Checks) {
	result, err := refresh.Evict(r.t.Context(), r.client, pods, o)
	must(r.t, err)
	return result.Pods, slices.DeleteFunc(result.Checks, func(c issuer.Check) bool { return c.Result == issuer.Pass })
}

// survivors returns the names of those of the pods that still run.
func (r *rig) survivors(pods []issuer.PodRef) (names []string) {
	for _, pod := range r.ready() {
		if slices.Contains(pods, pod) {
			names = append(names, pod.Name)
		}
	}
	return names
}

func wantFindings(t *testing.T, findings issuer.Checks, id string, texts ...string) {
	t.Helper()
	if len(findings) != len(texts) {
		t.Fatalf("got %+v, want %d findings", findings, len(texts))
	}
	for i, f := range findings {
		if f.ID != id || f.Result != issuer.Fail || !strings.Contains(f.Message, texts[i]) || f.Subject == "" || f.Owner == "" || f.Remedy == "" {
			t.Errorf("got %+v, want %s with %q", f, id, texts[i])
		}
	}
}

func testOrderAndPace(t *testing.T, r *rig) {
	r.deployment("app", 2)
	r.statefulSet("db", 2)
	r.daemonSet("cilium", "")
	r.daemonSet("agent", "50%")
	pods := r.awaitReady(4 + 2*nodes)
	replaced, findings := r.run(pods, refresh.Options{})
	wantFindings(t, findings, "")
	if len(replaced) != len(pods) || len(r.ready()) != len(pods) || len(r.survivors(pods)) > 0 {
		t.Errorf("replaced %v, and left %v", replaced, r.ready())
	}
	stopped, lowest := r.history()
	if !slices.Equal(stopped[:nodes], slices.Repeat([]string{"cilium"}, nodes)) {
		t.Errorf("the CNI didn't go first: %v", stopped)
	}
	if lowest["cilium"] != nodes-1 || lowest["agent"] != nodes/2 || lowest["app"] != 1 || lowest["db"] != 1 {
		t.Errorf("the fewest Ready pods were %v", lowest)
	}
	app, err := r.Client.AppsV1().Deployments(r.namespace).Get(t.Context(), "app", metav1.GetOptions{})
	if must(t, err); len(app.Spec.Template.Annotations) > 0 {
		t.Errorf("the template was changed: %v", app.Spec.Template.Annotations)
	}
	// The StatefulSet's pods have the old names, but are other pods.
	if again, _ := r.run(pods, refresh.Options{}); len(again) > 0 {
		t.Errorf("a second run replaced %v", again)
	}
}

func testBrokenCNI(t *testing.T, r *rig) {
	r.deployment("app", 1)
	r.daemonSet("calico-node", "100%")
	pods := r.awaitReady(1 + nodes)
	r.breakApp("calico-node")
	replaced, findings := r.run(pods, refresh.Options{})
	wantFindings(t, findings, "refresh.ready", "ImagePullBackOff")
	if len(replaced) != 1 || !replaced[0].CNI || len(r.survivors(pods)) != len(pods)-1 {
		t.Errorf("replaced %v", replaced)
	}
}

func testClosedBudget(t *testing.T, r *rig) {
	r.deployment("guarded", 2)
	r.deployment("other", 1)
	pods := r.awaitReady(3)
	r.budget(2, "guarded")
	replaced, findings := r.runAsForecast(pods, refresh.Options{Timeout: 2 * time.Second})
	wantFindings(t, findings, "refresh.budget", "budget guarded needs 2 healthy pods", "budget guarded needs 2 healthy pods")
	if len(replaced) != 1 || len(r.survivors(pods)) != 2 {
		t.Errorf("replaced %v", replaced)
	}
}

func testSharedBudget(t *testing.T, r *rig) {
	r.deployment("blue", 1)
	r.deployment("green", 1)
	r.daemonSet("agent", "100%")
	pods := r.awaitReady(2 + nodes)
	r.budget(1, "blue", "green")
	r.budget(nodes-1, "agent")
	_, findings := r.run(pods, refresh.Options{})
	wantFindings(t, findings, "")
	if _, lowest := r.history(); len(r.survivors(pods)) > 0 || lowest["agent"] != nodes-1 {
		t.Errorf("left %v; the fewest Ready pods were %v", r.survivors(pods), lowest)
	}
}

func testDaemonSetAtItsLimit(t *testing.T, r *rig) {
	r.daemonSet("agent", "")
	pods := r.awaitReady(nodes)
	r.breakApp("agent")
	must(t, r.Client.CoreV1().Pods(r.namespace).Delete(t.Context(), pods[0].Name, *metav1.NewDeleteOptions(0)))
	eventually(t, "the DaemonSet's status", func() bool {
		set, err := r.Client.AppsV1().DaemonSets(r.namespace).Get(t.Context(), "agent", metav1.GetOptions{})
		return err == nil && set.Status.NumberUnavailable == 1
	})
	time.Sleep(2 * time.Second) // until the new pod no longer counts as starting
	replaced, findings := r.runAsForecast(pods, refresh.Options{Timeout: time.Second})
	wantFindings(t, findings, "refresh.budget", slices.Repeat([]string{"allows 1 unavailable pods, and has 1"}, nodes-1)...)
	if len(replaced) > 0 {
		t.Errorf("replaced %v", replaced)
	}
}

func testObstacles(t *testing.T, r *rig) {
	silent, tainted := testcluster.Node("silent"), testcluster.Node("tainted")
	silent.Status.Conditions[0].Status = corev1.ConditionUnknown
	tainted.Spec.Taints = []corev1.Taint{{Key: "gpu", Effect: corev1.TaintEffectNoSchedule}}
	for _, node := range []*corev1.Node{silent, tainted} {
		_, err := r.Client.CoreV1().Nodes().Create(t.Context(), node, metav1.CreateOptions{})
		must(t, err)
	}
	add := func(name, node, kind, account string) {
		pod := testcluster.Pod(r.namespace, name, node)
		pod.Spec.ServiceAccountName = account
		if kind != "" {
			pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: kind, Name: name, UID: "gone", Controller: new(true)}}
		}
		r.AddPod(t, pod)
	}
	add("a", "n1", "", "default")
	add("b", "n1", "Job", "default")
	add("c", "n1", "ReplicaSet", "deleted")
	add("d", "n1", "ReplicaSet", "default")
	add("e", "silent", "ReplicaSet", "default")
	add("f", "tainted", "DaemonSet", "default")
	must(t, r.Client.CoreV1().ServiceAccounts(r.namespace).Delete(t.Context(), "deleted", metav1.DeleteOptions{}))
	pods := r.awaitReady(6)
	for _, dryRun := range []bool{true, false} {
		replaced, findings := r.run(pods, refresh.Options{DryRun: dryRun, Timeout: time.Second})
		wantFindings(t, findings, "refresh.obstacle", "bare pod", "running Job", `ServiceAccount "deleted"`, `ReplicaSet "d" no longer exists`, "doesn't report", "taint gpu")
		if len(replaced) > 0 || len(r.survivors(pods)) != len(pods) {
			t.Errorf("replaced %v", replaced)
		}
	}
}

func testDryRun(t *testing.T, r *rig) {
	r.deployment("one", 1)
	r.deployment("two", 1)
	pods := r.awaitReady(2)
	for _, c := range []struct {
		refresh.Options
		want []issuer.PodRef
	}{
		{refresh.Options{}, pods},
		{refresh.Options{Selector: "app=two"}, pods[1:]},
		{refresh.Options{Namespaces: []string{"elsewhere"}}, nil},
		{refresh.Options{Namespaces: []string{r.namespace, "elsewhere", r.namespace}}, pods},
		{refresh.Options{Exclude: []string{r.namespace + "/one"}}, pods[1:]},
		{refresh.Options{Exclude: []string{r.namespace + "/" + pods[1].Name}}, pods[:1]},
		{refresh.Options{Exclude: []string{r.namespace + "/*"}}, nil},
		{refresh.Options{Spare: []string{r.namespace + "/one", r.namespace + "/gone"}}, pods[1:]},
	} {
		c.DryRun = true
		if got, _ := r.run(pods, c.Options); !slices.Equal(got, c.want) || len(r.survivors(pods)) != 2 {
			t.Errorf("%+v: got %v", c.Options, got)
		}
	}
	if _, err := refresh.Evict(t.Context(), r.Client, pods, refresh.Options{Selector: "a b"}); err == nil || !strings.Contains(err.Error(), "not a label selector") {
		t.Errorf("got %v", err)
	}
}
