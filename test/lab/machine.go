package lab

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"syscall"
)

const machineNamespaces = syscall.CLONE_NEWNS | syscall.CLONE_NEWPID | syscall.CLONE_NEWNET |
	syscall.CLONE_NEWUTS | syscall.CLONE_NEWIPC

// machine is what runs for an instance: namespaces with containerd and kubelet.
type machine struct {
	Instance
	number  int
	pid     int // of its process 1; 0 if it didn't boot
	serving atomic.Bool
	alive   context.Context
	die     context.CancelFunc
}

// isServing reports whether the machine's API server has come up, and the machine is still there.
func (m *machine) isServing() bool { return m.serving.Load() && m.alive.Err() == nil }

func (m *machine) podCIDR() string {
	return fmt.Sprintf("100.%d.%d.0/24", 96+m.number/256, m.number%256)
}

func (l *Lab) diskOf(m *machine) string { return filepath.Join(l.work, m.ID) }

func (l *Lab) logsOf(m *machine) string {
	return filepath.Join(l.logs, fmt.Sprintf("%02d-%s-%s", m.number, m.Group, m.ID))
}

// busybox can't name a veth's peer, so that is veth0 until it has moved into the machine.
const plugScript = `
ip link add "$1" type veth
ip link set veth0 netns "$2"
ip link set "$1" master vpc
ip link set "$1" up
ip route add "$3" via "$4"
`

func (l *Lab) boot(ctx context.Context, m *machine) error {
	script, err := files.ReadFile("files/boot.sh")
	if err != nil {
		return err
	}
	if err := os.Mkdir(l.logsOf(m), 0o755); err != nil {
		return err
	}
	console, err := os.Create(filepath.Join(l.logsOf(m), "console.log"))
	if err != nil {
		return err
	}
	defer func() { _ = console.Close() }()

	// The end of process 1 takes the whole machine with it.
	cmd := exec.CommandContext(m.alive, l.tools["busybox"], "sh", "-c", string(script), "boot", l.diskOf(m), l.logsOf(m), m.ID, m.IP, gatewayIP)
	cmd.Env, cmd.Dir = []string{}, "/"
	cmd.Stdout, cmd.Stderr = console, console
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: machineNamespaces, Setsid: true}
	plugged, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	m.pid = cmd.Process.Pid
	go func() {
		if err := cmd.Wait(); m.alive.Err() == nil {
			l.fail(fmt.Errorf("machine %s stopped by itself, see %s: %w", m.ID, console.Name(), err))
		}
	}()
	if err := l.script(ctx, plugScript, "m"+strconv.Itoa(m.number), strconv.Itoa(m.pid), m.podCIDR(), m.IP); err != nil {
		return err
	}
	_, err = io.WriteString(plugged, "\n")
	return err
}

// Path returns the path under which a file of a running instance can be read and written.
func (l *Lab) Path(id, path string) (string, error) {
	pid, err := l.pidOf(id)
	return filepath.Join("/proc", pid, "root", path), err
}

// RunOn runs a busybox shell script on a running instance, and returns its output.
func (l *Lab) RunOn(ctx context.Context, id, script string) (string, error) {
	pid, err := l.pidOf(id)
	if err != nil {
		return "", err
	}
	busybox := l.tools["busybox"]
	return run(ctx, "", busybox, "nsenter", "-t", pid, "-m", "-p", "-n", "-u", "-i", "--", busybox, "sh", "-ec", script)
}

// RestartKubelet ends a machine's kubelet, which then starts again. That renews the tokens of its pods, which else takes 48 minutes.
func (l *Lab) RestartKubelet(ctx context.Context, id string) error {
	_, err := l.RunOn(ctx, id, `read -r pid </run/kubelet.pid; kill "$pid"`)
	return err
}

func (l *Lab) pidOf(id string) (string, error) {
	m := l.machine(id)
	if m == nil || m.pid == 0 || m.alive.Err() != nil {
		return "", fmt.Errorf("no instance %s is running", id)
	}
	return strconv.Itoa(m.pid), nil
}

// AuditLogs returns the paths of the audit logs of all API servers so far, rotated files and terminated servers too.
func (l *Lab) AuditLogs() ([]string, error) {
	return filepath.Glob(filepath.Join(l.logs, "*", "kube-apiserver-audit*.log"))
}
