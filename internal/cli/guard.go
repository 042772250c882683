package cli

import (
	"context"
	"errors"
	"slices"

	"github.com/spf13/cobra"

	"issuer-migrate/internal/report"
	"issuer-migrate/pkg/rollout"
)

func newGuard(in *invocation) *cobra.Command {
	var base []string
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
		Annotations: chosen("discovery-store waive name"),
		RunE: func(*cobra.Command, []string) error {
			if len(base) > 0 {
				return in.guardOffline(base)
			}
			return in.guardLive()
		},
	}
	f := cmd.Flags()
	in.addFiles(f, "the new manifest: a `file`, a folder or - for stdin; repeatable")
	f.StringArrayVar(&base, "base", nil, "judge offline, against the manifest in this `file`, folder or stdin; repeatable")
	in.addTarget(f)
	in.addWaive(f)
	in.addSearch(f)
	in.addCluster(f)
	return cmd
}

func (in *invocation) guardOffline(baseFiles []string) error {
	if slices.Contains(in.files, "-") && slices.Contains(baseFiles, "-") {
		return errors.New("stdin can be either -f or --base, not both")
	}
	next, err := in.readManifest(in.files, in.config.Kops.Name)
	if err != nil {
		return err
	}
	base, err := in.readManifest(baseFiles, next.Cluster().Name)
	if err != nil {
		return err
	}
	r := rollout.GuardOffline(in.config, base, next)
	return in.finish(r, report.Conclusion{
		Toward: r.Toward, Back: r.Back,
		Summary: "A safe step, as far as the two manifests tell.", Next: []string{in.command("guard", "-f", next.Source().Name)},
	}, false)
}

func (in *invocation) guardLive() error {
	next, err := in.readLiveManifest()
	if err != nil {
		return err
	}
	r, err := in.live(func(ctx context.Context, e *rollout.Engine) (rollout.Report, error) {
		return e.Guard(ctx, next.Cluster())
	})
	if err != nil {
		return err
	}
	return in.finish(r, report.Conclusion{Summary: "A safe step from the live cluster. Verify after each group's roll.", Next: []string{in.command("verify")}}, false)
}
