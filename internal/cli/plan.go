package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"issuer-migrate/internal/atomicfile"
	"issuer-migrate/internal/english"
	"issuer-migrate/internal/manifest"
	"issuer-migrate/internal/report"
	"issuer-migrate/pkg/issuer"
	"issuer-migrate/pkg/oidc"
	"issuer-migrate/pkg/rollout"
)

func newPlan(in *invocation) *cobra.Command {
	var out string
	cmd := &cobra.Command{
		Use:   "plan",
		Short: "Write the change ticket: the stages that are left, and their cost",
		Long: `Write the change ticket for a run of apply with the same flags. Its summary has
your work, what is replaced and restarted, the time, and the command to run.
Its details are each stage's flags and diff, the way back, every change in AWS
and what security will ask: they follow with -f, --verbose or -o markdown.

With -f it works offline, with no credentials and no network. Without, it reads
the live cluster, Secrets included, and runs the preflight. It starts no pod.`,
		Example: `  # From the live cluster, for the ticket
  issuer-migrate plan --discovery-store s3://my-oidc/prod -o markdown

  # From a manifest
  issuer-migrate plan -f cluster.yaml --discovery-store s3://my-oidc/prod`,
		Annotations: chosen("discovery-store to until wait refresh exclude create-bucket name"),
		RunE:        func(*cobra.Command, []string) error { return in.plan(out) },
	}
	in.addFiles(cmd.Flags(), "plan offline from this `file`, folder or - for stdin; repeatable")
	cmd.Flags().StringVar(&out, "out", "", "write 1-trust.yaml, 2-switch.yaml and 3-drop.yaml into this `folder`")
	in.addApplying(cmd)
	return cmd
}

func (in *invocation) plan(out string) error {
	if err := in.requireRole(); err != nil {
		return err
	}
	r, err := in.forecast()
	if err != nil {
		return err
	}
	if r.Forecast == nil { // it was stopped before it could look
		r.Forecast = &rollout.Forecast{Plan: issuer.Plan{Cluster: in.config.Kops.Name, From: r.Migration.From, To: r.Migration.To, Checks: r.Checks}}
	}
	plan, k := in.plannedRun(r).Write(r.Forecast.Plan)
	if out != "" && plan.To == oidc.PendingIssuer {
		return errors.New("--out needs the distribution's URL: make it first with `issuer-migrate publish --create-cdn --yes`, and offline give that URL with --to")
	}
	current, stages := r.Forecast.Manifest, map[issuer.Stage]*manifest.Manifest{}
	for i, step := range plan.Steps {
		next, err := current.With(step.Fields)
		if err != nil {
			return err
		}
		plan.Steps[i].Diff, stages[step.Name], current = manifest.Diff(current, next), next, next
	}
	c := in.planned(r, plan)
	if out != "" && r.Outcome == rollout.Blocked {
		c.Notes = append(c.Notes, "No file was written, since the plan is blocked.")
	} else if out != "" {
		notes, err := writeStages(out, stages)
		if c.Notes = append(c.Notes, notes...); err != nil {
			return fmt.Errorf("--out: %w", err)
		}
	}
	if err := in.printer.Plan(plan, k, c); err != nil {
		return err
	}
	return exitFor(r.Outcome, in.detailed && plan.Changes)
}

func (in *invocation) forecast() (rollout.Report, error) {
	until := issuer.Stage(in.until)
	if len(in.files) == 0 {
		return in.live(func(ctx context.Context, e *rollout.Engine) (rollout.Report, error) {
			return e.Plan(ctx, until, rollout.Refresh(in.refresh))
		})
	}
	m, err := in.readManifest(in.files, in.config.Kops.Name)
	if err != nil {
		return rollout.Report{}, err
	}
	return rollout.PlanOffline(in.config, m, until)
}

func (in *invocation) planned(r rollout.Report, plan issuer.Plan) report.Conclusion {
	left := english.Plural(len(plan.Steps), "stage") + " to go"
	switch {
	case !plan.Changes:
		return in.conclude(r, report.Conclusion{Summary: "Nothing is left to do.", Next: []string{in.command("verify")}})
	case len(in.files) > 0:
		flags := []string{"--name", plan.Cluster}
		if plan.Stage != issuer.Initial {
			flags = append(flags, "--from", plan.From)
		}
		return in.conclude(r, report.Conclusion{
			Summary: left + ", going by the manifest alone. The live plan adds the preflight checks and your work.",
			Next:    []string{in.sameRun("plan", flags...)},
		})
	}
	c := in.conclude(r, report.Conclusion{Summary: left + ". Nothing was changed."})
	if r.Outcome == rollout.Done || r.Outcome == rollout.Blocked && r.Forecast.Until != "" {
		in.wayThrough(&c, r, "apply")
	}
	return c
}

var stageFiles = map[issuer.Stage]string{issuer.Trust: "1-trust.yaml", issuer.Switch: "2-switch.yaml", issuer.Drop: "3-drop.yaml"}

// writeStages saves the manifest of each stage, and returns what to say about it.
func writeStages(dir string, stages map[issuer.Stage]*manifest.Manifest) (notes []string, err error) {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, err
	}
	for _, stage := range []issuer.Stage{issuer.Trust, issuer.Switch, issuer.Drop} {
		path := filepath.Join(dir, stageFiles[stage])
		if stages[stage] == nil {
			if _, err := os.Stat(path); err == nil {
				notes = append(notes, path+" is from an earlier plan and was left as it is. It is no stage of this one: don't apply it.")
			}
			continue
		}
		if err := atomicfile.Write(path, stages[stage].Source().Data); err != nil {
			return nil, err
		}
		notes = append(notes, "Wrote "+path+".")
	}
	if len(stages) > 0 {
		notes = append(notes, "Apply them one at a time, each only after `issuer-migrate guard -f FILE` has passed against the live cluster.")
	}
	return notes, nil
}
