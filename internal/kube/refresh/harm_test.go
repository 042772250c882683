package refresh_test

import (
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"issuer-migrate/internal/kube/refresh"
	"issuer-migrate/pkg/issuer"
)

// wantChecks compares findings with patterns of the form "ID RESULT TEXT", where TEXT is a part of the message.
func wantChecks(t *testing.T, findings issuer.Checks, patterns ...string) {
	t.Helper()
	if !slices.EqualFunc(findings, patterns, func(c issuer.Check, pattern string) bool {
		text, ok := strings.CutPrefix(pattern, c.ID+" "+string(c.Result)+" ")
		return ok && strings.Contains(c.Message, text) && c.Remedy != ""
	}) {
		t.Errorf("got %+v\nwant %q", findings, patterns)
	}
}

func isSystemCritical(spec *corev1.PodSpec) {
	spec.PriorityClassName = "system-cluster-critical"
}

// A failed replacement is newer than the switch time, so no later run is asked about it.
func testRepeatedRunsTakeOnePodInAll(t *testing.T, r *rig) {
	r.deployment("web", 3)
	r.deployment("roomy", 4)
	r.statefulSet("db", 3)
	pods := r.awaitReady(10)
	r.budget(1, "roomy")
	for _, app := range []string{"web", "roomy", "db"} {
		r.breakApp(app)
		for run := range 3 {
			_, findings := r.run(pods, refresh.Options{Selector: "app=" + app, Timeout: 2 * time.Second})
			if !findings.Blocked() {
				t.Errorf("run %d of %s doesn't block: %+v", run+1, app, findings)
			}
		}
	}
	if left := r.survivors(pods); len(left) != len(pods)-3 {
		t.Errorf("each workload may lose one pod, but only these are left: %v", left)
	}
}

func testUnreadyPodsStopNothing(t *testing.T, r *rig) {
	r.change(func() { r.unready["sick"] = true })
	r.deployment("sick", 2, isSystemCritical) // so that it goes first
	r.deployment("web", 2)
	r.awaitReady(2)
	pods := r.awaitRunning(4)
	replaced, findings := r.run(pods, refresh.Options{Timeout: 3 * time.Second})
	wantChecks(t, findings, "refresh.ready warn not Ready beforehand", "refresh.ready warn not Ready beforehand")
	if len(replaced) != len(pods) {
		t.Errorf("replaced %v", replaced)
	}
}

func testUnreadyPodBehindItsBudgetStopsNothing(t *testing.T, r *rig) {
	r.change(func() { r.unready["sick"] = true })
	r.deployment("sick", 1, isSystemCritical)
	r.deployment("web", 1)
	r.awaitReady(1)
	pods := r.awaitRunning(2)
	r.budget(1, "sick")
	replaced, findings := r.runAsForecast(pods, refresh.Options{Timeout: 2 * time.Second})
	wantChecks(t, findings, "refresh.budget fail needs 1 healthy pods and has 0")
	if len(replaced) != 1 || refresh.Stopped(findings) || !strings.Contains(findings[0].Remedy, "AlwaysAllow") {
		t.Errorf("replaced %v, with %+v", replaced, findings)
	}
}

func testWaiverLetsTheRunGoOn(t *testing.T, r *rig) {
	r.deployment("first", 2, isSystemCritical)
	r.deployment("second", 2, isSystemCritical)
	r.deployment("web", 1)
	pods := r.awaitReady(5)
	r.breakApp("first")
	r.breakApp("second")

	_, findings := r.run(pods, refresh.Options{Selector: "app!=second"})
	wantChecks(t, findings, "refresh.ready fail stopped, with 2 pods still to replace")

	// The waiver covers a replacement that failed in the last run, and one that fails in this.
	waivers := []issuer.Waiver{{ID: "refresh.ready", Subject: r.namespace + "/first"}, {ID: "refresh.ready", Subject: r.namespace + "/second"}}
	replaced, findings := r.run(pods, refresh.Options{Timeout: 2 * time.Second, Waived: func(c issuer.Check) bool { return issuer.Checks{c}.Waive(waivers).Open() }})
	if len(findings) != 3 || !findings.Waive(waivers).Open() || len(replaced) != 2 || !strings.HasPrefix(replaced[1].Name, "web-") {
		t.Errorf("replaced %v, with %+v", replaced, findings)
	}
}

func testChangedOnDeleteTemplateIsNotRolledOut(t *testing.T, r *rig) {
	const upgrade = `{"spec":{"template":{"metadata":{"annotations":{"version":"2"}}}}}`
	r.addNode("on-delete-1")
	r.addNode("on-delete-2")
	r.daemonSet("agent", "", r.inOwnPool)
	r.daemonSet("reverted", "", r.inOwnPool)
	r.statefulSet("db", 1)
	old := r.awaitReady(5)
	r.patchApp("statefulsets", "db", `{"spec":{"updateStrategy":{"type":"`+string(appsv1.OnDeleteStatefulSetStrategyType)+`","rollingUpdate":null}}}`)
	r.patchApp("statefulsets", "db", upgrade)
	r.patchApp("daemonsets", "agent", upgrade)
	r.patchApp("daemonsets", "reverted", upgrade)
	r.patchApp("daemonsets", "reverted", `{"spec":{"template":{"metadata":{"annotations":null}}}}`)
	eventually(t, "the controller", func() bool {
		sets, err := r.Client.AppsV1().DaemonSets(r.namespace).List(t.Context(), metav1.ListOptions{})
		return err == nil && !slices.ContainsFunc(sets.Items, func(set appsv1.DaemonSet) bool { return set.Status.ObservedGeneration != set.Generation })
	})
	// One of the agent's pods has the new template already.
	must(t, r.Client.CoreV1().Pods(r.namespace).Delete(t.Context(), old[0].Name, *metav1.NewDeleteOptions(0)))
	pods := r.awaitReady(5)

	for _, dryRun := range []bool{true, false} {
		replaced, findings := r.run(pods, refresh.Options{DryRun: dryRun, Timeout: 3 * time.Second})
		wantFindings(t, findings, "refresh.obstacle", old[1].Name+" can't be replaced: the template of DaemonSet/agent has changed", "StatefulSet/db has changed")
		if len(replaced) != 3 {
			t.Errorf("replaced %v", replaced)
		}
	}
}

func testBudgetSetsThePace(t *testing.T, r *rig) {
	r.deployment("web", 6)
	r.deployment("free", 3)
	r.statefulSet("ordered", 3)
	pods := r.awaitReady(12)
	r.budgetOf(intstr.FromString("50%"), "web")
	r.budget(1, "ordered")
	r.change(func() { r.startup = 3 * time.Second })
	_, findings := r.run(pods, refresh.Options{})
	wantChecks(t, findings)
	if _, lowest := r.history(); lowest["web"] != 3 || lowest["free"] != 2 || lowest["ordered"] != 2 || len(r.survivors(pods)) > 0 || len(r.ready()) != len(pods) {
		t.Errorf("left %v; the fewest Ready pods were %v", r.survivors(pods), lowest)
	}
}

func testExclusion(t *testing.T, r *rig) {
	r.deployment("db", 1)
	r.deployment("web", 1)
	pods := r.awaitReady(2)
	replaced, findings := r.run(pods, refresh.Options{Exclude: []string{r.namespace + "/bd"}})
	wantChecks(t, findings, "refresh.exclude fail names no pod")
	if len(replaced) > 0 {
		t.Errorf("after a typing error, replaced %v", replaced)
	}
	_, findings = r.run(nil, refresh.Options{DryRun: true, Exclude: []string{r.namespace + "/bd"}})
	wantChecks(t, findings, "refresh.exclude fail names no pod")
	replaced, findings = r.run(pods, refresh.Options{Exclude: []string{r.namespace + "/db"}})
	wantChecks(t, findings, "refresh.exclude warn is excluded")
	if !slices.Equal(replaced, pods[1:]) {
		t.Errorf("replaced %v", replaced)
	}
	for _, bad := range []string{"", "db", "shop/", "/db", "shop/Deployment/db", "*/db"} {
		if _, err := refresh.Evict(t.Context(), r.Client, pods, refresh.Options{Exclude: []string{bad}}); err == nil {
			t.Errorf("%q was accepted", bad)
		}
	}
}

// throttle answers the first eviction as a server that sheds load does.
type throttle struct {
	http.RoundTripper
	evictions []time.Time
}

func (th *throttle) RoundTrip(request *http.Request) (*http.Response, error) {
	if strings.HasSuffix(request.URL.Path, "/eviction") {
		if th.evictions = append(th.evictions, time.Now()); len(th.evictions) == 1 {
			header := http.Header{"Retry-After": {"3"}, "Content-Type": {"text/plain"}}
			return &http.Response{StatusCode: http.StatusTooManyRequests, Header: header, Body: io.NopCloser(strings.NewReader("Too many requests"))}, nil
		}
	}
	return th.RoundTripper.RoundTrip(request)
}

func testThrottlingIsWaitedOut(t *testing.T, r *rig) {
	r.deployment("web", 1)
	pods := r.awaitReady(1)
	config, th := rest.CopyConfig(r.Config), &throttle{}
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		th.RoundTripper = next
		return th
	})
	r.client = kubernetes.NewForConfigOrDie(config)
	replaced, checks := r.run(pods, refresh.Options{})
	if len(replaced) != 1 || !checks.Open() || th.evictions[1].Sub(th.evictions[0]) < 3*time.Second {
		t.Errorf("replaced %v at %v, with %+v", replaced, th.evictions, checks)
	}
}
