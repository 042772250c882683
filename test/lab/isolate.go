package lab

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"os/user"
	"strconv"
	"strings"
	"syscall"
)

const (
	logsVariable = "LAB_LOGS"
	keepVariable = "LAB_KEEP"

	// lifeline is a pipe from the process that called Isolate. The lab ends when that does.
	lifeline = 3
	// idCount is how many user and group ids pods can use besides root.
	idCount = 65535
)

// The first shell waits for its ids to be mapped; only a program started after that has capabilities.
// The second stays as process 1, to reap orphans.
const initScript = `read -r _ <&3 && exec "$0" sh -c 'mount -t proc proc /proc && "$@"; exit $?' lab "$@"`

// Isolated reports whether this process was started by Isolate.
func Isolated() bool { return os.Getenv(logsVariable) != "" }

// Isolate runs this program again with the given arguments, in new user, mount, PID and network namespaces
// with no route out. The logs are kept if it fails, in a folder that the error names, or if LAB_KEEP is set.
func Isolate(args []string, stdin io.Reader, stdout, stderr io.Writer) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	busybox, err := findTool("busybox")
	if err != nil {
		return err
	}
	logs, err := os.MkdirTemp("", "issuer-migrate-lab-")
	if err != nil {
		return err
	}
	cmd := exec.Command(busybox, append([]string{"sh", "-c", initScript, busybox, self}, args...)...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = stdin, stdout, stderr
	cmd.Env = append(os.Environ(), logsVariable+"="+logs)
	if err := runInNamespaces(cmd); err != nil {
		return fmt.Errorf("%w\nThe lab's logs are in %s", err, logs)
	}
	if os.Getenv(keepVariable) != "" {
		_, err := fmt.Fprintln(stderr, "The lab's logs are in", logs)
		return err
	}
	return os.RemoveAll(logs)
}

func runInNamespaces(cmd *exec.Cmd) error {
	inner, outer, err := os.Pipe()
	if err != nil {
		return err
	}
	defer func() { _, _ = inner.Close(), outer.Close() }()
	cmd.ExtraFiles = []*os.File{inner}
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWUSER | machineNamespaces}
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("the lab needs user namespaces: %w", err)
	}
	if err := errors.Join(mapIDs(cmd.Process.Pid, "uid", os.Getuid()), mapIDs(cmd.Process.Pid, "gid", os.Getgid())); err != nil {
		_, _ = cmd.Process.Kill(), cmd.Wait()
		return err
	}
	if _, err := fmt.Fprintln(outer); err != nil {
		return err
	}
	return cmd.Wait()
}

// mapIDs makes the caller root in the namespace, and gives pods a range of other ids. kind is "uid" or "gid".
func mapIDs(pid int, kind string, own int) error {
	if os.Getuid() == 0 {
		mapping := fmt.Sprintf("0 %d 1\n1 100000 %d\n", own, idCount)
		return os.WriteFile(fmt.Sprintf("/proc/%d/%s_map", pid, kind), []byte(mapping), 0)
	}
	first, err := subordinateIDs("/etc/sub" + kind)
	if err != nil {
		return err
	}
	helper := "new" + kind + "map"
	output, err := exec.Command(helper, strconv.Itoa(pid), "0", strconv.Itoa(own), "1", "1", first, strconv.Itoa(idCount)).CombinedOutput()
	if err != nil {
		return fmt.Errorf("without root the lab needs %s, from the package uidmap: %w %s", helper, err, output)
	}
	return nil
}

func subordinateIDs(path string) (first string, err error) {
	me, err := user.Current()
	if err != nil {
		return "", err
	}
	data, _ := os.ReadFile(path) // a missing file grants nothing
	for line := range strings.Lines(string(data)) {
		fields := strings.Split(strings.TrimSpace(line), ":")
		if len(fields) != 3 || (fields[0] != me.Username && fields[0] != me.Uid) {
			continue
		}
		if count, err := strconv.Atoi(fields[2]); err == nil && count >= idCount {
			return fields[1], nil
		}
	}
	return "", fmt.Errorf("the lab needs a range of %d ids for %s in %s: see `usermod --add-subuids --add-subgids`", idCount, me.Username, path)
}

// checkIsolation makes sure that Start can't touch the host, and ties this process to the one that called Isolate.
func checkIsolation() (logs string, err error) {
	interfaces, err := net.Interfaces()
	if err != nil {
		return "", err
	}
	connected := false
	for _, i := range interfaces {
		connected = connected || i.Flags&net.FlagUp != 0
	}
	if !Isolated() || os.Getppid() != 1 || connected {
		return "", errors.New("a lab can only be started once, in a process that lab.Isolate started")
	}
	syscall.CloseOnExec(lifeline)
	go func() {
		_, _ = io.Copy(io.Discard, os.NewFile(lifeline, "lifeline"))
		os.Exit(1)
	}()
	return os.Getenv(logsVariable), nil
}
