package report

import (
	"fmt"
	"strings"
	"time"

	"issuer-migrate/internal/english"
	"issuer-migrate/internal/text/history"
)

// History prints what a migration has done, for an auditor.
func (p Printer) History(r history.Report, f Footer) error {
	value := struct {
		schema
		history.Report
		Footer
	}{currentSchema, r, f}
	return p.print(content{"report", nil, f, value, func(l layout) { l.history(r, f) }})
}

func (t *text) history(r history.Report, f Footer) {
	t.heading("Report on " + r.Cluster)
	t.facts(indent, 0, names{r.From, r.To}.legend())
	if len(r.Stages) > 0 {
		t.gap()
		t.table(indent, stageRows(r))
	}
	for _, part := range historyParts(r) {
		t.list(part.title, part.items)
	}
	t.footer(f)
}

func (m *markdown) history(r history.Report, f Footer) {
	m.open("Report on "+r.Cluster, f)
	m.legend(names{r.From, r.To}, "")
	if len(r.Stages) > 0 {
		m.add(table(stageRows(r)))
	}
	for _, part := range historyParts(r) {
		m.list(part.title, part.items)
	}
	m.footer(f)
}

func stageRows(r history.Report) [][]string {
	when := func(t time.Time) string {
		if t.IsZero() {
			return "not on record"
		}
		return timestamp(t)
	}
	rows := [][]string{{"Stage", "Gate opened", "Began", "Ended"}}
	for _, span := range r.Stages {
		rows = append(rows, []string{string(span.Stage), when(span.Gate), when(span.Began), when(span.Ended)})
	}
	return rows
}

type historyPart struct {
	title string
	items []string
}

func historyParts(r history.Report) []historyPart {
	var runs []string
	for _, o := range r.Runs {
		runs = append(runs, fmt.Sprintf("%s ran %s, version %s, from %s to %s", o.By, o.Command, o.Version, timestamp(o.First), timestamp(o.Last)))
	}
	lines := map[history.Kind][]string{}
	var gates []historyPart
	for _, e := range r.Entries {
		if e.Kind == history.Gate {
			gates = append(gates, historyPart{fmt.Sprintf("Evidence for %s, at %s", e.Stage, timestamp(e.At)), evidenceLines(e)})
		} else {
			lines[e.Kind] = append(lines[e.Kind], entryLine(e))
		}
	}
	return append([]historyPart{
		{"Who", runs},
		{"Waivers", lines[history.Waived]},
		{"Rejected tokens", lines[history.Tripped]},
		{"Changes to AWS and the spec", lines[history.Changed]},
		{"API servers", lines[history.Replaced]},
		{"Evictions", lines[history.Evicted]},
	}, gates...)
}

func entryLine(e history.Entry) string {
	line := strings.TrimSpace(timestamp(e.At)+" "+string(e.Stage)) + ": " + e.Text
	switch {
	case e.Kind == history.Waived && e.Reason == "":
		return line + ", by " + e.By + ". No reason was given."
	case e.Kind == history.Waived:
		return line + ", by " + e.By + ". Reason: " + e.Reason
	}
	var workloads []string
	for _, w := range e.Workloads {
		workloads = append(workloads, fmt.Sprintf("%s (%s)", w.Name, english.Number(w.Pods)))
	}
	if len(workloads) > 0 {
		line += ", among them " + strings.Join(workloads, ", ")
	}
	return line
}

func evidenceLines(e history.Entry) []string {
	lines := make([]string, len(e.Evidence))
	for i, f := range e.Evidence {
		lines[i] = fmt.Sprintf("%s %s: %s", f.Result, f.ID, f.Message)
		if f.Count > 1 {
			lines[i] += " (and " + english.Number(f.Count-1) + " more)"
		}
	}
	return lines
}
