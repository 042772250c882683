package kops

import (
	"context"
	"errors"
	"fmt"
	"slices"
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

// DeleteInstance drains and terminates the instance of one node. For a
// control-plane instance kops validates nothing, before or after; any other
// gets a surge instance first, if surge is set. It returns false if kops doesn't
// list the instance, as it doesn't those that are terminating already.
func (k *CLI) DeleteInstance(ctx context.Context, node string, surge bool) (bool, error) {
	args := append([]string{"delete", "instance", node, "--yes", fmt.Sprintf("--surge=%t", surge)}, k.rollArgsAmong(deleteFlags)...)
	_, err := k.run(ctx, call{args: args, lines: k.relay})
	if failed, ok := errors.AsType[*Error](err); ok && strings.Contains(failed.Output, "could not find instance") {
		return false, nil
	}
	return err == nil, err
}

// connectionFlags say how kops reaches the API. Each of its commands that goes there has them.
var connectionFlags = []string{"api-server", "use-kubeconfig"}

// deleteFlags are the flags of rolling-update that `delete instance` has too.
var deleteFlags = append([]string{
	"validation-timeout", "validate-count", "post-drain-delay", "fail-on-drain-error", "fail-on-validate-error",
}, connectionFlags...)

func (k *CLI) rollArgsAmong(flags []string) []string {
	return slices.DeleteFunc(slices.Clone(k.RollArgs), func(arg string) bool { return !slices.Contains(flags, flagName(arg)) })
}

// reservedFlags would take the choice of what is replaced, and when, out of our hands.
var reservedFlags = []string{"instance-group", "instance-group-roles", "force", "interactive", "yes", "name", "state", "cloudonly"}

// CheckRollArgs refuses arguments that aren't single --flag=value words, or that we set ourselves.
func CheckRollArgs(args []string) error {
	for _, arg := range args {
		if !strings.HasPrefix(arg, "--") || arg == "--" {
			return fmt.Errorf("--roll-arg %q is not a long flag: write each as --roll-arg=--flag=value", arg)
		}
		if slices.Contains(reservedFlags, flagName(arg)) {
			return fmt.Errorf("--roll-arg %s is refused: servers are chosen by their issuers, and drained and replaced one at a time", arg)
		}
	}
	return nil
}

func flagName(arg string) string {
	name, _, _ := strings.Cut(strings.TrimPrefix(arg, "--"), "=")
	return name
}

// relay passes on the lines of kops' log that are worth a line of progress.
func (k *CLI) relay(line string) {
	if k.Progress == nil {
		return
	}
	for _, step := range []string{"Detaching instance", "Draining the node", "Stopping instance", "Cluster validated"} {
		if strings.HasPrefix(line, step) {
			k.Progress("kops: " + strings.ToLower(step))
		}
	}
	if strings.HasPrefix(line, "Cluster did not") || strings.HasPrefix(line, "error when evicting") {
		k.Progress("kops: " + line)
	}
}
