package issuer

import (
	"slices"
	"testing"
)

func TestTheTemporaryAuditLogNeverCostsARoll(t *testing.T) {
	trust := Fields{Issuer: oldURL, Additional: []string{newURL}}
	switched := Fields{Issuer: newURL, Additional: []string{oldURL}, Discovery: block(newStore, STSAudience)}
	logging := func(f Fields) Cluster { f.Audit = true; return prod(f) }
	own := func(shortfall string) Cluster {
		return edited(prod(Fields{}), func(c *Cluster) { c.OwnAudit, c.AuditShortfall = true, shortfall })
	}
	for name, tc := range map[string]struct {
		cluster  Cluster
		declined bool
		logged   []Stage
		coverage Result
	}{
		"by default":                {prod(Fields{}), false, []Stage{Trust, Switch}, Pass},
		"turned off":                {prod(Fields{}), true, nil, Warn},
		"at trust without it":       {prod(trust), false, []Stage{Switch}, Pass},
		"at trust, then turned off": {logging(trust), true, nil, Warn},
		"past the switch, without":  {prod(switched), false, nil, Warn},
		"past the switch, with":     {logging(switched), true, nil, Pass},
		"a good log of one's own":   {own(""), false, nil, Pass},
		"a poor log of one's own":   {own("it leaves out reads"), false, nil, Warn},
	} {
		target := Target{Store: newStore, NoAudit: tc.declined}
		plan, err := PlanOffline(tc.cluster, target)
		if err != nil {
			t.Fatal(err)
		}
		var logged []Stage
		for _, step := range plan.Steps {
			if step.Fields.Audit {
				logged = append(logged, step.Name)
			}
		}
		if got := resultsOf(plan.Checks, "audit.coverage"); !slices.Equal(logged, tc.logged) || !slices.Equal(got, []Result{tc.coverage}) {
			t.Errorf("%s: logged at %v, and audit.coverage is %v", name, logged, got)
		}
		m, _, _ := Resolve(tc.cluster, target, nil)
		if m.LogsClearPods(tc.cluster, plan.Stage) != (tc.coverage == Pass) {
			t.Errorf("%s: the time estimate disagrees with the check", name)
		}
		if f := m.Fields(plan.Stage, tc.cluster); !f.Equal(tc.cluster.Fields) {
			t.Errorf("%s: the present stage would be rolled again, with %+v", name, f)
		}
	}
}

func TestARefusalOfTheAuditLogIsKeptUntilItIsTakenBack(t *testing.T) {
	declined := Migration{}.WithAudit(Target{NoAudit: true})
	if !(Migration{}).WithAudit(Target{}).Audit || declined.WithAudit(Target{}).Audit || !declined.WithAudit(Target{InsistOnAudit: true}).Audit {
		t.Errorf("from %+v", declined)
	}
}

func TestOnlyAnOfflinePlanHasTheFixedWarningAboutVerifiers(t *testing.T) {
	c, target := prod(Fields{}), Target{Store: newStore}
	plan, _ := PlanOffline(c, target)
	m, _, _ := Resolve(c, target, nil)
	if !hasFinding(plan.Checks, "verifiers.outside:warn") || hasFinding(m.Validate(c), "verifiers.outside:warn") {
		t.Errorf("the plan has %+v, and Validate %+v", plan.Checks, m.Validate(c))
	}
}
