package cli

import (
	"bytes"
	"context"
	"encoding/csv"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"issuer-migrate/internal/report"
	"issuer-migrate/pkg/issuer"
	"issuer-migrate/pkg/rollout"
)

var update = flag.Bool("update", false, "rewrite the golden files and docs/commands.md")

const cases = "../../testdata/cases"

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){program: func() { os.Exit(Main()) }})
}

// execute runs a command line in this process.
func execute(args ...string) (code int, stdout, stderr string) {
	var out, errOut bytes.Buffer
	code = run(context.Background(), args, strings.NewReader(""), &out, &errOut)
	return code, out.String(), errOut.String()
}

// TestScripts runs whole command lines. `exits N ARG...` runs the program and expects that exit code.
func TestScripts(t *testing.T) {
	folder, err := filepath.Abs(cases)
	if err != nil {
		t.Fatal(err)
	}
	testscript.Run(t, testscript.Params{
		Dir: "testdata/script", UpdateScripts: *update,
		Setup: func(env *testscript.Env) error {
			env.Setenv("AWS_EC2_METADATA_DISABLED", "true")
			return os.CopyFS(env.WorkDir, os.DirFS(folder))
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"exits": func(ts *testscript.TestScript, _ bool, args []string) {
				got := "0"
				if err := ts.Exec(program, args[1:]...); err != nil {
					got = strings.TrimPrefix(err.Error(), "exit status ")
				}
				if got != args[0] {
					ts.Fatalf("exit code %s, want %s", got, args[0])
				}
			},
		},
	})
}

// expected changes to a folder, and returns the rows of its expected.tsv, the heading first.
func expected(t *testing.T, folder string) [][]string {
	t.Chdir(folder)
	table, err := os.ReadFile("expected.tsv")
	if err != nil {
		t.Fatal(err)
	}
	reader := csv.NewReader(bytes.NewReader(table))
	reader.Comma = '\t'
	rows, err := reader.ReadAll()
	if err != nil || len(rows) < 2 {
		t.Fatalf("%d rows, %v", len(rows), err)
	}
	return rows
}

func TestReports(t *testing.T) {
	for _, row := range expected(t, "../../testdata/reports")[1:] {
		t.Run(row[0], func(t *testing.T) {
			code, stdout, stderr := execute(append(strings.Fields(row[0]), "-o", "json")...)
			var got struct{ Checks issuer.Checks }
			if code != exitFailed {
				if err := json.Unmarshal([]byte(stdout), &got); err != nil {
					t.Fatal(err)
				}
			}
			has := func(text string) bool {
				return strings.Contains(stdout+stderr, text) || slices.ContainsFunc(got.Checks, func(c issuer.Check) bool { return c.ID+":"+string(c.Result) == text })
			}
			if strconv.Itoa(code) != row[1] || row[2] != "-" && !has(row[2]) || row[3] != "-" && has(row[3]) {
				t.Errorf("exit code %d, want %q\n%s%s", code, row[1:], stdout, stderr)
			}
		})
	}
}

func TestCases(t *testing.T) {
	rows := expected(t, cases)
	for _, row := range rows[1:] {
		t.Run(row[0], func(t *testing.T) {
			code, stdout, stderr := execute(append(strings.Fields(row[0]), "-o", "json")...)
			if strconv.Itoa(code) != row[1] {
				t.Fatalf("exit code %d, want %s\n%s%s", code, row[1], stdout, stderr)
			}
			if code == exitFailed {
				return
			}
			var got struct {
				issuer.Plan
				SchemaVersion int
			}
			if err := json.Unmarshal([]byte(stdout), &got); err != nil || got.SchemaVersion != 1 {
				t.Fatalf("%v\n%s", err, stdout)
			}
			stages := []string{"none"}
			for i, step := range got.Steps {
				stages = append(stages[:i], string(step.Name))
			}
			for i, value := range []string{got.From, got.To, strings.Join(stages, ",")} {
				if want := row[2+i]; want != "-" && value != want {
					t.Errorf("%s is %q, want %q", rows[0][2+i], value, want)
				}
			}
			if id := row[5]; id != "-" && !slices.ContainsFunc(got.Checks, func(c issuer.Check) bool { return c.ID == id && c.Blocks() }) {
				t.Errorf("%s doesn't block:\n%s", id, stdout)
			}
		})
	}
}

// TestCommandReference keeps docs/commands.md in step with --help, and --help within 80 columns.
func TestCommandReference(t *testing.T) {
	var page strings.Builder
	page.WriteString("# Command reference\n\nGenerated from `--help` by `go test ./internal/cli -update`.\n")
	names := []string{""}
	for _, cmd := range newRoot(nil).Commands() {
		names = append(names, cmd.Name())
	}
	for _, name := range names {
		code, help, _ := execute(strings.Fields(name + " --help")...)
		if code != 0 || !strings.Contains(help, "Examples:") {
			t.Errorf("`%s --help` exits %d, or has no example", name, code)
		}
		for line := range strings.Lines(help) {
			if len(strings.TrimSuffix(line, "\n")) > 80 {
				t.Errorf("`%s --help` has a line of over 80 columns: %s", name, line)
			}
		}
		fmt.Fprintf(&page, "\n## %s\n\n```text\n%s```\n", strings.TrimSpace(program+" "+name), help)
	}
	const path = "../../docs/commands.md"
	if *update {
		if err := os.WriteFile(path, []byte(page.String()), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if have, _ := os.ReadFile(path); string(have) != page.String() {
		t.Error("docs/commands.md is out of date: run `go test ./internal/cli -update`")
	}
}

func TestExitCodeOrder(t *testing.T) {
	waiting, failed, warned := issuer.Check{Result: issuer.Waiting}, issuer.Check{Result: issuer.Unknown}, issuer.Check{Result: issuer.Warn}
	for want, checks := range map[exit]issuer.Checks{exitBlocked: {waiting, failed}, exitWaiting: {warned, waiting}, exitPending: {warned}} {
		if got := outcome(checks, true); got != error(want) { //nolint:errorlint // never wrapped
			t.Errorf("%v: got %v, want %v", checks, got, want)
		}
	}
}

func TestATrippedDropIsNotOfferedAgain(t *testing.T) {
	apply, _, _ := newRoot(nil).Find([]string{"apply"})
	in := &invocation{cmd: apply, args: []string{"apply", "--waive", "drop.retry", "--yes"}}
	got := in.remedies(issuer.Checks{{ID: "drop.retry", Result: issuer.Fail}})
	if want := []string{"issuer-migrate tokens"}; !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestAWaitingApplyOffersRestartingEveryPodLast(t *testing.T) {
	in := &invocation{args: []string{"apply", "--yes"}}
	in.cmd = newApply(in)
	got := in.remedies(issuer.Checks{{ID: "holders.pods", Result: issuer.Waiting, Remedy: "`issuer-migrate refresh --yes`"}})
	if len(got) != 3 || !strings.Contains(got[0], "--refresh needed") || strings.Contains(got[1], "--refresh") || !strings.Contains(got[2], "--refresh all") {
		t.Errorf("got %q", got)
	}
}

func TestNextIsNeverTheCommandThatFailed(t *testing.T) {
	for _, cmd := range newRoot(nil).Commands() {
		in := &invocation{cmd: cmd, args: []string{cmd.Name()}}
		for _, id := range []string{"cluster.health", "holders.pods", "holders.unproven", "discovery.served", "discovery.public", "spec.owner"} {
			got := in.remedies(issuer.Checks{{ID: id, Result: issuer.Fail, Remedy: "Add --allow-public-policy."}})
			for _, line := range got {
				if command, _, _ := strings.Cut(line, " #"); command == in.again() {
					t.Errorf("after %s failed %s: %q", cmd.Name(), id, got)
				}
			}
			if id == "discovery.public" && cmd.Name() == "apply" && !strings.HasPrefix(strings.Join(got, ""), in.again("--allow-public-policy")) {
				t.Errorf("the flag is not offered: %q", got)
			}
		}
	}
}

func TestAFinishedRunDoesNotSayComeBack(t *testing.T) {
	var out strings.Builder
	in := &invocation{printer: report.Printer{Out: &out}}
	in.cmd = newApply(in)
	checks := issuer.Checks{
		{ID: "holders.stale", Result: issuer.Warn, Remedy: "Come back at noon."},
		{ID: "holders.pods", Result: issuer.Waived, Message: "pod a is old", Remedy: "Come back at noon.", Until: time.Now()},
	}
	if err := in.finish(rollout.Report{Checks: checks}, report.Footer{}, false); err != nil || strings.Contains(out.String(), "Come back") || strings.Contains(out.String(), "until") {
		t.Errorf("%v\n%s", err, out.String())
	}
}
