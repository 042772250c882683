//go:build e2e

package e2e

import (
	"os"
	"testing"

	"issuer-migrate/test/lab"
)

// The cluster has two API servers, one of them in a group of role APIServer, which kOps allows only with DNS.
func TestRollbackWithAPIServerGroup(t *testing.T) {
	inLab(t, lab.Options{SingleControlPlane: true, APIServerGroup: true, DNS: true}, func(s *scenario) {
		s.shortenSoak()
		original := s.clusterSpec()
		rollback := []string{"rollback", "--refresh", "all", "--yes"}

		s.step("back from half way through the switch")
		s.interrupt(os.Interrupt, s.afterTerminating(3), applyArgs()...)
		s.check(s.lab.Settle(s.Context()))
		s.migrate(0, rollback...)
		s.wantIssuers(lab.DefaultIssuer, lab.DiscoveryIssuer)

		s.migrate(0, applyArgs()...)
		s.wantMigrated()
		s.wantNoRejections(500)

		for _, back := range []struct {
			stage   string
			issuers []string
		}{
			{"switch", []string{lab.DiscoveryIssuer, lab.DefaultIssuer}},
			{"trust", []string{lab.DefaultIssuer, lab.DiscoveryIssuer}},
			{"initial", []string{lab.DefaultIssuer}},
		} {
			s.step("back to %s", back.stage)
			s.migrate(0, rollback...)
			s.wantIssuers(back.issuers...)
			s.wantStage(back.stage, true)
		}
		if spec := s.clusterSpec(); spec != original {
			s.Errorf("the spec is now\n%s\nand it was\n%s", spec, original)
		}
		s.wantHealthy()
		s.wantNoRejections(2000)
	})
}

func TestRescueByApply(t *testing.T) {
	long(t)
	inLab(t, lab.Options{}, func(s *scenario) {
		s.rescue("apply", "--refresh", "all", "--yes")
		s.wantIssuers(lab.LegacyIssuer)
	})
}

func TestRescueByRollback(t *testing.T) {
	long(t)
	inLab(t, lab.Options{}, func(s *scenario) {
		s.rescue("rollback", "--to-stage", "initial", "--refresh", "all", "--yes")
		s.wantIssuers(lab.DefaultIssuer)
	})
}

// rescue breaks the cluster with plain kops, and has one command of the product make it healthy.
// The lab itself fails the run if that would have cost etcd its quorum.
func (s *scenario) rescue(args ...string) {
	s.shortenSoak()
	s.breakWithPlainKops()
	s.wantStage("mixed", false)
	s.migrate(0, "status")

	s.migrate(0, args...)
	s.wantRescued()
}

// wantRescued fails unless the cluster is healthy, and no more requests are rejected.
func (s *scenario) wantRescued() {
	s.Helper()
	s.wantHealthy()
	before := s.lab.Counts()
	s.awaitMoreCalls()
	if more := s.lab.Counts().Total().Rejected - before.Total().Rejected; more > 0 {
		s.Errorf("%d requests were rejected after the rescue", more)
	}
}
