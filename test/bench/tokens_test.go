package bench

import (
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"issuer-migrate/internal/testcluster"
)

var sizes = flag.String("pods", "3000,30000", "the sizes of the cluster, in pods, rising")

// BenchmarkTokens grows one cluster from size to size. Besides the pods it has nodes,
// workloads, Secrets, Helm releases and custom resources, which `tokens` reads and kubectl doesn't.
func BenchmarkTokens(b *testing.B) {
	cluster := testcluster.Start(b)
	kubeconfig := cluster.Kubeconfig(b)
	loader := newLoader(b, cluster)
	for size := range strings.SplitSeq(*sizes, ",") {
		pods, err := strconv.Atoi(size)
		if err != nil || pods <= loader.pods {
			b.Fatalf("-pods must be rising numbers, such as 3000,30000, not %q", *sizes)
		}
		loader.growTo(b, pods)

		b.Run(fmt.Sprintf("pods=%d/issuer-migrate", pods), func(b *testing.B) {
			output := measure(b, kubeconfig, "issuer-migrate", "tokens", "-o", "json", "--node-probe=false")
			// Speed counts for nothing unless the answer is complete.
			got, want := count(b, output, "holders"), maps.Clone(loader.pasted)
			want["Pod"] = pods
			for kind, n := range want {
				if got[kind] != n {
					b.Errorf("found %d holders of the kind %s, want %d", got[kind], kind, n)
				}
			}
		})
		b.Run(fmt.Sprintf("pods=%d/kubectl", pods), func(b *testing.B) {
			output := measure(b, kubeconfig, "kubectl", "get", "pods", "-A", "-o", "json")
			const mirrorPods = 3
			if got := count(b, output, "items"); got["Pod"] != pods+mirrorPods {
				b.Errorf("found %v, want %d pods", got, pods+mirrorPods)
			}
		})
	}
}

// measure runs a command, reports its own CPU time and peak memory, and returns the file with its output.
func measure(b *testing.B, kubeconfig, program string, args ...string) string {
	b.Helper()
	if _, err := exec.LookPath(program); err != nil {
		b.Fatalf("%s is not on PATH: run `make bench`", program)
	}
	home := b.TempDir()
	path := filepath.Join(home, "output.json")
	var cpu, peak float64
	for b.Loop() {
		output, err := os.Create(path)
		must(b, err)
		var stderr bytes.Buffer
		command := exec.CommandContext(b.Context(), program, args...)
		command.Env = []string{"HOME=" + home, "KUBECONFIG=" + kubeconfig, "AWS_EC2_METADATA_DISABLED=true"}
		command.Stdout, command.Stderr = output, &stderr
		if err := command.Run(); err != nil {
			b.Fatalf("%s: %v\n%s", program, err, &stderr)
		}
		must(b, output.Close())
		cpu += (command.ProcessState.UserTime() + command.ProcessState.SystemTime()).Seconds()
		peak = max(peak, peakMiB(command.ProcessState))
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(b.Elapsed().Seconds()/float64(b.N), "wall-s")
	b.ReportMetric(cpu/float64(b.N), "cpu-s")
	b.ReportMetric(peak, "peak-MiB")
	return path
}

// peakMiB is never less than this process's own peak, which Linux hands down
// to a child. So nothing here may hold a whole list in memory.
func peakMiB(state *os.ProcessState) float64 {
	peak := float64(state.SysUsage().(*syscall.Rusage).Maxrss) / 1024
	if runtime.GOOS == "darwin" { // counts in bytes
		return peak / 1024
	}
	return peak
}

// count streams the array under a top-level key, and counts its items by kind.
func count(b *testing.B, path, key string) map[string]int {
	b.Helper()
	file, err := os.Open(path)
	must(b, err)
	defer func() { must(b, file.Close()) }()
	decoder := json.NewDecoder(file)
	for token := json.Token(nil); token != key; {
		if token, err = decoder.Token(); errors.Is(err, io.EOF) {
			b.Fatalf("the output has no %q", key)
		}
		must(b, err)
	}
	_, err = decoder.Token()
	must(b, err)
	kinds := map[string]int{}
	for decoder.More() {
		var item struct{ Kind string }
		must(b, decoder.Decode(&item))
		kinds[item.Kind]++
	}
	return kinds
}

func must(b *testing.B, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}
