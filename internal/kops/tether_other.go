//go:build !linux

package kops

import "os/exec"

// runTethered runs a child that dies with this process, even on SIGKILL. Only
// Linux has a signal for that.
func runTethered(cmd *exec.Cmd) error {
	return runWatched(cmd)
}
