package cli

import (
	"bytes"
	"context"
	"encoding/csv"
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"issuer-migrate/pkg/issuer"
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
