package cli

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"issuer-migrate/internal/report"
	"issuer-migrate/pkg/issuer"
	"issuer-migrate/pkg/rollout"
)

func newStatus(in *invocation) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show the stage, each API server's issuers, and the signing keys",
		Long: `Show the stage, what each API server signs with and accepts, how many holders
of old tokens are left, and when the drop can be due. It also shows each
signing key's id and age, and which one signs.

It starts no pod, and exits 0 whenever it could look.

A pipeline runs it with --record between kops update and the roll. That notes in
the record which stage has begun, and that no server to come signs with the
outgoing issuer. It exits 3 or 4 if it could not.`,
		Example: `  issuer-migrate status
  issuer-migrate status -o json | jq .safe`,
		Annotations: chosen("discovery-store name cluster-only"),
		RunE: func(*cobra.Command, []string) error {
			var status issuer.Status
			r, err := in.live(func(ctx context.Context, e *rollout.Engine) (r rollout.Report, err error) {
				status, r, err = e.Status(ctx)
				return r, err
			})
			if err != nil {
				return err
			}
			if r.Outcome != rollout.Done {
				return in.finish(r, report.Conclusion{}, false)
			}
			return in.printer.Status(status, time.Now(), in.statusOf(status, r))
		},
	}
	f := cmd.Flags()
	f.BoolVar(&in.config.Yes, "record", false, "first bring the record in the cluster up to date")
	in.addRecording(f)
	in.addTarget(f)
	in.addCounting(f)
	in.addCluster(f)
	in.addClusterOnly(f)
	return cmd
}

func (in *invocation) statusOf(status issuer.Status, r rollout.Report) report.Conclusion {
	c := report.Conclusion{Idle: r.Idle, Summary: "Safe: every API server accepts every " + r.Migration.Noun() + " in use."}
	if !status.Safe {
		c.Summary = "NOT SAFE, or not proven: tokens may be rejected."
	}
	switch {
	case r.Idle && status.Safe:
		c.Summary += " " + noMove(r.Migration) + "."
	case status.Stage == issuer.Drop || status.To == "":
		c.Next = []string{in.command("verify")}
	default:
		c.Next = []string{in.command(r.Migration.Command())}
	}
	return c
}

func noMove(m issuer.Migration) string {
	if m.Rotation != nil {
		return "No rotation is under way"
	}
	return "No migration is under way"
}
