package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"issuer-migrate/internal/report"
	"issuer-migrate/internal/text/history"
	"issuer-migrate/pkg/rollout"
)

func newReport(in *invocation) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "report",
		Short: "Tell who did what and when, and on which evidence",
		Long: `Tell what the runs with --yes have recorded. First the proof: the evidence of
the last gate, what was searched, the canary's result and the role that was
assumed. Then each stage's times, each waiver with who, when and why, and what
was changed. --verbose and -o markdown add every check of every gate.

It only reads the record in the cluster, and needs neither kops nor AWS.`,
		Example:     `  issuer-migrate report -o markdown >report.md`,
		Annotations: chosen("kubeconfig context"),
		RunE: func(*cobra.Command, []string) error {
			if in.printer.Format == report.JUnit {
				return errors.New("a report has no checks for JUnit to show: use -o text, markdown or json")
			}
			in.config.ClusterOnly = true
			var past history.Report
			if _, err := in.live(func(ctx context.Context, e *rollout.Engine) (r rollout.Report, err error) {
				past, err = e.History(ctx)
				return r, err
			}); err != nil {
				return err
			}
			return in.printer.History(past, false)
		},
	}
	in.addKubeconfig(cmd.Flags())
	return cmd
}
