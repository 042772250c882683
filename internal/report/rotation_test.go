package report

import (
	"strings"
	"testing"
	"time"

	"issuer-migrate/internal/text/history"
	"issuer-migrate/internal/text/ticket"
	"issuer-migrate/pkg/issuer"
)

var (
	oldKey = issuer.Key{ID: "7948104931246202683527194201", KID: "old", Created: noon.Add(-400 * 24 * time.Hour)}
	newKey = issuer.Key{ID: "8133039286493184000123456789", KID: "new", Created: noon.Add(-90 * time.Minute), Primary: true}
)

func rotation(incoming *issuer.Key, compromised bool) issuer.Migration {
	return (&issuer.Rotation{Outgoing: []issuer.Key{oldKey}, Incoming: incoming, Compromised: compromised}).Migration()
}

func rotationTicket(m issuer.Migration, lead time.Duration) func(Printer) error {
	m.Audit = !m.Leaked()
	run := ticket.Run{
		Migration: m, Refresh: "needed", NodeProbe: true, ScanSecrets: true, ProbeNamespace: "kube-system",
		Settle: 2 * time.Minute, Soak: 10 * time.Minute, LeadTime: lead, LogsClear: true,
		Cluster: issuer.Cluster{Fields: issuer.Fields{Discovery: &issuer.Discovery{Store: "s3://example-oidc/prod"}}},
		Live: &ticket.Live{
			Servers:  []issuer.Server{{ControlPlane: true}, {ControlPlane: true}, {ControlPlane: true}},
			Restarts: []ticket.Restart{{Holder: issuer.Holder{Namespace: "shop", Workload: "Deployment/web"}, Certain: true}},
		},
	}
	plan, k := run.WriteRotation(issuer.Plan{Cluster: "prod.example.com", Stage: issuer.Initial}, []issuer.Stage{issuer.Trust, issuer.Switch, issuer.Drop})
	return func(p Printer) error { return p.Plan(plan, k, Conclusion{}) }
}

func TestARotationReadsAsOneOfKeys(t *testing.T) {
	m, urls := rotation(&newKey, false), issuer.Issuers{newURL}
	status := issuer.Status{
		Cluster: "prod.example.com", From: m.From, To: m.To, Rotation: m.Rotation, Stage: issuer.Switch,
		Keys: []issuer.KeyStatus{{Key: oldKey}, {Key: newKey, Signs: true}},
		Servers: []issuer.Server{
			{Node: "i-1", Group: "cp-a", Issuers: urls, Keys: []string{"new", "old"}, Ready: true},
			{Node: "i-2", Group: "cp-b", Issuers: urls, Keys: []string{"own", "new"}, Ready: true},
			{Node: "i-3", Group: "cp-c", Issuers: urls, Problem: "connection refused"},
		},
	}

	var h history.History
	passed := func(id, message string) issuer.Checks {
		return issuer.Checks{{ID: id, Result: issuer.Pass, Message: message}}
	}
	h.Add(noon.Add(-time.Hour), history.Run{By: "alice@laptop", Version: "v1.2.0", Command: "apply"},
		history.Finished(issuer.Switch, passed("sts.assume-role", "a role of the migration")),
		history.Entry{Kind: history.Waived, Stage: issuer.Drop, Text: "cluster.health"})
	h = h.Closed()
	h.Add(noon, history.Run{By: "alice@laptop", Version: "v1.3.0", Command: "rotate-key"},
		history.Opened(issuer.Switch, passed("keys.served", "the new key has been served for 1h0m0s or more")), history.Finished(issuer.Switch, nil),
		history.Opened(issuer.Drop, passed("holders.pods", "no pod holds an old token"), "12 pods"),
		history.Finished(issuer.Drop, passed("keys.gone", "the old key is gone from every API server")))

	for name, tc := range map[string]struct {
		format Format
		report func(Printer) error
	}{
		"status.txt":     {Text, func(p Printer) error { return p.Status(status, noon, Conclusion{}) }},
		"report.txt":     {Text, func(p Printer) error { return p.History(h.Report("prod.example.com", m), false) }},
		"ticket.md":      {Markdown, rotationTicket(rotation(nil, false), time.Hour)},
		"compromised.md": {Markdown, rotationTicket(rotation(nil, true), 0)},
	} {
		got := render(t, tc.format, tc.report)
		if golden(t, "testdata/rotation/"+name, got); strings.Contains(strings.ReplaceAll(got, "issuer-migrate", ""), "issuer") {
			t.Errorf("%s speaks of an issuer:\n%s", name, got)
		}
	}
}
