//go:build e2e

package e2e

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"sync"
	"testing"
	"time"

	"issuer-migrate/test/lab"
)

// BenchmarkOverhead times the three rolls with bare kops commands, and then apply. Each gets a fresh lab, since
// kubelets back off from an API that keeps going away. `make bench-overhead` runs it.
func BenchmarkOverhead(b *testing.B) {
	b.Run("default-pauses", func(b *testing.B) { compareWithKops(b, lab.Options{KopsPace: true}) })
	b.Run("no-pauses", func(b *testing.B) { compareWithKops(b, lab.Options{}) })
}

func compareWithKops(b *testing.B, options lab.Options) {
	var bare time.Duration
	b.Run("kops", func(b *testing.B) { bare = timeInLab(b, options, (*scenario).timeBareRolls) })
	b.Run("apply", func(b *testing.B) {
		if took := timeInLab(b, options, (*scenario).timeApply); bare > 0 {
			b.ReportMetric(took.Seconds()/bare.Seconds(), "ratio")
		}
	})
}

// timeInLab reports the time that measure returns, in place of that of the whole lab.
func timeInLab(b *testing.B, options lab.Options, measure func(*scenario) time.Duration) time.Duration {
	const fileVariable = "OVERHEAD_FILE" // through which the lab's process passes the time on
	if !lab.Isolated() {
		b.Setenv(fileVariable, filepath.Join(b.TempDir(), "time"))
	}
	file := os.Getenv(fileVariable)
	inLab(b, options, func(s *scenario) { s.check(os.WriteFile(file, []byte(measure(s).String()), 0o600)) })
	text, err := os.ReadFile(file)
	if err != nil {
		b.Fatal(err)
	}
	took, err := time.ParseDuration(string(text))
	if err != nil {
		b.Fatal(err)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(took.Seconds(), "s/migration")
	return took
}

// timeBareRolls makes the same three changes as apply. Replacing the pods in between isn't timed.
func (s *scenario) timeBareRolls() time.Duration {
	var rollArgs []string
	if !s.options.KopsPace {
		rollArgs = lab.RollArgs()
	}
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

// timeApply leaves out the waits that bare kops has no match for.
func (s *scenario) timeApply() time.Duration {
	clock := &waitClock{}
	began := time.Now()
	if r := s.spawn(io.MultiWriter(s.Output(), clock), "issuer-migrate", applyArgs()...).wait(); r.Code != 0 {
		s.Fatalf("apply exited with %d", r.Code)
	}
	total := time.Since(began)
	s.wantMigrated()
	s.wantReplacements(9)
	s.wantNoRejections(2000)
	if clock.waited == 0 {
		s.Error("none of apply's progress lines was taken for a wait")
	}
	return total - clock.waited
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
