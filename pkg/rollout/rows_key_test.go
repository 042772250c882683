package rollout

import (
	"context"
	"testing"
	"time"

	"issuer-migrate/pkg/issuer"
)

// rotating is the flags of a rotation that waits for its lead time.
func rotating(c *Config) {
	c.Target, c.LeadTime, c.Wait = issuer.Target{NoAudit: true}, time.Hour, 2*time.Hour
}

func compromised(c *Config) { c.Compromised, c.Wait = true, 0 }

func ownedBy(owner string) func(*Config) { return func(c *Config) { c.Owner = owner } }

func rotatingTo(until issuer.Stage) call {
	return func(ctx context.Context, e *Engine) (Report, error) { return e.RotateKey(ctx, until, RefreshAll) }
}

// rotateTo gives the cluster keys and IRSA, and rotates as far as a stage.
func (c *cloud) rotateTo(t *testing.T, stage issuer.Stage) {
	t.Helper()
	if c.keys == nil {
		c.withKeys(true, false)
	}
	if stage != issuer.Initial {
		c.expecter(t)(stage)(c.with(rotating).RotateKey(t.Context(), stage, RefreshAll))
	}
}

// keysFrom is a rotation to the drop, from a stage at which a function has changed the cluster.
func keysFrom(stage issuer.Stage, change func(*cloud), edits ...func(*Config)) func(*testing.T, *cloud) (*Engine, call) {
	return func(t *testing.T, c *cloud) (*Engine, call) {
		c.rotateTo(t, stage)
		change(c)
		return c.with(append([]func(*Config){rotating}, edits...)...), rotatingTo(issuer.Drop)
	}
}

func refusingNewKey(_, token string) bool { return token != firstKID }

func nothing(*cloud) {}

var keyTroubles = []trouble{
	{"an older key is promoted that a server lacks", "trust 0 [step.unsafe]", func(t *testing.T, c *cloud) (*Engine, call) {
		c.withKeys(true, true)
		c.rotateTo(t, issuer.Trust)
		c.keys.irsa, c.instances[0].issuers = false, issuer.Issuers{firstKID, "kid-3"}
		c.promote("1")
		return c.with(rotating), rotatingTo(issuer.Drop)
	}},
	{"an item has no certificate", "initial 0 [keys.keyset]", keysFrom(issuer.Initial, func(c *cloud) { c.keys.odd = []string{"the keypair 1 has no certificate"} })},
	{"the signing key is the user's own", "initial 0 [keys.keyset]", keysFrom(issuer.Initial, func(c *cloud) {
		c.tweak = func(m *issuer.Cluster) { m.SigningKeyFile = "/srv/kubernetes/own.key" }
	})},
	{"another issuer would come with the roll", "initial 0 [spec.issuers]", func(_ *testing.T, c *cloud) (*Engine, call) {
		c.withKeys(false, false).makeKey()
		c.spec.Issuer = "https://kubernetes.default.svc"
		c.completed, c.template = c.spec, c.spec
		c.applyKeys()
		return c.with(rotating), rotatingTo(issuer.Drop)
	}},
	{"somebody makes another key", "trust 0 [keys.keyset]", keysFrom(issuer.Trust, func(c *cloud) { c.makeKey() })},
	{"somebody has distrusted the old key", "switch 0 [keys.restore]", keysFrom(issuer.Switch, func(c *cloud) { c.keys.key("2").Distrusted = true })},
	{"the issuer serves other keys", "initial 0 [keys.served]", keysFrom(issuer.Initial, func(c *cloud) {
		c.keys.irsa, c.keys.published = false, map[string]time.Time{"a stranger's": {}}
		c.keys.byUser = true
	})},
	{"Git has yet to add the audit log", "initial 0 [spec.due]", keysFrom(issuer.Initial, nothing, ownedBy(OwnerGit), auditing)},
	{"a verifier outside has a copy of the keys", "trust 0 [verifiers.outside]", keysFrom(issuer.Trust, func(c *cloud) { c.failing = "verifiers.outside" })},
	{"the lead time is not over", "trust 0 [keys.served]", keysFrom(issuer.Trust, nothing, waiting(0))},
	{"a cache keeps the keys for a day", "trust 0 [keys.served]", keysFrom(issuer.Trust, func(c *cloud) { c.keys.cacheFor = 24 * time.Hour })},
	{"the user has not published the new key", "trust 3 [keys.served]", keysFrom(issuer.Initial, func(c *cloud) { c.keys.byUser = true })},
	{"the lead time has passed between two runs", "switch 3 []", func(t *testing.T, c *cloud) (*Engine, call) {
		c.rotateTo(t, issuer.Initial)
		first := c.with(rotating)
		first.table = c.table
		_, _ = first.RotateKey(t.Context(), issuer.Trust, RefreshAll)
		c.pass(time.Hour)
		return c.with(rotating, waiting(0)), rotatingTo(issuer.Switch)
	}},
	{"STS refuses the new key", "mixed 1 [sts.assume-role]", keysFrom(issuer.Trust, func(c *cloud) { c.refuses = refusingNewKey })},
	{"and a hand that goes on asks the gate", "mixed 0 [sts.assume-role]", func(t *testing.T, c *cloud) (*Engine, call) {
		c.rotateTo(t, issuer.Trust)
		c.refuses = refusingNewKey
		_, _ = c.with(rotating).RotateKey(t.Context(), issuer.Switch, RefreshAll)
		return c.with(rotating, dry), rotatingTo(issuer.Switch)
	}},
	{"STS refuses the new key before the drop", "switch 0 [sts.assume-role]", keysFrom(issuer.Switch, func(c *cloud) { c.refuses = refusingNewKey })},
	{"Terraform has applied the keys and not the launch templates", "initial 0 [spec.due]", func(t *testing.T, c *cloud) (*Engine, call) {
		c.rotateTo(t, issuer.Initial)
		c.expecter(t)(issuer.Initial, "spec.due")(c.with(rotating, ownedBy(OwnerTerraform)).RotateKey(t.Context(), issuer.Trust, RefreshAll))
		c.keys.applied = c.keys.next()
		return c.with(rotating, ownedBy(OwnerTerraform)), rotatingTo(issuer.Trust)
	}},
	{"the old key stays published", "drop 3 [keys.gone]", keysFrom(issuer.Switch, func(c *cloud) { c.keys.byUser = true })},
	{"STS goes on taking a leaked key", "drop 9 [keys.gone]", keysFrom(issuer.Initial, func(c *cloud) {
		c.keys.leaked = []string{firstKID}
		c.onPass = func(time.Duration) { c.keys.withdrawn[firstKID] = c.time }
	}, compromised)},
	{"somebody distrusts the old key in mid-roll", "mixed 1 [spec.changed]", keysFrom(issuer.Trust, func(c *cloud) {
		c.afterOneServer(func() { c.keys.key("2").Distrusted = true })
	})},
}
