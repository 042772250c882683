package report

import (
	"fmt"
	"strings"
	"time"

	"issuer-migrate/internal/english"
	"issuer-migrate/internal/text/history"
	"issuer-migrate/pkg/issuer"
)

// History prints what a migration has done, for an auditor: the proof, the
// stages and the waivers, and unless it is brief, who did what.
func (p Printer) History(r history.Report, brief bool) error {
	c := Conclusion{Summary: r.Summary(), Notes: r.Caveats()}
	value := struct {
		schema
		history.Report
		Conclusion
	}{currentSchema, r, c}
	return p.print(content{command: "report", title: "Report on " + r.Cluster, Conclusion: c, json: value, body: func(d document) {
		d.facts(namesOf(issuer.Migration{From: r.From, To: r.To, Rotation: r.Rotation}).legend(""))
		if len(r.Stages) > 0 {
			d.heading("Proof")
			d.facts(proofFacts(r))
			d.heading("")
			d.table(stageRows(r))
		}
		lines := map[history.Kind][]string{}
		for _, e := range r.Entries {
			lines[e.Kind] = append(lines[e.Kind], entryLine(e))
		}
		d.titledList("Waivers", lines[history.Waived])
		d.titledList("Rejected tokens", lines[history.Tripped])
		if brief && !d.verbose {
			return
		}
		var runs []string
		for _, o := range r.Runs {
			runs = append(runs, fmt.Sprintf("%s ran %s, version %s, from %s to %s", o.By, o.Command, o.Version, timestamp(o.First), timestamp(o.Last)))
		}
		d.titledList("Who", runs)
		d.titledList("Changes to AWS and the spec", lines[history.Changed])
		d.titledList("API servers", lines[history.Replaced])
		d.titledList("Evictions", lines[history.Evicted])
		for _, e := range r.Entries {
			if d.verbose || p.Format == Markdown {
				d.titledList(fmt.Sprintf("Evidence that %s, at %s", e.Text, timestamp(e.At)), evidenceLines(e.Evidence))
			}
		}
	}})
}

// proofFacts says so where the record has nothing, so that silence isn't taken for proof.
func proofFacts(r history.Report) (rows [][]string) {
	p := r.Proof
	add := func(label, otherwise string, values ...string) {
		if len(values) == 0 {
			values = []string{otherwise}
		}
		rows = labelled(rows, label, values...)
	}
	var gate []string
	if len(p.Checks) > 0 {
		gate = append([]string{"opened before " + string(p.Stage) + " on " + tally(p.Checks)}, evidenceLines(p.Gate)...)
	}
	add("Gate", "none is on record before "+string(p.Stage), gate...)
	if p.Stage == issuer.Drop || p.Stage == issuer.Initial {
		var searched []string
		if len(p.Searched) > 0 {
			searched = []string{strings.Join(p.Searched, "; ") + ". Nothing else was searched."}
		}
		add("Searched", "not on record", searched...)
		add("Canary", "no result is on record", evidenceLines(p.Canary)...)
		if r.Rotation != nil {
			add("Key gone", "no proof is on record", evidenceLines(p.Gone)...)
		}
	}
	if r.Rotation != nil && (p.Stage == issuer.Switch || p.Stage == issuer.Drop) {
		add("Lead time", "none is on record", evidenceLines(p.Served)...)
	}
	add("Role", "none is on record as assumed, so this doesn't prove IRSA", evidenceLines(p.Roles)...)
	return rows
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

func entryLine(e history.Entry) string {
	when := strings.TrimSpace(timestamp(e.At) + " " + string(e.Stage))
	if e.Earlier {
		when += " (of an earlier move)"
	}
	line := when + ": " + e.Text
	switch {
	case e.Kind == history.Waived && e.Reason == "":
		return line + ", by " + e.By + ". No reason was given."
	case e.Kind == history.Waived:
		return fmt.Sprintf("%s, by %s. Reason: %q", line, e.By, oneLine(e.Reason))
	}
	var workloads []string
	for _, w := range e.Workloads {
		workloads = append(workloads, counted(w.Name, w.Pods))
	}
	if len(workloads) > 0 {
		line += ", among them " + strings.Join(workloads, ", ")
	}
	return line
}

func evidenceLines(findings []history.Finding) []string {
	lines := make([]string, len(findings))
	for i, f := range findings {
		lines[i] = fmt.Sprintf("%s %s: %s", f.Result, f.ID, f.Message)
		if f.Count > 1 {
			lines[i] += " (and " + english.Number(f.Count-1) + " more)"
		}
	}
	return lines
}
