package rollout

import (
	"context"
	"slices"
	"testing"
	"time"

	"issuer-migrate/internal/cluster"
	"issuer-migrate/internal/kube/refresh"
	"issuer-migrate/pkg/issuer"
)

func TestTheEvictorGetsTheScopeAndTheWaivers(t *testing.T) {
	w := newFakeCluster()
	expect := w.expecter(t)
	expect(issuer.Switch)(w.with().Apply(t.Context(), issuer.Switch, RefreshSystem))

	m := w.with(waiving("refresh.ready"))
	called := false
	m.Writers.Evictions = evicting(func(_ context.Context, _ []issuer.PodRef, o refresh.Options) (refresh.Result, error) {
		called = true
		if !slices.Equal(o.Namespaces, []string{"shop", "billing"}) {
			t.Errorf("got %+v", o)
		}
		if !o.Waived(issuer.Check{ID: "refresh.ready", Result: issuer.Fail}) || o.Waived(issuer.Check{ID: "refresh.exclude", Result: issuer.Fail}) {
			t.Error("the evictor was not told just what is waived")
		}
		return refresh.Result{}, nil
	})
	expect(issuer.Switch)(m.Refresh(t.Context(), false, RefreshAll, refresh.Options{Namespaces: []string{"shop", "billing"}}))
	if !called {
		t.Error("the evictor was not called")
	}
}

func TestAFailedReplacementBlocksEvenIfNoTokenIsLeft(t *testing.T) {
	w := newFakeCluster()
	m := w.with()
	m.Writers.Evictions = evicting(func(ctx context.Context, pods []issuer.PodRef, o refresh.Options) (refresh.Result, error) {
		result, err := w.Evict(ctx, pods, o)
		result.Checks = issuer.Checks{{ID: "refresh.ready", Result: issuer.Fail, Subject: "ns/last"}}
		return result, err
	})
	w.expecter(t)(issuer.Switch, "refresh.ready")(m.Apply(t.Context(), issuer.Drop, RefreshAll))
}

// Such is the pod of a CronJob that started just before the switch time.
func TestAPodThatCantBeEvictedIsWaitedFor(t *testing.T) {
	w := newFakeCluster()
	m := w.with(waiting(time.Hour))
	for _, p := range w.pods {
		p.system = false // a system pod would fail, not wait
	}
	var ends time.Time
	m.Writers.Evictions = evicting(func(context.Context, []issuer.PodRef, refresh.Options) (refresh.Result, error) {
		ends = w.time.Add(10 * time.Minute)
		return refresh.Result{Checks: issuer.Checks{{ID: "refresh.obstacle", Result: issuer.Fail, Subject: "ns/job"}}}, nil
	})
	m.Readers.Tokens = ending{w, &ends}
	w.expecter(t)(issuer.Drop)(m.Apply(t.Context(), issuer.Drop, RefreshAll))
}

// ending is a cluster whose pods all end by themselves at a time, once that is set.
type ending struct {
	*fakeCluster
	at *time.Time
}

func (e ending) Holders(ctx context.Context, search cluster.Search) (cluster.Evidence, error) {
	if !e.at.IsZero() && e.time.After(*e.at) {
		for i := range e.pods {
			e.restart(i)
		}
	}
	return e.fakeCluster.Holders(ctx, search)
}

// flaky is a cluster in which the first search with probes fails.
type flaky struct {
	*fakeCluster
	failed *bool
}

func (f flaky) Holders(ctx context.Context, search cluster.Search) (cluster.Evidence, error) {
	found, err := f.fakeCluster.Holders(ctx, search)
	if search.NodeProbe && !*f.failed {
		*f.failed, found.Checks = true, append(found.Checks, issuer.Check{ID: "holders.nodes", Result: issuer.Unknown})
	}
	return found, err
}

func TestOneFailedReadDoesNotEndTheRun(t *testing.T) {
	w, failed := newFakeCluster(), false
	m := w.with()
	m.Readers.Tokens = flaky{w, &failed}
	if w.expecter(t)(issuer.Drop)(m.Apply(t.Context(), issuer.Drop, RefreshAll)); !failed {
		t.Error("no read failed")
	}
}
