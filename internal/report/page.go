package report

import (
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"golang.org/x/term"
)

const (
	defaultWidth = 80
	minWidth     = 40
	maxWidth     = 120 // longer lines of prose are hard to follow
)

// terminal is what an output can do.
type terminal struct {
	width       int
	interactive bool // lines can be redrawn
	colour      bool
}

func inspect(w io.Writer) terminal {
	t := terminal{width: defaultWidth}
	f, ok := w.(interface{ Fd() uintptr })
	if !ok || !term.IsTerminal(int(f.Fd())) {
		return t
	}
	if width, _, err := term.GetSize(int(f.Fd())); err == nil && width > 0 {
		t.width = min(max(width, minWidth), maxWidth)
	}
	t.interactive = os.Getenv("TERM") != "dumb"
	t.colour = t.interactive && os.Getenv("NO_COLOR") == ""
	return t
}

// style is the parameter of an ANSI colour sequence.
type style string

const (
	regular style = ""
	bold    style = "1"
	faint   style = "2"
	red     style = "31"
	green   style = "32"
	yellow  style = "33"
	cyan    style = "36"
)

func (t terminal) paint(s style, text string) string {
	if !t.colour || s == regular || strings.TrimSpace(text) == "" {
		return text
	}
	return "\x1b[" + string(s) + "m" + text + "\x1b[0m"
}

// span is a piece of a line.
type span struct {
	style style
	text  string
}

// page collects lines. Everything on it has passed through clean.
type page struct {
	terminal
	out strings.Builder
}

func (p *page) String() string {
	return p.out.String()
}

// line adds a line without wrapping it.
func (p *page) line(spans ...span) {
	for _, s := range spans {
		p.out.WriteString(p.paint(s.style, strings.ReplaceAll(clean(s.text), "\n", " ")))
	}
	p.out.WriteByte('\n')
}

// gap leaves one empty line, unless there is one or the page is empty.
func (p *page) gap() {
	if p.out.Len() > 0 && !strings.HasSuffix(p.out.String(), "\n\n") {
		p.out.WriteByte('\n')
	}
}

// prose wraps text to the right of a label. Words, and so URLs and commands, are never cut.
func (p *page) prose(label span, s style, text string) {
	margin := span{text: strings.Repeat(" ", columns(label.text))}
	for paragraph := range strings.SplitSeq(strings.Trim(clean(text), "\n"), "\n") {
		for _, line := range wrap(paragraph, p.width-len(margin.text)) {
			if line == "" {
				label.text = strings.TrimRight(label.text, " ")
			}
			p.line(label, span{s, line})
			label = margin
		}
	}
}

func wrap(paragraph string, width int) []string {
	if isVerbatim(paragraph) {
		return []string{paragraph}
	}
	lines := []string{""}
	for _, word := range words(paragraph) {
		switch last := &lines[len(lines)-1]; {
		case *last == "":
			*last = word
		case columns(*last)+1+columns(word) <= width:
			*last += " " + word
		default:
			lines = append(lines, word)
		}
	}
	return lines
}

// facts adds rows of a label and a value, with the labels padded to at least the given width.
// A row without a label makes a list with the one above.
func (p *page) facts(indent string, width int, rows [][]string) {
	for _, row := range rows {
		width = max(width, columns(row[0]))
	}
	for i, row := range rows {
		label := indent + pad(row[0], width+2)
		if row[0] == "" || i+1 < len(rows) && rows[i+1][0] == "" {
			label += "- "
		}
		p.prose(span{faint, label}, regular, row[1])
	}
}

// table adds aligned columns. The first row is the heading.
func (p *page) table(indent string, rows [][]string) {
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
		p.line(span{s, strings.TrimRight(line, " ")})
		s = regular
	}
}

// verbatim adds text as it is, with the colours of a diff if it is one.
func (p *page) verbatim(indent, language, text string) {
	for line := range strings.SplitSeq(strings.TrimRight(clean(text), "\n"), "\n") {
		s := regular
		if language == "diff" && line != "" {
			s = map[byte]style{'+': green, '-': red, '@': faint}[line[0]]
		}
		if line == "" {
			p.line()
		} else {
			p.line(span{text: indent}, span{s, line})
		}
	}
}

func columns(s string) int {
	return utf8.RuneCountInString(clean(s))
}

func pad(s string, width int) string {
	return s + strings.Repeat(" ", max(width-columns(s), 0))
}
