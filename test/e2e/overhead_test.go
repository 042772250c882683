//go:build e2e

package e2e

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"issuer-migrate/test/lab"
)

// overheadFile names the file through which the first lab passes its time to the second.
const overheadFile = "OVERHEAD_FILE"

func TestOverheadAtKopsDefaults(t *testing.T) {
	long(t)
	compareWithKops(t, nil)
}

func TestOverheadWithoutKopsPauses(t *testing.T) {
	long(t)
	compareWithKops(t, lab.RollArgs())
}

// compareWithKops times the three rolls with bare kops commands, and then apply. Each gets a fresh lab, since
// kubelets back off from an API that keeps going away. It reports the ratio. It doesn't judge it,
// because that depends on what else the machine is doing.
func compareWithKops(t *testing.T, rollArgs []string) {
	if !lab.Isolated() {
		t.Setenv(overheadFile, filepath.Join(t.TempDir(), "bare"))
	}
	t.Run("kops", func(t *testing.T) {
		inLab(t, lab.Options{}, func(s *scenario) {
			s.check(os.WriteFile(os.Getenv(overheadFile), []byte(s.timeBareRolls(rollArgs).String()), 0o600))
		})
	})
	t.Run("apply", func(t *testing.T) {
		inLab(t, lab.Options{}, func(s *scenario) {
			text, err := os.ReadFile(os.Getenv(overheadFile))
			s.check(err)
			bare, err := time.ParseDuration(string(text))
			s.check(err)
			s.Setenv("ISSUER_MIGRATE_ROLL_ARG", strings.Join(rollArgs, " "))
			total, waited := s.timeApply()
			s.Logf("bare kops: %.1f s; apply: %.1f s, of which %.1f s were waits; ratio without them: %.2f",
				bare.Seconds(), total.Seconds(), waited.Seconds(), (total-waited).Seconds()/bare.Seconds())
		})
	})
}

// timeBareRolls makes the same three changes as apply. Replacing the pods in between isn't timed.
func (s *scenario) timeBareRolls(rollArgs []string) time.Duration {
	const from, to = lab.DefaultIssuer, lab.LegacyIssuer
	roll := func(signer, others, more string) time.Duration {
		began := time.Now()
		s.editCluster(fmt.Sprintf("kubeAPIServer: {serviceAccountIssuer: %q, additionalServiceAccountIssuers: [%s]}%s", signer, others, more))
		s.kops(append([]string{"rolling-update", "cluster", "--instance-group-roles=control-plane", "--yes"}, rollArgs...)...)
		return time.Since(began)
	}
	took := roll(from, to, "") + roll(to, from, turnOnIRSA)
	s.kubectl("delete", "pods", "--namespace", "kube-system", "--selector", "k8s-app=calico-node")
	s.check(s.lab.Settle(s.Context()))
	s.kubectl("delete", "pods", "--namespace", lab.Namespace, "--all")
	s.check(s.lab.Settle(s.Context()))
	took += roll(to, "", "")
	s.wantIssuers(to)
	s.wantReplacements(9)
	return took
}

func (s *scenario) timeApply() (total, waited time.Duration) {
	clock := &waitClock{}
	began := time.Now()
	if r := s.spawn(io.MultiWriter(s.Output(), clock), "issuer-migrate", applyArgs()...).wait(); r.Code != 0 {
		s.Fatalf("apply exited with %d", r.Code)
	}
	total = time.Since(began)
	s.wantMigrated()
	s.wantReplacements(9)
	s.wantNoRejections(2000)
	if clock.waited == 0 {
		s.Error("none of apply's progress lines was taken for a wait")
	}
	return total, clock.waited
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
