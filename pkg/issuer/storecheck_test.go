package issuer

import (
	"slices"
	"testing"
)

func resultsOf(checks Checks, id string) []Result {
	var results []Result
	for _, c := range checks {
		if c.ID == id {
			results = append(results, c.Result)
		}
	}
	return results
}

func TestAStoreMustNotOverwriteOldsDocumentsUnderAnyOfItsURLs(t *testing.T) {
	for old, same := range map[string]bool{
		"https://former.s3.amazonaws.com/a":                        true,
		"https://former.s3.amazonaws.com/a/":                       true,
		"https://former.s3-eu-central-1.amazonaws.com/a":           true,
		"https://former.s3.dualstack.eu-central-1.amazonaws.com/a": true,
		"https://s3.amazonaws.com/former/a":                        true,
		"https://s3.eu-central-1.amazonaws.com/former/a":           true,
		"https://s3-eu-central-1.amazonaws.com/former/a":           true,
		"https://former.s3.amazonaws.com/b":                        false,
		"https://former.s3.amazonaws.com":                          false,
		"https://s3.amazonaws.com/other/a":                         false,
		"https://former.s3.amazonaws.com.example.com/a":            false,
	} {
		plan, err := PlanOffline(prod(Fields{Issuer: old}), Target{Store: "s3://former/a"})
		if err != nil || len(plan.Steps) != 3 {
			t.Fatalf("%s: %+v, %v", old, plan, err)
		}
		guard := guardOffline(prod(plan.Steps[0].Fields), prod(plan.Steps[1].Fields))
		for name, checks := range map[string]Checks{"the plan": plan.Checks, "the guard of the switch": guard} {
			if got := slices.Contains(blockers(checks), "discovery.same-store"); got != same {
				t.Errorf("from %s, %s blocks on %v", old, name, blockers(checks))
			}
		}
	}
}

func TestTheGuardRefusesAFirstStoreThatThePlanRefuses(t *testing.T) {
	for store, id := range map[string]string{
		"s3://state/oidc": "discovery.state-store",
		"s3://oidc/a+b":   "discovery.bucket-name",
		"s3://a.b/prod":   "discovery.bucket-name",
	} {
		plan, err := PlanOffline(prod(Fields{}), Target{Store: store})
		if err != nil {
			t.Fatal(err)
		}
		guard := guardOffline(prod(plan.Steps[0].Fields), prod(plan.Steps[1].Fields))
		if want := []string{id}; !slices.Equal(blockers(plan.Checks), want) || !slices.Equal(blockers(guard), want) {
			t.Errorf("%s: the plan blocks on %v and the guard on %v, want %s", store, blockers(plan.Checks), blockers(guard), id)
		}
	}
}

func TestAClusterCanLeaveAStoreInTheStateBucketAndGoBackToIt(t *testing.T) {
	plan, err := PlanOffline(prod(Fields{Discovery: block("s3://state/oidc")}), Target{Store: newStore})
	if err != nil || plan.Checks.Blocked() {
		t.Fatalf("%+v, %v", plan.Checks, err)
	}
	back := guardOffline(prod(plan.Steps[1].Fields), prod(plan.Steps[0].Fields))
	if got := resultsOf(back, "discovery.state-store"); !slices.Equal(got, []Result{Warn}) {
		t.Errorf("going back gives %v, want a warning", got)
	}
}

func TestAStoreIsReadFromEachURLThatKopsDerives(t *testing.T) {
	for url, want := range map[string]Store{
		"https://b.s3.eu-west-1.amazonaws.com/a/b":           {Bucket: "b", Prefix: "a/b", Region: "eu-west-1"},
		"https://b.s3.dualstack.cn-north-1.amazonaws.com.cn": {Bucket: "b", Region: "cn-north-1"},
		"https://s3.dualstack.eu-west-1.amazonaws.com/b/a/b": {Bucket: "b", Prefix: "a/b", Region: "eu-west-1"},
		"https://s3.dualstack.eu-west-1.amazonaws.com/b":     {Bucket: "b", Region: "eu-west-1"},
		"https://s3.dualstack.eu-west-1.amazonaws.com":       {},
		"https://oidc.example.com/b":                         {},
	} {
		if got, ok := storeAt(url); got != want || ok != (want != Store{}) {
			t.Errorf("%s: got %+v, %t", url, got, ok)
		}
	}
}
