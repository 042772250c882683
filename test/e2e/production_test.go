//go:build e2e

package e2e

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"issuer-migrate/pkg/issuer"
	"issuer-migrate/test/lab"
)

const (
	longJob = lab.Namespace + "/" + lab.LongJob
	// waiveLongJob is the one waiver that the production shape needs: refresh never evicts a running Job's pod.
	waiveLongJob = "--waive=holders.pods=" + longJob
)

func TestProductionMigration(t *testing.T) {
	long(t)
	inLab(t, lab.Options{Production: true}, func(s *scenario) {
		s.wantNoGroupLabel()
		oldToken, job := s.newToken(), s.onlyPod(lab.Namespace, "job-name="+lab.LongJob)

		s.step("the running Job, and nothing else, holds up the drop")
		blocking := slices.DeleteFunc(s.stoppedBy(applyArgs()...), waitsForChurn)
		if len(blocking) == 0 {
			s.Error("the running Job is not in the way")
		}
		for _, check := range blocking {
			if check.Owner != longJob {
				s.Errorf("%s is in the way: %s", check.ID, check.Message)
			}
		}
		s.wantIssuers(lab.DiscoveryIssuer, lab.DefaultIssuer)

		s.migrate(0, applyArgs(waiveLongJob, "--wait", "3m")...) // for a worker that has just left
		s.lab.StopChurn()
		s.wantChurn()
		s.wantMigrated()
		s.wantReplacements(9)
		s.wantAccepted(oldToken, false)
		if now := s.onlyPod(lab.Namespace, "job-name="+lab.LongJob); now.UID != job.UID || now.Status.Phase != corev1.PodRunning {
			s.Error("the running Job was disturbed")
		}
		s.wantProductionWorking()
		s.wantNoRejections(10000)
	})
}

// waitsForChurn reports whether a finding is about a pod whose worker has just left. Its token is valid
// until Kubernetes removes the pod, so the gate rightly waits that minute.
func waitsForChurn(check issuer.Check) bool {
	return check.Result == issuer.Waiting && strings.Contains(check.Message, "its Node is gone")
}

// Restarting node-local-dns cuts its node's DNS, so the default refresh leaves it to clear by itself.
func TestProductionDefaultRefresh(t *testing.T) {
	long(t)
	inLab(t, lab.Options{Production: true, SingleControlPlane: true}, func(s *scenario) {
		command := s.wayThrough(s.dryRun("apply", "--discovery-store", lab.DiscoveryStore))
		if s.wantText(strings.Join(command, " "), "refresh.disruption=shop/mesh", "refresh.disruption=shop/operator"); slices.Contains(command, "--until") {
			s.Errorf("nothing needs a person, but the dry run's command stops half way: %q", command)
		}
		s.migrate(0, "apply", "--discovery-store", lab.DiscoveryStore, "--until", "switch", "--yes")
		caches, agents := s.podsOnFixedNodes("k8s-app=node-local-dns"), s.podsOnFixedNodes("k8s-app=calico-node")

		s.step("two lone replicas need a restart, and so consent")
		s.wantInTheWay(s.stoppedBy("tokens"), "holders.pods=shop/operator", "holders.pods=kube-system/calico-node")
		s.wantOneScreen([]string{"tokens"}, "shop/mesh", "shop/operator", "kube-system/calico-node")
		s.wantInTheWay(s.stoppedBy("apply", "--yes"), "refresh.disruption=shop/mesh", "refresh.disruption=shop/operator")
		s.wantOneScreen([]string{"apply", "--yes"}, "refresh.disruption=shop/mesh", "refresh.disruption=shop/operator")
		s.wantIssuers(lab.DiscoveryIssuer, lab.DefaultIssuer)
		if now := s.podsOnFixedNodes("k8s-app=node-local-dns"); !maps.Equal(now, caches) {
			s.Errorf("node-local-dns was restarted: its pods were %v, and are %v", caches, now)
		}
		for node, pod := range s.podsOnFixedNodes("k8s-app=calico-node") {
			isWorker := slices.ContainsFunc(s.lab.Workers(), func(i lab.Instance) bool { return i.ID == node })
			if isWorker && pod == agents[node] {
				s.Errorf("calico-node on %s was not replaced, so the refresh shows nothing", node)
			}
		}
		s.wantNoRejections(1000)
	})
}

// Plain kops has left one server on NEW alone. That one has to go first, and its drain can't evict calico-kube-controllers.
func TestProductionRescue(t *testing.T) {
	long(t)
	inLab(t, lab.Options{Production: true}, func(s *scenario) {
		s.shortenSoak()
		s.breakWithPlainKops()
		servers := s.lab.Servers()
		s.strandKubeControllers(servers[len(servers)-1].ID)
		s.wantStage("mixed", false)

		s.migrate(0, "apply", "--until", "switch", "--refresh", "all", "--yes")
		s.wantIssuers(lab.LegacyIssuer, lab.DefaultIssuer)
		s.lab.StopChurn()
		s.wantRescued()
		s.wantProductionWorking()
	})
}

// strandKubeControllers lets calico-kube-controllers start on the server whose tokens the others reject,
// and waits until it is unready and its budget refuses its eviction.
func (s *scenario) strandKubeControllers(server string) {
	const selector = "k8s-app=calico-kube-controllers"
	s.step("calico's first calls on %s happen to reach that server", server)
	s.lab.KeepCallsLocal(server)
	s.kubectl("delete", "pods", "--namespace", "kube-system", "--selector", "k8s-app=calico-node", "--field-selector", "spec.nodeName="+server)
	s.kubectl("wait", "node/"+server, "--for=condition=Ready", "--timeout=2m")
	others := "node-role.kubernetes.io/control-plane," + corev1.LabelHostname + "!=" + server
	s.kubectl("cordon", "--selector", others)
	s.kubectl("delete", "pods", "--namespace", "kube-system", "--selector", selector)
	s.kubectl("wait", "pods", "--namespace", "kube-system", "--selector", selector, "--for=condition=Ready", "--timeout=2m")
	s.kubectl("uncordon", "--selector", others)
	s.lab.KeepCallsLocal("")

	pod := s.onlyPod(metav1.NamespaceSystem, selector)
	if pod.Spec.NodeName != server {
		s.Fatalf("calico-kube-controllers is on %s, want %s", pod.Spec.NodeName, server)
	}
	s.kubectl("wait", "pod/"+pod.Name, "--namespace", "kube-system", "--for=condition=Ready=false", "--timeout=2m")
	s.eventually(time.Minute, func() error {
		err := s.lab.Client.PolicyV1().Evictions(pod.Namespace).Evict(s.Context(), &policyv1.Eviction{
			ObjectMeta:    metav1.ObjectMeta{Name: pod.Name, Namespace: pod.Namespace},
			DeleteOptions: &metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}},
		})
		if apierrors.HasStatusCause(err, policyv1.DisruptionBudgetCause) {
			return nil
		}
		return errors.Join(errors.New("the budget doesn't refuse the eviction of calico-kube-controllers"), err)
	})
}

// stoppedBy runs issuer-migrate, which a gate must stop, and returns what was in its way.
func (s *scenario) stoppedBy(args ...string) issuer.Checks {
	s.Helper()
	r := s.try("issuer-migrate", append(args, "-o", "json")...)
	var report struct{ Checks issuer.Checks }
	s.decode(r.Stdout, &report)
	blocking := inTheWay(report.Checks)
	if r.Code != 3 && r.Code != 4 || len(blocking) == 0 {
		s.Fatalf("issuer-migrate exited with %d and %d checks in its way, want a closed gate", r.Code, len(blocking))
	}
	return blocking
}

func (s *scenario) pods(namespace, selector string) []corev1.Pod {
	s.Helper()
	pods, err := s.lab.Client.CoreV1().Pods(namespace).List(s.Context(), metav1.ListOptions{LabelSelector: selector})
	s.check(err)
	return pods.Items
}

func (s *scenario) onlyPod(namespace, selector string) corev1.Pod {
	s.Helper()
	pods := s.pods(namespace, selector)
	if len(pods) != 1 {
		s.Fatalf("%d pods in %s match %s, want 1", len(pods), namespace, selector)
	}
	return pods[0]
}

// podsOnFixedNodes describes a DaemonSet's pod on each machine that the autoscaler leaves alone: its name and restarts.
func (s *scenario) podsOnFixedNodes(selector string) map[string]string {
	s.Helper()
	s.check(s.lab.Settle(s.Context()))
	pods, found := s.pods(metav1.NamespaceSystem, selector), map[string]string{}
	for _, instance := range s.lab.Instances() {
		if instance.Terminated || instance.Group == lab.AutoscaledGroup {
			continue
		}
		i := slices.IndexFunc(pods, func(pod corev1.Pod) bool { return pod.Spec.NodeName == instance.ID })
		if i < 0 || len(pods[i].Status.ContainerStatuses) == 0 {
			s.Fatalf("no pod that matches %s runs on %s", selector, instance.ID)
		}
		found[instance.ID] = fmt.Sprintf("%s (%d restarts)", pods[i].Name, pods[i].Status.ContainerStatuses[0].RestartCount)
	}
	return found
}

// wantChurn fails unless workers have both joined and left.
func (s *scenario) wantChurn() {
	s.Helper()
	autoscaled := slices.DeleteFunc(s.lab.Instances(), func(i lab.Instance) bool { return i.Group != lab.AutoscaledGroup })
	joined := len(autoscaled)
	left := len(slices.DeleteFunc(autoscaled, func(i lab.Instance) bool { return !i.Terminated }))
	s.step("%d workers joined and %d left", joined, left)
	if left < 3 {
		s.Error("too few workers came and went to show anything")
	}
}

// wantProductionWorking fails unless every add-on and workload that calls the API is still being answered.
func (s *scenario) wantProductionWorking() {
	s.Helper()
	s.wantStillCalling(lab.ProductionCallers())
	if s.lab.Counts()["report"].Accepted == 0 {
		s.Error("the CronJob has never run")
	}

	// CoreDNS logs only what is rejected. That it learns of a new Service shows that its watches are accepted.
	address := s.kubectl("create", "service", "clusterip", "newcomer", "--namespace", lab.Namespace, "--tcp=80", "-o", "jsonpath={.spec.clusterIP}")
	s.kubectl("rollout", "status", "deployment/coredns", "--namespace", "kube-system", "--timeout=2m")
	s.eventually(2*time.Minute, func() error {
		pods := s.pods(metav1.NamespaceSystem, "k8s-app=kube-dns")
		if len(pods) == 0 {
			return errors.New("CoreDNS has no pod")
		}
		for _, pod := range pods {
			if got, err := lookUp(s.Context(), pod.Status.PodIP, "newcomer."+lab.Namespace+".svc.cluster.local."); !slices.Contains(got, address) {
				return errors.Join(fmt.Errorf("%s answers %q for the new Service at %s", pod.Name, got, address), err)
			}
		}
		return nil
	})
}

func lookUp(ctx context.Context, server, name string) ([]string, error) {
	resolver := net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, net.JoinHostPort(server, "53"))
	}}
	return resolver.LookupHost(ctx, name)
}
