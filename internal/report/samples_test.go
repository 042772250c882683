package report

import (
	"fmt"
	"time"

	"issuer-migrate/internal/text/history"
	"issuer-migrate/internal/text/ticket"
	"issuer-migrate/pkg/issuer"
)

const (
	oldURL = "https://api.internal.prod.example.com"
	newURL = "https://example-oidc.s3.eu-central-1.amazonaws.com/prod"
)

var noon = time.Date(2030, 1, 2, 12, 0, 0, 0, time.UTC)

func samplePlan() issuer.Plan {
	both, last := issuer.Issuers{newURL, oldURL}, issuer.Issuers{newURL}
	return issuer.Plan{
		Cluster: "prod.example.com", From: oldURL, To: newURL, Stage: issuer.Trust, Changes: true,
		Steps: []issuer.Step{{
			Name: issuer.Switch, Issuers: both, Flags: both.Flags(),
			Diff: "--- a/c.yaml\r\n+++ b/c.yaml\r\n@@ -1,2 +1,2 @@\r\n kubeAPIServer:\r\n-  serviceAccountIssuer: old\r\n+  serviceAccountIssuer: new\r\n",
			Gate: "every API server accepts the new issuer, and its documents and IAM provider are published", Restarts: []string{"cp-a, cp-b"},
		}, {
			Name: issuer.Drop, Issuers: last, Flags: last.Flags(), Waits: []string{"for the old tokens", "a soak"},
		}},
		AWS: []issuer.Object{{Kind: "S3 object", Name: "s3://example-oidc/prod/openid/v1/jwks", Detail: "public"}},
		Checks: issuer.Checks{
			{ID: "discovery.region", Result: issuer.Warn, Message: "the bucket is taken to be in eu-central-1", Remedy: "If it is elsewhere, give --bucket-region."},
			{ID: "kubernetes.version", Result: issuer.Pass, Message: "1.33.4 takes several issuers"},
			{ID: "issuer.url", Result: issuer.Pass, Message: newURL + " is a valid issuer"},
		},
	}
}

func sampleTicket() ticket.Ticket {
	return ticket.Ticket{
		Overview: []ticket.Fact{{Label: "Time", Text: "about 45 min"}},
		Forecast: ticket.Forecast{Time: "about 45 min", Restarts: []ticket.Workload{{Namespace: "shop", Name: "Deployment/web", Pods: 2, Certain: true}}},
		Rollback: []ticket.Fact{{Label: "From drop", Text: "`issuer-migrate rollback --yes` takes one roll."}}, AWS: []string{"write the keys"},
		Canary: "It watches.", Security: []ticket.Fact{{Label: "Secrets", Text: "Each is read."}},
	}
}

func sampleStatus() issuer.Status {
	left := 1204
	return issuer.Status{
		Cluster: "prod.example.com", From: oldURL, To: newURL, Stage: issuer.Mixed,
		Servers: []issuer.Server{
			{Node: "i-0a1b2c3d4e5f60718", Group: "cp-a", Issuers: issuer.Issuers{newURL, oldURL}, Ready: true},
			{Node: "i-0a1b2c3d4e5f60719", Group: "cp-b", Cordoned: true, Problem: "connection refused"},
		},
		Explanation: []string{"A roll is half way."}, SwitchTime: noon, HoldersLeft: &left, DropDue: noon.Add(75 * time.Minute),
	}
}

func sampleChecks() issuer.Checks {
	checks := issuer.Checks{
		{ID: "cluster.health", Result: issuer.Pass, Message: "5 nodes are Ready"},
		{ID: "holders.secrets", Result: issuer.Waived, Message: "Secret ci/deploy has an old token", Subject: "ci/deploy", Reason: "CHG-12: it is not used"},
		{ID: "roles.trust", Result: issuer.Fail, Message: "role web trusts only the old issuer", Subject: "web",
			Remedy: "Add this statement, or run `issuer-migrate publish --allow-role-edits --yes` to have it added:\n{\n  \"Effect\": \"Allow\"\n}"},
		{ID: "holders.nodes", Result: issuer.Unknown, Message: "node i-1 is NotReady", Remedy: "Repair the node.", Subject: "i-1"},
		{ID: "holders.nodes", Result: issuer.Unknown, Message: "node i-2 is NotReady", Remedy: "Repair the node.", Subject: "i-2"},
	}
	for i := range 4 {
		pod := fmt.Sprintf("shop/web-%d", i)
		checks = append(checks, issuer.Check{ID: "holders.pods", Result: issuer.Waiting, Message: "pod " + pod + " predates the switch",
			Remedy: "Wait, or run `issuer-migrate refresh --yes`.", Subject: pod, Owner: "shop/web", Until: noon.Add(time.Duration(i) * time.Hour)})
	}
	return checks
}

func sampleHolders() []issuer.Holder {
	holders := []issuer.Holder{
		{Kind: "Pod", Namespace: "shop", Name: "db-0", Workload: "StatefulSet/db", Issuer: newURL, Verdict: issuer.Clear, Evidence: "made after the switch"},
		{Kind: "Secret", Namespace: "ci", Name: "deploy", Issuer: oldURL, Verdict: issuer.Holds, Needs: issuer.NeedsPerson, Evidence: "its key config has a token", Remedy: "Replace the token."},
		{Kind: "Secret", Namespace: "ci", Name: "deploy", Issuer: oldURL, Verdict: issuer.Holds, Needs: issuer.NeedsPerson, Evidence: "its key backup has a token"},
		{Kind: "Node", Name: "i-1", Node: "i-1", Verdict: issuer.Unclear, Needs: issuer.NeedsPerson, Evidence: "it is NotReady"},
	}
	for i := range 4 {
		holders = append(holders, issuer.Holder{Kind: "Pod", Namespace: "kube-system", Name: fmt.Sprintf("calico-node-%d", i), Workload: "DaemonSet/calico-node",
			System: true, Issuer: oldURL, Verdict: issuer.Holds, Needs: issuer.NeedsTime, Evidence: "it predates the switch", ClearsAt: noon.Add(time.Duration(i) * time.Minute)})
	}
	return holders
}

func sampleHistory() history.Report {
	var h history.History
	alice, ci := history.Run{By: "alice@laptop", Version: "v1.2.0", Command: "apply"}, history.Run{By: "runner@ci-7 for bob", Version: "v1.3.0", Command: "verify"}
	h.Add(noon, alice,
		history.Entry{Kind: history.Changed, Stage: issuer.Switch, Text: "create bucket example-oidc in eu-central-1, with ACLs off"},
		history.Finished(issuer.Switch, issuer.Checks{{ID: "sts.assume-role", Result: issuer.Pass, Message: "shop/web assumed the role web"}}),
		history.Eviction(issuer.Drop, map[string]int{"kube-system/DaemonSet/calico-node": 5, "shop/Deployment/web": 2}),
		history.Entry{Kind: history.Waived, Stage: issuer.Drop, Text: "holders.secrets=ci/*", Reason: "CHG-12: it is not used"},
		history.Entry{Kind: history.Waived, Stage: issuer.Drop, Text: "cluster.health"},
		history.Opened(issuer.Drop, sampleChecks()[:2], "12 pods", "Secrets"), history.Entry{Kind: history.Began, Stage: issuer.Drop})
	h.Add(noon.Add(time.Hour), ci,
		history.Entry{Kind: history.Replaced, Stage: issuer.Drop, Text: "the API server i-1 was replaced by i-4 (group cp-a)"},
		history.Entry{Kind: history.Tripped, Stage: issuer.Drop, Text: "12 authentication errors in 1m0s"})
	return h.Report("prod.example.com", issuer.Migration{From: oldURL, To: newURL})
}

var samples = map[string]func(Printer) error{
	"plan": func(p Printer) error {
		return p.Plan(samplePlan(), sampleTicket(), Conclusion{Summary: "2 stages are left.", Next: []string{"issuer-migrate apply --name prod.example.com --state s3://example-state --owner kops --yes"}})
	},
	"report": func(p Printer) error { return p.History(sampleHistory(), false) },
	"status": func(p Printer) error { return p.Status(sampleStatus(), noon, Conclusion{}) },
	"tokens": func(p Printer) error { return p.Holders(sampleHolders(), nil, Conclusion{}) },
	"verify": func(p Printer) error {
		return p.Checks("verify", issuer.Switch, sampleChecks(), nil, Conclusion{Summary: "Blocked.", Notes: []string{"STS was not tried."},
			Blocks: []Block{{Title: "Import the provider", Language: "hcl", Text: "import {\n  id = \"x\"\n}\n"}}})
	},
}

// everywhere puts the same text in every field of every kind of report.
func everywhere(s string) []func(Printer) error {
	checks := issuer.Checks{{ID: "a", Result: issuer.Fail, Message: s, Remedy: s, Subject: s, Owner: s}, {ID: s, Result: issuer.Pass, Message: s}}
	f := Conclusion{Summary: s, Notes: []string{s}, Searched: []string{s}, Blocks: append(Lines(s, []string{s}), Block{s, s, s}), Next: []string{s}}
	step := issuer.Step{Name: issuer.Trust, Issuers: issuer.Issuers{s}, Flags: []string{s}, Diff: s, Gate: s, Restarts: []string{s}, Waits: []string{s}}
	facts := []ticket.Fact{{Label: "label", Text: s}}
	forecast := ticket.Forecast{Time: s, Work: []ticket.Task{{Stage: issuer.Drop, Check: checks[0]}}, Restarts: []ticket.Workload{{Namespace: s, Name: s + "/" + s}}}
	k := ticket.Ticket{Overview: facts, Forecast: forecast, Rollback: facts, AWS: []string{s}, Canary: s, Security: facts}
	return []func(Printer) error{
		func(p Printer) error {
			return p.Plan(issuer.Plan{Cluster: s, From: s + "1", To: s + "2", Steps: []issuer.Step{step}, AWS: []issuer.Object{{Kind: s, Name: s, Detail: s}}, Checks: checks}, k, f)
		},
		func(p Printer) error {
			return p.Status(issuer.Status{Cluster: s, Servers: []issuer.Server{{Node: s, Group: s, Issuers: issuer.Issuers{s}, Problem: s}}, Explanation: []string{s}, Keys: []issuer.KeyStatus{{Key: issuer.Key{ID: s}}}}, noon, f)
		},
		func(p Printer) error {
			return p.Holders([]issuer.Holder{{Kind: "Pod", Namespace: s, Name: s, Issuer: s, Verdict: issuer.Holds, Needs: issuer.NeedsRestart, Evidence: s, Remedy: s, Workload: s + "/" + s}}, checks, f)
		},
		func(p Printer) error { return p.Checks("verify", "", checks, &forecast, f) },
		func(p Printer) error {
			var h history.History
			h.Add(noon, history.Run{By: s, Version: s, Command: s}, history.Entry{Kind: history.Waived, Text: s, Reason: s}, history.Eviction(issuer.Drop, map[string]int{s: 1}))
			return p.History(h.Report(s, issuer.Migration{From: s, To: s + "2"}), false)
		},
	}
}
