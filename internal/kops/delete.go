package kops

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"
)

// How long a drain may take, unless --drain-timeout is among RollArgs. The first
// is kOps' default for a rolling update; `kops delete instance` has no limit.
const (
	drainTimeout       = 15 * time.Minute
	repairDrainTimeout = 5 * time.Minute
)

// DeleteInstance drains and terminates the instance of one node. For a
// control-plane instance kops validates nothing, before or after; any other
// gets a surge instance first, if surge is set. It returns false if kops doesn't
// list the instance, as it doesn't those that are terminating already.
func (k *CLI) DeleteInstance(ctx context.Context, node string, surge bool) (bool, error) {
	return k.deleteInstance(ctx, k.newDrain(node, drainTimeout), surge)
}

// DeleteInstanceToRepair is DeleteInstance for a cluster in which tokens are
// being rejected. The pods that suffer from that must not hold up the cure: an
// unready one can't be evicted while its budget lacks healthy pods, and none can
// finish terminating while the CNI gets 401s. Once only such pods are left, the
// instance is terminated under them. A ready pod keeps its budget's protection.
func (k *CLI) DeleteInstanceToRepair(ctx context.Context, node string) (bool, error) {
	d := k.newDrain(node, repairDrainTimeout)
	d.repair = true
	return k.deleteInstance(ctx, d, false)
}

func (k *CLI) newDrain(node string, timeout time.Duration) *drain {
	d := &drain{client: k.Client, node: node, timeout: timeout}
	if given, err := time.ParseDuration(k.rollValue("drain-timeout")); err == nil && given > 0 {
		d.timeout = given
	}
	if fail, err := strconv.ParseBool(k.rollValue("fail-on-drain-error")); err == nil {
		d.mayFail = !fail
	}
	return d
}

var (
	foundInstance = regexp.MustCompile(`^Instance (\S+) .*found for deletion$`)
	// kops refuses to drain an instance whose Node has no provider ID.
	instanceWithoutNode = regexp.MustCompile(`error finding node name for instance: (\S+)`)
)

func (k *CLI) deleteInstance(ctx context.Context, d *drain, surge bool) (bool, error) {
	id, err := k.drainAndTerminate(ctx, d, surge)
	if left, ok := errors.AsType[*leftBehind](err); ok && id != "" {
		k.say("terminating %s without waiting for %s", d.node, left)
		err = k.terminate(ctx, id)
	} else if match := instanceWithoutNode.FindStringSubmatch(outputOf(err)); match != nil && d.repair {
		k.say("terminating %s without a drain: the cloud controller has not initialised its Node", d.node)
		err = k.terminate(ctx, match[1])
	}
	if strings.Contains(outputOf(err), "could not find instance") {
		return false, nil
	}
	return err == nil, err
}

// drainAndTerminate runs `kops delete instance`, and stops it if its drain won't
// end. It returns the cloud's ID of the instance that kops picked.
func (k *CLI) drainAndTerminate(ctx context.Context, d *drain, surge bool) (id string, err error) {
	ctx, stop := context.WithCancelCause(ctx)
	var watcher sync.WaitGroup
	defer watcher.Wait()
	defer stop(nil)
	// Only the first eviction starts the clock: kops may spend minutes on a surge or a load balancer before it.
	watch := sync.OnceFunc(func() { watcher.Go(func() { stop(d.watch(ctx)) }) })

	args := append([]string{"delete", "instance", d.node, "--yes", fmt.Sprintf("--surge=%t", surge)}, k.rollArgsAmong(deleteFlags)...)
	_, err = k.run(ctx, call{args: args, lines: k.relay, outputLines: func(line string) {
		if match := foundInstance.FindStringSubmatch(line); match != nil {
			id = match[1]
		} else if strings.HasPrefix(line, "evicting pod ") {
			watch()
		}
	}})
	return id, err
}

// terminate has kops terminate an instance with no drain.
func (k *CLI) terminate(ctx context.Context, id string) error {
	_, err := k.bounded(ctx, call{args: []string{"delete", "instance", id, "--yes", "--surge=false", "--cloudonly"}, lines: k.relay})
	return err
}

// outputOf returns what a failed kops command printed, and "" for any other error.
func outputOf(err error) string {
	if failed, ok := errors.AsType[*Error](err); ok {
		return failed.Output
	}
	return ""
}
