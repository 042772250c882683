package rollout

import (
	"context"
	"slices"
	"time"

	"issuer-migrate/pkg/issuer"
	"issuer-migrate/pkg/verify"
)

// canaryWindow is how long the rate before the drop is measured, and each server is watched.
func (r *run) canaryWindow() time.Duration {
	return min(r.config.Soak, time.Minute)
}

func (r *run) counters(ctx context.Context) (reading []issuer.Counters, err error) {
	again := false
	err = r.retry(ctx, "read the API servers' metrics", func() (err error) {
		if again {
			// A server may have been replaced since.
			if err := r.lookAtServers(ctx); err != nil {
				return err
			}
		}
		again = true
		reading, err = r.api.Counters(ctx, r.servers)
		return err
	})
	return reading, err
}

// sample returns two readings that lie a window apart. meanwhile, if given, runs between them.
func (r *run) sample(ctx context.Context, meanwhile func()) (first, second []issuer.Counters, err error) {
	if first, err = r.counters(ctx); err != nil {
		return nil, nil, err
	}
	end := r.clock.now().Add(r.canaryWindow())
	if meanwhile != nil {
		meanwhile()
	}
	if err := r.clock.sleep(ctx, max(0, end.Sub(r.clock.now()))); err != nil {
		return nil, nil, err
	}
	second, err = r.counters(ctx)
	return first, second, err
}

// measureErrors records the rate of authentication errors before the drop.
func (r *run) measureErrors(ctx context.Context, meanwhile func()) error {
	r.say("measuring the rate of authentication errors for %s", r.canaryWindow())
	first, second, err := r.sample(ctx, meanwhile)
	if err != nil {
		return err
	}
	r.record.DropRate, r.record.Tripped = new(r.usualRate(first, second)), ""
	return nil
}

// usualRate is the rate of errors between two readings. A window that short can
// miss rare errors which a long soak would then trip on, so the average over the
// servers' lives counts too. But that has the errors of every pod that was
// evicted, and counts only up to what the window could have missed.
func (r *run) usualRate(first, second []issuer.Counters) float64 {
	missable := 2 / r.canaryWindow().Seconds()
	return max(verify.ErrorRate(first, second), min(verify.ErrorRate(nil, second), missable))
}

// dropped lists the servers that no longer accept OLD.
func (r *run) dropped() []string {
	var ids []string
	for _, s := range r.known() {
		if !s.Issuers.Accepts(r.record.From) {
			ids = append(ids, s.ID)
		}
	}
	return ids
}

// watch holds the rate of authentication errors against the one before the drop.
// If it has risen, it records that OLD is to be restored, and returns errLookAgain.
func (r *run) watch(ctx context.Context, span time.Duration) error {
	canary := r.record.Canary
	if canary == nil || r.record.DropRate == nil {
		return errLookAgain
	}
	if len(r.dropped()) == 0 {
		return nil
	}
	r.say("watching for rejected tokens for %s", span)
	// The watch starts now, since the tokens of the pods that a drain evicts die
	// with them. A server that is new counts from its start.
	reading, err := r.counters(ctx)
	if err != nil {
		return err
	}
	from := slices.DeleteFunc(reading, func(c issuer.Counters) bool {
		return slices.Contains(r.dropped(), c.Server) && !slices.Contains(canary.Watched, c.Server)
	})
	var checks issuer.Checks
	for end, over := r.clock.now().Add(span), false; !over; {
		if err := r.clock.sleep(ctx, min(15*time.Second, end.Sub(r.clock.now()))); err != nil {
			return err
		}
		over = !r.clock.now().Before(end)
		if reading, err = r.counters(ctx); err != nil {
			return err
		}
		checks = r.lift(issuer.Drop, verify.Canary(*r.record.DropRate, from, reading, r.dropped()))
		if i := slices.IndexFunc(checks, func(c issuer.Check) bool { return c.Result == issuer.Fail }); i >= 0 {
			return r.trip(ctx, checks, checks[i].Message)
		}
	}
	if err := r.require(issuer.Drop, checks...); err != nil {
		return err
	}
	canary.Watched = r.dropped()
	return r.save(ctx)
}

func (r *run) trip(ctx context.Context, checks issuer.Checks, why string) error {
	r.say("the canary has tripped, restoring %s: %s", r.record.From, why)
	r.note(issuer.Drop, checks)
	r.record.Canary, r.record.Tripped, r.record.RollbackTo = nil, why, issuer.Switch
	r.spend(issuer.Drop)
	if err := r.save(ctx); err != nil {
		return err
	}
	r.records.event(ctx, true, "CanaryTripped", "Restoring "+r.record.From+": "+why)
	return errLookAgain
}

// restoring reports whether the canary has tripped and OLD is not back on every server yet.
func (r *run) restoring() bool {
	return r.record.Tripped != "" && r.record.RollbackTo == issuer.Switch
}

// checkRetry keeps a pipeline from repeating a drop that got tokens rejected.
func (r *run) checkRetry() issuer.Checks {
	if r.record.Tripped == "" {
		return nil
	}
	return issuer.Checks{issuer.Found("drop.retry", issuer.Fail, "the last drop was undone, and %s is accepted again: %s", r.record.From, r.record.Tripped).
		WithRemedy("Something that can't be seen from inside holds an old token: a CI system, a kubeconfig from `kubectl create token`, another cluster. `issuer-migrate tokens --audit-log FILE` names callers. Once it has a new token, run again with --waive drop.retry.")}
}

// checkDropped is the canary for a drop that someone else rolls. It goes by the
// rate that Next recorded, else by the servers that still accept OLD.
func (r *run) checkDropped(ctx context.Context) issuer.Checks {
	dropped := r.dropped()
	if len(dropped) == 0 || r.record.To == "" || r.signs(r.record.From) {
		return nil
	}
	keeping := len(r.known()) - len(dropped)
	if keeping == 0 {
		// Long after the last server, errors say nothing about the drop.
		reading, err := r.counters(ctx)
		if err == nil && (r.record.DropRate == nil || !slices.ContainsFunc(reading, func(c issuer.Counters) bool { return c.At.Sub(c.Started) < time.Hour })) {
			return nil
		}
	}
	r.say("watching for rejected tokens for %s", r.canaryWindow())
	first, second, err := r.sample(ctx, nil)
	if err != nil {
		return issuer.Checks{unknown("drop.canary", "watch for rejected tokens", err)}
	}
	if r.record.DropRate != nil {
		return verify.Canary(*r.record.DropRate, first, second, dropped)
	}
	others := func(reading []issuer.Counters) []issuer.Counters {
		return slices.DeleteFunc(slices.Clone(reading), func(c issuer.Counters) bool { return slices.Contains(dropped, c.Server) })
	}
	usual := verify.ErrorRate(others(first), others(second)) * float64(len(r.known())) / float64(keeping)
	return verify.Canary(usual, first, second, dropped)
}
