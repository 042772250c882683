package cli

import (
	"context"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"issuer-migrate/internal/report"
	"issuer-migrate/pkg/issuer"
	"issuer-migrate/pkg/rollout"
)

func newTokens(in *invocation) *cobra.Command {
	s := newSettings()
	var o rollout.HolderOptions
	cmd := &cobra.Command{
		Use:   "tokens",
		Short: "Show who holds a token of the old issuer, and how we know",
		Long: `Show who holds a token of the outgoing issuer, how we know, and what clears it:
pods, copies on nodes, Secrets and ConfigMaps, controllers that mint tokens, and
the callers in the API servers' audit logs. It starts with what needs a person,
what needs a restart and what clears by itself. Before the switch it is a
forecast, and exits 0.
It also warns of what replacing those pods would meet: a budget that allows no
eviction, a lone replica, local storage, or no node to come back to.

It starts a short-lived pod on each node, unless --node-probe=false. It needs
only a kubeconfig, and never shows a token.`,
		Example: `  issuer-migrate tokens
  issuer-migrate tokens --audit-log audit.log.gz --node-probe=false -o json`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var r rollout.Report
			if err := s.live(cmd, func(ctx context.Context, m *rollout.Migrator) (err error) {
				r, err = m.Tokens(ctx, o)
				return err
			}); err != nil {
				return err
			}
			footer := report.Footer{Summary: "No holder stands in the way.", Next: []string{in.command("verify", "--gate")}}
			switch {
			case !r.Checks.Open():
				footer = report.Footer{Summary: heldUp(r.Checks), Next: in.remedies(r.Checks)}
			case r.Stage == issuer.Drop:
				footer.Next = []string{in.command("verify")}
			case r.Stage != issuer.Switch && !o.Back:
				footer = report.Footer{Summary: "A forecast: this is what would have to clear between the switch and the drop.", Next: []string{in.command("status")}}
			}
			if err := in.printer.Holders(r.Holders, r.Checks, footer); err != nil {
				return err
			}
			return outcome(r.Checks, false)
		},
	}
	f := cmd.Flags()
	s.addEvidence(f)
	addBack(f, &o)
	s.addTarget(f)
	s.addWaive(f)
	s.addCluster(f)
	s.addClusterOnly(f)
	return cmd
}

func addBack(f *pflag.FlagSet, o *rollout.HolderOptions) {
	f.BoolVar(&o.Back, "back", false, "the new issuer is the outgoing one, as on the way from trust back to initial")
}
