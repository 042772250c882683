package issuer

import (
	"errors"
	"slices"
	"testing"
)

const (
	formerURL   = "https://former.s3.eu-central-1.amazonaws.com"
	formerStore = "s3://former"
)

func prod(f Fields) Cluster {
	return Cluster{
		Name: "prod.example.com", Cloud: "aws", Region: "eu-central-1", KubernetesVersion: "1.33.4",
		StateStores: []string{"s3://state/prod.example.com"}, DefaultIssuer: oldURL, Fields: f,
	}
}

func block(store string, audiences ...string) *Discovery {
	return &Discovery{Store: store, EnableProvider: true, AdditionalAudiences: audiences}
}

func guardOffline(base, next Cluster) Checks {
	return Target{}.GuardOffline(base, next)
}

func blockers(checks Checks) []string {
	var ids []string
	for _, c := range checks {
		if c.Blocks() && !slices.Contains(ids, c.ID) {
			ids = append(ids, c.ID)
		}
	}
	return ids
}

// Each planned manifest must plan the rest of the way, pass the guard in both
// directions, and lead back to the original.
func TestPlansAgreeWithThemselvesAndWithTheGuard(t *testing.T) {
	for name, tc := range map[string]struct {
		original Fields
		target   Target
		from     string
	}{
		"plain":                   {Fields{}, Target{Store: newStore}, oldURL},
		"other issuers":           {Fields{Additional: []string{"https://b.example.com", "https://a.example.com"}}, Target{Store: newStore}, oldURL},
		"pinned":                  {Fields{Issuer: "https://master.example.com/"}, Target{Store: newStore}, "https://master.example.com/"},
		"rename":                  {Fields{}, Target{To: "https://issuer.example.com"}, oldURL},
		"behind a CDN":            {Fields{}, Target{Store: newStore, To: "https://cdn.example.com"}, oldURL},
		"a provider of one's own": {Fields{Issuer: formerURL, Discovery: &Discovery{Store: formerStore}}, Target{Store: newStore}, formerURL},
		"between two buckets":     {Fields{Discovery: block(formerStore, STSAudience)}, Target{Store: newStore}, formerURL},
	} {
		t.Run(name, func(t *testing.T) {
			before := prod(tc.original)
			plan, err := PlanOffline(before, tc.target)
			if err != nil || plan.Checks.Blocked() || plan.From != tc.from || len(plan.Steps) != 3 {
				t.Fatalf("%+v, %v", plan, err)
			}
			tc.target.From = tc.from
			for i, step := range plan.Steps {
				after := prod(step.Fields)
				if !slices.Equal(after.Issuers(), step.Issuers) {
					t.Errorf("%s: kOps would render %v, not %v", step.Name, after.Issuers(), step.Issuers)
				}
				if others := step.Issuers.without(plan.From, plan.To); !slices.Equal(others, tc.original.Additional) {
					t.Errorf("%s: the other issuers are %v", step.Name, others)
				}
				rest, err := PlanOffline(after, tc.target)
				if err != nil || rest.Checks.Blocked() || len(rest.Steps) != 2-i {
					t.Fatalf("from %s on: %+v, %v", step.Name, rest, err)
				}
				for j, again := range rest.Steps {
					if !again.Fields.Equal(plan.Steps[i+1+j].Fields) {
						t.Errorf("from %s on, %s has %+v", step.Name, again.Name, again.Fields)
					}
				}
				var forward, back []string
				switch {
				case step.Name == Trust:
					back = []string{"holders.unproven"}
				case step.Name == Drop:
					forward = []string{"holders.unproven"}
				case tc.original.Discovery != nil:
					forward, back = []string{"roles.lifecycle"}, []string{"roles.lifecycle"}
				}
				if got := blockers(guardOffline(before, after)); !slices.Equal(got, forward) {
					t.Errorf("to %s the guard blocks on %v, want %v", step.Name, got, forward)
				}
				if got := blockers(guardOffline(after, before)); !slices.Equal(got, back) {
					t.Errorf("back from %s the guard blocks on %v, want %v", step.Name, got, back)
				}
				// With no record, the original is worked out from the manifest.
				m, _, _ := Resolve(after, tc.target, []Issuers{step.Issuers})
				got := m.Fields(Initial, after)
				if tc.original.Issuer == formerURL {
					got.Issuer = formerURL // a pin that kOps would derive anyway can't be told from ours
				}
				if !got.Equal(tc.original) {
					t.Errorf("back from %s gives %+v", step.Name, got)
				}
				before = after
			}
		})
	}
}

func TestBlockedPlans(t *testing.T) {
	with := func(edit func(*Cluster)) Cluster { c := prod(Fields{}); edit(&c); return c }
	irsa := Target{Store: newStore}
	for _, tc := range []struct {
		want    string
		cluster Cluster
		target  Target
	}{
		{"issuer.override", with(func(c *Cluster) { c.FlagOverrides = []string{"hook fix-issuer"} }), irsa},
		{"irsa.too-early", with(func(c *Cluster) { c.ExternalPermissions = true }), irsa},
		{"groups.rollable", with(func(c *Cluster) { c.Groups = []Group{{Name: "cp", APIServer: true, KeepsInstances: true}} }), irsa},
		{"kubernetes.version", with(func(c *Cluster) { c.KubernetesVersion = "" }), irsa},
		{"discovery.region", with(func(c *Cluster) { c.Region = "" }), irsa},
		{"discovery.unsupported", with(func(c *Cluster) { c.Cloud = "gce" }), irsa},
		{"discovery.unsupported", with(func(c *Cluster) { c.DiscoveryService = "https://d.example.com" }), irsa},
		{"discovery.unsupported", prod(Fields{}), Target{Store: "gs://oidc"}},
		{"discovery.unsupported", prod(Fields{Discovery: block("gs://oidc")}), irsa},
		{"discovery.state-store", prod(Fields{}), Target{Store: "s3://state/prod.example.com/oidc"}},
		{"discovery.bucket-name", prod(Fields{}), Target{Store: "s3://oidc/a*b"}},
		{"discovery.same-store", prod(Fields{Discovery: block(formerStore)}), Target{To: "https://issuer.example.com"}},
		{"discovery.same-store", prod(Fields{Discovery: block(formerStore)}), Target{Store: formerStore, To: "https://cdn.example.com"}},
		{"discovery.same-store", prod(Fields{Issuer: "https://cdn.example.com", Discovery: block(newStore)}), irsa},
		{"issuer.url", prod(Fields{}), Target{To: "https://a.example.com/x y"}},
		{"issuer.url", prod(Fields{}), Target{Store: newStore, To: "https://cdn.example.com:8443"}},
		{"issuer.from", prod(Fields{Issuer: "https://a.example.com/"}), Target{Store: newStore, From: "https://a.example.com"}},
		// Whether the other issuer is OLD, or there for good, can't be told.
		{"issuer.ambiguous", prod(Fields{Issuer: newURL, Additional: []string{"https://a.example.com"}, Discovery: block(newStore)}), irsa},
	} {
		plan, err := PlanOffline(tc.cluster, tc.target)
		if got := blockers(plan.Checks); err != nil || !slices.Contains(got, tc.want) {
			t.Errorf("%+v, %+v: blocked by %v (%v), want %s", tc.cluster.Fields, tc.target, got, err, tc.want)
		}
	}
}

func TestRenameWorksOnAnyCloud(t *testing.T) {
	c := prod(Fields{})
	c.Cloud, c.Region = "hetzner", ""
	plan, err := PlanOffline(c, Target{To: "https://issuer.example.com"})
	if err != nil || plan.Checks.Blocked() || len(plan.Steps) != 3 || len(plan.AWS) != 0 {
		t.Errorf("%+v, %v", plan, err)
	}
}

func TestNoTargetIsGuessed(t *testing.T) {
	for _, f := range []Fields{
		{},
		{Issuer: "https://a.example.com"},
		{Additional: []string{"https://partner.example.com"}},
		// Between two stores, trust and switch look alike.
		{Issuer: formerURL, Additional: []string{newURL}, Discovery: block(formerStore)},
	} {
		if plan, err := PlanOffline(prod(f), Target{}); !errors.Is(err, ErrNoTarget) {
			t.Errorf("%+v: planned a move to %s, %v", f, plan.To, err)
		}
	}
}

func TestGuardSeesEveryWayToChangeTheIssuer(t *testing.T) {
	plain, served := prod(Fields{}), prod(Fields{Discovery: block(formerStore)})
	edit := func(c Cluster, change func(*Cluster)) Cluster { change(&c); return c }
	for name, tc := range map[string]struct {
		base, next Cluster
		want       string
	}{
		"the API made public":     {plain, edit(plain, func(c *Cluster) { c.DefaultIssuer = "https://api.prod.example.com" }), "step.unsafe"},
		"the store taken out":     {served, plain, "step.unsafe"},
		"the store moved":         {served, prod(Fields{Discovery: block(newStore)}), "step.unsafe"},
		"IPv6 turned on":          {served, edit(served, func(c *Cluster) { c.IPv6Only = true }), "step.unsafe"},
		"a discovery service":     {plain, edit(plain, func(c *Cluster) { c.DiscoveryService = "https://d.example.com" }), "step.unsafe"},
		"a pin with a slash":      {plain, prod(Fields{Issuer: oldURL + "/"}), "step.unsafe"},
		"a hook":                  {plain, edit(plain, func(c *Cluster) { c.FlagOverrides = []string{"hook x"} }), "issuer.override"},
		"two issuers on 1.21":     {plain, edit(prod(Fields{Additional: []string{newURL}}), func(c *Cluster) { c.KubernetesVersion = "1.21.6" }), "kubernetes.version"},
		"the same issuer, pinned": {plain, prod(Fields{Issuer: oldURL}), ""},
		"an upgrade":              {served, edit(served, func(c *Cluster) { c.KubernetesVersion = "1.34.3" }), ""},
		"the webhook, afterwards": {served, edit(served, func(c *Cluster) {
			c.PodIdentityWebhook, c.Addons = true, Addons{CertManager: true, OwnCertManager: true}
		}), ""},
	} {
		got := blockers(guardOffline(tc.base, tc.next))
		if tc.want == "" && len(got) > 0 || tc.want != "" && !slices.Contains(got, tc.want) {
			t.Errorf("%s: blocked by %v, want %q", name, got, tc.want)
		}
	}
}

func TestAPlaceholderIsNeverTakenForTheOldIssuer(t *testing.T) {
	for _, text := range []string{"<BUCKET>", "<my bucket>", "{bucket}", "[bucket]", "$bucket", "__BUCKET__", "@BUCKET@", "%BUCKET%", "YOUR_BUCKET", "CHANGEME", "...", "a\x1b[2J"} {
		for _, c := range []Cluster{
			prod(Fields{Discovery: block("s3://" + text)}),
			prod(Fields{Discovery: block("s3://former/" + text)}),
			prod(Fields{Issuer: "https://" + text}),
			prod(Fields{Additional: []string{text}}),
			edited(prod(Fields{}), func(c *Cluster) { c.DefaultIssuer = "https://api.internal." + text }),
		} {
			plan, err := PlanOffline(c, Target{Store: newStore})
			if err != nil || !plan.Checks.Blocked() || plan.From != "" || len(plan.Steps) > 0 || !guardOffline(c, c).Blocked() {
				t.Errorf("%q in %+v: %+v, %v", text, c.Fields, plan, err)
			}
		}
	}
}
