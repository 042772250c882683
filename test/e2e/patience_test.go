//go:build e2e

package e2e

import (
	"testing"
	"time"

	"issuer-migrate/test/lab"
)

// TestWaitsOutTheTokens is apply as it runs by default: it restarts only system pods, and waits for
// the real kubelets to renew the others' tokens. A token goes stale after 3607 s, so this takes 90 minutes.
func TestWaitsOutTheTokens(t *testing.T) {
	long(t)
	inLab(t, lab.Options{}, func(s *scenario) {
		const window = 15 * time.Minute // the default, which the lab shortens
		s.Setenv("ISSUER_MIGRATE_WINDOW", window.String())
		pods := func(app string) string {
			return s.kubectl("get", "pods", "--namespace", lab.Namespace, "--selector", "app="+app, "-o", "jsonpath={.items[*].metadata.uid}")
		}
		reloading, readOnce := pods("reloading"), pods("read-once")

		s.wantText(s.migrate(4, "apply", "--discovery-store", lab.DiscoveryStore, "--yes").Stdout, "shop/reloading", "Come back at")

		s.step("the client that read its token once outlasts the wait, and stops the drop")
		// A short window makes apply look more often.
		s.wantText(s.migrate(3, "apply", "--wait", "70m", "--window", "3m", "--yes").Stdout, "the stale-token counter rose", "its token file is renewed")
		s.wantIssuers(lab.DiscoveryIssuer, lab.DefaultIssuer)
		if pods("read-once") != readOnce {
			s.Error("a pod that is no system pod was replaced")
		}

		s.step("once that is replaced, the counters stay flat for a whole window")
		replaced := time.Now()
		s.migrate(0, "refresh", "--yes", "--selector", "app=read-once")
		s.migrate(0, "apply", "--wait", "25m", "--yes")
		if waited := time.Since(replaced); waited < window {
			s.Errorf("the old issuer was dropped after %s", waited)
		}
		s.wantMigrated()
		if now := pods("reloading"); now != reloading || now == "" {
			s.Errorf("the pods that reload their token changed from %q to %q", reloading, now)
		}
		s.wantNoRejections(50_000)
	})
}
