package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"issuer-migrate/internal/atomicfile"
	"issuer-migrate/internal/check"
	"issuer-migrate/internal/manifest"
	"issuer-migrate/internal/report"
	"issuer-migrate/internal/shell"
	"issuer-migrate/internal/text/ticket"
	"issuer-migrate/pkg/issuer"
	"issuer-migrate/pkg/oidc"
	"issuer-migrate/pkg/rollout"
)

type planCommand struct {
	*invocation
	*settings
	files      []string
	out, until string
	detailed   bool
}

func newPlan(in *invocation) *cobra.Command {
	p := &planCommand{invocation: in, settings: newSettings()}
	cmd := &cobra.Command{
		Use:   "plan",
		Short: "Write the change ticket: the stages that are left, and their cost",
		Long: `Write the change ticket for a run of apply with the same flags: the time, what
is replaced and restarted, each stage's flags and diff, the way back, every
change in AWS, what security will ask, and the checks.

With -f it works offline, with no credentials and no network. Without, it reads
the live cluster and runs the preflight checks. It starts no pod.`,
		Example: `  # From a manifest
  issuer-migrate plan -f cluster.yaml --discovery-store s3://my-oidc/prod

  # From the live cluster, for the ticket
  issuer-migrate plan --discovery-store s3://my-oidc/prod --create-bucket \
    --refresh all -o markdown`,
		RunE: func(*cobra.Command, []string) error { return p.run() },
	}
	f := cmd.Flags()
	addFiles(cmd, &p.files, "plan offline from this `file`, folder or - for stdin; repeatable")
	p.addTarget(f)
	p.addEnableAudit(f)
	f.StringVar(&p.out, "out", "", "write 1-trust.yaml, 2-switch.yaml and 3-drop.yaml into this `folder`")
	f.BoolVar(&p.detailed, "detailed-exitcode", false, "exit 2 if any stage is left")
	addUntil(cmd, &p.until)
	p.addRolling(cmd)
	p.addSoak(f, "how long to watch for rejected tokens after the drop")
	p.addRecording(f)
	p.addWaive(f)
	p.addAWS(f)
	p.addRole(f, assumeAtSwitch)
	p.addEvidence(f)
	p.addCluster(f)
	return cmd
}

func (p *planCommand) run() error {
	if err := p.checkRole(); err != nil {
		return err
	}
	until, err := parseUntil(p.until)
	if err != nil {
		return err
	}
	load := p.fromCluster
	if len(p.files) > 0 {
		load = p.fromFiles
	}
	found, current, err := load(until)
	if err != nil {
		return err
	}
	plan, k := p.plannedRun(until, found, current).Write(found.Plan)
	if p.out != "" && plan.To == oidc.PendingIssuer {
		return errors.New("--out needs the distribution's URL: make it first with `issuer-migrate publish --create-cdn --yes`, and offline give that URL with --to")
	}
	stages := map[issuer.Stage]*manifest.Manifest{}
	for i, step := range plan.Steps {
		next, err := current.With(step.Fields)
		if err != nil {
			return err
		}
		plan.Steps[i].Diff, stages[step.Name], current = manifest.Diff(current, next), next, next
	}
	footer := p.footer(plan)
	if p.out != "" {
		if footer.Notes, err = p.write(plan, stages); err != nil {
			return err
		}
	}
	if err := p.printer.Plan(plan, k, footer); err != nil {
		return err
	}
	return outcome(plan.Checks, p.detailed && plan.Changes)
}

func (p *planCommand) fromFiles(issuer.Stage) (found rollout.Forecast, m *manifest.Manifest, err error) {
	if err := p.parse(); err != nil {
		return found, nil, err
	}
	if m, err = readManifest(p.cmd, p.files, p.config.Kops.Name); err != nil {
		return found, nil, err
	}
	if target := &p.config.Target; p.config.CreateCDN && target.Store == "" {
		return found, nil, errors.New("a distribution needs a store to serve: give --discovery-store s3://BUCKET/PREFIX")
	} else if p.config.CreateCDN {
		target.To = cmp.Or(target.To, oidc.PendingIssuer)
	}
	c := p.offlineCluster(m)
	if found.Migration, _, err = issuer.Resolve(c, p.config.Target, nil); err != nil {
		return found, nil, err
	}
	found.Plan, err = issuer.PlanOffline(c, p.config.Target)
	if store := found.Migration.Store; p.config.CreateCDN && store != nil {
		found.Plan.Checks = append(found.Plan.Checks, oidc.CDN{Certificate: p.config.CDNCertificate}.Validate(*store, found.Plan.To)...)
	}
	found.Plan.Checks = found.Plan.Checks.Waive(p.config.Waivers)
	return found, m, err
}

func (p *planCommand) fromCluster(until issuer.Stage) (found rollout.Forecast, m *manifest.Manifest, err error) {
	err = p.live(p.cmd, func(ctx context.Context, migrator *rollout.Migrator) (err error) {
		if found, err = migrator.Forecast(ctx, rollout.ApplyOptions{Until: until, Refresh: rollout.Refresh(p.refresh)}); err == nil {
			name := found.Plan.Cluster
			m, err = manifest.Parse([]manifest.Source{{Name: name + ".yaml", Data: found.Spec}}, name)
		}
		return err
	})
	return found, m, err
}

// plannedRun describes the run of apply that has this command's flags.
func (p *planCommand) plannedRun(until issuer.Stage, found rollout.Forecast, m *manifest.Manifest) ticket.Run {
	c := p.config
	run := ticket.Run{
		Migration: found.Migration, Until: until, Refresh: p.refresh, Cluster: m.Cluster(),
		CreateBucket: c.CreateBucket, CreateCDN: c.CreateCDN, AllowPublicPolicy: c.AllowPublicPolicy, AllowRoleEdits: c.AllowRoleEdits,
		NodeProbe: p.nodeProbe, ScanSecrets: p.scanSecrets, ProbeNamespace: c.Evidence.Probes.Namespace,
		Settle: c.Settle, Soak: c.Soak, Window: c.Evidence.Window,
	}
	if len(p.files) == 0 {
		run.Live = &ticket.Live{Servers: found.Servers, Restarts: found.Restarts, AWS: found.AWSChanges}
	}
	return run
}

// sameRun is another command, with every flag that describes the planned run.
func (p *planCommand) sameRun(name string, args ...string) string {
	words := []string{program, name}
	for _, f := range p.typed {
		if !slices.Contains([]string{"filename", "out", "output", "detailed-exitcode"}, f.Name) && !slices.Contains(args, "--"+f.Name) {
			words = append(words, flagWords(f)...)
		}
	}
	return shell.Join(append(words, args...)...)
}

func (p *planCommand) footer(plan issuer.Plan) report.Footer {
	switch {
	case !plan.Checks.Open():
		return report.Footer{Summary: heldUp(plan.Checks), Next: p.remedies(plan.Checks)}
	case !plan.Changes:
		return report.Footer{Summary: "Nothing is left to do.", Next: []string{p.command("verify")}}
	case len(p.files) == 0:
		footer := report.Footer{Summary: "Nothing was changed.", Next: []string{p.sameRun("apply", "--owner", "kops", "--yes")}}
		if flags := p.recommended(plan); len(flags) > 0 {
			footer.Next = append([]string{p.again(flags...) + " # recommended"}, footer.Next...)
		}
		return footer
	}
	next := []string{"--name", plan.Cluster}
	if plan.Stage != issuer.Initial {
		next = append(next, "--from", plan.From)
	}
	return report.Footer{Summary: "Planned from the manifest alone. The live plan adds the preflight checks.", Next: []string{p.sameRun("plan", next...)}}
}

// recommended returns the flags that would make the run gentler, and that the user has not decided on.
func (p *planCommand) recommended(plan issuer.Plan) (flags []string) {
	if !p.config.Target.Audit && slices.ContainsFunc(plan.Checks, func(c issuer.Check) bool { return c.ID == check.AuditEnabled }) {
		flags = append(flags, "--enable-audit")
	}
	if given := p.cmd.Flags().Changed; !given("refresh") && !given("wait") && p.until == string(issuer.Drop) {
		flags = append(flags, "--refresh", "needed", "--wait", "3h")
	}
	return flags
}

var stageFiles = map[issuer.Stage]string{issuer.Trust: "1-trust.yaml", issuer.Switch: "2-switch.yaml", issuer.Drop: "3-drop.yaml"}

// write saves the manifest of each stage, and returns what to say about it.
func (p *planCommand) write(plan issuer.Plan, stages map[issuer.Stage]*manifest.Manifest) ([]string, error) {
	if plan.Checks.Blocked() {
		return []string{"No file was written, since the plan is blocked."}, nil
	}
	if err := os.MkdirAll(p.out, 0o755); err != nil {
		return nil, fmt.Errorf("--out: %w", err)
	}
	var notes []string
	for _, stage := range []issuer.Stage{issuer.Trust, issuer.Switch, issuer.Drop} {
		path := filepath.Join(p.out, stageFiles[stage])
		if stages[stage] == nil {
			if _, err := os.Stat(path); err == nil {
				notes = append(notes, fmt.Sprintf("%s is from an earlier plan and was left as it is. That stage is done: don't apply it again.", path))
			}
			continue
		}
		if err := atomicfile.Write(path, stages[stage].Source().Data); err != nil {
			return nil, fmt.Errorf("--out: %w", err)
		}
		notes = append(notes, "Wrote "+path+".")
	}
	if plan.Changes {
		notes = append(notes, "Apply them one at a time, each only after `issuer-migrate guard -f FILE` has passed against the live cluster.")
	}
	return notes, nil
}
