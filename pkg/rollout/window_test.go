package rollout

import (
	"context"
	"testing"
	"time"

	"issuer-migrate/internal/cluster"
	"issuer-migrate/internal/kube/refresh"
	"issuer-migrate/pkg/issuer"
)

// watched is a cluster whose stale-token window is open.
type watched struct {
	*fakeCluster
	stale float64
	blind bool
	// from is the reading that the last search was told to count from.
	from []issuer.Counters
}

func (w *watched) Counters(ctx context.Context, servers []issuer.Server) ([]issuer.Counters, error) {
	reading, err := w.fakeCluster.Counters(ctx, servers)
	reading[0].Stale = w.stale
	if w.blind {
		return reading[:1], errPassing
	}
	return reading, err
}

func (w *watched) Holders(ctx context.Context, search cluster.Search) (cluster.Evidence, error) {
	evidence, err := w.fakeCluster.Holders(ctx, search)
	if w.from, evidence.Stale = search.Stale, search.Stale; err == nil && search.Stale == nil {
		evidence.Stale, err = w.Counters(ctx, search.Servers)
	}
	return evidence, err
}

func TestRefreshRestartsTheWindowOnlyAfterARise(t *testing.T) {
	for name, tc := range map[string]struct {
		lastCalls float64
		blind     bool
		restarts  bool
	}{
		"flat":                   {},
		"rose":                   {lastCalls: 3, restarts: true},
		"rose, and read in part": {lastCalls: 3, blind: true},
	} {
		t.Run(name, func(t *testing.T) {
			w := &watched{fakeCluster: newFakeCluster(), stale: 7}
			expect := w.expecter(t)
			expect(issuer.Switch)(w.with().Apply(t.Context(), issuer.Switch, RefreshSystem))

			var ended time.Time
			m := w.with()
			m.Readers.API, m.Readers.Tokens = w, w
			m.Writers.Evictions = evicting(func(_ context.Context, pods []issuer.PodRef, _ refresh.Options) (refresh.Result, error) {
				w.time = w.time.Add(time.Minute)
				w.stale, w.blind, ended = w.stale+tc.lastCalls, tc.blind, w.time
				return refresh.Result{Pods: pods}, nil
			})
			expect(issuer.Switch)(m.Refresh(t.Context(), false, RefreshAll, refresh.Options{}))
			if _, err := m.Tokens(t.Context(), false); err != nil {
				t.Fatal(err)
			}

			want := 7.0
			if tc.restarts {
				want += tc.lastCalls
			}
			if len(w.from) != 3 || w.from[0].Stale != want || w.from[0].At.Before(ended) == tc.restarts {
				t.Errorf("the pods ended at %s, and the window counts from %+v", ended, w.from)
			}
		})
	}
}
