//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"issuer-migrate/internal/evidence/audit"
	"issuer-migrate/pkg/issuer"
	"issuer-migrate/test/lab"
)

// One migration meets four things that could each be taken for something else.
func TestNotMisled(t *testing.T) {
	long(t)
	inLab(t, lab.Options{SingleControlPlane: true}, func(s *scenario) {
		s.shortenSoak()
		oldToken := s.newOutsideToken()
		trust := []string{"apply", "--discovery-store", lab.DiscoveryStore, "--until", "trust", "--yes"}

		s.step("the signing key is swapped and applied, but not rolled")
		undo := s.swapSigningKey()
		s.wantInTheWay(s.stoppedBy(trust...), "keys.rotation")
		undo()

		s.step("somebody's change to the API servers is applied, but not rolled")
		s.editCluster("kubeAPIServer: {maxRequestsInflight: 500}")
		unrolled := "kops.unrolled=" + s.lab.Servers()[0].Group
		if found := s.stoppedBy(trust...); len(found) > 1 {
			s.Errorf("more than the earlier change is in the way: %v", found)
		} else {
			s.wantInTheWay(found, unrolled)
		}
		s.wantReplacements(0)

		s.step("a run is killed between kops replace and kops update, and its own edit stops nothing")
		s.interrupt(syscall.SIGKILL, saying("trust: running kops update"), append(trust, "--waive", unrolled)...)
		s.dropLock()
		if !strings.Contains(s.clusterSpec(), audit.TemporaryAsset) || strings.Contains(s.kops("get", "cluster", "--full", "-o", "yaml"), audit.TemporaryAsset) {
			s.Error("the kill did not come between the two")
		}
		s.wantReport(0, []string{"rollback"})
		s.migrate(0, "apply", "--until", "switch", "--yes")
		s.wantIssuers(lab.DiscoveryIssuer, lab.DefaultIssuer)

		s.outliveTheLog(oldToken)
		s.wantMigrated()
		s.wantReplacements(3)
		s.wantNoRejections(500)
	})
}

// swapSigningKey leaves kOps with one trusted key, as before, but another than the servers have.
func (s *scenario) swapSigningKey() (undo func()) {
	s.Helper()
	ids := func() (ids []string) {
		var keypairs []struct{ ID string }
		s.decode(s.kops("get", "keypairs", "service-account", "-o", "json"), &keypairs)
		for _, keypair := range keypairs {
			ids = append(ids, keypair.ID)
		}
		return ids
	}
	swap := func(from, to string) {
		s.kops("promote", "keypair", "service-account", to)
		s.kops("distrust", "keypair", "service-account", from)
	}
	first := ids()[0]
	s.kops("create", "keypair", "service-account")
	second := slices.DeleteFunc(ids(), func(id string) bool { return id == first })[0]
	swap(first, second)
	s.kops("update", "cluster", "--yes", "--create-kube-config=false")
	return func() { // the next update applies it
		s.kops("trust", "keypair", "service-account", first)
		swap(second, first)
	}
}

// outliveTheLog takes the cluster from the switch through the drop, past an outside client whose calls the log has lost.
func (s *scenario) outliveTheLog(oldToken string) {
	s.step("an outside client calls with an old token, and then falls silent")
	const finding = "holders.outside=default/outsider"
	outsider := s.canaryClient(oldToken, false)
	outsider.awaitAccepted(s)
	s.wantInTheWay(s.stoppedBy(applyArgs()...), finding)
	outsider.stop()

	s.step("the log is emptied, and fills again for longer than the window")
	s.on(s.lab.Servers()[0].ID, ": >"+audit.TemporaryLogPath)
	time.Sleep(15 * time.Second)
	if calls := s.on(s.lab.Servers()[0].ID, fmt.Sprintf("grep -c default:outsider %s || true", audit.TemporaryLogPath)); strings.TrimSpace(calls) != "0" {
		s.Fatalf("the log still has %s calls of the client", calls)
	}
	found := s.stoppedBy(applyArgs()...)
	s.wantInTheWay(slices.DeleteFunc(found, func(c issuer.Check) bool { return !c.Blocks() }), finding)
	s.wantIssuers(lab.DiscoveryIssuer, lab.DefaultIssuer)

	s.step("it comes back with a new token")
	renewed := s.canaryClient(s.newOutsideToken(), false)
	defer renewed.stop()
	renewed.awaitAccepted(s)
	s.migrate(0, applyArgs("--wait", "3m")...)
	renewed.awaitAccepted(s)
	if n := outsider.rejected.Load() + renewed.rejected.Load(); n > 0 {
		s.Errorf("the outside client was refused %d times", n)
	}
}
