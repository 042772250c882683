package report

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"issuer-migrate/internal/text/history"
	"issuer-migrate/internal/text/ticket"
	"issuer-migrate/pkg/issuer"
)

// Each report fits on a screen. A plan with every kind of work planted in it may take a printed page.
const pageLines = 66

// TestScreens draws the -o json output of commands on a cluster of about 50 pods as
// text. Each file in testdata/screens is named COMMAND.json or COMMAND-CASE.json.
func TestScreens(t *testing.T) {
	paths, err := filepath.Glob("testdata/screens/*.json")
	if err != nil || len(paths) == 0 {
		t.Fatal("no screens", err)
	}
	for _, path := range paths {
		name := strings.TrimSuffix(filepath.Base(path), ".json")
		t.Run(name, func(t *testing.T) {
			command, _, _ := strings.Cut(name, "-")
			draw, needAction := readScreen(t, command, path)
			got := render(t, Text, draw)
			golden(t, strings.TrimSuffix(path, "json")+"txt", got)
			if lines := strings.Count(got, "\n"); lines > pageLines || lines > screenLines && name != "plan-planted" {
				t.Errorf("%d lines:\n%s", lines, got)
			}
			for _, name := range needAction {
				if !strings.Contains(got, name) {
					t.Errorf("%s needs action, and is not named", name)
				}
			}
		})
	}
}

// readScreen returns what prints a command's report, and the names of all that needs action in it.
func readScreen(t *testing.T, command, path string) (draw func(Printer) error, needAction []string) {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	decode := func(values ...any) {
		for _, value := range values {
			if err := json.Unmarshal(data, value); err != nil {
				t.Fatal(err)
			}
		}
	}
	var found struct {
		Stage   issuer.Stage
		Checks  issuer.Checks
		Holders []issuer.Holder
		*ticket.Forecast
	}
	var c Conclusion
	decode(&found, &c)
	for _, check := range found.Checks {
		// A copy on a node goes by the workload that writes it, which its holder has.
		if check.Blocks() && (check.ID != "holders.host" || len(found.Holders) == 0) {
			needAction = append(needAction, findingOf(check).name())
		}
	}
	for _, h := range found.Holders {
		if _, name := workloadOf(h); !c.Idle && kindOf(h).result == issuer.Fail {
			needAction = append(needAction, name)
		}
	}
	if found.Forecast != nil {
		for _, task := range found.Work {
			needAction = append(needAction, findingOf(task.Check).name())
		}
	}
	return func(p Printer) error {
		switch command {
		case "tokens":
			return p.Holders(found.Holders, found.Checks, c)
		case "plan":
			var plan issuer.Plan
			var k ticket.Ticket
			decode(&plan, &k)
			return p.Plan(plan, k, c)
		case "report": // as cleanup prints it
			var past history.Report
			decode(&past)
			return p.History(past, true)
		}
		return p.Checks(command, found.Stage, found.Checks, found.Forecast, c)
	}, needAction
}
