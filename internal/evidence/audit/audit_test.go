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
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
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

var serial atomic.Int64

func line(minute int, user, agent, extra, annotations string) string {
	return fmt.Sprintf(`{"kind":"Event","apiVersion":"audit.k8s.io/v1","level":"Metadata","auditID":"%036[6]d","stage":"ResponseComplete",`+
		`"requestURI":"/api/v1/namespaces/ci/pods?limit=500","verb":"list","user":{"username":%[1]q,"groups":["system:authenticated"],"extra":{%[2]s}},`+
		`"sourceIPs":["192.0.2.7"],"userAgent":%[3]q,"objectRef":{"resource":"pods","namespace":"ci","apiVersion":"v1"},"responseStatus":{"code":200},`+
		`"requestReceivedTimestamp":%[4]q,"stageTimestamp":%[4]q,"annotations":{%[5]s}}`+"\n", user, extra, agent, at(minute).Format(time.RFC3339Nano), annotations, serial.Add(1))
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

func read(ctx context.Context, paths ...string) (Log, error) {
	return new(Reader).Read(ctx, nil, paths)
}

func TestRead(t *testing.T) {
	staleIssue := at(90).Add(-(3607 + 100 + 11) * time.Second)
	for name, test := range map[string]struct {
		logs []string
		want []Use
	}{
		"issued in another, gzipped log, and used out of order": {
			[]string{line(9, ci, "a", withID, "") + line(5, ci, "a", withID, ""), zipped(t, line(1, "admin", "kubectl", "", issuesID))},
			[]Use{{ID: "1", Agent: "a", Issued: at(1), First: at(5), Last: at(9), Requests: 2}},
		},
		"saved on Windows": {[]string{"\ufeff" + line(5, ci, "a", withID, "") + "\r\n"}, []Use{{ID: "1", Agent: "a", First: at(5), Last: at(5), Requests: 1}}},
		"stale token of a pod": {
			[]string{line(90, ci, "a", withPod, staleNote)},
			[]Use{{Agent: "a", PodUID: "u-1", Stale: true, Issued: staleIssue, First: at(90), Last: at(90), Requests: 1}},
		},
		"two programs in a pod": {
			[]string{line(5, ci, "a", withPod+","+withID, "") + line(6, ci, "b", withPod+","+withID, "")},
			[]Use{{ID: "1", Agent: "a", PodUID: "u-1", First: at(5), Last: at(5), Requests: 1}, {ID: "1", Agent: "b", PodUID: "u-1", First: at(6), Last: at(6), Requests: 1}},
		},
		"legacy token": {
			[]string{line(5, ci, "a", "", `"authentication.k8s.io/legacy-token":"`+ci+`"`)},
			[]Use{{Agent: "a", Legacy: true, First: at(5), Last: at(5), Requests: 1}},
		},
		"a token as user agent": {[]string{line(5, ci, "eyJa.eyJb.c", "", "")}, []Use{{Agent: "[token]", First: at(5), Last: at(5), Requests: 1}}},
		"cloud controller":      {[]string{line(5, "system:serviceaccount:kube-system:node-controller", "aws-cloud-controller-manager/v0.0.0 (linux/amd64)", "", "")}, nil},
		"controller manager":    {[]string{line(5, "system:serviceaccount:kube-system:job-controller", "kube-controller-manager/v1.34.3", withID, "")}, nil},
	} {
		log, err := read(t.Context(), files(t, test.logs...)...)
		for i := range test.want {
			test.want[i].Account, test.want[i].Address = "ci/deploy", "192.0.2.7"
		}
		if err != nil || !slices.Equal(log.Uses, test.want) {
			t.Errorf("%s: got %+v, %v\nwant %+v", name, log.Uses, err, test.want)
		}
	}
}

func TestShippedShapesGiveWhatThePlainLogGives(t *testing.T) {
	want, err := read(t.Context(), "testdata/plain.log")
	if err != nil || len(want.Uses) != 1 || want.Uses[0].Account != "shop/ci" {
		t.Fatalf("got %+v, %v", want, err)
	}
	paths, _ := filepath.Glob("testdata/*")
	plain, _ := os.ReadFile("testdata/plain.log")
	indented, _ := os.ReadFile("testdata/cloudwatch-cli.json")
	var runtimeLog string
	for line := range strings.Lines(string(plain)) {
		runtimeLog += "2026-03-01T10:00:00.1Z stdout F " + line
	}
	paths = append(paths, files(t, runtimeLog, "\ufeff"+strings.ReplaceAll(string(indented), "\n", "\r\n"), zipped(t, string(indented)),
		"["+strings.ReplaceAll(strings.TrimSpace(string(plain)), "\n", ",")+"]")...)
	for _, path := range paths {
		if got, err := read(t.Context(), path); err != nil || !slices.Equal(got.Uses, want.Uses) || !got.End.Equal(want.End) {
			t.Errorf("%s: got %+v, %v", path, got, err)
		}
	}
	if got, err := read(t.Context(), "testdata"); err != nil || len(got.Uses) != 1 || got.Uses[0].Requests != 6*want.Uses[0].Requests {
		t.Errorf("the folder: got %+v, %v", got, err)
	}
}

func TestAPipeIsRememberedAndAFileIsReadOn(t *testing.T) {
	pipe, file := filepath.Join(t.TempDir(), "pipe"), files(t, line(1, ci, "file", "", ""))[0]
	if err := syscall.Mkfifo(pipe, 0o600); err != nil {
		t.Fatal(err)
	}
	go func() { _ = os.WriteFile(pipe, []byte(line(0, ci, "pipe", "", "")), 0o600) }()
	var reader Reader
	for look := 1; look <= 3; look++ {
		log, err := reader.Read(t.Context(), nil, []string{pipe, file})
		if err != nil || len(log.Uses) != 2 || log.Uses[0].Requests != 1 || log.Uses[1].Requests != int32(look) {
			t.Fatalf("look %d: got %+v, %v", look, log.Uses, err)
		}
		appendTo(t, file, line(2, ci, "file", "", ""))
	}
}

func appendTo(t testing.TB, path, text string) {
	t.Helper()
	file, err := os.OpenFile(path, os.O_APPEND|os.O_WRONLY|os.O_CREATE, 0o600)
	if err == nil {
		_, err = io.WriteString(file, text)
	}
	if err := errors.Join(err, file.Close()); err != nil {
		t.Fatal(err)
	}
}

func TestReadRefuses(t *testing.T) {
	good := line(5, ci, "a", withID, "")
	for name, test := range map[string]struct{ path, want string }{
		"missing":           {filepath.Join(t.TempDir(), "missing"), "no such file"},
		"empty folder":      {t.TempDir(), "has no audit events"},
		"empty file":        {files(t, "")[0], "is empty"},
		"other JSON":        {files(t, `{"message":"hello"}`+"\n")[0], "has no audit events"},
		"flattened":         {files(t, `{"auditID":"1","user.username":"`+ci+`"}`+"\n")[0], "has no audit events"},
		"torn":              {files(t, good+good[:300]+"\n"+good)[0], "line 2 is not an audit event"},
		"torn at its start": {files(t, good+good[100:])[0], "line 2 is not an audit event"},
		"cut by a shipper":  {files(t, good+fmt.Sprintf(`{"log":%q}`+"\n", good[:300]))[0], "line 2 is not an audit event"},
		"cut gzip":          {files(t, zipped(t, strings.Repeat(good, 100))[:400])[0], "unexpected EOF"},
		"cut document":      {files(t, "{\n\"events\": [")[0], "not valid JSON"},
	} {
		if _, err := read(t.Context(), test.path); err == nil || !strings.Contains(err.Error(), test.want) || !strings.Contains(err.Error(), test.path) {
			t.Errorf("%s: got %v, want %s", name, err, test.want)
		}
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := read(ctx, files(t, good)...); !errors.Is(err, context.Canceled) {
		t.Errorf("after a cancel: %v", err)
	}
}

func TestTooManyTokens(t *testing.T) {
	tally, e := newTally(), event{User: &user{Username: ci}}
	for i := range maxUses + 1 {
		e.User.Extra.Credential = []string{fmt.Sprint(i)}
		if _, err := tally.add(&e, signature{}); (err != nil) != (i == maxUses) {
			t.Fatalf("token %d: %v", i, err)
		}
	}
}

func FuzzRead(f *testing.F) {
	f.Add(line(90, ci, "a", withPod, staleNote))
	f.Add(`x {"a":["{\"auditID\":1}"]}`)
	f.Fuzz(func(t *testing.T, text string) {
		log, err := read(t.Context(), files(t, line(1, ci, "a", withID, "")+text)...)
		if len(log.Uses) == 0 {
			t.Errorf("what came before was lost: %v", err)
		}
	})
}
