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

It starts no pod, and exits 0 whenever it could look.`,
		Example: `  issuer-migrate status
  issuer-migrate status -o json | jq .safe`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var status issuer.Status
			if err := s.live(cmd, func(ctx context.Context, m *rollout.Migrator) (err error) {
				status, err = m.Status(ctx)
				return err
			}); err != nil {
				return err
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
	s.addTarget(f)
	f.BoolVar(&s.scanSecrets, "scan-secrets", true, "count tokens in Secrets and ConfigMaps too")
	s.addWindow(f)
	s.addCluster(f)
	s.addClusterOnly(f)
	return cmd
}
