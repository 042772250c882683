package cli

import (
	"context"

	"github.com/spf13/cobra"

	"issuer-migrate/internal/report"
	"issuer-migrate/pkg/rollout"
)

func newWatch(in *invocation) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "watch",
		Short: "Check the cluster and its published documents, as the CronJob does",
		Long: `Run the checks of verify once, with neither kops nor AWS credentials, and fetch
the issuer's two documents as a stranger would. It fails if they can't be read,
name another issuer, lack a key that signs, or have a key that no API server
knows. It warns when the signing key is over a year old.

The CronJob of deploy/watch.yaml runs it every hour. It uses probes, and leaves
Events and the keys' dates in that file's namespace.`,
		Example: `  issuer-migrate watch

  # While you rotate to this key by hand
  issuer-migrate watch --waive discovery.foreign-key=KID`,
		Annotations: chosen("waive probe-image"),
		RunE: func(*cobra.Command, []string) error {
			in.config.ClusterOnly = true
			r, err := in.live(func(ctx context.Context, e *rollout.Engine) (rollout.Report, error) { return e.Watch(ctx) })
			if err != nil {
				return err
			}
			return in.finish(r, report.Conclusion{Summary: "No check has failed."}, false)
		},
	}
	f := cmd.Flags()
	in.addWaive(f)
	in.addProbes(f)
	in.addKubeconfig(f)
	return cmd
}
