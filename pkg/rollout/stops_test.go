package rollout

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"issuer-migrate/internal/kops"
	"issuer-migrate/pkg/issuer"
	"issuer-migrate/pkg/oidc"
	"issuer-migrate/pkg/verify"
)

// odd is a calm model cluster with three servers, in which single things can be made to go wrong.
type odd struct {
	*world
	binary, last string
	unrelated    []string
	sick         issuer.Checks
	awsUsers     []issuer.PodRef
	roles        issuer.Checks
	// probed is what only the node probe finds.
	probed      issuer.Checks
	probePasses int
	// onRoll replaces what a rolling update does. keptRoles lists, for each update, whether it left the roles alone.
	onRoll    func(ctx context.Context, group string) (bool, error)
	keptRoles []bool
	events    []string
}

func newOdd() *odd {
	for seed := uint64(0); ; seed++ {
		if w := newWorld(seed); len(w.groups) == 3 && len(w.instances) == 3 && w.spec.Equal(issuer.Fields{}) {
			return &odd{world: w, binary: "1.37.0", last: "1.37.0"}
		}
	}
}

func (o *odd) Versions(context.Context) (string, string, error) { return o.binary, o.last, nil }

func (o *odd) Preview(ctx context.Context, keep bool, groups []issuer.Group, values []string) (kops.Pending, error) {
	pending, err := o.world.Preview(ctx, keep, groups, values)
	pending.Unrelated = o.unrelated
	return pending, err
}

func (o *odd) Update(ctx context.Context, keepRoles bool) error {
	o.keptRoles = append(o.keptRoles, keepRoles)
	return o.world.Update(ctx, keepRoles)
}

func (o *odd) RollGroup(ctx context.Context, group string) (bool, error) {
	if o.onRoll != nil {
		return o.onRoll(ctx, group)
	}
	return o.world.RollGroup(ctx, group)
}

func (o *odd) System(context.Context, []issuer.Server, []string, *issuer.Baseline) issuer.Checks {
	return o.sick
}

func (o *odd) Holders(ctx context.Context, search verify.Search) (verify.Evidence, error) {
	evidence, err := o.world.Holders(ctx, search)
	if search.NodeProbe {
		evidence.Checks = append(evidence.Checks, o.probed...)
		o.probePasses++
	}
	return evidence, err
}

func (o *odd) AWSUsers(context.Context) ([]issuer.PodRef, error) { return o.awsUsers, nil }

func (o *odd) Roles(context.Context, string, string, bool) (oidc.Roles, error) {
	return oidc.Roles{Checks: o.roles}, nil
}

func (o *odd) event(_ context.Context, _ bool, reason, _ string) { o.events = append(o.events, reason) }

func (o *odd) with(edits ...func(*Config)) *Migrator {
	config := Config{Yes: true, Owner: "kops", Target: issuer.Target{Store: newStore}, Soak: time.Minute}
	for _, edit := range edits {
		edit(&config)
	}
	m := o.migrator(config)
	m.kops, m.inspect, m.evidence, m.cloud, m.records = o, o, o, o, o
	return m
}

func waiving(id string) func(*Config) {
	return func(c *Config) { c.Waivers = append(c.Waivers, issuer.Waiver{ID: id}) }
}

func dry(c *Config) { c.Yes = false }

// expecter returns a function that fails the test unless a call ends at the stage, held up by just these checks.
func (o *odd) expecter(t *testing.T) func(issuer.Stage, ...string) func(Report, error) {
	return func(stage issuer.Stage, ids ...string) func(Report, error) {
		return func(r Report, err error) {
			t.Helper()
			var got []string
			for _, line := range obstacles(r) {
				if id, _, _ := strings.Cut(line, ":"); !slices.Contains(got, id) {
					got = append(got, id)
				}
			}
			if err != nil || r.Stage != stage || !slices.Equal(got, ids) || o.failure != "" {
				t.Fatalf("ended at %s, held up by %v (%v %s); want %s and %v", r.Stage, obstacles(r), err, o.failure, stage, ids)
			}
		}
	}
}

var everything = ApplyOptions{Refresh: RefreshAll}

func TestPreflightStopsBeforeAnyChange(t *testing.T) {
	for _, tc := range []struct {
		id   string
		make func(*odd, *Config)
	}{
		{"spec.owner", func(_ *odd, c *Config) { c.Owner = "" }},
		{"spec.owner", func(_ *odd, c *Config) { c.Owner = "terraform" }},
		{"kops.version", func(o *odd, _ *Config) { o.binary, o.last = "1.28.4", "1.28.4" }},
		{"kops.version", func(o *odd, _ *Config) { o.last = "1.36.1" }},
		{"kops.version", func(o *odd, _ *Config) { o.last = "could get cluster version" }},
		{"kops.pending", func(o *odd, _ *Config) { o.unrelated = []string{"AutoscalingGroup/nodes"} }},
		{"kubernetes.upgrade", func(o *odd, _ *Config) { o.tweak = func(c *issuer.Cluster) { c.KubernetesVersion = "1.35.0" } }},
		{"issuer.from", func(_ *odd, c *Config) { c.Target.From = oldIssuer + "/" }},
		{"servers.known", func(o *odd, _ *Config) { o.instances = o.instances[1:] }},
		{"roll.deadline", func(o *odd, c *Config) { c.Deadline = o.time.Add(5 * time.Minute) }},
	} {
		t.Run(tc.id, func(t *testing.T) {
			o := newOdd()
			m := o.with(func(c *Config) { tc.make(o, c) })
			o.expecter(t)(issuer.Initial, tc.id)(m.Apply(t.Context(), everything))
			if o.revision != 0 || o.terminations != 0 {
				t.Errorf("the spec was written %d times, and %d servers were replaced", o.revision, o.terminations)
			}
		})
	}
}

func TestOutsideVerifiersAreWarnedOfBeforeAnyChange(t *testing.T) {
	o, warned := newOdd(), false
	m := o.with(func(c *Config) {
		c.Progress = func(line string) { warned = warned || strings.Contains(line, "Vault") && o.revision == 0 }
	})
	o.expecter(t)(issuer.Drop)(m.Apply(t.Context(), everything))
	if !warned {
		t.Error("no line of progress named them before the spec was written")
	}
}

func TestARescueReportsTheClusterAsItLeavesIt(t *testing.T) {
	o := newOdd()
	o.breakIt()
	report, err := o.with(func(c *Config) { c.Target.From = oldIssuer }).Apply(t.Context(), everything)
	o.expecter(t)(issuer.Drop)(report, err)
	for _, id := range []string{"issuers.safe", "cluster.health"} {
		if !slices.ContainsFunc(report.Checks, func(c issuer.Check) bool { return c.ID == id && c.Result == issuer.Pass }) {
			t.Errorf("%s doesn't pass: %+v", id, report.Checks)
		}
	}
}

func TestARepairGoesOnIfTheLastSoundServerIsReplacedFromOutside(t *testing.T) {
	o := newOdd()
	o.breakIt()
	m := o.with()
	m.kops = failingWrite{o}
	if _, err := m.Apply(t.Context(), everything); !errors.Is(err, errPassing) {
		t.Fatalf("the first run ended with %v", err)
	}
	for _, i := range o.those(func(i *instance) bool { return !i.plain }) {
		o.end(i)
		o.pass(5 * time.Minute)
	}
	o.expecter(t)(issuer.Drop)(o.with().Apply(t.Context(), everything))
}

type failingWrite struct{ *odd }

func (failingWrite) Write(context.Context, kops.Spec, issuer.Fields) (kops.Spec, error) {
	return kops.Spec{}, errPassing
}

func TestRestoringOLDAppliesUnrelatedChangesButNotToRoles(t *testing.T) {
	for task, restored := range map[string]bool{"AutoscalingGroup/nodes": true, "IAMRolePolicy/own": false} {
		o := newOdd()
		o.outsider = true
		o.onRoll = func(ctx context.Context, group string) (bool, error) {
			if !o.describe(o.spec).Issuers().Accepts(oldIssuer) {
				o.unrelated = []string{task}
			}
			return o.world.RollGroup(ctx, group)
		}
		r, err := o.with().Apply(t.Context(), everything)
		if err != nil || o.describe(o.template).Issuers().Accepts(oldIssuer) != restored {
			t.Errorf("with %s pending: at %s, %v, %v", task, r.Stage, obstacles(r), err)
		}
	}
}

func TestPodAgesAloneDontOpenTheGate(t *testing.T) {
	o := newOdd()
	// The first run has pods to replace, and the second has none.
	for range 2 {
		o.probed, o.probePasses = issuer.Checks{{ID: "holders.host", Result: issuer.Fail}}, 0
		o.expecter(t)(issuer.Switch, "holders.host")(o.with().Apply(t.Context(), everything))
		if o.probePasses != 1 {
			t.Errorf("the nodes were probed %d times, want once", o.probePasses)
		}
	}
}

func TestWithoutYesNothingChanges(t *testing.T) {
	o, ctx := newOdd(), t.Context()
	expect := o.expecter(t)
	expect(issuer.Initial)(o.with(dry).Apply(ctx, everything))
	expect(issuer.Initial)(o.with(dry).Publish(ctx))
	if o.revision != 0 || o.record != nil || o.published || len(o.events) > 0 {
		t.Fatalf("revision %d, record %s, published %t, events %v", o.revision, o.record, o.published, o.events)
	}
	expect(issuer.Switch)(o.with().Apply(ctx, ApplyOptions{Until: issuer.Switch}))
	record, revision := string(o.record), o.revision
	expect(issuer.Switch)(o.with(dry).Rollback(ctx, RollbackOptions{To: issuer.Initial}))
	if o.revision != revision || string(o.record) != record || o.terminations != 6 {
		t.Errorf("revision %d, %d replacements, record %s", o.revision, o.terminations, o.record)
	}
	if want := []string{"StageStarted", "StageCompleted", "StageStarted", "StageCompleted"}; !slices.Equal(o.events, want) {
		t.Errorf("events %v", o.events)
	}
}

func TestAWaiverHoldsForOneStage(t *testing.T) {
	o, ctx := newOdd(), t.Context()
	expect := o.expecter(t)
	o.sick = issuer.Checks{{ID: "system.ready", Result: issuer.Fail}}
	expect(issuer.Trust, "system.ready")(o.with().Apply(ctx, everything))
	// It is recorded for the switch, which another check then stops.
	o.roles = issuer.Checks{{ID: "roles.trust", Result: issuer.Fail}}
	expect(issuer.Trust, "roles.trust")(o.with(waiving("system.ready")).Apply(ctx, everything))
	o.roles = nil
	expect(issuer.Switch, "system.ready")(o.with().Apply(ctx, everything))
	expect(issuer.Drop)(o.with(waiving("system.ready")).Apply(ctx, everything))
}

func TestWaitStaysForHolders(t *testing.T) {
	o, ctx := newOdd(), t.Context()
	expect := o.expecter(t)
	expect(issuer.Switch)(o.with().Apply(ctx, ApplyOptions{Until: issuer.Switch}))
	for i := range 50 { // so many that not all are replaced by chance before the first look
		o.pods = append(o.pods, &pod{name: "old-" + string(rune('A'+i)), issuer: oldIssuer})
	}
	expect(issuer.Switch, "holders.pods")(o.with().Apply(ctx, ApplyOptions{}))
	expect(issuer.Drop)(o.with(func(c *Config) { c.Wait = 1000 * time.Hour }).Apply(ctx, ApplyOptions{}))
}

func TestARollThatGoesWrongStopsAtOneServer(t *testing.T) {
	for id, roll := range map[string]func(*odd, context.Context, string) (bool, error){
		"spec.changed": func(o *odd, ctx context.Context, group string) (bool, error) {
			o.revision++
			return o.world.RollGroup(ctx, group)
		},
		"kops.validation": func(*odd, context.Context, string) (bool, error) {
			return false, &kops.Error{Output: "Error: cluster did not validate within 15m0s", Err: errors.New("exit status 1")}
		},
		// The successor boots with the flags of before.
		"servers.replaced": func(o *odd, _ context.Context, _ string) (bool, error) {
			o.terminations++
			o.end(o.instances[0])
			o.instances[len(o.instances)-1].issuers = issuer.Issuers{oldIssuer}
			return true, nil
		},
	} {
		t.Run(id, func(t *testing.T) {
			o := newOdd()
			o.onRoll = func(ctx context.Context, group string) (bool, error) { return roll(o, ctx, group) }
			r, err := o.with().Apply(t.Context(), everything)
			o.expecter(t)(r.Stage, id)(r, err)
			if o.terminations > 1 {
				t.Errorf("%d servers were replaced", o.terminations)
			}
		})
	}
}

func TestAWaitEndsAndSaysWhatItWaitedFor(t *testing.T) {
	o := newOdd()
	o.onRoll = func(context.Context, string) (bool, error) {
		o.instances = o.instances[1:] // and no successor ever comes
		return true, nil
	}
	r, err := o.with().Apply(t.Context(), everything)
	o.expecter(t)(issuer.Initial, "servers.replaced")(r, err)
	if got := obstacles(r)[0]; !strings.Contains(got, "waited 30m0s, but group cp-0 has 0 of its 1 API servers") {
		t.Error(got)
	}
}

func TestRollbackIsBlockedByDependents(t *testing.T) {
	o, ctx := newOdd(), t.Context()
	expect := o.expecter(t)
	back := RollbackOptions{To: issuer.Trust}
	expect(issuer.Drop)(o.with().Apply(ctx, everything))
	o.awsUsers = []issuer.PodRef{{Namespace: "shop", Name: "web"}}
	expect(issuer.Switch, "rollback.dependents")(o.with().Rollback(ctx, back))
	o.awsUsers, o.tweak = nil, func(c *issuer.Cluster) { c.ExternalPermissions = true }
	expect(issuer.Switch, "rollback.dependents")(o.with().Rollback(ctx, back))
	o.tweak = nil
	expect(issuer.Trust)(o.with().Rollback(ctx, RollbackOptions{}))
}

type noProbes struct{ *odd }

func (noProbes) Holders(context.Context, verify.Search) (verify.Evidence, error) {
	return verify.Evidence{}, errors.New("holders were looked for")
}

func TestRollbackNeedsNoEvidenceIfNewNeverSigned(t *testing.T) {
	o := newOdd()
	expect := o.expecter(t)
	expect(issuer.Trust)(o.with().Apply(t.Context(), ApplyOptions{Until: issuer.Trust}))
	m := o.with()
	m.evidence = noProbes{o}
	expect(issuer.Initial)(m.Rollback(t.Context(), RollbackOptions{}))
}
