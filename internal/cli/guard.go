package cli

import (
	"context"
	"errors"
	"slices"

	"github.com/spf13/cobra"

	"issuer-migrate/internal/report"
	"issuer-migrate/pkg/issuer"
	"issuer-migrate/pkg/rollout"
)

type guardCommand struct {
	*invocation
	*settings
	files, base []string
}

func newGuard(in *invocation) *cobra.Command {
	g := &guardCommand{invocation: in, settings: newSettings()}
	cmd := &cobra.Command{
		Use:   "guard -f FILE",
		Short: "Say whether a manifest is a safe step",
		Long: `Say whether applying a manifest is a safe step. It judges any change of the
effective issuer, in either direction and however it comes about, and whatever
else can get tokens refused or cut off AWS access. Other changes pass.

With --base it compares two manifests offline, for a review. Without, it asks
the live cluster and uses probes: run that just before kops update.`,
		Example: `  # In review
  git show main:cluster.yaml | issuer-migrate guard --base - -f cluster.yaml

  # Just before kops update
  issuer-migrate guard -f cluster.yaml`,
		RunE: func(*cobra.Command, []string) error {
			if len(g.base) > 0 {
				return g.offline()
			}
			return g.online()
		},
	}
	f := cmd.Flags()
	addFiles(cmd, &g.files, "the new manifest: a `file`, a folder or - for stdin; repeatable")
	f.StringArrayVar(&g.base, "base", nil, "judge offline, against the manifest in this `file`, folder or stdin; repeatable")
	g.addTarget(f)
	g.addWaive(f)
	g.addEvidence(f)
	g.addCluster(f)
	return cmd
}

func (g *guardCommand) offline() error {
	if slices.Contains(g.files, "-") && slices.Contains(g.base, "-") {
		return errors.New("stdin can be either -f or --base, not both")
	}
	if err := g.parse(); err != nil {
		return err
	}
	next, err := readManifest(g.cmd, g.files, g.config.Kops.Name)
	if err != nil {
		return err
	}
	base, err := readManifest(g.cmd, g.base, next.Cluster().Name)
	if err != nil {
		return err
	}
	before, after := g.offlineCluster(base), g.offlineCluster(next)
	footer := report.Footer{Summary: "A safe step, as far as the two manifests tell.", Next: []string{g.command("guard", "-f", next.Source().Name)}}
	footer.Toward, footer.Back = g.config.Target.StageOf(before, after)
	waivers := slices.DeleteFunc(g.config.Waivers, func(w issuer.Waiver) bool { return w.Stage != "" && w.Stage != footer.Toward })
	return g.finish(rollout.Report{Checks: g.config.Target.GuardOffline(before, after).Waive(waivers)}, footer, false)
}

func (g *guardCommand) online() error {
	next, err := g.readLiveManifest(g.cmd, g.files)
	if err != nil {
		return err
	}
	var r rollout.Report
	if err := g.live(g.cmd, func(ctx context.Context, m *rollout.Migrator) (err error) {
		r, err = m.Guard(ctx, next.Cluster())
		return err
	}); err != nil {
		return err
	}
	return g.finish(r, report.Footer{Summary: "A safe step from the live cluster. Verify after each group's roll.", Next: []string{g.command("verify")}}, false)
}
