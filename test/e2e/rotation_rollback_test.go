//go:build e2e

package e2e

import (
	"os"
	"slices"
	"testing"

	"issuer-migrate/test/lab"
)

// A rotation that was begun by hand is adopted. Without an audit log nothing shows the outside client,
// so the canary has to undo the drop. The rotation is then rolled back. The cluster has no IRSA.
func TestKeyRotationUndone(t *testing.T) {
	long(t)
	if !lab.Isolated() {
		t.Setenv(earlierBinary, buildCommit(t, "54b21b6"))
	}
	inLab(t, lab.Options{SingleControlPlane: true}, func(s *scenario) {
		oldKey, spec := s.signingKey(), s.clusterSpec()
		outsider := s.canaryClient(s.newOutsideToken(), false)
		defer outsider.stop()

		s.step("by hand: it is safe to promote only after the roll and the lead time, and not safe to distrust")
		s.kops("create", "keypair", "service-account")
		s.wantReport(3, []string{"verify", "--gate"}, "stage.rolled")
		s.updateAndRoll()
		s.awaitEndpoints()
		s.wantInTheWay(s.stoppedBy("verify", "--gate", "--yes"), "keys.served")
		s.wantReport(0, []string{"verify", "--gate", "--lead-time", "1s"}, "safe to promote")
		s.byHand("promote")
		newKey := s.signingKey()
		s.wantStage("switch", true)
		s.wantInTheWay(s.stoppedBy("verify", "--gate", "--yes"), "holders.pods="+lab.Namespace+"/read-once")

		s.step("rotate-key adopts it, and the canary brings the old key back")
		rotate := []string{"rotate-key", "--enable-audit=false", "--refresh", "all", "--wait", "3m", "--yes"}
		outsider.awaitAccepted(s)
		if n := outsider.rejected.Load(); n > 0 {
			s.Fatalf("the outside client was rejected %d times before the drop", n)
		}
		s.wantText(s.migrate(3, rotate...).Output(), "drop.canary", "authentication errors")
		s.wantKeys(newKey, oldKey)
		s.wantKeypairs(2, 0)
		rejected := outsider.rejected.Load()
		if rejected == 0 || !slices.ContainsFunc(s.lab.Instances(), func(i lab.Instance) bool { return slices.Equal(i.Keys, []string{newKey}) }) {
			s.Error("no server lost the old key, or the outside client never met it")
		}
		s.step("the outside client was rejected %d times", rejected)
		s.wantReport(3, rotate, "drop.retry")
		s.wantReplacements(4)

		s.step("an earlier release refuses the record, and leaves it as it is")
		s.wantRefusedBy(os.Getenv(earlierBinary))

		s.step("all the way back")
		s.shortenSoak()
		newToken := s.newToken()
		s.migrate(0, "rollback", "--lead-time", "1s", "--wait", "1m", "--yes")
		s.wantKeys(oldKey, newKey)
		s.wantStage("trust", true)
		s.migrate(0, "rollback", "--refresh", "all", "--wait", "3m", "--yes")
		s.wantKeys(oldKey)
		s.wantKeypairs(1, 1)
		s.wantReplacements(6)
		s.wantHealthy()
		if now := s.clusterSpec(); now != spec {
			s.Errorf("the spec is now\n%s\nand it was\n%s", now, spec)
		}
		s.wantReport(0, []string{"cleanup", "--yes"})
		s.wantIdle()
		s.wantAccepted(newToken, false)
		outsider.awaitAccepted(s)
		if more := outsider.rejected.Load() - rejected; more > 0 {
			s.Errorf("the outside client was rejected %d times after the old key was back", more)
		}
		s.wantNoRejections(1000)
	})
}

// wantRefusedBy fails unless each command of a release that knows no rotations stops at the record, and changes nothing.
func (s *scenario) wantRefusedBy(binary string) {
	s.Helper()
	state := func() string {
		return s.kubectl("get", "configmap", "issuer-migrate", "--namespace", "kube-system", "-o", "yaml") + s.clusterSpec()
	}
	before := state()
	for _, args := range [][]string{applyArgs(), {"rollback", "--yes"}, {"verify", "--yes"}, {"cleanup", "--yes"}} {
		r := s.try(binary, args...)
		if r.Code == 0 {
			s.Errorf("its %s exited with 0", args[0])
		}
		s.wantText(r.Output(), "newer release")
	}
	if now := state(); now != before {
		s.Errorf("the record and the spec are now\n%s\nand they were\n%s", now, before)
	}
}
