package testcluster

import (
	"bytes"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"
)

// Kubelet stands in for the two things that API servers ask of a kubelet here: logs and port-forwards.
type Kubelet struct {
	// LogReads and Forwards count the requests served.
	LogReads, Forwards atomic.Int64
	// NoDebugging has it refuse both, as a kubelet does with enableDebuggingHandlers: false.
	NoDebugging atomic.Bool

	server  *httptest.Server
	address string
	mu      sync.Mutex
	logs    map[string][]logLine
}

type logLine struct {
	at   time.Time
	text string
}

// StartKubelet serves an existing Node at its address.
func (c *Cluster) StartKubelet(t testing.TB, nodeName string) *Kubelet {
	t.Helper()
	node, err := c.Client.CoreV1().Nodes().Get(t.Context(), nodeName, metav1.GetOptions{})
	must(t, err)
	k := &Kubelet{address: node.Status.Addresses[0].Address, logs: map[string][]logLine{}}
	mux := http.NewServeMux()
	mux.HandleFunc("/containerLogs/{namespace}/{pod}/{container}", k.serveLog)
	mux.HandleFunc("/portForward/", k.serveForward)
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if k.NoDebugging.Load() {
			http.Error(w, "Debug endpoints are disabled.", http.StatusMethodNotAllowed)
			return
		}
		mux.ServeHTTP(w, r)
	})
	listener, err := net.Listen("tcp", net.JoinHostPort(k.address, "0"))
	must(t, err)
	k.server = &httptest.Server{Listener: listener, Config: &http.Server{Handler: handler, ReadHeaderTimeout: time.Minute}}
	k.server.StartTLS()
	t.Cleanup(k.Stop)
	node.Status.DaemonEndpoints.KubeletEndpoint.Port = int32(listener.Addr().(*net.TCPAddr).Port)
	_, err = c.Client.CoreV1().Nodes().UpdateStatus(t.Context(), node, metav1.UpdateOptions{})
	must(t, err)
	return k
}

// Stop makes the kubelet unreachable.
func (k *Kubelet) Stop() {
	k.server.Close()
}

// Log adds a line to the log of a pod's containers, or to that of their previous run.
func (k *Kubelet) Log(pod *corev1.Pod, previous bool, at time.Time, line string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	key := logKey(pod.Namespace, pod.Name, previous)
	k.logs[key] = append(k.logs[key], logLine{at, line})
}

func logKey(namespace, pod string, previous bool) string {
	return fmt.Sprintf("%s/%s/%t", namespace, pod, previous)
}

// serveLog sends no more than was asked for, as a kubelet does.
func (k *Kubelet) serveLog(w http.ResponseWriter, r *http.Request) {
	k.LogReads.Add(1)
	k.mu.Lock()
	lines := k.logs[logKey(r.PathValue("namespace"), r.PathValue("pod"), r.FormValue("previous") == "true")]
	k.mu.Unlock()
	option := func(name string) int {
		if n, err := strconv.Atoi(r.FormValue(name)); err == nil {
			return n
		}
		return math.MaxInt32
	}
	var log bytes.Buffer
	for _, line := range lines[max(0, len(lines)-option("tailLines")):] {
		if time.Since(line.at).Seconds() > float64(option("sinceSeconds")) {
			continue
		}
		if r.FormValue("timestamps") == "true" {
			log.WriteString(line.at.UTC().Format(time.RFC3339Nano) + " ")
		}
		log.WriteString(line.text + "\n")
	}
	_, _ = w.Write(log.Next(option("limitBytes")))
}

// serveForward treats every pod as one on the host's network.
func (k *Kubelet) serveForward(w http.ResponseWriter, r *http.Request) {
	k.Forwards.Add(1)
	if _, err := httpstream.Handshake(r, w, []string{"portforward.k8s.io"}); err != nil {
		return
	}
	session := spdy.NewResponseUpgrader().UpgradeResponse(w, r, func(stream httpstream.Stream, replied <-chan struct{}) error {
		if stream.Headers().Get(corev1.StreamType) == corev1.StreamTypeData {
			go func() {
				<-replied
				k.forward(stream)
			}()
		}
		return nil
	})
	if session != nil {
		<-session.CloseChan()
	}
}

func (k *Kubelet) forward(stream httpstream.Stream) {
	defer func() { _ = stream.Close() }()
	conn, err := net.Dial("tcp", net.JoinHostPort(k.address, stream.Headers().Get(corev1.PortHeader)))
	if err != nil {
		return
	}
	go func() {
		_, _ = io.Copy(conn, stream)
		_ = conn.Close()
	}()
	_, _ = io.Copy(stream, conn)
}
