package engine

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
	w := newOdd()
	expect := w.expecter(t)
	expect(issuer.Switch)(w.with().Apply(t.Context(), issuer.Switch, RefreshSystem))

	m := w.with(waiving("refresh.ready"))
	called := false
	m.Writers.Evict = func(_ context.Context, _ []issuer.PodRef, o refresh.Options) ([]issuer.PodRef, issuer.Checks, error) {
		called = true
		if !slices.Equal(o.Namespaces, []string{"shop", "billing"}) {
			t.Errorf("got %+v", o)
		}
		if !o.Waived(issuer.Check{ID: "refresh.ready", Result: issuer.Fail}) || o.Waived(issuer.Check{ID: "refresh.exclude", Result: issuer.Fail}) {
			t.Error("the evictor was not told just what is waived")
		}
		return nil, nil, nil
	}
	expect(issuer.Switch)(m.Refresh(t.Context(), false, RefreshAll, refresh.Options{Namespaces: []string{"shop", "billing"}}))
	if !called {
		t.Error("the evictor was not called")
	}
}

func TestAFailedReplacementBlocksEvenIfNoTokenIsLeft(t *testing.T) {
	w := newOdd()
	m := w.with()
	m.Writers.Evict = func(ctx context.Context, pods []issuer.PodRef, o refresh.Options) ([]issuer.PodRef, issuer.Checks, error) {
		replaced, _, err := w.evict(ctx, pods, o)
		return replaced, issuer.Checks{{ID: "refresh.ready", Result: issuer.Fail, Subject: "ns/last"}}, err
	}
	w.expecter(t)(issuer.Switch, "refresh.ready")(m.Apply(t.Context(), issuer.Drop, RefreshAll))
}

// Such is the pod of a CronJob that started just before the switch time.
func TestAPodThatCantBeEvictedIsWaitedFor(t *testing.T) {
	w := newOdd()
	m := w.with(waiting(time.Hour))
	for _, p := range w.pods {
		p.system = false // a system pod would fail, not wait
	}
	var ends time.Time
	m.Writers.Evict = func(context.Context, []issuer.PodRef, refresh.Options) ([]issuer.PodRef, issuer.Checks, error) {
		ends = w.time.Add(10 * time.Minute)
		return nil, issuer.Checks{{ID: "refresh.obstacle", Result: issuer.Fail, Subject: "ns/job"}}, nil
	}
	m.Readers.Tokens = ending{w, &ends}
	w.expecter(t)(issuer.Drop)(m.Apply(t.Context(), issuer.Drop, RefreshAll))
}

// ending is a cluster whose pods all end by themselves at a time, once that is set.
type ending struct {
	*odd
	at *time.Time
}

func (e ending) Holders(ctx context.Context, search cluster.Search) (cluster.Evidence, error) {
	if !e.at.IsZero() && e.time.After(*e.at) {
		for i := range e.pods {
			e.restart(i)
		}
	}
	return e.odd.Holders(ctx, search)
}
