package rollout

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"issuer-migrate/pkg/issuer"
)

// ask runs one call on a copy of the cluster, and returns the copy.
func (s *user) ask(t *testing.T, yes bool, call func(context.Context, *Engine) (Report, error)) (*world, Report) {
	t.Helper()
	w, config := s.clone(), s.config()
	config.Yes, config.AllowRoleEdits = yes, true
	report, err := call(t.Context(), w.engine(config))
	if err != nil {
		t.Fatal(err)
	}
	return w, report
}

// In any state that the model's random commands lead to, with any one check failing,
// every command gives the same answer about the next transition.
func TestEveryCommandAgreesOnAGateAndLookingWritesNothing(t *testing.T) {
	seen := map[string]int{}
	for seed := uint64(1); seed <= 600; seed++ {
		s := &user{world: newWorld(seed)}
		s.wander()
		s.pass(5 * time.Minute)
		back := s.chance(0.4)
		if s.chance(0.5) {
			s.refresh(back)
		}
		// Publishing is an action of apply's. Here it has been taken, or its proof fails whoever takes it.
		s.published = true
		if s.chance(0.4) {
			ids := []string{"cluster.health", "servers.tokens", "system.ready", "nodes.sandbox", "keys.agree", "discovery.bucket", "discovery.served", "roles.trust"}
			s.failing = ids[s.rand.IntN(len(ids))]
		}
		if verdict := compareCommands(t, s, back); verdict != "" {
			seen[verdict]++
		}
		if t.Failed() {
			t.Fatalf("in the state of seed %d, back: %t, failing: %q", seed, back, s.failing)
		}
	}
	t.Log(seen)
	for _, transition := range []string{"on to trust", "on to switch", "on to drop", "back to switch", "back to trust", "back to initial"} {
		for _, open := range []bool{true, false} {
			if verdict := fmt.Sprint(transition, ": ", open); seen[verdict] < 3 && verdict != "back to switch: false" { // no failing check holds up a repair
				t.Errorf("%q was compared in only %d states", verdict, seen[verdict])
			}
		}
	}
}

// compareCommands returns the transition and its verdict, or "" if the commands are not about the same one.
func compareCommands(t *testing.T, s *user, back bool) string {
	t.Helper()
	look := func(name string, call func(context.Context, *Engine) (Report, error)) Report {
		w, report := s.ask(t, false, call)
		if len(w.writes) > 0 {
			t.Errorf("%s changed %v", name, w.writes)
		}
		return report
	}
	var step Step
	next := func(file issuer.Fields) Report {
		return look("next", func(ctx context.Context, e *Engine) (report Report, err error) {
			step, report, err = e.Next(ctx, s.describe(file), back)
			return report, err
		})
	}
	// The manifest is the one that the transition sets out from, wherever the spec has got to.
	next(s.spec)
	stage, from, direction := step.Stage, step.Stage.Previous(), "on to "
	if back {
		from, direction = stage.Next(), "back to "
	}
	said := map[string]Report{"next": next(s.fieldsAt(from))}
	if !slices.ContainsFunc(said["next"].Checks, func(c issuer.Check) bool { return c.ID == "step.unsafe" }) {
		return "" // no stage is left
	}
	open := step.Fields != nil
	agree := func(name string, ahead bool, report Report) {
		if ahead != open {
			t.Errorf("%s%s: next says %t %v, and %s %t %v", direction, stage, open, obstacles(said["next"]), name, ahead, obstacles(report))
		}
	}
	guard := look("guard", func(ctx context.Context, e *Engine) (Report, error) {
		return e.Guard(ctx, s.describe(s.fieldsAt(stage)))
	})
	agree("guard", guard.Checks.Open(), guard)

	if !back {
		// verify --gate is verify, and the gate.
		plain := look("verify", func(ctx context.Context, e *Engine) (Report, error) { return e.Verify(ctx, VerifyOptions{}) })
		gate := func(ctx context.Context, e *Engine) (Report, error) {
			return e.Verify(ctx, VerifyOptions{Stage: stage})
		}
		if both := look("verify --gate", gate); plain.Checks.Open() {
			agree("verify --gate", both.Checks.Open(), both)
		} else if both.Checks.Open() {
			t.Errorf("verify --gate passes where verify says %v", obstacles(plain))
		}
		if w, _ := s.ask(t, true, gate); slices.ContainsFunc(w.writes, func(what string) bool { return what != "record" && what != "event" }) {
			t.Errorf("verify --gate --yes changed %v", w.writes)
		}
	}

	// apply and rollback go ahead if they touch the spec or a server.
	var first issuer.Stage
	w, report := s.ask(t, true, func(ctx context.Context, e *Engine) (Report, error) {
		e.Progress.Out = func(string) {
			if now := e.Progress.stage.Load(); first == "" && now != nil {
				first = *now
			}
		}
		if back {
			return e.Rollback(ctx, stage, RefreshNone)
		}
		return e.Apply(ctx, stage, RefreshNone)
	})
	if first != stage {
		return "" // they first finish, or undo, what an earlier run has left
	}
	agree("apply or rollback", slices.ContainsFunc(w.writes, func(what string) bool { return what == "spec" || what == "update" || what == "server" }), report)
	return fmt.Sprint(direction, stage, ": ", open)
}

// What only a probe, a write or the canary can show is beyond a dry run. All else it must foresee, and nothing more.
func TestADryRunAndItsRealRunAgreeOnWhetherTheyBlock(t *testing.T) {
	seen := map[bool]int{}
	for seed := uint64(1); seed <= 600; seed++ {
		s := &user{world: newWorld(seed)}
		if s.wander(); s.outsider || s.broken {
			continue
		}
		s.pass(5 * time.Minute)
		if s.chance(0.5) {
			ids := []string{"cluster.health", "servers.tokens", "system.ready", "keys.agree", "discovery.bucket", "roles.trust", "verifiers.outside", "aws.account", "permissions.kubernetes"}
			s.failing = ids[s.rand.IntN(len(ids))]
		}
		// Whether tokens work after a repair shows only then.
		if repairs := len(s.those(func(i *instance) bool { return !i.issuers.Accepts(oldIssuer) })) > 0; repairs || strings.Contains(string(s.record), `"repair"`) {
			s.failing = ""
		}
		back, to := s.chance(0.3), s.rand.IntN(3)
		call := func(ctx context.Context, e *Engine) (Report, error) {
			if back {
				if r, err := e.Rollback(ctx, stages[to], RefreshAll); err == nil || !strings.Contains(err.Error(), "not a step back") {
					return r, err
				}
			}
			return e.Apply(ctx, stages[to+1], RefreshAll)
		}
		w, foreseen := s.ask(t, false, call)
		_, outcome := s.ask(t, true, call)
		if seen[outcome.Outcome == Blocked]++; (foreseen.Outcome == Blocked) != (outcome.Outcome == Blocked) || len(w.writes) > 0 {
			t.Errorf("seed %d, %q failing, to %s: the dry run is %s %v and wrote %v; the real run is %s at %s %v",
				seed, s.failing, outcome.Toward, foreseen.Outcome, obstacles(foreseen), w.writes, outcome.Outcome, outcome.Stage, obstacles(outcome))
		}
	}
	if seen[true] < 50 || seen[false] < 50 {
		t.Errorf("%d runs were blocked, and %d were not", seen[true], seen[false])
	}
}
