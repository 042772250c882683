//go:build e2e && realtime

package e2e

import (
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"issuer-migrate/test/lab"
)

// TestRealTime waits for kubelets to renew their tokens by themselves. `make e2e-real-time` runs it.
func TestRealTime(t *testing.T) {
	inLab(t, lab.Options{Production: true}, func(s *scenario) {
		s.check(os.Unsetenv("ISSUER_MIGRATE_WINDOW"))
		s.wantAuditSettings(false)
		clock := &gateClock{}
		r := s.spawn(io.MultiWriter(s.Output(), clock), "issuer-migrate",
			"apply", "--discovery-store", lab.DiscoveryStore, "--enable-audit", "--refresh", "needed", "--wait", "2h", "--yes").wait()
		if r.Code != 0 {
			s.Fatalf("apply exited with %d", r.Code)
		}
		s.lab.StopChurn()

		took := clock.opened.Sub(clock.switched).Round(time.Second)
		restarted := restartedIn(lab.Namespace, r.Stderr)
		s.step("the gate opened %s after the switch time; restarted in %s: %v; in kube-system: %v", took, lab.Namespace, restarted, restartedIn("kube-system", r.Stderr))
		if clock.switched.IsZero() || clock.opened.IsZero() || took > 65*time.Minute {
			s.Error("the gate must open within 65 minutes")
		}
		// The mesh's token outlasts the wait, and the operator mints. The churn may have replaced any of them first.
		for _, name := range restarted {
			if !slices.Contains([]string{"mesh", "operator", "read-once"}, name) {
				s.Errorf("%s was restarted, and didn't need it", name)
			}
		}
		s.wantMigrated()
		s.wantReplacements(9)
		s.wantAuditSettings(false)
		s.wantProductionWorking()
		s.wantNoRejections(10000)
	})
}

var switchTimeLine = regexp.MustCompile(`the switch time is (\S+Z)`)

// gateClock notes two of apply's progress lines.
type gateClock struct {
	mu               sync.Mutex
	switched, opened time.Time
}

func (c *gateClock) Write(line []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if match := switchTimeLine.FindSubmatch(line); match != nil && c.opened.IsZero() {
		c.switched, _ = time.Parse(time.RFC3339, string(match[1])) // the scenario fails on a zero time
	}
	if strings.Contains(string(line), "drop: the gate is open") {
		c.opened = time.Now()
	}
	return len(line), nil
}
