package rollout

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"issuer-migrate/internal/kube/refresh"
	"issuer-migrate/pkg/issuer"
)

var update = flag.Bool("update", false, "rewrite testdata/gates.golden")

// The golden file lists the checks that each command reports for each transition of a healthy cluster.
func TestChecksOfEachCommandAndTransition(t *testing.T) {
	ctx := t.Context()
	var table strings.Builder
	for _, move := range [][2]issuer.Stage{
		{issuer.Initial, issuer.Trust}, {issuer.Trust, issuer.Switch}, {issuer.Switch, issuer.Drop},
		{issuer.Drop, issuer.Switch}, {issuer.Switch, issuer.Trust}, {issuer.Trust, issuer.Initial},
	} {
		from, to := move[0], move[1]
		back := to.Before(from)
		commands := []string{"plan", "apply (dry run)", "apply", "next", "guard", "verify --gate"}
		if back {
			commands = []string{"rollback (dry run)", "rollback", "next", "guard"}
		}
		fmt.Fprintf(&table, "%s -> %s\n", from, to)
		for _, command := range commands {
			o := readyFor(t, from, back)
			var r Report
			var err error
			switch m, looking := o.with(), o.with(dry); command {
			case "plan":
				r, err = looking.Plan(ctx, issuer.Drop, RefreshSystem)
			case "apply (dry run)":
				r, err = looking.Apply(ctx, to, RefreshSystem)
			case "apply":
				r, err = m.Apply(ctx, to, RefreshSystem)
			case "rollback (dry run)":
				r, err = looking.Rollback(ctx, to, RefreshSystem)
			case "rollback":
				r, err = m.Rollback(ctx, to, RefreshSystem)
			case "next":
				_, r, err = m.Next(ctx, o.describe(o.spec), back)
			case "guard":
				r, err = looking.Guard(ctx, o.describe(fieldsOf[to]))
			case "verify --gate":
				r, err = looking.Verify(ctx, VerifyOptions{Gate: true})
			}
			if err != nil || !r.Checks.Open() {
				t.Fatalf("%s from %s to %s: %v %v", command, from, to, err, obstacles(r))
			}
			var ids []string
			for _, c := range r.Checks {
				ids = append(ids, c.ID)
			}
			slices.Sort(ids)
			fmt.Fprintf(&table, "  %-18s  %s\n", command, strings.Join(slices.Compact(ids), " "))
		}
	}
	const path = "testdata/gates.golden"
	if *update {
		if err := os.WriteFile(path, []byte(table.String()), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if want, err := os.ReadFile(path); err != nil || string(want) != table.String() {
		t.Errorf("the checks differ from %s (%v); if that is meant, run with -update. They are:\n%s", path, err, &table)
	}
}

var (
	newDiscovery = &issuer.Discovery{Store: newStore, EnableProvider: true, AdditionalAudiences: []string{issuer.STSAudience}}
	fieldsOf     = map[issuer.Stage]issuer.Fields{
		issuer.Initial: {},
		issuer.Trust:   {Issuer: oldIssuer, Additional: []string{newIssuer}},
		issuer.Switch:  {Issuer: newIssuer, Additional: []string{oldIssuer}, Discovery: newDiscovery},
		issuer.Drop:    {Issuer: newIssuer, Discovery: newDiscovery},
	}
)

// readyFor returns a cluster at a stage, with nothing in the way of the next one, or with back the one before.
func readyFor(t *testing.T, stage issuer.Stage, back bool) *fakeCluster {
	t.Helper()
	o, ctx := newFakeCluster(), t.Context()
	expect := o.expecter(t)
	o.sick = issuer.Checks{{ID: "system.ready", Result: issuer.Pass}}
	expect(issuer.Initial)(o.with().Publish(ctx))
	switch {
	case stage == issuer.Trust && back:
		expect(issuer.Switch)(o.with().Apply(ctx, issuer.Switch, RefreshSystem))
		expect(issuer.Trust)(o.with().Rollback(ctx, "", RefreshSystem))
		expect(issuer.Trust)(o.with().Refresh(ctx, true, RefreshAll, refresh.Options{}))
	case stage != issuer.Initial:
		expect(stage)(o.with().Apply(ctx, stage, RefreshAll))
	}
	if stage == issuer.Switch {
		expect(stage)(o.with().Refresh(ctx, false, RefreshAll, refresh.Options{}))
	}
	return o
}
