package rollout

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"issuer-migrate/internal/cluster"
	"issuer-migrate/internal/kops"
	"issuer-migrate/internal/kube/refresh"
	"issuer-migrate/pkg/issuer"
)

func TestPreflightStopsBeforeAnyChange(t *testing.T) {
	for _, tc := range []struct {
		id   string
		make func(*fakeCluster, *Config)
	}{
		{"spec.owner", func(_ *fakeCluster, c *Config) { c.Owner = "" }},
		{"spec.owner", func(_ *fakeCluster, c *Config) { c.Owner = "terraform" }},
		{"kops.version", func(o *fakeCluster, _ *Config) { o.binary, o.last = "1.28.4", "1.28.4" }},
		{"kops.version", func(o *fakeCluster, _ *Config) { o.last = "1.36.1" }},
		{"kops.version", func(o *fakeCluster, _ *Config) { o.last = "could get cluster version" }},
		{"kops.pending", func(o *fakeCluster, _ *Config) { o.unrelated = []string{"AutoscalingGroup/nodes"} }},
		{"kubernetes.upgrade", func(o *fakeCluster, _ *Config) { o.tweak = func(c *issuer.Cluster) { c.KubernetesVersion = "1.35.0" } }},
		{"issuer.from", func(_ *fakeCluster, c *Config) { c.Target.From = oldIssuer + "/" }},
		{"servers.known", func(o *fakeCluster, _ *Config) { o.instances = o.instances[1:] }},
		{"roll.deadline", func(o *fakeCluster, c *Config) { c.Deadline.At = o.time.Add(5 * time.Minute) }},
	} {
		t.Run(tc.id, func(t *testing.T) {
			o := newFakeCluster()
			m := o.with(func(c *Config) { tc.make(o, c) })
			o.expecter(t)(issuer.Initial, tc.id)(m.Apply(t.Context(), issuer.Drop, RefreshAll))
			if o.revision != 0 || o.terminations != 0 {
				t.Errorf("the spec was written %d times, and %d servers were replaced", o.revision, o.terminations)
			}
		})
	}
}

func TestARescueReportsTheClusterAsItLeavesIt(t *testing.T) {
	o := newFakeCluster()
	o.breakIt()
	report, err := o.with(func(c *Config) { c.Target.From = oldIssuer }).Apply(t.Context(), issuer.Drop, RefreshAll)
	o.expecter(t)(issuer.Drop)(report, err)
	for _, id := range []string{"issuers.safe", "cluster.health"} {
		if !slices.ContainsFunc(report.Checks, func(c issuer.Check) bool { return c.ID == id && c.Result == issuer.Pass }) {
			t.Errorf("%s doesn't pass: %+v", id, report.Checks)
		}
	}
}

func TestARepairGoesOnIfTheLastSoundServerIsReplacedFromOutside(t *testing.T) {
	o := newFakeCluster()
	o.breakIt()
	m := o.with()
	m.Writers.Kops = failingWrite{o}
	if _, err := m.Apply(t.Context(), issuer.Drop, RefreshAll); !errors.Is(err, errPassing) {
		t.Fatalf("the first run ended with %v", err)
	}
	for _, i := range o.those(func(i *instance) bool { return !i.plain }) {
		o.end(i)
		o.pass(5 * time.Minute)
	}
	o.expecter(t)(issuer.Drop)(o.with().Apply(t.Context(), issuer.Drop, RefreshAll))
}

type failingWrite struct{ *fakeCluster }

func (failingWrite) Write(context.Context, kops.Spec, issuer.Fields) (kops.Spec, error) {
	return kops.Spec{}, errPassing
}

func TestRestoringOLDAppliesUnrelatedChangesButNotToRoles(t *testing.T) {
	for task, restored := range map[string]bool{"AutoscalingGroup/nodes": true, "IAMRolePolicy/own": false} {
		o := newFakeCluster()
		o.outsider = true
		o.onRoll = func(ctx context.Context, group string) (bool, error) {
			if !o.describe(o.spec).Issuers().Accepts(oldIssuer) {
				o.unrelated = []string{task}
			}
			return o.world.RollGroup(ctx, group)
		}
		r, err := o.with().Apply(t.Context(), issuer.Drop, RefreshAll)
		if err != nil || o.describe(o.template).Issuers().Accepts(oldIssuer) != restored {
			t.Errorf("with %s pending: at %s, %v, %v", task, r.Stage, obstacles(r), err)
		}
	}
}

func TestPodAgesAloneDontOpenTheGate(t *testing.T) {
	o := newFakeCluster()
	o.expecter(t)(issuer.Switch)(o.with().Apply(t.Context(), issuer.Switch, RefreshAll))
	o.expecter(t)(issuer.Switch)(o.with().Refresh(t.Context(), false, RefreshAll, refresh.Options{}))
	o.probed, o.probePasses = issuer.Checks{{ID: "holders.host", Result: issuer.Fail}}, 0
	o.expecter(t)(issuer.Switch, "holders.host")(o.with().Apply(t.Context(), issuer.Drop, RefreshAll))
	if o.probePasses != 1 {
		t.Errorf("the nodes were probed %d times, want once", o.probePasses)
	}
}

func TestWithoutYesNothingChanges(t *testing.T) {
	o, ctx := newFakeCluster(), t.Context()
	expect := o.expecter(t)
	expect(issuer.Initial)(o.with(dry).Apply(ctx, issuer.Drop, RefreshAll))
	expect(issuer.Initial)(o.with(dry).Publish(ctx))
	if o.revision != 0 || o.record != nil || o.published || len(o.events) > 0 {
		t.Fatalf("revision %d, record %s, published %t, events %v", o.revision, o.record, o.published, o.events)
	}
	expect(issuer.Switch)(o.with().Apply(ctx, issuer.Switch, RefreshSystem))
	record, revision := string(o.record), o.revision
	expect(issuer.Switch)(o.with(dry).Rollback(ctx, issuer.Initial, RefreshSystem))
	if o.revision != revision || string(o.record) != record || o.terminations != 6 {
		t.Errorf("revision %d, %d replacements, record %s", o.revision, o.terminations, o.record)
	}
	if want := []string{"StageStarted", "StageCompleted", "StageStarted", "StageCompleted"}; !slices.Equal(o.events, want) {
		t.Errorf("events %v", o.events)
	}
}

func TestWaitStaysForHolders(t *testing.T) {
	o, ctx := newFakeCluster(), t.Context()
	expect := o.expecter(t)
	expect(issuer.Switch)(o.with().Apply(ctx, issuer.Switch, RefreshSystem))
	o.still = true // no pod is replaced by chance
	for _, p := range o.pods {
		p.reloads = true
	}
	apps := slices.DeleteFunc(slices.Clone(o.pods), func(p *pod) bool { return p.system })
	r, err := o.with().Apply(ctx, issuer.Drop, RefreshSystem)
	expect(issuer.Switch, "holders.pods")(r, err)
	due, _ := r.Checks.Waiting()

	start := o.time
	expect(issuer.Switch, "holders.pods")(o.with(waiting(10*time.Minute)).Apply(ctx, issuer.Drop, RefreshSystem))
	if stayed := o.time.Sub(start); stayed != 10*time.Minute {
		t.Errorf("--wait 10m stayed for %s", stayed)
	}
	for _, p := range o.pods {
		p.reloads = true
	}
	var dropped time.Time
	o.onRoll = func(ctx context.Context, group string) (bool, error) {
		dropped = cmp.Or(dropped, o.time)
		return o.world.RollGroup(ctx, group)
	}
	expect(issuer.Drop)(o.with(waiting(3*time.Hour)).Apply(ctx, issuer.Drop, RefreshSystem))
	if late := dropped.Sub(due); late < 0 || late > 10*time.Minute {
		t.Errorf("the drop was due at %s, and began at %s", due, dropped)
	}
	if len(apps) == 0 || slices.ContainsFunc(apps, func(p *pod) bool { return !slices.Contains(o.pods, p) }) {
		t.Error("an application pod was replaced")
	}
}

func TestARollThatGoesWrongStopsAtOneServer(t *testing.T) {
	for id, roll := range map[string]func(*fakeCluster, context.Context, string) (bool, error){
		"spec.changed": func(o *fakeCluster, ctx context.Context, group string) (bool, error) {
			o.revision++
			return o.world.RollGroup(ctx, group)
		},
		"kops.validation": func(*fakeCluster, context.Context, string) (bool, error) {
			return false, errors.Join(kops.ErrNotValidated, &kops.Error{Err: errors.New("exit status 1")})
		},
		// The successor boots with the flags of before.
		"servers.replaced": func(o *fakeCluster, _ context.Context, _ string) (bool, error) {
			o.terminations++
			o.end(o.instances[0])
			o.instances[len(o.instances)-1].issuers = issuer.Issuers{oldIssuer}
			return true, nil
		},
	} {
		t.Run(id, func(t *testing.T) {
			o := newFakeCluster()
			o.onRoll = func(ctx context.Context, group string) (bool, error) { return roll(o, ctx, group) }
			r, err := o.with().Apply(t.Context(), issuer.Drop, RefreshAll)
			o.expecter(t)(r.Stage, id)(r, err)
			if o.terminations > 1 {
				t.Errorf("%d servers were replaced", o.terminations)
			}
		})
	}
}

func TestAWaitEndsAndSaysWhatItWaitedFor(t *testing.T) {
	o := newFakeCluster()
	o.onRoll = func(context.Context, string) (bool, error) {
		o.instances = o.instances[1:] // and no successor ever comes
		return true, nil
	}
	r, err := o.with().Apply(t.Context(), issuer.Drop, RefreshAll)
	o.expecter(t)(issuer.Initial, "servers.replaced")(r, err)
	if got := obstacles(r)[0]; !strings.Contains(got, "waited 30m0s, but group cp-0 has 0 of its 1 API servers") {
		t.Error(got)
	}
}

func TestRollbackIsBlockedByDependents(t *testing.T) {
	o, ctx := newFakeCluster(), t.Context()
	expect := o.expecter(t)
	expect(issuer.Drop)(o.with().Apply(ctx, issuer.Drop, RefreshAll))
	o.awsUsers = []issuer.PodRef{{Namespace: "shop", Name: "web"}}
	expect(issuer.Switch, "rollback.dependents")(o.with().Rollback(ctx, issuer.Trust, RefreshSystem))
	o.awsUsers, o.tweak = nil, func(c *issuer.Cluster) { c.ExternalPermissions = true }
	expect(issuer.Switch, "rollback.dependents")(o.with().Rollback(ctx, issuer.Trust, RefreshSystem))
	o.tweak = nil
	expect(issuer.Trust)(o.with().Rollback(ctx, "", RefreshSystem))
}

type noProbes struct{ *fakeCluster }

func (noProbes) Holders(context.Context, cluster.Search) (cluster.Evidence, error) {
	return cluster.Evidence{}, errors.New("holders were looked for")
}

func TestRollbackNeedsNoEvidenceIfNewNeverSigned(t *testing.T) {
	o := newFakeCluster()
	expect := o.expecter(t)
	expect(issuer.Trust)(o.with().Apply(t.Context(), issuer.Trust, RefreshSystem))
	m := o.with()
	m.Readers.Tokens = noProbes{o}
	expect(issuer.Initial)(m.Rollback(t.Context(), "", RefreshSystem))
}

func TestRepeatingARollbackThatWasHeldUpGoesNoFurther(t *testing.T) {
	o, ctx := newFakeCluster(), t.Context()
	o.expecter(t)(issuer.Drop)(o.with().Apply(ctx, issuer.Drop, RefreshAll))
	o.sick = issuer.Checks{{ID: "system.ready", Result: issuer.Fail}} // why one rolls back
	o.expecter(t)(issuer.Switch, "system.ready")(o.with().Rollback(ctx, "", RefreshSystem))
	o.sick = nil
	before := o.terminations
	if o.expecter(t)(issuer.Switch)(o.with().Rollback(ctx, "", RefreshSystem)); o.terminations != before {
		t.Errorf("%d more servers were replaced", o.terminations-before)
	}
}

func TestRolesAreEditedOnlyOnceTheIssuerIsProven(t *testing.T) {
	for name, command := range map[string]func(*fakeCluster, *Engine) (Report, error){
		"apply": func(_ *fakeCluster, e *Engine) (Report, error) {
			return e.Apply(t.Context(), issuer.Switch, RefreshSystem)
		},
		"publish": func(_ *fakeCluster, e *Engine) (Report, error) { return e.Publish(t.Context()) },
		"next": func(o *fakeCluster, e *Engine) (Report, error) {
			_, r, err := e.Next(t.Context(), o.describe(o.spec), false)
			return r, err
		},
	} {
		for _, failing := range []string{"discovery.served", ""} {
			o := newFakeCluster()
			o.expecter(t)(issuer.Trust)(o.with().Apply(t.Context(), issuer.Trust, RefreshSystem))
			o.published, o.failing = true, failing
			r, err := command(o, o.with(func(c *Config) { c.AllowRoleEdits = true }))
			if proven := failing == ""; err != nil || r.Checks.Open() != proven || slices.Contains(o.writes, "roles") != proven {
				t.Errorf("%s with %q failing: %v %v, and it changed %v", name, failing, obstacles(r), err, slices.Compact(o.writes))
			}
		}
	}
}

func TestStatusSaysWhenNothingWatchesADrop(t *testing.T) {
	o := proposeDrop(t)
	warns := func() bool {
		status, _, err := o.with(dry).Status(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		return slices.ContainsFunc(status.Explanation, func(line string) bool { return strings.Contains(line, "no run is watching") })
	}
	if warns() {
		t.Error("it warns before the drop")
	}
	if o.rollOut(fieldsOf[issuer.Drop], 1); !warns() {
		t.Error("it says nothing of a drop that was left half way")
	}
	if o.loseLock = func(error) {}; warns() {
		t.Error("it warns while a run holds the lock")
	}
}
