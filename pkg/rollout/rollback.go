package rollout

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"issuer-migrate/pkg/issuer"
)

// RollbackOptions are the options of Rollback.
type RollbackOptions struct {
	// To is the stage to go back to. It defaults to the one before the furthest that any server has reached.
	To      issuer.Stage
	Refresh Refresh
}

// Rollback walks the stages upwards, under the same safety rule. It leaves in AWS what was published.
func (m *Migrator) Rollback(ctx context.Context, o RollbackOptions) (Report, error) {
	return m.do(ctx, func(r *run) error {
		idle := func() bool {
			_, high := r.fullSpan()
			return r.record.From == r.record.To || high == issuer.Initial && r.record.RollbackTo == "" && !r.unfinished()
		}
		ctx, checks, err := r.beginChanging(ctx, idle)
		if err != nil {
			return err
		}
		if r.record.From == r.record.To {
			return errors.New("no earlier issuer is on record: give --from with the issuer to go back to, which for most clusters is https://api.internal.NAME")
		}
		to := cmp.Or(o.To, r.record.RollbackTo, r.oneBack())
		if _, high := r.span(r.running().Running...); high != issuer.Mixed && high.Before(to) {
			return fmt.Errorf("no server is past %s, so %s is not a step back: use `issuer-migrate apply --until %s`", high, to, to)
		}
		stage, more := r.behind(ctx, to)
		if !more {
			r.record.RollbackTo = ""
			return r.rest(ctx, checks)
		}
		checks = slices.Concat(checks, issuer.Checks{r.checkOwner()}, r.preflight(ctx, stage, false))
		if !r.locked {
			r.foresee(stage, to, issuer.Stage.Previous)
			if to.Before(issuer.Switch) && r.signs(r.record.To) {
				checks = append(checks, r.checkDependents(ctx)...)
			}
		}
		if err := r.require(stage, checks...); err != nil || !r.locked {
			return err
		}
		r.record.Owner, r.record.RollbackTo, r.record.Canary = "kops", to, nil
		err = r.walk(ctx, func() (issuer.Stage, bool) { return r.behind(ctx, to) }, func(stage issuer.Stage) error { return r.retreat(ctx, stage, o.Refresh) })
		if err == nil {
			r.record.RollbackTo = ""
			err = r.require(to, r.checkAuthentication(ctx, to)...)
		}
		r.leave(ctx, err)
		return err
	})
}

// oneBack is the default end of a rollback. A stage that no server has yet is
// simply taken back. Where some servers still sign with OLD, switch would be a step forward.
func (r *run) oneBack() issuer.Stage {
	low, high := r.span(r.running().Running...)
	_, furthest := r.fullSpan()
	switch {
	case high.Before(furthest):
		return high
	case low.Before(issuer.Switch) && high == issuer.Drop:
		return issuer.Trust
	}
	return high.Previous()
}

// behind chooses the next stage of a rollback that is to end at to.
func (r *run) behind(ctx context.Context, to issuer.Stage) (issuer.Stage, bool) {
	low, high := r.span(r.running().Running...)
	lowest, furthest := r.fullSpan()
	switch {
	case high.Before(furthest):
		// The spec is ahead of every server: it is taken back to them first.
		return high, true
	case lowest == furthest && high != issuer.Drop && r.unapplied(ctx, high):
		return high, true
	case !to.Before(high):
		return to, lowest != furthest
	case low.Before(issuer.Switch) && high == issuer.Drop:
		return issuer.Trust, true
	}
	return high.Previous(), true
}

// retreat takes the cluster through the gate of an earlier stage and into it.
func (r *run) retreat(ctx context.Context, stage issuer.Stage, which Refresh) error {
	var err error
	switch {
	case stage.Before(issuer.Switch) && r.signs(r.record.To):
		err = r.require(stage, r.checkDependents(ctx)...)
	case stage == issuer.Initial && r.accepted().Accepts(r.record.To):
		if err = r.clearOut(ctx, stage, r.record.To, which); err == nil {
			err = r.require(stage, r.checkAuthentication(ctx, stage)...)
		}
	}
	if err != nil {
		return err
	}
	if err := r.converge(ctx, stage); err != nil {
		return err
	}
	r.spend(stage)
	return r.save(ctx)
}

// checkDependents is checkWayBack, unless OLD signs on some server anyway and the cluster is in need of repair.
func (r *run) checkDependents(ctx context.Context) issuer.Checks {
	checks := append(r.checkWayBack(ctx), issuer.CheckVerifiers(r.record.To, r.record.From))
	if low, _ := r.span(r.running().Running...); low == issuer.Initial {
		return soften(checks)
	}
	return checks
}
