package cli

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"issuer-migrate/internal/check"
	"issuer-migrate/pkg/issuer"
	"issuer-migrate/pkg/rollout"
)

func TestARotationEndsWithItsOwnWords(t *testing.T) {
	m := (&issuer.Rotation{Outgoing: []issuer.Key{{ID: "1"}}, Incoming: &issuer.Key{ID: "2"}}).Migration()
	forecast := &rollout.Forecast{Stages: []issuer.Stage{issuer.Switch, issuer.Drop}, Until: issuer.Drop, Flags: []string{"--wait", "3h"}}
	dry := rollout.Report{Outcome: rollout.Done, Stage: issuer.Trust, Toward: issuer.Drop, Changes: []string{"promote"}, Forecast: forecast}
	waiting := func(c issuer.Check) rollout.Report {
		return rollout.Report{Outcome: rollout.Waiting, Stage: issuer.Trust, Checks: issuer.Checks{c}}
	}
	for _, tc := range []struct {
		line string
		r    rollout.Report
		exit error
		want []string
	}{
		{"--name a", dry, nil, []string{"Nothing was changed", "issuer-migrate rotate-key --name a --wait 3h --yes"}},
		{"-o markdown --detailed-exitcode", dry, exit(exitPending), []string{"kops promote keypair service-account 2", "kops distrust keypair service-account 1", "Rolling back"}},
		{"-o json -v", dry, nil, []string{`"stage": "trust"`, `"time": "about`}},
		{"--yes --until switch", rollout.Report{Outcome: rollout.Done, Stage: issuer.Switch, Changes: dry.Changes}, nil, []string{"Done.", "can still make tokens. ", "Next: issuer-migrate rotate-key"}},
		{"--yes", rollout.Report{Outcome: rollout.Done, Stage: issuer.Drop}, nil, []string{"no key was made", "accepts no old key", "issuer-migrate cleanup"}},
		{"--yes --owner git", waiting(issuer.Found(check.SpecDue, issuer.Waiting, "due")), exit(exitWaiting), []string{"your Git or Terraform pipeline", "git # once that is done"}},
		{"", waiting(issuer.Found(check.KeysServed, issuer.Waiting, "no clock").WithFix(issuer.RunWithYes)), exit(exitWaiting), []string{"Next: issuer-migrate verify --gate --yes"}},
	} {
		var out strings.Builder
		in := invoke(t, &out, strings.Fields(rotateKey+" "+tc.line)...)
		in.move, tc.r.Migration = m, m
		err := in.finishRotation(tc.r)
		got := strings.Join(strings.Fields(out.String()), " ")
		missing := slices.ContainsFunc(tc.want, func(text string) bool { return !strings.Contains(got, text) })
		if !errors.Is(err, tc.exit) || missing || strings.Contains(strings.ReplaceAll(got, program, ""), "issuer") {
			t.Errorf("%s: %v, want %v and %q in:\n%s", tc.line, err, tc.exit, tc.want, &out)
		}
	}

	r := rollout.Report{Outcome: rollout.Done, Migration: m, Stage: issuer.Trust, Toward: issuer.Switch}
	in := invoke(t, &strings.Builder{}, "status")
	status, tokens := in.statusOf(issuer.Status{Safe: true, To: m.To, Stage: r.Stage}, r), in.tokensOf(r, false)
	if next := []string{"issuer-migrate rotate-key"}; !strings.Contains(status.Summary, "every key") || !slices.Equal(status.Next, next) || !slices.Equal(tokens.Next, next) {
		t.Errorf("status says %+v, and tokens %+v", status, tokens)
	}
	if got := safeKeyStep(r); got != " It is safe to promote the key 2." {
		t.Errorf("verify says %q", got)
	}
}
