//go:build e2e

package e2e

import (
	"testing"
	"time"
)

// kOps' documented steps, with no code of ours and without a roll of the workers. kOps finds nothing wrong.
func TestControlPlainKopsRotation(t *testing.T) {
	long(t)
	inLab(t, withIRSA, func(s *scenario) {
		s.startKeyUsers()
		s.wantNoRejections(1)
		oldKey, began := s.signingKey(), time.Now()

		s.byHand("create")
		s.byHand("promote")
		newKey := s.signingKey()
		s.wantKeys(newKey, oldKey)
		s.wantPublished(newKey, oldKey)
		if total := s.lab.Counts().Total(); total.Rejected > 0 {
			s.Errorf("%d requests were rejected while both keys were trusted", total.Rejected)
		}

		s.byHand("distrust")
		s.step("three bare rolls took %s", time.Since(began).Round(time.Second))
		s.wantKeys(newKey)
		s.wantPublished(newKey)
		s.wantReplacements(9)
		s.awaitRejections("calico-node", "read-once", "reloading", irsaWorkload, legacyWorkload)
	})
}
