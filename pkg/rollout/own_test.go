package rollout

import (
	"slices"
	"testing"

	"issuer-migrate/internal/check"
	"issuer-migrate/pkg/issuer"
)

// pinnedTo makes the cluster one that has always had another issuer.
func (o *fakeCluster) pinnedTo(name string) *fakeCluster {
	return o.startWith(issuer.Fields{Issuer: name}, name)
}

// startWith makes it a cluster that has always had this spec, and so this issuer.
func (o *fakeCluster) startWith(spec issuer.Fields, name string) *fakeCluster {
	o.spec, o.completed, o.template = spec, spec, spec
	for _, i := range o.instances {
		i.issuers = issuer.Issuers{name}
	}
	for _, p := range o.pods {
		p.issuer, p.file = name, name
	}
	return o
}

func TestIRSAThatOnlyTheRolesShowIsAMove(t *testing.T) {
	for name, target := range map[string]issuer.Target{"to a store": {Store: newStore}, "a rename": {To: newIssuer}} {
		o := newFakeCluster().pinnedTo("https://oidc.example.com")
		o.trusting = []string{"arn:aws:iam::1:role/web"}
		e := o.with(func(c *Config) { c.Target = target })
		report, err := e.Apply(t.Context(), issuer.Switch, RefreshAll)
		if err != nil || !report.Migration.OwnIRSA || !slices.ContainsFunc(report.Checks, func(c issuer.Check) bool { return c.ID == check.RolesLifecycle && c.Blocks() }) {
			t.Fatalf("%s: %+v, %v", name, report, err)
		}
		waiving(check.RolesLifecycle)(&e.Config)
		report, err = e.Apply(t.Context(), issuer.Switch, RefreshAll)
		if err != nil || report.Stage != issuer.Switch || !slices.ContainsFunc(report.Checks, func(c issuer.Check) bool { return c.ID == check.DiscoveryServed }) {
			t.Fatalf("%s: %+v, %v", name, report, err)
		}
		if spec, _ := e.Readers.Kops.Spec(t.Context()); spec.Cluster.Fields.Discovery != nil && spec.Cluster.Fields.Discovery.EnableProvider {
			t.Errorf("%s: kOps was handed the provider", name)
		}
	}
}

func TestTheWayBackToAnIssuerThatIsNoURLStaysOpen(t *testing.T) {
	o := newFakeCluster().pinnedTo("kubernetes.default.svc")
	o.expecter(t)(issuer.Drop)(o.with().Apply(t.Context(), issuer.Drop, RefreshAll))
	o.expecter(t)(issuer.Switch)(o.with().Rollback(t.Context(), issuer.Switch, RefreshAll))
}
