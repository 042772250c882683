//go:build e2e

package e2e

import (
	"bytes"
	"compress/gzip"
	_ "embed"
	"encoding/base64"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"text/template"
	"time"

	"issuer-migrate/internal/text/history"
	"issuer-migrate/pkg/issuer"
	"issuer-migrate/test/lab"
)

//go:embed surprises.yaml
var surprisesManifest string

// teamNamespace has the workloads of surprises.yaml.
const teamNamespace = "team"

// team is an ordinary team, whose workloads a migration could harm.
type team struct {
	*scenario
	node string
	// pasted has the tokens that are now in its objects, by the object's name.
	pasted map[string]string
}

// The dry run names all that a person must do. Once that is done the migration goes through, and it harms nothing on the way.
func TestProductionSurprises(t *testing.T) {
	long(t)
	inLab(t, lab.Options{Production: true, SingleControlPlane: true}, func(s *scenario) {
		m := newTeam(s)
		oldTokens, queue := maps.Clone(m.pasted), s.onlyPod(teamNamespace, "app=queue")
		wantData := func() {
			s.Helper()
			s.wantText(s.on(m.node, "cat /var/lib/kubelet/pods/"+string(queue.UID)+"/volumes/kubernetes.io~empty-dir/spool/job"), "unsent")
		}

		s.step("before the first roll, the dry run and the plan name everything")
		short := []string{"apply", "--discovery-store", lab.DiscoveryStore}
		f := s.dryRun(short...)
		m.wantNamed(f)
		m.wantNamed(s.dryRun("plan", "--discovery-store", lab.DiscoveryStore))
		names := append(slices.Collect(maps.Keys(m.pasted)), "team/queue", "team/bare", "team/payments", "vault", "rare")
		s.wantReport(3, short, append(names, "after the switch")...)
		s.wantReport(0, []string{"plan", "--discovery-store", lab.DiscoveryStore}, names...)

		s.step("the outside verifier holds the switch, until the dry run's command consents")
		s.wantInTheWay(s.stoppedBy(append(short, "--yes")...), "verifiers.outside=vault")
		s.wantIssuers(lab.DefaultIssuer, lab.DiscoveryIssuer)
		s.migrate(0, s.wayThrough(f)...)
		s.wantIssuers(lab.DiscoveryIssuer, lab.DefaultIssuer)

		s.step("while the pasted tokens keep the gate shut, no application is restarted")
		pods := m.podNames()
		var pastedFindings []string
		for name := range m.pasted {
			pastedFindings = append(pastedFindings, "holders.secrets=team/"+name)
		}
		s.wantInTheWay(s.stoppedBy("apply", "--yes"), pastedFindings...)
		s.wantInTheWay(s.stoppedBy("tokens"), pastedFindings...)
		s.wantOneScreen([]string{"apply", "--yes"}, slices.Collect(maps.Keys(m.pasted))...)
		s.wantOneScreen([]string{"tokens"}, slices.Collect(maps.Keys(m.pasted))...)
		if now := m.podNames(); now != pods {
			s.Errorf("the team's pods were\n%sand are\n%s", pods, now)
		}

		s.step("the team replaces its tokens and its bare pod; even --refresh all spares the queue")
		m.paste()
		s.kubectl("delete", "pod", "bare", "--namespace", teamNamespace)
		s.kubectl("rollout", "status", "deployment/in-annotation", "deployment/in-env", "--namespace", teamNamespace, "--timeout=2m")
		s.wantInTheWay(s.stoppedBy(applyArgs(waiveLongJob)...), "refresh.disruption=team/queue")
		wantData()

		s.step("the team restarts the queue at a good time")
		s.kubectl("delete", "pod", queue.Name, "--namespace", teamNamespace)
		s.migrate(0, applyArgs(waiveLongJob, "--wait", "5m")...)
		s.lab.StopChurn()
		s.wantIssuers(lab.DiscoveryIssuer)
		for name, token := range m.pasted {
			s.wantAccepted(token, true)
			s.wantAccepted(oldTokens[name], false)
		}
		if rare := s.onlyPod(teamNamespace, "app=rare"); strings.Contains(pods, rare.Name) {
			s.Error("the rare caller still has its first token")
		}
		s.wantStillCalling([]string{"secret-user", "in-annotation"})
		s.wantNoRejections(2000)
		s.wantMigrated()
		s.wantAuditSettings(false)
		s.wantProofAndCleanup()
	})
}

func newTeam(s *scenario) *team {
	s.Helper()
	fixed := slices.DeleteFunc(s.lab.Workers(), func(i lab.Instance) bool { return i.Group == lab.AutoscaledGroup })
	m := &team{scenario: s, node: fixed[0].ID, pasted: map[string]string{}}
	s.kubectl("create", "namespace", teamNamespace)
	s.kubectl("create", "serviceaccount", "ci", "--namespace", teamNamespace)
	m.applyPart("kinds")
	m.applyPart("workloads")
	m.paste()
	s.startRareCaller(teamNamespace, m.node)
	s.kubectl("wait", "deployment", "--all", "--for=condition=Available", "--namespace", teamNamespace, "--timeout=3m")
	s.check(s.lab.AwaitCalls(s.Context(), "bare", "secret-user", "in-annotation"))
	return m
}

// paste puts a new token into each kind of place.
func (m *team) paste() { m.applyPart("pasted") }

func (m *team) applyPart(name string) {
	m.Helper()
	parts := template.Must(template.New("").Funcs(template.FuncMap{
		"token": func(place string) string {
			m.pasted[place] = strings.TrimSpace(m.kubectl("create", "token", "ci", "--namespace", teamNamespace, "--duration=8760h"))
			return m.pasted[place]
		},
		"release": helmRelease,
	}).Parse(surprisesManifest))
	var manifest strings.Builder
	m.check(parts.ExecuteTemplate(&manifest, name, map[string]string{"Node": m.node, "Client": lab.Image("client"), "Busybox": lab.BusyboxImage}))
	// A bare pod needs its namespace's default account, and a custom resource its definition.
	m.eventually(time.Minute, func() error { return m.lab.Apply(m.Context(), manifest.String()) })
}

// helmRelease returns a release with the token among its values, as Helm stores it.
func helmRelease(token string) (string, error) {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	if _, err := fmt.Fprintf(w, `{"name": "in-release", "version": 1, "info": {"status": "deployed"}, "config": {"token": %q}}`, token); err != nil {
		return "", err
	}
	err := w.Close()
	return base64.StdEncoding.EncodeToString(packed.Bytes()), err
}

func (m *team) podNames() string {
	m.Helper()
	return m.kubectl("get", "pods", "--namespace", teamNamespace, "-o", "name")
}

// wantNamed fails unless a forecast has all of the team's work, and shows no token.
func (m *team) wantNamed(f forecast) {
	m.Helper()
	var work issuer.Checks
	for _, task := range f.Work {
		work = append(work, task.Check)
	}
	m.wantInTheWay(work, "verifiers.outside=vault", "refresh.disruption=team/queue", "refresh.obstacle=team/bare")
	for name, token := range m.pasted {
		m.wantInTheWay(work, "holders.secrets=team/"+name)
		if strings.Contains(fmt.Sprint(f), token[len(token)-20:]) {
			m.Errorf("the token of %s was printed", name)
		}
	}
	m.wantText(fmt.Sprint(work), "Deployment team/payments", "emptyDir spool")
	if !slices.ContainsFunc(f.Restarts, func(r restart) bool { return r.Namespace == teamNamespace && strings.HasSuffix(r.Name, "rare") }) {
		m.Errorf("the rare caller is not among the restarts %+v", f.Restarts)
	}
}

// wantProofAndCleanup fails unless the report has the proof of the drop, and the cluster looks healthy without its record.
func (s *scenario) wantProofAndCleanup() {
	s.Helper()
	var report history.Report
	s.decode(s.migrate(0, "report", "-o", "json").Stdout, &report)
	if proof := report.Proof; proof.Stage != issuer.Drop || len(proof.Canary) == 0 || len(proof.Searched) == 0 {
		s.Errorf("the report's proof is %+v", proof)
	}
	s.wantReport(0, []string{"report"}, "verifiers.outside", "Helm")
	s.wantReport(2, []string{"cleanup", "--detailed-exitcode", "-o", "json"}, "delete the record")
	s.wantReport(0, []string{"cleanup", "--yes"})
	for _, command := range []string{"tokens", "status"} {
		var after struct {
			Idle   bool
			Checks issuer.Checks
		}
		r := s.migrate(0, command, "-o", "json")
		s.decode(r.Stdout, &after)
		if !after.Idle || slices.ContainsFunc(after.Checks, func(c issuer.Check) bool { return c.Result != issuer.Pass }) {
			s.Errorf("after the cleanup, %s says %+v", command, after)
		}
	}
}
