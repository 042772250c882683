package cluster_test

import (
	"context"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"issuer-migrate/internal/testcluster"
	"issuer-migrate/pkg/issuer"
)

func onNode(name string) func(*corev1.Pod) {
	return func(pod *corev1.Pod) { pod.Spec.NodeName = name }
}

func ofReplicaSet(pod *corev1.Pod) {
	pod.OwnerReferences[0].Kind = "ReplicaSet"
}

type transportFunc func(*http.Request) (*http.Response, error)

func (f transportFunc) RoundTrip(request *http.Request) (*http.Response, error) { return f(request) }

// intercept calls before ahead of each request, which is sent unless it returns a response.
func intercept(config *rest.Config, before func(*http.Request) *http.Response) *rest.Config {
	config = rest.CopyConfig(config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return transportFunc(func(request *http.Request) (*http.Response, error) {
			if response := before(request); response != nil {
				return response, nil
			}
			return next.RoundTrip(request)
		})
	})
	return config
}

// age makes a pod an hour old, and its account older.
func (r systemRig) age(t *testing.T, pod *corev1.Pod) {
	t.Helper()
	r.Backdate(t, pod, time.Hour)
	r.Backdate(t, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Spec.ServiceAccountName}}, 2*time.Hour)
}

// checkWhile runs the checks, and calls event just before the first request whose path has that end.
func (r systemRig) checkWhile(t *testing.T, pathEnd string, event func()) issuer.Checks {
	var once sync.Once
	r.cluster = connectTo(t, intercept(r.Config, func(request *http.Request) *http.Response {
		if strings.HasSuffix(request.URL.Path, pathEnd) {
			once.Do(event)
		}
		return nil
	}))
	checks := r.check(t, nil)
	once.Do(func() { t.Errorf("no request ended in %s", pathEnd) })
	return checks
}

// nodeLease gives a node a Lease of two seconds, and returns a function that renews it.
func (r systemRig) nodeLease(t *testing.T, node string) (renew func()) {
	leases := r.Client.CoordinationV1().Leases(corev1.NamespaceNodeLease)
	lease, err := leases.Create(t.Context(), &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Name: node},
		Spec:       coordinationv1.LeaseSpec{RenewTime: new(metav1.NowMicro()), LeaseDurationSeconds: new(int32(2))},
	}, metav1.CreateOptions{})
	noError(t, err)
	return func() {
		lease.Spec.RenewTime = new(metav1.NowMicro())
		if lease, err = leases.Update(t.Context(), lease, metav1.UpdateOptions{}); err != nil {
			t.Error(err)
		}
	}
}

func TestSystemWhileNodesComeAndGo(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t)
	addNode(t, c, "worker", time.Hour)
	r := systemRig{Cluster: c, kubelet: c.StartKubelet(t, "worker"), cluster: connectTo(t, c.Config)}
	r.servers = serversOf(t, r.cluster, 1)
	r.agent(t, "kube-system", "calico-node", func(pod *corev1.Pod) { pod.Spec.Volumes, pod.Spec.Containers[0].VolumeMounts = nil, nil })
	starting := waitingFor("ContainerCreating")
	markedForRemoval := func(node *corev1.Node) {
		node.Spec.Taints = []corev1.Taint{{Key: "ToBeDeletedByClusterAutoscaler", Effect: corev1.TaintEffectNoSchedule}}
	}

	t.Run("a booting worker's agents are left out, whenever the stage began", func(t *testing.T) {
		addNode(t, c, "new", 10*time.Second, readyIs(corev1.ConditionFalse, 0))
		c.StartKubelet(t, "new").Stop()
		r.agent(t, "kube-system", "starting", onNode("new"), starting)
		r.agent(t, "kube-system", "stumbling", onNode("new"), waitingFor("CrashLoopBackOff"), restarted(1, -time.Second))
		r.agent(t, "kube-system", "unreadable", onNode("new"))
		for _, since := range []*issuer.Baseline{nil, {At: time.Now()}} {
			checks := r.check(t, since)
			wantAllPass(t, checks)
			wantFinding(t, checks, "system.ready", issuer.Pass, "", "leaving out 2")
		}
	})

	t.Run("other pods of a booting node are waited for", func(t *testing.T) {
		addNode(t, c, "new", 0)
		addNode(t, c, "new-server", 0, withRole("control-plane"))
		c.StartKubelet(t, "new")
		dns := r.agent(t, "kube-system", "dns", onNode("new"), starting, ofReplicaSet)
		r.age(t, dns) // it waited for the autoscaler
		looping := r.agent(t, "kube-system", "looping", onNode("new"), waitingFor("CrashLoopBackOff"), restarted(3, 0))
		agent := r.agent(t, "kube-system", "agent", onNode("new-server"), starting)
		checks := r.check(t, nil)
		for _, pod := range []*corev1.Pod{dns, looping, agent} {
			wantFinding(t, checks, "system.ready", issuer.Waiting, subjectOf(pod), "not Ready")
		}
		if checks.Blocked() {
			t.Errorf("got %+v", checks)
		}
	})

	t.Run("no boot or removal excuses a rejection", func(t *testing.T) {
		addNode(t, c, "new", 0)
		addNode(t, c, "marked", time.Hour, markedForRemoval)
		for _, node := range []string{"new", "marked"} {
			r := r
			r.kubelet = c.StartKubelet(t, node)
			exits := r.agent(t, "kube-system", "exits", onNode(node), waitingFor("CrashLoopBackOff"), restarted(1, 0))
			r.kubelet.Log(exits, false, time.Now(), rejectedLine)
			stays := r.agent(t, "kube-system", "stays", onNode(node))
			r.logEvery(stays, 5*time.Second, 20*time.Second, 0, rejectedLine)
			checks := r.check(t, nil)
			for _, id := range []string{"system.authenticates", "system.ready", "system.restarts"} {
				wantFinding(t, checks, id, issuer.Fail, subjectOf(exits), "")
			}
			wantFinding(t, checks, "system.authenticates", issuer.Fail, subjectOf(stays), "logs little else")
			wantFinding(t, checks, "system.logs", issuer.Fail, subjectOf(stays), "rejections")
		}
	})

	t.Run("a node that has just fallen silent is left out, but not for good", func(t *testing.T) {
		unready := func(pod *corev1.Pod) { pod.Status.Conditions[0].Status = corev1.ConditionFalse }
		addNode(t, c, "silent", time.Hour, readyIs(corev1.ConditionUnknown, time.Second))
		c.StartKubelet(t, "silent").Stop()
		r.age(t, r.agent(t, "kube-system", "cut-off", onNode("silent"), unready))
		wantAllPass(t, r.check(t, nil))

		addNode(t, c, "dead", 2*time.Hour, readyIs(corev1.ConditionUnknown, time.Hour))
		c.StartKubelet(t, "dead").Stop()
		lost := r.agent(t, "kube-system", "lost", onNode("dead"), unready)
		r.age(t, lost)
		checks := r.check(t, nil)
		wantFinding(t, checks, "system.ready", issuer.Fail, subjectOf(lost), "not Ready")
		wantFinding(t, checks, "system.logs", issuer.Unknown, subjectOf(lost), "could not read")
	})

	t.Run("a Ready node's Lease tells a terminated machine from an unreachable kubelet", func(t *testing.T) {
		addNode(t, c, "mute", time.Hour)
		c.StartKubelet(t, "mute").Stop()
		pod := r.agent(t, "kube-system", "mute", onNode("mute"))
		wantFinding(t, r.check(t, nil), "system.logs", issuer.Unknown, subjectOf(pod), "could not read") // it has no Lease
		renew := r.nodeLease(t, "mute")
		wantAllPass(t, r.check(t, nil))

		alive := r
		alive.cluster = connectTo(t, intercept(c.Config, func(request *http.Request) *http.Response {
			if strings.HasSuffix(request.URL.Path, "/leases/mute") {
				renew()
			}
			return nil
		}))
		wantFinding(t, alive.check(t, nil), "system.logs", issuer.Unknown, subjectOf(pod), "could not read")
	})

	t.Run("a node that is deleted during the look", func(t *testing.T) {
		addNode(t, c, "going", time.Hour)
		c.StartKubelet(t, "going")
		pod := r.agent(t, "kube-system", "going", onNode("going"))
		wantAllPass(t, r.checkWhile(t, pod.Name+"/log", func() {
			if err := c.Client.CoreV1().Nodes().Delete(context.Background(), "going", metav1.DeleteOptions{}); err != nil {
				t.Error(err)
			}
		}))
	})

	t.Run("a pod that is deleted while its token is reviewed", func(t *testing.T) {
		first := c.AddPod(t, testcluster.Pod("extra", "first", "worker"))
		c.AddPod(t, testcluster.Pod("extra", "second", "worker"))
		var mu sync.Mutex
		mints := 0
		r := r
		r.cluster = connectTo(t, intercept(c.Config, func(request *http.Request) *http.Response {
			mu.Lock()
			defer mu.Unlock()
			if strings.HasSuffix(request.URL.Path, "/extra/serviceaccounts/default/token") {
				mints++
			} else if strings.HasSuffix(request.URL.Path, "/tokenreviews") && mints == 1 {
				if c.Client.CoreV1().Pods("extra").Delete(context.Background(), first.Name, *metav1.NewDeleteOptions(0)) == nil {
					time.Sleep(time.Second) // the authenticator reads a cache
				}
			}
			return nil
		}))
		wantAllPass(t, r.check(t, nil))
		if mints < 2 {
			t.Error("the account's other pod was not tried")
		}
	})
}
