package deploy_test

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"
)

func example(t *testing.T, file string) string {
	t.Helper()
	return read(t, filepath.Join("../docs/examples", file))
}

const workflow = "github.yml"

func TestTheLintersAcceptTheExamples(t *testing.T) {
	gitlabScripts := scripts(t, "review")["GitLab"] + "\n" + scripts(t, "roll-out")["GitLab"] + "\n" + scripts(t, "propose")["GitLab"]
	for command, input := range map[string]string{
		"actionlint -": example(t, workflow),
		"actionlint -stdin-filename clusters.yml -":                                    example(t, "clusters.yml"),
		"check-jsonschema --builtin-schema vendor.gitlab-ci --default-filetype yaml -": example(t, "gitlab.yml"),
		"shellcheck --shell bash -":                                                    gitlabScripts,
	} {
		args := strings.Fields(command)
		lint := exec.CommandContext(t.Context(), args[0], args[1:]...)
		lint.Stdin = strings.NewReader(input)
		if out, err := lint.CombinedOutput(); err != nil {
			t.Errorf("%s: %v (`make tools` installs it)\n%s", command, err, out)
		}
	}
}

// scripts returns a job's script in each of the two examples.
func scripts(t *testing.T, job string) map[string]string {
	t.Helper()
	var github struct {
		Jobs map[string]struct{ Steps []struct{ Run, Shell string } }
	}
	var gitlab map[string]struct{ Script []string }
	for file, into := range map[string]any{workflow: &github, "gitlab.yml": &gitlab} {
		if err := yaml.Unmarshal([]byte(example(t, file)), into); err != nil {
			t.Fatal(err)
		}
	}
	steps := github.Jobs[job].Steps
	last := steps[len(steps)-1]
	if last.Shell == "bash" { // GitHub's default is bash without this
		last.Run = "set -o pipefail\n" + last.Run
	}
	return map[string]string{"GitHub": last.Run, "GitLab": strings.Join(gitlab[job].Script, "\n")}
}

// checkout makes a clone with the scripts of this folder, whose HEAD changes the manifest from "base" to
// "head". The origin's main has moved on since. Stand-ins note the calls of a pipeline. What is
// tested is how it acts on their answers.
const checkout = `
git init -q --bare -b main origin.git
git clone -q origin.git work 2>/dev/null
cd work
git config user.name test
git config user.email test@example.com
git config url.../origin.git.insteadOf https://ci:token@gitlab.invalid/project.git
echo base >cluster.yaml
git add .
git commit -qm base
echo later >cluster.yaml
git commit -qam later
git push -q origin HEAD:main
git reset -q --hard HEAD^
echo head >cluster.yaml
git commit -qam head
mkdir deploy ../bin
cp "$DEPLOY"/*.sh deploy
echo 'echo roll-out >>../calls' >deploy/roll-out.sh
kops() { if [ "$1" = get ]; then echo stored; fi; }
forge() {
  case "$*" in
  *"pr list"* | *state=opened*) echo "${OPEN:-[]}"; return "${LISTED:-0}" ;;
  *"pr comment"* | */notes) echo "comment $(cat guard.md)" >>../calls ;;
  *) echo "request $*" >>../calls; return "${REQUESTED:-0}" ;;
  esac
}
gh() { forge "$@"; }
curl() { forge "$@"; }
cat >../bin/issuer-migrate <<'END'
#!/bin/sh
echo "$*" >>../calls
case $1 in
status) echo "{\"stage\": \"$STAGE\", \"to\": \"${TO-https://new.example}\"}" ;;
refresh) exit "${REFRESHED:-0}" ;;
guard) cat base.yaml cluster.yaml >>../calls; echo "${REVIEW:-report}"; exit "$CODE" ;;
next) if [ "$CODE" = 0 ]; then echo next >cluster.yaml; fi; echo report; exit "$CODE" ;;
esac
END
chmod +x ../bin/issuer-migrate
PATH=$PWD/../bin:$PATH
`

// runJob runs a script in a checkout. It returns the exit code, the calls, and the subject of the edit that was pushed.
func runJob(t *testing.T, script string, env ...string) (exit int, calls, pushed string) {
	t.Helper()
	if _, err := exec.LookPath("jq"); err != nil {
		t.Fatalf("%v (`make tools` installs it)", err)
	}
	deploy, err := os.Getwd()
	if err != nil {
		t.Fatal(err)
	}
	job := exec.CommandContext(t.Context(), "bash", "-ec", checkout+script)
	job.Dir = t.TempDir()
	job.Env = append([]string{
		"PATH=" + os.Getenv("PATH"), "HOME=" + job.Dir, "GIT_CONFIG_NOSYSTEM=1", "GIT_ALLOW_PROTOCOL=file", "DEPLOY=" + deploy,
		"CI_MERGE_REQUEST_DIFF_BASE_SHA=HEAD^", "PUSH_TOKEN=token", "CI_SERVER_HOST=gitlab.invalid", "CI_PROJECT_PATH=project",
		"PUBLISH_FLAGS=--allow-role-edits",
	}, env...)
	out, err := job.CombinedOutput()
	t.Logf("%v\n%s", err, out)
	log, _ := os.ReadFile(filepath.Join(job.Dir, "calls"))
	subject, _ := exec.CommandContext(t.Context(), "git", "-C", filepath.Join(job.Dir, "origin.git"), "log", "-1", "--format=%s", "issuer-migrate-proposal", "--", "cluster.yaml").Output()
	return job.ProcessState.ExitCode(), string(log), strings.TrimSpace(string(subject))
}

func TestReviewComparesWithTheBaseAndFailsWithTheGuard(t *testing.T) {
	for name, script := range scripts(t, "review") {
		for _, code := range []int{0, 3} {
			exit, calls, _ := runJob(t, script, fmt.Sprint("CODE=", code))
			if exit != code || !strings.Contains(calls, "base\nhead\n") || !strings.Contains(calls, "comment") {
				t.Errorf("%s: guard exited %d, and the job %d after %q", name, code, exit, calls)
			}
		}
	}
}

func TestProposeNamesItsStageAndChangesNothingInAWS(t *testing.T) {
	changesAWS := regexp.MustCompile(`(?m)^(publish .*--yes|next .*--allow-role-edits)`)
	for name, script := range scripts(t, "propose") {
		for _, c := range []struct {
			now             string
			refreshed, gate int
			exit            int
			proposes        string
		}{
			{"initial", 0, 0, 0, "trust"}, {"trust", 0, 0, 0, "switch"}, {"switch", 3, 0, 0, "drop"},
			{"switch", 4, 4, 0, ""}, {"switch", 3, 4, 3, ""}, {"trust", 0, 3, 3, ""}, {"trust", 0, 1, 1, ""}, {"mixed", 0, 0, 0, ""}, {"drop", 0, 0, 0, ""},
			{"unknown", 0, 0, 3, ""},
		} {
			exit, calls, pushed := runJob(t, script, "STAGE="+c.now, fmt.Sprint("REFRESHED=", c.refreshed), fmt.Sprint("CODE=", c.gate))
			if exit != c.exit || (pushed == "") != (c.proposes == "") || !strings.HasSuffix(pushed, c.proposes) || strings.Contains(calls, "refresh --yes --needed") != (c.now == "switch") {
				t.Errorf("%s: %+v gave exit %d, and pushed %q after\n%s", name, c, exit, pushed, calls)
			}
			if pushed != "" && !regexp.MustCompile("request .*title[ =]"+pushed).MatchString(calls) {
				t.Errorf("the title is not %q:\n%s", pushed, calls)
			}
			// Before trust, next edits no role whatever its flags.
			if found := changesAWS.FindString(calls); found != "" && (c.now != "initial" || strings.HasPrefix(found, "publish")) {
				t.Errorf("%s: at %s it ran %s", name, c.now, found)
			}
		}
	}
}

func TestProposeWaitsOnlyForAnOpenRequestOfItsOwn(t *testing.T) {
	const (
		ours  = `OPEN=[{"isCrossRepository": false, "project_id": 1, "source_project_id": 1}]`
		forks = `OPEN=[{"isCrossRepository": true, "project_id": 1, "source_project_id": 2}]`
	)
	for name, script := range scripts(t, "propose") {
		for situation, c := range map[string]struct {
			branches, env string
			exit          int
			requests      bool
		}{
			"one awaits review":            {env: ours},
			"a fork has such a branch":     {env: forks, requests: true},
			"a push without a request":     {branches: "issuer-migrate-proposal", requests: true},
			"people's branches":            {branches: "issuer-migrate feature/issuer-migrate-proposal", requests: true},
			"the request fails":            {env: "REQUESTED=22", exit: 22, requests: true},
			"the requests can't be listed": {env: "LISTED=22", exit: 22},
		} {
			const push = `for branch in $BRANCHES; do git push -q origin "origin/main:refs/heads/$branch"; done` + "\n"
			exit, calls, pushed := runJob(t, push+script, cmp.Or(c.env, "OPEN=[]"), "BRANCHES="+c.branches, "STAGE=trust", "CODE=0")
			if exit != c.exit || strings.Contains(calls, "request ") != c.requests || strings.HasSuffix(pushed, "switch") != c.requests {
				t.Errorf("%s: %s gave exit %d, and pushed %q after\n%s", name, situation, exit, pushed, calls)
			}
		}
	}
}

func TestProposeStopsWithoutATarget(t *testing.T) {
	for name, script := range scripts(t, "propose") {
		exit, calls, pushed := runJob(t, script, "STAGE=initial", "TO=", "CODE=0")
		if exit != 3 || pushed != "" || strings.Contains(calls, "next") {
			t.Errorf("%s: exit %d, and pushed %q after\n%s", name, exit, pushed, calls)
		}
	}
}

// The state store is the base, so a later commit or a run by hand publishes too.
func TestOnlyAStepFromTheStoredSpecToTrustPublishes(t *testing.T) {
	for name, script := range scripts(t, "roll-out") {
		for review, publishes := range map[string]bool{`{"toward": "trust"}`: true, `{"toward": "trust", "back": true}`: false, `{"toward": "drop"}`: false, `{}`: false} {
			exit, calls, _ := runJob(t, script, "REVIEW="+review, "CODE=3")
			if exit != 0 || !strings.Contains(calls, "stored\nhead\n") || !strings.HasSuffix(calls, "roll-out\n") || strings.Contains(calls, "publish --yes") != publishes {
				t.Errorf("%s: %s gave exit %d after\n%s", name, review, exit, calls)
			}
		}
	}
}
