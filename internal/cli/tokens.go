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
	var back bool
	cmd := &cobra.Command{
		Use:   "tokens",
		Short: "Show who holds a token of the old issuer or key, and how we know",
		Long: `Show who holds a token of the outgoing issuer or key, how we know, and what
clears it: pods, copies on nodes, pasted tokens, pods that can create tokens,
the callers in the audit logs and, for a key, legacy Secrets. It lists what
needs a person or a restart, and what would keep a pod from being evicted. The
rest is a count, without --verbose. Before the switch it is a forecast, and
exits 0.

It starts a short-lived pod on each node, unless --node-probe=false. It needs
only a kubeconfig, and never shows a token.`,
		Example: `  issuer-migrate tokens
  issuer-migrate tokens --audit-log audit.log.gz --node-probe=false -o json`,
		Annotations: chosen("discovery-store exclude audit-log name"),
		RunE: func(*cobra.Command, []string) error {
			r, err := in.live(func(ctx context.Context, e *rollout.Engine) (rollout.Report, error) {
				return e.Tokens(ctx, back)
			})
			if err != nil {
				return err
			}
			if err := in.printer.Holders(r.Holders, r.Checks, in.conclude(r, in.tokensOf(r, back))); err != nil {
				return err
			}
			return exitFor(r.Outcome, false)
		},
	}
	f := cmd.Flags()
	in.addSearch(f)
	addBack(f, &back)
	in.addTarget(f)
	in.addWaive(f)
	in.addCluster(f)
	in.addClusterOnly(f)
	return cmd
}

func (in *invocation) tokensOf(r rollout.Report, back bool) report.Conclusion {
	named := in.config.Target.Store != "" || in.config.Target.To != ""
	switch {
	case r.Idle && r.Outcome == rollout.Done && (!named || r.Stage == issuer.Drop):
		return report.Conclusion{Idle: true, Summary: noMove(r.Migration) + ", so no token is about to be refused."}
	case r.Stage == issuer.Drop:
		return report.Conclusion{Summary: "No holder stands in the way.", Next: []string{in.command("verify")}}
	case r.Stage != issuer.Switch && !back:
		plan := "plan"
		if r.Migration.Rotation != nil {
			plan = rotateKey
		}
		return report.Conclusion{Summary: "A forecast: this is what would have to clear between the switch and the drop.", Next: []string{in.command(plan)}}
	}
	return report.Conclusion{Summary: "No holder stands in the way.", Next: []string{in.command("verify", "--gate")}}
}

func addBack(f *pflag.FlagSet, back *bool) {
	f.BoolVar(back, "back", false, "the new issuer or key is the outgoing one, as on the way from trust back to initial")
}
