package kops

import (
	"errors"
	"testing"
)

func TestOnlyAValidationThatEndedTheRollIsReportedAsOne(t *testing.T) {
	const last = `Error: control-plane node not healthy after update, stopping rolling-update: "error validating cluster: cluster did not validate within a duration of \"15m0s\""`
	for log, reason := range map[string]string{
		"I0101 10:00:00.000000    1 x.go:1] Cluster did not pass validation within deadline: node \"a\" is not ready.\nCluster did not validate within 15m0s\n" + last: `node "a" is not ready`,
		"Cluster did not validate within deadline: no route.\n" + last: "no route",
		last: last,
		"Cluster did not validate, will retry in 30s: EOF.\nCluster validated.\nError: failed to drain node": "",
	} {
		_, err := standIn(t, "cat >&2 <<'END'\n"+log+"\nEND\nexit 1").RollGroup(t.Context(), "cp")
		if err == nil || errors.Is(err, ErrNotValidated) != (reason != "") || reason != "" && err.Error() != "kOps' validation stopped the roll: "+reason {
			t.Errorf("after\n%s\ngot %v", log, err)
		}
	}
}
