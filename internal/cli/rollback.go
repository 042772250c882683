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
	s := newSettings()
	var toStage string
	cmd := &cobra.Command{
		Use:   "rollback",
		Short: "Go back to an earlier stage",
		Long: `Go back to an earlier stage, from any stage or from half way through a roll,
under the same safety rule. From trust to initial it needs proof that no token
of the new issuer is left, is watched by the canary, and restores the spec.

What was published in AWS stays, for cleanup to remove. It is blocked while
workloads or kOps' add-ons get their AWS access through the new issuer.`,
		Example: `  # One stage back
  issuer-migrate rollback --yes

  # All the way
  issuer-migrate rollback --to-stage initial --refresh all --yes`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var to issuer.Stage
			if toStage != "" {
				var err error
				if to, err = issuer.ParseStage(toStage); err != nil || to == issuer.Drop {
					return fmt.Errorf("--to-stage is %q: use initial, trust or switch", toStage)
				}
			}
			var r rollout.Report
			if err := s.live(cmd, func(ctx context.Context, m *rollout.Migrator) (err error) {
				r, err = m.Rollback(ctx, rollout.RollbackOptions{To: to, Refresh: rollout.Refresh(s.refresh)})
				return err
			}); errors.Is(err, issuer.ErrNoTarget) {
				return errors.New("there is no migration to roll back: none is on record, and neither the spec nor the servers show one. If the issuer was changed in another way, name the earlier one with --from and the present one with --to")
			} else if err != nil {
				return err
			}
			if toStage == "" && r.Toward != "" {
				// The default is one stage back from wherever the cluster is by then.
				in.args = append(in.args, "--to-stage", string(r.Toward))
			}
			footer := report.Footer{Summary: describe(r.Stage, r.Migration), Next: []string{in.command("status")}}
			if !s.config.Yes && len(r.Changes) > 0 {
				footer = in.dryRun(r)
			}
			if store := r.Migration.Store; store != nil {
				footer.Notes = []string{fmt.Sprintf("Whatever was published stays in AWS: the two documents in %s, their statement in the bucket's policy, the IAM OIDC provider for %s, and any statements added to roles. Once the cluster is at initial, `issuer-migrate cleanup` removes them.", store, r.Migration.To)}
			}
			return in.finish(r, footer, false)
		},
	}
	f := cmd.Flags()
	s.addYes(f, "make the changes")
	f.StringVar(&toStage, "to-stage", "", "the `stage` to go back to: initial, trust or switch (default: one stage)")
	complete(cmd, "to-stage", "initial", "trust", "switch")
	s.addTarget(f)
	s.addRolling(cmd)
	s.addSoak(f, "how long to watch for rejected tokens once the new issuer is gone")
	s.addRecording(f)
	s.addWaive(f)
	s.addRoleEdits(f)
	s.addEvidence(f)
	s.addCluster(f)
	return cmd
}
