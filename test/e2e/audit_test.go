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

const rareManifest = `
apiVersion: v1
kind: ServiceAccount
metadata: {name: rare, namespace: %[1]s}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: rare, namespace: %[1]s}
rules: [{apiGroups: [""], resources: [configmaps], verbs: [update]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: rare, namespace: %[1]s}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: rare}
subjects: [{kind: ServiceAccount, name: rare, namespace: %[1]s}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: rare, namespace: %[1]s}
spec:
  selector:
    matchLabels: {app: rare}
  template:
    metadata:
      labels: {app: rare}
    spec:
      serviceAccountName: rare
      terminationGracePeriodSeconds: 1
      nodeSelector: {kubernetes.io/hostname: %[3]s}
      containers:
      - {name: main, image: %[2]s, args: [-name=rare, -mode=once, -every=24h]}
`

// startRareCaller starts a pod with a Role, which reads its token once and calls the API once a day.
func (s *scenario) startRareCaller(namespace, node string) {
	s.Helper()
	s.apply(fmt.Sprintf(rareManifest, namespace, lab.Image("client"), node))
	s.check(s.lab.AwaitCalls(s.Context(), "rare"))
}

// newOutsideToken returns a token for a client outside the cluster, of the account default/outsider.
func (s *scenario) newOutsideToken() string {
	s.Helper()
	s.apply("{apiVersion: v1, kind: ServiceAccount, metadata: {name: outsider, namespace: default}}")
	return strings.TrimSpace(s.kubectl("create", "token", "outsider", "--namespace", "default", "--duration=8760h"))
}

// TestAuditLog gives a cluster a log for the length of a migration. It restarts
// the workers' kubelets, so that tokens are renewed now and not in 48 minutes.
func TestAuditLog(t *testing.T) {
	long(t)
	inLab(t, lab.Options{SingleControlPlane: true}, func(s *scenario) {
		s.apply(fmt.Sprintf(watcherManifest, lab.Namespace, lab.Image("client")))
		s.check(s.lab.AwaitCalls(s.Context(), "watcher"))
		s.startRareCaller(lab.Namespace, s.lab.Workers()[0].ID)
		outsider := s.canaryClient(s.newOutsideToken(), false)
		defer outsider.stop()
		s.wantAuditSettings(false)

		s.wantReport(0, []string{"plan", "--discovery-store", lab.DiscoveryStore, "--enable-audit=false"}, "audit.enabled", "--enable-audit")
		s.migrate(0, "apply", "--discovery-store", lab.DiscoveryStore, "--until", "switch", "--yes")
		s.wantAuditSettings(true)
		outsider.awaitAccepted(s)
		for _, worker := range s.lab.Workers() {
			s.check(s.lab.RestartKubelet(s.Context(), worker.ID))
		}

		s.step("the logs name the outside client, the watcher and the clients that read their token once")
		s.eventually(8*time.Minute, func() error {
			var report struct{ Holders []issuer.Holder }
			s.decode(s.try("issuer-migrate", "tokens", "-o", "json").Stdout, &report)
			for name, evidence := range map[string]string{
				"outsider": "called from", "watcher": "keeps a watch open on the old token", "read-once": "still using", "reloading": "moved on",
				"rare": "has not been seen on a new token",
			} {
				named := slices.DeleteFunc(slices.Clone(report.Holders), func(h issuer.Holder) bool { return !strings.HasPrefix(h.Name, name) })
				if len(named) == 0 || slices.ContainsFunc(named, func(h issuer.Holder) bool { return !strings.Contains(h.Evidence, evidence) }) {
					time.Sleep(20 * time.Second) // each look starts probes
					return fmt.Errorf("the evidence for %s lacks %q: %+v", name, evidence, named)
				}
			}
			return nil
		})

		s.step("the outside client stops the drop, so no application is restarted yet")
		// Its watch would get 12 minutes.
		s.migrate(0, "refresh", "--yes", "-l", "app=watcher")
		r := s.migrate(3, "apply", "--yes")
		s.wantText(r.Stdout, "holders.outside", "default/outsider")
		if got := restartedIn(lab.Namespace, r.Stderr); len(got) > 0 {
			s.Errorf("restarted %v, for a gate that stays shut", got)
		}
		s.wantIssuers(lab.DiscoveryIssuer, lab.DefaultIssuer)

		s.step("with a new token for it the drop goes ahead, and only the guilty are restarted")
		outsider.stop()
		renewed := s.canaryClient(s.newOutsideToken(), false)
		defer renewed.stop()
		renewed.awaitAccepted(s)
		r = s.migrate(0, "apply", "--wait", "8m", "--waive", "refresh.disruption=shop/rare", "--yes")
		if got := restartedIn(lab.Namespace, r.Stderr); !slices.Equal(got, []string{"rare", "read-once"}) {
			s.Errorf("restarted %v, want rare and read-once", got)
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
