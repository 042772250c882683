package rejection

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"maps"
	"regexp"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"issuer-migrate/pkg/issuer"
)

// Causes counts authentication errors by what the server logged about them.
type Causes struct {
	// Unrelated had nothing to do with a service account: a certificate, an OIDC token, a webhook that was not up yet.
	Unrelated float64
	// Dead were tokens of an accepted issuer that had expired, or whose pod or account was gone.
	// Once their issuer is removed, they are Unexplained.
	Dead float64
	// Unexplained were tokens that no authenticator knew. That is all that a server says of a removed issuer.
	Unexplained float64
	// WrongKey are those of Unexplained that had an accepted issuer, and that none of the server's keys had signed.
	WrongKey float64
}

// ServerLog is what an API server's own log says of its authentication errors. It holds none of the text.
type ServerLog struct {
	// Since and Until are the times of the first and the last line.
	Since, Until time.Time
	// Seconds has the errors of each second of Unix time in which there were any.
	Seconds map[int64]Causes
}

// ServerLogs has, by server ID, the logs that could be read.
type ServerLogs map[string]ServerLog

// IgnoringKeys returns the logs for a change of issuer, which can't have caused a refusal of a key.
func (logs ServerLogs) IgnoringKeys() ServerLogs {
	ignoring := make(ServerLogs, len(logs))
	for server, log := range logs {
		log.Seconds = maps.Clone(log.Seconds)
		for second, c := range log.Seconds {
			log.Seconds[second] = Causes{Unrelated: c.Unrelated + c.WrongKey, Dead: c.Dead, Unexplained: c.Unexplained - c.WrongKey}
		}
		ignoring[server] = log
	}
	return ignoring
}

var (
	refused   = []byte("Unable to authenticate the request")
	unknownTo = []byte("invalid bearer token")
	dead      = regexp.MustCompile(`(service account t|T)oken has (expired|been invalidated)|service account \S+ has been deleted|` +
		`(serviceaccounts?|pods?|secrets?|nodes?) \S+ not found|does not match (service account \w+ ref )?claim|token audiences`)
	otherCredential = regexp.MustCompile(`oidc: `)
	// From Kubernetes 1.31 a server looks a key up by the token's kid. Without one, and before that, it tries each key.
	wrongKey    = regexp.MustCompile(`no keys found|error in cryptographic primitive`)
	certificate = regexp.MustCompile(`x509: |verifying certificate`)
	webhookDown = regexp.MustCompile(`Post \\?"https?://`)
)

// webhookStart is how long after its server a webhook may start. Until then its failures
// hide a removed issuer's tokens, which go to it too. After that they must count.
const webhookStart = 10 * time.Minute

// Add takes a line of a server that started at the given time.
func (l *ServerLog) Add(started, at time.Time, line []byte) {
	if l.Since.IsZero() {
		l.Since, l.Seconds = at, map[int64]Causes{}
	}
	l.Until = at
	if !bytes.Contains(line, refused) {
		return
	}
	causes := l.Seconds[at.Unix()]
	switch {
	case wrongKey.Match(line) && !otherCredential.Match(line):
		causes.Unexplained++
		causes.WrongKey++
	case otherCredential.Match(line), certificate.Match(line) && !bytes.Contains(line, unknownTo):
		causes.Unrelated++
	case dead.Match(line):
		causes.Dead++
	case webhookDown.Match(line) && at.Sub(started) < webhookStart:
		causes.Unrelated++
	default:
		causes.Unexplained++
	}
	l.Seconds[at.Unix()] = causes
}

// between sums the errors of the seconds from one to another, both included.
func (l ServerLog) between(from, to int64) (sum Causes) {
	for second, c := range l.Seconds {
		if from <= second && second <= to {
			sum = Causes{sum.Unrelated + c.Unrelated, sum.Dead + c.Dead, sum.Unexplained + c.Unexplained, sum.WrongKey + c.WrongKey}
		}
	}
	return sum
}

// ServerLogReader reads the logs of the API servers' pods, and after the first time only what is new.
type ServerLogReader struct {
	Client kubernetes.Interface

	mu   sync.Mutex
	logs map[string]*ServerLog
}

// Read returns the logs of the servers of a reading. It leaves out those that it can't read.
func (r *ServerLogReader) Read(ctx context.Context, reading []issuer.Counters) ServerLogs {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.logs == nil {
		r.logs = map[string]*ServerLog{}
	}
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	errs := make([]error, len(reading))
	var group sync.WaitGroup
	for i, server := range reading {
		if r.logs[server.Server] == nil {
			r.logs[server.Server] = &ServerLog{}
		}
		log := r.logs[server.Server]
		group.Go(func() { errs[i] = r.readOn(ctx, server, log) })
	}
	group.Wait()
	logs := ServerLogs{}
	for i, server := range reading {
		if log := r.logs[server.Server]; errs[i] == nil && !log.Since.IsZero() {
			logs[server.Server] = ServerLog{log.Since, log.Until, maps.Clone(log.Seconds)}
		}
	}
	return logs
}

func (r *ServerLogReader) readOn(ctx context.Context, server issuer.Counters, log *ServerLog) error {
	options := &corev1.PodLogOptions{Container: "kube-apiserver", Timestamps: true}
	if !log.Until.IsZero() {
		options.SinceTime = &metav1.Time{Time: log.Until}
	}
	// kubelet names a static pod after its manifest and its node.
	body, err := r.Client.CoreV1().Pods(metav1.NamespaceSystem).GetLogs("kube-apiserver-"+server.Node, options).Stream(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = body.Close() }()
	return log.read(body, server.Started)
}

// read skips the lines that it has had, since kubelet goes by whole seconds.
func (l *ServerLog) read(r io.Reader, started time.Time) error {
	had := l.Until
	lines := bufio.NewScanner(r)
	lines.Buffer(nil, 4<<20)
	for lines.Scan() {
		stamp, text, _ := bytes.Cut(lines.Bytes(), []byte(" "))
		if at, err := time.Parse(time.RFC3339Nano, string(stamp)); err == nil && at.After(had) {
			l.Add(started, at, text)
		}
	}
	return lines.Err()
}
