//go:build e2e

package e2e

import (
	_ "embed"
	"fmt"
	"slices"
	"strings"
	"testing"
	"text/template"
	"time"

	"issuer-migrate/pkg/issuer"
	"issuer-migrate/test/lab"
)

//go:embed evidence_holders.yaml
var plantedManifest string

// plantedCallers are the planted workloads that call the API.
var plantedCallers = []string{"reads-once", "custom-path", "sub-path", "pasted", "minter", "budgeted", "bare", "multus", "legacy-only", "legacy-beside"}

// plantedHolder is one of the things that must stop the drop.
type plantedHolder struct {
	// findings are its checks, as ID=SUBJECT or ID=OWNER.
	findings []string
	code     int
	text     string
}

// TestEvidenceHolders plants every kind of holder in one cluster, since a pod
// with an old token can't be made after the switch. To show that each stops the
// drop alone, the gate is asked once for each, with all the others waived.
func TestEvidenceHolders(t *testing.T) {
	long(t)
	inLab(t, lab.Options{SingleControlPlane: true, AuditLog: true}, func(s *scenario) {
		stalled, multus := s.lab.Workers()[0].ID, s.lab.Workers()[1].ID
		s.plantHolders(multus)
		s.on(stalled, "touch /etc/lab/calico-stall")
		untouched := s.plantedPods("app in (orphan,legacy-only)")

		s.step("a forecast names the holders before anything has changed")
		s.wantReport(0, []string{"tokens", "--verbose", "--discovery-store", lab.DiscoveryStore},
			"reads-once", "subPath", "calico-kubeconfig", "multus.kubeconfig", "can create tokens")

		s.migrate(0, "apply", "--yes", "--until", "switch", "--discovery-store", lab.DiscoveryStore)
		s.step("replacing the pods that are not part of the experiment")
		s.try("issuer-migrate", "refresh", "--yes", "-l", "app in (read-once,reloading,pasted,legacy-beside)")
		s.try("issuer-migrate", "refresh", "--yes", "-l", "k8s-app in (calico-node,aws-cloud-controller-manager)")

		holders := []plantedHolder{
			{[]string{"holders.pods=planted/reads-once"}, 4, "its token file is old"},
			{[]string{"holders.host=" + stalled}, 3, "/etc/cni/net.d/calico-kubeconfig"},
			{[]string{"holders.host=" + multus, "holders.pods=planted/multus"}, 3, "/etc/cni/net.d/multus.d/multus.kubeconfig"},
			{[]string{"holders.pods=planted/custom-path"}, 4, "no counter shows the use of its 24h token at /vault/jwt"},
			{[]string{"holders.pods=planted/sub-path"}, 3, "/jwt with subPath"},
			{[]string{"holders.secrets=planted/ci", "holders.outside=planted/ci"}, 3, "key kubeconfig"},
			{[]string{"holders.pods=planted/minter", "holders.outside=planted/app"}, 3, "can create tokens"},
			{[]string{"holders.pods=planted/budgeted"}, 4, "its token file is old"},
			{[]string{"holders.pods=planted/bare"}, 4, "its token file is old"},
		}
		s.step("with every planted holder waived the gate is open: nothing else blocks")
		s.check(s.lab.Settle(s.Context()))
		r, open := s.gateWithout(holders)
		if r.Code != 0 {
			s.Errorf("the gate exits %d: %v", r.Code, inTheWay(open))
		}
		s.wantText(fmt.Sprint(open), "its ServiceAccount planted/orphan no longer exists", "Recreate the account")
		for i, holder := range holders {
			s.wantAlone(holder, slices.Delete(slices.Clone(holders), i, i+1))
		}

		s.step("the audit logs name the token that the controller cached, also from files")
		args := []string{"tokens", "--node-probe=false"}
		s.wantReport(3, args, `"minter" called from`)
		logs, err := s.lab.AuditLogs()
		s.check(err)
		for _, path := range logs {
			args = append(args, "--audit-log", path)
		}
		s.wantReport(3, args, `"minter" called from`)

		s.step("apply names all that needs a person, and until then restarts no application")
		idle := s.plantedPods("app!=multus")
		s.wantReport(3, applyArgs(), "planted/ci", "planted/bare", "it is a bare pod", "planted/budgeted", "budget", stalled)
		s.wantIssuers(lab.DiscoveryIssuer, lab.DefaultIssuer)
		if now := s.plantedPods("app!=multus"); now != idle {
			s.Errorf("the pods changed from %s to %s", idle, now)
		}

		s.step("eviction clears what it can, and names the rest")
		stuck := s.plantedPods("app=budgeted") + s.plantedPods("!app,!job-name")
		s.wantReport(3, []string{"refresh", "--yes", "--namespace", "planted"}, "planted/bare", "planted/budgeted", "budget")
		if now := s.plantedPods("app=budgeted") + s.plantedPods("!app,!job-name"); now != stuck {
			s.Errorf("pods that must not be evicted changed from %s to %s", stuck, now)
		}

		s.step("their owners clear the rest; the pod that read the Secret still holds")
		s.on(stalled, "rm /etc/lab/calico-stall")
		s.kubectl("delete", "-n", "planted", "pod/bare", "poddisruptionbudget/budgeted")
		s.pasteToken()
		s.wantReport(3, []string{"tokens", "--node-probe=false"}, "older than the token in Secret planted/ci")

		s.migrate(0, applyArgs()...)
		s.wantIssuers(lab.DiscoveryIssuer)
		s.wantStillCalling(slices.DeleteFunc(slices.Clone(plantedCallers), func(name string) bool { return name == "bare" }))
		s.wantNoRejections(1000)
		if now := s.plantedPods("app in (orphan,legacy-only)"); now != untouched {
			s.Errorf("pods that hold nothing changed from %s to %s", untouched, now)
		}
	})
}

// wantReport runs issuer-migrate, and carries on if its exit code or its report is not as wanted.
func (s *scenario) wantReport(code int, args []string, parts ...string) (report string) {
	s.Helper()
	r := s.try("issuer-migrate", args...)
	if r.Code != code {
		s.Errorf("it exited with %d, want %d", r.Code, code)
	}
	s.wantText(r.Stdout, parts...)
	return r.Stdout
}

func (s *scenario) plantHolders(multusNode string) {
	s.Helper()
	s.kubectl("create", "namespace", "planted")
	s.kubectl("create", "-n", "planted", "serviceaccount", "ci")
	s.pasteToken()
	var manifest strings.Builder
	s.check(template.Must(template.New("").Parse(plantedManifest)).Execute(&manifest, map[string]any{
		"Client": lab.Image("client"), "Holder": lab.Image("holder"), "Busybox": lab.BusyboxImage, "MultusNode": multusNode,
		"Accounts": []string{"minter", "app", "multus", "legacy", "orphan"},
	}))
	// A bare pod is refused until its namespace has a default account.
	s.eventually(time.Minute, func() error { return s.lab.Apply(s.Context(), manifest.String()) })
	s.check(s.lab.AwaitCalls(s.Context(), plantedCallers...))
	s.kubectl("wait", "-n", "planted", "--for=condition=Complete", "job/finished", "--timeout=1m")
	s.kubectl("wait", "-n", "planted", "--for=condition=Available", "deployment/orphan", "--timeout=1m")
	s.kubectl("delete", "-n", "planted", "serviceaccount", "orphan")
}

// pasteToken puts a kubeconfig with a new one-year token in the Secret planted/ci.
func (s *scenario) pasteToken() {
	s.Helper()
	token := strings.TrimSpace(s.kubectl("create", "token", "-n", "planted", "ci", "--duration=8760h"))
	s.apply(fmt.Sprintf("{apiVersion: v1, kind: Secret, metadata: {name: ci, namespace: planted}, stringData: {kubeconfig: %q}}",
		"kind: Config\nusers:\n- name: ci\n  user:\n    token: "+token+"\n"))
}

// plantedPods returns the names of the pods that match, of which there must be some.
func (s *scenario) plantedPods(selector string) string {
	s.Helper()
	names := s.kubectl("get", "pods", "-n", "planted", "-l", selector, "-o", "name")
	if names == "" {
		s.Fatalf("no planted pod matches %s", selector)
	}
	return names
}

// gateWithout asks the gate with the holders waived.
func (s *scenario) gateWithout(waived []plantedHolder) (result, issuer.Checks) {
	s.Helper()
	args := []string{"verify", "--gate", "-o", "json"}
	for _, holder := range waived {
		for _, finding := range holder.findings {
			args = append(args, "--waive", finding)
		}
	}
	return s.checksOf(args...)
}

func (s *scenario) wantAlone(holder plantedHolder, others []plantedHolder) {
	s.Helper()
	r, checks := s.gateWithout(others)
	found := inTheWay(checks)
	s.step("%s alone: exit %d, %v", holder.findings[0], r.Code, found)
	if r.Code != holder.code || len(found) != len(holder.findings) {
		s.Errorf("want exit %d and the findings %q", holder.code, holder.findings)
	}
	for _, c := range found {
		if !slices.Contains(holder.findings, c.ID+"="+c.Subject) && !slices.Contains(holder.findings, c.ID+"="+c.Owner) {
			s.Errorf("something else is in the way: %+v", c)
		}
	}
	s.wantText(fmt.Sprint(found), holder.text)
}

// inTheWay returns the checks that keep a gate shut.
func inTheWay(checks issuer.Checks) issuer.Checks {
	return slices.DeleteFunc(slices.Clone(checks), func(c issuer.Check) bool { return issuer.Checks{c}.Open() })
}

// wantStillCalling waits until each workload has had more requests accepted.
func (s *scenario) wantStillCalling(names []string) {
	s.Helper()
	before := s.lab.Counts()
	s.eventually(time.Minute, func() error {
		now := s.lab.Counts()
		for _, name := range names {
			if now[name].Accepted < before[name].Accepted+5 {
				return fmt.Errorf("%s has had no more requests accepted: %+v", name, now[name])
			}
		}
		return nil
	})
}
