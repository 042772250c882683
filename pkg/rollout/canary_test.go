package rollout

import (
	"context"
	"slices"
	"testing"
	"time"

	"issuer-migrate/internal/kube/refresh"
	"issuer-migrate/internal/state"
	"issuer-migrate/pkg/issuer"
)

// proposeDrop takes a cluster the GitOps way through the gate of the drop.
func proposeDrop(t *testing.T) *fakeCluster {
	t.Helper()
	o := switchedFromGit(t, 3)
	o.expecter(t)(issuer.Switch)(o.with().Refresh(t.Context(), false, RefreshAll, refresh.Options{}))
	_, r, err := o.with().Next(t.Context(), o.describe(o.spec), false)
	o.expecter(t)(issuer.Switch)(r, err)
	return o
}

func (o *fakeCluster) switchTime(t *testing.T) time.Time {
	t.Helper()
	record, err := state.Parse(o.record)
	if err != nil || record.SwitchTime == nil {
		t.Fatalf("no switch time in %s: %v", o.record, err)
	}
	return record.SwitchTime.At
}

func TestInGitOpsTheCanaryCountsFromAServersStart(t *testing.T) {
	o := proposeDrop(t)
	o.outsider = true
	o.rollOut(fieldsOf[issuer.Drop], 1)
	o.outsider = false // the CI job has failed and ended
	o.expecter(t)(issuer.Mixed, "drop.canary")(o.with().Verify(t.Context(), VerifyOptions{}))
}

func TestInGitOpsADropThatTrippedIsNotProposedAgain(t *testing.T) {
	o, ctx := proposeDrop(t), t.Context()
	expect := o.expecter(t)
	o.outsider = true
	o.rollOut(fieldsOf[issuer.Drop], 0)
	expect(issuer.Switch)(o.with().Record(ctx))
	o.rollOut(fieldsOf[issuer.Drop], 1)
	expect(issuer.Mixed, "drop.canary")(o.with().Verify(ctx, VerifyOptions{}))
	expect(issuer.Mixed)(o.with(dry).Guard(ctx, o.describe(fieldsOf[issuer.Switch])))
	o.rollOut(fieldsOf[issuer.Switch], 0)
	expect(issuer.Mixed)(o.with().Record(ctx))
	o.rollOut(fieldsOf[issuer.Switch], 1)
	expect(issuer.Switch)(o.with().Verify(ctx, VerifyOptions{}))

	_, r, err := o.with().Next(ctx, o.describe(o.spec), false)
	expect(issuer.Switch, "drop.retry")(r, err)
	expect(issuer.Switch, "drop.retry")(o.with(dry).Guard(ctx, o.describe(fieldsOf[issuer.Drop])))
	if want := []string{"StageProposed", "StageStarted", "CanaryTripped", "Blocked", "StageStarted", "StageCompleted", "Blocked"}; !slices.Equal(o.events, want) {
		t.Errorf("the Events are %v", o.events)
	}
}

func TestRevertingTheDropKeepsTheSwitchTime(t *testing.T) {
	t.Run("from Git", func(t *testing.T) {
		o := proposeDrop(t)
		before := o.switchTime(t)
		for _, stage := range []issuer.Stage{issuer.Drop, issuer.Switch} {
			o.rollOut(fieldsOf[stage], 0)
			if _, err := o.with().Record(t.Context()); err != nil {
				t.Fatal(err)
			}
			for o.rollOne() {
				if _, err := o.with().Verify(t.Context(), VerifyOptions{}); err != nil {
					t.Fatal(err)
				}
			}
		}
		if after := o.switchTime(t); !after.Equal(before) {
			t.Errorf("it was %s, and is %s", before, after)
		}
	})
	t.Run("by rollback", func(t *testing.T) {
		o := newFakeCluster()
		o.expecter(t)(issuer.Drop)(o.with().Apply(t.Context(), issuer.Drop, RefreshAll))
		before := o.switchTime(t)
		o.expecter(t)(issuer.Switch)(o.with().Rollback(t.Context(), "", RefreshSystem))
		if after := o.switchTime(t); !after.Equal(before) {
			t.Errorf("it was %s, and is %s", before, after)
		}
	})
}

// Each replacement breaks the stale-token window, and guard can't record a new one.
func TestGuardLetsADropGoOnAfterItsFirstServer(t *testing.T) {
	o, ctx := switchedFromGit(t, 3), t.Context()
	expect := o.expecter(t)
	o.still = true
	expect(issuer.Switch, "holders.pods")(o.with().Apply(ctx, issuer.Drop, RefreshSystem))
	for _, p := range o.pods {
		p.reloads = true
	}
	o.pass(3 * time.Hour)
	_, r, err := o.with().Next(ctx, o.describe(o.spec), false)
	expect(issuer.Switch)(r, err)
	o.rollOut(fieldsOf[issuer.Drop], 1)
	expect(issuer.Mixed)(o.with(dry).Guard(ctx, o.describe(o.spec)))
}

// newOutsider is a cluster with a client outside that has a token of NEW.
type newOutsider struct{ *fakeCluster }

func (n newOutsider) Counters(ctx context.Context, servers []issuer.Server) ([]issuer.Counters, error) {
	reading, err := n.fakeCluster.Counters(ctx, servers)
	for i, c := range reading {
		if server := n.those(func(i *instance) bool { return i.id == c.Server })[0]; !server.issuers.Accepts(newIssuer) {
			reading[i].Errors += 2 * c.At.Sub(c.Started).Seconds()
		}
	}
	return reading, err
}

func TestGoingBackToInitialHasACanary(t *testing.T) {
	o, ctx := newFakeCluster(), t.Context()
	o.expecter(t)(issuer.Switch)(o.with().Apply(ctx, issuer.Switch, RefreshSystem))
	e := o.with()
	e.Readers.API = newOutsider{o}
	o.expecter(t)(issuer.Trust, "drop.canary", "drop.retry")(e.Rollback(ctx, issuer.Initial, RefreshAll))
	if want := 6 + 3 + 2; o.terminations != want {
		t.Errorf("%d replacements, not %d: only one server should have lost NEW, and got it back", o.terminations, want)
	}
}
