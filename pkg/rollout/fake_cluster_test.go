package rollout

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"issuer-migrate/internal/cluster"
	"issuer-migrate/internal/kops"
	"issuer-migrate/pkg/issuer"
)

// fakeCluster is a calm model cluster with three servers, in which single things can be made to go wrong.
type fakeCluster struct {
	*world
	binary, last string
	unrelated    []string
	sick         issuer.Checks
	awsUsers     []issuer.PodRef
	// probed is what only the node probe finds.
	probed      issuer.Checks
	probePasses int
	// onRoll replaces what a rolling update does. keptRoles lists, for each update, whether it left the roles alone.
	onRoll    func(ctx context.Context, group string) (bool, error)
	keptRoles []bool
	events    []string
}

func newFakeCluster() *fakeCluster {
	for seed := uint64(0); ; seed++ {
		if w := newWorld(seed); len(w.groups) == 3 && len(w.instances) == 3 && w.spec.Equal(issuer.Fields{}) {
			return &fakeCluster{world: w, binary: "1.37.0", last: "1.37.0"}
		}
	}
}

func (o *fakeCluster) Versions(context.Context) (string, string, error) { return o.binary, o.last, nil }

func (o *fakeCluster) Pending(ctx context.Context, c issuer.Cluster, keepRoles bool) (kops.Pending, error) {
	pending, err := o.world.Pending(ctx, c, keepRoles)
	pending.Unrelated = o.unrelated
	return pending, err
}

func (o *fakeCluster) Update(ctx context.Context, keepRoles bool) error {
	o.keptRoles = append(o.keptRoles, keepRoles)
	return o.world.Update(ctx, keepRoles)
}

func (o *fakeCluster) RollGroup(ctx context.Context, group string) (bool, error) {
	if o.onRoll != nil {
		return o.onRoll(ctx, group)
	}
	return o.world.RollGroup(ctx, group)
}

func (o *fakeCluster) System(context.Context, []issuer.Server, []string, *issuer.Baseline) issuer.Checks {
	return o.sick
}

func (o *fakeCluster) Holders(ctx context.Context, search cluster.Search) (cluster.Evidence, error) {
	evidence, err := o.world.Holders(ctx, search)
	if search.NodeProbe {
		evidence.Checks = append(evidence.Checks, o.probed...)
		o.probePasses++
	}
	return evidence, err
}

func (o *fakeCluster) AWSUsers(context.Context) ([]issuer.PodRef, error) { return o.awsUsers, nil }

func (o *fakeCluster) Event(_ context.Context, _ bool, reason, _ string) {
	o.events = append(o.events, reason)
}

func (o *fakeCluster) with(edits ...func(*Config)) *Engine {
	config := Config{Yes: true, Owner: "kops", Target: issuer.Target{Store: newStore, NoAudit: true}, Soak: time.Minute, Search: cluster.Search{NodeProbe: true}}
	for _, edit := range edits {
		edit(&config)
	}
	e := o.engine(config)
	e.Readers.Kops, e.Readers.Cluster, e.Readers.Tokens, e.Writers.Kops, e.Writers.Records = o, o, o, o, o
	return e
}

func waiving(id string) func(*Config) {
	return func(c *Config) { c.Waivers = append(c.Waivers, issuer.Waiver{ID: id}) }
}

func waiting(d time.Duration) func(*Config) { return func(c *Config) { c.Wait = d } }

func dry(c *Config) { c.Yes = false }

// expecter returns a function that fails the test unless a call ends at the stage, held up by just these checks.
func (o *fakeCluster) expecter(t *testing.T) func(issuer.Stage, ...string) func(Report, error) {
	return func(stage issuer.Stage, ids ...string) func(Report, error) {
		return func(r Report, err error) {
			t.Helper()
			var got []string
			for _, line := range obstacles(r) {
				if id, _, _ := strings.Cut(line, ":"); !slices.Contains(got, id) {
					got = append(got, id)
				}
			}
			if err != nil || r.Stage != stage || !slices.Equal(got, ids) || (r.Outcome == Done) != (len(ids) == 0) || o.failure != "" {
				t.Fatalf("ended at %s, held up by %v (%v %s); want %s and %v", r.Stage, obstacles(r), err, o.failure, stage, ids)
			}
		}
	}
}
