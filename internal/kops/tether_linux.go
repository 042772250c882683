package kops

import (
	"os/exec"
	"syscall"
)

// runTethered runs a child that dies with this process, even on SIGKILL. A
// rolling update that outlived us would go on with nobody holding the lock.
func runTethered(cmd *exec.Cmd) error {
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd.Run()
}
