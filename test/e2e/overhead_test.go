//go:build e2e

package e2e

import (
	"fmt"
	"io"
	"regexp"
	"sync"
	"testing"
	"time"

	"issuer-migrate/test/lab"
)

// TestOverhead times three rolls with bare kops commands, and then a migration of the same cluster with apply.
// It reports the ratio. It doesn't judge it, because that depends on what else the machine is doing.
func TestOverhead(t *testing.T) {
	long(t)
	inLab(t, lab.Options{}, func(s *scenario) {
		const from, to = lab.DefaultIssuer, "https://renamed.example.com"
		byHand := func(signer, others string) time.Duration {
			began := time.Now()
			s.editCluster(fmt.Sprintf("kubeAPIServer: {serviceAccountIssuer: %q, additionalServiceAccountIssuers: [%s]}", signer, others))
			s.kops(append([]string{"rolling-update", "cluster", "--instance-group-roles=control-plane", "--yes"}, lab.RollArgs()...)...)
			return time.Since(began)
		}
		bare := byHand(from, to) + byHand(to, from)
		s.kubectl("delete", "pods", "--namespace", "kube-system", "--selector", "k8s-app=calico-node")
		s.check(s.lab.Settle(s.Context()))
		s.kubectl("delete", "pods", "--namespace", lab.Namespace, "--all")
		s.check(s.lab.Settle(s.Context()))
		bare += byHand(to, "")
		s.wantIssuers(to)
		s.wantReplacements(9)

		clock := &waitClock{}
		began := time.Now()
		if r := s.spawn(io.MultiWriter(s.Output(), clock), "issuer-migrate", applyArgs()...).wait(); r.Code != 0 {
			s.Fatalf("apply exited with %d", r.Code)
		}
		total := time.Since(began)
		s.wantMigrated()
		s.wantReplacements(18)
		s.wantNoRejections(2000)
		if clock.waited == 0 {
			s.Error("none of apply's progress lines was taken for a wait")
		}
		s.Logf("bare kops: %.0f s; apply: %.0f s, of which %.0f s were waits; ratio without them: %.2f",
			bare.Seconds(), total.Seconds(), clock.waited.Seconds(), (total-clock.waited).Seconds()/bare.Seconds())
	})
}

// waits are the progress lines that begin a wait for tokens to go, or a canary or soak window.
var waits = regexp.MustCompile(`to stop signing|replacing pods of|measuring the rate|watching for rejected`)

// waitClock adds up the time from each such line to the next output.
type waitClock struct {
	mu     sync.Mutex
	since  time.Time
	waited time.Duration
}

func (c *waitClock) Write(line []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.since.IsZero() {
		c.waited, c.since = c.waited+time.Since(c.since), time.Time{}
	}
	if waits.Match(line) {
		c.since = time.Now()
	}
	return len(line), nil
}
