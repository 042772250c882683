package rollout

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"issuer-migrate/internal/check"
	"issuer-migrate/internal/kops"
	"issuer-migrate/pkg/issuer"
)

// roller replaces API servers, and learns over one run how that goes.
type roller struct {
	// longest is the longest that a replacement has taken.
	longest time.Duration
	// strays counts the successors that came up with other issuers than the spec's.
	strays int
}

const (
	// rollAttempts is how often kops may fail on one server before the run ends.
	rollAttempts = 3
	// usualRoll is what a replacement is expected to take until one has been timed.
	usualRoll = 10 * time.Minute
)

// replaceServers replaces, one at a time, each server that doesn't show the transition's issuers.
func (r *roller) replaceServers(ctx context.Context, s *session, g *gate) error {
	queue := func() []issuer.Server { return s.snapshot().queue(g.Issuers) }
	for failures := 0; ; {
		// Every server but the next to go must be sound: that keeps etcd's quorum.
		err := awaitServers(ctx, s, func(server issuer.Server) bool {
			left := queue()
			return server.Ready || server.Serving && g.Repair || len(left) > 0 && left[0].ID == server.ID
		})
		if err != nil {
			return err
		}
		if err := betweenServers(ctx, s, g); err != nil {
			return err
		}
		left := queue()
		if len(left) == 0 {
			s.journal().rolled()
			return s.save(ctx)
		}
		if err := r.beforeReplacement(ctx, s, g); err != nil {
			return err
		}
		next := left[0]
		othersDown := s.snapshot().incomplete(func(server issuer.Server) bool { return server.Serving || server.ID == next.ID })
		if again := queue(); len(again) == 0 || again[0].ID != next.ID || othersDown != "" {
			continue
		}
		s.say("server %d of %d: replacing %s (group %s)", g.replaced+1, g.replaced+len(left), next.Node, next.Group)
		err = r.replace(ctx, s, g, next)
		failed, isKops := errors.AsType[*kops.Error](err)
		switch failures++; {
		case err == nil:
			g.replaced, failures = g.replaced+1, 0
			continue
		case !isKops:
			return err
		case errors.Is(err, kops.ErrNotValidated):
			return stalled(ctx, s, g, err)
		case failures == rollAttempts:
			return fmt.Errorf("could not replace %s; run the same command again to carry on: %w", next.Node, err)
		}
		s.say("kops failed (%v); looking again", failed.Err)
		if err := s.Clock.Sleep(ctx, time.Duration(failures)*5*time.Second); err != nil {
			return err
		}
	}
}

// requireTime halts the run if one more replacement would be cut short. Restoring an issuer is not put off.
func (r *roller) requireTime(_ context.Context, s *session, g *gate) error {
	end, needed := s.config.Deadline, cmp.Or(r.longest*3/2, usualRoll)
	if removes(g) {
		needed += canary{s.observer, g.Stage}.window()
	}
	if end.At.IsZero() || s.snapshot().Phase() == Restoring || s.Clock.Now().Add(needed).Before(end.At) {
		return nil
	}
	late := issuer.Found(check.RollDeadline, issuer.Waiting, "%s at %s, and the next replacement may take %s, so it was not started",
		end.What, end.At.UTC().Format(time.RFC3339), needed.Round(time.Second)).
		WithRemedy("The cluster can stay as it is. Run the same command again with a later deadline or fresh credentials.")
	late.Until = s.Clock.Now()
	return s.require(g.Stage, late)
}

// beforeReplacement makes sure that nothing has changed since the gate. It ends with a fresh look at the servers.
func (r *roller) beforeReplacement(ctx context.Context, s *session, g *gate) error {
	if err := r.requireTime(ctx, s, g); err != nil {
		return err
	}
	if err := requireSameSpec(ctx, s, g); err != nil {
		return err
	}
	if err := s.findServers(ctx); err != nil {
		return err
	}
	if err := trackSwitchTime(ctx, s); err != nil {
		return err
	}
	return requireStillSafe(s, g)
}

// betweenServers consults the canary, and asks the rows that must hold before the next server goes.
func betweenServers(ctx context.Context, s *session, g *gate) error {
	span := canary{s.observer, g.Stage}.window()
	if len(s.snapshot().queue(g.Issuers)) == 0 {
		span = s.config.Soak
	}
	if err := watchRemoval(ctx, s, g, span); err != nil {
		return err
	}
	return s.require(g.Stage, g.ask(ctx, inTier(rolling))...)
}

// watchRemoval runs the canary if an issuer is being removed. If it trips, the next transition restores the issuer.
func watchRemoval(ctx context.Context, s *session, g *gate, span time.Duration) error {
	now, c := s.snapshot(), canary{s.observer, g.Stage}
	if now.Phase() != Removing {
		if removes(g) && !now.neverSigned(g.Removes) && now.accepted().Accepts(g.Removes) {
			return errLookAgain // the switch time has become void, and the gate with it
		}
		return nil
	}
	// Tokens of a leaked key are meant to be rejected.
	if len(c.servers()) == 0 || now.Record.Leaked() {
		return nil
	}
	checks, err := c.watch(ctx, span)
	if err != nil {
		return err
	}
	halt := s.require(g.Stage, checks...)
	if err := recordWatch(ctx, s, c, checks, true); err != nil {
		return err
	}
	if why := tripReason(checks); why != "" {
		s.say("the canary has tripped, restoring %s: %s", now.removedBy(g.Stage), why)
		return errLookAgain
	}
	return halt
}

// replace has kops replace one instance, and waits for its successor.
func (r *roller) replace(ctx context.Context, s *session, g *gate, old issuer.Server) error {
	start, before := s.Clock.Now(), s.servers
	among := func(servers []issuer.Server, id string) bool {
		return slices.ContainsFunc(servers, func(server issuer.Server) bool { return server.ID == id })
	}
	s.journal().replace(old)
	if err := s.save(ctx); err != nil {
		return err
	}
	if err := terminate(ctx, s, g, old); err != nil {
		return err
	}
	s.reported("replace the instance of %s (group %s)", old.Node, old.Group)
	err := await(ctx, s, check.ServersReplaced, func(now Snapshot) string {
		if among(now.Servers, old.ID) {
			return fmt.Sprintf("the instance of %s has not gone", old.Node)
		}
		return now.incomplete(func(server issuer.Server) bool { return server.Serving || server.Group != old.Group })
	})
	if err != nil {
		return err
	}
	s.allowToSettle(settlingTime(s.snapshot()))
	r.longest = max(r.longest, s.Clock.Now().Sub(start))
	for _, server := range s.snapshot().known() {
		if among(before, server.ID) || server.Group != old.Group || server.Issuers.Equivalent(g.Issuers) {
			continue
		}
		// A surge instance can stem from a run that was killed, and be older than the spec.
		if r.strays++; old.ControlPlane || r.strays > 1 {
			return stop(issuer.Found(check.ServersReplaced, issuer.Fail, "the new server on %s has %s, not %s", server.Node, s.describe(server.Issuers), g.Issuers).
				WithRemedy("No other was replaced. Something overrides the spec: look at the group's launch template, hooks and image."))
		}
	}
	return nil
}

// terminate picks the kops command that takes this instance and no other.
func terminate(ctx context.Context, s *session, g *gate, old issuer.Server) error {
	limit := 2 * s.config.Timeout
	ctx, cancel := context.WithTimeoutCause(ctx, limit,
		fmt.Errorf("kops did not finish replacing %s within %s, twice --timeout; run the same command again to carry on", old.Node, limit))
	defer cancel()
	// Pods that have lost their tokens would fail kOps' validation, and a leaked key must go all the same.
	if g.Repair || s.record.Leaked() && g.Stage == issuer.Drop && s.Cluster.Health(ctx).Blocked() {
		_, err := s.write.Kops.DeleteInstanceToRepair(ctx, old.Node)
		return err
	}
	alone := !slices.ContainsFunc(s.snapshot().known(), func(other issuer.Server) bool {
		return (other.Group == old.Group || other.Group == "") && other.ID != old.ID
	})
	if alone && old.Group != "" && !old.Issuers.Equivalent(g.Issuers) {
		if replaced, err := s.write.Kops.RollGroup(ctx, old.Group); err != nil || replaced {
			return err
		}
		// --force might take the successor of an instance that is already terminating.
		s.say("kops saw nothing to replace in %s; naming the instance", old.Group)
	}
	_, err := s.write.Kops.DeleteInstance(ctx, old.Node, !old.ControlPlane)
	return err
}

// stalled reports a rolling update that kOps' validation has stopped.
func stalled(ctx context.Context, s *session, g *gate, failed error) error {
	// A removal may itself be what keeps the cluster from validating.
	if s.lookAtServers(ctx) == nil {
		if err := watchRemoval(ctx, s, g, canary{s.observer, g.Stage}.window()); errors.Is(err, errLookAgain) {
			return err
		}
	}
	// No waiver makes kops go on.
	s.note(g.Stage, s.Cluster.Health(ctx))
	return stop(issuer.Found(check.KopsValidation, issuer.Fail, "%v", failed).
		WithRemedy("See why with `kops validate cluster`. Then run the same command again, or `issuer-migrate rollback`."))
}
