package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"issuer-migrate/internal/atomicfile"
	"issuer-migrate/internal/manifest"
	"issuer-migrate/internal/report"
	"issuer-migrate/pkg/issuer"
	"issuer-migrate/pkg/rollout"
)

func newNext(in *invocation) *cobra.Command {
	var o rollout.EnableOptions
	var feature, terraform string
	cmd := &cobra.Command{
		Use:   "next -f FILE",
		Short: "Edit a manifest to the next stage, if the live gate passes",
		Long: `Edit a manifest to the next stage, if the live cluster passes that stage's gate,
and print the kops commands that roll it out. Only the lines concerned change.

Without --yes it prints the diff. It runs no kops update, and asks for neither a
matching kops version nor a clean preview. The gate uses probes. With --yes and
--allow-role-edits it also edits IAM roles, once the new issuer has been proven.

With --enable it writes the steps of enable, one a run. With --yes it then
also makes and deletes what they need outside the manifest.`,
		Example: `  issuer-migrate next -f cluster.yaml --discovery-store s3://my-oidc/prod --yes
  issuer-migrate next -f cluster.yaml --back --yes
  issuer-migrate next -f cluster.yaml --enable addon-roles --yes`,
		Annotations: chosen("discovery-store to exclude waive allow-role-edits name"),
		RunE: func(*cobra.Command, []string) (err error) {
			if feature != "" {
				if o.Feature, err = issuer.ParseFeature(feature); err != nil {
					return fmt.Errorf("--enable: %w", err)
				}
			}
			return in.next(o, terraform)
		},
	}
	f := cmd.Flags()
	in.addFiles(f, "the `file` to edit, or a folder that has it; repeatable")
	in.addYes(f, "edit the file, and keep the record in the cluster up to date")
	f.BoolVar(&o.Undo, "back", false, "go to the previous stage, or with --enable turn that off")
	f.StringVar(&feature, "enable", "", "write the next step of a `feature`: addon-roles or webhook")
	complete(cmd, "enable", string(issuer.AddonRoles), string(issuer.Webhook))
	in.addEnabling(f, &o)
	f.StringVar(&terraform, "terraform", "", "print the steps for kops update --target=terraform, whose output is in this `folder`")
	in.addTarget(f)
	in.addEnableAudit(f)
	in.addDetailed(f)
	in.addKopsArgs(f)
	in.addSoak(f)
	in.addRecording(f)
	in.addWaive(f)
	in.addAWS(f)
	in.addSearch(f)
	in.addCluster(f)
	return cmd
}

func (in *invocation) next(o rollout.EnableOptions, terraform string) error {
	if in.config.Yes && slices.Contains(in.files, "-") {
		return errors.New("stdin can't be edited: name the file, or leave out --yes to see the diff")
	}
	current, err := in.readLiveManifest()
	if err != nil {
		return err
	}
	path := current.Source().Name
	if in.config.Yes { // before the gate, which takes a while and records the attempt
		if err := atomicfile.Check(path); err != nil {
			return err
		}
	}
	if o.Feature != "" {
		return in.nextAddon(current, o, terraform)
	}
	back := o.Undo
	in.config.Terraform = terraform != ""
	var step rollout.Step
	r, err := in.live(func(ctx context.Context, e *rollout.Engine) (r rollout.Report, err error) {
		step, r, err = e.Next(ctx, current.Cluster(), back)
		return r, err
	})
	if err != nil {
		return err
	}
	rollOut := in.commandLines(step.RollOut(in.config.Kops, path, terraform))
	c := report.Conclusion{Toward: step.Stage, Back: back}
	switch {
	case r.Outcome != rollout.Done:
		if r.Migration.StageOf(current.Cluster().Issuers()) == step.Stage {
			c.Blocks = []report.Block{{Title: "Still to run for the stage " + string(step.Stage), Language: "sh", Text: strings.Join(rollOut, "\n") + "\n"}}
		}
		return in.finish(r, c, false)
	case step.Fields == nil:
		c = report.Conclusion{Summary: "No stage is left. " + describe(r.Stage, r.Migration), Next: []string{in.command("verify")}}
		if r.Stage == issuer.Drop && r.Migration.Store != nil && !current.Cluster().ExternalPermissions {
			c.Next = append(c.Next, in.enableCommand(issuer.AddonRoles))
		}
		return in.finish(r, c, false)
	}
	edited, err := current.With(*step.Fields)
	if err != nil {
		return err
	}
	c.Blocks = []report.Block{{Title: "The edit", Language: "diff", Text: manifest.Diff(current, edited)}}
	if !in.config.Yes {
		c.Summary, c.Next = fmt.Sprintf("The gate before %s is open. Nothing was changed.", step.Stage), []string{in.again("--yes")}
		return in.finish(r, c, true)
	}
	if err := writeEdit(current, edited); err != nil {
		return err
	}
	c.Summary, c.Next = fmt.Sprintf("%s is now at the stage %s. Have it reviewed, then roll it out.", path, step.Stage), rollOut
	if back && terraform == "" && step.SignerChanges && r.Migration.Store != nil {
		c.Notes = []string{"With --target=terraform, these commands would delete the new issuer's documents and provider. Add --terraform DIR for others."}
	}
	return in.finish(r, c, false)
}

// writeEdit replaces the file. The gate takes a while, and an edit made meanwhile must not be lost.
func writeEdit(current, edited *manifest.Manifest) error {
	path := current.Source().Name
	if now, err := os.ReadFile(path); err != nil || !bytes.Equal(now, current.Source().Data) {
		return cmp.Or(err, fmt.Errorf("%s changed while the gate was checked, and was left as it is: run the same command again", path))
	}
	return atomicfile.Write(path, edited.Source().Data)
}

func (in *invocation) commandLines(commands []rollout.Command) []string {
	lines := make([]string, len(commands))
	for i, command := range commands {
		if lines[i] = command.Line; len(command.Own) > 0 {
			lines[i] = in.command(command.Own[0], command.Own[1:]...)
		}
	}
	return lines
}
