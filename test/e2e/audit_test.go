//go:build e2e

package e2e

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"issuer-migrate/pkg/issuer"
	"issuer-migrate/test/lab"
)

const watcherManifest = `
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: watcher, namespace: %[1]s}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: view}
subjects: [{kind: ServiceAccount, name: default, namespace: %[1]s}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: watcher, namespace: %[1]s}
spec:
  selector:
    matchLabels: {app: watcher}
  template:
    metadata:
      labels: {app: watcher}
    spec:
      terminationGracePeriodSeconds: 1
      nodeSelector: {node-role.kubernetes.io/node: ""}
      containers:
      - {name: main, image: %[2]s, args: [-name=watcher, -mode=watch, -every=1s]}
`

// TestAuditLog gives a cluster a log for the length of a migration. It restarts
// the workers' kubelets, so that tokens are renewed now and not in 48 minutes.
func TestAuditLog(t *testing.T) {
	long(t)
	inLab(t, lab.Options{SingleControlPlane: true}, func(s *scenario) {
		s.apply(fmt.Sprintf(watcherManifest, lab.Namespace, lab.Image("client")))
		s.check(s.lab.AwaitCalls(s.Context(), "watcher"))
		s.kubectl("create", "serviceaccount", "outsider")
		mint := func() string { return strings.TrimSpace(s.kubectl("create", "token", "outsider", "--duration=8760h")) }
		outsider := s.canaryClient(mint(), false)
		defer outsider.stop()
		s.wantAuditSettings(false)

		s.wantText(s.migrate(0, "plan", "--discovery-store", lab.DiscoveryStore).Stdout, "audit.enabled", "--enable-audit")
		s.migrate(0, "apply", "--discovery-store", lab.DiscoveryStore, "--enable-audit", "--until", "switch", "--yes")
		s.wantAuditSettings(true)
		outsider.awaitAccepted(s)
		for _, worker := range s.lab.Workers() {
			s.check(s.lab.RestartKubelet(s.Context(), worker.ID))
		}

		s.step("the logs name the outside client, the watcher and the client that read its token once")
		s.eventually(8*time.Minute, func() error {
			var report struct{ Holders []issuer.Holder }
			s.decode(s.try("issuer-migrate", "tokens", "-o", "json").Stdout, &report)
			for name, evidence := range map[string]string{
				"outsider": "called from", "watcher": "keeps a watch open on the old token", "read-once": "still using", "reloading": "moved on",
			} {
				named := slices.DeleteFunc(slices.Clone(report.Holders), func(h issuer.Holder) bool { return !strings.HasPrefix(h.Name, name) })
				if len(named) == 0 || slices.ContainsFunc(named, func(h issuer.Holder) bool { return !strings.Contains(h.Evidence, evidence) }) {
					time.Sleep(20 * time.Second) // each look starts probes
					return fmt.Errorf("the evidence for %s lacks %q: %+v", name, evidence, named)
				}
			}
			return nil
		})

		s.step("the outside client stops the drop, and only the guilty are restarted")
		s.migrate(0, "refresh", "--yes", "-l", "app=watcher") // needed would give its watch 12 minutes
		r := s.migrate(3, "apply", "--refresh", "needed", "--yes")
		s.wantText(r.Stdout, "holders.outside", "default/outsider")
		if got := restartedIn(lab.Namespace, r.Stderr); !slices.Equal(got, []string{"read-once"}) {
			s.Errorf("restarted %v, want only read-once", got)
		}
		s.wantIssuers(lab.DiscoveryIssuer, lab.DefaultIssuer)

		s.step("with a new token for it, the drop goes ahead")
		outsider.stop()
		renewed := s.canaryClient(mint(), false)
		defer renewed.stop()
		renewed.awaitAccepted(s)
		if r = s.migrate(0, "apply", "--refresh", "needed", "--wait", "5m", "--yes"); len(restartedIn(lab.Namespace, r.Stderr)) > 0 {
			s.Error("more pods were restarted")
		}
		s.wantMigrated()
		s.wantAuditSettings(false)
		renewed.awaitAccepted(s)
		if n := outsider.rejected.Load() + renewed.rejected.Load(); n > 0 {
			s.Errorf("the outside client was refused %d times", n)
		}
		s.wantNoRejections(1000)
	})
}

// wantAuditSettings fails unless the spec and the applied spec both have audit settings, or neither has a trace of them.
func (s *scenario) wantAuditSettings(want bool) {
	s.Helper()
	for _, args := range [][]string{{"get", "cluster", "-o", "yaml"}, {"get", "cluster", "--full", "-o", "yaml"}} {
		if text := s.kops(args...); strings.Contains(strings.ToLower(text), "audit") != want || strings.Contains(text, "fileAssets") != want {
			s.Errorf("audit settings are wanted: %t, in\n%s", want, text)
		}
	}
}

var replacingLine = regexp.MustCompile(`replacing pods of \w+/(\S+) in (\S+):`)

// restartedIn returns the workloads of a namespace that a run's progress shows being restarted.
func restartedIn(namespace, progress string) (names []string) {
	for _, match := range replacingLine.FindAllStringSubmatch(progress, -1) {
		if match[2] == namespace {
			names = append(names, match[1])
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}
