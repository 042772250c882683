//go:build e2e

package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"issuer-migrate/internal/text/history"
	"issuer-migrate/pkg/issuer"
	"issuer-migrate/test/lab"
)

const productionWaivers = `waivers:
- check: holders.pods
  subject: ` + longJob + `
  stage: drop
  reason: The Job ends by itself, and never calls the API.
- check: refresh.obstacle
  subject: ` + longJob + `
  stage: drop
  reason: The same Job.
`

// awaitProposal runs the pipeline's scheduled job until it has edited the manifest, and commits that.
func (g gitops) awaitProposal(stage issuer.Stage) {
	g.Helper()
	for deadline := time.Now().Add(4 * time.Minute); ; time.Sleep(10 * time.Second) {
		r := g.try(filepath.Join(g.deploy, "propose.sh"), gitopsFile)
		if r.Code != 0 {
			g.Fatalf("propose.sh exited with %d", r.Code)
		}
		proposal := r.Stdout
		if g.try("git", "diff", "--quiet").Code != 0 {
			if title, _, _ := strings.Cut(proposal, "\n"); !strings.HasSuffix(title, " "+string(stage)) {
				g.Fatalf("the pull request for %s is called %q", stage, title)
			}
			g.run("git", "commit", "--all", "--file", g.file("proposal.md", proposal))
			return
		}
		if time.Now().After(deadline) {
			g.Fatalf("%s was never proposed:\n%s", stage, proposal)
		}
	}
}

// The production shape goes through the drop by the sample pipelines' jobs alone, and report tells of it.
func TestProductionPipeline(t *testing.T) {
	long(t)
	withInstalledBinary(t)
	inLab(t, lab.Options{Production: true}, func(s *scenario) {
		g, oldToken := newGitops(s), s.newToken()
		s.check(os.WriteFile("waivers.yaml", []byte(productionWaivers), 0o600))
		s.Setenv("ISSUER_MIGRATE_WAIVER_FILE", "waivers.yaml")
		s.Setenv("REFRESH_FLAGS", "--needed=false") // else the tokens take an hour to clear
		for _, stage := range []issuer.Stage{issuer.Trust, issuer.Switch, issuer.Drop} {
			base := s.file("base.yaml", s.run("git", "show", "HEAD:"+gitopsFile))
			g.awaitProposal(stage)
			if stage == issuer.Trust && s.lab.Front.Stats().Calls["iam:CreateOpenIDConnectProvider"] > 0 {
				s.Error("the provider was made before the review")
			}
			s.wantText(s.migrate(0, "guard", "--base", base, "-f", gitopsFile, "--waive", "holders.unproven", "-o", "markdown").Stdout, "to the stage "+string(stage))
			s.run(filepath.Join(g.deploy, "publish-reviewed.sh"), base, gitopsFile)
			g.rollOut()
		}
		s.lab.StopChurn()
		s.wantIssuers(lab.DiscoveryIssuer)
		s.wantAccepted(oldToken, false)
		s.wantProductionWorking()
		s.wantNoRejections(10000)

		var report history.Report
		s.decode(s.migrate(0, "report", "-o", "json").Stdout, &report)
		if len(report.Stages) != 3 || slices.ContainsFunc(report.Stages, func(span history.Span) bool { return span.Gate.IsZero() || span.Began.IsZero() || span.Ended.IsZero() }) {
			s.Errorf("the report has the stages %+v", report.Stages)
		}
		s.wantText(s.migrate(0, "report").Stdout, "The Job ends by itself", "kube-system/DaemonSet/calico-node", "was replaced by", "OIDC provider")
	})
}
