// Package kops drives the user's own kops binary. Instances are only ever
// replaced by it, and kOps' state is only ever written by it.
package kops

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"time"

	"k8s.io/client-go/kubernetes"

	"issuer-migrate/internal/shell"
)

// CLI runs kops for one cluster.
type CLI struct {
	// Path is the binary; a bare name is looked up on PATH.
	Path string
	// Name is the cluster's name.
	Name string
	// State is the state store. If it is empty, kops goes by its own settings.
	State string
	// Kubeconfig is passed on as KUBECONFIG, if set.
	Kubeconfig string
	// RollArgs are further flags for `kops rolling-update cluster`.
	RollArgs []string
	// UpdateArgs are further flags for `kops update cluster`.
	UpdateArgs []string
	// Client watches the drain of an instance that is deleted.
	Client kubernetes.Interface
	// Progress gets what kops says while it replaces an instance.
	Progress func(string)
}

// readTimeout bounds every kops command but a replacement, which has time-outs of its own.
const readTimeout = 20 * time.Minute

// Error is a failed kops command.
type Error struct {
	// Command can be pasted into a shell.
	Command string
	// Output is the end of what it printed.
	Output string
	Err    error
}

func (e *Error) Error() string {
	return fmt.Sprintf("kops failed (%v):\n  $ %s\n  %s", e.Err, e.Command, strings.ReplaceAll(e.Output, "\n", "\n  "))
}

func (e *Error) Unwrap() error { return e.Err }

// ErrNotInstalled is returned when there is no kops binary to run.
var ErrNotInstalled = errors.New("kops was not found")

// Command returns a kops command line for this cluster, to paste.
func (k *CLI) Command(args ...string) string {
	return shell.Join(append([]string{k.Path}, k.scoped(args)...)...)
}

func (k *CLI) scoped(args []string) []string {
	args = append(args[:len(args):len(args)], "--name", k.Name)
	if k.State != "" {
		args = append(args, "--state", k.State)
	}
	return args
}

// call is one run of kops.
type call struct {
	args  []string
	stdin []byte
	env   []string
	// lines gets each line of its log as it comes, and outputLines each of its standard output.
	lines, outputLines func(string)
	// timeout replaces readTimeout.
	timeout time.Duration
}

// read runs a command that is expected to end soon, and returns its standard output.
func (k *CLI) read(ctx context.Context, args ...string) ([]byte, error) {
	return k.bounded(ctx, call{args: args})
}

func (k *CLI) bounded(ctx context.Context, c call) ([]byte, error) {
	limit := cmp.Or(c.timeout, readTimeout)
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("kops %s gave no answer within %s", c.args[0], limit))
	defer cancel()
	return k.run(ctx, c)
}

func (k *CLI) run(ctx context.Context, c call) ([]byte, error) {
	path, err := exec.LookPath(k.Path)
	if err != nil {
		return nil, fmt.Errorf("%w as %q. Install the version that last updated the cluster, or name it with --kops", ErrNotInstalled, k.Path)
	}
	cmd := exec.CommandContext(ctx, path, k.scoped(c.args)...)
	cmd.Env = os.Environ()
	if k.Kubeconfig != "" {
		cmd.Env = append(cmd.Env, "KUBECONFIG="+k.Kubeconfig)
	}
	cmd.Env = append(cmd.Env, c.env...)
	var stdout bytes.Buffer
	log := &tail{each: c.lines}
	cmd.Stdin, cmd.Stdout, cmd.Stderr = bytes.NewReader(c.stdin), &stdout, log
	if c.outputLines != nil {
		cmd.Stdout = io.MultiWriter(&stdout, &tail{each: c.outputLines})
	}
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = 5 * time.Second

	// The kernel ties the child to the thread that started it, not to the process.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := runTethered(cmd); err != nil {
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		return nil, &Error{Command: k.Command(c.args...), Output: log.String(), Err: err}
	}
	return stdout.Bytes(), nil
}

// tail keeps the last lines of a log, without anything that looks like a credential.
type tail struct {
	each    func(string)
	partial []byte
	lines   []string
}

const tailLines = 12

var (
	logPrefix = regexp.MustCompile(`^[IWEF]\d{4} [\d:.]+ +\d+ [^\]]+\] `)
	// Tokens, and the lines of a PEM block, are long runs of base64.
	credential = regexp.MustCompile(`eyJ[\w-]+\.[\w.-]+|[A-Za-z0-9+/=_]{60,}`)
)

func (t *tail) Write(p []byte) (int, error) {
	t.partial = append(t.partial, p...)
	for {
		line, rest, complete := bytes.Cut(t.partial, []byte("\n"))
		if !complete {
			return len(p), nil
		}
		t.add(string(line))
		t.partial = rest
	}
}

func (t *tail) add(line string) {
	line = strings.TrimSpace(credential.ReplaceAllString(logPrefix.ReplaceAllString(line, ""), "[redacted]"))
	if line == "" {
		return
	}
	t.lines = append(t.lines[max(0, len(t.lines)+1-tailLines):], line)
	if t.each != nil {
		t.each(line)
	}
}

func (t *tail) String() string {
	t.add(string(t.partial))
	t.partial = nil
	return strings.Join(t.lines, "\n")
}
