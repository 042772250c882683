package cli

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"

	"issuer-migrate/internal/report"
	"issuer-migrate/pkg/issuer"
	"issuer-migrate/pkg/rollout"
)

var noon = time.Date(2030, 1, 2, 12, 0, 0, 0, time.UTC)

// invoke reads a command line as a run would, and runs nothing.
func invoke(t *testing.T, out *strings.Builder, args ...string) (in *invocation) {
	t.Helper()
	build := map[string]func(*invocation) *cobra.Command{
		"apply": newApply, "rollback": newRollback, "plan": newPlan, "verify": newVerify, "tokens": newTokens,
		"refresh": newRefresh, "publish": newPublish, "next": newNext, "status": newStatus, rotateKey: newRotateKey, "enable": newEnable,
	}[args[0]]
	cmd := newCommand(func(fresh *invocation) *cobra.Command {
		in = fresh
		return build(in)
	})
	root := newRoot()
	root.AddCommand(cmd)
	root.SetOut(out)
	if err := errors.Join(cmd.ParseFlags(args[1:]), cmd.PreRunE(cmd, nil)); err != nil {
		t.Fatal(err)
	}
	return in
}

func TestNextComesFromTheFixesAndCanCure(t *testing.T) {
	// Its id and its remedy must decide nothing.
	fail := issuer.Check{ID: "holders.pods", Result: issuer.Fail, Subject: "shop/web-1", Owner: "shop/web", Remedy: "`issuer-migrate refresh --yes` or --create-bucket"}
	wait := fail
	wait.Result, wait.Until = issuer.Waiting, noon.Add(65*time.Minute)
	evict, consent, roles := fail.WithFix(issuer.Evict), fail.WithFix(issuer.Consent), fail.WithFlag("--allow-role-edits")
	const person = "needs a person"
	for _, test := range []struct {
		line   string
		checks issuer.Checks
		want   []string
	}{
		{"apply --yes", issuer.Checks{fail}, []string{person}},
		{"apply --yes", issuer.Checks{fail, evict, wait}, []string{person}},
		{"apply --yes", issuer.Checks{evict}, nil},
		{"apply --yes --refresh system", issuer.Checks{evict}, []string{"apply --yes --refresh needed"}},
		{"apply --yes", issuer.Checks{evict, fail.WithFix(issuer.EvictAll)}, []string{"apply --yes --refresh all"}},
		{"apply --yes --waive a.b", issuer.Checks{consent, consent, evict}, []string{"apply --yes --waive=a.b --waive holders.pods=shop/web # if you agree"}},
		{"apply --yes", issuer.Checks{consent, fail}, []string{"apply --yes --waive holders.pods=shop/web # once you have done the rest", person}},
		{"apply --yes", issuer.Checks{roles, fail.WithFlag("--owner kops")}, []string{"apply --yes --allow-role-edits --owner kops # if you agree"}},
		{"apply --yes --allow-role-edits", issuer.Checks{roles}, []string{person}},
		{"apply --yes --wait 5m", issuer.Checks{wait.WithFix(issuer.EvictAll)}, []string{
			"apply --yes --wait 3h # stays until then", "apply --yes --wait 5m --refresh all # or now, restarting every old pod",
		}},
		{"verify --gate --name a", issuer.Checks{wait}, []string{"verify --gate --name a # at that time"}},
		{"verify --gate --name a", issuer.Checks{roles}, []string{"publish --name a --allow-role-edits --yes"}},
		{"verify --gate", issuer.Checks{fail.WithFix(issuer.Publish)}, []string{"publish --yes"}},
		{"publish --yes", issuer.Checks{fail.WithFix(issuer.Publish)}, []string{person}},
		{"verify", issuer.Checks{wait.WithFix(issuer.RunWithYes)}, []string{"status --record", "verify # at that time"}},
		{"verify", issuer.Checks{fail.WithFlag("--owner kops")}, []string{person}},
		{"tokens --exclude shop/db", issuer.Checks{evict, consent}, []string{"refresh --exclude shop/db --waive holders.pods=shop/web --needed --yes # if you agree"}},
		{"verify --gate --yes --node-probe=false --scan-secrets=false --waive a.b=shop/db --reason x", issuer.Checks{evict}, []string{
			"refresh --node-probe=false --scan-secrets=false --waive=a.b=shop/db --reason x --needed --yes",
		}},
		{"refresh --needed -n shop -l a=b", issuer.Checks{fail.WithFix(issuer.EvictAll)}, []string{"refresh --namespace shop --selector a=b --yes"}},
		{"tokens", issuer.Checks{evict, fail}, []string{"refresh --needed --yes # once you have done the rest", person}},
	} {
		got, needsPerson := invoke(t, &strings.Builder{}, strings.Fields(test.line)...).cures(test.checks, noon)
		for i := range got {
			got[i] = strings.TrimPrefix(got[i], program+" ")
		}
		if needsPerson {
			got = append(got, person)
		}
		if !slices.Equal(got, test.want) {
			t.Errorf("%s: got %q, want %q", test.line, got, test.want)
		}
	}
}

func TestASuggestedCommandKeepsEachValueOfARepeatedFlag(t *testing.T) {
	in := invoke(t, &strings.Builder{}, "apply", "--roll-arg=--drain-timeout=5m", "--roll-arg", "--a=b,c d", "--enable-audit=false")
	for name, want := range map[string]string{
		"rollback": "issuer-migrate rollback --roll-arg=--drain-timeout=5m '--roll-arg=--a=b,c d'",
		"next":     "issuer-migrate next --roll-arg=--drain-timeout=5m '--roll-arg=--a=b,c d' --enable-audit=false",
		"status":   "issuer-migrate status",
	} {
		if got := in.command(name); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestTheExitCodeComesFromTheOutcomeAlone(t *testing.T) {
	in := invoke(t, &strings.Builder{}, "apply", "--detailed-exitcode")
	passes := issuer.Checks{{ID: "a.b", Result: issuer.Pass}}
	for outcome, want := range map[rollout.Outcome]exit{rollout.Blocked: exitBlocked, rollout.Waiting: exitWaiting, rollout.Done: exitPending} {
		if err := in.finish(rollout.Report{Outcome: outcome, Checks: passes}, report.Conclusion{}, true); !errors.Is(err, want) {
			t.Errorf("%s: got %v", outcome, err)
		}
	}
	if err := in.finish(rollout.Report{Checks: passes}, report.Conclusion{}, false); err == nil {
		t.Error("a report without an outcome exits 0")
	}
}

func TestADryRunEndsWithTheTimeAndTheCommandThatGoesThrough(t *testing.T) {
	pasted := issuer.Check{ID: "holders.secrets", Result: issuer.Fail, Subject: "ci/key", Message: "Secret ci/key has a token"}
	for until, want := range map[issuer.Stage]string{
		issuer.Switch: "your own work. Next: issuer-migrate apply --name a --owner kops --until switch --yes # if no Terraform or Git pipeline rewrites the spec",
		"":            "your own work.",
	} {
		var out strings.Builder
		err := invoke(t, &out, "apply", "--name=a", "--until=drop").dryRun(rollout.Report{
			Outcome: rollout.Blocked, Toward: issuer.Drop, Checks: issuer.Checks{pasted},
			Forecast: &rollout.Forecast{
				Stages: []issuer.Stage{issuer.Switch, issuer.Drop}, Until: until, Flags: []string{"--owner", "kops"}, Restarts: []rollout.Restart{},
				Work: []rollout.Task{{Stage: issuer.Drop, Check: pasted, Certain: true}},
			},
		})
		got := strings.Join(strings.Fields(out.String()), " ")
		if !errors.Is(err, exit(exitBlocked)) || !strings.HasSuffix(got, want) || strings.Count(got, "ci/key") != 1 {
			t.Errorf("%v\n%s", err, out.String())
		}
	}
}

func TestTheDefaultsAreTheSafeOnes(t *testing.T) {
	t.Setenv("ISSUER_MIGRATE_EXCLUDE", "shop/db,batch/*")
	for _, name := range []string{"plan", "apply", "rollback", "refresh", "next", "tokens"} {
		in := invoke(t, &strings.Builder{}, name, "--exclude", "shop/web")
		if in.refresh != "needed" || in.config.Target.NoAudit || !slices.Equal(in.config.Exclude, []string{"shop/web", "shop/db", "batch/*"}) {
			t.Errorf("%s: --refresh %s, %+v, excluding %q", name, in.refresh, in.config.Target, in.config.Exclude)
		}
	}
	if !invoke(t, &strings.Builder{}, "next", "--enable-audit=false").config.Target.NoAudit {
		t.Error("--enable-audit=false leaves the log on")
	}
}

func TestAClusterWithoutAMigrationLooksHealthy(t *testing.T) {
	var out strings.Builder
	r := rollout.Report{Outcome: rollout.Done, Idle: true, Stage: issuer.Initial, Holders: []issuer.Holder{{Kind: "Pod", Name: "a", Verdict: issuer.Holds, Needs: issuer.NeedsPerson}}}
	tokens, status := invoke(t, &out, "tokens"), issuer.Status{Cluster: "a", Stage: issuer.Initial, Safe: true}
	if err := errors.Join(tokens.printer.Holders(r.Holders, nil, tokens.tokensOf(r, false)), tokens.printer.Status(status, noon, tokens.statusOf(status, r))); err != nil {
		t.Fatal(err)
	}
	if got := strings.Join(strings.Fields(out.String()), " "); strings.Count(got, "No migration is under way") != 2 || strings.Contains(got, "person") || strings.Contains(got, "Next") {
		t.Error(got)
	}
}
