package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"issuer-migrate/internal/atomicfile"
	"issuer-migrate/internal/kops"
	"issuer-migrate/internal/manifest"
	"issuer-migrate/internal/report"
	"issuer-migrate/internal/text/terraform"
	"issuer-migrate/pkg/issuer"
	"issuer-migrate/pkg/rollout"
)

type nextCommand struct {
	*invocation
	*settings
	files          []string
	back, detailed bool
	terraform      string
}

func newNext(in *invocation) *cobra.Command {
	n := &nextCommand{invocation: in, settings: newSettings()}
	cmd := &cobra.Command{
		Use:   "next -f FILE",
		Short: "Edit a manifest to the next stage, if the live gate passes",
		Long: `Edit a manifest to the next stage, if the live cluster passes that stage's gate,
and print the kops commands that roll it out. Only the lines concerned change.

Without --yes it prints the diff. It runs no kops update, and asks for neither a
matching kops version nor a clean preview. The gate uses probes. With --yes and
--allow-role-edits it also edits IAM roles, once the new issuer has been proven.`,
		Example: `  issuer-migrate next -f cluster.yaml --discovery-store s3://my-oidc/prod --yes
  issuer-migrate next -f cluster.yaml --back --yes`,
		RunE: func(*cobra.Command, []string) error { return n.run() },
	}
	f := cmd.Flags()
	addFiles(cmd, &n.files, "the `file` to edit, or a folder that has it; repeatable")
	n.addYes(f, "edit the file, and keep the record in the cluster up to date")
	f.BoolVar(&n.back, "back", false, "go to the previous stage")
	f.StringVar(&n.terraform, "terraform", "", "print the steps for kops update --target=terraform, whose output is in this `folder`")
	n.addTarget(f)
	n.addEnableAudit(f)
	f.BoolVar(&n.detailed, "detailed-exitcode", false, "without --yes, exit 2 if the file would change")
	n.addRollArg(f)
	n.addUpdateArg(f)
	n.addSoak(f, "before the drop, measure the rate of authentication errors this long, up to 1m")
	n.addRecording(f)
	n.addWaive(f)
	n.addAWS(f)
	n.addEvidence(f)
	n.addCluster(f)
	return cmd
}

// readLiveManifest reads the manifest of a command that also looks at the cluster, and makes sure that they are the same one.
func (s *settings) readLiveManifest(cmd *cobra.Command, files []string) (*manifest.Manifest, error) {
	m, err := readManifest(cmd, files, cmp.Or(s.config.Kops.Name, os.Getenv("KOPS_CLUSTER_NAME")))
	if err == nil {
		s.config.Kops.Name = m.Cluster().Name
	}
	return m, err
}

func (n *nextCommand) run() error {
	if n.config.Yes && slices.Contains(n.files, "-") {
		return errors.New("stdin can't be edited: name the file, or leave out --yes to see the diff")
	}
	current, err := n.readLiveManifest(n.cmd, n.files)
	if err != nil {
		return err
	}
	path := current.Source().Name
	if n.config.Yes { // before the gate, which takes a while and records the attempt
		if err := atomicfile.Check(path); err != nil {
			return err
		}
	}
	var step rollout.Step
	var r rollout.Report
	if err := n.live(n.cmd, func(ctx context.Context, m *rollout.Migrator) (err error) {
		step, r, err = m.Next(ctx, current.Cluster(), n.back)
		return err
	}); err != nil {
		return err
	}
	if n.terraform != "" { // the steps import the provider, and a block that stayed in Git would break the way back
		r.Snippets = slices.DeleteFunc(r.Snippets, func(s rollout.Snippet) bool { return s.Language == "hcl" })
	}
	if step.Fields == nil {
		footer := report.Footer{Summary: "No stage is left. " + describe(r.Stage, r.Migration), Next: []string{n.command("verify")}}
		if !r.Checks.Open() {
			footer.Toward, footer.Back = step.Stage, n.back
		}
		if !r.Checks.Open() && r.Migration.StageOf(current.Cluster().Issuers()) == step.Stage {
			footer.Blocks = listed("Still to run for the stage "+string(step.Stage), n.rollOut(path, step))
		}
		return n.finish(r, footer, false)
	}
	edited, err := current.With(*step.Fields)
	if err != nil {
		return err
	}
	footer := report.Footer{
		Toward: step.Stage, Back: n.back,
		Summary: fmt.Sprintf("The gate before %s is open. Nothing was changed.", step.Stage),
		Blocks:  []report.Block{{Title: "The edit", Language: "diff", Text: manifest.Diff(current, edited)}},
		Next:    []string{n.again("--yes")},
	}
	if !n.config.Yes {
		return n.finish(r, footer, n.detailed)
	}
	// The gate takes a while, and an edit made meanwhile must not be lost.
	if now, err := os.ReadFile(path); err != nil || !bytes.Equal(now, current.Source().Data) {
		return cmp.Or(err, fmt.Errorf("%s changed while the gate was checked, and was left as it is: run the same command again", path))
	}
	if err := atomicfile.Write(path, edited.Source().Data); err != nil {
		return err
	}
	footer.Summary = fmt.Sprintf("%s is now at the stage %s. Have it reviewed, then roll it out.", path, step.Stage)
	footer.Next = n.rollOut(path, step)
	if n.back && n.terraform == "" && step.SignerChanges && r.Migration.Store != nil {
		footer.Notes = []string{"With --target=terraform, these commands would delete the new issuer's documents and provider. Add --terraform DIR for others."}
	}
	if step.Stage == issuer.Trust && !n.back && r.Migration.Store != nil {
		footer.Next = append(footer.Next, n.command("publish", "--yes"))
	}
	return n.finish(r, footer, false)
}

// rollOut lists the commands that apply a manifest, one group at a time.
func (n *nextCommand) rollOut(path string, step rollout.Step) []string {
	k := n.config.Kops
	cli := &kops.CLI{Path: k.Path, Name: k.Name, State: k.State, RollArgs: k.RollArgs, UpdateArgs: k.UpdateArgs}
	update := []string{cli.Command(append(cli.UpdateClusterArgs(step.KeepRoles), "--yes")...)}
	if n.terraform != "" {
		stage := terraform.Stage{Dir: n.terraform, Cluster: k.Name, BothInUse: step.KeepRoles, SignerChanges: step.SignerChanges, Provider: step.Provider}
		update = append([]string{cli.Command(append(cli.UpdateClusterArgs(false), "--target=terraform", "--out="+n.terraform)...)}, stage.Commands()...)
	}
	commands := slices.Concat([]string{n.command("guard", "-f", path), cli.Command("replace", "-f", path)}, update, []string{n.command("status", "--record")})
	var rolls [][]string
	for _, group := range step.Groups {
		rolls = append(rolls, cli.RollGroupArgs(group))
	}
	if step.AllGroups {
		rolls = [][]string{cli.RollServersArgs()}
	}
	for _, roll := range rolls {
		commands = append(commands, cli.Command(roll...), n.command("verify", "--yes"))
	}
	return commands
}
