//go:build e2e

package e2e

import (
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"issuer-migrate/test/lab"
)

const (
	gitopsFile = "cluster.yaml"
	// gitopsImage names the file that `make image` wrote.
	gitopsImage = "GITOPS_IMAGE"
)

// gitops is a repository with the lab's manifest, as the working directory.
type gitops struct {
	*scenario
	deploy string // the checkout's folder
}

func newGitops(s *scenario) gitops {
	s.Helper()
	deploy, err := filepath.Abs("../../deploy")
	s.check(err)
	s.Chdir(s.TempDir())
	s.Setenv("GIT_CONFIG_GLOBAL", s.file("gitconfig", "[user]\nname = lab\nemail = lab@example.com\n"))
	s.Setenv("ISSUER_MIGRATE_DISCOVERY_STORE", lab.DiscoveryStore)
	manifest := "# Changes go through review.\n" + s.run("kops", "get", "cluster", "-o", "yaml") + "---\n" + s.run("kops", "get", "instancegroups", "-o", "yaml")
	s.check(os.WriteFile(gitopsFile, []byte(manifest), 0o600))
	s.run("git", "init", "--quiet")
	s.run("git", "add", ".")
	s.run("git", "commit", "--message", "initial")
	return gitops{s, deploy}
}

// propose commits the next stage, has it reviewed offline, and returns the commands that next printed.
func (g gitops) propose(stage string) []string {
	g.Helper()
	var report struct {
		Summary string
		Next    []string
	}
	base := g.file("base.yaml", g.run("git", "show", "HEAD:"+gitopsFile))
	g.decode(g.migrate(0, "next", "-f", gitopsFile, "--yes", "-o", "json").Stdout, &report)
	g.wantText(report.Summary, "at the stage "+stage)
	g.run("git", "commit", "--all", "--message", stage)
	g.migrate(0, "guard", "--base", base, "-f", gitopsFile, "--waive", "holders.unproven")
	return report.Next
}

// wantRefusal fails unless next exits with the code, says why, and leaves the file alone.
func (g gitops) wantRefusal(code int, reasons ...string) {
	g.Helper()
	refusal := g.try("issuer-migrate", "next", "-f", gitopsFile, "--yes", "--verbose")
	if g.wantText(refusal.Stdout, reasons...); refusal.Code != code {
		g.Errorf("next exited with %d, want %d", refusal.Code, code)
	}
	g.run("git", "diff", "--exit-code")
}

// paste runs commands in a shell, as they were printed.
func (g gitops) paste(commands ...string) {
	g.Helper()
	for _, command := range commands {
		g.step("$ %s", command)
		g.run("sh", "-c", command)
	}
}

// rollOut runs the script that the example pipelines use, and returns what it printed.
func (g gitops) rollOut() string {
	g.Helper()
	g.step("$ roll-out.sh")
	return g.run(filepath.Join(g.deploy, "roll-out.sh"), append([]string{gitopsFile}, lab.RollArgs()...)...)
}

// awaitSwitchTime returns the recorded switch time, once it has come.
func (g gitops) awaitSwitchTime() time.Time {
	g.Helper()
	at := g.switchTime()
	time.Sleep(time.Until(at.Add(3 * time.Second)))
	return at
}

// switchTime reads the record itself, so that looking changes nothing.
func (g gitops) switchTime() time.Time {
	g.Helper()
	var record struct{ SwitchTime struct{ At time.Time } }
	g.decode(g.kubectl("get", "configmap", "issuer-migrate", "--namespace", "kube-system", "-o", "jsonpath={.data.*}"), &record)
	if record.SwitchTime.At.IsZero() {
		g.Fatal("no switch time is recorded")
	}
	return record.SwitchTime.At
}

// runJob applies deploy/verify.yaml with the lab's images, and fails unless the Job completes.
func (g gitops) runJob() {
	g.Helper()
	g.step("the verify Job runs under its own RBAC")
	image, err := tarball.ImageFromPath(os.Getenv(gitopsImage), nil)
	g.check(err)
	g.check(g.lab.AddImage(g.Context(), "issuer-migrate", image))
	manifest, err := os.ReadFile(filepath.Join(g.deploy, "verify.yaml"))
	g.check(err)
	g.apply(strings.NewReplacer(
		"localhost/issuer-migrate:local", lab.Image("issuer-migrate"),
		"--cluster-only,", "--cluster-only, --verbose, '--probe-image="+lab.BusyboxImage+"',",
	).Replace(string(manifest)))
	waited := g.try("kubectl", "wait", "--namespace", "issuer-migrate", "job/verify", "--for=jsonpath={.status.conditions[0].status}=True", "--timeout=90s")
	log := g.try("kubectl", "logs", "--namespace", "issuer-migrate", "job/verify").Stdout
	if succeeded := g.kubectl("get", "--namespace", "issuer-migrate", "job/verify", "-o", "jsonpath={.status.succeeded}"); succeeded != "1" || waited.Code != 0 {
		g.Error("the Job didn't succeed:\n", g.kubectl("describe", "--namespace", "issuer-migrate", "job,pods"))
	}
	g.wantText(log, "(stage switch)", "pass servers.tokens", "pass system.authenticates", "pass nodes.sandbox")
}

// Of our commands only next, guard, publish, status, refresh and verify run. Plain kops does the rest.
func TestGitOpsMigration(t *testing.T) {
	long(t)
	if !lab.Isolated() {
		dist := t.TempDir()
		releaseScript(t, "../..", `make image "DIST=$1"`, dist)
		t.Setenv(gitopsImage, filepath.Join(dist, "issuer-migrate_image_"+runtime.GOARCH+".tar"))
	}
	withArchiveBinary(t)
	inLab(t, lab.Options{}, func(s *scenario) {
		g, oldToken := newGitops(s), s.newToken()
		plain, err := lab.MergeSpec(s.run("kops", "get", "cluster", "-o", "yaml"), "serviceAccountIssuerDiscovery: {discoveryStore: '"+lab.DiscoveryStore+"', enableAWSOIDCProvider: true}")
		s.check(err)
		s.wantText(s.migrate(3, "guard", "-f", s.file("plain.yaml", plain)).Stdout, "FAIL step.unsafe")

		// guard, replace, update, status, then a roll and a verify for each of three groups, then publish.
		commands := g.propose("trust")
		if len(commands) != 11 {
			s.Fatalf("next printed %q", commands)
		}
		g.wantRefusal(3, "stage.rolled")
		g.paste(commands[:8]...)
		g.wantRefusal(3, "stage.rolled")
		g.paste(commands[8:10]...)
		s.wantIssuers(lab.DefaultIssuer, lab.DiscoveryIssuer)
		g.wantRefusal(3, "discovery.served")
		g.paste(commands[10])

		g.paste(g.propose("switch")...)
		s.wantIssuers(lab.DiscoveryIssuer, lab.DefaultIssuer)
		g.runJob()
		g.awaitSwitchTime()
		// Calico mints tokens, so only a new pod clears it. The others would clear by themselves.
		g.wantRefusal(3, "kube-system/calico-node", "shop/read-once")
		s.migrate(0, "refresh", "--yes", "--namespace", "kube-system")
		g.wantRefusal(4, "shop/read-once", "Come back at")
		s.migrate(0, "refresh", "--yes")

		g.paste(g.propose("drop")...)
		s.wantIssuers(lab.DiscoveryIssuer)
		s.wantHealthy()
		s.wantReplacements(9)
		s.wantText(s.migrate(0, "next", "-f", gitopsFile).Stdout, "No stage is left")
		s.wantAccepted(oldToken, false)
		s.wantText(s.run("git", "diff", "--shortstat", "HEAD~3"), "1 file changed")
		if removed := s.run("git", "diff", "--numstat", "HEAD~3"); strings.Fields(removed)[1] != "0" {
			s.Errorf("the migration removed lines from the manifest: %s", removed)
		}
		s.wantNoRejections(2000)
	})
}

// The switch is reverted and made again while none of our commands looks, and pods start in between.
// They are newer than the first switch time, and hold tokens of OLD.
func TestGitOpsRevertedSwitch(t *testing.T) {
	withInstalledBinary(t)
	inLab(t, lab.Options{SingleControlPlane: true}, func(s *scenario) {
		g := newGitops(s)
		revert := func() {
			s.run("git", "revert", "--no-edit", "HEAD")
			s.kops("replace", "-f", gitopsFile)
			s.kops("update", "cluster", "--yes", "--create-kube-config=false")
			s.roll(s.lab.Servers()[0].Group)
		}
		s.migrate(0, "publish", "--yes")
		for _, stage := range []string{"trust", "switch"} {
			g.propose(stage)
			g.rollOut()
		}
		first := g.awaitSwitchTime()
		s.migrate(0, "refresh", "--yes")
		s.wantText(s.migrate(0, "next", "-f", gitopsFile).Stdout, "The gate before drop is open")

		revert()
		s.wantIssuers(lab.DefaultIssuer, lab.DiscoveryIssuer)
		s.kubectl("delete", "pods", "--namespace", lab.Namespace, "--selector", "app=read-once")
		s.kubectl("rollout", "status", "--namespace", lab.Namespace, "deployment/read-once", "--timeout=1m")
		revert()
		s.wantIssuers(lab.DiscoveryIssuer, lab.DefaultIssuer)
		rolled := time.Now()
		if !g.switchTime().Equal(first) {
			s.Fatal("the record should still have the first switch time")
		}

		s.wantText(s.migrate(4, "next", "-f", gitopsFile).Stdout, "no valid record says since when")
		s.migrate(0, "verify", "--yes")
		second := g.awaitSwitchTime()
		if s.step("the switch time was %s, and is now %s", first, second); second.Before(rolled) {
			s.Fatalf("the switch time is before the end of the second switch, %s", rolled)
		}
		g.wantRefusal(3, "shop/read-once")

		s.migrate(0, "refresh", "--yes")
		g.propose("drop")
		g.rollOut()
		s.wantIssuers(lab.DiscoveryIssuer)
		s.wantNoRejections(500)
	})
}
