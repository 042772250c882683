//go:build e2e

package e2e

import (
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"issuer-migrate/internal/evidence/probe"
	"issuer-migrate/pkg/issuer"
	"issuer-migrate/test/lab"
)

// TestEvidenceProbes runs the probes through real kubelets: killed half way, and on a node whose CNI is broken.
func TestEvidenceProbes(t *testing.T) {
	long(t)
	inLab(t, lab.Options{SingleControlPlane: true}, func(s *scenario) {
		signatures := s.signaturesOnNodes()
		wantNoSignature := func(text string) {
			s.Helper()
			if slices.ContainsFunc(signatures, func(signature string) bool { return strings.Contains(text, signature[:16]) }) {
				s.Error("a token's signature was printed")
			}
		}

		s.step("a run is killed while its probes are out")
		killed := s.start("issuer-migrate", "tokens")
		s.awaitProbes(func(pods []corev1.Pod) bool { return len(pods) > 0 })
		s.check(killed.Process.Kill())
		wantNoSignature(killed.wait().Output())
		for _, pod := range s.awaitProbes(func(pods []corev1.Pod) bool {
			return len(pods) > 0 && !slices.ContainsFunc(pods, func(p corev1.Pod) bool { return p.Status.Phase != corev1.PodSucceeded })
		}) {
			log := s.kubectl("logs", "-n", pod.Namespace, pod.Name)
			s.wantText(log, `"iss":"`+lab.DefaultIssuer+`"`, "host calico-kubeconfig")
			wantNoSignature(log)
		}

		worker := s.lab.Workers()[0].ID
		s.step("the CNI plugin of %s loses its credentials", worker)
		s.on(worker, `cp /etc/cni/net.d/calico-kubeconfig /etc/cni/net.d/saved-kubeconfig && sed -i 's/token: .*/token: refused/' /etc/cni/net.d/calico-kubeconfig`)
		r, checks := s.checksOf("verify", "-o", "json")
		wantNoSignature(r.Output())
		if found := slices.DeleteFunc(checks, func(c issuer.Check) bool { return c.ID != "nodes.sandbox" }); r.Code != 3 ||
			len(found) != 1 || found[0].Subject != worker || found[0].Result != issuer.Fail || !strings.Contains(found[0].Message, "Unauthorized") {
			s.Errorf("verify exited with %d, and the sandbox probes say %+v", r.Code, found)
		}
		wantNoSignature(s.wantProbed(worker, "saved-kubeconfig"))

		s.step("and then its configuration, so that the node is NotReady")
		s.on(worker, "cp /etc/cni/net.d/saved-kubeconfig /etc/cni/net.d/calico-kubeconfig && rm /etc/cni/net.d/10-calico.conflist")
		s.kubectl("wait", "--for=condition=Ready=false", "node/"+worker, "--timeout=2m")
		wantNoSignature(s.wantProbed(worker, "calico-kubeconfig"))

		if left := s.awaitProbes(func([]corev1.Pod) bool { return true }); len(left) > 0 {
			s.Errorf("%d probe pods are left", len(left))
		}
	})
}

// checksOf runs a command that prints JSON, without logging all of that.
func (s *scenario) checksOf(args ...string) (result, issuer.Checks) {
	s.Helper()
	r := s.spawn(io.Discard, "issuer-migrate", args...).wait()
	if r.Code == 1 {
		s.Fatalf("issuer-migrate %s could not work:\n%s", strings.Join(args, " "), r.Output())
	}
	var report struct{ Checks issuer.Checks }
	s.decode(r.Stdout, &report)
	return r, report.Checks
}

// wantProbed fails unless `tokens` can read every node, and on this one finds what the text names. It returns the output.
func (s *scenario) wantProbed(node, text string) string {
	s.Helper()
	r, checks := s.checksOf("tokens", "-o", "json")
	var report struct{ Holders []issuer.Holder }
	s.decode(r.Stdout, &report)
	if r.Code != 0 || !slices.ContainsFunc(report.Holders, func(h issuer.Holder) bool { return h.Node == node && strings.Contains(h.Evidence, text) }) {
		s.Errorf("tokens exited with %d, and found no %q on %s: %+v\n%+v", r.Code, text, node, report.Holders, checks)
	}
	return r.Output()
}

// awaitProbes returns the probe pods once they are as wanted.
func (s *scenario) awaitProbes(wanted func([]corev1.Pod) bool) (pods []corev1.Pod) {
	s.Helper()
	s.eventually(time.Minute, func() error {
		list, err := s.lab.Client.CoreV1().Pods("").List(s.Context(), metav1.ListOptions{LabelSelector: probe.Label})
		if err != nil {
			return err
		}
		if pods = list.Items; !wanted(pods) {
			return fmt.Errorf("the %d probe pods are not as expected", len(pods))
		}
		return nil
	})
	return pods
}

// signaturesOnNodes returns the signatures of the tokens that the node probe reads.
func (s *scenario) signaturesOnNodes() []string {
	s.Helper()
	var signatures []string
	for _, instance := range s.lab.Instances() {
		text := s.on(instance.ID, `grep -h . /etc/cni/net.d/calico-kubeconfig /var/lib/kubelet/pods/*/volumes/*projected/*/token`)
		matches := regexp.MustCompile(`eyJ[\w-]+\.eyJ[\w-]+\.([\w-]+)`).FindAllStringSubmatch(text, -1)
		if len(matches) < 2 {
			s.Fatalf("found only %d tokens on %s", len(matches), instance.ID)
		}
		for _, match := range matches {
			signatures = append(signatures, match[1])
		}
	}
	return signatures
}
