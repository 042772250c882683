package rollout

import (
	"testing"

	"issuer-migrate/internal/kube/refresh"
	"issuer-migrate/pkg/issuer"
)

// switchedFromGit returns a cluster in which plain kops has taken so many servers to the switch.
func switchedFromGit(t *testing.T, servers int) *fakeCluster {
	t.Helper()
	o := newFakeCluster()
	o.expecter(t)(issuer.Initial)(o.with().Publish(t.Context()))
	o.rollOut(fieldsOf[issuer.Trust], 3)
	o.rollOut(fieldsOf[issuer.Switch], servers)
	return o
}

func TestVerifyGateFailsHalfWayThroughTheSwitch(t *testing.T) {
	o := switchedFromGit(t, 2)
	for _, asked := range []VerifyOptions{{Gate: true}, {Stage: issuer.Drop}} {
		o.expecter(t)(issuer.Mixed, "stage.rolled")(o.with(dry).Verify(t.Context(), asked))
	}
	o.expecter(t)(issuer.Mixed)(o.with(dry).Verify(t.Context(), VerifyOptions{Stage: issuer.Switch}))
}

func TestVerifyGateFailsWithAMistypedFrom(t *testing.T) {
	for _, from := range []string{oldIssuer + "/", "https://api.internal.modle.example.com"} {
		o := switchedFromGit(t, 3)
		o.record = nil // the first two stages were done by hand
		r, err := o.with(dry, func(c *Config) { c.Target.From = from }).Verify(t.Context(), VerifyOptions{Gate: true})
		o.expecter(t)(r.Stage, "issuer.from")(r, err)
	}
}

func TestVerifyGateSaysWhichGateItJudged(t *testing.T) {
	o, ctx := switchedFromGit(t, 3), t.Context()
	o.expecter(t)(issuer.Switch, "switch.time")(o.with(dry).Verify(ctx, VerifyOptions{Stage: issuer.Drop}))
	o.expecter(t)(issuer.Switch)(o.with().Refresh(ctx, false, RefreshAll, refresh.Options{}))
	r, err := o.with(dry).Verify(ctx, VerifyOptions{Gate: true})
	if o.expecter(t)(issuer.Switch)(r, err); r.Toward != issuer.Drop {
		t.Errorf("it names the gate before %q", r.Toward)
	}
	o.expecter(t)(issuer.Switch, "stage.rolled")(o.with(dry).Verify(ctx, VerifyOptions{Stage: issuer.Trust}))
}
