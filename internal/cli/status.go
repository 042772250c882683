package cli

import (
	"context"

	"github.com/spf13/cobra"

	"issuer-migrate/internal/report"
	"issuer-migrate/pkg/issuer"
	"issuer-migrate/pkg/rollout"
)

func newStatus(in *invocation) *cobra.Command {
	s := newSettings()
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show the stage, and each API server's issuers",
		Long: `Show the stage, what each API server signs with and accepts, how many holders
of old tokens are left, and when the drop can be due.

It starts no pod, and exits 0 whenever it could look.

A pipeline runs it with --record between kops update and the roll. That notes in
the record which stage has begun, and that no server to come signs with the
outgoing issuer. It exits 3 or 4 if it could not.`,
		Example: `  issuer-migrate status
  issuer-migrate status -o json | jq .safe`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var status issuer.Status
			var recorded rollout.Report
			if err := s.live(cmd, func(ctx context.Context, m *rollout.Migrator) (err error) {
				if s.config.Yes {
					if recorded, err = m.Record(ctx); err != nil || !recorded.Checks.Open() {
						return err
					}
				}
				status, err = m.Status(ctx)
				return err
			}); err != nil {
				return err
			}
			if !recorded.Checks.Open() {
				return in.finish(recorded, report.Footer{}, false)
			}
			next := in.command("apply")
			switch {
			case status.To == "":
				next = in.command("plan", "--discovery-store", "s3://BUCKET/PREFIX")
			case status.Stage == issuer.Drop:
				next = in.command("verify")
			}
			return in.printer.Status(status, report.Footer{Next: []string{next}})
		},
	}
	f := cmd.Flags()
	f.BoolVar(&s.config.Yes, "record", false, "first bring the record in the cluster up to date")
	s.addRecording(f)
	s.addTarget(f)
	f.BoolVar(&s.scanSecrets, "scan-secrets", true, "count tokens in Secrets and ConfigMaps too")
	s.addWindow(f)
	s.addCluster(f)
	s.addClusterOnly(f)
	return cmd
}
