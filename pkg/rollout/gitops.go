package rollout

import (
	"context"
	"errors"
	"slices"

	"issuer-migrate/pkg/issuer"
)

// Step is the edit that takes a manifest one stage on, or back.
type Step struct {
	Stage issuer.Stage
	// Fields are the values to set. They are nil if the gate is closed or no stage is left.
	Fields *issuer.Fields
	// Groups are the instance groups that have yet to be rolled for the stage.
	Groups []string
	// AllGroups is true if a server's group is not known, as without kops. Groups
	// is then incomplete, and every group that runs an API server is to be rolled.
	AllGroups bool
	// KeepRoles is true if `kops update` must carry issuer.LifecycleOverride.
	KeepRoles bool
}

// Next works out the edit that takes a manifest to the next stage, or with back
// to the previous one, if the live gate passes. It writes no spec and runs no
// update. With Yes it keeps the record up to date.
func (m *Migrator) Next(ctx context.Context, file issuer.Cluster, back bool) (step Step, report Report, err error) {
	report, err = m.do(ctx, func(r *run) error {
		r.locate(ctx, &file)
		r.file = &file
		ctx, checks, err := r.beginWriting(ctx, kopsChecked)
		if err != nil {
			return err
		}
		if err := r.requireTarget(checks); err != nil {
			return err
		}
		stage, more := r.upcoming(), true
		low, high := r.fullSpan()
		if back {
			stage, more = r.oneBack(), high != issuer.Initial
		} else if low == issuer.Drop {
			more = false
		}
		step = Step{Stage: stage, KeepRoles: r.keepsRoles(stage)}
		step.Groups, step.AllGroups = r.groupsToRoll(r.record.Issuers(stage, file))
		fields := r.record.Fields(stage, file)
		if misplaced := r.checkFile(stage, back, more); len(misplaced) > 0 || !more {
			return r.require(stage, slices.Concat(checks, issuer.Checks{r.checkKnown()}, misplaced)...)
		}
		edited := file
		edited.Fields = fields
		r.locate(ctx, &edited)
		if !back {
			checks = append(checks, r.record.Validate(file)...)
		}
		if err := r.require(stage, distinct(append(checks, r.judge(ctx, stage, edited)...))...); err != nil {
			return err
		}
		if stage == issuer.Switch && !back && r.record.Store != nil {
			r.offerImport(ctx)
		}
		if step.Fields = &fields; !r.locked {
			return nil
		}
		// The stage before is done, and what the system pods do from here on counts against this one.
		r.spend(r.stage())
		if stage == issuer.Drop {
			if err := r.measureErrors(ctx, nil); err != nil {
				return err
			}
		}
		return r.takeBaseline(ctx)
	})
	if err != nil {
		step.Fields = nil
	}
	return step, report, err
}

func (r *run) groupsToRoll(wanted issuer.Issuers) (groups []string, all bool) {
	for _, s := range r.queue(wanted) {
		if s.Group == "" {
			all = true
		} else if !slices.Contains(groups, s.Group) {
			groups = append(groups, s.Group)
		}
	}
	return groups, all
}

// checkFile finds a manifest that is not where the cluster is, so that editing it would skip or undo a stage.
func (r *run) checkFile(stage issuer.Stage, back, more bool) issuer.Checks {
	const id = "stage.rolled"
	written, live := r.record.StageOf(r.file.Issuers()), r.stage()
	switch {
	case r.file.Fields.Issuer == "" && written == issuer.Drop && r.signs(r.record.From):
		return nil // a store that was added the plain way: the edit is the cure
	case back && written != stage && written != issuer.Mixed && !written.Before(stage), more && !back && written == stage.Previous():
		return nil
	case !more && written == live:
		return nil
	case written == stage:
		return issuer.Checks{issuer.Found(id, issuer.Fail, "the manifest is at %s already, and not every API server is", stage).
			WithRemedy("Apply it and roll each group that runs an API server, then run this again.")}
	}
	return issuer.Checks{issuer.Found(id, issuer.Fail, "the manifest is at %s, but the cluster is at %s", written, live).
		WithRemedy("Use the manifest that was last applied. `issuer-migrate status` shows what the servers have.")}
}

// Guard judges applying a manifest to the live cluster. A change that leaves the issuers alone passes.
func (m *Migrator) Guard(ctx context.Context, file issuer.Cluster) (Report, error) {
	if m.config.Yes {
		return Report{}, errors.New("a guard changes nothing, and takes no Yes")
	}
	return m.do(ctx, func(r *run) error {
		r.locate(ctx, &file)
		r.file = &file
		checks, err := r.begin(ctx, kopsChecked)
		if err != nil {
			return err
		}
		// The change says what the migration is, so one that can't be worked out from elsewhere is no obstacle.
		checks = slices.DeleteFunc(checks, func(c issuer.Check) bool { return c.ID == "issuer.ambiguous" || c.ID == "discovery.region" })
		r.aimAt(ctx, file)
		if err := r.track(ctx); err != nil {
			return err
		}
		stage := r.record.StageOf(file.Issuers())
		return r.require(stage, distinct(append(checks, r.judge(ctx, stage, file)...))...)
	})
}

// aimAt takes the migration from a change of signer that the record doesn't cover.
func (r *run) aimAt(ctx context.Context, next issuer.Cluster) {
	signer := next.Issuers().Signer()
	i := slices.IndexFunc(r.known(), func(s issuer.Server) bool { return s.Issuers.Signer() != signer })
	if i < 0 {
		return
	}
	current := r.known()[i].Issuers.Signer()
	if pair := (issuer.Issuers{r.record.From, r.record.To}); pair.Accepts(signer) && pair.Accepts(current) {
		return
	}
	target := issuer.Target{From: current, To: signer}
	if next.Fields.Discovery != nil {
		target.Store = next.Fields.Discovery.Store
	}
	// What can't be resolved is judged as a plain rename; Guard's own checks refuse the rest.
	m, _, _ := r.workOut(ctx, target)
	m.From, m.To = current, signer
	r.record = issuer.NewRecord(next.Name, m)
}

// judge is the live gate for applying a manifest, whoever wrote it.
func (r *run) judge(ctx context.Context, stage issuer.Stage, next issuer.Cluster) issuer.Checks {
	list := next.Issuers()
	state := r.running()
	if r.spec != nil {
		state.Bootable = r.state().Bootable[:1] // the spec is what is being replaced
	}
	checks, retired := issuer.Guard(state, r.base(next), next)
	checks = append(checks, r.checkKnown())
	if stage == issuer.Switch || stage == issuer.Trust && r.signs(r.record.To) {
		checks = append(slices.DeleteFunc(checks, func(c issuer.Check) bool { return c.ID == "roles.lifecycle" }), r.checkLifecycle()...)
	}
	if len(r.queue(list)) == 0 || r.lift(stage, checks).Blocked() {
		return checks
	}
	checks = append(checks, slices.DeleteFunc(r.checkServers(), func(c issuer.Check) bool { return c.ID == "kubernetes.upgrade" })...)
	moves := slices.ContainsFunc(r.known(), func(s issuer.Server) bool { return s.Issuers.Signer() != list.Signer() })
	// What is failing must not hold up its own cure: a step that only makes servers accept more.
	if !r.needsRepair(stage) || len(retired) > 0 {
		checks = append(checks, r.checkAuthentication(ctx, stage)...)
	} else if !moves || list.Signer() != r.record.To {
		if low, _ := r.span(state.Running...); !moves || low.Before(issuer.Switch) {
			return checks
		}
	}
	switch {
	case moves && list.Signer() == r.record.To:
		checks = append(checks, r.checkGate(ctx, issuer.Switch)...)
	case moves:
		checks = append(checks, r.checkDependents(ctx)...)
	case stage == issuer.Trust && r.record.To != "":
		checks = append(checks, r.checkSite(ctx)...)
	}
	if len(retired) > 0 {
		checks = slices.Concat(checks, r.checkRetry(), r.checkSandboxes(ctx))
		if stage == issuer.Drop {
			checks = append(checks, r.prove(ctx)...)
		}
	}
	for _, name := range retired {
		checks = append(checks, r.checkRetired(ctx, name)...)
	}
	return checks
}

func (r *run) checkRetired(ctx context.Context, name string) issuer.Checks {
	if name != r.record.From && name != r.record.To {
		return issuer.Checks{issuer.Found("holders.unproven", issuer.Unknown, "the change removes %s, and no record says since when it has not signed", name).
			WithRemedy("Record it with `issuer-migrate verify --yes --from %s --to SIGNER`, then run this again.", name)}
	}
	return r.checkGone(ctx, name)
}

// base is the manifest that the cluster runs: the applied spec, as far as it can be had.
func (r *run) base(next issuer.Cluster) issuer.Cluster {
	base := next
	if r.spec != nil {
		base = r.applied
	} else if known := r.known(); len(known) > 0 {
		base.Fields = issuer.Fields{Issuer: known[0].Issuers.Signer(), Additional: known[0].Issuers[1:]}
		if base.Fields.Issuer == next.Issuers().Signer() {
			base.Fields.Discovery = next.Fields.Discovery
		}
	}
	if known := r.known(); len(known) > 0 && len(known[0].Audiences) > 0 {
		base.APIAudiences = known[0].Audiences
	}
	return base
}
