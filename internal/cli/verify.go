package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"issuer-migrate/internal/report"
	"issuer-migrate/pkg/issuer"
	"issuer-migrate/pkg/rollout"
)

func newVerify(in *invocation) *cobra.Command {
	var o rollout.VerifyOptions
	var stage string
	cmd := &cobra.Command{
		Use:   "verify",
		Short: "Run the checks for the current stage",
		Long: `Run the checks for the current stage: each API server accepts every other's
tokens, the CNI and the other system pods authenticate, a new pod starts on
every node and, from the switch on, the new issuer's documents are served.

In a key rotation, also one by hand, --gate says whether it is safe to promote
the new key (before switch) or to distrust the old one (before drop).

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
		Annotations: chosen("role-arn service-account waive name"),
		RunE: func(*cobra.Command, []string) error {
			if stage != "" {
				var err error
				if o.Stage, err = issuer.ParseStage(stage); err != nil || o.Stage == issuer.Initial {
					return fmt.Errorf("--stage is %q: use trust, switch or drop", stage)
				}
			}
			r, err := in.live(func(ctx context.Context, e *rollout.Engine) (rollout.Report, error) {
				return e.Verify(ctx, o)
			})
			if err != nil {
				return err
			}
			c := report.Conclusion{Summary: "No check stands in the way. " + describe(r.Stage, r.Migration), Next: []string{in.command("status")}}
			if r.Toward != "" && r.Stage != issuer.Drop {
				c.Summary = fmt.Sprintf("The gate before %s is open.", r.Toward) + safeKeyStep(r)
			}
			return in.finish(r, c, false)
		},
	}
	f := cmd.Flags()
	f.BoolVar(&o.Gate, "gate", false, "also run the checks of the next stage's gate")
	f.StringVar(&stage, "stage", "", "as --gate, but fail unless this `stage` is the next: trust, switch or drop")
	complete(cmd, "stage", "trust", "switch", "drop")
	in.addRole(f)
	in.addYes(f, "record the switch time, what the canary sees, and any waivers")
	in.addTarget(f)
	in.addSoak(f)
	in.addLeadTime(f)
	in.addRecording(f)
	in.addWaive(f)
	in.addSearch(f)
	in.addCluster(f)
	in.addClusterOnly(f)
	return cmd
}

// safeKeyStep says what an open gate allows, for somebody who rotates by hand.
func safeKeyStep(r rollout.Report) string {
	old, incoming := r.Migration.Spelled()
	switch {
	case r.Migration.Rotation == nil || r.Migration.Leaked() || r.Back:
		return ""
	case r.Toward == issuer.Switch:
		return " It is safe to promote " + incoming + "."
	case r.Toward == issuer.Drop:
		return " It is safe to distrust " + old + "."
	}
	return ""
}
