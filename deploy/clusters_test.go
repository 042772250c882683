package deploy_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"sigs.k8s.io/yaml"

	"issuer-migrate/internal/report"
	"issuer-migrate/pkg/issuer"
)

// standIns answer with what the product's own printer wrote.
const standIns = `
kops() { :; }
issuer-migrate() { cat "../$KOPS_CLUSTER_NAME"; }
`

func TestTheMatrixGivesEveryClusterARowAndFailsForTheUnsafe(t *testing.T) {
	var matrix struct {
		Jobs map[string]struct{ Steps []struct{ Run string } }
	}
	if err := yaml.Unmarshal([]byte(example(t, "clusters.yml")), &matrix); err != nil {
		t.Fatal(err)
	}
	temp := t.TempDir()
	if err := os.Mkdir(filepath.Join(temp, "status"), 0o700); err != nil {
		t.Fatal(err)
	}
	run := func(script, cluster string) error {
		job := exec.CommandContext(t.Context(), "bash", "-ec", standIns+script)
		job.Dir = filepath.Join(temp, "status")
		job.Env = []string{"PATH=" + os.Getenv("PATH"), "RUNNER_TEMP=" + temp, "GITHUB_STEP_SUMMARY=../summary", "KOPS_CLUSTER_NAME=" + cluster}
		out, err := job.CombinedOutput()
		t.Logf("%s: %v\n%s", cluster, err, out)
		return err
	}
	a, b := issuer.Server{Issuers: issuer.Issuers{"https://a", "https://b"}}, issuer.Server{Issuers: issuer.Issuers{"https://b"}}
	for _, status := range []issuer.Status{
		{Cluster: "done", Stage: issuer.Drop, Safe: true, Servers: []issuer.Server{b, b}},
		{Cluster: "split", Stage: issuer.Mixed, Servers: []issuer.Server{a, b, {Problem: "no answer"}}},
		{Cluster: "unreachable"},
	} {
		if status.Servers != nil {
			var out strings.Builder
			if err := (report.Printer{Out: &out, Format: report.JSON}).Status(status, time.Now(), report.Conclusion{}); err != nil {
				t.Fatal(err)
			}
			if err := os.WriteFile(filepath.Join(temp, status.Cluster), []byte(out.String()), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		if err := run(matrix.Jobs["status"].Steps[0].Run, status.Cluster); (err == nil) != status.Safe {
			t.Errorf("the job of %s ended with %v", status.Cluster, err)
		}
	}
	table := matrix.Jobs["table"].Steps[1].Run
	if err := run(table, ""); err != nil {
		t.Fatalf("%v (`make tools` installs jq)", err)
	}
	const want = `| cluster | stage | safe | signs with |
| - | - | - | - |
| done | drop | true | https://b |
| split | mixed | false | https://a https://b |
| unreachable | unknown | false |  |
`
	if got := read(t, filepath.Join(temp, "summary")); got != want {
		t.Errorf("the table is\n%s\nwant\n%s", got, want)
	}
	if _, line, _ := strings.Cut(table, "jq "); !strings.Contains(read(t, "../docs/scripts.md"), "jq "+strings.Split(line, " >>")[0]+"\n") {
		t.Error("scripts.md has another jq line than clusters.yml")
	}
}
