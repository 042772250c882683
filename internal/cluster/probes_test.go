package cluster

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"issuer-migrate/internal/evidence/probe"
	"issuer-migrate/internal/testcluster"
	"issuer-migrate/pkg/issuer"
)

// playKubelets calls react for each new probe pod, and saves its status. Calling the
// result ends that, and returns the most probes that existed at a time.
func (s site) playKubelets(t *testing.T, react func(*corev1.Pod)) (stop func() int) {
	t.Helper()
	events, err := s.Client.CoreV1().Pods("").Watch(t.Context(), metav1.ListOptions{LabelSelector: probe.Label, ResourceVersion: "0"})
	made(t)(nil, err)
	var group sync.WaitGroup
	var existing, most int
	group.Go(func() {
		for event := range events.ResultChan() {
			switch pod, _ := event.Object.(*corev1.Pod); event.Type {
			case watch.Deleted:
				existing--
			case watch.Added:
				existing++
				most = max(most, existing)
				react(pod)
				// It may have been deleted, which is some tests' point.
				_, _ = s.Client.CoreV1().Pods(pod.Namespace).UpdateStatus(t.Context(), pod, metav1.UpdateOptions{})
			}
		}
	})
	return func() int {
		events.Stop()
		group.Wait()
		return most
	}
}

func (s site) probePods(t *testing.T) []corev1.Pod {
	t.Helper()
	pods, err := s.Client.CoreV1().Pods("").List(t.Context(), metav1.ListOptions{LabelSelector: probe.Label})
	made(t)(nil, err)
	return pods.Items
}

func setState(pod *corev1.Pod, state corev1.ContainerState) {
	pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "probe", State: state}}
}

// warnAbout records a warning about a pod, as kubelet would. Events are listed in the order of their suffixes.
func (s site) warnAbout(t *testing.T, pod *corev1.Pod, suffix, reason, message string) {
	if _, err := s.Client.CoreV1().Events(pod.Namespace).Create(t.Context(), &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{Name: pod.Name + "." + suffix}, InvolvedObject: corev1.ObjectReference{Namespace: pod.Namespace, UID: pod.UID},
		Type: "Warning", Reason: reason, Message: message,
	}, metav1.CreateOptions{}); err != nil {
		t.Error(err)
	}
}

// wantFindings compares, by subject, the result and a part of the message of the checks with an id.
func wantFindings(t *testing.T, checks issuer.Checks, id string, want map[string]string) {
	t.Helper()
	checks = slices.DeleteFunc(slices.Clone(checks), func(c issuer.Check) bool { return c.ID != id })
	for _, check := range checks {
		result, part, _ := strings.Cut(want[check.Subject], ": ")
		if string(check.Result) != result || !strings.Contains(check.Message, part) {
			t.Errorf("got %+v, want %q", check, want[check.Subject])
		}
	}
	if len(checks) != len(want) {
		t.Errorf("got %d checks, want %d: %+v", len(checks), len(want), checks)
	}
}

// The probes' way through a real kubelet is tested in the lab. Here only what can go wrong is played.
func (s site) testProbes(t *testing.T) {
	ready := func(status corev1.ConditionStatus, message string) func(*corev1.Node) {
		return func(n *corev1.Node) { n.Status.Conditions[0].Status, n.Status.Conditions[0].Message = status, message }
	}
	for name, change := range map[string]func(*corev1.Node){
		"windows": func(n *corev1.Node) { n.Labels[corev1.LabelOSStable] = "windows" },
		"silent":  ready(corev1.ConditionUnknown, "Kubelet stopped posting node status."),
		"no-cni":  ready(corev1.ConditionFalse, "container runtime network not ready: NetworkReady=false reason:NetworkPluginNotReady"),
	} {
		node := testcluster.Node(name)
		change(node)
		made(t)(s.Client.CoreV1().Nodes().Create(t.Context(), node, metav1.CreateOptions{}))
	}

	t.Run("refused by Pod Security", func(t *testing.T) {
		made(t)(s.Client.CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{
			Name: "restricted", Labels: map[string]string{"pod-security.kubernetes.io/enforce": "restricted"},
		}}, metav1.CreateOptions{}))
		search := switchedAt(nextSecond())
		search.NodeProbe, search.Probes.Namespace = true, "restricted"
		s.AddNode(t, "made-after-the-switch")
		const refused = "unknown: violates PodSecurity"
		wantFindings(t, s.holders(t, search).Checks, "holders.nodes", map[string]string{
			"control-plane-1": refused, "worker": refused, "no-cni": refused,
			"windows": "unknown: runs Windows", "silent": "unknown: not Ready: Kubelet stopped posting",
		})
	})

	t.Run("sandboxes", func(t *testing.T) {
		for _, name := range []string{"a-unauthorized", "a-hangs", "drained", "drained-twice", "full", "no-image"} {
			s.AddNode(t, name)
		}
		drained := false
		stop := s.playKubelets(t, func(pod *corev1.Pod) {
			switch node := pod.Spec.NodeName; {
			case node == "a-hangs":
			case node == "a-unauthorized":
				// The complaint of a node that was still booting must not hide the later one.
				s.warnAbout(t, pod, "1", "NetworkNotReady", "network is not ready")
				s.warnAbout(t, pod, "2", "FailedCreatePodSandBox", "plugin with eyJhbGciOjF9.eyJhIjoxfQ.c2ln failed: Unauthorized")
			case node == "drained-twice":
				// A drain with a grace period of its own leaves the pod terminating.
				setState(pod, corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: 137}})
				if err := s.Client.CoreV1().Pods(pod.Namespace).Delete(t.Context(), pod.Name, *metav1.NewDeleteOptions(30)); err != nil {
					t.Error(err)
				}
				pod.ResourceVersion = ""
			case node == "drained" && !drained:
				drained = s.Client.CoreV1().Pods(pod.Namespace).Delete(t.Context(), pod.Name, metav1.DeleteOptions{}) == nil
			case node == "full":
				pod.Status.Phase, pod.Status.Reason = corev1.PodFailed, "OutOfpods"
			case node == "no-image":
				setState(pod, corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "ImagePullBackOff"}})
			default:
				succeed(pod)
			}
		})
		checks := s.verify.Sandboxes(t.Context(), Probes{Namespace: "restricted", Parallel: 4, Timeout: 4 * time.Second})
		if most := stop(); most != 4 {
			t.Errorf("%d probes existed at a time, want 4", most)
		}
		wantFindings(t, checks, "nodes.sandbox", map[string]string{
			"a-unauthorized": "fail: plugin with [token] failed: Unauthorized", "a-hangs": "unknown: did not start (waited 4s)",
			"full": "warn: no room for another pod (OutOfpods)", "no-image": "unknown: ImagePullBackOff",
			"drained-twice": "waiting: deleted before it finished", "windows": "unknown: Windows", "silent": "unknown: not Ready",
		})
		if left := s.probePods(t); len(left) > 0 {
			t.Errorf("%d probes are left", len(left))
		}
	})

	t.Run("cancelled", func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		stop := s.playKubelets(t, func(*corev1.Pod) { cancel() })
		_, err := s.verify.Holders(ctx, Search{NodeProbe: true})
		stop()
		if left := s.probePods(t); !errors.Is(err, context.Canceled) || len(left) > 0 {
			t.Errorf("got %v, and %d probes are left", err, len(left))
		}
	})

	t.Run("leftovers", func(t *testing.T) {
		for name, phase := range map[string]corev1.PodPhase{"done": corev1.PodSucceeded, "running": corev1.PodRunning} {
			pod := testcluster.Pod("kube-system", name, "worker")
			pod.Labels, pod.Spec.ActiveDeadlineSeconds, pod.Status.Phase = map[string]string{probe.Label: "node"}, new(int64(120)), phase
			s.AddPod(t, pod)
		}
		made(t)(nil, s.verify.RemoveProbes(t.Context(), Probes{}))
		for i, later := range []time.Duration{time.Minute, 3 * time.Minute} {
			if left := s.probePods(t); len(left) != 2-i || left[len(left)-1].Name != "running" {
				t.Fatalf("before the sweep at %s, %d probes are left", later, len(left))
			}
			made(t)(nil, s.verify.probeRunner(Probes{}, "").Sweep(t.Context(), time.Now().Add(later)))
		}
		if left := s.probePods(t); len(left) > 0 {
			t.Errorf("%d probes are left after their deadline", len(left))
		}
	})
}
