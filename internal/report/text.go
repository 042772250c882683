package report

import (
	"strings"

	"issuer-migrate/pkg/issuer"
)

const (
	indent = "  "
	// hanging is the margin of a line that carries on the one above. No label, bullet or arrow starts there.
	hanging = "     "
)

var resultStyles = map[issuer.Result]style{
	issuer.Pass: green, issuer.Warn: yellow, issuer.Waiting: cyan, issuer.Waived: yellow, issuer.Fail: red, issuer.Unknown: red,
}

// text lays reports out for a terminal or a log.
type text struct {
	page
}

func (t *text) open(verdict, title string) {
	if verdict != "" {
		t.prose(span{}, "", bold, oneLine(verdict))
	}
	t.prose(span{}, indent, faint, oneLine(title))
}

func (t *text) heading(title string) {
	if t.gap(); title != "" {
		t.prose(span{}, indent, bold, oneLine(title))
	}
}

func (t *text) facts(rows [][]string) {
	width := 0
	for _, row := range rows {
		width = max(width, columns(row[0]))
	}
	for i, row := range rows {
		label := indent + pad(row[0], width+2)
		if row[0] == "" || i+1 < len(rows) && rows[i+1][0] == "" {
			label += "- "
		}
		t.prose(span{faint, label}, pad("", columns(label)), regular, oneLine(row[1]))
	}
}

func (t *text) table(rows [][]string) {
	widths := make([]int, len(rows[0]))
	for _, row := range rows {
		for i, cell := range row {
			widths[i] = max(widths[i], columns(cell))
		}
	}
	s := faint
	for _, row := range rows {
		line := indent
		for i, cell := range row {
			line += pad(cell, widths[i]+2)
		}
		t.line(span{s, strings.TrimRight(line, " ")})
		s = regular
	}
}

func (t *text) list(items []string) {
	for _, item := range items {
		t.prose(span{faint, indent + "- "}, indent+indent, regular, oneLine(item))
	}
}

func (t *text) sections(all []section) {
	for _, s := range all {
		label := s.label
		if (issuer.Check{Result: s.result}).Blocks() && label == string(s.result) {
			label = strings.ToUpper(label) // stands out without colour too
		}
		title := span{resultStyles[s.result], strings.TrimSpace(label+" "+oneLine(s.id)) + ":"}
		bullet := span{faint, indent + " - "}
		if len(s.items) == 1 {
			bullet = span{title.style, title.text + " "}
		} else {
			t.line(title)
		}
		for _, item := range s.items {
			t.prose(bullet, hanging, regular, item.message)
			if item.remedy != "" {
				t.prose(span{cyan, indent + "-> "}, hanging, regular, item.remedy)
			}
		}
	}
}

func (t *text) block(language, text string) {
	if language == "diff" {
		text = hunks(text)
	}
	for line := range strings.SplitSeq(strings.TrimRight(clean(text), "\n"), "\n") {
		switch {
		case line == "":
			t.line()
		case language == "diff":
			t.line(span{text: indent}, span{map[byte]style{'+': green, '-': red, '@': faint}[line[0]], line})
		default:
			t.line(span{text: indent + line})
		}
	}
}

// hunks drops the two lines with which a unified diff names its files.
func hunks(diff string) string {
	if at := strings.Index(diff, "\n@@ "); at >= 0 && strings.HasPrefix(diff, "--- ") {
		return diff[at+1:]
	}
	return diff
}

func (t *text) commands(lines []string) {
	t.heading("Next:")
	for _, command := range lines {
		// A line end within quotes is part of the command, so no indentation may follow it.
		t.out.WriteString(indent + t.paint(cyan, clean(command)) + "\n")
	}
}
