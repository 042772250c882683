package report

import (
	"fmt"
	"strings"

	"issuer-migrate/internal/english"
	"issuer-migrate/pkg/issuer"
)

const (
	indent     = "  "
	labelWidth = 8 // fits "Restarts" and "Evidence"
)

var resultStyles = map[issuer.Result]style{
	issuer.Pass: green, issuer.Warn: yellow, issuer.Waiting: cyan, issuer.Waived: yellow, issuer.Fail: red, issuer.Unknown: red,
}

var verdictStyles = map[issuer.Verdict]style{issuer.Clear: green, issuer.Likely: yellow, issuer.Holds: red, issuer.Unclear: red}

// text lays reports out for a terminal or a log. Checks lead with what blocks,
// and the outcome comes last, where the cursor is.
type text struct {
	page
	brief bool
}

func (t *text) heading(title string) {
	t.gap()
	t.prose(span{}, bold, title)
}

// track shows the stages in a row, with the current one in brackets.
func (t *text) track(current issuer.Stage) {
	if current == "" {
		return
	}
	line := []span{{faint, indent + "Now  "}}
	if current == issuer.Mixed {
		t.line(append(line, span{red, "[mixed]"})...)
		return
	}
	for _, stage := range []issuer.Stage{issuer.Initial, issuer.Trust, issuer.Switch, issuer.Drop} {
		if stage != issuer.Initial {
			line = append(line, span{faint, " -> "})
		}
		if stage == current {
			line = append(line, span{bold, "[" + string(stage) + "]"})
		} else {
			line = append(line, span{regular, string(stage)})
		}
	}
	t.line(line...)
}

func (t *text) status(status issuer.Status, f Footer) {
	n := names{status.From, status.To}
	t.heading("Status of " + status.Cluster)
	t.facts(indent, 0, n.legend())
	t.track(status.Stage)
	t.gap()
	if len(status.Servers) > 0 {
		t.table(indent, serverRows(status))
	}
	for _, server := range status.Servers {
		if server.Problem != "" {
			t.prose(span{red, indent + "! "}, regular, server.Node+": "+server.Problem)
		}
	}
	t.gap()
	t.facts(indent, 0, statusFacts(status))
	for _, sentence := range status.Explanation {
		t.gap()
		t.prose(span{text: indent}, regular, sentence)
	}
	t.findings("Checks", status.Checks, false)
	t.footer(f)
}

func serverRows(status issuer.Status) [][]string {
	n := names{status.From, status.To}
	rows := [][]string{{"API server", "Group", "Signs", "Accepts", "State"}}
	for _, s := range status.Servers {
		row := []string{s.Node, s.Group, n.of(s.Issuers.Signer()), n.all(s.Issuers), serverState(s)}
		if s.Issuers.Signer() != "" && row[2] == s.Issuers.Signer() {
			row[2] = "the first" // a URL twice wouldn't fit
		}
		rows = append(rows, row)
	}
	return rows
}

func (t *text) holders(holders []issuer.Holder, checks issuer.Checks, f Footer) {
	groups := verdictGroups(holders)
	t.heading("Token holders: " + verdictTally(groups))
	t.facts(indent, 0, needTotals(holders))
	for _, g := range groups {
		label := span{verdictStyles[g.verdict], indent + pad(string(g.verdict), labelWidth+1)}
		margin := strings.Repeat(" ", len(label.text))
		t.gap()
		for _, w := range g.workloads {
			if g.verdict == issuer.Clear {
				t.prose(label, regular, fmt.Sprintf("%s (%s): %s", w.title, english.Number(len(w.members)), w.Evidence))
				continue
			}
			t.prose(label, bold, w.title)
			t.facts(margin, labelWidth, w.facts())
		}
		if g.omitted > 0 {
			t.prose(span{text: margin}, faint, omittedNote(g.omitted))
		}
	}
	if len(checks) > 0 {
		t.heading("Checks: " + tally(checks))
		t.sections(besides(holders, checks), false)
	}
	t.footer(f)
}

func (t *text) checks(title string, checks issuer.Checks, f Footer) {
	t.findings(title, checks, !t.brief && checks.Open())
	t.footer(f)
}

// findings counts the checks, and shows each problem with its remedy. The passes follow only with detail.
func (t *text) findings(title string, checks issuer.Checks, detail bool) {
	if len(checks) > 0 {
		t.heading(title + ": " + tally(checks))
		t.sections(checks, detail)
	}
}

func (t *text) sections(checks issuer.Checks, detail bool) {
	passing := false
	for _, s := range sections(checks) {
		switch {
		case s.result != issuer.Pass:
			t.gap()
			t.prose(resultLabel(s.result), bold, s.id)
			t.section(s)
		case detail:
			if !passing {
				t.gap()
			}
			passing = true
			t.prose(resultLabel(s.result), regular, s.id+": "+s.findings[0].message)
			s.findings = s.findings[1:]
			t.section(s)
		}
	}
}

func resultLabel(result issuer.Result) span {
	label := string(result)
	if (issuer.Check{Result: result}).Blocks() {
		label = strings.ToUpper(label) // stands out without colour too
	}
	return span{resultStyles[result], indent + pad(label, labelWidth+1)}
}

func (t *text) section(s section) {
	margin := indent + pad("", labelWidth+1)
	bullet := margin
	if len(s.findings) > 1 {
		bullet = margin[len("- "):] + "- "
	}
	for _, f := range s.findings {
		t.prose(span{faint, bullet}, regular, f.message)
		if f.remedy != "" {
			t.prose(span{cyan, margin + "-> "}, regular, f.remedy)
		}
	}
	if s.omitted > 0 {
		t.prose(span{text: margin}, faint, omittedNote(s.omitted))
	}
}

func (t *text) footer(f Footer) {
	for _, block := range f.Blocks {
		if t.gap(); block.Title != "" {
			t.heading(block.Title)
		}
		t.verbatim(indent, block.Language, block.Text)
	}
	if f.Summary != "" {
		t.heading(f.Summary)
	}
	if len(f.Notes) > 0 {
		t.gap()
	}
	for _, note := range f.Notes {
		t.prose(span{faint, "- "}, regular, note)
	}
	if len(f.Next) > 0 {
		t.heading("Next:")
	}
	for _, command := range f.Next {
		// A line end within quotes is part of the command, so no indentation may follow it.
		t.out.WriteString(indent + t.paint(cyan, clean(command)) + "\n")
	}
}
