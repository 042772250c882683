package rollout

import (
	"slices"
	"testing"

	"issuer-migrate/pkg/issuer"
)

// Adding an audience is the remedy of roles.audiences.
func TestAnAudienceAddedAtTrustIsKept(t *testing.T) {
	o, ctx := newFakeCluster(), t.Context()
	o.withIRSA()
	o.expecter(t)(issuer.Trust)(o.with().Apply(ctx, issuer.Trust, RefreshSystem))
	edited := o.spec
	edited.Discovery = &issuer.Discovery{Store: "s3://former", EnableProvider: true, AdditionalAudiences: []string{"my-audience"}}
	o.rollOut(edited, 0)
	o.expecter(t)(issuer.Drop)(o.with().Apply(ctx, issuer.Drop, RefreshAll))
	if !slices.Contains(o.spec.Discovery.AdditionalAudiences, "my-audience") {
		t.Errorf("the spec ends with %+v", *o.spec.Discovery)
	}
}

func TestADiscoveryBlockAddedAtTheSwitchIsKept(t *testing.T) {
	o, ctx := newFakeCluster(), t.Context()
	o.expecter(t)(issuer.Switch)(o.with(func(c *Config) { c.Target = issuer.Target{To: "https://oidc.example.com"} }).Apply(ctx, issuer.Switch, RefreshSystem))
	edited := o.spec
	edited.Discovery = newDiscovery
	o.rollOut(edited, 0)
	o.tweak = func(c *issuer.Cluster) { c.ExternalPermissions = true }
	o.expecter(t)(issuer.Drop)(o.with(func(c *Config) { c.Target = issuer.Target{} }).Apply(ctx, issuer.Drop, RefreshAll))
	if o.spec.Discovery != newDiscovery {
		t.Errorf("the block is now %+v", o.spec.Discovery)
	}
}
