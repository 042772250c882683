package rollout

import (
	"slices"
	"testing"
	"time"

	"issuer-migrate/internal/kube/refresh"
	"issuer-migrate/pkg/issuer"
)

// rollOut does what a pipeline does with plain kops, for the first count servers.
func (o *fakeCluster) rollOut(f issuer.Fields, count int) {
	o.replaceAndUpdate(f)
	for _, i := range o.those(o.outdated)[:count] {
		o.end(i)
		o.pass(5 * time.Minute)
	}
}

// withIRSA makes the cluster one that is served from another bucket, and returns its issuer.
func (o *fakeCluster) withIRSA() string {
	const former = "https://former.s3.eu-central-1.amazonaws.com"
	o.startWith(issuer.Fields{Discovery: &issuer.Discovery{Store: "s3://former", EnableProvider: true}}, former)
	return former
}

func TestNextAndGuardThereAndBack(t *testing.T) {
	o, ctx := newFakeCluster(), t.Context()
	expect := o.expecter(t)
	var step Step
	next := func(back bool) (r Report, err error) {
		step, r, err = o.with().Next(ctx, o.describe(o.spec), back)
		return r, err
	}
	guard := func(f issuer.Fields) (Report, error) { return o.with(dry).Guard(ctx, o.describe(f)) }
	plain := issuer.Fields{Discovery: &issuer.Discovery{Store: newStore, EnableProvider: true}}
	expect(issuer.Initial, "step.unsafe")(guard(plain))
	expect(issuer.Initial)(guard(o.spec))

	expect(issuer.Initial)(next(false))
	trust := *step.Fields
	o.rollOut(trust, 2)
	expect(issuer.Mixed, "stage.rolled")(next(false))
	if step.Fields != nil || !slices.Equal(step.Groups, []string{"cp-2"}) {
		t.Fatalf("half way: %+v", step)
	}
	o.rollOut(trust, 1)

	expect(issuer.Trust, "discovery.served")(next(false))
	expect(issuer.Trust)(o.with().Publish(ctx))
	expect(issuer.Trust)(next(false))
	switched := *step.Fields
	expect(issuer.Trust)(guard(switched))
	o.rollOut(switched, 3)

	dropped := switched
	dropped.Additional = nil
	expect(issuer.Switch, "switch.time")(guard(dropped))
	expect(issuer.Switch)(o.with().Refresh(ctx, false, RefreshAll, refresh.Options{}))
	expect(issuer.Switch)(guard(dropped))

	// Reverted and made again, with none of our commands in between.
	o.rollOut(trust, 3)
	o.rollOut(switched, 3)
	expect(issuer.Switch, "switch.time")(guard(dropped))

	expect(issuer.Switch)(next(true))
	if !step.Fields.Equal(trust) {
		t.Fatalf("back from the switch: %+v", step.Fields)
	}
	o.rollOut(trust, 3)
	expect(issuer.Trust, "switch.time")(next(true))
	expect(issuer.Trust)(o.with().Refresh(ctx, true, RefreshAll, refresh.Options{}))
	expect(issuer.Trust)(next(true))
	if !step.Fields.Equal(issuer.Fields{}) {
		t.Fatalf("back from trust: %+v", step.Fields)
	}
	o.rollOut(*step.Fields, 3)
	expect(issuer.Initial)(next(true))
}

func TestMoveBetweenStoresKeepsTheRoles(t *testing.T) {
	o, ctx := newFakeCluster(), t.Context()
	expect := o.expecter(t)
	former := o.withIRSA()
	original := o.spec
	expect(issuer.Trust)(o.with().Apply(ctx, issuer.Trust, RefreshSystem))
	expect(issuer.Trust)(o.with().Publish(ctx))

	// Each way to the switch that leaves later updates to the user asks for their word.
	switched := issuer.Fields{Issuer: newIssuer, Additional: []string{former}, Discovery: &issuer.Discovery{Store: newStore, EnableProvider: true}}
	expect(issuer.Trust, "roles.lifecycle")(o.with(dry).Guard(ctx, o.describe(switched)))
	step, r, err := o.with().Next(ctx, o.describe(o.spec), false)
	expect(issuer.Trust, "roles.lifecycle")(r, err)
	if !step.KeepRoles {
		t.Error("the commands to paste lack the override")
	}
	expect(issuer.Trust, "roles.lifecycle")(o.with().Apply(ctx, issuer.Switch, RefreshSystem))
	expect(issuer.Switch)(o.with(waiving("roles.lifecycle")).Apply(ctx, issuer.Switch, RefreshSystem))
	expect(issuer.Switch)(o.with(dry).Guard(ctx, o.describe(o.spec)))

	o.failing = "roles.trust"
	expect(issuer.Switch, "roles.trust")(o.with().Rollback(ctx, "", RefreshSystem))
	o.failing = ""
	expect(issuer.Initial)(o.with().Rollback(ctx, issuer.Initial, RefreshAll))
	if want := []bool{true, true, true, false}; !slices.Equal(o.keptRoles, want) || !o.spec.Equal(original) {
		t.Errorf("the updates kept the roles: %v; the spec is %+v", o.keptRoles, o.spec)
	}
}

func TestStatusOfABrokenCluster(t *testing.T) {
	o := newFakeCluster()
	o.breakIt()
	o.binary, o.last = "1.27.0", "1.27.0"
	status, _, err := o.with(dry).Status(t.Context())
	if err != nil || status.Stage != issuer.Mixed || status.Safe || len(status.Explanation) == 0 {
		t.Fatalf("%+v, %v", status, err)
	}
	if !slices.ContainsFunc(status.Checks, func(c issuer.Check) bool { return c.ID == "kops.version" && c.Blocks() && c.Remedy != "" }) {
		t.Errorf("below the floor, no way out by hand is given: %+v", status.Checks)
	}
}
