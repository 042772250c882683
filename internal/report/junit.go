package report

import (
	"encoding/xml"
	"io"
	"slices"
	"strings"

	"issuer-migrate/internal/english"
	"issuer-migrate/pkg/issuer"
)

type junitCounts struct {
	Tests    int `xml:"tests,attr"`
	Failures int `xml:"failures,attr"`
	Errors   int `xml:"errors,attr"`
	Skipped  int `xml:"skipped,attr"`
}

type junitSuite struct {
	Name string `xml:"name,attr"`
	junitCounts
	Cases  []junitCase `xml:"testcase"`
	Output string      `xml:"system-out,omitempty"`
}

type junitCase struct {
	Class   string        `xml:"classname,attr"`
	Name    string        `xml:"name,attr"`
	Failure *junitOutcome `xml:"failure"`
	Error   *junitOutcome `xml:"error"`
	Skipped *junitOutcome `xml:"skipped"`
	Output  string        `xml:"system-out,omitempty"`
}

type junitOutcome struct {
	Message string `xml:"message,attr"`
	Type    string `xml:"type,attr,omitempty"`
	Text    string `xml:",chardata"`
}

// writeJUnit writes a test case for each check. Whatever makes the command exit
// other than 0 is a failure or an error, so that no CI shows a closed gate as green.
func writeJUnit(w io.Writer, title string, checks issuer.Checks, f Conclusion) error {
	suite := junitSuite{
		Name:   "issuer-migrate " + oneLine(title),
		Output: strings.TrimSpace(clean(strings.Join(slices.Concat([]string{f.Summary}, f.Notes, f.Next), "\n"))),
	}
	seen := map[string]int{}
	for _, check := range checks {
		c := junitCase{Class: "issuer-migrate", Name: oneLine(check.ID + " " + check.Subject)}
		// CI systems merge cases of the same name, and a pass could hide a failure.
		if seen[c.Name]++; seen[c.Name] > 1 {
			c.Name += " (" + english.Number(seen[c.Name]) + ")"
		}
		message := withUntil(check)
		outcome := &junitOutcome{Message: oneLine(message), Type: string(check.Result), Text: strings.TrimSpace(clean(message + "\n" + check.Remedy))}
		switch check.Result {
		case issuer.Pass, issuer.Warn:
			c.Output = string(check.Result) + ": " + outcome.Text
		case issuer.Waived:
			c.Skipped = &junitOutcome{Message: "waived: " + outcome.Message, Text: clean(check.Reason)}
			suite.Skipped++
		case issuer.Fail, issuer.Waiting:
			c.Failure = outcome
			suite.Failures++
		default:
			c.Error = outcome
			suite.Errors++
		}
		suite.Tests++
		suite.Cases = append(suite.Cases, c)
	}
	data, err := xml.MarshalIndent(struct {
		XMLName xml.Name `xml:"testsuites"`
		junitCounts
		Suite junitSuite `xml:"testsuite"`
	}{junitCounts: suite.junitCounts, Suite: suite}, "", "  ")
	if err != nil {
		return err
	}
	_, err = io.WriteString(w, xml.Header+string(data)+"\n")
	return err
}
