package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/user"

	"github.com/spf13/cobra"
	"k8s.io/client-go/kubernetes"

	"issuer-migrate/internal/english"
	"issuer-migrate/internal/report"
	"issuer-migrate/internal/state"
	"issuer-migrate/internal/text/history"
	"issuer-migrate/pkg/rollout"
)

func newReport(in *invocation) *cobra.Command {
	s := newSettings()
	cmd := &cobra.Command{
		Use:   "report",
		Short: "Tell who did what and when, and on which evidence",
		Long: `Tell what the runs with --yes have recorded: who ran which version, when each
stage began and ended, what was replaced, evicted and changed in AWS, the
evidence on which each gate opened, and each waiver with who, when and why.

It only reads the record in the cluster, and needs neither kops nor AWS.`,
		Example: `  issuer-migrate report -o markdown >report.md`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if in.printer.Format == report.JUnit {
				return errors.New("a report has no checks for JUnit to show: use -o text, markdown or json")
			}
			s.config.ClusterOnly = true
			if err := s.connect(cmd.Context()); err != nil {
				return err
			}
			r, err := s.readHistory(cmd.Context())
			if err != nil {
				return err
			}
			return in.printer.History(r, historyFooter(r))
		},
	}
	s.addKubeconfig(cmd.Flags())
	return cmd
}

func (s *settings) readHistory(ctx context.Context) (history.Report, error) {
	client, err := kubernetes.NewForConfig(s.config.Kube)
	if err != nil {
		return history.Report{}, fmt.Errorf("setting up the Kubernetes client: %w", err)
	}
	data, err := (&state.ConfigMap{Client: client}).Load(ctx)
	if err != nil {
		return history.Report{}, fmt.Errorf("reading %s: %w", state.Location, err)
	}
	if data == nil {
		return history.Report{}, fmt.Errorf("there is no %s: no run with --yes has been made on this cluster, or its record was removed", state.Location)
	}
	record, err := state.Parse(data)
	if err != nil {
		return history.Report{}, fmt.Errorf("the record in %s can't be used: %w", state.Location, err)
	}
	return record.History.Report(record.Cluster, record.Migration), nil
}

func historyFooter(r history.Report) report.Footer {
	if len(r.Entries) == 0 {
		return report.Footer{Summary: "The record has no history: nothing has happened yet, or an earlier release wrote it."}
	}
	notes := []string{"Names and times are those of the machines that made the runs. Whoever may edit " + state.Location + " can change them."}
	if r.Omitted > 0 {
		notes = append(notes, "To keep the record small, "+english.Number(r.Omitted)+" of the oldest entries were dropped.")
	}
	return report.Footer{Notes: notes}
}

// caller says who runs a command: the user and the machine and, in a pipeline, who started it.
func caller(cmd *cobra.Command) rollout.Caller {
	name := os.Getenv("USER")
	if current, err := user.Current(); err == nil {
		name = current.Username
	}
	host, _ := os.Hostname() // the user alone still tells something
	by := name + "@" + host
	if actor := os.Getenv("GITHUB_ACTOR") + os.Getenv("GITLAB_USER_LOGIN"); actor != "" {
		by += " for " + actor
	}
	return rollout.Caller{By: by, Version: release(), Command: cmd.Name()}
}
