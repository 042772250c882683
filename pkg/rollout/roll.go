package rollout

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"issuer-migrate/internal/kops"
	"issuer-migrate/pkg/issuer"
)

// rollAttempts is how often kops may fail on one server before the run ends.
const rollAttempts = 3

// rollServers replaces, one at a time, each server that doesn't show the stage's issuers.
func (r *run) rollServers(ctx context.Context, stage issuer.Stage) error {
	wanted := r.record.Issuers(stage, r.spec.Cluster)
	failures := 0
	for done := 0; ; {
		// Every server but the next to go must be sound: that keeps etcd's quorum.
		err := r.awaitServers(ctx, stage, func(s issuer.Server) bool {
			queue := r.queue(wanted)
			return s.Ready || s.Serving && r.record.Repair || len(queue) > 0 && queue[0].ID == s.ID
		})
		if err != nil {
			return err
		}
		if err := r.afterReplacement(ctx, stage, done > 0, len(r.queue(wanted)) == 0); err != nil {
			return err
		}
		queue := r.queue(wanted)
		if len(queue) == 0 {
			return nil
		}
		if err := r.beforeReplacement(ctx, stage, wanted); err != nil {
			return err
		}
		if again := r.queue(wanted); len(again) == 0 || again[0].ID != queue[0].ID || !r.othersServe(queue[0]) {
			continue
		}
		r.say("server %d of %d: replacing %s (group %s)", done+1, done+len(queue), queue[0].Node, queue[0].Group)
		err = r.replaceServer(ctx, stage, queue[0], wanted)
		failed, isKops := errors.AsType[*kops.Error](err)
		switch {
		case err == nil:
			done, failures = done+1, 0
			continue
		case !isKops:
			return err
		case strings.Contains(failed.Output, "did not validate"):
			return r.stalled(ctx, stage, failed)
		}
		if failures++; failures == rollAttempts {
			return fmt.Errorf("could not replace %s; run the same command again to carry on: %w", queue[0].Node, err)
		}
		r.say("kops failed (%v); looking again", failed.Err)
		if err := r.clock.sleep(ctx, time.Duration(failures)*5*time.Second); err != nil {
			return err
		}
	}
}

// queue lists the servers to replace. One whose replacement has begun comes
// first, then those that do harm, then those that are not ready anyway.
func (r *run) queue(wanted issuer.Issuers) []issuer.Server {
	queue := slices.DeleteFunc(r.known(), func(s issuer.Server) bool {
		return s.Issuers.Equivalent(wanted) && !r.halfReplaced(s)
	})
	rank := func(s issuer.Server) int {
		switch {
		case s.ControlPlane && !s.Serving:
			return 0 // no other could go before it
		case s.Cordoned:
			return 1
		case r.record.StageOf(s.Issuers) == issuer.Drop:
			return 2
		case !s.Ready:
			return 3
		}
		return 4
	}
	slices.SortStableFunc(queue, func(a, b issuer.Server) int { return cmp.Compare(rank(a), rank(b)) })
	return queue
}

// halfReplaced reports whether we have drained a server and not terminated it.
func (r *run) halfReplaced(s issuer.Server) bool {
	return s.Cordoned && s.ID == r.record.Replacing
}

func (r *run) othersServe(next issuer.Server) bool {
	return r.incomplete(func(s issuer.Server) bool { return s.Serving || s.ID == next.ID }) == ""
}

// beforeReplacement makes sure that nothing has changed since the gate. It ends with a fresh look at the servers.
func (r *run) beforeReplacement(ctx context.Context, stage issuer.Stage, wanted issuer.Issuers) error {
	if err := r.requireTime(stage); err != nil {
		return err
	}
	if err := r.requireSameSpec(ctx, stage); err != nil {
		return err
	}
	if err := r.retry(ctx, "find the API servers", func() error { return r.lookAtServers(ctx) }); err != nil {
		return err
	}
	if err := r.track(ctx); err != nil {
		return err
	}
	return r.requireSafeStep(stage, wanted)
}

// afterReplacement asks the servers what they sign and accept, and in the drop consults the canary.
func (r *run) afterReplacement(ctx context.Context, stage issuer.Stage, replaced, last bool) error {
	if stage == issuer.Drop {
		span := r.canaryWindow()
		if last {
			span = r.config.Soak
		}
		if err := r.watch(ctx, span); err != nil {
			return err
		}
	}
	// Until a repair is complete, servers are known to reject each other's tokens.
	if !replaced || len(r.running().Violations()) > 0 {
		return nil
	}
	return r.require(stage, r.onceCalm(ctx, stage, func() issuer.Checks { return r.api.CrossCheck(ctx, r.servers) })...)
}

// replaceServer has kops replace one instance, and waits for its successor.
func (r *run) replaceServer(ctx context.Context, stage issuer.Stage, old issuer.Server, wanted issuer.Issuers) error {
	start, before := r.clock.now(), r.servers
	r.record.Replacing = old.ID
	if err := r.save(ctx); err != nil {
		return err
	}
	if err := r.terminate(ctx, old, wanted); err != nil {
		return err
	}
	r.changed("replace the instance of %s (group %s)", old.Node, old.Group)
	err := r.await(ctx, stage, "servers.replaced", func() string {
		if slices.ContainsFunc(r.servers, func(s issuer.Server) bool { return s.ID == old.ID }) {
			return fmt.Sprintf("the instance of %s has not gone", old.Node)
		}
		return r.incomplete(func(s issuer.Server) bool { return s.Serving || s.Group != old.Group })
	})
	if err != nil {
		return err
	}
	r.disturbed()
	r.longestRoll = max(r.longestRoll, r.clock.now().Sub(start))
	for _, s := range r.known() {
		isNew := !slices.ContainsFunc(before, func(b issuer.Server) bool { return b.ID == s.ID })
		if !isNew || s.Group != old.Group || s.Issuers.Equivalent(wanted) {
			continue
		}
		// A surge instance can stem from a run that was killed, and be older than the spec.
		if r.strays++; old.ControlPlane || r.strays > 1 {
			return r.require(stage, issuer.Found("servers.replaced", issuer.Fail, "the new server on %s has the issuers %s, not %s", s.Node, s.Issuers, wanted).
				WithRemedy("No other was replaced. Something overrides the spec: look at the group's launch template, hooks and image."))
		}
	}
	return nil
}

// terminate picks the kops command that takes this instance and no other.
func (r *run) terminate(ctx context.Context, old issuer.Server, wanted issuer.Issuers) error {
	ctx, cancel := context.WithTimeoutCause(ctx, 2*r.config.Timeout,
		fmt.Errorf("kops did not finish replacing %s within %s, twice --timeout; run the same command again to carry on", old.Node, 2*r.config.Timeout))
	defer cancel()
	if r.record.Repair {
		_, err := r.kops.DeleteInstanceToRepair(ctx, old.Node)
		return err
	}
	alone := !slices.ContainsFunc(r.known(), func(s issuer.Server) bool { return (s.Group == old.Group || s.Group == "") && s.ID != old.ID })
	if alone && old.Group != "" && !old.Issuers.Equivalent(wanted) {
		if replaced, err := r.kops.RollGroup(ctx, old.Group); err != nil || replaced {
			return err
		}
		// --force might take the successor of an instance that is already terminating.
		r.say("kops saw nothing to replace in %s; naming the instance", old.Group)
	}
	_, err := r.kops.DeleteInstance(ctx, old.Node, !old.ControlPlane)
	return err
}

// stalled reports a rolling update that kOps' validation has stopped.
func (r *run) stalled(ctx context.Context, stage issuer.Stage, failed *kops.Error) error {
	if stage == issuer.Drop && r.lookAtServers(ctx) == nil {
		// The drop itself may be what keeps the cluster from validating.
		if err := r.watch(ctx, r.canaryWindow()); errors.Is(err, errLookAgain) {
			return err
		}
	}
	lines := strings.Split(failed.Output, "\n")
	r.note(stage, append(r.inspect.Health(ctx), issuer.Found("kops.validation", issuer.Fail, "kOps' validation stopped the roll: %s", lines[len(lines)-1]).
		WithRemedy("See why with `kops validate cluster`. Then run the same command again, or `issuer-migrate rollback`.")))
	return errHalt
}
