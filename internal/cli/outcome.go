package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"issuer-migrate/internal/check"
	"issuer-migrate/internal/report"
	"issuer-migrate/internal/text/ticket"
	"issuer-migrate/pkg/issuer"
	"issuer-migrate/pkg/rollout"
)

// exitFor maps an outcome to the exit code. pending is true if --detailed-exitcode has changes to report.
func exitFor(outcome rollout.Outcome, pending bool) error {
	switch {
	case outcome == rollout.Blocked:
		return exit(exitBlocked)
	case outcome == rollout.Waiting:
		return exit(exitWaiting)
	case outcome != rollout.Done:
		return fmt.Errorf("the run ended with the outcome %q; please report this", outcome)
	case pending:
		return exit(exitPending)
	}
	return nil
}

// finish prints a report of checks. c is what to say if the run is done.
func (in *invocation) finish(r rollout.Report, c report.Conclusion, pending bool) error {
	c = in.conclude(r, c)
	var forecast *ticket.Forecast
	if f := r.Forecast; f != nil {
		forecast = new(in.plannedRun(r).Forecast(f.Stages))
		if r.Outcome == rollout.Blocked {
			c.Summary = "Nothing was changed. A run with --yes would be blocked by " + blockers(r.Checks) + "."
		}
		if r.Outcome != rollout.Waiting {
			in.wayThrough(&c, r, in.cmd.Name())
		}
	}
	var err error
	if forecast != nil && in.wantsTicket() {
		plan := issuer.Plan{Cluster: r.Forecast.Cluster.Name, Stage: r.Stage, Checks: r.Checks}
		plan, k := in.plannedRun(r).WriteRotation(plan, r.Forecast.Stages)
		err = in.printer.Plan(plan, k, c)
	} else {
		err = in.printer.Checks(in.cmd.Name(), r.Stage, r.Checks, forecast, c)
	}
	return cmp.Or(err, exitFor(r.Outcome, pending && in.detailed))
}

// wantsTicket reports whether a dry run is printed as a change ticket. A migration has plan for that.
func (in *invocation) wantsTicket() bool {
	p := in.printer
	return in.cmd.Name() == rotateKey && (p.Format == report.Markdown || p.Format == report.Text && p.Verbose)
}

// dryRun prints the report of a command that would have changed something.
func (in *invocation) dryRun(r rollout.Report, notes ...string) error {
	return in.finish(r, report.Conclusion{
		Summary: "Nothing was changed, and nothing blocks a run with --yes.", Notes: notes,
		Blocks: report.Lines("With --yes", r.Changes), Next: []string{in.again("--yes")},
	}, true)
}

// conclude completes c from the report. For a run that is not done, it says why and what to run next.
func (in *invocation) conclude(r rollout.Report, c report.Conclusion) report.Conclusion {
	c.Searched = r.Searched
	for _, s := range r.Snippets {
		c.Blocks = append(c.Blocks, report.Block(s))
	}
	if r.Outcome == rollout.Done {
		return c
	}
	next, needsPerson := in.cures(r.Checks, time.Now())
	c.Next = next
	switch until, _ := r.Checks.Waiting(); {
	case r.Outcome == rollout.Blocked && needsPerson:
		c.Summary = "Blocked by " + blockers(r.Checks) + ". This needs a person."
	case r.Outcome == rollout.Blocked:
		c.Summary = "Blocked by " + blockers(r.Checks) + "."
	case awaitsOwner(r.Checks):
		c.Summary = "Waiting for a step in your Git or Terraform pipeline: nothing is wrong."
	case until.IsZero():
		c.Summary = "Waiting: nothing is wrong."
	default:
		c.Summary = "Waiting: nothing is wrong. Come back at " + until.UTC().Format(time.RFC3339) + "."
	}
	return c
}

// awaitsOwner reports whether whoever owns the spec must act, which no length of time replaces.
func awaitsOwner(checks issuer.Checks) bool {
	return slices.ContainsFunc(checks, func(c issuer.Check) bool { return c.ID == check.SpecDue && c.Result == issuer.Waiting })
}

func blockers(checks issuer.Checks) string {
	var ids []string
	for _, c := range checks {
		if c.Blocks() && !slices.Contains(ids, c.ID) {
			ids = append(ids, c.ID)
		}
	}
	return strings.Join(ids, ", ")
}

// describe names a stage's issuers, or keys, in a sentence.
func describe(stage issuer.Stage, m issuer.Migration) string {
	forGood := " The cluster can stay like this for good."
	if m.Rotation != nil {
		forGood = " Whoever has the old key can still make tokens."
	}
	switch stage {
	case issuer.Initial:
		return fmt.Sprintf("Every API server signs with %s, and accepts no new %s.", m.From, m.Noun())
	case issuer.Trust:
		return fmt.Sprintf("Every API server signs with %s, and accepts %s too.", m.From, m.To)
	case issuer.Switch:
		return fmt.Sprintf("Every API server signs with %s, and still accepts %s.", m.To, m.From) + forGood
	case issuer.Drop:
		return fmt.Sprintf("Every API server signs with %s, and accepts no old %s.", m.To, m.Noun())
	}
	return "The API servers are not all at one stage."
}

// plannedRun describes the run that has this command's flags, from the report's forecast.
func (in *invocation) plannedRun(r rollout.Report) ticket.Run {
	c, f := in.config, r.Forecast
	run := ticket.Run{
		Migration: r.Migration, Until: issuer.Stage(in.until), Refresh: in.refresh, Cluster: f.Cluster, LogsClear: f.LogsClear,
		CreateBucket: c.CreateBucket, CreateCDN: in.createCDN, AllowPublicPolicy: c.AllowPublicPolicy, AllowRoleEdits: c.AllowRoleEdits,
		NodeProbe: c.Search.NodeProbe, ScanSecrets: c.Search.ScanSecrets, ProbeNamespace: c.Search.Probes.Namespace,
		Settle: c.Settle, Soak: c.Soak, Window: c.Search.Window, Wait: c.Wait,
		LeadTime: f.LeadTime, Terraform: f.Owner == rollout.OwnerTerraform,
	}
	if len(in.files) > 0 {
		return run
	}
	run.Live = &ticket.Live{Servers: f.Servers, RestartTime: f.RestartTime, NoOldTokens: f.NoOldTokens, AWS: f.AWSChanges}
	for _, task := range f.Work {
		run.Live.Work = append(run.Live.Work, ticket.Task(task))
	}
	if f.Restarts != nil {
		run.Live.Restarts = make([]ticket.Restart, len(f.Restarts))
	}
	for i, restart := range f.Restarts {
		run.Live.Restarts[i] = ticket.Restart(restart)
	}
	return run
}
