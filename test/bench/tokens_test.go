package bench

import (
	"bytes"
	"cmp"
	"context"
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
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"issuer-migrate/internal/testcluster"
	"issuer-migrate/pkg/issuer"
)

var sizes = flag.String("pods", "3000,30000", "the sizes of the cluster, in pods, rising")

// BenchmarkTokens grows one cluster from size to size. Besides the pods it has nodes,
// workloads, Secrets, Helm releases and custom resources, which `tokens` reads and kubectl doesn't.
// `tokens` forecasts until a switch time is recorded. Just after that, every pod has a finding of its own.
func BenchmarkTokens(b *testing.B) {
	cluster := testcluster.Start(b, testcluster.Options{Issuers: []string{testcluster.New, testcluster.Old}})
	kubeconfig := cluster.Kubeconfig(b)
	servers := serverIDs(b, kubeconfig)
	loader := newLoader(b, cluster)
	for size := range strings.SplitSeq(*sizes, ",") {
		pods, err := strconv.Atoi(size)
		if err != nil || pods <= loader.pods {
			b.Fatalf("-pods must be rising numbers, such as 3000,30000, not %q", *sizes)
		}
		loader.growTo(b, pods)

		tokens := func(b *testing.B, code, waiting int) {
			output := measure(b, kubeconfig, code, "issuer-migrate", "tokens", "-o", "json", "--node-probe=false")
			// Speed counts for nothing unless the answer is complete.
			got, want := count(b, output, "holders"), maps.Clone(loader.pasted)
			want["Pod"] = pods
			for kind, n := range want {
				if got[kind] != n {
					b.Errorf("found %d holders of the kind %s, want %d", got[kind], kind, n)
				}
			}
			if got := count(b, output, "checks"); got["holders.pods waiting"] != waiting {
				b.Errorf("the findings are %v, want %d pods that are waited for", got, waiting)
			}
		}
		b.Run(fmt.Sprintf("pods=%d/issuer-migrate/forecast", pods), func(b *testing.B) {
			tokens(b, 4, 1) // it waits for a switch time, and has one finding for all pods
		})
		b.Run(fmt.Sprintf("pods=%d/issuer-migrate/switched", pods), func(b *testing.B) {
			recordSwitch(b, cluster, servers)
			tokens(b, 3, pods) // the pasted tokens block
		})
		b.Run(fmt.Sprintf("pods=%d/kubectl", pods), func(b *testing.B) {
			output := measure(b, kubeconfig, 0, "kubectl", "get", "pods", "-A", "-o", "json")
			const mirrorPods = 3
			if got := count(b, output, "items"); got["Pod"] != pods+mirrorPods {
				b.Errorf("found %v, want %d pods", got, pods+mirrorPods)
			}
		})
	}
}

// serverIDs returns what the product calls the API servers.
func serverIDs(b *testing.B, kubeconfig string) (ids []string) {
	b.Helper()
	output, err := newCommand(b, kubeconfig, "issuer-migrate", "status", "--cluster-only", "-o", "json").Output()
	var status issuer.Status
	if json.Unmarshal(output, &status) != nil || len(status.Servers) == 0 {
		b.Fatalf("status names no server (%v):\n%s", err, output)
	}
	for _, server := range status.Servers {
		ids = append(ids, server.ID)
	}
	return ids
}

// recordSwitch leaves the record of a switch that has just ended, until the benchmark does.
func recordSwitch(b *testing.B, cluster *testcluster.Cluster, servers []string) {
	b.Helper()
	record := issuer.NewRecord("test.example.com", issuer.Migration{From: testcluster.Old, To: testcluster.New})
	record.SwitchTime = &issuer.SwitchTime{Issuer: testcluster.Old, At: time.Now(), Servers: servers}
	data, err := json.Marshal(record)
	must(b, err)
	configMaps := cluster.Client.CoreV1().ConfigMaps(metav1.NamespaceSystem)
	stored, err := configMaps.Create(b.Context(), &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: "issuer-migrate"}, Data: map[string]string{"record.json": string(data)},
	}, metav1.CreateOptions{})
	must(b, err)
	b.Cleanup(func() { must(b, configMaps.Delete(context.Background(), stored.Name, metav1.DeleteOptions{})) })
}

func newCommand(b *testing.B, kubeconfig, program string, args ...string) *exec.Cmd {
	b.Helper()
	if _, err := exec.LookPath(program); err != nil {
		b.Fatalf("%s is not on PATH: run `make bench`", program)
	}
	command := exec.CommandContext(b.Context(), program, args...)
	command.Env = []string{"HOME=" + b.TempDir(), "KUBECONFIG=" + kubeconfig, "AWS_EC2_METADATA_DISABLED=true"}
	return command
}

// measure runs a command that must exit with the code, reports its own CPU time and peak memory, and returns the file with its output.
func measure(b *testing.B, kubeconfig string, code int, program string, args ...string) string {
	b.Helper()
	path := filepath.Join(b.TempDir(), "output.json")
	var cpu, peak float64
	for b.Loop() {
		output, err := os.Create(path)
		must(b, err)
		var stderr bytes.Buffer
		command := newCommand(b, kubeconfig, program, args...)
		command.Stdout, command.Stderr = output, &stderr
		if err := command.Run(); command.ProcessState.ExitCode() != code {
			b.Fatalf("%s: %v, want the exit code %d\n%s", program, err, code, &stderr)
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

// count streams the array under a top-level key, and counts its items by kind, or checks by id and result.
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
		var item struct{ Kind, ID, Result string }
		must(b, decoder.Decode(&item))
		kinds[cmp.Or(item.Kind, item.ID+" "+item.Result)]++
	}
	return kinds
}

func must(b *testing.B, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}
