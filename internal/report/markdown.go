package report

import (
	"fmt"
	"strings"

	"issuer-migrate/pkg/issuer"
)

// GitHub takes 65,536 characters in a comment. The commands at the end have room of their own.
const maxComment, maxBody = 65000, 60000

var resultMarks = map[issuer.Result]string{
	issuer.Pass: "✅", issuer.Warn: "⚠️", issuer.Waiting: "⏳", issuer.Waived: "☑️", issuer.Fail: "❌", issuer.Unknown: "❓",
}

// markdown lays reports out for a pull request's comment, or a change ticket.
type markdown struct {
	out      strings.Builder
	overflow bool
}

func (m *markdown) String() string {
	if m.overflow {
		return m.out.String() + "Parts of this report were left out for their size: `-o text` and `-o json` have them all.\n"
	}
	return strings.TrimSuffix(m.out.String(), "\n")
}

// add appends a block of Markdown whole or, if it would pass the limit, not at all.
func (m *markdown) add(limit int, lines ...string) {
	block := strings.Join(lines, "\n")
	if m.out.Len()+len(block) > limit {
		m.overflow = true
	} else if block != "" {
		m.out.WriteString(block + "\n\n")
	}
}

func (m *markdown) open(verdict, title string) {
	m.add(maxBody, "## "+inline(title))
	if oneLine(verdict) != "" {
		m.add(maxBody, "**"+inline(verdict)+"**")
	}
}

func (m *markdown) heading(title string) {
	if title != "" {
		m.add(maxBody, "### "+inline(title))
	}
}

func (m *markdown) facts(rows [][]string) { m.add(maxBody, factList(rows)...) }

func (m *markdown) table(rows [][]string) { m.add(maxBody, tableOf(rows)) }

func (m *markdown) block(language, text string) { m.add(maxBody, fence(language, text)) }

func (m *markdown) list(items []string) {
	lines := make([]string, len(items))
	for i, item := range items {
		lines[i] = "- " + paragraphs("  ", oneLine(item))
	}
	m.add(maxBody, lines...)
}

func (m *markdown) sections(all []section) {
	for _, s := range all {
		m.add(maxBody, strings.TrimSpace(fmt.Sprintf("%s **%s** %s", resultMarks[s.result], inline(s.label), code(s.id))))
		var lines []string
		for _, item := range s.items {
			if lines = append(lines, "- "+paragraphs("  ", item.message)); item.remedy != "" {
				lines = append(lines, "  - **Remedy:** "+paragraphs("    ", item.remedy))
			}
		}
		m.add(maxBody, lines...)
	}
}

func (m *markdown) commands(lines []string) {
	m.add(maxComment, "### Next", "", fence("sh", strings.Join(lines, "\n")))
}
