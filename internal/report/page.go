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
	screenLines  = 50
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

// prose wraps text after a label, with a margin on every further line. Words, and so URLs and commands, are never cut.
func (p *page) prose(label span, margin string, s style, text string) {
	for paragraph := range strings.SplitSeq(strings.Trim(clean(text), "\n"), "\n") {
		all := words(paragraph)
		if isVerbatim(paragraph) {
			all = []string{paragraph}
		}
		line := ""
		flush := func() {
			if line == "" {
				label.text = strings.TrimRight(label.text, " ")
			}
			p.line(label, span{s, line})
			label, line = span{text: margin}, ""
		}
		for _, word := range all {
			tooLong := columns(label.text+line+word)+min(len(line), 1) > p.width
			if tooLong && (line != "" || columns(label.text) > len(margin)) {
				flush()
			}
			if line != "" {
				line += " "
			}
			line += word
		}
		flush()
	}
}

func columns(s string) int {
	return utf8.RuneCountInString(clean(s))
}

func pad(s string, width int) string {
	return s + strings.Repeat(" ", max(width-columns(s), 0))
}
