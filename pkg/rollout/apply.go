package rollout

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"issuer-migrate/pkg/issuer"
)

// ApplyOptions are the options of Apply.
type ApplyOptions struct {
	// Until is the last stage to reach. It defaults to Drop.
	Until   issuer.Stage
	Refresh Refresh
}

// maxSteps bounds the stages of one run. Three are usual; a cluster that keeps changing underneath takes more.
const maxSteps = 12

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

// beginChanging is the start of Apply and Rollback. With Yes it takes the lock,
// unless idle says that there is nothing to do, and lets a replacement finish
// that an earlier run began.
func (r *run) beginChanging(ctx context.Context, idle func() bool) (context.Context, issuer.Checks, error) {
	r.hurried = true // the lock comes first: its holder's replacements leave traces
	checks, err := r.begin(ctx, kopsRequired)
	if err != nil {
		return nil, nil, err
	}
	if err := r.requireTarget(checks); err != nil {
		return nil, nil, err
	}
	if !r.config.Yes || checks.Blocked() || idle() || r.checkOwner().Blocks() {
		r.outwaitTraces(ctx)
		return ctx, checks, r.track(ctx)
	}
	if ctx, _, err = r.lockOut(ctx); err != nil {
		return nil, nil, err
	}
	r.removeLeftovers(ctx)
	if low, high := r.fullSpan(); r.record.Replacing != "" || low != high {
		r.disturbed()
		if err := r.awaitServers(ctx, r.upcoming(), anyServer); err != nil {
			return nil, nil, err
		}
	}
	r.outwaitTraces(ctx)
	return ctx, checks, r.track(ctx)
}

// walk takes one step after the other, choosing each from a fresh look.
func (r *run) walk(ctx context.Context, next func() (issuer.Stage, bool), take func(issuer.Stage) error) error {
	r.introduce()
	for range maxSteps {
		stage, more := next()
		if !more {
			return nil
		}
		r.progress.stage.Store(&stage)
		if err := take(stage); err != nil && !errors.Is(err, errLookAgain) {
			return err
		}
		if err := r.awaitServers(ctx, stage, anyServer); err != nil {
			return err
		}
	}
	return fmt.Errorf("the API servers kept changing through %d steps; see `issuer-migrate status`, then run the same command again", maxSteps)
}

// unfinished reports whether the record or a drained server shows a stage that was cut short.
func (r *run) unfinished() bool {
	return r.record.Canary != nil || r.restoring() || r.record.Repair || slices.ContainsFunc(r.servers, r.halfReplaced)
}

// unapplied reports whether a stage that every server shows has yet to be applied
// in full. An update that was cut short can leave instances booting with another.
func (r *run) unapplied(ctx context.Context, stage issuer.Stage) bool {
	if r.record.Repair || slices.ContainsFunc(r.servers, r.halfReplaced) {
		return true
	}
	if stage == issuer.Initial && r.record.RollbackTo == "" {
		return false
	}
	pending, err := r.preview(ctx)
	return err != nil || len(pending.Issuer) > 0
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
	}
	r.spend(stage)
	return r.save(ctx)
}

// gate halts the run unless the stage may begin.
func (r *run) gate(ctx context.Context, stage issuer.Stage, o ApplyOptions) error {
	low, _ := r.fullSpan()
	switch {
	case stage == issuer.Drop && r.record.Canary != nil && r.record.StageOf(r.spec.Cluster.Issuers()) == issuer.Drop:
		// The gate was passed on this very switch time, or track would have cleared the canary.
		r.proven = r.proofOf(r.record.From)
		return nil
	case stage == issuer.Drop:
		return r.gateDrop(ctx, o.Refresh)
	case stage == issuer.Trust && o.Until != issuer.Trust && r.record.Store != nil && !r.needsRepair(stage):
		// Only a write shows that we may write, and that is better known before the first roll.
		published, err := r.publish(ctx, stage)
		return cmp.Or(err, r.require(stage, published...))
	case stage == issuer.Switch && low.Before(issuer.Switch):
		return r.gateSwitch(ctx)
	}
	return nil
}

func (r *run) gateSwitch(ctx context.Context) error {
	const stage = issuer.Switch
	var checks issuer.Checks
	if !r.needsRepair(stage) {
		checks = r.checkAuthentication(ctx, stage)
	}
	if r.record.Store != nil {
		published, err := r.publish(ctx, stage)
		if err != nil {
			return err
		}
		checks = append(checks, published...)
	}
	return r.require(stage, append(checks, r.checkRoles(ctx, r.record.From, r.record.To)...)...)
}

func (r *run) gateDrop(ctx context.Context, which Refresh) error {
	const stage = issuer.Drop
	if err := r.require(stage, r.checkRetry()...); err != nil {
		return err
	}
	err := r.clearOut(ctx, stage, r.record.From, which)
	if err != nil && !errors.Is(err, errHalt) {
		return err
	}
	// The other checks run even so, to report everything at once.
	checks := slices.Concat(r.checkAuthentication(ctx, stage), r.checkSandboxes(ctx), r.prove(ctx))
	if err := cmp.Or(r.require(stage, checks...), err); err != nil {
		return err
	}
	if err := r.requireTime(stage); err != nil {
		return err
	}
	r.say("the gate is open")
	// The preview is due anyway. If it fails here, it is made again and reported then.
	if err := r.measureErrors(ctx, func() { _, _ = r.preview(ctx) }); err != nil {
		return err
	}
	r.record.Canary = &issuer.Canary{}
	return nil
}

// rest ends a run that has nothing to do. A cluster in trouble is not reported as done.
func (r *run) rest(ctx context.Context, checks issuer.Checks) error {
	stage := r.stage()
	health := r.inspect.Health(ctx)
	if stage == issuer.Drop && r.record.Owner == "" {
		for i := range health {
			if health[i].Blocks() {
				health[i].Remedy += " If this began when the issuer changed, `issuer-migrate rollback --from OLD` makes the servers accept the old one again."
			}
		}
	}
	checks = slices.Concat(checks, issuer.Checks{r.checkKnown(), r.checkSafe()}, health)
	if stage == issuer.Switch {
		checks = append(checks, r.checkLifecycle()...)
	}
	return r.require(stage, checks...)
}

// leave adds to the report what the user must know about where the run has ended.
func (r *run) leave(ctx context.Context, err error) {
	halted := errors.Is(err, errHalt)
	if err != nil && !halted {
		return
	}
	if i := slices.IndexFunc(r.report.Checks, issuer.Check.Blocks); halted && i >= 0 {
		r.records.event(ctx, true, "Blocked", r.report.Checks[i].ID+": "+r.report.Checks[i].Message)
	}
	if _, high := r.fullSpan(); high == issuer.Switch {
		r.note(issuer.Switch, r.checkLifecycle())
	}
	if !halted && r.stage() == issuer.Drop && r.record.Store != nil {
		r.note(issuer.Drop, issuer.Checks{stsUntried()})
		r.snippet("A trust policy for a role that the account NAMESPACE/NAME may assume", "json", func() (string, error) {
			return r.cloud.TrustPolicy(ctx, r.record.To, "NAMESPACE", "NAME")
		})
	}
}

// foresee lists the changes of a dry run, from the stage first to the stage last.
func (r *run) foresee(first, last issuer.Stage, step func(issuer.Stage) issuer.Stage) {
	r.introduce()
	for stage := first; ; stage = step(stage) {
		wanted := r.record.Issuers(stage, r.cluster())
		count := len(r.known())
		if stage == first {
			count = len(r.queue(wanted))
		}
		r.changed("%s: set the issuers to %s, and replace %d API server(s)", stage, r.nick(wanted...), count)
		if stage == last || step(stage) == stage {
			return
		}
	}
}
