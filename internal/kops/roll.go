package kops

import (
	"context"
	"fmt"
	"strings"
)

// RollGroupArgs are the arguments that roll one instance group.
func (k *CLI) RollGroupArgs(group string) []string {
	return append([]string{"rolling-update", "cluster", "--instance-group", group, "--yes"}, k.RollArgs...)
}

// RollServersArgs are the arguments that roll every group that runs an API server, one after the other.
func (k *CLI) RollServersArgs() []string {
	return append([]string{"rolling-update", "cluster", "--instance-group-roles", "control-plane,apiserver", "--yes"}, k.RollArgs...)
}

// RollGroup runs a rolling update of one group, with kOps' validation. It
// returns false if kops found no instance to replace, which it exits 0 for.
func (k *CLI) RollGroup(ctx context.Context, group string) (bool, error) {
	terminated := false
	_, err := k.run(ctx, call{args: k.RollGroupArgs(group), lines: func(line string) {
		terminated = terminated || strings.HasPrefix(line, "Stopping instance")
		k.relay(line)
	}})
	return terminated, err
}

// relay passes on the lines of kops' log that are worth a line of progress.
func (k *CLI) relay(line string) {
	for _, step := range []string{"Detaching instance", "Draining the node", "Stopping instance", "Cluster validated"} {
		if strings.HasPrefix(line, step) {
			k.say("kops: %s", strings.ToLower(step))
		}
	}
	if strings.HasPrefix(line, "Cluster did not") || strings.HasPrefix(line, "error when evicting") {
		k.say("kops: %s", line)
	}
}

func (k *CLI) say(format string, args ...any) {
	if k.Progress != nil {
		k.Progress(fmt.Sprintf(format, args...))
	}
}
