package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"issuer-migrate/internal/report"
	"issuer-migrate/pkg/issuer"
	"issuer-migrate/pkg/rollout"
)

const rotateKey = "rotate-key"

func newRotateKey(in *invocation) *cobra.Command {
	cmd := &cobra.Command{
		Use:   rotateKey,
		Short: "Replace the key that signs service-account tokens",
		Long: `Replace the key that signs service-account tokens, in the same three stages:
kops creates a key (trust), promotes it once verifiers have had the time to
fetch it (switch), and distrusts the old one only when nothing holds a token of
it (drop). Each stage replaces the API servers one at a time, and no workers.

Without --yes it lists your work, the evictions and the time, and with
-o markdown or --verbose it writes the change ticket. It can be killed at any
point: the same command carries on, and never makes a second key. It also takes
over a rotation that was begun by hand.`,
		Example: `  # The change ticket
  issuer-migrate rotate-key -o markdown

  # The whole rotation
  issuer-migrate rotate-key --owner kops --wait 3h --yes

  # The key has leaked. What will break?
  issuer-migrate rotate-key --compromised`,
		Annotations: chosen("owner until wait lead-time refresh exclude waive name"),
		RunE: func(*cobra.Command, []string) error {
			if err := in.requireRole(); err != nil {
				return err
			}
			if in.config.Compromised && in.wasTyped("lead-time") {
				return errors.New("--compromised waits for nothing, so it has no use for --lead-time: give one of them")
			}
			r, err := in.live(func(ctx context.Context, e *rollout.Engine) (rollout.Report, error) {
				return e.RotateKey(ctx, issuer.Stage(in.until), rollout.Refresh(in.refresh))
			})
			if err != nil {
				return err
			}
			return in.finishRotation(r)
		},
	}
	f := cmd.Flags()
	in.addYes(f, "make the changes")
	in.addLeadTime(f)
	f.BoolVar(&in.config.Compromised, "compromised", false, "the key has leaked: wait for nothing, break what still holds its tokens, and never restore it")
	in.addRolling(cmd)
	in.addStages(cmd)
	in.addRole(f)
	return cmd
}

func (in *invocation) finishRotation(r rollout.Report) error {
	if !in.config.Yes && len(r.Changes) > 0 {
		if r.Migration.Leaked() {
			return in.dryRun(r, "No holder of the old key's tokens is waited for, and there is no way back. The warnings name what will lose its access.")
		}
		return in.dryRun(r)
	}
	c := report.Conclusion{Summary: "Done. ", Next: []string{in.command(rotateKey)}}
	if len(r.Changes) == 0 {
		c.Summary = "Nothing to do, and no key was made. "
	}
	if c.Summary += describe(r.Stage, r.Migration); r.Stage == issuer.Drop {
		c.Next = []string{in.command("verify"), in.command("cleanup") + " # before the next rotation"}
	}
	return in.finish(r, c, false)
}
