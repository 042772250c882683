package rollout

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"issuer-migrate/internal/kops"
	"issuer-migrate/pkg/issuer"
)

// converge brings the spec, the applied spec and every server to a stage whose gate has opened.
func (r *run) converge(ctx context.Context, stage issuer.Stage) error {
	if err := r.requireTime(stage); err != nil {
		return err
	}
	r.record.Repair = r.needsRepair(stage)
	if i := slices.IndexFunc(r.servers, func(s issuer.Server) bool { return s.Cordoned }); i >= 0 && !r.record.Repair && !slices.ContainsFunc(r.servers, r.halfReplaced) {
		// Someone else's roll was cut short, or ours and the record is lost.
		r.record.Replacing = r.servers[i].ID
	}
	fields := r.record.Fields(stage, r.spec.Cluster)
	if !fields.Equal(r.spec.Cluster.Fields) && !r.record.Repair {
		if err := r.takeBaseline(ctx); err != nil {
			return err
		}
	}
	if err := r.save(ctx); err != nil {
		return err
	}
	r.records.event(ctx, false, "StageStarted", fmt.Sprintf("Stage %s: API servers are to get the issuers %s", stage, r.record.Issuers(stage, r.spec.Cluster)))
	if err := r.applyFields(ctx, stage, fields); err != nil {
		return err
	}
	if err := r.rollServers(ctx, stage); err != nil {
		return err
	}
	r.records.event(ctx, false, "StageCompleted", fmt.Sprintf("Stage %s: every API server has the issuers %s", stage, r.record.Issuers(stage, r.spec.Cluster)))
	r.record.Repair, r.record.Replacing = false, ""
	return r.save(ctx)
}

// needsRepair reports whether tokens are being rejected, or may be, until the
// stage is reached. kOps' validation would then block the cure.
func (r *run) needsRepair(stage issuer.Stage) bool {
	running := r.running()
	_, high := r.span(running.Running...)
	return stage != issuer.Drop && (r.record.Repair || high == issuer.Drop || len(running.Violations()) > 0)
}

func (r *run) takeBaseline(ctx context.Context) error {
	return r.retry(ctx, "take the system pods' baseline", func() error {
		baseline, err := r.inspect.Baseline(ctx, r.config.Evidence.SystemNamespaces)
		if err == nil {
			r.record.Baseline = &baseline
		}
		return err
	})
}

// spend ends the waivers of a stage that is done.
func (r *run) spend(stage issuer.Stage) {
	for i, w := range r.record.Waivers {
		if w.Stage == stage {
			r.record.Waivers[i].Spent = true
		}
	}
}

// applyFields writes the fields and runs `kops update`, as far as that hasn't happened.
func (r *run) applyFields(ctx context.Context, stage issuer.Stage, fields issuer.Fields) error {
	pending := r.checkPending(ctx)
	// Restoring OLD is urgent, but not worth the user's own roles or security groups.
	if r.restoring() && len(r.pending.Overrides()) == 0 {
		pending = soften(issuer.Checks{pending})[0]
	}
	if err := r.require(stage, pending); err != nil {
		return err
	}
	wanted := r.record.Issuers(stage, r.spec.Cluster)
	edit := !fields.Equal(r.spec.Cluster.Fields)
	if !edit && len(r.pending.Issuer) == 0 && r.applied.Issuers().Equivalent(wanted) {
		return nil
	}
	// The last word before the point of no return: the safety rule, on a fresh look.
	if err := r.awaitSettled(ctx, stage); err != nil {
		return err
	}
	if err := r.requireSafeStep(stage, wanted); err != nil {
		return err
	}
	st := r.record.SwitchTime
	vouched := st != nil && st.Stamp != "" && st.Issuer != wanted.Signer()

	if err := r.write(ctx, stage, fields, edit); err != nil {
		return err
	}
	r.say("running kops update")
	if err := r.retry(ctx, "apply the spec", func() error { return r.kops.Update(ctx, r.keepsRoles(stage)) }); err != nil {
		return err
	}
	r.changed("run kops update for the stage %s", stage)
	r.pending, r.pendingRevision, r.pendingAt = kops.Pending{}, r.spec.Revision, r.clock.now()
	if err := r.retry(ctx, "read the applied spec", func() (err error) { r.applied, err = r.kops.Applied(ctx); return err }); err != nil {
		return err
	}
	if got := r.applied.Issuers(); !got.Equivalent(wanted) {
		return r.require(stage, issuer.Found("spec.applied", issuer.Fail, "after `kops update` new instances would get the issuers %s, not %s", got, wanted).
			WithRemedy("No instance was replaced. Look at `kops get cluster --full`: someone may have edited the spec, or this kops drops a field."))
	}
	if vouched {
		// The only change since the stamp was taken is ours, and made nothing a signer.
		st.Stamp = r.stampNow(ctx)
	}
	if err := r.track(ctx); err != nil {
		return err
	}
	if stage.Before(issuer.Switch) || r.record.Repair {
		return nil
	}
	// kOps has just taken over the documents and the provider.
	return r.require(stage, r.prove(ctx)...)
}

// requireSafeStep halts unless the step adds no violation and retires only what has been proven gone.
func (r *run) requireSafeStep(stage issuer.Stage, wanted issuer.Issuers) error {
	check, retired := r.checkStep(wanted)
	for _, name := range retired {
		switch {
		case name != r.record.From && name != r.record.To:
			return r.require(stage, check, issuer.Found("spec.issuers", issuer.Fail, "a server accepts %s, which the spec doesn't list, so replacing it would drop that issuer unproven", name).
				WithRemedy("Put it back into additionalServiceAccountIssuers, or finish removing it first."))
		case r.switchTime(name) == nil || r.proven != r.proofOf(name):
			return errLookAgain
		}
	}
	return r.require(stage, check)
}

// errLookAgain says that the cluster has changed under a stage, and that the next step must be chosen anew.
var errLookAgain = errors.New("the cluster has changed")

func (r *run) write(ctx context.Context, stage issuer.Stage, fields issuer.Fields, edit bool) error {
	if !edit {
		return r.requireSameSpec(ctx, stage)
	}
	r.say("setting the issuers to %s", r.nick(r.record.Issuers(stage, r.spec.Cluster)...))
	err := r.retry(ctx, "write the spec", func() error {
		written, err := r.kops.Write(ctx, *r.spec, fields)
		if err == nil {
			r.locate(ctx, &written.Cluster)
			r.spec = &written
		}
		return err
	})
	if errors.Is(err, kops.ErrChanged) {
		return r.require(stage, specChanged())
	}
	if err == nil {
		r.changed("set the spec to the stage %s", stage)
	}
	return err
}

// requireSameSpec halts if the spec is no longer the one that was checked.
func (r *run) requireSameSpec(ctx context.Context, stage issuer.Stage) error {
	var now kops.Spec
	if err := r.retry(ctx, "read the cluster's spec", func() (err error) { now, err = r.kops.Spec(ctx); return err }); err != nil {
		return err
	}
	if now.Revision != r.spec.Revision {
		return r.require(stage, specChanged())
	}
	return nil
}

func specChanged() issuer.Check {
	return issuer.Found("spec.changed", issuer.Fail, "someone else edited the spec while this was running; their edit was left as it is").
		WithRemedy("Find out who, and see what is pending with `kops update cluster`. Then run the same command again. If a pipeline did it, migrate from Git instead: docs/gitops.md.")
}
