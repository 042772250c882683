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
	"issuer-migrate/pkg/issuer"
	"issuer-migrate/pkg/oidc"
	"issuer-migrate/pkg/rollout"
)

type planCommand struct {
	*invocation
	*settings
	files    []string
	out      string
	detailed bool
}

func newPlan(in *invocation) *cobra.Command {
	p := &planCommand{invocation: in, settings: newSettings()}
	cmd := &cobra.Command{
		Use:   "plan",
		Short: "Show the stages that are left, their flags and their diffs",
		Long: `Show the stages that are left: the API server's flags, the change to the
manifest, the AWS objects, what is restarted, the waits, and the checks.

With -f it works offline, with no credentials and no network. Without, it reads
the live cluster and runs the preflight checks. It starts no pod.`,
		Example: `  # From a manifest
  issuer-migrate plan -f cluster.yaml --discovery-store s3://my-oidc/prod

  # From the live cluster, writing a manifest for each stage
  issuer-migrate plan --discovery-store s3://my-oidc/prod --out stages`,
		RunE: func(*cobra.Command, []string) error { return p.run() },
	}
	f := cmd.Flags()
	addFiles(cmd, &p.files, "plan offline from this `file`, folder or - for stdin; repeatable")
	p.addTarget(f)
	p.addEnableAudit(f)
	f.StringVar(&p.out, "out", "", "write 1-trust.yaml, 2-switch.yaml and 3-drop.yaml into this `folder`")
	f.BoolVar(&p.detailed, "detailed-exitcode", false, "exit 2 if any stage is left")
	p.addWaive(f)
	p.addAWS(f)
	p.addCluster(f)
	return cmd
}

func (p *planCommand) run() error {
	load := p.fromCluster
	if len(p.files) > 0 {
		load = p.fromFiles
	}
	plan, current, err := load()
	if err != nil {
		return err
	}
	if p.config.CreateCDN {
		addCDN(&plan)
	}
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
	if err := p.printer.Plan(plan, footer); err != nil {
		return err
	}
	return outcome(plan.Checks, p.detailed && plan.Changes)
}

func (p *planCommand) fromFiles() (issuer.Plan, *manifest.Manifest, error) {
	if err := p.parse(); err != nil {
		return issuer.Plan{}, nil, err
	}
	m, err := readManifest(p.cmd, p.files, p.config.Kops.Name)
	if err != nil {
		return issuer.Plan{}, nil, err
	}
	if target := &p.config.Target; p.config.CreateCDN && target.Store == "" {
		return issuer.Plan{}, nil, errors.New("a distribution needs a store to serve: give --discovery-store s3://BUCKET/PREFIX")
	} else if p.config.CreateCDN {
		target.To = cmp.Or(target.To, oidc.PendingIssuer)
	}
	plan, err := issuer.PlanOffline(p.offlineCluster(m), p.config.Target)
	if store, invalid := issuer.ParseStore(p.config.Target.Store); p.config.CreateCDN && invalid == nil {
		store.Region = cmp.Or(p.config.Target.BucketRegion, m.Cluster().Region)
		plan.Checks = append(plan.Checks, oidc.CDN{Certificate: p.config.CDNCertificate}.Validate(store, plan.To)...)
	}
	plan.Checks = plan.Checks.Waive(p.config.Waivers)
	return plan, m, err
}

func (p *planCommand) fromCluster() (plan issuer.Plan, m *manifest.Manifest, err error) {
	err = p.live(p.cmd, func(ctx context.Context, migrator *rollout.Migrator) (err error) {
		var spec []byte
		if plan, spec, err = migrator.Plan(ctx); err == nil {
			m, err = manifest.Parse([]manifest.Source{{Name: plan.Cluster + ".yaml", Data: spec}}, plan.Cluster)
		}
		return err
	})
	return plan, m, err
}

// addCDN lists what --create-cdn makes, ahead of the provider, which comes last.
func addCDN(plan *issuer.Plan) {
	if len(plan.AWS) == 0 {
		return
	}
	plan.AWS = slices.Insert(plan.AWS, len(plan.AWS)-1,
		issuer.Object{Kind: "CloudFront distribution", Name: plan.To, Detail: "origin access control, HTTPS only, no caching; deploying can take half an hour"},
		issuer.Object{Kind: "S3 bucket policy", Name: "the store's bucket", Detail: "read on these two objects, for that distribution only"})
}

func (p *planCommand) footer(plan issuer.Plan) report.Footer {
	switch {
	case !plan.Checks.Open():
		return report.Footer{Summary: heldUp(plan.Checks), Next: p.remedies(plan.Checks)}
	case !plan.Changes:
		return report.Footer{Summary: "Nothing is left to do.", Next: []string{p.command("verify")}}
	case len(p.files) == 0:
		apply := []string{"--owner", "kops", "--refresh", "needed", "--wait", "3h", "--yes"}
		if !p.config.Target.Audit && slices.ContainsFunc(plan.Checks, func(c issuer.Check) bool { return c.ID == check.AuditEnabled }) {
			return report.Footer{Summary: "Nothing was changed.", Next: []string{p.again("--enable-audit") + " # recommended", p.command("apply", apply...)}}
		}
		return report.Footer{Summary: "Nothing was changed.", Next: []string{p.command("apply", apply...)}}
	}
	next := []string{"--name", plan.Cluster}
	if plan.Stage != issuer.Initial {
		next = append(next, "--from", plan.From)
	}
	return report.Footer{Summary: "Planned from the manifest alone. The live plan adds the preflight checks.", Next: []string{p.command("plan", next...)}}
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
