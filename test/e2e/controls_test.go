//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"issuer-migrate/test/lab"
)

// The controls use plain kops and no code of ours. They show that the lab can fail.

// turnOnIRSA is the one-step change that kOps' documentation warns of.
const turnOnIRSA = `
serviceAccountIssuerDiscovery:
  discoveryStore: ` + lab.LegacyStore + `
  enableAWSOIDCProvider: true
`

const firstGroup = "control-plane-us-east-1a"

func TestControlPlainKops(t *testing.T) {
	inLab(t, lab.Options{}, func(s *scenario) {
		s.wantNoRejections(1)
		s.breakWithPlainKops()
	})
}

// breakWithPlainKops leaves one server on NEW alone, and calico failing kOps' validation.
func (s *scenario) breakWithPlainKops() {
	s.editCluster(turnOnIRSA)
	roll := s.try("kops", rollArgs(firstGroup, "--validation-timeout=20s")...)
	if roll.Code == 0 {
		s.Fatal("kops validated the cluster")
	}
	s.wantText(roll.Output(), "after terminating instance", `pod "calico-node-`, "is not ready")
	s.awaitRejections("calico-node", "read-once", "reloading")
}

func TestControlNoTrustStage(t *testing.T) {
	inLab(t, lab.Options{}, func(s *scenario) {
		s.wantNoRejections(1)
		s.editCluster(fmt.Sprintf("kubeAPIServer: {serviceAccountIssuer: %q, additionalServiceAccountIssuers: [%q]}",
			lab.LegacyIssuer, lab.DefaultIssuer))
		// The rolled server gives the pods on its machine NEW tokens, which the other two refuse.
		s.start("kops", rollArgs(firstGroup)...)
		s.awaitRejections("calico-node")
		if rejected := s.lab.Counts()["read-once"].Rejected; rejected > 0 {
			s.Errorf("%d requests with an OLD token were rejected, though every server accepts OLD", rejected)
		}
	})
}

func (s *scenario) awaitRejections(workloads ...string) {
	s.Helper()
	s.eventually(2*time.Minute, func() error {
		for _, name := range workloads {
			if s.lab.Counts()[name].Rejected == 0 {
				return errors.New("no request of " + name + " was rejected")
			}
		}
		return nil
	})
}
