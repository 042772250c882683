package report

import (
	"fmt"
	"slices"
	"strings"

	"issuer-migrate/internal/english"
	"issuer-migrate/pkg/issuer"
)

// maxComment keeps a report below the 65,536 characters that GitHub takes in a comment.
const maxComment = 60000

var resultMarks = map[issuer.Result]string{
	issuer.Pass: "✅", issuer.Warn: "⚠️", issuer.Waiting: "⏳", issuer.Waived: "☑️", issuer.Fail: "❌", issuer.Unknown: "❓",
}

// markdown lays reports out for a pull request comment: the outcome and the
// problems first, the details folded away.
type markdown struct {
	out      strings.Builder
	overflow bool
}

func (m *markdown) String() string {
	if m.overflow {
		return m.out.String() + "Parts of this report were left out for their size: `-o json` has them all.\n"
	}
	return strings.TrimSuffix(m.out.String(), "\n")
}

// add appends a block of Markdown whole or, if there is no room, not at all.
func (m *markdown) add(lines ...string) {
	block := strings.Join(lines, "\n")
	if m.out.Len()+len(block) > maxComment {
		m.overflow = true
	} else if block != "" {
		m.out.WriteString(block + "\n\n")
	}
}

func (m *markdown) open(title string, f Footer) {
	if title != "" {
		m.add("## " + inline(title))
	}
	if oneLine(f.Summary) != "" {
		m.add("**" + inline(f.Summary) + "**")
	}
}

func (m *markdown) legend(n names, stage issuer.Stage, more ...[]string) {
	rows := n.legend()
	if stage != "" {
		rows = append(rows, []string{"Stage", string(stage)})
	}
	m.add(factList("", append(rows, more...))...)
}

func (m *markdown) status(status issuer.Status, f Footer) {
	m.open("Status of "+status.Cluster, f)
	m.legend(names{status.From, status.To}, status.Stage, statusFacts(status)...)
	if len(status.Servers) > 0 {
		rows := serverRows(status)
		for i, server := range status.Servers {
			if row := rows[i+1]; server.Problem != "" {
				row[len(row)-1] += ": " + server.Problem
			}
		}
		m.add(table(rows))
	}
	for _, sentence := range status.Explanation {
		m.add(paragraphs("", sentence))
	}
	m.findings(status.Checks)
	m.footer(f)
}

func (m *markdown) holders(holders []issuer.Holder, checks issuer.Checks, f Footer) {
	groups := verdictGroups(holders)
	m.open("Token holders: "+verdictTally(groups), f)
	if totals := needTotals(holders); len(totals) > 0 {
		m.add(factList("", totals)...)
	}
	if len(checks) > 0 {
		m.add("### Checks: " + tally(checks))
		m.sections(besides(holders, checks))
	}
	for _, g := range groups {
		var items []string
		for _, w := range g.workloads {
			items = append(append(items, "- "+code(w.title)), factList("  ", w.facts())...)
		}
		if g.omitted > 0 {
			items = append(items, "- "+inline(omittedNote(g.omitted)))
		}
		if title := inline(string(g.verdict)) + ": " + english.Number(g.holders); g.verdict == issuer.Clear {
			m.add(folded(title, strings.Join(items, "\n")))
		} else {
			m.add("### " + title)
			m.add(items...)
		}
	}
	m.footer(f)
}

func (m *markdown) checks(title string, checks issuer.Checks, f Footer) {
	m.open(title, f)
	m.findings(checks)
	m.footer(f)
}

func (m *markdown) findings(checks issuer.Checks) {
	if len(checks) > 0 {
		m.add("### Checks: " + tally(checks))
		m.sections(checks)
	}
}

func (m *markdown) sections(checks issuer.Checks) {
	var passed []string
	for _, s := range sections(checks) {
		var items []string
		for _, f := range s.findings {
			if s.result == issuer.Pass {
				passed = append(passed, "- "+code(s.id)+" "+inline(f.message))
				continue
			}
			items = append(items, "- "+paragraphs("  ", f.message))
			if f.remedy != "" {
				items = append(items, factList("  ", [][]string{{"Remedy", f.remedy}})...)
			}
		}
		if s.result == issuer.Pass {
			continue
		}
		if s.omitted > 0 {
			items = append(items, "- "+inline(omittedNote(s.omitted)))
		}
		m.add(slices.Concat([]string{fmt.Sprintf("%s **%s** %s", resultMarks[s.result], inline(string(s.result)), code(s.id)), ""}, items)...)
	}
	if len(passed) > 0 {
		m.add(folded(resultMarks[issuer.Pass]+" Passed", strings.Join(passed, "\n")))
	}
}

func (m *markdown) footer(f Footer) {
	for _, block := range f.Blocks {
		if block.Title != "" {
			m.add("### " + inline(block.Title))
		}
		m.add(fence(block.Language, block.Text))
	}
	m.list("Notes", f.Notes)
	if len(f.Next) > 0 {
		m.add("### Next")
		m.add(fence("sh", strings.Join(f.Next, "\n")))
	}
}
