package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"issuer-migrate/internal/report"
	"issuer-migrate/internal/text/history"
	"issuer-migrate/pkg/rollout"
)

func newCleanup(in *invocation) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "cleanup",
		Short: "Remove what a finished or abandoned migration no longer needs",
		Long: `List, and with --yes remove, what AWS has of an issuer that the cluster is done
with: its statements in roles, its IAM provider, its documents and their
distribution. That is the old issuer after the drop, and the new one after a
rollback to initial or if it was only published. Last go the record and lock.
The summary of its report is printed first (on stderr, with JSON or JUnit), and
with --verbose all of it.

Nothing is removed that another cluster or a role still uses, and no bucket is.
Once the old issuer is cleaned up, a rollback would cost pods their roles.
After a rotation it removes the record, so that the next one can begin.`,
		Example: `  issuer-migrate cleanup --allow-role-edits
  issuer-migrate cleanup --allow-role-edits --yes`,
		Annotations: chosen("allow-role-edits waive name"),
		RunE: func(*cobra.Command, []string) error {
			r, err := in.live(func(ctx context.Context, e *rollout.Engine) (rollout.Report, error) {
				return e.Cleanup(ctx, in.printHistory)
			})
			if err != nil {
				return err
			}
			c := report.Conclusion{Summary: "Cleaned up.", Blocks: report.Lines("Done", r.Changes)}
			switch {
			case len(r.Changes) == 0:
				c.Summary = "Nothing to remove."
			case !in.config.Yes:
				return in.dryRun(r, "The history goes with the record. To keep all of it, first save the output of `"+in.command("report", "-o", "markdown")+"`.")
			}
			return in.finish(r, c, false)
		},
	}
	f := cmd.Flags()
	in.addYes(f, "remove what is listed")
	in.addRoleEdits(f)
	in.addTarget(f)
	in.addDetailed(f)
	in.addRecording(f)
	in.addWaive(f)
	in.addCluster(f)
	return cmd
}

// printHistory prints the report that is about to be deleted. Output for programs stays one document.
func (in *invocation) printHistory(r history.Report) error {
	in.progress.Close()
	printer := in.printer
	if printer.Format == report.JSON || printer.Format == report.JUnit {
		printer.Out, printer.Format = in.cmd.ErrOrStderr(), report.Text
	}
	if err := printer.History(r, true); err != nil {
		return err
	}
	_, err := fmt.Fprintln(printer.Out)
	return err
}
