package kops

import (
	"context"
	"fmt"
	"strings"
)

// TaintKey marks a Node that a rolling update has begun on. It outlasts `kubectl
// uncordon`. Such a server may be out of the load balancer, and nothing puts it back.
const TaintKey = "kops.k8s.io/scheduled-for-update"

// stopping starts the line that kops logs as it terminates an instance.
const stopping = "Stopping instance"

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
		terminated = terminated || strings.HasPrefix(line, stopping)
		k.relay(line)
	}})
	return terminated, withValidation(err)
}

// relay passes on the lines of kops' log that are worth a line of progress.
func (k *CLI) relay(line string) {
	for _, step := range []string{"Detaching instance", "Draining the node", "Deregistering instance", stopping, "Cluster validated"} {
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
