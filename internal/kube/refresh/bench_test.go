package refresh_test

import (
	"fmt"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"issuer-migrate/internal/kube/refresh"
	"issuer-migrate/internal/testcluster"
)

// BenchmarkBudget refreshes a Deployment of 30 replicas with a budget of 50 %, and
// the same Deployment with a budget of one pod. The API server and the controllers
// are real. The rig plays kubelet, and a pod takes 2 s to get Ready.
func BenchmarkBudget(b *testing.B) {
	const replicas = 30
	c := testcluster.Start(b)
	c.StartControllers(b, "deployment", "replicaset", "disruption")
	c.AddNode(b, "n1")
	config := rest.CopyConfig(c.Config)
	config.QPS, config.Burst = 50, 100 // as in the product
	client := kubernetes.NewForConfigOrDie(config)

	rigs := 0
	measure := func(minAvailable intstr.IntOrString, floor int) time.Duration {
		rigs++
		r := newRig(b, c, fmt.Sprint("bench-", rigs))
		r.deployment("web", replicas)
		pods := r.awaitReady(replicas)
		r.budgetOf(minAvailable, "web")
		r.change(func() { r.startup = 2 * time.Second })
		began := time.Now()
		result, err := refresh.Evict(b.Context(), client, pods, refresh.Options{})
		took := time.Since(began)
		must(b, err)
		if _, lowest := r.history(); !result.Checks.Open() || len(r.survivors(pods)) > 0 || len(r.ready()) != replicas || lowest["web"] < floor {
			b.Fatalf("left %v, with at least %d Ready throughout: %+v", r.survivors(pods), lowest["web"], result.Checks)
		}
		return took
	}
	var half, one time.Duration
	for b.Loop() {
		half += measure(intstr.FromString("50%"), replicas/2)
		one += measure(intstr.FromInt32(replicas-1), replicas-1)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(half.Seconds()/float64(b.N), "s/half-at-once")
	b.ReportMetric(one.Seconds()/float64(b.N), "s/one-at-a-time")
	b.ReportMetric(half.Seconds()/one.Seconds(), "ratio")
}
