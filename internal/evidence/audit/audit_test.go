package audit

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"
)

var noon = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)

const (
	ci        = "system:serviceaccount:ci:deploy"
	withID    = `"authentication.kubernetes.io/credential-id":["JTI=1"]`
	withPod   = `"authentication.kubernetes.io/pod-uid":["u-1"]`
	issuesID  = `"authentication.kubernetes.io/issued-credential-id":"JTI=1"`
	staleNote = `"authentication.k8s.io/stale-token":"subject: ` + ci + `, seconds after warning threshold: 100"`
)

func line(minute int, user, agent, extra, annotations string) string {
	return fmt.Sprintf(`{"kind":"Event","apiVersion":"audit.k8s.io/v1","level":"Metadata","auditID":"0f0e","stage":"ResponseComplete",`+
		`"requestURI":"/api/v1/namespaces/ci/pods?limit=500","verb":"list","user":{"username":%q,"groups":["system:authenticated"],"extra":{%s}},`+
		`"sourceIPs":["192.0.2.7"],"userAgent":%q,"objectRef":{"resource":"pods","namespace":"ci","apiVersion":"v1"},"responseStatus":{"code":200},`+
		`"requestReceivedTimestamp":%q,"annotations":{%s}}`+"\n", user, extra, agent, at(minute).Format(time.RFC3339Nano), annotations)
}

func at(minute int) time.Time {
	return noon.Add(time.Duration(minute) * time.Minute)
}

func files(t *testing.T, contents ...string) []string {
	t.Helper()
	var paths []string
	for _, content := range contents {
		path := filepath.Join(t.TempDir(), "audit.log")
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		paths = append(paths, path)
	}
	return paths
}

func zipped(t *testing.T, text string) string {
	t.Helper()
	var buffer bytes.Buffer
	w := gzip.NewWriter(&buffer)
	_, err := io.WriteString(w, text)
	if err := errors.Join(err, w.Close()); err != nil {
		t.Fatal(err)
	}
	return buffer.String()
}

func TestRead(t *testing.T) {
	for name, test := range map[string]struct {
		logs []string
		want []Use
	}{
		"issued in another, gzipped log, and used out of order": {
			[]string{line(9, ci, "new", withID, "") + line(5, ci, "old", withID, ""), zipped(t, line(1, "admin", "kubectl", "", issuesID))},
			[]Use{{Agent: "new", Issued: at(1), First: at(5), Last: at(9)}},
		},
		"issued before the log": {[]string{"\ufeff" + line(5, ci, "a", withID, "") + "\r\n"}, []Use{{Agent: "a", First: at(5), Last: at(5)}}},
		"stale token of a pod": {
			[]string{line(90, ci, "a", withPod, staleNote)},
			[]Use{{Agent: "a", PodUID: "u-1", Issued: at(90).Add(-(3607 + 100 + 11) * time.Second), First: at(90), Last: at(90)}},
		},
		"fresh token of a pod": {[]string{line(5, ci, "a", withPod+","+withID, "")}, nil},
		"legacy token": {
			[]string{line(5, ci, "a", "", `"authentication.k8s.io/legacy-token":"`+ci+`"`)},
			[]Use{{Agent: "a", Legacy: true, First: at(5), Last: at(5)}},
		},
		"controller manager":      {[]string{line(5, "system:serviceaccount:kube-system:job-controller", "kube-controller-manager/v1.34.3", withID, "")}, nil},
		"last line still written": {[]string{line(5, "admin", "a", "", "") + line(6, ci, "a", withID, "")[:300]}, nil},
	} {
		log, err := Read(t.Context(), files(t, test.logs...))
		for i := range test.want {
			test.want[i].Account, test.want[i].Address = "ci/deploy", "192.0.2.7"
		}
		if err != nil || !slices.Equal(log.Uses, test.want) {
			t.Errorf("%s: got %+v, %v\nwant %+v", name, log.Uses, err, test.want)
		}
	}
}

func TestReadRefuses(t *testing.T) {
	good := line(5, ci, "a", withID, "")
	for want, paths := range map[string][]string{
		"no such file":                 {filepath.Join(t.TempDir(), "missing")},
		"is a directory":               {t.TempDir()},
		"has no audit events":          files(t, `{"message":`+fmt.Sprintf("%q", good)+"}\n"),
		"line 2 is not an audit event": files(t, good+good[:300]+"\n"+good),
		"unexpected EOF":               files(t, zipped(t, strings.Repeat(good, 100))[:400]),
	} {
		if _, err := Read(t.Context(), paths); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), paths[0]) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := Read(ctx, files(t, strings.Repeat(good, 2000))); !errors.Is(err, context.Canceled) {
		t.Errorf("after a cancel: %v", err)
	}
}

func TestTooManyTokens(t *testing.T) {
	tally, e := newTally(), event{}
	for i := range maxTokens + 1 {
		e.Annotations.Issued = fmt.Sprint(i)
		if err := tally.add(&e); (err != nil) != (i == maxTokens) {
			t.Fatalf("token %d: %v", i, err)
		}
	}
}

func FuzzRead(f *testing.F) {
	f.Add(line(90, ci, "a", withPod, staleNote))
	f.Add("\x1f\x8b\x08")
	f.Fuzz(func(t *testing.T, text string) {
		tally := newTally()
		err := tally.read(t.Context(), strings.NewReader(line(1, ci, "a", withID, "")+text))
		if len(tally.log().Uses) == 0 {
			t.Errorf("what came before was lost: %v", err)
		}
	})
}

// BenchmarkRead reports the live heap after logs of growing length, from the same 100 callers.
func BenchmarkRead(b *testing.B) {
	var chunk strings.Builder
	for i := range 1000 {
		user := []string{ci, "system:node:a"}[i%2]
		chunk.WriteString(line(i, user, "a", strings.Replace(withID, "=1", fmt.Sprint("=", i%200), 1), ""))
	}
	for _, thousands := range []int{10, 100, 1000} {
		b.Run(fmt.Sprintf("events=%d000", thousands), func(b *testing.B) {
			b.SetBytes(int64(chunk.Len() * thousands))
			var tally *tally
			for b.Loop() {
				readers := make([]io.Reader, thousands)
				for i := range readers {
					readers[i] = strings.NewReader(chunk.String())
				}
				tally = newTally()
				if err := tally.read(b.Context(), io.MultiReader(readers...)); err != nil {
					b.Fatal(err)
				}
			}
			var stats runtime.MemStats
			runtime.GC()
			runtime.ReadMemStats(&stats)
			b.ReportMetric(float64(stats.HeapAlloc)/(1<<20), "live-MiB")
			b.ReportMetric(float64(stats.HeapSys)/(1<<20), "peak-heap-MiB")
			b.ReportMetric(float64(len(tally.uses)), "tokens")
		})
	}
}
