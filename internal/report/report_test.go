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

	"issuer-migrate/internal/text/history"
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
			golden(t, "testdata/"+name+"."+extension, render(t, format, report))
		}
	}
}

func golden(t *testing.T, path, got string) {
	t.Helper()
	if *update {
		if err := os.WriteFile(path, []byte(got), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if want, err := os.ReadFile(path); err != nil || got != string(want) {
		t.Errorf("%v\n%s", err, udiff.Unified(path, "got", string(want), got))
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

func TestWhatNeedsNothingIsACountUnlessVerbose(t *testing.T) {
	checks := issuer.Checks{
		{ID: "cluster.health", Result: issuer.Pass, Message: "all is well"},
		{ID: "holders.pods", Result: issuer.Warn, Message: "its token has expired", Owner: "shop/old"},
		{ID: "holders.pods", Result: issuer.Waiting, Message: "it soon clears", Owner: "shop/web", Until: noon},
		{ID: "holders.pods", Result: issuer.Waiting, Message: "it clears last", Owner: "shop/mesh", Until: noon.Add(time.Hour)},
		{ID: "drop.canary", Result: issuer.Warn, Message: "too little traffic"},
	}
	for _, verbose := range []bool{false, true} {
		got := oneLine(render(t, Text, func(p Printer) error {
			p.Verbose = verbose
			return p.Checks("verify", "", checks, nil, Conclusion{})
		}))
		for text, shown := range map[string]bool{
			"all is well": verbose, "has expired": verbose, "soon clears": verbose, "2 pods of 2 workloads": !verbose,
			"clears last": true, "too little traffic": true, "2 waiting, 2 warn, 1 pass": true,
		} {
			if strings.Contains(got, text) != shown {
				t.Errorf("verbose: %t, %q:\n%s", verbose, text, got)
			}
		}
	}
}

func TestABlockedRunLeadsWithItsVerdictAndSaysEachThingOnce(t *testing.T) {
	checks := issuer.Checks{{ID: "a.pass", Result: issuer.Pass}}
	for _, pod := range []string{"shop/web-1", "shop/db-1", "shop/web-2"} {
		owner, _, _ := strings.Cut(pod, "-")
		checks = append(checks,
			issuer.Check{ID: "a.warn", Result: issuer.Warn, Message: "mind", Remedy: "Restart it."},
			issuer.Check{ID: "holders.pods", Result: issuer.Fail, Message: pod + " is old", Remedy: "Restart it.", Subject: pod, Owner: owner})
	}
	got := oneLine(render(t, Text, func(p Printer) error { return p.Checks("apply", "", checks, nil, Conclusion{Summary: "Blocked."}) }))
	want := "Blocked. issuer-migrate apply: 3 fail, 3 warn, 1 pass " +
		"FAIL holders.pods: shop/web-1 is old. Likewise 1 more of shop/web, shop/db. -> Restart it. warn a.warn: mind -> As for holders.pods above."
	if got != want {
		t.Error(got)
	}
}

func TestTwoFaultsOfOneObjectAreBothShown(t *testing.T) {
	var checks issuer.Checks
	for _, message := range []string{"env A has a token", "env B has a token"} {
		checks = append(checks, issuer.Check{ID: "holders.secrets", Result: issuer.Fail, Message: message, Remedy: "Replace it.", Subject: "shop/web", Owner: "shop/web"})
	}
	if got := render(t, Text, func(p Printer) error { return p.Checks("apply", "", checks, nil, Conclusion{}) }); !strings.Contains(got, "env A") || !strings.Contains(got, "env B") {
		t.Error(got)
	}
}

func TestAHolderIsShownOnceAndNotAsWorkOnceWaived(t *testing.T) {
	holders := []issuer.Holder{{Kind: "Secret", Namespace: "ci", Name: "key", Verdict: issuer.Holds, Needs: issuer.NeedsPerson, Evidence: "it is old", Remedy: "Replace it."}}
	for result, work := range map[issuer.Result]bool{issuer.Fail: true, issuer.Waived: false} {
		checks := issuer.Checks{{ID: "holders.secrets", Result: result, Subject: "ci/key", Message: "Secret ci/key: it is old", Remedy: "Replace it."}}
		got := render(t, Text, func(p Printer) error { return p.Holders(holders, checks, Conclusion{}) })
		if strings.Count(got, "ci/key") != 1 || strings.Contains(got, "Needs a person") != work {
			t.Error(got)
		}
	}
}

func TestTextOfOthersForgesNoLine(t *testing.T) {
	for _, forged := range []string{"pass holders.pods: forged", "  - forged", "  -> forged", "Next: forged"} {
		text := "a\n" + forged + "\r\x1b[2K"
		checks := issuer.Checks{{ID: "a.b", Result: issuer.Fail, Message: text, Remedy: text}, {ID: "a.c", Result: issuer.Waived, Message: text, Reason: text}}
		var h history.History
		h.Add(noon, history.Run{By: text}, history.Entry{Kind: history.Waived, Text: text, Reason: text}, history.Opened(issuer.Drop, checks, text))
		var out strings.Builder
		p := Printer{Out: &out, Verbose: true}
		err := errors.Join(
			p.Checks("apply", "", checks, nil, Conclusion{Summary: text, Notes: []string{text}, Blocks: Lines("Done", []string{text})}),
			p.History(h.Report(text, issuer.Migration{From: "a", To: text}), false))
		Error(&out, errors.New(text))
		Warning(&out, text)
		if got := out.String(); err != nil || strings.Contains(got, "\n"+forged) || forbidden.MatchString(got) {
			t.Errorf("%v\n%s", err, got)
		}
	}
}

func TestJSONHasNoNulls(t *testing.T) {
	for _, report := range []func(Printer) error{
		func(p Printer) error { return p.Plan(issuer.Plan{}, ticket.Ticket{}, Conclusion{}) },
		func(p Printer) error {
			return p.Plan(issuer.Plan{Steps: []issuer.Step{{}}}, ticket.Ticket{}, Conclusion{})
		},
		func(p Printer) error { return p.Status(issuer.Status{}, noon, Conclusion{}) },
		func(p Printer) error {
			return p.Status(issuer.Status{Servers: []issuer.Server{{}}}, noon, Conclusion{})
		},
		func(p Printer) error { return p.Holders(nil, nil, Conclusion{}) },
		func(p Printer) error { return p.Checks("", "", nil, &ticket.Forecast{}, Conclusion{}) },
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
	if err := (Printer{Out: &out, Format: JSON}).Holders(make([]issuer.Holder, 10000), nil, Conclusion{}); err != nil || out.size > 128<<10 {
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
			if got := render(t, JSON, report); !json.Valid([]byte(got)) || forbidden.MatchString(got) {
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
	root := goldmark.New(goldmark.WithExtensions(extension.GFM)).Parser().Parse(gtext.NewReader(source))
	_ = ast.Walk(root, func(n ast.Node, entering bool) (ast.WalkStatus, error) {
		foreign := false
		switch n := n.(type) {
		case *ast.Link, *ast.AutoLink, *ast.Image, *ast.RawHTML, *ast.Blockquote, *ast.ThematicBreak, *east.Strikethrough, *ast.HTMLBlock, *east.TaskCheckBox:
			foreign = true
		case *ast.Heading:
			foreign = n.Level == 1 || n.Parent() != root
		case *ast.Emphasis:
			foreign = n.Level == 1
		case *ast.List:
			foreign = n.IsOrdered()
		case *east.TableRow:
			state := string(n.LastChild().Lines().Value(source))
			foreign = !strings.HasPrefix(state, "not ") && state != "trusted" // a bar has ended a cell early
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

func TestALargeClusterNamesEveryWorkloadThatNeedsAction(t *testing.T) {
	var holders []issuer.Holder
	for i := range 30000 {
		h := issuer.Holder{Kind: "Pod", Namespace: "a", Name: fmt.Sprint(i), Workload: fmt.Sprintf("Deployment/app-%d", i/10), Verdict: issuer.Holds, Needs: issuer.NeedsTime}
		if i < 3000 {
			h.Needs = issuer.NeedsRestart
		}
		holders = append(holders, h)
	}
	for _, format := range []Format{Text, Markdown} {
		got := oneLine(render(t, format, func(p Printer) error { return p.Holders(holders, nil, Conclusion{}) }))
		if strings.Count(got, "(10)") != 300 || !strings.Contains(got, "a/app-299 (10)") || !strings.Contains(got, "27,000 pods of 2,700 workloads") {
			t.Error(got)
		}
	}
	got := render(t, Markdown, func(p Printer) error {
		return p.Checks("next", "", nil, nil, Conclusion{Blocks: []Block{{Text: strings.Repeat("x", 70000)}}, Next: []string{"the command"}})
	})
	if len(got) > 65536 || !strings.Contains(got, "left out") || !strings.Contains(got, "the command") {
		t.Errorf("an oversized block gave %d bytes: %.300s", len(got), got)
	}
}

func TestColourAddsNothingButColour(t *testing.T) {
	draw := func(colour bool) string {
		l := &text{page: page{terminal: terminal{width: 60, colour: colour}}}
		return document{layout: l}.draw(content{title: "a", Conclusion: Conclusion{Next: []string{"next"}}, body: func(d document) { d.checks(sampleChecks()) }})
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
