// Package offline_test measures whole runs of the offline plan, for `make bench-plan`,
// and runs on oversized input, for `make bench-oversized`.
//
// It imports little on purpose: on Linux, a child's peak memory starts from its parent's.
package offline_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"
)

// scaled returns the usual manifest with its Cluster and its groups each about n times as large.
func scaled(usual string, n int) string {
	cluster, groups, _ := strings.Cut(usual, "---\n")
	_, spec, _ := strings.Cut(cluster, "\nspec:")
	all := groups
	for i := 1; i < n; i++ {
		cluster += fmt.Sprintf("  copy%d:%s\n", i, strings.ReplaceAll(spec, "\n", "\n  "))
		all += "---\n" + strings.ReplaceAll(groups, "\n  name: ", fmt.Sprintf("\n  name: g%d-", i))
	}
	return cluster + "---\n" + all
}

func aliasBomb() string {
	bomb := "l0: &l0 [a, a, a, a, a, a, a, a, a]\n"
	for i := 1; i < 30; i++ {
		bomb += fmt.Sprintf("l%d: &l%[1]d [%s]\n", i, strings.Repeat(fmt.Sprintf("*l%d,", i-1), 9))
	}
	return bomb
}

func BenchmarkPlan(b *testing.B) {
	usual, err := os.ReadFile("../../internal/manifest/testdata/usual.yaml")
	if err != nil {
		b.Fatal(err)
	}
	for _, c := range []struct {
		name, text string
		size       int64 // to pad the file to
		want       string
	}{
		{name: "usual", text: string(usual), want: "example-oidc.s3."},
		{name: "10x", text: scaled(string(usual), 10), want: "example-oidc.s3."},
		{name: "100x", text: scaled(string(usual), 100), want: "example-oidc.s3."},
		{name: "alias-bomb", text: aliasBomb(), want: "expands to more than"},
		{name: "1GiB", size: 1 << 30, want: "larger than 16 MiB"},
	} {
		b.Run(c.name, func(b *testing.B) {
			path := filepath.Join(b.TempDir(), "cluster.yaml")
			if err := os.WriteFile(path, []byte(c.text), 0o600); err != nil {
				b.Fatal(err)
			}
			if err := os.Truncate(path, max(c.size, int64(len(c.text)))); err != nil {
				b.Fatal(err)
			}
			measure(b, c.want, func() *exec.Cmd {
				plan := exec.Command("issuer-migrate", "plan", "-f", path, "--discovery-store", "s3://example-oidc/prod")
				plan.Env = []string{}
				return plan
			})
		})
	}
}

func measure(b *testing.B, want string, command func() *exec.Cmd) {
	var cpu time.Duration
	var peak float64
	for b.Loop() {
		plan := command()
		if out, err := plan.CombinedOutput(); !strings.Contains(string(out), want) {
			b.Fatalf("%v (`make bench-plan` builds the binary)\n%.2000s", err, out)
		}
		cpu += plan.ProcessState.UserTime() + plan.ProcessState.SystemTime()
		peak = max(peak, float64(plan.ProcessState.SysUsage().(*syscall.Rusage).Maxrss)/1024)
	}
	if runtime.GOOS == "darwin" {
		peak /= 1024 // it counts bytes, where Linux counts KiB
	}
	b.ReportMetric(cpu.Seconds()*1000/float64(b.N), "cpu-ms/op")
	b.ReportMetric(peak, "peak-MiB")
}
