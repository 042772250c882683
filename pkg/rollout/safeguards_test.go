package rollout

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"issuer-migrate/internal/kops"
	"issuer-migrate/internal/state"
	"issuer-migrate/pkg/issuer"
)

// droppingAField is a kops whose update doesn't apply what was written.
type droppingAField struct{ *fakeCluster }

func (droppingAField) Update(context.Context, bool) error { return nil }

// onSpec makes something happen whenever the spec is read.
type onSpec struct {
	*fakeCluster
	happen func()
}

func (o onSpec) Spec(ctx context.Context) (kops.Spec, error) {
	o.happen()
	return o.fakeCluster.Spec(ctx)
}

// justBeforeTheSecondServer makes something happen once, between the rows after the first server and the last look before the next.
func justBeforeTheSecondServer(happen func(*cloud)) func(*testing.T, *cloud) (*Engine, call) {
	return func(_ *testing.T, c *cloud) (*Engine, call) {
		e, done := c.with(), false
		e.Readers.Kops = onSpec{c.fakeCluster, func() {
			if c.terminations == 1 && len(c.those(c.up)) == 3 && !done {
				done = true
				happen(c)
			}
		}}
		return e, applying(issuer.Trust)
	}
}

// whileTheGateWaits makes something happen during the canary's measurement, after the gate before the drop has been asked.
func whileTheGateWaits(happen func(*cloud)) func(*testing.T, *cloud) (*Engine, call) {
	return func(t *testing.T, c *cloud) (*Engine, call) {
		c.reach(t, issuer.Switch)
		e, done := c.with(), false
		e.Progress.Out = func(line string) {
			if line == "drop: the gate is open" && !done {
				done = true
				c.pass(time.Hour)
				happen(c)
			}
		}
		return e, applying(issuer.Drop)
	}
}

// rollTroubles are those that the roll's own safeguards stop, and no row.
var rollTroubles = []trouble{
	{"the deadline is near", "initial 0 [roll.deadline]", func(_ *testing.T, c *cloud) (*Engine, call) {
		return c.with(func(config *Config) { config.Deadline.At = c.time.Add(5 * time.Minute) }), applying(issuer.Drop)
	}},
	{"the deadline comes in mid-roll", "mixed 1 [roll.deadline]", func(_ *testing.T, c *cloud) (*Engine, call) {
		c.afterOneServer(func() { c.pass(20 * time.Minute) })
		return c.with(func(config *Config) { config.Deadline.At = c.time.Add(30 * time.Minute) }), applying(issuer.Drop)
	}},
	{"the spec is edited in mid-roll", "mixed 1 [spec.changed]", from(func(c *cloud) { c.afterOneServer(func() { c.revision++ }) })},
	{"the spec is edited while the gate waits", "switch 0 [spec.changed]", whileTheGateWaits(func(c *cloud) { c.revision++ })},
	{"a change is pending after the wait", "switch 0 [kops.pending]", whileTheGateWaits(func(c *cloud) { c.unrelated = []string{"AutoscalingGroup/nodes"} })},
	{"a change is applied during the wait", "switch 0 [kops.unrolled]", whileTheGateWaits((*cloud).applyForeignChange)},
	{"a server goes missing during the wait", "trust 0 [servers.known]", func(t *testing.T, c *cloud) (*Engine, call) {
		c.reach(t, issuer.Trust)
		e := c.with()
		e.Progress.Out = func(line string) {
			if line == "switch: publishing to "+newStore {
				c.instances = c.instances[1:]
			}
		}
		return e, applying(issuer.Switch)
	}},
	{"kops doesn't apply the spec", "initial 0 [spec.applied]", func(_ *testing.T, c *cloud) (*Engine, call) {
		e := c.with()
		e.Writers.Kops = droppingAField{c.fakeCluster}
		return e, applying(issuer.Drop)
	}},
	{"another server goes down before the first", "initial 0 [servers.quorum]", from(func(c *cloud) {
		c.onPass = func(time.Duration) {
			if len(c.template.Additional) > 0 {
				c.instances[2].unready = true
				c.instances[1].unready = true
			}
		}
	})},
	{"another goes down just before the second", "mixed 1 [servers.quorum]", justBeforeTheSecondServer(func(c *cloud) {
		c.those(c.outdated)[1].upAt = c.time.Add(24 * time.Hour)
	})},
	{"no successor comes", "initial 1 [servers.replaced]", from(func(c *cloud) {
		c.afterOneServer(func() { c.instances = c.instances[:3] })
	})},
	{"the successor has other issuers", "initial 1 [servers.replaced]", from(func(c *cloud) {
		c.afterOneServer(func() { c.instances[3].issuers = issuer.Issuers{oldIssuer} })
	})},
	{"a client outside is rejected", "switch 2 [drop.canary drop.retry]", func(t *testing.T, c *cloud) (*Engine, call) {
		c.reach(t, issuer.Switch)
		c.outsider = true
		return c.with(), applying(issuer.Drop)
	}},
	{"so it is, with a waiver for an earlier trip", "switch 2 [drop.canary drop.retry]", func(t *testing.T, c *cloud) (*Engine, call) {
		c.reach(t, issuer.Switch)
		c.outsider = true
		return c.with(waiving("drop.retry")), applying(issuer.Drop)
	}},
	{"the drop keeps the cluster from validating", "switch 2 [drop.canary drop.retry]", func(t *testing.T, c *cloud) (*Engine, call) {
		c.reach(t, issuer.Switch)
		c.outsider = true
		c.onRoll = func(ctx context.Context, group string) (bool, error) {
			c.onRoll = nil
			_, _ = c.world.RollGroup(ctx, group)
			c.pass(15 * time.Minute)
			return false, errors.Join(kops.ErrNotValidated, &kops.Error{Err: errPassing})
		}
		return c.with(), applying(issuer.Drop)
	}},
	{"a system pod fails after the last server", "trust 3 [system.ready]", func(_ *testing.T, c *cloud) (*Engine, call) {
		c.afterOneServer(func() { c.sick = issuer.Checks{{ID: "system.ready", Result: issuer.Fail}} })
		return c.with(), applying(issuer.Trust)
	}},
	{"no pod starts after the drop", "drop 3 [nodes.sandbox]", func(t *testing.T, c *cloud) (*Engine, call) {
		c.reach(t, issuer.Switch)
		c.afterOneServer(func() { c.failing = "nodes.sandbox" })
		return c.with(), applying(issuer.Drop)
	}},
}

// at makes something happen at the first line of progress that has a text.
func at(e *Engine, text string, happen func()) {
	done := false
	e.Progress.Out = func(line string) {
		if !done && strings.Contains(line, text) {
			done = true
			happen()
		}
	}
}

func TestTheSafetyRuleIsAskedAgainBeforeEachPointOfNoReturn(t *testing.T) {
	for moment, never := range map[string]string{"publishing to": "spec", "running kops update": "server"} {
		o := newFakeCluster()
		o.expecter(t)(issuer.Trust)(o.with().Apply(t.Context(), issuer.Trust, RefreshAll))
		e := o.with()
		o.writes = nil
		at(e, moment, func() { o.instances[0].issuers = issuer.Issuers{oldIssuer} })
		if r, err := e.Apply(t.Context(), issuer.Switch, RefreshAll); err != nil || finding(r, "step.unsafe").Result != issuer.Fail || slices.Contains(o.writes, never) {
			t.Errorf("a server lost NEW at %q: %v %v, after %v", moment, obstacles(r), err, slices.Compact(o.writes))
		}
	}
}

func TestAnEditOfASpecThatWasWrittenEarlierIsNotApplied(t *testing.T) {
	o := newFakeCluster()
	o.spec = fieldsOf[issuer.Trust]
	e := o.with()
	at(e, "checking that system pods", func() { o.revision++ })
	if o.expecter(t)(issuer.Initial, "spec.changed")(e.Apply(t.Context(), issuer.Trust, RefreshAll)); slices.Contains(o.writes, "update") {
		t.Error("kops update was run")
	}
}

// A server that nobody saw start, after a write to kOps' state, may have followed one that signed with OLD.
func TestADropEndsAtOnceWhenItsSwitchTimeBecomesVoid(t *testing.T) {
	for _, lastMoment := range []bool{false, true} {
		o, spoiled := newFakeCluster(), false
		o.expecter(t)(issuer.Switch)(o.with().Apply(t.Context(), issuer.Switch, RefreshAll))
		spoil := func() {
			if !spoiled && o.terminations == 7 {
				spoiled, o.those(o.outdated)[1].id = true, "i-stranger"
				o.stamp++
			}
		}
		e, lines := o.with(), []string{}
		e.Progress.Out = func(line string) {
			if spoiled && !strings.Contains(line, "waiting") && !strings.Contains(line, "switch time") && !strings.Contains(line, "asking kops") {
				lines = append(lines, line)
			}
		}
		if lastMoment {
			e.Readers.Kops = onSpec{o, func() {
				if record, _ := state.Parse(o.record); record.Canary != nil && len(record.Canary.Watched) > 0 {
					spoil()
				}
			}}
		} else {
			o.onRoll = func(ctx context.Context, group string) (bool, error) {
				defer spoil()
				return o.world.RollGroup(ctx, group)
			}
		}
		o.expecter(t)(issuer.Drop)(e.Apply(t.Context(), issuer.Drop, RefreshAll))
		if len(lines) == 0 || lines[0] != "switch: checking the gate" {
			t.Errorf("at the last moment: %t; it went on with %q", lastMoment, lines)
		}
	}
}

func TestDoneTakesALookThatShowsTheGoal(t *testing.T) {
	now := Snapshot{Servers: []issuer.Server{{Issuers: issuer.Issuers{newIssuer, oldIssuer}}, {Issuers: issuer.Issuers{oldIssuer, newIssuer}}}}
	now.Record.From, now.Record.To = oldIssuer, newIssuer
	for goal, shown := range map[Goal]bool{
		{Stage: issuer.Trust}: true, {Stage: issuer.Switch}: false,
		{Stage: issuer.Switch, Back: true}: true, {Stage: issuer.Trust, Back: true}: false,
	} {
		if err := requireGoal(now, goal); (err == nil) != shown {
			t.Errorf("%+v: %v", goal, err)
		}
	}
}
