package rollout

import (
	"testing"
	"time"

	"issuer-migrate/internal/check"
	"issuer-migrate/internal/kube/refresh"
	"issuer-migrate/pkg/issuer"
)

func TestAWaiverForTheDropEndsWithARollback(t *testing.T) {
	o, ctx := newFakeCluster(), t.Context()
	expect := o.expecter(t)
	o.probed = issuer.Checks{{ID: "holders.secrets", Result: issuer.Fail}}
	expect(issuer.Switch)(o.with().Apply(ctx, issuer.Switch, RefreshAll))
	expect(issuer.Switch)(o.with().Refresh(ctx, false, RefreshAll, refresh.Options{Namespaces: []string{"ns"}}))
	o.failing = "nodes.sandbox"
	expect(issuer.Switch, "nodes.sandbox")(o.with(waiving("holders.secrets")).Apply(ctx, issuer.Drop, RefreshAll))
	expect(issuer.Switch, "nodes.sandbox")(o.with().Apply(ctx, issuer.Drop, RefreshAll)) // it is on record
	o.failing = ""
	expect(issuer.Trust)(o.with().Rollback(ctx, issuer.Trust, RefreshAll))
	expect(issuer.Switch, "holders.pods", "holders.secrets")(o.with().Apply(ctx, issuer.Drop, RefreshAll))
}

func TestAWaiverEndsIfItsStageIsNotReachedInAWeek(t *testing.T) {
	o, ctx := newFakeCluster(), t.Context()
	o.probed, o.failing = issuer.Checks{{ID: "holders.secrets", Result: issuer.Fail}}, "nodes.sandbox"
	o.expecter(t)(issuer.Switch, "holders.pods", "nodes.sandbox")(o.with(waiving("holders.secrets")).Apply(ctx, issuer.Drop, RefreshAll))
	o.failing = ""
	o.pass(8 * 24 * time.Hour)
	o.expecter(t)(issuer.Switch, "holders.pods", "holders.secrets")(o.with().Apply(ctx, issuer.Drop, RefreshAll))
}

func TestAWaiverForTheDropEndsWithItsRevert(t *testing.T) {
	for name, watched := range map[string]bool{"with verify after each roll": true, "with none of our commands": false} {
		t.Run(name, func(t *testing.T) {
			o, ctx := switchedFromGit(t, 3), t.Context()
			o.expecter(t)(issuer.Switch)(o.with().Refresh(ctx, false, RefreshAll, refresh.Options{}))
			o.probed = issuer.Checks{{ID: "holders.secrets", Result: issuer.Fail, Subject: "ci/kubeconfig"}}
			_, r, err := o.with(waiving("holders.secrets")).Next(ctx, o.describe(o.spec), false)
			o.expecter(t)(issuer.Switch)(r, err)
			o.expecter(t)(issuer.Switch)(o.with(dry).Guard(ctx, o.describe(fieldsOf[issuer.Drop])))
			for _, stage := range []issuer.Stage{issuer.Drop, issuer.Switch} {
				if o.rollOut(fieldsOf[stage], 3); watched {
					o.expecter(t)(stage)(o.with().Verify(ctx, VerifyOptions{}))
				}
			}
			o.expecter(t)(issuer.Switch)(o.with().Refresh(ctx, false, RefreshAll, refresh.Options{Namespaces: []string{"ns"}}))
			o.expecter(t)(issuer.Switch, "holders.secrets")(o.with(dry).Guard(ctx, o.describe(fieldsOf[issuer.Drop])))
		})
	}
}

func TestAWaiverHoldsForOneStage(t *testing.T) {
	o, ctx := newFakeCluster(), t.Context()
	expect := o.expecter(t)
	expect(issuer.Trust)(o.with().Apply(ctx, issuer.Trust, RefreshAll))
	o.sick = issuer.Checks{{ID: "system.ready", Result: issuer.Fail}}
	expect(issuer.Trust, "system.ready")(o.with().Apply(ctx, issuer.Drop, RefreshAll))
	// It is recorded for the switch, which another check then stops.
	o.failing = "roles.trust"
	expect(issuer.Trust, "roles.trust")(o.with(waiving("system.ready")).Apply(ctx, issuer.Drop, RefreshAll))
	o.failing = ""
	expect(issuer.Switch, "holders.pods", "system.ready")(o.with().Apply(ctx, issuer.Drop, RefreshAll))
	expect(issuer.Drop)(o.with(waiving("system.ready")).Apply(ctx, issuer.Drop, RefreshAll))
}

func TestAWaiverThatNamesItsStageLiftsNothingInAnother(t *testing.T) {
	w := waivers{given: []issuer.Waiver{{ID: check.ClusterHealth, Stage: issuer.Drop, Reason: "known"}}, usedFor: map[issuer.Waiver]issuer.Stage{}}
	failed := issuer.Checks{{ID: check.ClusterHealth, Result: issuer.Fail}}
	if !w.apply(nil, issuer.Trust, true, failed).Blocked() || len(w.unused()) > 0 {
		t.Errorf("before trust: %+v", w)
	}
	if got := w.apply(nil, issuer.Drop, true, failed); got.Blocked() || len(w.unrecorded) != 1 || w.unrecorded[0].Reason != "known" {
		t.Errorf("before the drop: %+v, %+v", got, w)
	}
}
