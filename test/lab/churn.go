package lab

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
)

// AutoscaledGroup is the production shape's instance group whose workers come and go.
const AutoscaledGroup = "autoscaled"

const (
	autoscaledMax = 2
	churnInterval = 30 * time.Second
)

// churn is the state of the lab's autoscaler.
type churn struct {
	running atomic.Bool
	stop    context.CancelFunc
	done    chan struct{}
}

// startChurn lets a worker join or leave every half minute. The oldest one leaves, so each stays for a minute and a half.
func (l *Lab) startChurn(context.Context) error {
	if !l.options.Production {
		return nil
	}
	ctx, stop := context.WithCancel(l.ctx)
	l.churn.stop, l.churn.done = stop, make(chan struct{})
	l.churn.running.Store(true)
	go func() {
		defer close(l.churn.done)
		for next := time.Now(); sleep(ctx, time.Until(next)); {
			next = time.Now().Add(churnInterval)
			l.fail(l.scale(l.ctx))
		}
	}()
	return nil
}

// StopChurn leaves the workers as they are, once the one that is joining or leaving has done so.
func (l *Lab) StopChurn() {
	if l.churn.running.Load() {
		l.churn.stop()
		<-l.churn.done
		l.churn.running.Store(false)
	}
}

func (l *Lab) isChurning(m *machine) bool {
	return m.Group == AutoscaledGroup && l.churn.running.Load()
}

// scale adds a worker to the autoscaled group, or removes one if that is full.
func (l *Lab) scale(ctx context.Context) error {
	client := autoscaling.NewFromConfig(l.moto)
	workers := slices.DeleteFunc(l.Workers(), func(i Instance) bool { return i.Group != AutoscaledGroup })
	var err error
	if len(workers) < autoscaledMax {
		_, err = client.SetDesiredCapacity(ctx, &autoscaling.SetDesiredCapacityInput{
			AutoScalingGroupName: aws.String(AutoscaledGroup + "." + ClusterName), DesiredCapacity: aws.Int32(int32(len(workers) + 1)),
		})
	} else {
		// As with a spot instance, it is drained if that can be done in time, and ends either way.
		_, drainErr := run(ctx, "", "kubectl", "drain", workers[0].ID, "--ignore-daemonsets", "--delete-emptydir-data", "--force", "--timeout=20s")
		if drainErr != nil {
			l.log.Printf("%s: not drained: %v", workers[0].ID, drainErr)
		}
		_, err = client.TerminateInstanceInAutoScalingGroup(ctx, &autoscaling.TerminateInstanceInAutoScalingGroupInput{
			InstanceId: &workers[0].ID, ShouldDecrementDesiredCapacity: aws.Bool(true),
		})
	}
	if err != nil {
		return err
	}
	return l.syncFleet(ctx)
}

// sleep reports whether the time passed before the context ended.
func sleep(ctx context.Context, duration time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-time.After(duration):
	}
	return ctx.Err() == nil
}
