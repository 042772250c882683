package rollout

import (
	"cmp"
	"context"
	"slices"

	"issuer-migrate/pkg/issuer"
)

// ApplyOptions are the options of Apply.
type ApplyOptions struct {
	// Until is the last stage to reach. It defaults to Drop.
	Until   issuer.Stage
	Refresh Refresh
}

// Apply runs the stages that are left. Without Yes it runs the preflight and says what it would do.
func (m *Migrator) Apply(ctx context.Context, o ApplyOptions) (Report, error) {
	o.Until = cmp.Or(o.Until, issuer.Drop)
	return m.do(ctx, func(r *run) error {
		idle := func() bool { low, _ := r.fullSpan(); return low == issuer.Drop && !r.unfinished() }
		ctx, checks, err := r.beginChanging(ctx, idle)
		if err != nil {
			return err
		}
		if !r.restoring() {
			r.record.RollbackTo = ""
		}
		stage, more := r.ahead(ctx, o.Until)
		if !more {
			return r.rest(ctx, checks)
		}
		checks = slices.Concat(checks, issuer.Checks{r.checkOwner()}, r.preflight(ctx, stage, true))
		if o.Until == issuer.Switch {
			checks = append(checks, r.checkLifecycle()...)
		}
		if !r.locked {
			r.foresee(stage, o.Until, issuer.Stage.Next)
		}
		if err := r.require(stage, checks...); err != nil || !r.locked {
			return err
		}
		r.record.Owner = "kops"
		err = r.walk(ctx, func() (issuer.Stage, bool) { return r.ahead(ctx, o.Until) }, func(stage issuer.Stage) error { return r.advance(ctx, stage, o) })
		r.leave(ctx, err)
		return err
	})
}

// upcoming is the stage after the earliest one that the cluster shows.
func (r *run) upcoming() issuer.Stage {
	low, _ := r.fullSpan()
	if low == issuer.Mixed {
		return issuer.Trust
	}
	return low.Next()
}

// ahead chooses the next stage of a migration that is to end at until.
func (r *run) ahead(ctx context.Context, until issuer.Stage) (issuer.Stage, bool) {
	low, high := r.fullSpan()
	stage := r.upcoming()
	switch {
	case r.restoring():
		return issuer.Switch, true
	case low == issuer.Drop && r.record.Repair && r.inspect.Health(ctx).Blocked():
		// The last server that accepted OLD was replaced from outside, just as a repair began.
		stage = issuer.Switch
	case low == issuer.Drop:
		return issuer.Drop, r.unfinished() && until == issuer.Drop
	case low == issuer.Switch && high == issuer.Drop && r.record.Canary == nil:
		// A drop that no gate of ours has let through is undone first.
		stage = issuer.Switch
	case low == high && low != issuer.Initial && low != issuer.Mixed && r.unapplied(ctx, low):
		stage = low
	}
	return stage, !until.Before(stage)
}

// advance takes the cluster through the gate of a stage and into it.
func (r *run) advance(ctx context.Context, stage issuer.Stage, o ApplyOptions) error {
	if err := r.gate(ctx, stage, o); err != nil {
		return err
	}
	if err := r.converge(ctx, stage); err != nil {
		return err
	}
	if r.restoring() {
		r.record.RollbackTo = ""
		r.note(issuer.Drop, r.checkRetry())
		return errHalt
	}
	if stage == o.Until {
		if stage == issuer.Switch {
			// The sooner the switch time is recorded, the fewer pods predate it.
			if err := r.awaitSettled(ctx, stage); err != nil {
				return err
			}
		}
		checks := r.checkAuthentication(ctx, stage)
		if stage != issuer.Trust {
			// Also proven after the update, but a run that stopped there resumes past that.
			checks = append(checks, r.prove(ctx)...)
		}
		if stage == issuer.Drop {
			checks = append(checks, r.checkSandboxes(ctx)...)
		}
		if err := r.require(stage, checks...); err != nil {
			return err
		}
		r.record.Canary = nil
		r.changed("finish the stage %s", stage)
	}
	r.spend(stage)
	return r.save(ctx)
}
