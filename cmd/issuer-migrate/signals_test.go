package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"issuer-migrate/internal/testcluster"
)

// slowKops stands for a kops command that takes long. It leaves files in $HOME:
// "started" with its process id, and "stopping" on SIGTERM. It ends once "go-on" exists.
const slowKops = `#!/bin/sh
cd "$HOME" || exit
trap ': >stopping' TERM
echo $$ >pid && mv pid started
until [ -e go-on ]; do sleep 0.05; done
exit 1
`

const patience = 2 * time.Minute

// process is one run of the binary, in a process group and a home folder of its own.
type process struct {
	*exec.Cmd
	t              *testing.T
	home           string
	stdout, stderr bytes.Buffer
}

func newProcess(t *testing.T, words ...string) *process {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	p := &process{Cmd: exec.CommandContext(ctx, words[0], words[1:]...), t: t, home: t.TempDir()}
	p.Dir, p.Stdout, p.Stderr = p.home, &p.stdout, &p.stderr
	p.Env = []string{"HOME=" + p.home, "PATH=" + os.Getenv("PATH"), "AWS_EC2_METADATA_DISABLED=true"}
	p.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	p.must(os.WriteFile(filepath.Join(p.home, "kops"), []byte(slowKops), 0o755))
	return p
}

func (p *process) must(err error) {
	p.t.Helper()
	if err != nil {
		p.t.Fatal(err)
	}
}

// awaitFile returns the content of a file that slowKops leaves.
func (p *process) awaitFile(name string) string {
	p.t.Helper()
	var data []byte
	if wait.PollUntilContextTimeout(p.t.Context(), 10*time.Millisecond, patience, true, func(context.Context) (bool, error) {
		var err error
		data, err = os.ReadFile(filepath.Join(p.home, name))
		return err == nil, nil
	}) != nil {
		p.t.Fatalf("kops left no file %q; the run ended with %v\n%s", name, p.Wait(), &p.stderr)
	}
	return strings.TrimSpace(string(data))
}

// startUntilKops starts the run, and returns the process id of kops once that runs.
func (p *process) startUntilKops() int {
	p.t.Helper()
	p.must(p.Start())
	pid, err := strconv.Atoi(p.awaitFile("started"))
	p.must(err)
	return pid
}

func (p *process) letKopsEnd() {
	p.must(os.WriteFile(filepath.Join(p.home, "go-on"), nil, 0o644))
}

// expect waits for the end. state is as in "exit status 1" or "signal: terminated".
func (p *process) expect(state, message string) {
	p.t.Helper()
	_ = p.Wait() // ProcessState tells
	if got := p.ProcessState.String(); got != state || !strings.Contains(p.stderr.String(), message) {
		p.t.Errorf("ended with %s, want %s and %q in:\n%s", got, state, message, &p.stderr)
	}
}

func (p *process) closedPipe() *os.File {
	reader, writer, err := os.Pipe()
	p.must(err)
	p.must(reader.Close())
	p.t.Cleanup(func() { p.must(writer.Close()) })
	return writer
}

func TestSignals(t *testing.T) {
	binary := filepath.Join(t.TempDir(), "issuer-migrate")
	if out, err := exec.CommandContext(t.Context(), "go", "build", "-o", binary, ".").CombinedOutput(); err != nil {
		t.Fatalf("go build: %v\n%s", err, out)
	}
	// If the tests themselves run under nohup, this keeps the binary from inheriting it.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP)
	defer signal.Reset(syscall.SIGHUP)

	kubeconfig := testcluster.Start(t).Kubeconfig(t)
	status := []string{binary, "status", "--kubeconfig", kubeconfig, "--kops", "./kops"}
	tokens := []string{binary, "tokens", "--kubeconfig", kubeconfig, "--node-probe=false", "-o", "json"}
	const interrupted = "interrupted; the same command carries on"

	for _, sig := range []syscall.Signal{syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP} {
		t.Run(sig.String()+" stops kops and ends the run in order", func(t *testing.T) {
			p := newProcess(t, status...)
			kops := p.startUntilKops()
			p.must(p.Process.Signal(sig))
			p.awaitFile("stopping")
			p.letKopsEnd()
			p.expect("exit status 1", interrupted)
			if err := syscall.Kill(kops, 0); !errors.Is(err, syscall.ESRCH) {
				t.Errorf("kops outlived the run: %v", err)
			}
		})
		t.Run("a hangup after "+sig.String()+" does not cut the clean-up short", func(t *testing.T) {
			p := newProcess(t, status...)
			p.startUntilKops()
			p.must(p.Process.Signal(sig))
			p.awaitFile("stopping")
			p.must(p.Process.Signal(syscall.SIGHUP))
			p.letKopsEnd()
			p.expect("exit status 1", interrupted)
		})
	}

	t.Run("a lost terminal, which hangs up on kops too, ends the run in order", func(t *testing.T) {
		p := newProcess(t, status...)
		p.startUntilKops()
		p.must(syscall.Kill(-p.Process.Pid, syscall.SIGHUP))
		p.expect("exit status 1", interrupted)
	})

	t.Run("under nohup a lost terminal ends neither the run nor kops", func(t *testing.T) {
		p := newProcess(t, append([]string{"nohup"}, status...)...)
		kops := p.startUntilKops()
		p.must(syscall.Kill(-p.Process.Pid, syscall.SIGHUP))
		// Only a kops that is still running can answer a SIGTERM.
		p.must(syscall.Kill(kops, syscall.SIGTERM))
		p.awaitFile("stopping")
		p.letKopsEnd()
		p.expect("exit status 0", "")
	})

	t.Run("a second SIGTERM does not wait for the clean-up", func(t *testing.T) {
		p := newProcess(t, status...)
		p.startUntilKops()
		p.must(p.Process.Signal(syscall.SIGTERM))
		p.awaitFile("stopping")
		p.must(p.Process.Signal(syscall.SIGTERM))
		p.expect("signal: terminated", "")
	})

	t.Run("a hangup ends the wait for stdin", func(t *testing.T) {
		p := newProcess(t, binary, "plan", "-f", "-", "--to", "https://issuer.example.com")
		stdin, err := p.StdinPipe()
		p.must(err)
		p.must(p.Start())
		// This is more than a pipe holds, so the write returns only once the binary reads.
		_, err = stdin.Write(bytes.Repeat([]byte("\n"), 2<<20))
		p.must(err)
		p.must(p.Process.Signal(syscall.SIGHUP))
		p.expect("exit status 1", interrupted)
	})

	t.Run("a closed stderr stops nothing", func(t *testing.T) {
		control := newProcess(t, tokens...)
		if _ = control.Run(); !strings.HasPrefix(control.stderr.String(), "[") {
			t.Fatalf("the command prints no progress, so it can't show this:\n%s", &control.stderr)
		}
		p := newProcess(t, tokens...)
		p.Stderr = p.closedPipe()
		p.must(p.Start())
		if p.expect(control.ProcessState.String(), ""); !json.Valid(p.stdout.Bytes()) {
			t.Errorf("the report is not whole:\n%s", &p.stdout)
		}
	})

	t.Run("a closed stdout is an error at the end", func(t *testing.T) {
		p := newProcess(t, tokens...)
		p.Stdout = p.closedPipe()
		p.must(p.Start())
		p.expect("exit status 1", "the command has run, but its report could not be written")
	})
}
