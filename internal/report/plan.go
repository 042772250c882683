package report

import (
	"fmt"
	"slices"
	"strings"

	"issuer-migrate/internal/english"
	"issuer-migrate/internal/text/ticket"
	"issuer-migrate/pkg/issuer"
)

// maxRestarts is how many workloads are named without Verbose. They need nothing of the reader.
const maxRestarts = 30

// Plan prints the change ticket. Its summary is all that a live plan shows in a terminal, without Verbose.
func (p Printer) Plan(plan issuer.Plan, k ticket.Ticket, c Conclusion) error {
	title := withTally("Plan for "+plan.Cluster, plan.Checks)
	n := names{plan.From, plan.To}
	report := content{command: "plan", title: title, checks: plan.Checks, Conclusion: c, json: planJSON(plan, k, c)}
	summary := func(d document) {
		d.facts(n.legend(plan.Stage))
		d.work(plan.Checks, k.Work)
	}
	if k.Live && !p.Verbose && p.Format != Markdown {
		report.body, report.end = summary, func(d document) { d.cost(k.Overview, k.Forecast) }
		return p.print(report)
	}
	report.body = func(d document) {
		summary(d)
		d.cost(k.Overview, k.Forecast)
		for i, step := range plan.Steps {
			d.heading(fmt.Sprintf("%d. %s: API servers sign with %s and accept %s", i+1, step.Name, n.of(step.Issuers.Signer()), n.all(step.Issuers)))
			d.facts(stepFacts(step))
			d.heading("")
			d.block("text", strings.Join(step.Flags, "\n"))
			if step.Diff != "" {
				d.heading("")
				d.block("diff", step.Diff)
			}
		}
		d.titledFacts("Rolling back", k.Rollback)
		d.titledList("Changes in AWS", k.AWS)
		if k.Canary != "" {
			d.titledList("The canary", []string{k.Canary})
		}
		d.titledFacts("Security", k.Security)
	}
	return p.print(report)
}

// work shows what stands in the way now, then what a person must do before each stage, then the other checks.
func (d document) work(checks issuer.Checks, tasks []ticket.Task) {
	type key struct{ id, subject, message string }
	isTask := map[key]bool{}
	for _, t := range tasks {
		isTask[key{t.ID, t.Subject, t.Message}] = true
	}
	others := func(blocking bool) func(issuer.Check) bool {
		return func(c issuer.Check) bool { return c.Blocks() == blocking && !isTask[key{c.ID, c.Subject, c.Message}] }
	}
	d.show("", d.findings(checks, others(true)))
	certain := slices.DeleteFunc(slices.Clone(tasks), func(t ticket.Task) bool { return !t.Certain })
	perhaps := slices.DeleteFunc(slices.Clone(tasks), func(t ticket.Task) bool { return t.Certain })
	for _, group := range groupBy(append(certain, perhaps...), titleOf) {
		d.show(titleOf(group[0]), func(yield func(finding) bool) {
			for _, t := range group {
				f := findingOf(t.Check)
				f.result, f.label = issuer.Fail, "TO DO"
				if t.Fix.Action == issuer.Consent || t.Fix.Action == issuer.GiveFlag {
					f.result, f.label = issuer.Warn, "CONSENT"
				}
				if !yield(f) {
					return
				}
			}
		})
	}
	d.show("", d.findings(checks, others(false)))
}

func titleOf(t ticket.Task) string {
	if t.Certain {
		return "Before the stage " + string(t.Stage)
	}
	return "Before the stage " + string(t.Stage) + ", if these pods turn out to need a restart"
}

// cost shows what a run disturbs, and ends with its time.
func (d document) cost(overview []ticket.Fact, f ticket.Forecast) {
	var rows [][]string
	for _, fact := range overview {
		// The workloads' names say it better than a count, and the time comes last.
		if fact.Label != ticket.TimeLabel && (fact.Label != ticket.PodsLabel || len(f.Restarts) == 0) {
			rows = append(rows, []string{fact.Label, fact.Text})
		}
	}
	for _, group := range groupBy(f.Restarts, func(w ticket.Workload) bool { return w.Certain }) {
		var names []string
		pods := 0
		for i, w := range group {
			if pods += w.Pods; i < maxRestarts || d.verbose {
				_, name := workloadOf(issuer.Holder{Namespace: w.Namespace, Workload: w.Name})
				names = append(names, counted(name, w.Pods))
			}
		}
		if more := len(group) - len(names); more > 0 {
			names = append(names, "and "+english.Number(more)+" more that --verbose names")
		}
		row := []string{ticket.PodsLabel, english.Plural(pods, "pod") + ": " + strings.Join(names, ", ")}
		if !group[0].Certain {
			row = []string{"Perhaps", "unless seen on a new token, " + row[1]}
		}
		rows = append(rows, row)
	}
	if f.Time != "" {
		rows = append(rows, []string{ticket.TimeLabel, f.Time})
	}
	if len(rows) > 0 {
		d.heading("What it takes")
		d.facts(rows)
	}
}

func (d document) titledFacts(title string, facts []ticket.Fact) {
	if len(facts) == 0 {
		return
	}
	rows := make([][]string, len(facts))
	for i, fact := range facts {
		rows[i] = []string{fact.Label, fact.Text}
	}
	d.heading(title)
	d.facts(rows)
}

func stepFacts(step issuer.Step) (rows [][]string) {
	rows = labelled(rows, "Gate", step.Gate)
	rows = labelled(rows, "Restarts", step.Restarts...)
	return labelled(rows, "Waits", step.Waits...)
}

// labelled appends a row for each value that isn't empty, with the label on the first.
func labelled(rows [][]string, label string, values ...string) [][]string {
	for _, value := range values {
		if value != "" {
			rows, label = append(rows, []string{label, value}), ""
		}
	}
	return rows
}
