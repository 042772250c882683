package rollout

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/go-jose/go-jose/v4"

	"issuer-migrate/internal/kops"
	"issuer-migrate/pkg/issuer"
)

// swapByHand leaves every server on NEW alone, with no gate and no record. Pods keep their OLD tokens.
func swapByHand(o *fakeCluster) {
	o.spec = fieldsOf[issuer.Drop]
	o.completed, o.template, o.published = o.spec, o.spec, true
	for _, i := range o.instances {
		i.issuers = issuer.Issuers{newIssuer}
	}
}

func TestCleanupWithYesIsBlockedAfterASwapThatNoGateSaw(t *testing.T) {
	c := newCloud()
	former := c.withIRSA()
	swapByHand(c.fakeCluster)
	from := func(c *Config) { c.Target.From = former }
	r, err := c.with(dry, from).Cleanup(t.Context(), nil)
	if err != nil || r.Outcome != Blocked {
		t.Errorf("the dry run is %s, %v", r.Outcome, err)
	}
	r, err = c.with(from).Cleanup(t.Context(), nil)
	if len(c.retired) > 0 || r.Outcome != Blocked {
		t.Errorf("--yes retired %s while the pods hold %s: %v, held up by %q", c.retired[0].Issuer, c.pods[0].issuer, err, obstacles(r))
	}
}

func TestStatusStaysUnsafeAfterARecord(t *testing.T) {
	o := newFakeCluster()
	swapByHand(o)
	o.failing = "cluster.health"
	from := func(c *Config) { c.Target.From = oldIssuer }
	before, _, _ := o.with(dry, from).Status(t.Context())
	if _, err := o.with(from).Record(t.Context()); err != nil { // status --record; verify --yes does the same
		t.Fatal(err)
	}
	after, _, _ := o.with(dry, from).Status(t.Context())
	if before.Safe || after.Safe || len(after.Explanation) != len(before.Explanation) {
		t.Errorf("safe went from %t to %t, and the advice from %d lines to %d, though: %s", before.Safe, after.Safe, len(before.Explanation), len(after.Explanation), o.failure)
	}
}

// sickTwice answers as the cluster does for an unready worker and a critical pod that is Pending.
type sickTwice struct{ *fakeCluster }

func (sickTwice) Health(context.Context) issuer.Checks {
	return issuer.Checks{
		{ID: "cluster.health", Result: issuer.Warn, Subject: "worker-1", Message: "node worker-1 is not Ready"},
		{ID: "cluster.health", Result: issuer.Fail, Subject: "kube-system/coredns-1", Message: "pod kube-system/coredns-1 is not Ready"},
	}
}

func TestABlockedApplyIsNotReportedAsDone(t *testing.T) {
	for _, name := range []string{"apply", "rollback"} {
		t.Run(name, func(t *testing.T) {
			o := newFakeCluster()
			run := func(e *Engine) (Report, error) { return e.Apply(t.Context(), issuer.Drop, RefreshAll) }
			if name == "rollback" {
				o.expecter(t)(issuer.Switch)(o.with().Apply(t.Context(), issuer.Switch, RefreshAll))
				run = func(e *Engine) (Report, error) { return e.Rollback(t.Context(), issuer.Trust, RefreshAll) }
			}
			e := o.with()
			e.Readers.Cluster = sickTwice{o}
			if r, err := run(e); err != nil || r.Outcome != Blocked || r.Checks.Open() {
				t.Errorf("exit 0 at %s, headed for %s, with the changes %q", r.Stage, r.Toward, r.Changes)
			}
		})
	}
}

func TestAStalledRollIsNotReportedAsDone(t *testing.T) {
	o := newFakeCluster()
	o.onRoll = func(ctx context.Context, group string) (bool, error) {
		if o.terminations == 0 {
			return o.world.RollGroup(ctx, group)
		}
		return false, errors.Join(kops.ErrNotValidated, &kops.Error{Err: errors.New("exit status 1")})
	}
	if r, err := o.with(waiving("kops.validation")).Apply(t.Context(), issuer.Drop, RefreshAll); err != nil || r.Outcome != Blocked || r.Checks.Open() {
		t.Errorf("exit 0 at %s, headed for %s", r.Stage, r.Toward)
	}
}

// noKops is a machine on which kops can't read its state.
type noKops struct{ *fakeCluster }

func (noKops) Spec(context.Context) (kops.Spec, error) { return kops.Spec{}, kops.ErrNotInstalled }

func TestAGateThatWasNotJudgedIsNotOpen(t *testing.T) {
	o := newFakeCluster()
	e := o.with(dry, noTarget, waiving("kops.state"))
	e.Readers.Kops = noKops{o}
	if r, err := e.Verify(t.Context(), VerifyOptions{Stage: issuer.Drop}); err == nil && r.Outcome == Done {
		t.Errorf("verify --stage drop exits 0 at %s, with the checks %v", r.Stage, r.Checks)
	}
}

// The steps are those of deploy/roll-out.sh.
func TestARefusalBySTSStopsAPipelineAfterOneServer(t *testing.T) {
	c, ctx := newCloud("web"), t.Context()
	former := c.withIRSA()
	c.expecter(t)(issuer.Trust)(c.with().Apply(ctx, issuer.Trust, RefreshAll))
	c.expecter(t)(issuer.Trust)(c.with().Publish(ctx))
	c.refuses = refusingNew
	step, r, err := c.with(waiving("roles.lifecycle")).Next(ctx, c.describe(c.spec), false)
	c.expecter(t)(issuer.Trust)(r, err)
	c.expecter(t)(issuer.Trust)(c.with(dry).Guard(ctx, c.describe(*step.Fields)))
	c.replaceAndUpdate(*step.Fields)
	c.expecter(t)(issuer.Trust)(c.with().Record(ctx))
	for c.rollOne() {
		if r, err := c.with().Verify(ctx, VerifyOptions{}); err != nil || !r.Checks.Open() {
			break
		}
	}
	if c.signers(newIssuer) != 1 {
		t.Errorf("%d servers sign with an issuer that STS refuses, and %d with the former", c.signers(newIssuer), c.signers(former))
	}
}

// unreadableKeys has servers whose /openid/v1/jwks can't be read.
type unreadableKeys struct{ *fakeCluster }

func (unreadableKeys) Keys(context.Context, []issuer.Server) (jose.JSONWebKeySet, issuer.Checks) {
	return jose.JSONWebKeySet{}, issuer.Checks{{ID: "keys.agree", Result: issuer.Unknown}}
}

func TestWaivingKeysAgreeDoesNotSkipTheProof(t *testing.T) {
	o := newFakeCluster()
	o.expecter(t)(issuer.Trust)(o.with().Apply(t.Context(), issuer.Trust, RefreshAll))
	e := o.with(dry, waiving("keys.agree"))
	e.Readers.API = unreadableKeys{o}
	r, err := e.Guard(t.Context(), o.describe(fieldsOf[issuer.Switch]))
	if err == nil && r.Checks.Open() {
		t.Errorf("the gate before the switch is open; published: %t; it has a discovery.served check: %t", o.published, strings.Contains(fmt.Sprint(r.Checks), "discovery.served"))
	}
}

func TestAMisplacedManifestThatIsWaivedStillMeetsTheGate(t *testing.T) {
	o := newFakeCluster()
	o.failing = "cluster.health"
	step, r, err := o.with(dry, waiving("stage.rolled")).Next(t.Context(), o.describe(fieldsOf[issuer.Switch]), false)
	if o.expecter(t)(issuer.Initial, "cluster.health")(r, err); step.Fields != nil {
		t.Errorf("it proposes %+v", step.Fields)
	}
}

func TestNoWaiverPassesTheGateOfAnotherStage(t *testing.T) {
	o := newFakeCluster()
	o.expecter(t)(issuer.Initial, "stage.rolled")(o.with(dry, waiving("stage.rolled")).Verify(t.Context(), VerifyOptions{Stage: issuer.Drop}))
}

func TestNothingIsPublishedWithoutKeys(t *testing.T) {
	o := newFakeCluster()
	e := o.with(waiving("keys.agree"), waiving("keys.rotation"), waiving("discovery.documents"))
	e.Readers.API = unreadableKeys{o}
	if r, err := e.Publish(t.Context()); err != nil || r.Outcome != Blocked || o.published {
		t.Errorf("%s, %v, published: %t", r.Outcome, err, o.published)
	}
}

func TestARollbackIsNotDoneWhileAThirdIssuerSigns(t *testing.T) {
	o := newFakeCluster().pinnedTo("https://third.example.com")
	r, err := o.with(func(c *Config) { c.Target.From = oldIssuer }).Rollback(t.Context(), issuer.Initial, RefreshAll)
	if err == nil && r.Outcome == Done {
		t.Errorf("done at %s", r.Stage)
	}
}

func TestAHealthyClusterLooksHealthyAfterCleanup(t *testing.T) {
	c, ctx := newCloud(), t.Context()
	c.expecter(t)(issuer.Drop)(c.with().Apply(ctx, issuer.Drop, RefreshAll))
	for _, when := range []string{"before", "after"} {
		status, r, err := c.with(dry, noTarget).Status(ctx)
		if err != nil || !status.Safe || len(status.Explanation) > 0 || !r.Idle {
			t.Errorf("%s cleanup: %+v, %v", when, status, err)
		}
		c.expecter(t)(issuer.Drop)(c.with(noTarget).Cleanup(ctx, nil))
	}
}

func TestRepeatingAStageThatFailedAtItsEndFailsAgain(t *testing.T) {
	c, ctx := newCloud("web"), t.Context()
	c.withIRSA()
	c.groups, c.instances = c.groups[:1], c.instances[:1]
	c.refuses = refusingNew
	for _, yes := range []bool{true, true, false} {
		c.expecter(t)(issuer.Switch, "sts.assume-role")(c.with(waiving("roles.lifecycle"), func(c *Config) { c.Yes = yes }).Apply(ctx, issuer.Switch, RefreshAll))
	}
	c.refuses = func(_, _ string) bool { return false }
	c.expecter(t)(issuer.Switch)(c.with().Apply(ctx, issuer.Switch, RefreshAll))
	if r, _ := c.with().Apply(ctx, issuer.Switch, RefreshAll); len(r.Changes) > 0 || c.terminations != 2 {
		t.Errorf("it did %q, after %d replacements", r.Changes, c.terminations)
	}
}

func TestWhatThePreflightWaivedStopsNeitherARollNorARestoration(t *testing.T) {
	for _, id := range []string{"keys.rotation", "keys.agree"} {
		o := newFakeCluster()
		if o.failing, o.outsider = id, true; id == "keys.rotation" {
			o.bootKey = "2"
		}
		o.expecter(t)(issuer.Switch, "drop.canary", "drop.retry")(o.with(waiving(id)).Apply(t.Context(), issuer.Drop, RefreshAll))
	}
}
