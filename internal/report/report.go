// Package report renders plans, statuses, holders and checks as text, JSON,
// Markdown and JUnit XML. Text and Markdown lead with the verdict and with what
// the reader must do, and count the rest. JSON and JUnit have everything.
package report

import (
	"fmt"
	"io"
	"strings"

	"issuer-migrate/internal/text/ticket"
	"issuer-migrate/pkg/issuer"
)

// Format is a value of the -o flag.
type Format string

// The formats. JUnit shows only the checks of a report.
const (
	Text     Format = "text"
	JSON     Format = "json"
	Markdown Format = "markdown"
	JUnit    Format = "junit"
)

// ParseFormat returns the format with the given name.
func ParseFormat(name string) (Format, error) {
	switch format := Format(name); format {
	case Text, JSON, Markdown, JUnit:
		return format, nil
	}
	return "", fmt.Errorf("%q is not an output format: use text, json, markdown or junit", name)
}

// Printer writes reports. The zero Format is Text, which takes its width and
// colours from Out if that is a terminal.
type Printer struct {
	Out    io.Writer
	Format Format
	// Verbose lists what passed and what needs nothing, which is otherwise a count.
	Verbose bool
}

// Conclusion is what every report says besides its findings.
type Conclusion struct {
	// Toward is the stage that a change of manifest leads to, and Back is true if that is an earlier one.
	Toward issuer.Stage `json:"toward,omitempty"`
	Back   bool         `json:"back,omitempty"`
	// Idle is true if no migration is under way.
	Idle bool `json:"idle,omitempty"`
	// Summary is the verdict. It is printed first.
	Summary string `json:"summary"`
	// Searched says where tokens were looked for.
	Searched []string `json:"searched,omitempty"`
	Notes    []string `json:"notes"`
	Blocks   []Block  `json:"blocks"`
	// Next lists commands to paste. They are printed last, and never wrapped.
	Next []string `json:"next"`
}

// Block is text that is printed as it is, such as HCL, a policy or a diff.
type Block struct {
	Title string `json:"title"`
	// Language is the name of a Markdown code fence's language. "diff" is also coloured in a terminal.
	Language string `json:"language"`
	Text     string `json:"text"`
}

// Lines returns a block with one item a line, or none without items.
func Lines(title string, items []string) []Block {
	if len(items) == 0 {
		return nil
	}
	var text strings.Builder
	for _, item := range items {
		text.WriteString(oneLine(item) + "\n")
	}
	return []Block{{Title: title, Text: text.String()}}
}

// layout is what Text and Markdown each do in their own way.
type layout interface {
	open(verdict, title string)
	heading(title string)
	// facts are rows of a label and a value. A row without a label belongs to the one above.
	facts(rows [][]string)
	// table's first row is its heading.
	table(rows [][]string)
	list(items []string)
	sections([]section)
	block(language, text string)
	commands(lines []string)
	String() string
}

// document is a report on its way into a layout.
type document struct {
	layout
	// terse only names the objects where many share a remedy.
	verbose, terse bool
	// remedied has the check under which each remedy was given.
	remedied map[string]string
}

// content is one report, ready for any format.
type content struct {
	command, title string
	checks         issuer.Checks
	Conclusion
	json any
	// body comes before the conclusion's blocks and notes, and end, which may be nil, after them.
	body, end func(document)
}

// Checks prints the checks of a command. The stage may be empty, and only a dry run has a forecast.
func (p Printer) Checks(command string, stage issuer.Stage, checks issuer.Checks, f *ticket.Forecast, c Conclusion) error {
	title := "issuer-migrate " + command
	switch {
	case c.Toward != "" && c.Back:
		title += " (back to the stage " + string(c.Toward) + ")"
	case c.Toward != "":
		title += " (to the stage " + string(c.Toward) + ")"
	case stage != "":
		title += " (stage " + string(stage) + ")"
	}
	report := content{
		command: command, title: withTally(title, checks), checks: checks, Conclusion: c,
		json: checksJSON(stage, checks, f, c), body: func(d document) { d.checks(checks) },
	}
	if f != nil {
		report.body = func(d document) { d.work(checks, f.Work) }
		report.end = func(d document) { d.cost(nil, *f) }
	}
	return p.print(report)
}

func (p Printer) print(c content) error {
	if err := p.write(c); err != nil {
		return fmt.Errorf("the command has run, but its report could not be written: %w", err)
	}
	return nil
}

func (p Printer) write(c content) error {
	var out string
	switch p.Format {
	case JSON:
		return writeJSON(p.Out, c.json)
	case JUnit:
		return writeJUnit(p.Out, c.command, c.checks, c.Conclusion)
	case Markdown:
		out = document{layout: &markdown{}, verbose: p.Verbose}.draw(c)
	default:
		t := inspect(p.Out)
		out = document{layout: &text{page{terminal: t}}, verbose: p.Verbose}.draw(c)
		if !p.Verbose && strings.Count(out, "\n") > screenLines {
			out = document{layout: &text{page{terminal: t}}, terse: true}.draw(c)
		}
	}
	_, err := io.WriteString(p.Out, out)
	return err
}

func (d document) draw(c content) string {
	d.remedied = map[string]string{}
	d.open(c.Summary, c.title)
	c.body(d)
	for _, block := range c.Blocks {
		d.heading(block.Title)
		d.block(block.Language, block.Text)
	}
	if d.verbose {
		d.titledList("Searched for tokens", c.Searched)
	}
	d.titledList("Notes", c.Notes)
	if c.end != nil {
		c.end(d)
	}
	if len(c.Next) > 0 {
		d.commands(c.Next)
	}
	return d.String()
}

func (d document) titledList(title string, items []string) {
	if len(items) > 0 {
		d.heading(title)
		d.list(items)
	}
}

// Error prints why a command could not work. Further lines are indented, so that none can pass for output of ours.
func Error(w io.Writer, err error) {
	fmt.Fprintf(w, "Error: %s\n", strings.ReplaceAll(strings.TrimSpace(clean(err.Error())), "\n", "\n"+indent))
}

// Warning prints a line that is no part of the report.
func Warning(w io.Writer, text string) {
	fmt.Fprintf(w, "Warning: %s\n", oneLine(text))
}
