// Package report renders plans, statuses, holders and checks as text, JSON,
// Markdown and JUnit XML.
package report

import (
	"fmt"
	"io"

	"issuer-migrate/internal/text/history"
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
	// Brief makes the text of Checks only count its passes, as the other reports do, and as it does if anything blocks.
	Brief bool
}

// Footer ends a report.
type Footer struct {
	// Toward is the stage that a change of manifest leads to, and Back is true if that is an earlier one.
	Toward issuer.Stage `json:"toward,omitempty"`
	Back   bool         `json:"back,omitempty"`
	// Summary is the outcome, in a sentence.
	Summary string   `json:"summary"`
	Notes   []string `json:"notes"`
	Blocks  []Block  `json:"blocks"`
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

// layout is what Text and Markdown each do in their own way.
type layout interface {
	plan(issuer.Plan, ticket.Ticket, Footer)
	status(issuer.Status, Footer)
	holders([]issuer.Holder, issuer.Checks, Footer)
	history(history.Report, Footer)
	checks(title string, checks issuer.Checks, f Footer)
	String() string
}

// content is one report, ready for any format.
type content struct {
	title  string
	checks issuer.Checks
	footer Footer
	json   any
	draw   func(layout)
}

// Plan prints the stages that are left, as a change ticket.
func (p Printer) Plan(plan issuer.Plan, k ticket.Ticket, f Footer) error {
	return p.print(content{"plan", plan.Checks, f, planJSON(plan, k, f), func(l layout) { l.plan(plan, k, f) }})
}

// Status prints where a migration stands.
func (p Printer) Status(status issuer.Status, f Footer) error {
	return p.print(content{"status", status.Checks, f, statusJSON(status, f), func(l layout) { l.status(status, f) }})
}

// Holders prints who holds which token. Text and Markdown group them by workload.
func (p Printer) Holders(holders []issuer.Holder, checks issuer.Checks, f Footer) error {
	return p.print(content{"tokens", checks, f, holdersJSON(holders, checks, f), func(l layout) { l.holders(holders, checks, f) }})
}

// Checks prints the checks of the command named by the title. The stage may be empty.
func (p Printer) Checks(title string, stage issuer.Stage, checks issuer.Checks, f Footer) error {
	heading := "issuer-migrate " + title
	switch {
	case f.Toward != "" && f.Back:
		heading += " (back to the stage " + string(f.Toward) + ")"
	case f.Toward != "":
		heading += " (to the stage " + string(f.Toward) + ")"
	case stage != "":
		heading += " (stage " + string(stage) + ")"
	}
	return p.print(content{title, checks, f, checksJSON(stage, checks, f), func(l layout) { l.checks(heading, checks, f) }})
}

func (p Printer) print(c content) error {
	if err := p.write(c); err != nil {
		return fmt.Errorf("the command has run, but its report could not be written: %w", err)
	}
	return nil
}

func (p Printer) write(c content) error {
	var l layout
	switch p.Format {
	case JSON:
		return writeJSON(p.Out, c.json)
	case JUnit:
		return writeJUnit(p.Out, c.title, c.checks, c.footer)
	case Markdown:
		l = &markdown{}
	default:
		l = &text{page: page{terminal: inspect(p.Out)}, brief: p.Brief}
	}
	c.draw(l)
	_, err := io.WriteString(p.Out, l.String())
	return err
}
