package lab

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"
)

// loadBalancer is the network load balancer that kOps puts before the API. moto keeps its list of targets.
type loadBalancer struct {
	group string // the ARN of the API's target group
	// detection is how long the health checks take to find that a target is dead.
	detection time.Duration

	mu      sync.Mutex
	targets []*target
}

// target is a machine that gets connections.
type target struct {
	*machine
	// routed ends when the machine gets no more connections, and takes the open ones with it.
	routed context.Context
	remove context.CancelFunc
}

func direct(m *machine) *target { return &target{machine: m, routed: m.alive} }

// findLoadBalancer reads the target group that kops has made.
func (l *Lab) findLoadBalancer(ctx context.Context) error {
	described, err := elb.NewFromConfig(l.moto).DescribeTargetGroups(ctx, &elb.DescribeTargetGroupsInput{})
	if err != nil {
		return err
	}
	for _, group := range described.TargetGroups {
		if aws.ToInt32(group.Port) == 443 {
			l.nlb.group = *group.TargetGroupArn
			l.nlb.detection = time.Duration(*group.HealthCheckIntervalSeconds**group.UnhealthyThresholdCount) * time.Second
			return nil
		}
	}
	return errors.New("kops has made no target group for the API")
}

// syncTargets follows the target group. A machine that was deregistered loses its connections, as kOps asks of the
// group. One that was terminated first goes on getting new ones until its health checks have failed.
func (l *Lab) syncTargets(ctx context.Context) error {
	if l.options.DNS {
		return nil
	}
	described, err := elb.NewFromConfig(l.moto).DescribeTargetHealth(ctx, &elb.DescribeTargetHealthInput{TargetGroupArn: &l.nlb.group})
	if err != nil {
		return err
	}
	l.nlb.mu.Lock()
	defer l.nlb.mu.Unlock()
	l.nlb.targets = slices.DeleteFunc(l.nlb.targets, func(t *target) bool { return t.routed.Err() != nil })
	for _, m := range l.running() {
		registered := slices.ContainsFunc(described.TargetHealthDescriptions, func(d elbtypes.TargetHealthDescription) bool {
			return *d.Target.Id == m.ID
		})
		switch i := slices.IndexFunc(l.nlb.targets, func(t *target) bool { return t.machine == m }); {
		case registered && i < 0:
			t := &target{machine: m}
			t.routed, t.remove = context.WithCancel(l.ctx)
			context.AfterFunc(m.alive, func() { time.AfterFunc(l.nlb.detection, t.remove) })
			l.nlb.targets = append(l.nlb.targets, t)
		case !registered && i >= 0:
			l.nlb.targets[i].remove()
			l.log.Printf("%s: taken out of the load balancer", m.ID)
		}
	}
	return nil
}

// inService lists the targets that have passed their health checks, and have not yet failed them.
func (b *loadBalancer) inService() []*target {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(b.targets), func(t *target) bool { return t.routed.Err() != nil || !t.serving.Load() })
}

func (b *loadBalancer) pick() *target {
	targets := b.inService()
	if len(targets) == 0 {
		return nil
	}
	return targets[rand.IntN(len(targets))]
}

// checkAlive fails while connections can still go to a dead machine.
func (b *loadBalancer) checkAlive() error {
	for _, t := range b.inService() {
		if t.alive.Err() != nil {
			return fmt.Errorf("the load balancer has yet to find that %s is dead", t.ID)
		}
	}
	return nil
}

// InLoadBalancer reports whether an instance gets new connections from the load balancer.
func (l *Lab) InLoadBalancer(id string) bool {
	return slices.ContainsFunc(l.nlb.inService(), func(t *target) bool { return t.ID == id })
}
