package rollout

import (
	"context"
	"fmt"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"issuer-migrate/internal/kube/refresh"
	"issuer-migrate/pkg/issuer"
)

// trouble is a cluster with one thing wrong. make returns the engine and the call that must stop for it.
type trouble struct {
	name string
	// want is the stage, the number of servers that the call replaces, and the checks that hold it up.
	want string
	make func(t *testing.T, c *cloud) (*Engine, call)
}

type call func(context.Context, *Engine) (Report, error)

func applying(until issuer.Stage) call {
	return func(ctx context.Context, e *Engine) (Report, error) { return e.Apply(ctx, until, RefreshAll) }
}

func rollingBack(to issuer.Stage) call {
	return func(ctx context.Context, e *Engine) (Report, error) { return e.Rollback(ctx, to, RefreshAll) }
}

func (c *cloud) guarding(f issuer.Fields) (*Engine, call) {
	return c.with(dry), func(ctx context.Context, e *Engine) (Report, error) { return e.Guard(ctx, c.describe(f)) }
}

func (c *cloud) reach(t *testing.T, stage issuer.Stage) {
	t.Helper()
	c.expecter(t)(stage)(c.with(waiving("roles.lifecycle")).Apply(t.Context(), stage, RefreshAll))
}

// afterOneServer makes something happen once the next server has been replaced.
func (c *cloud) afterOneServer(happen func()) {
	c.onRoll = func(ctx context.Context, group string) (bool, error) {
		c.onRoll = nil
		defer happen()
		return c.world.RollGroup(ctx, group)
	}
}

// failingAt is an apply to the drop, from a stage at which a check begins to fail.
func failingAt(stage issuer.Stage, id string) func(*testing.T, *cloud) (*Engine, call) {
	return func(t *testing.T, c *cloud) (*Engine, call) {
		if stage != issuer.Initial {
			c.reach(t, stage)
		}
		if c.failing = id; id == "system.ready" {
			c.sick = issuer.Checks{{ID: id, Result: issuer.Fail}}
		}
		return c.with(), applying(issuer.Drop)
	}
}

// from is an apply to the drop, of a cluster that a function has changed.
func from(change func(*cloud), edits ...func(*Config)) func(*testing.T, *cloud) (*Engine, call) {
	return func(_ *testing.T, c *cloud) (*Engine, call) {
		change(c)
		return c.with(edits...), applying(issuer.Drop)
	}
}

func (c *cloud) applyForeignChange() {
	c.templates, c.foreignChanges = c.templates+1, c.foreignChanges+1
}

var rowTroubles = []trouble{
	{"a server is missing", "initial 0 [servers.known]", func(_ *testing.T, c *cloud) (*Engine, call) {
		c.instances = c.instances[1:]
		return c.guarding(fieldsOf[issuer.Trust])
	}},
	{"an upgrade is pending", "initial 0 [kubernetes.upgrade]", from(func(c *cloud) { c.tweak = func(m *issuer.Cluster) { m.KubernetesVersion = "1.35.0" } })},
	{"a third issuer is removed", "initial 0 [holders.unproven]", func(_ *testing.T, c *cloud) (*Engine, call) {
		c.rollOut(issuer.Fields{Additional: []string{addedIssuer}}, 3)
		return c.guarding(issuer.Fields{})
	}},
	{"the last drop got tokens rejected", "switch 0 [drop.retry]", func(t *testing.T, c *cloud) (*Engine, call) {
		c.outsider = true
		c.expecter(t)(issuer.Switch, "drop.canary", "drop.retry")(c.with().Apply(t.Context(), issuer.Drop, RefreshAll))
		return c.with(), applying(issuer.Drop)
	}},
	{"a drop is resumed with an old token", "mixed 0 [holders.self]", func(t *testing.T, c *cloud) (*Engine, call) {
		c.reach(t, issuer.Switch)
		ctx, kill := context.WithCancel(t.Context())
		c.afterOneServer(kill)
		_, _ = c.with().Apply(ctx, issuer.Drop, RefreshAll)
		c.pass(5 * time.Minute)
		c.failing = "holders.self"
		return c.with(), applying(issuer.Drop)
	}},
	{"nobody owns the spec", "initial 0 [spec.owner]", from(func(*cloud) {}, func(c *Config) { c.Owner = "" })},
	{"kops is another version", "initial 0 [kops.version]", from(func(c *cloud) { c.last = "1.36.1" })},
	{"a right is missing", "initial 0 [permissions.kubernetes]", failingAt(issuer.Initial, "permissions.kubernetes")},
	{"an exclusion is mistyped", "initial 0 [refresh.exclude]", func(_ *testing.T, c *cloud) (*Engine, call) {
		e := c.with(func(c *Config) { c.Exclude = []string{"ns/tpyo"} })
		e.Readers.Objects = previewing{c.world, func(context.Context, []issuer.PodRef, refresh.Options) (refresh.Result, error) {
			return refresh.Result{Checks: issuer.Checks{{ID: "refresh.exclude", Result: issuer.Fail, Subject: "ns/tpyo"}}}, nil
		}}
		return e, applying(issuer.Trust)
	}},
	{"a pod beside a server has local data", "initial 0 [refresh.disruption]", from(func(c *cloud) {
		c.onServers = issuer.Checks{{ID: "refresh.disruption", Result: issuer.Fail, Subject: "ns/queue"}}
	})},
	{"somebody's change is pending", "initial 0 [kops.pending]", from(func(c *cloud) { c.unrelated = []string{"AutoscalingGroup/nodes"} })},
	{"somebody's change is applied and not rolled", "initial 0 [kops.unrolled]", from((*cloud).applyForeignChange)},
	{"such a change comes in mid-roll", "mixed 0 [kops.unrolled]", func(t *testing.T, c *cloud) (*Engine, call) {
		ctx, kill := context.WithCancel(t.Context())
		c.afterOneServer(kill)
		_, _ = c.with().Apply(ctx, issuer.Drop, RefreshAll)
		c.pass(5 * time.Minute)
		c.applyForeignChange()
		return c.with(), applying(issuer.Drop)
	}},
	{"the cluster is ill", "initial 0 [cluster.health]", failingAt(issuer.Initial, "cluster.health")},
	{"a pipeline's drop gets tokens rejected", "mixed 0 [drop.canary]", func(t *testing.T, c *cloud) (*Engine, call) {
		c.fakeCluster = proposeDrop(t)
		c.outsider = true
		c.rollOut(fieldsOf[issuer.Drop], 1)
		return c.guarding(fieldsOf[issuer.Drop])
	}},
	{"a system pod fails before trust", "initial 0 [system.ready]", failingAt(issuer.Initial, "system.ready")},
	{"a pod holds a token", "switch 0 [holders.pods holders.host]", func(t *testing.T, c *cloud) (*Engine, call) {
		c.reach(t, issuer.Switch)
		c.probed = issuer.Checks{{ID: "holders.host", Result: issuer.Fail}}
		return c.with(), applying(issuer.Drop)
	}},
	{"a system pod fails before the drop", "switch 0 [holders.pods system.ready]", failingAt(issuer.Switch, "system.ready")},
	{"no pod starts on a node", "switch 0 [holders.pods nodes.sandbox]", failingAt(issuer.Switch, "nodes.sandbox")},
	{"a new server refuses the others' tokens", "mixed 1 [servers.tokens]", from(func(c *cloud) { c.afterOneServer(func() { c.failing = "servers.tokens" }) })},

	{"a store is added the plain way", "initial 0 [step.unsafe]", func(_ *testing.T, c *cloud) (*Engine, call) {
		return c.guarding(issuer.Fields{Discovery: &issuer.Discovery{Store: newStore, EnableProvider: true}})
	}},
	{"later updates are left to the user", "initial 0 [roles.lifecycle]", func(_ *testing.T, c *cloud) (*Engine, call) {
		c.withIRSA()
		return c.with(), applying(issuer.Switch)
	}},
	{"a group keeps its instances", "initial 0 [groups.rollable]", from(func(c *cloud) { c.groups[0].KeepsInstances = true })},
	{"the key was replaced and not rolled", "initial 0 [keys.rotation]", from(func(c *cloud) { c.bootKey = "2" })},
	{"so it was before a rename", "initial 0 [keys.rotation]", from(func(c *cloud) { c.bootKey = "2" }, func(c *Config) { c.Target = issuer.Target{To: "https://oidc.example.com"} })},
	{"so it was before a rollback", "trust 0 [keys.rotation]", func(t *testing.T, c *cloud) (*Engine, call) {
		c.reach(t, issuer.Trust)
		c.bootKey = "2"
		return c.with(), rollingBack(issuer.Initial)
	}},
	{"and before a pipeline's change", "initial 0 [keys.rotation]", func(_ *testing.T, c *cloud) (*Engine, call) {
		c.bootKey = "2"
		return c.guarding(fieldsOf[issuer.Trust])
	}},
	{"the account is another", "initial 0 [aws.account]", failingAt(issuer.Initial, "aws.account")},
	{"the bucket is unusable", "initial 0 [discovery.bucket]", failingAt(issuer.Initial, "discovery.bucket")},
	{"a pod has a role through NEW", "switch 0 [rollback.dependents]", func(t *testing.T, c *cloud) (*Engine, call) {
		c.reach(t, issuer.Switch)
		c.awsUsers = []issuer.PodRef{{Namespace: "shop", Name: "web"}}
		return c.with(), rollingBack(issuer.Trust)
	}},
	{"the documents can't be read, before trust", "initial 0 [discovery.served]", failingAt(issuer.Initial, "discovery.served")},
	{"nor before the switch", "trust 0 [discovery.served]", failingAt(issuer.Trust, "discovery.served")},
	{"nothing is published", "trust 0 [discovery.served]", func(t *testing.T, c *cloud) (*Engine, call) {
		c.reach(t, issuer.Trust)
		return c.guarding(fieldsOf[issuer.Switch])
	}},
	{"the documents are gone before the drop", "switch 0 [discovery.served]", func(t *testing.T, c *cloud) (*Engine, call) {
		c.fakeCluster = readyFor(t, issuer.Switch, false)
		c.failing = "discovery.served"
		return c.guarding(fieldsOf[issuer.Drop])
	}},
	{"a verifier outside knows only OLD", "trust 3 [verifiers.outside]", failingAt(issuer.Initial, "verifiers.outside")},
	{"only the logs from before trust show one", "trust 0 [verifiers.outside]", func(t *testing.T, c *cloud) (*Engine, call) {
		c.visited = true
		first := c.with()
		first.table = c.table
		_, _ = first.Apply(t.Context(), issuer.Trust, RefreshAll)
		return c.with(), applying(issuer.Drop)
	}},
	{"OLD's documents are gone", "switch 0 [discovery.old-served]", func(t *testing.T, c *cloud) (*Engine, call) {
		c.withIRSA()
		c.reach(t, issuer.Switch)
		c.failing = "discovery.old-served"
		return c.with(), rollingBack(issuer.Trust)
	}},
	{"a role trusts only OLD", "trust 0 [roles.trust]", failingAt(issuer.Trust, "roles.trust")},
	{"a role has lost OLD before the drop", "switch 0 [roles.trust]", func(t *testing.T, c *cloud) (*Engine, call) {
		c.withIRSA()
		c.trusting = []string{"web"}
		c.reach(t, issuer.Switch)
		c.trusting = nil
		return c.with(), applying(issuer.Drop)
	}},
	{"Terraform has taken OLD from a role", "mixed 0 [roles.trust]", func(t *testing.T, c *cloud) (*Engine, call) {
		former := c.withIRSA()
		c.trusting = []string{"web"}
		c.reach(t, issuer.Trust)
		c.published, c.trusting = true, nil
		c.rollOut(issuer.Fields{Issuer: newIssuer, Additional: []string{former}, Discovery: newDiscovery}, 1)
		c.expecter(t)(issuer.Mixed, "roles.trust")(c.with().Record(t.Context()))
		return c.with(), func(ctx context.Context, e *Engine) (Report, error) { return e.Verify(ctx, VerifyOptions{}) }
	}},
	{"STS refuses NEW", "mixed 1 [sts.assume-role]", func(t *testing.T, c *cloud) (*Engine, call) {
		c.withIRSA()
		c.reach(t, issuer.Trust)
		c.refuses = refusingNew
		return c.with(waiving("roles.lifecycle")), applying(issuer.Switch)
	}},
	{"and a pipeline is run again", "mixed 0 [sts.assume-role]", func(t *testing.T, c *cloud) (*Engine, call) {
		c.withIRSA()
		c.refuses = refusingNew
		_, _ = c.with(waiving("roles.lifecycle")).Apply(t.Context(), issuer.Switch, RefreshAll)
		return c.guarding(c.spec)
	}},
	{"STS refuses NEW before the drop", "switch 0 [sts.assume-role]", func(t *testing.T, c *cloud) (*Engine, call) {
		c.withIRSA()
		c.reach(t, issuer.Switch)
		c.refuses = refusingNew
		return c.with(), applying(issuer.Drop)
	}},
	{"the key is replaced in mid-roll", "mixed 1 [keys.rotation]", from(func(c *cloud) { c.afterOneServer(func() { c.bootKey = "2" }) })},
	{"kops update spoils the documents", "trust 0 [discovery.served]", func(t *testing.T, c *cloud) (*Engine, call) {
		c.reach(t, issuer.Trust)
		c.onPass = func(time.Duration) {
			if c.template.Issuer == newIssuer {
				c.failing = "discovery.served"
			}
		}
		return c.with(), applying(issuer.Drop)
	}},
}

// verdict runs the call with a table, or with nil with the whole one.
func (tr trouble) verdict(t *testing.T, table []row) string {
	t.Helper()
	c := newCloud("web")
	c.table = table
	e, run := tr.make(t, c)
	before := c.terminations
	e.table = table
	r, err := run(t.Context(), e)
	if err != nil {
		return err.Error()
	}
	var ids []string
	for _, found := range unmet(r.Checks) {
		if !slices.Contains(ids, found.ID) {
			ids = append(ids, found.ID)
		}
	}
	if (r.Outcome == Done) != (ids == nil) {
		t.Errorf("%s: the outcome is %s, with %v", tr.name, r.Outcome, ids)
	}
	return fmt.Sprint(r.Stage, " ", c.terminations-before, " ", ids)
}

func TestEachTroubleStopsTheRunWhereItShould(t *testing.T) {
	for _, tr := range slices.Concat(rowTroubles, rollTroubles, keyTroubles) {
		t.Run(tr.name, func(t *testing.T) {
			if got := tr.verdict(t, nil); got != tr.want {
				t.Errorf("got %s, want %s", got, tr.want)
			}
		})
	}
}

// A new row needs a trouble that only it stops.
func TestNoRowCanBeRemovedUnnoticed(t *testing.T) {
	name := func(f any) string {
		return strings.TrimPrefix(runtime.FuncForPC(reflect.ValueOf(f).Pointer()).Name(), "issuer-migrate/pkg/rollout.")
	}
	try := func(table []row, troubles []trouble, own func(row) bool) {
		for i, r := range table {
			without := slices.Delete(slices.Clone(table), i, i+1)
			if own(r) && !slices.ContainsFunc(troubles, func(tr trouble) bool { return tr.verdict(t, without) != tr.want }) {
				t.Errorf("no trouble ends otherwise without the row %s when %s", name(r.require), name(r.when))
			}
		}
	}
	try(tableOf(issuerMove{}), rowTroubles, func(row) bool { return true })
	try(tableOf(keyMove{}), keyTroubles, func(r row) bool {
		return !slices.ContainsFunc(sharedRows, func(shared row) bool { return name(shared.require) == name(r.require) })
	})
}
