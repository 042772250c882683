package rollout

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	"issuer-migrate/internal/kops"
	"issuer-migrate/pkg/issuer"
)

// listing changes what kops says of the instances.
type listing struct {
	*fakeCluster
	edit func(*kops.Listing) error
}

func (l listing) Instances(ctx context.Context) (kops.Listing, error) {
	found, _ := l.fakeCluster.Instances(ctx)
	err := l.edit(&found)
	return found, err
}

func TestGroupsComeFromKopsWhateverTheLabel(t *testing.T) {
	for name, label := range map[string]string{"none": "", "copied from one group to all": "cp-0"} {
		t.Run(name, func(t *testing.T) {
			o := newFakeCluster()
			o.label = label
			var rolled []string
			o.onRoll = func(ctx context.Context, group string) (bool, error) {
				rolled = append(rolled, group)
				return o.world.RollGroup(ctx, group)
			}
			calls := 0
			m := o.with()
			m.Readers.Kops = listing{o, func(*kops.Listing) error { calls++; return nil }}
			o.expecter(t)(issuer.Drop)(m.Apply(t.Context(), issuer.Drop, RefreshAll))
			if want := slices.Repeat([]string{"cp-0", "cp-1", "cp-2"}, 3); !slices.Equal(rolled, want) {
				t.Errorf("rolled %v", rolled)
			}
			if want := 2 + 3*2 + o.terminations; calls > want {
				t.Errorf("kops listed the instances %d times, over %d: at the start, in the preflight, twice for each gate, and for each new server", calls, want)
			}
		})
	}
}

func TestNothingChangesUnlessKopsReachesTheAPI(t *testing.T) {
	o := newFakeCluster()
	m := o.with()
	m.Readers.Kops = listing{o, func(l *kops.Listing) error {
		for i := range l.Instances {
			l.Instances[i].Node = ""
		}
		l.APIError = "i/o timeout"
		return nil
	}}
	o.expecter(t)(issuer.Initial, "kops.api")(m.Apply(t.Context(), issuer.Drop, RefreshAll))
	if o.revision != 0 {
		t.Error("the spec was written")
	}
}

func TestAFailedListingIsNamedAsTheCause(t *testing.T) {
	o := newFakeCluster()
	m := o.with(dry)
	m.Readers.Kops = listing{o, func(l *kops.Listing) error { *l = kops.Listing{}; return errors.New("may not DescribeTags") }}
	status, _, err := m.Status(t.Context())
	if found := obstacles(Report{Checks: status.Checks}); err != nil || status.Safe || len(found) != 1 || !strings.Contains(found[0], "may not DescribeTags") {
		t.Errorf("safe: %t, %v, %v", status.Safe, found, err)
	}
}

func TestWithoutKopsNoGroupIsNeeded(t *testing.T) {
	o := newFakeCluster()
	m := o.with(func(c *Config) { c.ClusterOnly, c.Yes = true, false })
	m.Readers.Kops, m.Writers.Kops = nil, nil
	step, report, err := m.Next(t.Context(), o.describe(o.spec), false)
	o.expecter(t)(issuer.Initial)(report, err)
	if step.Fields == nil || !step.AllGroups || len(step.Groups) > 0 {
		t.Errorf("got %+v", step)
	}
}
