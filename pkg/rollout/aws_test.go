package rollout

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"issuer-migrate/internal/evidence/inventory"
	"issuer-migrate/internal/text/history"
	"issuer-migrate/pkg/issuer"
	"issuer-migrate/pkg/oidc"
)

// cloud is a cluster with an STS that can refuse.
type cloud struct {
	*fakeCluster
	// refuses says whether STS refuses a role to a token, which is the name of its issuer.
	refuses func(role, token string) bool
	// table is the one that is being tried, or nil.
	table []row
}

func newCloud(roles ...string) *cloud {
	c := &cloud{fakeCluster: newFakeCluster(), refuses: func(_, _ string) bool { return false }}
	c.cdn = oidc.PendingIssuer
	for _, name := range roles {
		c.uses = append(c.uses, inventory.RoleUse{Role: "arn:aws:iam::1:role/" + name, Namespace: "shop", Account: name})
	}
	return c
}

func (c *cloud) AssumeRole(_ context.Context, role, token string) issuer.Checks {
	if c.refuses(role, token) {
		return issuer.Checks{{ID: "sts.assume-role", Result: issuer.Fail}}
	}
	return issuer.Checks{{ID: "sts.assume-role", Result: issuer.Pass}}
}

func (c *cloud) with(edits ...func(*Config)) *Engine {
	e := c.fakeCluster.with(edits...)
	e.Readers.Proof = c
	return e
}

func (c *cloud) signers(name string) int {
	return len(c.those(func(i *instance) bool { return c.up(i) && i.issuers.Signer() == name }))
}

func refusingNew(_, token string) bool { return token == newIssuer }

func TestTheWrongAccountStopsEverything(t *testing.T) {
	c, ctx := newCloud(), t.Context()
	c.failing = "aws.account"
	c.expecter(t)(issuer.Initial, "aws.account")(c.with().Apply(ctx, issuer.Drop, RefreshAll))
	c.expecter(t)(issuer.Initial, "aws.account")(c.with().Publish(ctx))
	c.expecter(t)(issuer.Initial, "aws.account")(c.with().Cleanup(ctx, nil))
	if c.published || c.revision != 0 || c.retired != nil {
		t.Errorf("changed %q", c.writes)
	}
}

func TestARefusalBySTSStopsTheSwitchAfterOneServer(t *testing.T) {
	c, ctx := newCloud("web"), t.Context()
	former, expect := c.withIRSA(), c.expecter(t)
	c.refuses = refusingNew
	for range 2 {
		expect(issuer.Mixed, "sts.assume-role", "roles.lifecycle")(c.with().Apply(ctx, issuer.Drop, RefreshAll))
		if c.signers(newIssuer) != 1 || c.signers(former) != 2 {
			t.Fatalf("%d servers sign with the new issuer", c.signers(newIssuer))
		}
	}
	expect(issuer.Trust)(c.with().Rollback(ctx, "", RefreshAll))
	c.refuses = func(_, _ string) bool { return false }
	report, err := c.with().Apply(ctx, issuer.Drop, RefreshAll)
	expect(issuer.Drop)(report, err)
	if !slices.ContainsFunc(report.Checks, func(c issuer.Check) bool { return c.Subject == "web" && c.Result == issuer.Pass }) {
		t.Errorf("the report doesn't have the role: %+v", report.Checks)
	}
}

func TestWhichRefusalsStopAMove(t *testing.T) {
	named := func(c *Config) { c.Role = inventory.RoleUse{Role: "arn:aws:iam::2:role/named"} }
	for name, tc := range map[string]struct {
		role, token string // what is refused; an empty token is any
		edit        func(*Config)
		stops       bool
	}{
		"one role of several":       {role: "db", token: newIssuer, stops: true},
		"a role that never worked":  {role: "db"},
		"the role that was named":   {role: "named", edit: named, stops: true},
		"a role waived by its name": {role: "db", token: newIssuer, edit: func(c *Config) { c.Waivers = []issuer.Waiver{{ID: "roles.trust", Subject: "db"}} }},
		"a refusal waived by name":  {role: "db", token: newIssuer, edit: func(c *Config) { c.Waivers = []issuer.Waiver{{ID: "sts.assume-role", Subject: "db"}} }},
		"a waiver for another role": {role: "db", token: newIssuer, stops: true, edit: func(c *Config) { c.Waivers = []issuer.Waiver{{ID: "sts.assume-role", Subject: "web"}} }},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCloud("db", "web")
			c.withIRSA()
			c.refuses = func(role, token string) bool {
				return strings.HasSuffix(role, "/"+tc.role) && (tc.token == "" || token == tc.token)
			}
			edits := slices.DeleteFunc([]func(*Config){tc.edit}, func(f func(*Config)) bool { return f == nil })
			if expect := c.expecter(t); tc.stops {
				expect(issuer.Mixed, "sts.assume-role", "roles.lifecycle")(c.with(edits...).Apply(t.Context(), issuer.Drop, RefreshAll))
			} else {
				expect(issuer.Drop)(c.with(edits...).Apply(t.Context(), issuer.Drop, RefreshAll))
			}
		})
	}
}

func TestNoDropWhileSTSRefusesEveryRole(t *testing.T) {
	c, ctx := newCloud("db", "web"), t.Context()
	c.withIRSA()
	c.expecter(t)(issuer.Switch)(c.with(waiving("roles.lifecycle")).Apply(ctx, issuer.Switch, RefreshAll))
	c.refuses = refusingNew
	c.expecter(t)(issuer.Switch, "sts.assume-role")(c.with().Apply(ctx, issuer.Drop, RefreshAll))
}

func TestOnlyRolesWaivedByNameOrPatternAreLeftUnedited(t *testing.T) {
	c := newCloud()
	c.withIRSA()
	c.expecter(t)(issuer.Initial)(c.with(func(c *Config) {
		c.AllowRoleEdits, c.Waivers = true, []issuer.Waiver{{ID: "roles.trust"}, {ID: "roles.trust", Subject: "by-terraform"}, {ID: "roles.trust", Subject: "legacy-*"}, {ID: "system.ready", Subject: "x"}}
	}).Publish(t.Context()))
	if !slices.Equal(c.left, []string{"by-terraform", "legacy-web"}) {
		t.Errorf("left %q", c.left)
	}
}

func TestTheDistributionIsMadeAfterThePreflightAndBecomesNew(t *testing.T) {
	c, ctx := newCloud(), t.Context()
	expect, withCDN := c.expecter(t), func(c *Config) { c.CDN = &oidc.CDN{} }
	report, err := c.with(withCDN, dry).Apply(ctx, issuer.Drop, RefreshAll)
	expect(issuer.Initial)(report, err)
	if !strings.Contains(fmt.Sprint(report.Changes), "CloudFront") {
		t.Errorf("the dry run says %q", report.Changes)
	}
	c.unrelated = []string{"AutoscalingGroup/nodes"}
	expect(issuer.Initial, "kops.pending")(c.with(withCDN).Apply(ctx, issuer.Drop, RefreshAll))
	c.unrelated = nil
	if _, err := c.with(func(c *Config) { c.Target.To = oidc.PendingIssuer }).Apply(ctx, issuer.Drop, RefreshAll); err == nil {
		t.Error("the placeholder was taken for an issuer")
	}
	if c.cdn != oidc.PendingIssuer || c.record != nil || c.revision != 0 {
		t.Fatalf("changed %q", c.writes)
	}
	expect(issuer.Trust)(c.with(withCDN).Apply(ctx, issuer.Trust, RefreshAll))
	expect(issuer.Drop)(c.with(withCDN).Apply(ctx, issuer.Drop, RefreshAll))
	if made := len(slices.DeleteFunc(c.writes, func(what string) bool { return what != "distribution" })); made != 1 || c.spec.Issuer != newIssuer {
		t.Errorf("%d distributions, and the issuer %s", made, c.spec.Issuer)
	}
}

func (c *cloud) wantRetired(t *testing.T, want ...string) {
	t.Helper()
	var got []string
	for _, r := range c.retired {
		got = append(got, fmt.Sprint(r.Issuer, " ", r.Store.Bucket, " ", r.Abandoned))
	}
	if c.retired = nil; !slices.Equal(got, want) {
		t.Fatalf("retired %q, want %q", got, want)
	}
}

func noTarget(c *Config) { c.Target = issuer.Target{} }

func TestCleanupAfterTheDrop(t *testing.T) {
	c, ctx := newCloud(), t.Context()
	former, expect := c.withIRSA(), c.expecter(t)
	for _, stage := range []issuer.Stage{issuer.Trust, issuer.Switch} {
		expect(stage)(c.with(waiving("roles.lifecycle")).Apply(ctx, stage, RefreshAll))
		expect(stage, "cleanup.stage")(c.with(noTarget, waiving("cleanup.stage")).Cleanup(ctx, nil))
	}
	expect(issuer.Drop)(c.with().Apply(ctx, issuer.Drop, RefreshAll))
	report, err := c.with(noTarget, dry).Cleanup(ctx, nil)
	expect(issuer.Drop)(report, err)
	if c.wantRetired(t); len(report.Changes) != 2 {
		t.Errorf("the dry run says %q", report.Changes)
	}

	c.blocking = issuer.Checks{{ID: "cleanup.roles", Result: issuer.Fail}}
	expect(issuer.Drop, "cleanup.roles")(c.with(noTarget).Cleanup(ctx, nil))
	if c.wantRetired(t, former+" former false"); c.record == nil {
		t.Fatal("the record went before the rest")
	}
	c.blocking = nil
	_, err = c.with(noTarget).Cleanup(ctx, func(history.Report) error { return io.ErrClosedPipe })
	if c.wantRetired(t, former+" former false"); !errors.Is(err, io.ErrClosedPipe) || c.record == nil {
		t.Fatalf("the record went though its history was not printed: %v", err)
	}
	expect(issuer.Drop)(c.with(noTarget).Cleanup(ctx, nil))
	c.wantRetired(t, former+" former false")
	report, err = c.with(noTarget).Cleanup(ctx, nil)
	expect(issuer.Drop)(report, err)
	if c.wantRetired(t); c.record != nil || report.Changes != nil {
		t.Errorf("the record is %s, and a second run did %q", c.record, report.Changes)
	}
}

func TestCleanupOfTargetsThatWereGivenUp(t *testing.T) {
	c, ctx := newCloud(), t.Context()
	c.withIRSA()
	expect := c.expecter(t)
	expect(issuer.Initial)(c.with(func(c *Config) { c.Target.Store = "s3://first" }).Publish(ctx))
	expect(issuer.Trust)(c.with().Apply(ctx, issuer.Trust, RefreshAll))
	expect(issuer.Initial)(c.with().Rollback(ctx, issuer.Initial, RefreshAll))
	expect(issuer.Initial)(c.with(noTarget).Cleanup(ctx, nil))
	c.wantRetired(t, "https://first.s3.eu-central-1.amazonaws.com first true", newIssuer+" oidc true")
}
