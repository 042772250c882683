package issuer

import (
	"slices"
	"testing"
)

func edited(c Cluster, change func(*Cluster)) Cluster {
	change(&c)
	return c
}

func hasFinding(checks Checks, finding string) bool {
	return slices.ContainsFunc(checks, func(c Check) bool { return c.ID+":"+string(c.Result) == finding })
}

func TestGuardJudgesMoreThanTheIssuer(t *testing.T) {
	plain, own := prod(Fields{}), prod(Fields{Issuer: "https://oidc.example.com"})
	served := prod(Fields{Issuer: formerURL, Discovery: block(formerStore, STSAudience, "vault")})
	trust := prod(Fields{Issuer: oldURL, Additional: []string{newURL}})
	roles := func(c *Cluster) { c.ExternalPermissions = true }
	keyed := edited(own, func(c *Cluster) {
		c.SigningKeyFile, c.KeyFiles, c.Files = "/key", []string{"/pub"}, Files{"/key": "a"}
	})
	discovery := func(d *Discovery) Cluster { return edited(served, func(c *Cluster) { c.Fields.Discovery = d }) }
	for name, tc := range map[string]struct {
		base, next Cluster
		want       string
	}{
		"the webhook, with no IRSA":   {plain, edited(plain, func(c *Cluster) { c.PodIdentityWebhook = true }), "irsa.too-early:fail"},
		"roles at trust":              {trust, edited(trust, roles), "irsa.too-early:fail"},
		"roles on one's own IRSA":     {own, edited(own, roles), "irsa.too-early:warn"},
		"a signing key":               {own, keyed, "keys.changed:fail"},
		"a public key less":           {keyed, edited(keyed, func(c *Cluster) { c.KeyFiles = nil }), "keys.changed:fail"},
		"another key in the file":     {keyed, edited(keyed, func(c *Cluster) { c.Files = Files{"/key": "b"} }), "keys.changed:fail"},
		"a store for one's own key":   {keyed, edited(keyed, func(c *Cluster) { c.Fields.Discovery = block(newStore) }), "keys.own:fail"},
		"an audience less":            {served, discovery(block(formerStore, STSAudience)), "irsa.cut-off:fail"},
		"the provider given up":       {served, discovery(&Discovery{Store: formerStore}), "irsa.cut-off:fail"},
		"the provider taken over":     {discovery(&Discovery{Store: formerStore}), served, "irsa.cut-off:warn"},
		"the store moved under a pin": {served, discovery(block(newStore, STSAudience, "vault")), "irsa.cut-off:fail"},
		"the store gone under a pin":  {served, discovery(nil), "irsa.cut-off:fail"},
		"an account's role removed":   {edited(served, func(c *Cluster) { c.RoleAccounts = []string{"shop/web"} }), served, "irsa.cut-off:warn"},
		"an empty additional issuer":  {plain, prod(Fields{Additional: []string{""}}), "issuer.empty:fail"},
		"a downgrade at trust":        {trust, edited(trust, func(c *Cluster) { c.KubernetesVersion = "1.21.6" }), "kubernetes.version:fail"},
		"a stage with an upgrade":     {plain, edited(trust, func(c *Cluster) { c.KubernetesVersion = "1.34.3" }), "kubernetes.upgrade:warn"},
		"a pin taken out":             {served, prod(Fields{Discovery: served.Fields.Discovery}), ""},
		"a public key more":           {keyed, edited(keyed, func(c *Cluster) { c.KeyFiles = []string{"/pub", "/more"} }), ""},
		"an audience more":            {discovery(block(formerStore, STSAudience)), served, ""},
	} {
		checks := guardOffline(tc.base, tc.next)
		if tc.want == "" && checks.Blocked() || tc.want != "" && !hasFinding(checks, tc.want) {
			t.Errorf("%s: want %q, got %+v", name, tc.want, checks)
		}
	}
}

// For every pair of traits and every target: if plan blocks, guard blocks its
// first step too; if plan passes, guard passes each step, forward and back.
func TestPlanAndGuardAgree(t *testing.T) {
	traits := map[string]func(*Cluster){
		"nothing":          func(*Cluster) {},
		"roles":            func(c *Cluster) { c.ExternalPermissions = true },
		"the webhook":      func(c *Cluster) { c.PodIdentityWebhook = true },
		"an own key":       func(c *Cluster) { c.SigningKeyFile = "/key" },
		"a hook":           func(c *Cluster) { c.FlagOverrides = []string{"hook x"} },
		"1.21":             func(c *Cluster) { c.KubernetesVersion = "1.21.6" },
		"a kept group":     func(c *Cluster) { c.Groups = []Group{{Name: "cp", APIServer: true, KeepsInstances: true}} },
		"a clash":          func(c *Cluster) { c.Authenticators = []string{newURL} },
		"a shared bucket":  func(c *Cluster) { c.StateStores = []string{newStore + "/state"} },
		"an own issuer":    func(c *Cluster) { c.Fields.Issuer = "https://oidc.example.com" },
		"no URL":           func(c *Cluster) { c.Fields = Fields{Issuer: "kubernetes.default.svc"} },
		"a global URL":     func(c *Cluster) { c.Fields.Issuer = "https://former.s3.amazonaws.com" },
		"a path-style URL": func(c *Cluster) { c.Fields.Issuer = "https://s3.eu-central-1.amazonaws.com/former" },
		"a store":          func(c *Cluster) { c.Fields = Fields{Discovery: block(formerStore, STSAudience)} },
		"an own provider":  func(c *Cluster) { c.Fields = Fields{Issuer: formerURL, Discovery: &Discovery{Store: formerStore}} },
	}
	// These ask for the user's word or for the live cluster, and don't judge the file.
	asks := []Waiver{{ID: "holders.unproven"}, {ID: "roles.lifecycle"}}
	for first, a := range traits {
		for second, b := range traits {
			for _, target := range []Target{{Store: newStore}, {Store: newStore, To: "https://cdn.example.com"}, {Store: formerStore}} {
				before := edited(edited(prod(Fields{}), a), b)
				plan, err := PlanOffline(before, target)
				if err != nil {
					t.Fatal(err)
				}
				target.From = plan.From
				for _, step := range plan.Steps {
					after := edited(before, func(c *Cluster) { c.Fields = step.Fields })
					forward, back := target.GuardOffline(before, after).Waive(asks), target.GuardOffline(after, before).Waive(asks)
					if forward.Blocked() != plan.Checks.Blocked() || !forward.Blocked() && back.Blocked() {
						t.Errorf("%s and %s, %+v: plan blocks on %v, guard before %s on %v, and back on %v", first, second, target, blockers(plan.Checks), step.Name, blockers(forward), blockers(back))
					}
					if !plan.Checks.Blocked() {
						on, isBack := target.StageOf(before, after)
						undone, wasBack := target.StageOf(after, before)
						if on != step.Name || isBack || undone != step.Name.Previous() || !wasBack {
							t.Errorf("%s and %s, %+v: %s is called %s, and its revert %s", first, second, target, step.Name, on, undone)
						}
					}
					if before = after; plan.Checks.Blocked() {
						break
					}
				}
			}
		}
	}
}

func TestIRSAOfOnesOwnIsAMoveThatKeepsItsChoices(t *testing.T) {
	for name, c := range map[string]Cluster{
		"an own host":     edited(prod(Fields{Issuer: "https://oidc.example.com/prod"}), func(c *Cluster) { c.ExternalPermissions = true }),
		"the global URL":  prod(Fields{Issuer: "https://former.s3.amazonaws.com"}),
		"a hyphen":        prod(Fields{Issuer: "https://former.s3-eu-west-1.amazonaws.com/prod"}),
		"the path style":  prod(Fields{Issuer: "https://s3.amazonaws.com/former/prod"}),
		"an own provider": prod(Fields{Issuer: formerURL, Discovery: &Discovery{Store: formerStore}}),
	} {
		m, checks, err := Resolve(c, Target{Store: newStore}, nil)
		if checks = append(checks, m.Validate(c)...); err != nil || checks.Blocked() || !m.ServesOld() {
			t.Errorf("%s: %+v, blocked by %v, %v", name, m, blockers(checks), err)
		}
		if d := m.Fields(Switch, c).Discovery; d.Store != newStore || d.EnableProvider || len(d.AdditionalAudiences) > 0 {
			t.Errorf("%s: at the switch, %+v", name, d)
		}
		if back := m.Fields(Initial, c); !back.Equal(c.Fields) {
			t.Errorf("%s: rolled back, %+v", name, back)
		}
	}
}
