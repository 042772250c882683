package rollout

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"issuer-migrate/internal/check"
	"issuer-migrate/internal/evidence/rejection"
	"issuer-migrate/pkg/issuer"
)

// maxTransitions bounds one run. Three are usual; a cluster that keeps changing underneath takes more.
const maxTransitions = 12

// errLookAgain says that the cluster has changed under a transition, and that the next must be chosen anew.
var errLookAgain = errors.New("the cluster has changed")

// drive is the whole sequence of apply, rotate-key and rollback: observe, decide, gate, act.
func drive(ctx context.Context, s *session, goal Goal, which Refresh) error {
	rolls := &roller{}
	for n := range maxTransitions {
		t, more := s.decide(ctx, goal)
		if !more {
			return nil
		}
		if s.snapshot().Phase() == Restoring {
			s.waivers.withdraw(check.DropRetry) // what has just got tokens rejected is not tried again unasked
		}
		s.progress.stage.Store(&t.Stage)
		g := &gate{observer: s.observer, Transition: t, goal: goal, underWay: n > 0, refresh: which}
		for _, step := range []func(context.Context, *session, *gate) error{
			passGate,             // gate.go: publishes, edits roles and evicts on the way
			rolls.requireTime,    // no replacement starts that the deadline would cut short
			begin,                // arms the canary, takes the baseline, records the attempt
			applySpec,            // kops replace, kops update
			rolls.replaceServers, // one at a time, with the canary after each
			confirm,              // the last stage proves that tokens work
		} {
			if err := step(ctx, s, g); errors.Is(err, errLookAgain) {
				break
			} else if err != nil {
				return err
			}
		}
		if err := awaitServers(ctx, s, anyServer); err != nil {
			return err
		}
	}
	return fmt.Errorf("the API servers kept changing through %d steps; see `issuer-migrate status`, then run the same command again", maxTransitions)
}

func passGate(ctx context.Context, s *session, g *gate) error {
	s.say("checking the gate")
	err := s.pass(ctx, g, evictHolders, publish, editRoles, awaitLeadTime)
	if err == nil && !g.underWay {
		// The report comes at the end, too late to act on a warning.
		s.sayEach("warning", slices.DeleteFunc(slices.Clone(s.report.Checks), func(c issuer.Check) bool { return c.Result != issuer.Warn }))
	}
	return err
}

func begin(ctx context.Context, s *session, g *gate) error {
	// The preview is due anyway. If it fails here, it is made again and reported then.
	if err := prepareWatch(ctx, s, g, func() { _, _ = s.stored.preview(ctx) }); err != nil {
		return err
	}
	s.record.Owner, s.proof = s.owner(), nil
	if g.goal.Back {
		s.journal().headBackTo(g.goal.Stage)
	}
	s.journal().drive(g.Transition)
	s.log(began(g.Stage))
	if err := s.save(ctx); err != nil {
		return err
	}
	s.announceStart(ctx, g.Stage)
	return nil
}

// prepareWatch records how the cluster behaves before a transition whose gate has opened.
func prepareWatch(ctx context.Context, s *session, g *gate, meanwhile func()) error {
	if startsRemoving(g) && s.record.Leaked() {
		s.journal().arm(g.Stage, 0, rejection.Noise{}) // no canary will ask for the rate
	} else if startsRemoving(g) && !s.snapshot().neverSigned(g.Removes) {
		s.say("the gate is open")
		rate, noise, err := canary{s.observer, g.Stage}.usualRate(ctx, meanwhile)
		if err != nil {
			return err
		}
		s.journal().arm(g.Stage, rate, noise)
	}
	if g.Fields.Equal(g.Before.Fields) && s.snapshot().Specs.Written.Equivalent(g.Issuers) || g.Repair {
		return nil
	}
	baseline, err := fetch(ctx, s.observer, "take the system pods' baseline", func(ctx context.Context) (issuer.Baseline, error) {
		return s.Cluster.Baseline(ctx, s.config.Search.SystemNamespaces)
	})
	if err == nil {
		s.record.Baseline = &baseline
	}
	return err
}

// confirm ends the attempt. An earlier stage needs no checks of its own, since the next gate has them.
func confirm(ctx context.Context, s *session, g *gate) error {
	if g.Stage == g.goal.Stage {
		if g.Stage == issuer.Switch {
			// The sooner the switch time is recorded, the fewer pods predate it.
			if err := awaitSettled(ctx, s); err != nil {
				return err
			}
		}
		checks := podsAuthenticate(ctx, g)
		if s.snapshot().Phase() == Removing {
			checks = append(checks, podsStart(ctx, g)...)
		}
		if err := s.require(g.Stage, append(checks, g.ask(ctx, inTier(ended))...)...); err != nil {
			return err
		}
		s.reported("finish the stage %s", g.Stage)
	}
	return s.finish(ctx, g.Stage)
}
