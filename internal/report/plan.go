package report

import (
	"fmt"
	"strings"

	"issuer-migrate/internal/english"
	"issuer-migrate/internal/text/ticket"
	"issuer-migrate/pkg/issuer"
)

// maxRestarts is how many workloads a plan names. JSON has them all.
const maxRestarts = 200

func (t *text) plan(plan issuer.Plan, k ticket.Ticket, f Footer) {
	n := names{plan.From, plan.To}
	t.heading("Plan for " + plan.Cluster)
	t.facts(indent, 0, n.legend())
	t.track(plan.Stage)
	blocked := plan.Checks.Blocked()
	if blocked {
		t.findings("Checks", plan.Checks, false)
	}
	t.labelled("Summary", k.Overview)
	for i, step := range plan.Steps {
		t.heading(fmt.Sprintf("%d. %s: API servers sign with %s and accept %s", i+1, step.Name, n.of(step.Issuers.Signer()), n.all(step.Issuers)))
		for _, flag := range step.Flags {
			t.line(span{cyan, indent + flag})
		}
		t.gap()
		if step.Diff != "" {
			t.verbatim(indent, "diff", hunks(step.Diff))
			t.gap()
		}
		t.facts(indent, labelWidth, stepFacts(step))
	}
	t.list("Pods restarted before the drop", restartLines(k.Restarts))
	t.labelled("Rolling back", k.Rollback)
	t.list("Changes in AWS", k.AWS)
	if k.Canary != "" {
		t.heading("The canary")
		t.prose(span{text: indent}, regular, k.Canary)
	}
	t.labelled("Security", k.Security)
	if !blocked {
		t.findings("Checks", plan.Checks, false)
	}
	t.footer(f)
}

func (t *text) labelled(title string, facts []ticket.Fact) {
	if len(facts) > 0 {
		t.heading(title)
		t.facts(indent, 0, rowsOf(facts))
	}
}

func (t *text) list(title string, items []string) {
	if len(items) > 0 {
		t.heading(title)
	}
	for _, item := range items {
		t.prose(span{faint, indent + "- "}, regular, item)
	}
}

func (m *markdown) plan(plan issuer.Plan, k ticket.Ticket, f Footer) {
	n := names{plan.From, plan.To}
	m.open("Plan for "+plan.Cluster, f)
	m.legend(n, plan.Stage, rowsOf(k.Overview)...)
	m.findings(plan.Checks)
	for i, step := range plan.Steps {
		m.add("### " + inline(fmt.Sprintf("%d. %s: sign with %s, accept %s", i+1, step.Name, n.of(step.Issuers.Signer()), n.all(step.Issuers))))
		m.add(factList("", stepFacts(step))...)
		m.add(fence("diff", step.Diff))
		m.add(folded("The API server's flags", fence("text", strings.Join(step.Flags, "\n"))))
	}
	m.labelled("Rolling back", k.Rollback)
	m.list("Changes in AWS", k.AWS)
	if k.Canary != "" {
		m.add("### The canary")
		m.add(paragraphs("", k.Canary))
	}
	m.labelled("Security", k.Security)
	// Last, since it is what a comment's size may leave no room for.
	m.list("Pods restarted before the drop", restartLines(k.Restarts))
	m.footer(f)
}

func (m *markdown) labelled(title string, facts []ticket.Fact) {
	if len(facts) > 0 {
		m.add("### " + title)
		m.add(factList("", rowsOf(facts))...)
	}
}

func (m *markdown) list(title string, items []string) {
	if len(items) > 0 {
		m.add("### " + title)
		m.add(bullets(items)...)
	}
}

func bullets(items []string) []string {
	lines := make([]string, len(items))
	for i, item := range items {
		lines[i] = "- " + paragraphs("  ", item)
	}
	return lines
}

func rowsOf(facts []ticket.Fact) [][]string {
	rows := make([][]string, len(facts))
	for i, fact := range facts {
		rows[i] = []string{fact.Label, fact.Text}
	}
	return rows
}

func restartLines(workloads []ticket.Workload) []string {
	var lines []string
	for _, w := range workloads[:min(len(workloads), maxRestarts)] {
		lines = append(lines, workloadTitle(issuer.Holder{Namespace: w.Namespace, Workload: w.Name})+": "+english.Plural(w.Pods, "pod"))
	}
	if len(workloads) > maxRestarts {
		lines = append(lines, omittedNote(len(workloads)-maxRestarts))
	}
	return lines
}

func stepFacts(step issuer.Step) [][]string {
	var rows [][]string
	add := func(label string, values ...string) {
		for _, value := range values {
			if value != "" {
				rows = append(rows, []string{label, value})
				label = ""
			}
		}
	}
	add("Gate", step.Gate)
	add("Restarts", step.Restarts...)
	add("Waits", step.Waits...)
	return rows
}

// hunks drops the two lines with which a unified diff names its files.
func hunks(diff string) string {
	if at := strings.Index(diff, "\n@@ "); at >= 0 && strings.HasPrefix(diff, "--- ") {
		return diff[at+1:]
	}
	return diff
}
