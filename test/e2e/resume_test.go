//go:build e2e

package e2e

import (
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"issuer-migrate/test/lab"
	"issuer-migrate/test/lab/awsfront"
)

// moment tells when a run of the product has reached a certain point.
type moment func(*process) bool

func saying(line string) moment {
	return func(p *process) bool { return strings.Contains(p.stderr.String(), line) }
}

func (s *scenario) afterTerminating(count int) moment {
	return func(*process) bool { return s.replacements() >= count }
}

// reaches waits for the moment, and reports whether it came before the run ended.
func (p *process) reaches(now moment) bool {
	for !now(p) {
		select {
		case <-p.done:
			return false
		case <-time.After(20 * time.Millisecond):
		}
	}
	return true
}

// interrupt runs the product, with a new home and working folder, and signals it at the moment.
func (s *scenario) interrupt(signal os.Signal, now moment, args ...string) {
	s.Helper()
	s.Setenv("HOME", s.TempDir())
	s.Chdir(s.TempDir())
	p := s.start("issuer-migrate", args...)
	if !p.reaches(now) {
		// The scenario goes on, to show whatever else is wrong.
		s.Errorf("the run ended with %d before it reached the point", p.wait().Code)
		s.check(s.lab.Settle(s.Context()))
		return
	}
	s.check(p.Process.Signal(signal))
	if code := p.wait().Code; code == 0 {
		s.Error("the interrupted run exited with 0")
	}
}

// shortenSoak is for scenarios that are not about the canary.
func (s *scenario) shortenSoak() { s.Setenv("ISSUER_MIGRATE_SOAK", "2s") }

// dropLock spares the scenario the 20 s in which a dead run's lock lapses.
func (s *scenario) dropLock() {
	s.Helper()
	s.eventually(time.Minute, func() error { // a server that is on its way out may cut the request short
		if r := s.try("kubectl", "delete", "lease", "issuer-migrate", "--namespace", "kube-system", "--ignore-not-found"); r.Code != 0 {
			return errors.New(r.Stderr)
		}
		return nil
	})
}

func TestKilledAndResumed(t *testing.T) {
	long(t)
	inLab(t, lab.Options{}, func(s *scenario) {
		s.shortenSoak()
		kills := 0
		kill := func(point string, now moment, more ...string) {
			s.Helper()
			kills++
			s.step("kill %d: %s", kills, point)
			s.interrupt(syscall.SIGKILL, now, applyArgs(more...)...)
		}

		kill("as the spec is edited", saying("trust: setting the issuers"))
		// The next run has to wait for the lock to lapse.
		s.lab.Front.Set(awsfront.Settings{})
		kill("half way through kops update", func(*process) bool {
			return s.lab.Front.Stats().Calls["ec2:CreateLaunchTemplateVersion"] > 0
		})
		s.dropLock()
		slowDrain := []string{"--roll-arg=--post-drain-delay=5s", "--roll-arg=--validate-count=1"}
		kill("with a server drained but not terminated", s.withNodeCordoned(), slowDrain...)
		time.Sleep(6 * time.Second)
		s.wantReplacements(0) // kops died with the product
		s.dropLock()
		kill("with a replacement booting", s.afterTerminating(2))
		s.dropLock()
		kill("as the gate of the switch publishes", saying("switch: publishing"))
		s.dropLock()
		kill("between the edit and kops update", saying("switch: running kops update"))
		s.dropLock()

		s.step("Ctrl-C in the switch, and then the autoscaler replaces a server")
		s.interrupt(os.Interrupt, s.afterTerminating(4), applyArgs()...)
		s.check(s.lab.Settle(s.Context()))
		s.check(s.lab.Terminate(s.Context(), s.lab.Servers()[0].ID))

		kill("with the last signer of OLD terminating", s.afterTerminating(6))
		s.dropLock()
		kill("with pods being replaced", s.withPodReplaced())
		s.dropLock()
		kill("as the gate of the drop opens", saying("the gate is open"))
		s.dropLock()
		kill("half way through the drop", s.afterTerminating(8))
		s.dropLock()
		kill("with the last server booting", s.afterTerminating(9))

		// The run that only has the soak left still says what comes after the migration.
		s.wantText(s.migrate(0, applyArgs()...).Stdout, "issuer-migrate enable webhook")
		s.wantMigrated()
		s.wantReplacements(9) // none twice
		s.wantNoRejections(2000)
	})
}

func (s *scenario) withNodeCordoned() moment {
	return func(*process) bool {
		time.Sleep(200 * time.Millisecond)
		nodes, err := s.lab.Client.CoreV1().Nodes().List(s.Context(), metav1.ListOptions{FieldSelector: "spec.unschedulable=true"})
		return err == nil && len(nodes.Items) > 0
	}
}

// withPodReplaced is when the first calico-node pod of a worker has gone.
func (s *scenario) withPodReplaced() moment {
	list := func(node string) []corev1.Pod {
		pods, err := s.lab.Client.CoreV1().Pods("kube-system").List(s.Context(), metav1.ListOptions{
			LabelSelector: "k8s-app=calico-node", FieldSelector: "spec.nodeName=" + node,
		})
		if err != nil {
			return nil
		}
		return pods.Items
	}
	since := time.Now()
	return func(*process) bool {
		time.Sleep(200 * time.Millisecond)
		return slices.ContainsFunc(s.lab.Workers(), func(worker lab.Instance) bool {
			return slices.ContainsFunc(list(worker.ID), func(pod corev1.Pod) bool { return pod.CreationTimestamp.After(since) })
		})
	}
}

// oldestKubernetes is a release of the oldest minor version that the lab's kOps allows.
const oldestKubernetes = "1.32.2"

// One run shows four things: a single control plane, the oldest Kubernetes, a faulty AWS, and two runs at once.
func TestSingleControlPlaneInBadWeather(t *testing.T) {
	long(t)
	inLab(t, lab.Options{SingleControlPlane: true, Kubernetes: oldestKubernetes}, func(s *scenario) {
		s.shortenSoak()
		version, err := s.lab.Client.Discovery().ServerVersion()
		s.check(err)
		s.wantText(version.GitVersion, "v"+oldestKubernetes)
		s.wantText(s.migrate(0, "plan", "--discovery-store", lab.DiscoveryStore).Stdout, "control-plane.single")

		// Calls about the bucket and the provider fail often. Of the hundreds that kops makes, fewer do.
		s.lab.Front.Set(awsfront.Settings{Faults: []awsfront.Fault{
			{Kind: awsfront.Throttle, Call: "s3:*Bucket*", Every: 5},
			{Kind: awsfront.ServerError, Call: "s3:*Bucket*", Every: 7},
			{Kind: awsfront.Throttle, Call: "iam:*OpenIDConnect*", Every: 4},
			{Kind: awsfront.LostReply, Call: "iam:CreateOpenIDConnectProvider", Count: 1},
			{Kind: awsfront.ServerError, Call: "s3:PutObject", Every: 5},
			{Kind: awsfront.Throttle, Call: "*", Every: 150},
			{Kind: awsfront.ServerError, Call: "*", Every: 190},
		}})

		one, other := s.start("issuer-migrate", applyArgs()...), s.start("issuer-migrate", applyArgs()...)
		select {
		case <-one.done:
			one, other = other, one
		case <-other.done:
		}
		refused := other.wait()
		if refused.Code != 4 {
			s.Fatalf("of two runs at once, the first to end exited with %d, want 4", refused.Code)
		}
		s.wantText(refused.Stdout, "lock.held", "pid "+strconv.Itoa(one.Process.Pid))

		s.step("the lock outlasts the API's outage")
		if !one.reaches(s.afterTerminating(1)) {
			s.Fatal("the run that had the lock ended before it replaced a server")
		}
		s.check(s.lab.Settle(s.Context()))
		s.wantText(s.migrate(4, applyArgs()...).Stdout, "lock.held")

		if code := one.wait().Code; code != 0 {
			s.Fatalf("the run that had the lock exited with %d", code)
		}
		injected := s.lab.Front.Stats().Injected
		s.step("AWS failed %d calls", injected)
		if injected < 10 {
			s.Error("too few calls failed to show anything")
		}
		s.lab.Front.Set(awsfront.Settings{})
		s.wantMigrated()
		s.wantReplacements(3)
		s.wantNoRejections(500)
	})
}
