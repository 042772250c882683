package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"issuer-migrate/internal/manifest"
	"issuer-migrate/internal/report"
	"issuer-migrate/pkg/issuer"
	"issuer-migrate/pkg/rollout"
)

func newEnable(in *invocation) *cobra.Command {
	o := rollout.EnableOptions{}
	cmd := &cobra.Command{
		Use:   "enable addon-roles|webhook",
		Short: "Give the add-ons their own roles, or turn on the webhook",
		Long: `Once IRSA works, put it to use. No instance is replaced.

addon-roles moves kOps' add-ons from the control plane's IAM role to their own.
The old permissions stay until every add-on's pods have their roles.

webhook turns on the pod identity webhook, which gives the pods of annotated
accounts their roles. cert-manager comes first, unless you have your own. While
the webhook starts no pod can be created, and if that lasts it is taken out.

Without --yes it lists the steps. It can be killed at any point, and the same
command carries on.`,
		Example: `  issuer-migrate enable addon-roles
  issuer-migrate enable addon-roles --owner kops --yes
  issuer-migrate enable webhook --undo --yes`,
		Annotations: chosen("owner grace waive name"),
		ValidArgs:   []string{string(issuer.AddonRoles), string(issuer.Webhook)},
		Args: func(_ *cobra.Command, args []string) (err error) {
			if len(args) != 1 {
				return fmt.Errorf("enable takes one of %s and %s", issuer.AddonRoles, issuer.Webhook)
			}
			o.Feature, err = issuer.ParseFeature(args[0])
			return err
		},
		RunE: func(*cobra.Command, []string) error {
			edit, r, err := in.enable(o)
			switch {
			case err != nil:
				return err
			case !in.config.Yes && len(r.Changes) > 0 && r.Outcome == rollout.Done:
				return in.dryRun(r)
			}
			return in.finish(r, in.enabled(o, edit, r), false)
		},
	}
	f := cmd.Flags()
	in.addYes(f, "make the changes")
	f.BoolVar(&o.Undo, "undo", false, "turn it off again, with the same care")
	in.addOwner(f)
	complete(cmd, "owner", rollout.OwnerKops)
	in.addEnabling(f, &o)
	in.addWait(f)
	in.addUpdateArgs(f)
	in.addDetailed(f)
	in.addWaive(f)
	in.addCluster(f)
	return cmd
}

// addEnabling adds what enable and next --enable share.
func (s *settings) addEnabling(f *pflag.FlagSet, o *rollout.EnableOptions) {
	o.Grace = rollout.DefaultGrace
	s.addTimeout(f)
	f.Var(positive(&o.Grace), "grace", "how long the webhook may keep pods from being created before it is taken out")
}

func (in *invocation) enable(o rollout.EnableOptions) (edit rollout.AddonEdit, r rollout.Report, err error) {
	r, err = in.live(func(ctx context.Context, e *rollout.Engine) (r rollout.Report, err error) {
		edit, r, err = e.Enable(ctx, o)
		return r, err
	})
	r.Stage = "" // the steps are no stages
	return edit, r, err
}

// enabled is the conclusion of a run that has no edit to make.
func (in *invocation) enabled(o rollout.EnableOptions, edit rollout.AddonEdit, r rollout.Report) report.Conclusion {
	c := report.Conclusion{Summary: "Done. ", Blocks: report.Lines("Changed", r.Changes), Next: []string{in.command("verify")}}
	if !in.config.Yes {
		c.Blocks = report.Lines("With --yes", r.Changes)
	}
	if o.File != nil {
		c.Summary = "No step is left. "
	} else if len(r.Changes) == 0 {
		c.Summary = "Nothing to do. "
	}
	switch {
	case edit.Back && !o.Undo && edit.Step == "":
		c.Notes = []string{string(o.Feature) + " did not work, and has been taken out again."}
	case o.Feature == issuer.Webhook && o.Undo:
		c.Summary += "The webhook is gone."
	case o.Feature == issuer.Webhook:
		c.Summary += "The webhook gives new pods of annotated accounts their roles."
	case o.Undo:
		c.Summary += "The add-ons use the control plane's role."
	default:
		c.Summary += "Each add-on has its own role, and the control plane's is trimmed."
		if !edit.Fields.Webhook {
			c.Next = []string{in.enableCommand(issuer.Webhook)}
		}
	}
	return c
}

// enableCommand is the dry run that begins a feature, from Git if this command works from there.
func (in *invocation) enableCommand(feature issuer.Feature) string {
	if len(in.files) > 0 {
		return in.command("next", "-f", in.files[0], "--enable", string(feature))
	}
	return in.command("enable " + string(feature))
}

// nextAddon is next for a feature.
func (in *invocation) nextAddon(current *manifest.Manifest, o rollout.EnableOptions, terraform string) error {
	o.File = new(current.Cluster())
	edit, r, err := in.enable(o)
	if err != nil {
		return err
	}
	path, again := current.Source().Name, in.again("--yes")
	if edit.Back && !o.Undo {
		again = in.again("--back", "--yes")
	}
	steps := edit.RollOut(in.config.Kops, path, terraform)
	for i := range steps {
		for _, waiver := range in.waive {
			if len(steps[i].Own) > 0 { // guard asks the same rows
				steps[i].Own = append(slices.Clip(steps[i].Own), "--waive", waiver)
			}
		}
	}
	rollOut := append(in.commandLines(steps), again)
	commands := report.Block{Title: "Still to run for the step " + string(edit.Step), Language: "sh", Text: strings.Join(rollOut, "\n") + "\n"}
	if !edit.Due {
		c := in.enabled(o, edit, r)
		if edit.Written {
			c.Blocks = []report.Block{commands}
		}
		return in.finish(r, c, !in.config.Yes && len(r.Changes) > 0)
	}
	edited, err := current.WithAddons(edit.Fields)
	if err != nil {
		return err
	}
	c := report.Conclusion{Blocks: []report.Block{{Title: "The edit", Language: "diff", Text: manifest.Diff(current, edited)}}}
	if !in.config.Yes {
		c.Summary, c.Next = fmt.Sprintf("The gate before the step %s is open. Nothing was changed.", edit.Step), []string{again}
		c.Blocks = append(c.Blocks, report.Lines("The steps that are left", r.Changes)...)
		return in.finish(r, c, true)
	}
	if err := writeEdit(current, edited); err != nil {
		return err
	}
	c.Summary, c.Next = fmt.Sprintf("%s is now at the step %s. Have it reviewed, then roll it out.", path, edit.Step), rollOut
	if c.Blocks = append(c.Blocks, report.Lines("Changed", r.Changes)...); r.Outcome != rollout.Done {
		c.Blocks, c.Notes = append(c.Blocks, commands), []string{"The webhook is no longer called, and " + path + " now turns it off."}
	}
	return in.finish(r, c, false)
}
