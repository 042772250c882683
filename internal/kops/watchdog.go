package kops

import (
	"fmt"
	"io"
	"os/exec"
	"strconv"
	"syscall"
)

// runWatched runs a child beside a shell that reads from a pipe of ours. If the
// pipe closes without a line, this process has died, and the shell kills the child.
func runWatched(cmd *exec.Cmd) error {
	if err := cmd.Start(); err != nil {
		return err
	}
	watchdog := exec.Command("/bin/sh", "-c", `read -r _ || kill -9 "$1"`, "watchdog", strconv.Itoa(cmd.Process.Pid))
	watchdog.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // out of the reach of Ctrl-C
	pipe, err := watchdog.StdinPipe()
	if err == nil {
		err = watchdog.Start()
	}
	if err != nil {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		return fmt.Errorf("starting the watchdog: %w", err)
	}
	err = cmd.Wait()
	_, _ = io.WriteString(pipe, "done\n")
	_ = watchdog.Wait()
	return err
}
