package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"issuer-migrate/internal/report"
	"issuer-migrate/pkg/rollout"
)

func newCleanup(in *invocation) *cobra.Command {
	s := newSettings()
	var detailed bool
	cmd := &cobra.Command{
		Use:   "cleanup",
		Short: "Remove what a finished or abandoned migration no longer needs",
		Long: `List, and with --yes remove, what AWS has of an issuer that the cluster is done
with: its statements in roles, its IAM provider, its documents and their
distribution. That is the old issuer after the drop, and the new one after a
rollback to initial or if it was only published. Last go the record and lock.
The record's report is printed first: on stderr, if the output is JSON or JUnit.

Nothing is removed that another cluster or a role still uses, and no bucket is.
Once the old issuer is cleaned up, a rollback would cost pods their roles.`,
		Example: `  issuer-migrate cleanup --allow-role-edits
  issuer-migrate cleanup --allow-role-edits --yes`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var r rollout.Report
			if err := s.live(cmd, func(ctx context.Context, m *rollout.Migrator) (err error) {
				r, err = m.Cleanup(ctx, rollout.CleanupOptions{BeforeDeletingRecord: func(ctx context.Context) error { return in.printHistory(ctx, s) }})
				return err
			}); err != nil {
				return err
			}
			footer := report.Footer{Summary: "Cleaned up. The warnings say what stays.", Blocks: listed("Done", r.Changes)}
			switch {
			case len(r.Changes) == 0:
				footer.Summary = "Nothing to remove."
			case !s.config.Yes:
				return in.finish(r, in.dryRun(r), detailed)
			}
			return in.finish(r, footer, false)
		},
	}
	f := cmd.Flags()
	s.addYes(f, "remove what is listed")
	f.BoolVar(&s.config.AllowRoleEdits, "allow-role-edits", false, "take the issuer's statements out of the trust of IAM roles")
	s.addTarget(f)
	f.BoolVar(&detailed, "detailed-exitcode", false, "without --yes, exit 2 if there is anything to remove")
	s.addRecording(f)
	s.addWaive(f)
	s.addCluster(f)
	return cmd
}

// printHistory prints the report that is about to be deleted. Output for programs stays one document.
func (in *invocation) printHistory(ctx context.Context, s *settings) error {
	r, err := s.readHistory(ctx)
	if err != nil {
		return err
	}
	s.progress.Close()
	printer := in.printer
	if printer.Format == report.JSON || printer.Format == report.JUnit {
		printer = report.Printer{Out: in.cmd.ErrOrStderr(), Format: report.Text}
	}
	if err := printer.History(r, historyFooter(r)); err != nil {
		return err
	}
	_, err = fmt.Fprintln(printer.Out)
	return err
}
