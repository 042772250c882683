package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"issuer-migrate/internal/report"
	"issuer-migrate/pkg/issuer"
	"issuer-migrate/pkg/rollout"
)

func newRollback(in *invocation) *cobra.Command {
	var toStage string
	cmd := &cobra.Command{
		Use:   "rollback",
		Short: "Go back to an earlier stage",
		Long: `Go back to an earlier stage, from any stage or from half way through a roll,
under the same safety rule. From trust to initial it needs proof that no token
of the new issuer is left, is watched by the canary, and restores the spec.

What was published in AWS stays, for cleanup to remove. It is blocked while
workloads or kOps' add-ons get their AWS access through the new issuer.

In a rotation it does the same for the keys, but never restores a leaked one.`,
		Example: `  # One stage back
  issuer-migrate rollback --yes

  # All the way
  issuer-migrate rollback --to-stage initial --wait 3h --yes`,
		Annotations: chosen("from owner wait refresh exclude waive name"),
		RunE: func(*cobra.Command, []string) error {
			if to, err := issuer.ParseStage(toStage); toStage != "" && (err != nil || to == issuer.Drop) {
				return fmt.Errorf("--to-stage is %q: use initial, trust or switch", toStage)
			}
			r, err := in.live(func(ctx context.Context, e *rollout.Engine) (rollout.Report, error) {
				return e.Rollback(ctx, issuer.Stage(toStage), rollout.Refresh(in.refresh))
			})
			if errors.Is(err, issuer.ErrNoTarget) {
				return errors.New("there is no migration to roll back: none is on record, and neither the spec nor the servers show one. If the issuer was changed in another way, name the earlier one with --from and the present one with --to")
			} else if err != nil {
				return err
			}
			if toStage == "" && r.Toward != "" {
				// The default is one stage back from wherever the cluster is by then.
				in.typed = append(in.typed, []string{"--to-stage", string(r.Toward)})
			}
			var notes []string
			if store := r.Migration.Store; store != nil && r.Outcome == rollout.Done {
				notes = []string{fmt.Sprintf("Whatever was published stays in AWS: the two documents in %s, their statement in the bucket's policy, the IAM OIDC provider for %s, and any statements added to roles. Once the cluster is at initial, `issuer-migrate cleanup` removes them.", store, r.Migration.To)}
			}
			if !in.config.Yes && len(r.Changes) > 0 {
				return in.dryRun(r, notes...)
			}
			return in.finish(r, report.Conclusion{Summary: describe(r.Stage, r.Migration), Notes: notes, Next: []string{in.command("status")}}, false)
		},
	}
	f := cmd.Flags()
	in.addYes(f, "make the changes")
	f.StringVar(&toStage, "to-stage", "", "the `stage` to go back to: initial, trust or switch (default: one stage)")
	complete(cmd, "to-stage", "initial", "trust", "switch")
	in.addTarget(f)
	in.addRolling(cmd)
	in.addLeadTime(f)
	in.addRoleEdits(f)
	return cmd
}
