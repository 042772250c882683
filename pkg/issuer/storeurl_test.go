package issuer

import (
	"slices"
	"testing"
)

func TestTheStoreURLFollowsTheKopsVersion(t *testing.T) {
	for _, tc := range []struct {
		kops, region string
		ipv6         bool
		// derived is what kOps makes of the store, and to is NEW where that differs.
		derived, to string
	}{
		{"1.28.5", "eu-west-1", false, "https://oidc.s3.eu-west-1.amazonaws.com/a", ""},
		{"1.30.3", "eu-west-1", true, "https://s3.dualstack.eu-west-1.amazonaws.com/oidc/a", ""},
		{"1.30.4", "eu-west-1", true, "https://oidc.s3.dualstack.eu-west-1.amazonaws.com/a", ""},
		{"", "eu-west-1", true, "https://oidc.s3.dualstack.eu-west-1.amazonaws.com/a", ""},
		{"1.30.3", "cn-north-1", false, "https://oidc.s3.cn-north-1.amazonaws.com/a", "https://oidc.s3.cn-north-1.amazonaws.com.cn/a"},
		{"1.31.0", "cn-north-1", false, "https://oidc.s3.cn-north-1.amazonaws.com.cn/a", ""},
	} {
		with := func(f Fields) Cluster {
			c := prod(f)
			c.KopsVersion, c.Region, c.IPv6Only = tc.kops, tc.region, tc.ipv6
			return c
		}
		if tc.to == "" {
			tc.to = tc.derived
		}
		plan, err := PlanOffline(with(Fields{}), Target{Store: "s3://oidc/a"})
		if err != nil || plan.To != tc.to || plan.Checks.Blocked() {
			t.Fatalf("%+v: planned %+v, %v", tc, plan, err)
		}
		// Half way, the manifest alone leads back to the store.
		if m, _, err := Resolve(with(plan.Steps[0].Fields), Target{}, nil); err != nil || m.To != tc.to || m.Store == nil || m.Store.String() != "s3://oidc/a" {
			t.Errorf("%+v: at trust, %+v, %v", tc, m, err)
		}
		// A rescue finds both issuers among the servers.
		plain := with(Fields{Discovery: block("s3://oidc/a")})
		if m, checks, err := Resolve(plain, Target{}, []Issuers{{oldURL}, {tc.derived}}); err != nil || checks.Blocked() || m.From != oldURL || m.To != tc.derived {
			t.Errorf("%+v: turned on the plain way, %+v, %v, %v", tc, m, checks, err)
		}
		// A move to another store starts from what the servers have, and can be rolled back to no pin.
		m, _, err := Resolve(plain, Target{Store: "s3://other"}, []Issuers{{tc.derived}})
		if err != nil || m.StageOf(plain.Issuers()) != Initial || !m.Fields(Initial, plain).Equal(plain.Fields) {
			t.Errorf("%+v: moving on, %+v, %v", tc, m, err)
		}
	}
}

func TestAnOfflinePlanSaysWhenTheKopsVersionMatters(t *testing.T) {
	for _, tc := range []struct {
		kubernetes  string
		ipv6, warns bool
	}{{"1.30.9", true, true}, {"1.31.0", true, false}, {"1.30.9", false, false}} {
		c := prod(Fields{})
		c.KubernetesVersion, c.IPv6Only = tc.kubernetes, tc.ipv6
		plan, err := PlanOffline(c, Target{Store: newStore})
		if warns := slices.ContainsFunc(plan.Checks, func(c Check) bool { return c.ID == "live.unchecked" }); err != nil || warns != tc.warns {
			t.Errorf("%+v: %+v, %v", tc, plan.Checks, err)
		}
	}
}

func TestTheRegionDecidesTheDomainAndAnAccountRegionalNameTheRegion(t *testing.T) {
	for bucket, want := range map[string]string{
		"oidc-111122223333-us-west-2-an":      "https://oidc-111122223333-us-west-2-an.s3.us-west-2.amazonaws.com/a",
		"oidc-111122223333-eusc-de-east-1-an": "https://oidc-111122223333-eusc-de-east-1-an.s3.eusc-de-east-1.amazonaws.eu/a",
	} {
		store := "s3://" + bucket + "/a"
		plan, err := PlanOffline(prod(Fields{}), Target{Store: store})
		if err != nil || plan.To != want || plan.Checks.Blocked() || hasFinding(plan.Checks, "discovery.region:warn") {
			t.Fatalf("%s: planned %+v, %v", bucket, plan, err)
		}
		if at, ok := storeAt(want); !ok || !at.isAt(want) || at.String() != store || prod(Fields{Discovery: block(store)}).Issuers().Signer() != want {
			t.Errorf("%s leads back to %+v", want, at)
		}
		if plan, _ = PlanOffline(prod(Fields{}), Target{Store: store, BucketRegion: "eu-west-1"}); !hasFinding(plan.Checks, "discovery.region:fail") {
			t.Errorf("%s in another region: %+v", bucket, plan.Checks)
		}
	}
}
