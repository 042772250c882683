//go:build e2e

// Package e2e holds the lab scenarios. A scenario is a top-level test that calls inLab,
// and first long if it belongs under `make e2e-all` only.
package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"issuer-migrate/test/lab"
)

// scenario is a test inside its lab. Its methods fail the test when something goes wrong.
type scenario struct {
	testing.TB
	lab     *lab.Lab
	options lab.Options
	began   time.Time
}

// long leaves a scenario to `make e2e-all`.
func long(t *testing.T) {
	t.Helper()
	if testing.Short() {
		t.Skip("a long scenario: run it with `make e2e-all`, or with RUN=" + t.Name())
	}
}

// inLab runs body in a fresh lab. For that the test runs again, from its start, in a process of its own.
func inLab(t testing.TB, options lab.Options, body func(*scenario)) {
	t.Helper()
	if !lab.Isolated() {
		if options.Kubernetes != "" {
			fetch(t, "kubernetes-"+options.Kubernetes)
		}
		if options.Kops != "" {
			fetch(t, "kops-"+options.Kops)
		}
		name := "^" + regexp.QuoteMeta(t.Name()) + "$"
		args := []string{"-test.v", "-test.timeout=4h", "-test.run=" + name, "-test.bench=" + name, "-test.benchtime=1x"}
		if err := lab.Isolate(args, nil, t.Output(), t.Output()); err != nil {
			t.Fatal(err)
		}
		return
	}
	s := &scenario{TB: t, options: options, began: time.Now()}
	var err error
	if s.lab, err = lab.Start(t.Context(), options); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if t.Failed() {
			s.try("kubectl", "--request-timeout=5s", "get", "pods", "--all-namespaces", "-o", "wide")
		}
		var state strings.Builder
		if err := errors.Join(s.lab.Close(), s.lab.Counts().Print(&state), s.lab.PrintInstances(&state)); err != nil {
			t.Error(err)
		}
		t.Logf("at the end:\n%s", &state)
	})
	s.step("the lab is up")
	body(s)
}

// fetch puts a group of hack/tools.sh on PATH. It needs the network, so it can't run in a lab.
func fetch(t testing.TB, group string) {
	t.Helper()
	if output, err := exec.Command("../../hack/tools.sh", group).CombinedOutput(); err != nil {
		t.Fatalf("fetching %s: %v\n%s", group, err, output)
	}
}

// step logs what happens next, with the time so far.
func (s *scenario) step(format string, args ...any) {
	s.Helper()
	s.Logf("[%s] "+format, append([]any{time.Since(s.began).Round(time.Second)}, args...)...)
}

// check ends the scenario on an error.
func (s *scenario) check(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

// eventually retries until try succeeds.
func (s *scenario) eventually(limit time.Duration, try func() error) {
	s.Helper()
	s.check(lab.Retry(s.Context(), limit, func(context.Context) error { return try() }))
}

// result is what a finished program left.
type result struct {
	Stdout, Stderr string
	Code           int // -1 after a signal
}

// Output is both streams.
func (r result) Output() string { return r.Stdout + r.Stderr }

// transcript is output that can be read while it is being written.
type transcript struct {
	mu   sync.Mutex
	text strings.Builder
}

func (t *transcript) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.Write(p)
}

func (t *transcript) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.String()
}

// process is a program that has been started.
type process struct {
	*exec.Cmd
	stdout, stderr transcript
	// done is closed when the program has ended.
	done chan struct{}
}

// start starts a program, whose output also goes to the test's log.
func (s *scenario) start(program string, args ...string) *process {
	s.Helper()
	s.step("$ %s %s", program, strings.Join(args, " "))
	return s.spawn(s.Output(), program, args...)
}

func (s *scenario) spawn(log io.Writer, program string, args ...string) *process {
	s.Helper()
	p := &process{Cmd: exec.Command(program, args...), done: make(chan struct{})}
	p.Stdout, p.Stderr = io.MultiWriter(&p.stdout, log), io.MultiWriter(&p.stderr, log)
	p.WaitDelay = time.Second // a child that outlives it may hold the pipes
	s.check(p.Start())
	go func() {
		_ = p.Wait() // wait reports the exit code
		close(p.done)
	}()
	s.Cleanup(func() {
		_ = p.Process.Kill()
		<-p.done
	})
	return p
}

func (p *process) wait() result {
	<-p.done
	return result{p.stdout.String(), p.stderr.String(), p.ProcessState.ExitCode()}
}

// try runs a program, however it ends.
func (s *scenario) try(program string, args ...string) result {
	s.Helper()
	return s.start(program, args...).wait()
}

// migrate runs issuer-migrate, which must exit with the code.
func (s *scenario) migrate(code int, args ...string) result {
	s.Helper()
	r := s.try("issuer-migrate", args...)
	if r.Code != code {
		s.Fatalf("issuer-migrate %s exited with %d, want %d", strings.Join(args, " "), r.Code, code)
	}
	return r
}

// run returns the standard output of a program, which must succeed. It logs the output only if it doesn't.
func (s *scenario) run(program string, args ...string) string {
	s.Helper()
	r := s.spawn(io.Discard, program, args...).wait()
	if r.Code != 0 {
		s.Fatalf("%s %s exited with %d:\n%s", program, strings.Join(args, " "), r.Code, r.Output())
	}
	return r.Stdout
}

func (s *scenario) kubectl(args ...string) string {
	s.Helper()
	return s.run("kubectl", args...)
}

func (s *scenario) kops(args ...string) string {
	s.Helper()
	s.step("$ kops %s", strings.Join(args, " "))
	return s.run("kops", args...)
}

// apply creates or updates Kubernetes objects.
func (s *scenario) apply(manifest string) {
	s.Helper()
	s.check(s.lab.Apply(s.Context(), manifest))
}

// on runs a shell script on a machine.
func (s *scenario) on(node, script string) string {
	s.Helper()
	output, err := s.lab.RunOn(s.Context(), node, script)
	s.check(err)
	return output
}

// file writes a file in a new folder, and returns its path.
func (s *scenario) file(name, content string) string {
	s.Helper()
	path := s.TempDir() + "/" + name
	s.check(os.WriteFile(path, []byte(content), 0o600))
	return path
}

// decode reads JSON, such as a result's Stdout.
func (s *scenario) decode(text string, into any) {
	s.Helper()
	if err := json.Unmarshal([]byte(text), into); err != nil {
		s.Fatalf("%v in:\n%s", err, text)
	}
}

// editCluster merges YAML into the Cluster's spec with plain kops, and applies it. It replaces no instance.
func (s *scenario) editCluster(spec string) {
	s.Helper()
	edited, err := lab.MergeSpec(s.run("kops", "get", "cluster", "-o", "yaml"), spec)
	s.check(err)
	s.kops("replace", "-f", s.file("cluster.yaml", edited))
	s.kops("update", "cluster", "--yes", "--create-kube-config=false")
}

// rollArgs are kops' arguments to roll one instance group.
func rollArgs(group string, more ...string) []string {
	return slices.Concat([]string{"rolling-update", "cluster", "--instance-group", group, "--yes"}, lab.RollArgs(), more)
}

// roll replaces an instance group with plain kops, if it needs that.
func (s *scenario) roll(group string) {
	s.Helper()
	s.kops(rollArgs(group)...)
}

// wantText fails unless the text has each of the parts, however its lines are wrapped.
func (s *scenario) wantText(text string, parts ...string) {
	s.Helper()
	text = strings.Join(strings.Fields(text), " ")
	for _, part := range parts {
		if !strings.Contains(text, part) {
			s.Errorf("the output lacks %q", part)
		}
	}
}

// wantIssuers fails unless every API server was started with exactly these issuers.
func (s *scenario) wantIssuers(issuers ...string) {
	s.Helper()
	servers := s.lab.Servers()
	if len(servers) == 0 {
		s.Fatal("no API server is running")
	}
	for _, server := range servers {
		if !slices.Equal(server.Issuers, issuers) {
			s.Fatalf("the API server on %s has the issuers %q, want %q", server.ID, server.Issuers, issuers)
		}
	}
}

// awaitMoreCalls lets each of the lab's own workloads make enough requests to meet every API server.
func (s *scenario) awaitMoreCalls() {
	s.Helper()
	before := s.lab.Counts()
	s.eventually(time.Minute, func() error {
		now := s.lab.Counts()
		for _, name := range s.lab.SteadyCallers() {
			if now[name].Accepted+now[name].Rejected < before[name].Accepted+before[name].Rejected+15 {
				return errors.New(name + " has stopped making requests")
			}
		}
		return nil
	})
}

// wantNoRejections fails if any workload has ever had a request rejected, or if they had fewer than atLeast accepted.
// It first waits for more requests, so a last step that broke a workload can't go unseen.
func (s *scenario) wantNoRejections(atLeast int) {
	s.Helper()
	s.awaitMoreCalls()
	if total := s.lab.Counts().Total(); total.Rejected > 0 || total.Accepted < atLeast {
		s.Fatalf("%d requests were rejected and %d accepted, want 0 and at least %d", total.Rejected, total.Accepted, atLeast)
	}
}
