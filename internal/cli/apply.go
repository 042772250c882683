package cli

import (
	"context"

	"github.com/spf13/cobra"

	"issuer-migrate/internal/report"
	"issuer-migrate/pkg/issuer"
	"issuer-migrate/pkg/rollout"
)

func newApply(in *invocation) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "apply",
		Short: "Run the stages that are left",
		Long: `Run the stages that are left. For each: pass its gate, change the spec, run
kops update, and replace the API servers one at a time. Workers are not rolled,
and only the pods that need it are restarted.

Without --yes it lists your work, the evictions and the time, and prints the
command that will go through. It can be killed at any point, and the same
command carries on. It also repairs a cluster on which IRSA was turned on the
plain way.`,
		Example: `  # What would it take?
  issuer-migrate apply --discovery-store s3://my-oidc/prod

  # The whole migration
  issuer-migrate apply --discovery-store s3://my-oidc/prod --owner kops \
    --wait 3h --yes`,
		Annotations: chosen("discovery-store to owner until wait refresh exclude waive create-bucket name"),
		RunE: func(*cobra.Command, []string) error {
			if err := in.requireRole(); err != nil {
				return err
			}
			r, err := in.live(func(ctx context.Context, e *rollout.Engine) (rollout.Report, error) {
				return e.Apply(ctx, issuer.Stage(in.until), rollout.Refresh(in.refresh))
			})
			if err != nil {
				return err
			}
			if !in.config.Yes && len(r.Changes) > 0 {
				return in.dryRun(r)
			}
			return in.finish(r, in.applied(r), false)
		},
	}
	in.addYes(cmd.Flags(), "make the changes")
	in.addApplying(cmd)
	return cmd
}

func (in *invocation) applied(r rollout.Report) report.Conclusion {
	c := report.Conclusion{Summary: "Done. " + describe(r.Stage, r.Migration), Next: []string{in.command("apply")}}
	if len(r.Changes) == 0 {
		c.Summary = "Nothing to do. " + describe(r.Stage, r.Migration)
	}
	if r.Stage != issuer.Drop || r.Outcome != rollout.Done {
		return c
	}
	c.Next = []string{in.command("verify")}
	if r.Migration.Store != nil && len(r.Changes) > 0 {
		c.Notes = []string{
			"IRSA is on. Each command below changes nothing: the first two list the steps that give kOps' add-ons their own roles and turn on the pod identity webhook, and the third prints what gives a workload a role.",
		}
		c.Next = []string{in.enableCommand(issuer.AddonRoles), in.enableCommand(issuer.Webhook), in.command("verify", "--service-account", "NAMESPACE/NAME")}
	}
	if r.Migration.ServesOld() {
		c.Notes = append(c.Notes, "Roles still trust the old issuer, and whoever takes its bucket's or domain's name could assume them. cleanup lists what to remove.")
		c.Next = append(c.Next, in.command("cleanup"))
	}
	return c
}
