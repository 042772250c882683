package engine

import (
	"testing"

	"issuer-migrate/internal/check"
	"issuer-migrate/pkg/issuer"
)

func TestAWaiverThatNamesItsStageLiftsNothingInAnother(t *testing.T) {
	w := waivers{given: []issuer.Waiver{{ID: check.ClusterHealth, Stage: issuer.Drop, Reason: "known"}}, usedFor: map[issuer.Waiver]issuer.Stage{}}
	failed := issuer.Checks{{ID: check.ClusterHealth, Result: issuer.Fail}}
	if !w.apply(nil, issuer.Trust, true, failed).Blocked() || len(w.unused()) > 0 {
		t.Errorf("before trust: %+v", w)
	}
	if got := w.apply(nil, issuer.Drop, true, failed); got.Blocked() || len(w.unrecorded) != 1 || w.unrecorded[0].Reason != "known" {
		t.Errorf("before the drop: %+v, %+v", got, w)
	}
}
