//go:build e2e && realtime

package e2e

import (
	"slices"
	"strings"
	"testing"

	"issuer-migrate/test/lab"
)

// TestRealTimeRotation is TestRealTime for the signing key. Only the lead time is cut short, which
// is over before the switch. `make e2e-real-key` runs it.
func TestRealTimeRotation(t *testing.T) {
	inLab(t, lab.Options{Production: true}, func(s *scenario) {
		s.useDefaults("OWNER", "SETTLE", "SOAK", "WINDOW")
		s.wantAuditSettings(false)
		oldKey, oldToken := s.signingKey(), s.newToken()

		rotate := []string{"rotate-key", "--lead-time", "10s"}
		args := s.wayThrough(s.dryRun(rotate...))
		for _, arg := range args {
			flag, _, _ := strings.Cut(arg, "=")
			if strings.HasPrefix(flag, "-") && !slices.Contains([]string{"--lead-time", "--owner", "--wait", "--waive", "--yes"}, flag) {
				s.Errorf("the dry run's command has %s", flag)
			}
		}

		clock := &gateClock{log: s.Output()}
		r := s.awaitApply(clock, args)
		if r.Code != 0 || slices.Contains(args, "--until") {
			s.Errorf("the dry run's command did not finish the rotation, and exited with %d", r.Code)
			s.logHolders()
			r.Stderr += s.awaitApply(clock, s.waivingAllWork(rotate...)).Stderr // to show whether anything else is wrong
		}
		s.lab.StopChurn()
		s.step("the workloads in all: %+v", s.lab.Counts().Total())

		s.wantNeededRestarts(r.Stderr, s.wantGateInTime(clock))
		s.wantReport(0, []string{"report"})
		s.wantReplacements(9)
		s.wantAuditSettings(false)
		s.wantKeypairs(1, 1)
		if s.signingKey() == oldKey {
			s.Error("the old key still signs")
		}
		s.wantAccepted(oldToken, false)
		s.wantNoRejections(10000)
		s.wantRotated(s.signingKey())
		s.wantProductionWorking()
	})
}
