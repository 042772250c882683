package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"issuer-migrate/internal/report"
	"issuer-migrate/pkg/issuer"
	"issuer-migrate/pkg/rollout"
)

func newVerify(in *invocation) *cobra.Command {
	s := newSettings()
	var o rollout.VerifyOptions
	var stage string
	cmd := &cobra.Command{
		Use:   "verify",
		Short: "Run the checks for the current stage",
		Long: `Run the checks for the current stage: each API server accepts every other's
tokens, the CNI and the other system pods authenticate, a new pod starts on
every node and, from the switch on, the new issuer's documents are served.

It uses probes, which are short-lived pods and tokens, and changes nothing else.`,
		Example: `  # Could the next stage begin?
  issuer-migrate verify --gate

  # Could the old issuer be dropped? Fails at any other stage.
  issuer-migrate verify --stage drop

  # What gives these pods a role?
  issuer-migrate verify --service-account shop/web

  # Does IRSA work?
  issuer-migrate verify --service-account shop/web \
    --role-arn arn:aws:iam::123456789012:role/web`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			o.RoleARN = s.config.RoleARN
			o.Namespace, o.Account, _ = strings.Cut(s.config.ServiceAccount, "/")
			if stage != "" {
				var err error
				if o.Stage, err = issuer.ParseStage(stage); err != nil || o.Stage == issuer.Initial {
					return fmt.Errorf("--stage is %q: use trust, switch or drop", stage)
				}
			}
			var r rollout.Report
			if err := s.live(cmd, func(ctx context.Context, m *rollout.Migrator) (err error) {
				r, err = m.Verify(ctx, o)
				return err
			}); err != nil {
				return err
			}
			footer := report.Footer{Summary: "No check stands in the way. " + describe(r.Stage, r.Migration), Next: []string{in.command("status")}}
			if r.Toward != "" && r.Stage != issuer.Drop {
				footer.Summary = fmt.Sprintf("The gate before %s is open.", r.Toward)
			}
			return in.finish(r, footer, false)
		},
	}
	f := cmd.Flags()
	f.BoolVar(&o.Gate, "gate", false, "also run the checks of the next stage's gate")
	f.StringVar(&stage, "stage", "", "as --gate, but fail unless this `stage` is the next: trust, switch or drop")
	complete(cmd, "stage", "trust", "switch", "drop")
	s.addRole(f, "assume the role with this `ARN`, to prove IRSA")
	f.Lookup("service-account").Usage += "; alone, print what gives it a role"
	s.addYes(f, "record the switch time, what the canary sees, and any waivers")
	s.addTarget(f)
	s.addSoak(f, "during the drop and just after, watch for rejected tokens this long, up to 1m")
	s.addRecording(f)
	s.addWaive(f)
	s.addEvidence(f)
	s.addCluster(f)
	s.addClusterOnly(f)
	return cmd
}
