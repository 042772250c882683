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

func newApply(in *invocation) *cobra.Command {
	s := newSettings()
	var until string
	var detailed bool
	cmd := &cobra.Command{
		Use:   "apply",
		Short: "Run the stages that are left",
		Long: `Run the stages that are left. For each: pass its gate, change the spec, run
kops update, and replace the API servers one at a time. Workers are not rolled.

Without --yes it runs the preflight checks and says what it would do. It can be
killed at any point, and the same command carries on. It also repairs a cluster
on which IRSA was turned on the plain way.`,
		Example: `  # The whole migration, restarting only the pods that hold on to an old token
  issuer-migrate apply --discovery-store s3://my-oidc/prod --owner kops \
    --enable-audit --refresh needed --wait 3h --yes

  # No waiting: restart every pod that has an old token
  issuer-migrate apply --refresh all --yes

  # Wait for the 24-hour tokens of IRSA too, and spare their pods
  issuer-migrate apply --refresh needed --wait 27h --yes`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			last, err := parseUntil(until)
			if err != nil {
				return err
			}
			if err := s.checkRole(); err != nil {
				return err
			}
			var r rollout.Report
			if err := s.live(cmd, func(ctx context.Context, m *rollout.Migrator) (err error) {
				r, err = m.Apply(ctx, rollout.ApplyOptions{Until: last, Refresh: rollout.Refresh(s.refresh)})
				return err
			}); err != nil {
				return err
			}
			if !s.config.Yes && len(r.Changes) > 0 {
				return in.finish(r, in.dryRun(r), detailed)
			}
			return in.finish(r, in.applied(r), false)
		},
	}
	f := cmd.Flags()
	s.addYes(f, "make the changes")
	s.addTarget(f)
	s.addEnableAudit(f)
	addUntil(cmd, &until)
	s.addRolling(cmd)
	s.addSoak(f, "how long to watch for rejected tokens after the drop")
	s.addRecording(f)
	f.BoolVar(&detailed, "detailed-exitcode", false, "without --yes, exit 2 if any stage is left")
	s.addWaive(f)
	s.addAWS(f)
	s.addRole(f, assumeAtSwitch)
	s.addEvidence(f)
	s.addCluster(f)
	return cmd
}

func addUntil(cmd *cobra.Command, until *string) {
	cmd.Flags().StringVar(until, "until", string(issuer.Drop), "the last `stage` to run: trust, switch or drop")
	complete(cmd, "until", "trust", "switch", "drop")
}

func parseUntil(name string) (issuer.Stage, error) {
	last, err := issuer.ParseStage(name)
	if err != nil {
		return "", fmt.Errorf("--until: %w", err)
	}
	if last == issuer.Initial {
		return "", errors.New("--until initial leaves nothing to apply: to go back, use `issuer-migrate rollback --to-stage initial`")
	}
	return last, nil
}

// dryRun is the footer of a command that would have changed something.
func (in *invocation) dryRun(r rollout.Report) report.Footer {
	return report.Footer{Summary: "Nothing was changed.", Blocks: listed("With --yes", r.Changes), Next: []string{in.again("--yes")}}
}

func (in *invocation) applied(r rollout.Report) report.Footer {
	footer := report.Footer{Summary: describe(r.Stage, r.Migration), Next: []string{in.command("apply", "--refresh", "needed", "--wait", "3h", "--yes")}}
	if len(r.Changes) == 0 {
		footer.Summary = "Nothing to do. " + footer.Summary
	}
	if r.Stage != issuer.Drop || !r.Checks.Open() {
		return footer
	}
	footer.Next = []string{in.command("verify")}
	if r.Migration.Store != nil && len(r.Changes) > 0 {
		footer.Notes = []string{
			"First, give a workload a role. The command at the end prints its trust policy and the patch for its pods; then prove it with --role-arn.",
			"Second, set iam.useServiceAccountExternalPermissions, in an update of its own: it takes the add-ons' permissions from the instance roles at once.",
			"Third, turn on podIdentityWebhook (it needs certManager), to give your own pods their roles. It fails closed, so watch it come up.",
		}
		footer.Next = []string{in.command("verify", "--service-account", "NAMESPACE/NAME")}
	}
	if r.Migration.ServesOld() {
		footer.Notes = append(footer.Notes, "Roles still trust the old issuer, and whoever takes its bucket's or domain's name could assume them. cleanup lists what to remove.")
		footer.Next = append(footer.Next, in.command("cleanup"))
	}
	return footer
}
