package cli

import (
	"slices"
	"strings"
	"testing"

	"issuer-migrate/pkg/issuer"
	"issuer-migrate/pkg/rollout"
)

func TestEnableIsOfferedAndRepeatedWithItsFeature(t *testing.T) {
	var out strings.Builder
	dropped := rollout.Report{Outcome: rollout.Done, Stage: issuer.Drop, Changes: []string{"x"}, Migration: issuer.Migration{Store: &issuer.Store{}}}
	next := invoke(t, &out, "apply", "--name", "a", "--until", "drop", "--yes").applied(dropped).Next
	for _, feature := range []string{"addon-roles", "webhook"} {
		if want := "issuer-migrate enable " + feature + " --name a"; !slices.Contains(next, want) {
			t.Errorf("%q is not among %q", want, next)
		}
	}
	if got := invoke(t, &out, "enable", "--undo", "webhook").again("--yes"); got != "issuer-migrate enable webhook --undo --yes" {
		t.Errorf("again: %s", got)
	}
	if got := invoke(t, &out, "next", "-f", "c.yaml", "--enable", "addon-roles", "--yes").enableCommand(issuer.Webhook); got != "issuer-migrate next -f c.yaml --enable webhook" {
		t.Errorf("from Git: %s", got)
	}
}
