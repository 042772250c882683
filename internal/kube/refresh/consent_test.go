package refresh_test

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"issuer-migrate/internal/kube/refresh"
	"issuer-migrate/pkg/issuer"
)

// runAsForecast is run after a dry run, which must have the same pods and blocking findings.
func (r *rig) runAsForecast(pods []issuer.PodRef, o refresh.Options) ([]issuer.PodRef, issuer.Checks) {
	r.t.Helper()
	outline := func(pods []issuer.PodRef, findings issuer.Checks) (lines []string) {
		for _, pod := range pods {
			lines = append(lines, pod.Name)
		}
		for _, c := range findings {
			if c.Blocks() {
				lines = append(lines, c.ID+" "+c.Subject+" "+string(c.Fix.Action))
			}
		}
		return slices.Sorted(slices.Values(lines))
	}
	dry := o
	dry.DryRun = true
	forecast := outline(r.run(pods, dry))
	replaced, findings := r.run(pods, o)
	if got := outline(replaced, findings); !slices.Equal(got, forecast) {
		r.t.Errorf("the dry run had %q, and the run %q", forecast, got)
	}
	return replaced, findings
}

func (r *rig) consentFor(apps ...string) func(issuer.Check) bool {
	var waivers []issuer.Waiver
	for _, app := range apps {
		waivers = append(waivers, issuer.Waiver{ID: "refresh.disruption", Subject: r.namespace + "/" + app})
	}
	return func(c issuer.Check) bool { return issuer.Checks{c}.Waive(waivers).Open() }
}

func mounting(volume string) edit {
	return func(spec *corev1.PodSpec) {
		spec.Containers[0].VolumeMounts = append(spec.Containers[0].VolumeMounts, corev1.VolumeMount{Name: volume, MountPath: "/" + volume})
	}
}

func withSpool(spec *corev1.PodSpec) {
	withVolume("spool", corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}})(spec)
	mounting("spool")(spec)
}

type transportFunc func(*http.Request) (*http.Response, error)

func (f transportFunc) RoundTrip(request *http.Request) (*http.Response, error) { return f(request) }

// serveStats answers /stats/summary, since an API server proxies to no loopback address.
// measure gives the inodes of an app's spool and the age of that figure; 0 inodes leave it out.
// The node's clock is an hour ahead.
func (r *rig) serveStats(measure func(app string) (inodes int, age time.Duration)) {
	type object = map[string]any
	config := rest.CopyConfig(r.Config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return transportFunc(func(request *http.Request) (*http.Response, error) {
			if request.URL.Path != "/api/v1/nodes/n1/proxy/stats/summary" {
				return next.RoundTrip(request)
			}
			list, err := r.Client.CoreV1().Pods(r.namespace).List(request.Context(), metav1.ListOptions{})
			if err != nil {
				return nil, err
			}
			now := time.Now().Add(time.Hour)
			var pods []object
			for _, pod := range list.Items {
				if inodes, age := measure(pod.Labels["app"]); inodes > 0 {
					volume := object{"name": "spool", "time": metav1.NewTime(now.Add(-age)), "usedBytes": 4096, "inodesUsed": inodes}
					pods = append(pods, object{"podRef": object{"uid": pod.UID}, "volume": []object{volume}})
				}
			}
			answer := httptest.NewRecorder()
			err = json.NewEncoder(answer).Encode(object{"node": object{"rlimit": object{"time": metav1.NewTime(now)}}, "pods": pods})
			return answer.Result(), err
		})
	})
	r.client = kubernetes.NewForConfigOrDie(config)
}

func testLocalDataNeedsConsent(t *testing.T, r *rig) {
	for _, app := range []string{"empty", "forgotten", "queue", "unmeasured"} {
		r.deployment(app, 2, withSpool)
	}
	pods := r.awaitReady(8)
	replaced, findings := r.runAsForecast(pods, refresh.Options{})
	if wantFindings(t, findings, "refresh.disruption", slices.Repeat([]string{"may hold data (kubelet gives no statistics)"}, 4)...); len(replaced) > 0 {
		t.Errorf("with no statistics, replaced %v", replaced)
	}

	r.serveStats(func(app string) (int, time.Duration) {
		return map[string]int{"empty": 1, "forgotten": 1, "queue": 2}[app], map[string]time.Duration{"forgotten": time.Hour}[app]
	})
	_, findings = r.runAsForecast(pods, refresh.Options{})
	wantFindings(t, findings, "refresh.disruption", "not measured it lately", "2 pods of local-data/queue would erase the data in the emptyDir spool", "not measured it lately")
	if c := findings[1]; c.Fix.Action != issuer.Consent || c.Subject != "local-data/queue" || len(r.survivors(pods)) != 6 || len(r.survivors(pods[:2])) > 0 {
		t.Errorf("left %v, with %+v", r.survivors(pods), c)
	}

	replaced, findings = r.runAsForecast(pods, refresh.Options{Waived: r.consentFor("queue")})
	if len(findings) != 3 || len(replaced) != 2 || len(r.survivors(pods[4:6])) > 0 {
		t.Errorf("with consent for the queue, replaced %v, with %+v", replaced, findings)
	}
}

func testLoneReplicaNeedsConsent(t *testing.T, r *rig) {
	r.deployment("guarded", 1)
	r.deployment("pair", 2)
	r.deployment("queue", 1, withSpool)
	r.statefulSet("single", 1)
	pods := r.awaitReady(5)
	r.budget(1, "guarded")
	r.serveStats(func(string) (int, time.Duration) { return 5, 0 })
	o := refresh.Options{SpareLoneReplicas: true}
	replaced, findings := r.runAsForecast(pods, o)
	wantChecks(t, findings, "refresh.budget fail guarded", "refresh.disruption fail only Ready replica",
		"refresh.disruption fail erase the data in the emptyDir spool; and take down its only Ready replica", "refresh.disruption fail only Ready replica")
	if len(replaced) != 2 || len(r.survivors(pods[1:3])) > 0 {
		t.Errorf("replaced %v", replaced)
	}
	o.Waived = r.consentFor("single")
	if replaced, _ = r.runAsForecast(pods, o); !slices.Equal(replaced, pods[4:]) {
		t.Errorf("with consent, replaced %v", replaced)
	}
}

func testReplicaThatBecomesTheOnlyOneIsSpared(t *testing.T, r *rig) {
	r.deployment("web", 2)
	pods := r.awaitReady(2)
	r.change(func() { r.startup = time.Hour })
	var scaled sync.Once
	replaced, findings := r.run(pods, refresh.Options{SpareLoneReplicas: true, Progress: func(string) {
		scaled.Do(func() { r.patchApp("deployments", "web", `{"spec":{"replicas":1}}`) })
	}})
	if wantFindings(t, findings, "refresh.disruption", "only Ready replica"); len(replaced) != 1 || len(r.survivors(pods)) != 1 {
		t.Errorf("replaced %v", replaced)
	}
}

func testOldMeasurementIsNotActedOn(t *testing.T, r *rig) {
	r.deployment("idle", 1, withSpool)
	r.deployment("queue", 1, withSpool)
	pods := r.awaitReady(2)
	var began time.Time
	var first sync.Once
	r.serveStats(func(app string) (int, time.Duration) {
		if first.Do(func() { began = time.Now() }); time.Since(began) < 12*time.Second {
			return 1, time.Minute
		}
		return map[string]int{"idle": 1, "queue": 2}[app], 0
	})
	replaced, findings := r.run(pods, refresh.Options{})
	if wantFindings(t, findings, "refresh.disruption", "erase the data in the emptyDir spool"); !slices.Equal(replaced, pods[:1]) {
		t.Errorf("replaced %v", replaced)
	}
}

func testEstimate(t *testing.T, r *rig) {
	r.daemonSet("calico-node", "1")
	r.daemonSet("agent", "3")
	r.deployment("web", 3)
	pods := r.awaitReady(2*nodes + 3)
	// The CNI takes a wave for each node. Then the agent's two waves go by within the three of web.
	result, err := refresh.Evict(t.Context(), r.Client, pods, refresh.Options{DryRun: true})
	if must(t, err); result.Duration != (nodes+3)*30*time.Second || !strings.HasPrefix(result.Pods[0].Name, "calico-node") {
		t.Errorf("got %s for %v", result.Duration, result.Pods)
	}
}

func testADrainNeedsConsentToo(t *testing.T, r *rig) {
	r.deployment("empty", 1, withSpool)
	r.deployment("queue", 2, withSpool)
	r.deployment("spared", 1)
	r.awaitReady(4)
	r.serveStats(func(app string) (int, time.Duration) { return map[string]int{"empty": 1, "queue": 3}[app], 0 })
	for node, want := range map[string][]string{"n1": {"erase the data in the emptyDir spool", "in spite of --exclude"}, "another": nil} {
		findings, err := refresh.CheckDrain(t.Context(), r.client, []string{node}, []string{r.namespace + "/spared"})
		must(t, err)
		findings = slices.DeleteFunc(findings, func(c issuer.Check) bool { return !strings.HasPrefix(c.Owner, r.namespace+"/") })
		wantFindings(t, findings, "refresh.disruption", want...)
	}
}
