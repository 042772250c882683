package rollout

import (
	"slices"
	"strings"
	"testing"

	"issuer-migrate/internal/check"
	"issuer-migrate/internal/kube/refresh"
	"issuer-migrate/internal/state"
	"issuer-migrate/internal/text/history"
	"issuer-migrate/pkg/issuer"
)

func (o *fakeCluster) history(t *testing.T) history.Report {
	t.Helper()
	data, err := o.Load(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	record, err := state.Parse(data)
	if err != nil {
		t.Fatal(err)
	}
	return record.History.Report(record.Cluster, record.Migration)
}

func entriesOf(r history.Report, kind history.Kind) []history.Entry {
	return slices.DeleteFunc(slices.Clone(r.Entries), func(e history.Entry) bool { return e.Kind != kind })
}

func wantThreeWholeStages(t *testing.T, r history.Report) {
	t.Helper()
	var stages []issuer.Stage
	for _, span := range r.Stages {
		if stages = append(stages, span.Stage); span.Gate.IsZero() || span.Began.Before(span.Gate) || span.Ended.Before(span.Began) {
			t.Errorf("%+v", span)
		}
	}
	if replaced := entriesOf(r, history.Replaced); !slices.Equal(stages, []issuer.Stage{issuer.Trust, issuer.Switch, issuer.Drop}) || len(replaced) != 9 {
		t.Errorf("the stages %v, and the replacements %+v", stages, replaced)
	}
}

func TestTheHistoryTellsAMigration(t *testing.T) {
	o, ctx := newFakeCluster(), t.Context()
	by := func(name string) func(*Config) {
		return func(c *Config) { c.Run = history.Run{By: name, Version: "v1"} }
	}
	o.probed = issuer.Checks{{ID: check.HoldersSecrets, Result: issuer.Fail, Subject: "ci/deploy"}}
	o.expecter(t)(issuer.Switch, check.HoldersPods, check.HoldersSecrets)(o.with(by("alice")).Apply(ctx, issuer.Drop, RefreshAll))
	o.expecter(t)(issuer.Drop)(o.with(by("bob"), func(c *Config) {
		c.Waivers = []issuer.Waiver{{ID: check.HoldersSecrets, Subject: "ci/*", Reason: "unused"}}
	}).Apply(ctx, issuer.Drop, RefreshAll))

	r := o.history(t)
	wantThreeWholeStages(t, r)
	if waived := entriesOf(r, history.Waived); len(waived) != 1 || waived[0].By != "bob" || waived[0].Reason != "unused" || waived[0].Text != "holders.secrets=ci/*" {
		t.Errorf("%+v", waived)
	}
	if evicted := entriesOf(r, history.Evicted); len(evicted) == 0 || evicted[0].By != "alice" {
		t.Errorf("%+v", evicted)
	}
	gates := entriesOf(r, history.Gate)
	if evidence := gates[len(gates)-1].Evidence; !slices.ContainsFunc(evidence, func(f history.Finding) bool { return f.ID == check.HoldersSecrets && f.Result == issuer.Waived }) {
		t.Errorf("%+v", evidence)
	}
	for _, e := range entriesOf(r, history.Changed) {
		if strings.HasPrefix(e.Text, "replace") {
			t.Errorf("said twice: %+v", e)
		}
	}
}

func TestAForecastChangesNothingAndListsThePodsThatApplyEvicts(t *testing.T) {
	o, ctx := newFakeCluster(), t.Context()
	counts := map[Refresh]int{}
	for _, which := range []Refresh{RefreshNone, RefreshSystem, RefreshAll} {
		r, err := o.with(dry).Plan(ctx, issuer.Drop, which)
		f := r.Forecast
		if err != nil || f.Restarts == nil || f.AWSChanges == nil || len(f.Plan.Steps) != 3 || o.probePasses > 0 || o.revision > 0 {
			t.Fatalf("%s: %+v, %v", which, f, err)
		}
		counts[which] = len(f.Restarts)
	}
	if counts[RefreshNone] != 0 || counts[RefreshSystem] == 0 || counts[RefreshSystem] >= counts[RefreshAll] || counts[RefreshAll] != len(o.pods) {
		t.Errorf("%v, of %d pods", counts, len(o.pods))
	}
}

func TestAnAccountIsToldHowToGetARoleFromTheSwitchOn(t *testing.T) {
	o, ctx := newFakeCluster(), t.Context()
	verify := func() (Report, error) {
		e := o.with()
		e.Config.Role.Namespace, e.Config.Role.Account = "shop", "web"
		return e.Verify(ctx, VerifyOptions{})
	}
	o.expecter(t)(issuer.Trust)(o.with().Apply(ctx, issuer.Trust, RefreshAll))
	o.expecter(t)(issuer.Trust, check.STSAssumeRole)(verify())
	o.expecter(t)(issuer.Switch)(o.with().Apply(ctx, issuer.Switch, RefreshAll))
	report, err := verify()
	o.expecter(t)(issuer.Switch)(report, err)
	if s := report.Snippets; len(s) != 3 || !strings.Contains(s[1].Text, "role-arn=arn:aws:iam::123456789012:role/shop.web") || !strings.Contains(s[2].Text, "patch deployment front") {
		t.Errorf("%+v", s)
	}
}

func TestTheHistoryTellsAPipelinesMigration(t *testing.T) {
	o, ctx := newFakeCluster(), t.Context()
	must := func(r Report, err error) {
		t.Helper()
		if err != nil || !r.Checks.Open() {
			t.Fatalf("%v, %v", obstacles(r), err)
		}
	}
	must(o.with().Publish(ctx))
	for _, stage := range []issuer.Stage{issuer.Trust, issuer.Switch, issuer.Drop} {
		if stage == issuer.Drop {
			must(o.with().Refresh(ctx, false, RefreshAll, refresh.Options{}))
		}
		step, report, err := o.with().Next(ctx, o.describe(o.spec), false)
		must(report, err)
		if wantProvider := stage == issuer.Switch; step.SignerChanges != wantProvider || strings.HasSuffix(step.Provider, "/model") != wantProvider {
			t.Errorf("%+v", step)
		}
		o.rollOut(*step.Fields, 0)
		must(o.with().Record(ctx))
		for range 3 {
			o.rollOut(*step.Fields, 1)
			must(o.with().Verify(ctx, VerifyOptions{}))
		}
	}
	wantThreeWholeStages(t, o.history(t))
}
