package audit

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"issuer-migrate/internal/kube"
	"issuer-migrate/internal/kube/apiserver"
)

// machine is a log folder, served as kubelet serves /var/log: by Go's file server.
type machine struct {
	Server
	files  Files
	dir    string
	served atomic.Int64
	// beforeOpen runs before a file is read from an offset to its end.
	beforeOpen func()
	// failures is how many more listings fail, with failure.
	failures int
	failure  error
}

func newMachine(t testing.TB, id string) *machine {
	m := &machine{dir: t.TempDir()}
	kubelet := httptest.NewServer(http.StripPrefix("/logs/", http.FileServer(http.Dir(m.dir))))
	t.Cleanup(kubelet.Close)
	base, _ := url.Parse(kubelet.URL + "/logs")
	m.files = apiserver.NodeLogs{HTTP: kubelet.Client(), Base: base}
	m.Server = Server{ID: id, Node: id, Signer: "https://new", Started: at(-1), LongestWatch: time.Hour, Files: m, Path: "/var/log/audit.log"}
	return m
}

func (m *machine) List(ctx context.Context, folder string) ([]string, error) {
	if m.failures > 0 {
		m.failures--
		return nil, m.failure
	}
	return m.files.List(ctx, folder)
}

func (m *machine) Open(ctx context.Context, name string, offset, length int64) (io.ReadCloser, int64, error) {
	if before := m.beforeOpen; length == 0 && before != nil {
		m.beforeOpen = nil
		before()
	}
	body, size, err := m.files.Open(ctx, name, offset, length)
	if length == 0 {
		m.served.Add(size - offset)
	}
	return body, size, err
}

func (m *machine) write(t testing.TB, lines ...string) {
	appendTo(t, filepath.Join(m.dir, "audit.log"), strings.Join(lines, ""))
}

// rotate renames the log as the API server does, and returns its new path.
func (m *machine) rotate(t testing.TB, minute int) string {
	path := filepath.Join(m.dir, "audit-"+at(minute).Format(rotatedFormat)+".log")
	if err := os.Rename(filepath.Join(m.dir, "audit.log"), path); err != nil {
		t.Fatal(err)
	}
	m.write(t)
	return path
}

func TestEachByteOfAServersLogIsReadOnce(t *testing.T) {
	m := newMachine(t, "a")
	var reader Reader
	var written, requests int
	call := func(minute int) string {
		text := line(minute, ci, "a", withID, "")
		written, requests = written+len(text), requests+1
		return text
	}
	look := func(step string, since, until int) {
		t.Helper()
		log, _ := reader.Read(t.Context(), []Server{m.Server}, nil)
		if c := log.Servers[0]; c.Err != nil || !c.Since.Equal(at(since)) || !c.Until.Equal(at(until)) || log.Uses[0].Requests != int32(requests) {
			t.Fatalf("%s: got %+v and %+v, want %d requests", step, c, log.Uses, requests)
		}
	}
	m.write(t, call(0))
	m.rotate(t, 2)
	m.write(t, call(2))
	look("a rotated file and the current one", 0, 2)
	look("nothing new", 0, 2)
	m.write(t, call(3))
	m.rotate(t, 5)
	look("the new file is empty", 0, 3)
	m.write(t, call(5))
	look("it has an event", 0, 5)
	m.write(t, call(6))
	if int(m.served.Load()) >= written {
		t.Errorf("%d bytes were read of %d, and the last line is yet to be", m.served.Load(), written)
	}

	m.beforeOpen = func() { m.rotate(t, 8); m.write(t, call(8), call(9), call(10)) }
	look("rotated while it was read", 0, 10)

	last := call(11)
	m.write(t, last[:200])
	requests--
	look("half a line", 0, 10)
	m.write(t, last[200:])
	requests++
	path := m.rotate(t, 13)
	text, _ := os.ReadFile(path)
	appendTo(t, path+".gz", zipped(t, string(text)))
	_ = os.Remove(path)
	m.write(t, call(13))
	look("finished, rotated and compressed", 0, 13)

	m.write(t, line(14, ci, "a", withID, ""))
	_ = os.Remove(m.rotate(t, 16))
	m.write(t, call(16))
	look("deleted before its end was read", 16, 16)
}

func TestOldFilesAreLeftAndNotClaimed(t *testing.T) {
	m := newMachine(t, "a")
	for minute := range 3 {
		m.write(t, line(minute, ci, "a", withID, ""))
		m.rotate(t, minute+1)
	}
	m.Horizon = at(2)
	log, _ := new(Reader).Read(t.Context(), []Server{m.Server}, nil)
	if c := log.Servers[0]; c.Err != nil || !c.Since.Equal(at(1)) || log.Uses[0].Requests != 2 {
		t.Errorf("got %+v", log)
	}
	m.Path = "/var/log/other.log"
	if log, _ := new(Reader).Read(t.Context(), []Server{m.Server}, nil); log.Servers[0].Err == nil {
		t.Errorf("a log that is not there: %+v", log)
	}
}

func TestWhatIsLostIsNotCovered(t *testing.T) {
	call := func(minute int) string { return line(minute, ci, "a", withID, "") }
	for name, test := range map[string]struct {
		write func(*machine)
		since int
	}{
		"nothing":                       {func(m *machine) { m.rotate(t, 2); m.write(t, call(2)) }, 0},
		"the start of the current file": {func(m *machine) { m.rotate(t, 1); m.write(t, call(2)) }, 2},
		"a file between two others": {func(m *machine) {
			m.rotate(t, 1)
			m.write(t, call(1))
			_ = os.Remove(m.rotate(t, 2))
			m.write(t, call(2))
		}, 2},
		"minutes inside a file":     {func(m *machine) { m.write(t, call(6)) }, 6},
		"a torn line":               {func(m *machine) { m.write(t, call(1)[:300], call(1), call(2)) }, 2},
		"the end of a rotated file": {func(m *machine) { m.write(t, call(1)[:300], "\n"); m.rotate(t, 2); m.write(t, call(2)) }, 2},
	} {
		m := newMachine(t, "a")
		m.write(t, call(0))
		test.write(m)
		log, _ := new(Reader).Read(t.Context(), []Server{m.Server}, nil)
		if c := log.Servers[0]; c.Err != nil || !c.Since.Equal(at(test.since)) || !log.Uses[0].First.Equal(at(0)) {
			t.Errorf("%s: got %+v and %+v", name, c, log.Uses)
		}
	}
}

func TestAFailedReadIsRetried(t *testing.T) {
	t.Parallel()
	m := newMachine(t, "a")
	m.write(t, line(0, ci, "a", withID, ""))
	var reader Reader
	for _, test := range []struct {
		failure               error
		failures, left, looks int
		failing               bool
	}{
		{io.ErrUnexpectedEOF, tries, 0, 1, true},
		{kube.ResponseError("kubelet", http.StatusForbidden), 2, 1, 2, false},
		{kube.ResponseError("kubelet", http.StatusMethodNotAllowed), 2, 1, 3, false},
		{kube.ResponseError("kubelet", http.StatusBadGateway), 1, 0, 0, false},
	} {
		m.failure, m.failures = test.failure, test.failures
		log, _ := reader.Read(t.Context(), []Server{m.Server}, nil)
		if c := log.Servers[0]; c.Failing() != test.failing || c.Failures != test.looks || m.failures != test.left {
			t.Errorf("%v: got %+v, with %d failures left", test.failure, c, m.failures)
		}
	}
}

func TestReviewsAndDiscoveryAreNoted(t *testing.T) {
	to := func(path, user, agent string) string {
		return strings.Replace(line(1, user, agent, "", ""), "/api/v1/namespaces/ci/pods?limit=500", path, 1)
	}
	const reviews = "/apis/authentication.k8s.io/v1/tokenreviews"
	m := newMachine(t, "a")
	m.write(t, to(reviews, "admin", "issuer-migrate/v1"), to(keysPath, "admin", "issuer-migrate/v1"),
		to(keysPath, "system:anonymous", "vault"), to(documentPath, "system:anonymous", "vault"),
		strings.Replace(to(keysPath, "system:anonymous", "scanner"), `"code":200`, `"code":403`, 1))
	var reader Reader
	log, _ := reader.Read(t.Context(), []Server{m.Server}, nil)
	if want := (Visitor{"system:anonymous", "vault", "192.0.2.7", at(1)}); log.Reviewed || len(log.Discovery) != 1 || log.Discovery[0] != want {
		t.Errorf("got %+v", log)
	}
	m.write(t, to(reviews, "system:node:a", "kubelet"))
	if log, _ = reader.Read(t.Context(), []Server{m.Server}, nil); !log.Reviewed {
		t.Error("a kubelet's review was missed")
	}
}

func TestWhatAServersLogTells(t *testing.T) {
	m := newMachine(t, "a")
	m.Started = at(10)
	id := func(text string, n int) string { return strings.Replace(text, "=1", fmt.Sprint("=", n), 1) }
	watch := func(minute, n int, query string) (start, end string) {
		end = strings.NewReplacer(`"list"`, `"watch"`, "limit=500", query).Replace(line(minute, ci, "a", id(withID, n), ""))
		return strings.Replace(end, stageComplete, stageStarted, 1), end
	}
	earlier, _ := watch(5, 1, "watch=true")
	closed, closing := watch(20, 2, "watch=true")
	open, _ := watch(21, 3, "watch=true")
	brief, _ := watch(22, 4, "timeoutSeconds=600&watch=true")
	aged := strings.Replace(staleNote, "100", "160", 1)
	m.write(t, line(1, "admin", "a", "", id(issuesID, 1)), earlier, line(11, "admin", "a", "", id(issuesID, 2)), closed, open, brief, closing,
		line(30, ci, "a", id(withID, 5), staleNote), line(30, ci, "a", id(withID, 5), staleNote), line(31, ci, "a", id(withID, 5), aged))

	log, _ := new(Reader).Read(t.Context(), []Server{m.Server}, nil)
	var got []string
	for _, use := range log.Uses {
		got = append(got, use.ID+" "+use.Issuer+" "+use.WatchEnds.Format("15:04"))
	}
	// The first token was issued, and its watch opened, under an earlier process.
	if want := "[1  00:00 2 https://new 00:00 3  13:21 4  12:32 5  00:00]"; fmt.Sprint(got) != want {
		t.Errorf("got %v, want %s", got, want)
	}
	if counted := log.Servers[0].Counted; len(counted) != 2 || counted[at(30).Unix()] != 1 {
		t.Errorf("a request that was answered from the cache must not count: %v", counted)
	}
}

// BenchmarkServers reads 1 GB from three servers, in which 30,000 pods each use two tokens, and then looks again.
func BenchmarkServers(b *testing.B) {
	const pods, perFile = 30_000, 111_200_000
	var machines []*machine
	var servers []Server
	n, total := 0, 0
	fill := func(m *machine, size int) {
		var text strings.Builder
		for written := 0; written < size; n++ {
			token := fmt.Sprintf("JTI=%036d", n%(2*pods))
			next := line(n/10000, fmt.Sprint(ci, n%pods/10), "controller/v1.2.3 (linux/amd64)",
				strings.Replace(withID, "JTI=1", token, 1)+","+strings.Replace(withPod, "u-1", fmt.Sprintf("%036d", n%pods), 1), "")
			if n < 2*pods {
				next += line(0, "system:node:a", "kubelet", "", strings.Replace(issuesID, "JTI=1", token, 1))
			}
			text.WriteString(next)
			if written, total = written+len(next), total+len(next); text.Len() > 1<<20 || written >= size {
				m.write(b, text.String())
				text.Reset()
			}
		}
	}
	for _, id := range []string{"a", "b", "c"} {
		m := newMachine(b, id)
		for file := range 3 {
			if file > 0 {
				m.rotate(b, file)
			}
			fill(m, perFile)
		}
		machines, servers = append(machines, m), append(servers, m.Server)
	}
	var reader *Reader
	look := func(b *testing.B) {
		log, _ := reader.Read(b.Context(), servers, nil)
		if len(log.Uses) != 2*pods || log.Servers[0].Err != nil {
			b.Fatalf("%d tokens, %v", len(log.Uses), log.Servers[0].Err)
		}
	}
	report := func(b *testing.B) {
		var served int64
		for _, m := range machines {
			served += m.served.Swap(0)
		}
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		b.ReportMetric(float64(total)/1e6/float64(b.N), "written-MB")
		b.ReportMetric(float64(served)/1e6/float64(b.N), "read-MB")
		b.ReportMetric(float64(stats.Sys)/(1<<20), "peak-MiB")
		total = 0
	}
	b.Run("first look", func(b *testing.B) {
		for b.Loop() {
			reader = &Reader{}
			look(b)
		}
		report(b)
	})
	b.Run("second look", func(b *testing.B) {
		for b.Loop() {
			b.StopTimer()
			for _, m := range machines {
				fill(m, 1e6)
			}
			b.StartTimer()
			look(b)
		}
		report(b)
	})
}
