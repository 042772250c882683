package rollout

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"issuer-migrate/pkg/issuer"
)

// maxSteps bounds the stages of one run. Three are usual; a cluster that keeps changing underneath takes more.
const maxSteps = 12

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
	r.forewarn()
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
	// The preflight of a repair warned of damage that may be gone by now.
	if r.warnsOf("issuers.safe") {
		r.note(r.stage(), soften(issuer.Checks{r.checkSafe()}))
	}
	if r.warnsOf("cluster.health") {
		r.note(r.stage(), soften(r.inspect.Health(ctx)))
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

func (r *run) warnsOf(id string) bool {
	return slices.ContainsFunc(r.report.Checks, func(c issuer.Check) bool { return c.ID == id && c.Result == issuer.Warn })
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
