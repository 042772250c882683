package deploy_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"
)

// example returns the YAML block of the guide whose first line names the file.
func example(t *testing.T, file string) string {
	t.Helper()
	guide, err := os.ReadFile("../docs/gitops.md")
	if err != nil {
		t.Fatal(err)
	}
	found := regexp.MustCompile("(?s)```yaml\n(# " + regexp.QuoteMeta(file) + "\n.*?)```").FindSubmatch(guide)
	if found == nil {
		t.Fatalf("the guide has no example of %s", file)
	}
	return string(found[1])
}

const workflow = ".github/workflows/issuer.yml"

func TestActionlintAcceptsTheWorkflow(t *testing.T) {
	lint := exec.CommandContext(t.Context(), "actionlint", "-")
	lint.Stdin = strings.NewReader(example(t, workflow))
	if out, err := lint.CombinedOutput(); err != nil {
		t.Errorf("%v (`make tools` installs actionlint)\n%s", err, out)
	}
}

// scripts returns a job's script in each of the two examples.
func scripts(t *testing.T, job string) map[string]string {
	t.Helper()
	var github struct {
		Jobs map[string]struct{ Steps []struct{ Run string } }
	}
	var gitlab map[string]struct{ Script []string }
	for file, into := range map[string]any{workflow: &github, ".gitlab-ci.yml": &gitlab} {
		if err := yaml.Unmarshal([]byte(example(t, file)), into); err != nil {
			t.Fatal(err)
		}
	}
	steps := github.Jobs[job].Steps
	return map[string]string{"GitHub": steps[len(steps)-1].Run, "GitLab": strings.Join(gitlab[job].Script, "\n")}
}

// checkout makes a clone that is a commit ahead of its origin, and stands in for the programs that
// a pipeline calls. What is tested is how the scripts act on issuer-migrate's exit codes.
const checkout = `
git init -q --bare -b main origin.git
git -C origin.git config receive.advertisePushOptions true
git clone -q origin.git work 2>/dev/null
cd work
git config user.name test
git config user.email test@example.com
git config url.../origin.git.insteadOf https://ci:token@gitlab.invalid/project.git
echo base >cluster.yaml
git add .
git commit -qm base
git push -q origin HEAD:main
echo head >cluster.yaml
git commit -qam head
kops() { :; }
gh() { echo "gh $2" >>../calls; }
issuer-migrate() {
  if [ "$1" = publish ]; then return; fi
  echo report
  if [ "$1" = guard ]; then cat base.yaml cluster.yaml >>../calls; fi
  if [ "$EDIT" = true ]; then echo next >cluster.yaml; fi
  return "$CODE"
}
`

// runJob runs a script in a checkout. It returns the exit code, the calls, and whether the edit was pushed.
func runJob(t *testing.T, script string, code int, edit bool) (exit int, calls string, pushed bool) {
	t.Helper()
	job := exec.CommandContext(t.Context(), "bash", "-ec", checkout+script)
	job.Dir = t.TempDir()
	job.Env = []string{
		"PATH=" + os.Getenv("PATH"), "HOME=" + job.Dir, "GIT_CONFIG_NOSYSTEM=1", "GIT_ALLOW_PROTOCOL=file", fmt.Sprint("CODE=", code), fmt.Sprint("EDIT=", edit),
		"CI_MERGE_REQUEST_TARGET_BRANCH_NAME=main", "PUSH_TOKEN=token", "CI_SERVER_HOST=gitlab.invalid", "CI_PROJECT_PATH=project",
	}
	out, err := job.CombinedOutput()
	t.Logf("%v\n%s", err, out)
	log, _ := os.ReadFile(filepath.Join(job.Dir, "calls"))
	branch, _ := exec.CommandContext(t.Context(), "git", "-C", filepath.Join(job.Dir, "origin.git"), "show", "issuer-migrate:cluster.yaml").Output()
	return job.ProcessState.ExitCode(), string(log), string(branch) == "next\n"
}

func TestReviewComparesWithTheBaseAndFailsWithTheGuard(t *testing.T) {
	for name, script := range scripts(t, "review") {
		for _, code := range []int{0, 3} {
			exit, calls, _ := runJob(t, script, code, false)
			if exit != code || !strings.HasPrefix(calls, "base\nhead\n") || name == "GitHub" && !strings.Contains(calls, "gh comment") {
				t.Errorf("%s: guard exited %d, and the job %d after %q", name, code, exit, calls)
			}
		}
	}
}

func TestProposeEndsGreenWhileWaitingAndPushesOnlyAnEdit(t *testing.T) {
	for name, script := range scripts(t, "propose") {
		for _, c := range []struct {
			code int
			edit bool
			exit int
		}{{0, true, 0}, {0, false, 0}, {4, false, 0}, {3, false, 3}, {1, false, 1}} {
			if exit, _, pushed := runJob(t, script, c.code, c.edit); exit != c.exit || pushed != c.edit {
				t.Errorf("%s: %+v gave exit %d, pushed %t", name, c, exit, pushed)
			}
		}
	}
}
