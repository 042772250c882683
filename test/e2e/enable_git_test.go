//go:build e2e

package e2e

import (
	"slices"
	"strings"
	"testing"
	"time"

	"issuer-migrate/test/lab"
)

// From Git, the add-ons get their roles and the webhook comes by the commands that next prints.
func TestEnableFromGit(t *testing.T) {
	enableFromGit(t, func(g gitops, _ string, printed []string) {
		g.paste(slices.DeleteFunc(printed, func(command string) bool { return strings.HasPrefix(command, "issuer-migrate next ") })...)
	})
}

// The same by the script of the example pipelines.
func TestEnableInAPipeline(t *testing.T) {
	enableFromGit(t, func(g gitops, step string, _ []string) {
		output := g.rollOut()
		guards, watched := strings.Count(output, "A safe step"), strings.Contains(output, "No step is left")
		if (guards == 2) != (step == "roles") || watched != (step == "webhook") {
			g.Errorf("at the step %s, roll-out.sh printed\n%s", step, output)
		}
	})
}

func enableFromGit(t *testing.T, rollOut func(g gitops, step string, printed []string)) {
	long(t)
	inLab(t, lab.Options{SingleControlPlane: true, DNS: true, IRSA: true, Addons: true}, func(s *scenario) {
		g := newGitops(s)
		s.Setenv("ISSUER_MIGRATE_DISCOVERY_STORE", lab.LegacyStore)
		g.enable(rollOut, "addon-roles", "hold", "roles", "release")
		s.wantAddonsOnOwnRoles()

		s.annotateWeb()
		g.enable(rollOut, "webhook", "cert-manager", "webhook")
		s.wantWebGivenRole()
		s.wantNoRejections(1000)
	})
}

// enable proposes, reviews and rolls out each of a feature's steps, and fails if next then has another.
func (g gitops) enable(rollOut func(gitops, string, []string), feature string, steps ...string) {
	g.Helper()
	for _, step := range steps {
		base := g.file("base.yaml", g.run("git", "show", "HEAD:"+gitopsFile))
		summary, commands := g.nextStep(feature)
		if !strings.Contains(summary, "at the step "+step+".") {
			g.Fatalf("next says %q, want the step %s", summary, step)
		}
		g.run("git", "commit", "--all", "--message", step)
		review := []string{"guard", "--base", base, "-f", gitopsFile}
		if step == "release" { // offline, it sees no pods
			g.migrate(3, review...)
			review = append(review, "--waive", "holders.unproven")
		}
		g.migrate(0, review...)
		rollOut(g, step, commands)
	}
	summary, _ := g.nextStep(feature)
	g.wantText(summary, "No step is left")
	g.run("git", "diff", "--exit-code")
}

// nextStep runs next again for as long as it says to wait.
func (g gitops) nextStep(feature string) (summary string, commands []string) {
	g.Helper()
	for deadline := time.Now().Add(5 * time.Minute); ; time.Sleep(10 * time.Second) {
		r := g.try("issuer-migrate", "next", "-f", gitopsFile, "--enable", feature, "--yes", "-o", "json")
		if r.Code == 4 && time.Now().Before(deadline) {
			continue
		}
		if r.Code != 0 {
			g.Fatalf("next exited with %d", r.Code)
		}
		var report struct {
			Summary string
			Next    []string
		}
		g.decode(r.Stdout, &report)
		return report.Summary, report.Next
	}
}
