package cluster_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"issuer-migrate/internal/cluster"
	"issuer-migrate/internal/testcluster"
	"issuer-migrate/pkg/issuer"
)

const rejectedLine = `E0101 reflector.go:147] Failed to watch *v1.Node: failed to list *v1.Node: Unauthorized`

// grantRules gives a user the rules in all namespaces, and waits until that has taken effect.
func grantRules(t *testing.T, c *testcluster.Cluster, user string, rules ...rbacv1.PolicyRule) {
	t.Helper()
	meta := metav1.ObjectMeta{GenerateName: "grant-"}
	role, err := c.Client.RbacV1().ClusterRoles().Create(t.Context(), &rbacv1.ClusterRole{ObjectMeta: meta, Rules: rules}, metav1.CreateOptions{})
	noError(t, err)
	_, err = c.Client.RbacV1().ClusterRoleBindings().Create(t.Context(), &rbacv1.ClusterRoleBinding{
		ObjectMeta: meta, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: role.Name}, Subjects: []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: user}},
	}, metav1.CreateOptions{})
	noError(t, err)
	review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		User: user, ResourceAttributes: &authorizationv1.ResourceAttributes{Verb: "list", Resource: "nodes"},
	}}
	for _, server := range c.Servers {
		for allowed := false; !allowed; time.Sleep(10 * time.Millisecond) {
			answer, err := server.Client.AuthorizationV1().SubjectAccessReviews().Create(t.Context(), review, metav1.CreateOptions{})
			noError(t, err)
			allowed = answer.Status.Allowed
		}
	}
}

func grantAll(t *testing.T, c *testcluster.Cluster, namespace, account string) {
	t.Helper()
	all := []string{"*"}
	grantRules(t, c, "system:serviceaccount:"+namespace+":"+account,
		rbacv1.PolicyRule{Verbs: all, APIGroups: all, Resources: all}, rbacv1.PolicyRule{Verbs: all, NonResourceURLs: all})
}

// systemRig is a cluster whose system pods the test makes up.
type systemRig struct {
	*testcluster.Cluster
	kubelet *testcluster.Kubelet
	cluster *cluster.Cluster
	servers []issuer.Server
}

// agent adds a pod of the DaemonSet of that name, Ready for an hour, until the test ends.
func (r systemRig) agent(t *testing.T, namespace, set string, change ...func(*corev1.Pod)) *corev1.Pod {
	t.Helper()
	pod := testcluster.Pod(namespace, "", "worker")
	pod.GenerateName, pod.Spec.ServiceAccountName = set+"-", set
	pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "DaemonSet", Name: set, UID: types.UID(set), Controller: new(true)}}
	testcluster.MarkReady(pod)
	pod.Status.ContainerStatuses[0].State.Running.StartedAt.Time = time.Now().Add(-time.Hour)
	for _, apply := range change {
		apply(pod)
	}
	pod = r.AddPod(t, pod)
	t.Cleanup(func() {
		noError(t, r.Client.CoreV1().Pods(namespace).Delete(context.Background(), pod.Name, *metav1.NewDeleteOptions(0)))
	})
	return pod
}

// logEvery logs the lines at intervals, from some time ago until some other time ago.
func (r systemRig) logEvery(pod *corev1.Pod, interval, from, until time.Duration, lines ...string) {
	for ago := from; ago >= until; ago -= interval {
		for _, line := range lines {
			r.kubelet.Log(pod, false, time.Now().Add(-ago), line)
		}
	}
}

func (r systemRig) check(t *testing.T, since *issuer.Baseline) issuer.Checks {
	return r.cluster.System(t.Context(), r.servers, []string{"extra"}, since)
}

func restarted(count int32, ago time.Duration) func(*corev1.Pod) {
	return func(pod *corev1.Pod) {
		status := &pod.Status.ContainerStatuses[0]
		status.RestartCount = count
		status.LastTerminationState.Terminated = &corev1.ContainerStateTerminated{ExitCode: 1, FinishedAt: metav1.NewTime(time.Now().Add(-ago))}
	}
}

func waitingFor(reason string) func(*corev1.Pod) {
	return func(pod *corev1.Pod) {
		pod.Status.Conditions[0].Status = corev1.ConditionFalse
		pod.Status.ContainerStatuses[0].Ready = false
		pod.Status.ContainerStatuses[0].State = corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason}}
	}
}

func wantAllPass(t *testing.T, checks issuer.Checks) {
	t.Helper()
	if len(checks) == 0 || slices.ContainsFunc(checks, func(c issuer.Check) bool { return c.Result != issuer.Pass }) {
		t.Errorf("got %+v", checks)
	}
}

func subjectOf(pod *corev1.Pod) string {
	return pod.Namespace + "/" + pod.Name
}

func TestSystem(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t)
	addNode(t, c, "worker", time.Hour)
	c.Backdate(t, testcluster.Node(c.Servers[0].Node), time.Hour)
	r := systemRig{Cluster: c, kubelet: c.StartKubelet(t, "worker"), cluster: connectTo(t, c.Config)}
	r.servers = serversOf(t, r.cluster, 1)
	wantFinding(t, r.check(t, nil), "system.cni", issuer.Warn, "", "no network plugin")
	calico := r.agent(t, "calico-system", "calico-node")
	recently := func() *issuer.Baseline { return &issuer.Baseline{At: time.Now().Add(-5 * time.Minute)} }

	t.Run("false alarms and ordinary pods", func(t *testing.T) {
		r.logEvery(calico, time.Second, time.Minute, 0,
			`error=connection is unauthorized: nodes is forbidden`, `Unauthorized to query kubeadm configmap`, `api error UnauthorizedOperation: no`)
		r.logEvery(r.agent(t, "shop", "web", waitingFor("CrashLoopBackOff"), restarted(9, 0)), time.Second, time.Minute, 0, rejectedLine)
		r.agent(t, "kube-system", "left-behind", waitingFor("ContainerCreating"), func(p *corev1.Pod) {
			p.Spec.NodeName, p.Spec.PriorityClassName = "terminated", "system-node-critical"
		})
		checks := r.check(t, recently())
		wantAllPass(t, checks)
		wantFinding(t, checks, "system.cni", issuer.Pass, "", "calico (1 pod)")
		wantFinding(t, checks, "system.authenticates", issuer.Pass, "", "new tokens of 1 system account")
		wantAllPass(t, r.cluster.Health(t.Context()))
	})

	t.Run("stays Ready while it is refused, as it was before the stage", func(t *testing.T) {
		flannel := r.agent(t, "kube-flannel", "kube-flannel-ds")
		r.logEvery(flannel, 40*time.Second, 9*time.Minute, 0, rejectedLine)
		baseline, err := r.cluster.Baseline(t.Context(), nil)
		noError(t, err)
		check := wantFinding(t, r.check(t, &baseline), "system.authenticates", issuer.Fail, subjectOf(flannel), "logs little else")
		if check.Owner != "kube-flannel/kube-flannel-ds" {
			t.Errorf("got the owner %q", check.Owner)
		}
	})

	t.Run("a busy pod's rejections are held against its baseline", func(t *testing.T) {
		busy := r.agent(t, "extra", "busy")
		r.logEvery(busy, 10*time.Second, 10*time.Minute, 0, rejectedLine, "served", "served", "served")
		baseline, err := r.cluster.Baseline(t.Context(), []string{"extra"})
		noError(t, err)
		if rate := baseline.Rejections["extra/busy"]; rate < 5.5 || rate > 6.5 {
			t.Errorf("got the rates %v, want 6 a minute", baseline.Rejections)
		}
		baseline.At = baseline.At.Add(-5 * time.Minute)
		wantAllPass(t, r.check(t, &baseline))
		wantFinding(t, r.check(t, recently()), "system.logs", issuer.Fail, subjectOf(busy), "rejections in container main")
	})

	t.Run("crash-loops on 401", func(t *testing.T) {
		pod := r.agent(t, "kube-system", "controller", waitingFor("CrashLoopBackOff"), restarted(4, time.Second))
		r.kubelet.Log(pod, false, time.Now(), "fatal: the server has asked for the client to provide credentials")
		checks := r.check(t, recently())
		wantFinding(t, checks, "system.authenticates", issuer.Fail, subjectOf(pod), "exited after logging")
		wantFinding(t, checks, "system.ready", issuer.Fail, subjectOf(pod), "CrashLoopBackOff")
		wantFinding(t, checks, "system.restarts", issuer.Fail, subjectOf(pod), "4 times")
	})

	t.Run("its account is gone", func(t *testing.T) {
		pod := r.agent(t, "kube-system", "orphan")
		noError(t, c.Client.CoreV1().ServiceAccounts(pod.Namespace).Delete(t.Context(), "orphan", metav1.DeleteOptions{}))
		wantFinding(t, r.check(t, nil), "system.authenticates", issuer.Fail, subjectOf(pod), `"orphan" no longer exists`)
		time.Sleep(time.Until(pod.CreationTimestamp.Add(time.Second))) // ages have whole seconds
		c.AddAccount(t, pod.Namespace, "orphan")
		wantFinding(t, r.check(t, nil), "system.authenticates", issuer.Fail, subjectOf(pod), "an earlier ServiceAccount")
	})

	t.Run("a node that boots is forgiven, and a pod that starts is waited for", func(t *testing.T) {
		addNode(t, c, "new", 2*time.Minute)
		r := r
		r.kubelet = c.StartKubelet(t, "new")
		stumbled := r.agent(t, "kube-system", "stumbled", onNode("new"), restarted(2, time.Minute))
		r.logEvery(stumbled, time.Second, time.Minute, 50*time.Second, rejectedLine)
		wantAllPass(t, r.check(t, recently()))
		starting := r.agent(t, "kube-system", "starting", waitingFor("ContainerCreating"))
		wantFinding(t, r.check(t, recently()), "system.ready", issuer.Waiting, subjectOf(starting), "ContainerCreating")
	})

	t.Run("restarts on a settled node", func(t *testing.T) {
		const soon = -time.Minute // after the baseline
		before := r.agent(t, "kube-system", "before", restarted(7, time.Hour))
		baseline, err := r.cluster.Baseline(t.Context(), nil)
		noError(t, err)
		if baseline.Restarts[string(before.UID)] != 7 {
			t.Errorf("got %+v", baseline)
		}
		wantAllPass(t, r.check(t, &baseline))
		leader := r.agent(t, "kube-system", "leader", restarted(1, soon))
		r.kubelet.Log(leader, true, time.Now(), "leader election lost")
		refused := r.agent(t, "kube-system", "refused", restarted(1, soon))
		r.kubelet.Log(refused, true, time.Now(), rejectedLine)
		checks := r.check(t, &baseline)
		wantFinding(t, checks, "system.restarts", issuer.Warn, subjectOf(leader), "no sign of a rejected token")
		wantFinding(t, checks, "system.restarts", issuer.Waiting, subjectOf(refused), "its token was rejected")
	})

	t.Run("a DaemonSet that lacks a pod", func(t *testing.T) {
		sets, labels := c.Client.AppsV1().DaemonSets("kube-system"), map[string]string{"app": "csi"}
		set, err := sets.Create(t.Context(), &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Name: "csi"}, Spec: appsv1.DaemonSetSpec{
			Selector: &metav1.LabelSelector{MatchLabels: labels},
			Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: testcluster.Pod("", "", "").Spec},
		}}, metav1.CreateOptions{})
		noError(t, err)
		set.Status.DesiredNumberScheduled, set.Status.CurrentNumberScheduled = 2, 1
		_, err = sets.UpdateStatus(t.Context(), set, metav1.UpdateOptions{})
		noError(t, err)
		wantFinding(t, r.check(t, &issuer.Baseline{At: time.Now().Add(time.Second)}), "system.ready", issuer.Fail, "kube-system/csi", "no pod on 1 node")
		noError(t, sets.Delete(t.Context(), "csi", metav1.DeleteOptions{}))
	})

	t.Run("the permissions asked for are enough", func(t *testing.T) {
		limited := connectTo(t, c.User(t, "job"))
		wantFinding(t, limited.Permissions(t.Context(), cluster.Needs{}), "permissions.kubernetes", issuer.Fail, "", "create serviceaccounts/token named default in kube-public")
		rule := func(verb, group string, resources ...string) rbacv1.PolicyRule {
			return rbacv1.PolicyRule{Verbs: []string{verb}, APIGroups: []string{group}, Resources: resources}
		}
		mint := rule("create", "", "serviceaccounts/token")
		mint.ResourceNames = []string{"default"}
		grantRules(t, c, "job", mint,
			rule("get", "", "nodes", "pods/log"), rule("list", "", "nodes", "pods", "namespaces", "serviceaccounts"),
			rule("list", "apps", "daemonsets"), rule("list", "coordination.k8s.io", "leases"), rule("get", "discovery.k8s.io", "endpointslices"),
			rule("list", rbacv1.GroupName, "roles", "rolebindings", "clusterroles", "clusterrolebindings"), rule("create", "authentication.k8s.io", "tokenreviews"),
			rbacv1.PolicyRule{Verbs: []string{"get"}, NonResourceURLs: []string{"/readyz/etcd", "/metrics", "/" + issuer.DiscoveryPath, "/" + issuer.KeysPath}})
		wantAllPass(t, limited.Permissions(t.Context(), cluster.Needs{}))
		wantFinding(t, limited.Permissions(t.Context(), cluster.Needs{Evict: true, Secrets: true}), "permissions.kubernetes", issuer.Fail, "", "list secrets, list configmaps, create pods/eviction")

		servers := serversOf(t, limited, 1)
		wantIssuers(t, servers[0], testcluster.Old)
		_, keyChecks := limited.Keys(t.Context(), servers)
		checks := slices.Concat(limited.System(t.Context(), servers, nil, nil), limited.CrossCheck(t.Context(), servers), keyChecks)
		wantAllPass(t, checks)
		wantFinding(t, checks, "system.authenticates", issuer.Pass, "", "standing in for 1")
		_, err := limited.Counters(t.Context(), servers)
		noError(t, err)
	})

	t.Run("logs are read for a bounded sample that has every workload", func(t *testing.T) {
		for i := range 210 {
			pod := testcluster.Pod(calico.Namespace, fmt.Sprint("calico-node-", i), "worker")
			pod.OwnerReferences, pod.Spec.ServiceAccountName = calico.OwnerReferences, calico.Spec.ServiceAccountName
			c.AddPod(t, pod)
		}
		last := r.agent(t, "kube-system", "zealous")
		r.logEvery(last, 30*time.Second, 5*time.Minute, 0, rejectedLine)
		before := r.kubelet.LogReads.Load()
		wantFinding(t, r.check(t, nil), "system.authenticates", issuer.Fail, subjectOf(last), "logs little else")
		if reads := r.kubelet.LogReads.Load() - before; reads != 200 {
			t.Errorf("read %d logs, want 200", reads)
		}
	})
}
