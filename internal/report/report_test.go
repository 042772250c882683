package report

import (
	"bytes"
	"encoding/json"
	"encoding/xml"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aymanbagabas/go-udiff"
	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/extension"
	east "github.com/yuin/goldmark/extension/ast"
	gtext "github.com/yuin/goldmark/text"

	"issuer-migrate/internal/text/ticket"
	"issuer-migrate/pkg/issuer"
)

var update = flag.Bool("update", false, "rewrite the golden files")

func render(t *testing.T, format Format, report func(Printer) error) string {
	t.Helper()
	var out strings.Builder
	if err := report(Printer{Out: &out, Format: format}); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func TestGolden(t *testing.T) {
	for name, report := range samples {
		for format, extension := range map[Format]string{Text: "txt", Markdown: "md", JSON: "json", JUnit: "xml"} {
			if format == JUnit && name != "verify" {
				continue
			}
			path, got := "testdata/"+name+"."+extension, render(t, format, report)
			if *update {
				if err := os.WriteFile(path, []byte(got), 0o644); err != nil {
					t.Fatal(err)
				}
			}
			if want, err := os.ReadFile(path); err != nil || got != string(want) {
				t.Errorf("%v\n%s", err, udiff.Unified(path, "got", string(want), got))
			}
		}
	}
}

func TestOnlyCommandsAndSingleWordsPassTheMargin(t *testing.T) {
	for name, report := range samples {
		for line := range strings.Lines(render(t, Text, report)) {
			line = strings.TrimSuffix(line, "\n")
			if columns(line) > defaultWidth && len(words(line)) > 1 && !strings.HasPrefix(line, "  issuer-migrate ") || strings.HasSuffix(line, " ") {
				t.Errorf("%s: %q", name, line)
			}
		}
	}
}

func TestPassesAreACountUnlessAllIsWell(t *testing.T) {
	passes := sampleChecks()[:1]
	for _, c := range []struct {
		checks       issuer.Checks
		brief, shown bool
	}{{passes, false, true}, {passes, true, false}, {sampleChecks(), false, false}} {
		got := render(t, Text, func(p Printer) error {
			p.Brief = c.brief
			return p.Checks("verify", "", c.checks, Footer{})
		})
		if strings.Contains(got, "cluster.health") != c.shown || !strings.Contains(oneLine(got), "1 pass") {
			t.Error(got)
		}
	}
}

func TestABlockedRunLeadsWithItsWorkloadsAndSaysEachThingOnce(t *testing.T) {
	checks := issuer.Checks{{ID: "a.pass", Result: issuer.Pass}, {ID: "a.warn", Result: issuer.Warn, Message: "mind", Remedy: "Restart it."}}
	for _, pod := range []string{"web-1", "db-1", "web-2"} {
		owner, _, _ := strings.Cut(pod, "-")
		checks = append(checks,
			issuer.Check{ID: "holders.pods", Result: issuer.Waiting, Message: pod + " is old", Remedy: "Restart it.", Subject: "shop/" + pod, Owner: "shop/" + owner},
			issuer.Check{ID: "refresh.budget", Result: issuer.Fail, Message: pod + " has a budget", Remedy: "Restart it.", Owner: "shop/" + owner},
			issuer.Check{ID: "a.warn", Result: issuer.Warn, Message: "mind", Remedy: "Restart it."})
	}
	got := oneLine(render(t, Text, func(p Printer) error { return p.Checks("apply", "", checks, Footer{}) }))
	want := "FAIL refresh.budget, holders.pods - shop/web: web-1 has a budget (and 1 more of shop/web); web-1 is old (and 1 more of shop/web) " +
		"- shop/db: db-1 has a budget; db-1 is old -> Restart it. warn a.warn mind -> As for refresh.budget, holders.pods."
	if !strings.HasSuffix(got, "1 pass "+want) {
		t.Error(got)
	}
	holders := []issuer.Holder{{Kind: "Pod", Namespace: "shop", Name: "db-1", Verdict: issuer.Holds, Evidence: "db-1 is old"}}
	if got := render(t, Text, func(p Printer) error { return p.Holders(holders, checks, Footer{}) }); strings.Count(got, "db-1 is old") != 1 {
		t.Error(got)
	}
}

func TestJSONHasNoNulls(t *testing.T) {
	for _, report := range []func(Printer) error{
		func(p Printer) error { return p.Plan(issuer.Plan{}, ticket.Ticket{}, Footer{}) },
		func(p Printer) error { return p.Plan(issuer.Plan{Steps: []issuer.Step{{}}}, ticket.Ticket{}, Footer{}) },
		func(p Printer) error { return p.Status(issuer.Status{}, Footer{}) },
		func(p Printer) error { return p.Status(issuer.Status{Servers: []issuer.Server{{}}}, Footer{}) },
		func(p Printer) error { return p.Holders(nil, nil, Footer{}) },
		func(p Printer) error { return p.Checks("", "", nil, Footer{}) },
	} {
		if got := render(t, JSON, report); strings.Contains(got, "null") || !strings.Contains(got, `"schemaVersion": 1`) {
			t.Error(got)
		}
	}
}

// largestWrite remembers the size of the largest write.
type largestWrite struct{ size int }

func (w *largestWrite) Write(data []byte) (int, error) {
	w.size = max(w.size, len(data))
	return len(data), nil
}

func TestJSONIsStreamed(t *testing.T) {
	var out largestWrite
	if err := (Printer{Out: &out, Format: JSON}).Holders(make([]issuer.Holder, 10000), nil, Footer{}); err != nil || out.size > 128<<10 {
		t.Errorf("a write of %d bytes, %v", out.size, err)
	}
}

// forbidden matches what must reach no terminal and no XML parser.
var forbidden = regexp.MustCompile("[\x00-\x08\x0b-\x1f\x7f\u009b\u202e]")

// FuzzTextStaysText holds that no name or message becomes markup, in any format.
func FuzzTextStaysText(f *testing.F) {
	for _, seed := range []string{
		"<img src=x> </details> &amp; <!--", "[a](https://example.com) ![b](c) www.example.com me@example.com", "a | b \\| c `d|e` \\",
		"```\n# heading\n```", "`a` ``b`` ` <b>", "> quote", "---", "1. a", "a\n===", "_a_ *b* ~~c~~", "\x1b[2J\u009b\r\x00\u202e]]>", "\xff", "~~~", "[a]: b", "- [ ] a", "` `",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, s string) {
		for _, report := range everywhere(s) {
			if got := render(t, Text, report); forbidden.MatchString(got) {
				t.Errorf("text has a control character: %q", got)
			}
			if got := render(t, JSON, report); !json.Valid([]byte(got)) {
				t.Errorf("not JSON: %s", got)
			}
			var suites struct {
				Cases []junitCase `xml:"testsuite>testcase"`
			}
			if err := xml.Unmarshal([]byte(render(t, JUnit, report)), &suites); err != nil || len(suites.Cases)%2 != 0 {
				t.Errorf("%d test cases: %v", len(suites.Cases), err)
			}
			checkMarkdown(t, []byte(render(t, Markdown, report)))
		}
	})
}

// checkMarkdown parses as GitHub does, and allows only the markup that is ours.
func checkMarkdown(t *testing.T, source []byte) {
	t.Helper()
	ours := regexp.MustCompile(`^(<details><summary>[^<]*</summary>|</details>)\n?$`)
	root := goldmark.New(goldmark.WithExtensions(extension.GFM)).Parser().Parse(gtext.NewReader(source))
	_ = ast.Walk(root, func(n ast.Node, entering bool) (ast.WalkStatus, error) {
		foreign := false
		switch n := n.(type) {
		case *ast.Link, *ast.AutoLink, *ast.Image, *ast.RawHTML, *ast.Blockquote, *ast.ThematicBreak, *east.Strikethrough, *east.TaskCheckBox:
			foreign = true
		case *ast.HTMLBlock:
			foreign = !ours.Match(n.Lines().Value(source))
		case *ast.Heading:
			foreign = n.Level == 1 || n.Parent() != root
		case *ast.Emphasis:
			foreign = n.Level == 1
		case *ast.List:
			foreign = n.IsOrdered()
		case *east.TableRow:
			foreign = !strings.HasPrefix(string(n.LastChild().Lines().Value(source)), "not ready") // a bar has ended a cell early
		}
		if foreign && entering {
			t.Errorf("text became a %s in\n%s", n.Kind(), source)
		}
		return ast.WalkContinue, nil
	})
}

func TestMarkdownNotifiesNobody(t *testing.T) {
	if got, want := inline("ask @team/sre about #12, :tada:"), "ask `@team/sre` about `#12`, `:tada:`"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestALargeClusterGivesAShortReportThatCountsEverything(t *testing.T) {
	var checks issuer.Checks
	var holders []issuer.Holder
	for i := range 30000 {
		owner := fmt.Sprintf("app-%d", i/10)
		checks = append(checks, issuer.Check{ID: "holders.pods", Result: issuer.Fail, Message: fmt.Sprint("pod ", i), Owner: owner})
		holders = append(holders, issuer.Holder{Kind: "Pod", Name: fmt.Sprint(i), Workload: "Deployment/" + owner, Verdict: issuer.Holds})
	}
	for _, format := range []Format{Text, Markdown} {
		got := render(t, format, func(p Printer) error { return p.Holders(holders, checks, Footer{}) })
		for _, want := range []string{"30,000 holds", "and 29,750 more", "30,000 fail", "and 29,900 more", "(and 9 more of app-0)"} {
			if !strings.Contains(got, want) || strings.Count(got, "\n") > 100 {
				t.Fatalf("want %q and at most 100 lines:\n%s", want, got)
			}
		}
	}
	got := render(t, Markdown, func(p Printer) error {
		return p.Checks("next", "", nil, Footer{Blocks: []Block{{Text: strings.Repeat("x", 70000)}}, Next: []string{"the command"}})
	})
	if len(got) > 65536 || !strings.Contains(got, "left out") || !strings.Contains(got, "the command") {
		t.Errorf("an oversized block gave %d bytes: %.300s", len(got), got)
	}
}

func TestColourAddsNothingButColour(t *testing.T) {
	draw := func(colour bool) string {
		l := &text{page: page{terminal: terminal{width: 60, colour: colour}}}
		l.plan(samplePlan(), sampleTicket(), Footer{Next: []string{"next"}})
		return l.String()
	}
	if got := draw(true); got == draw(false) || regexp.MustCompile("\x1b\\[\\d+m").ReplaceAllString(got, "") != draw(false) {
		t.Errorf("got %q", got)
	}
}

func TestAFailedWriteIsReturned(t *testing.T) {
	reader, writer := io.Pipe()
	_ = reader.Close()
	for _, format := range []Format{Text, JSON, Markdown, JUnit} {
		if err := samples["verify"](Printer{Out: writer, Format: format}); !errors.Is(err, io.ErrClosedPipe) {
			t.Errorf("%s: got %v", format, err)
		}
	}
}

func TestParseFormat(t *testing.T) {
	if format, err := ParseFormat("junit"); format != JUnit || err != nil {
		t.Errorf("got %q, %v", format, err)
	}
	if _, err := ParseFormat("yaml"); err == nil || !strings.Contains(err.Error(), "text, json, markdown or junit") {
		t.Errorf("got %v", err)
	}
}

func TestProgressInALog(t *testing.T) {
	var out bytes.Buffer
	now := noon
	p := NewProgress(&out, func() time.Time { return now })
	var callers sync.WaitGroup
	for range 10 {
		callers.Go(func() { p.Say("trust: server 1 of 3") })
	}
	callers.Wait()
	now = now.Add(time.Hour + 65*time.Second)
	p.Say("two\nlines\x1b")
	p.Close()
	if want := "[00:00] trust: server 1 of 3\n[1:01:05] two lines\n"; out.String() != want {
		t.Errorf("got %q, want %q", out.String(), want)
	}
}

func TestProgressSpinsOnATerminalUntilClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out bytes.Buffer
		p := NewProgress(&out, time.Now)
		p.term.interactive = true
		p.Say("rolling")
		time.Sleep(2*spinEvery + time.Millisecond)
		p.Close()
		time.Sleep(time.Minute)
		if want := "[00:00] rolling\n" + eraseLine + "[00:00] |" + eraseLine + "[00:00] /" + eraseLine; out.String() != want {
			t.Errorf("got %q, want %q", out.String(), want)
		}
	})
}
