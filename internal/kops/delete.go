package kops

import (
	"context"
	"errors"
	"fmt"
	"slices"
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

// deregistrationDelay is how long the load balancer that kOps makes takes to let go of a server.
const deregistrationDelay = 30 * time.Second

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

func (k *CLI) deleteInstance(ctx context.Context, d *drain, surge bool) (bool, error) {
	listing, err := k.Instances(ctx)
	if err != nil {
		return false, err
	}
	if listing.APIError != "" {
		return false, &Error{Command: k.Command("get", "instances"), Output: listing.APIError, Err: errors.New("it can't reach the API")}
	}
	in, listed := listing.find(d.node)
	switch {
	case !listed:
		return false, nil
	case in.Node == "" && d.repair: // kops refuses to drain it
		k.say("terminating %s without a drain: the cloud controller has not initialised its Node", d.node)
		err = k.terminate(ctx, in.ID)
	default:
		err = k.drainAndTerminate(ctx, d, listing, in, surge)
	}
	if left, ok := errors.AsType[*leftBehind](err); ok {
		k.say("terminating %s without waiting for %s", d.node, left)
		err = k.terminate(ctx, in.ID)
	}
	if strings.Contains(outputOf(err), "could not find instance") {
		return false, nil
	}
	return err == nil, withValidation(err)
}

// drainAndTerminate picks the command. `kops delete instance` leaves an API server
// in the load balancer, which goes on sending it connections until its health checks
// fail. So a control-plane group, which kOps limits to one instance, gets a rolling
// update, which takes it out first. An APIServer group's instance is detached by a
// surge, and AWS then takes it out.
func (k *CLI) drainAndTerminate(ctx context.Context, d *drain, listing Listing, in Instance, surge bool) error {
	group, controlPlane := strings.CutSuffix(in.CloudGroup, ".masters."+k.Name)
	shared := slices.ContainsFunc(listing.Instances, func(other Instance) bool { return other.CloudGroup == in.CloudGroup && other.ID != in.ID })
	flags := k.rollArgsAmong(deleteFlags)
	if controlPlane && !shared && in.Node != "" {
		// The first validation can't be turned off, only cut short. The drain's time-out is ours.
		roll := slices.Concat([]string{"rolling-update", "cluster", "--instance-group", group, "--yes"}, flags, []string{
			fmt.Sprintf("--force=%t", in.Status == upToDate), "--control-plane-interval=0s", "--drain-timeout=0s",
			"--fail-on-validate-error=false", "--validation-timeout=1ns", "--validate-count=0",
		})
		terminated := false
		err := k.runDrain(ctx, d, roll, func(line string) {
			terminated = terminated || strings.HasPrefix(line, stopping)
			if !strings.HasPrefix(line, "Cluster ") {
				k.relay(line)
			}
		})
		// With drainAndTerminate: false, it exits 0 having done nothing.
		if err != nil || terminated {
			return err
		}
	}
	deletion := []string{"delete", "instance", in.ID, "--yes"}
	if d.repair && strings.HasSuffix(in.CloudGroup, ".apiservers."+k.Name) {
		// With no validation, kops doesn't wait for the surge instance. So nothing else gives the load balancer time.
		detach := slices.Concat(deletion, []string{"--surge=true", "--post-drain-delay=" + deregistrationDelay.String()}, flags, []string{"--validate-count=0"})
		if err := k.runDrain(ctx, d, detach, k.relay); !strings.Contains(outputOf(err), "failed to detach instance") {
			return err
		}
		k.say("kops could not detach %s, so it stays in the load balancer until it is terminated", d.node)
	}
	return k.runDrain(ctx, d, slices.Concat(deletion, []string{fmt.Sprintf("--surge=%t", surge)}, flags), k.relay)
}

// runDrain runs a kops command that drains the node, and stops it if the drain won't end.
func (k *CLI) runDrain(ctx context.Context, d *drain, args []string, lines func(string)) error {
	ctx, stop := context.WithCancelCause(ctx)
	var watcher sync.WaitGroup
	defer watcher.Wait()
	defer stop(nil)
	// Only the first eviction starts the clock: kops may spend minutes on a surge or a load balancer before it.
	watch := sync.OnceFunc(func() { watcher.Go(func() { stop(d.watch(ctx)) }) })
	_, err := k.run(ctx, call{args: args, lines: lines, outputLines: func(line string) {
		if strings.HasPrefix(line, "evicting pod ") {
			watch()
		}
	}})
	return err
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
