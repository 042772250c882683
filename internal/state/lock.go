package state

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/user"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/utils/ptr"

	"issuer-migrate/internal/check"
	"issuer-migrate/internal/sleep"
	"issuer-migrate/pkg/issuer"
)

// Lock lets one run write at a time. It is a Lease, but not client-go's leader
// election: a holder that can't reach the API keeps the lock, since nobody else
// can reach it either. That is how it outlasts the replacement of a single
// control plane. In turn a contender never trusts the time stamp alone: it
// watches whether the lease is being renewed.
type Lock struct {
	leases   coordinationclient.LeaseInterface
	now      func(context.Context) (time.Time, error)
	say      func(string)
	identity string
	// renew is the holder's period, and duration the age at which a lease lapses.
	// watch is how long even a lapsed one must stay untouched.
	renew, duration, watch time.Duration
}

var errLockLost = errors.New("lost the lock")

// NewLock returns the lock of a cluster, whose clock is now.
func NewLock(client kubernetes.Interface, now func(context.Context) (time.Time, error), say func(string)) *Lock {
	who := "someone"
	if u, err := user.Current(); err == nil {
		who = u.Username
	}
	host, _ := os.Hostname()
	return &Lock{
		leases: client.CoordinationV1().Leases(namespace), now: now, say: say,
		identity: fmt.Sprintf("%s@%s (pid %d, %s)", who, host, os.Getpid(), strings.ToLower(rand.Text()[:6])),
		renew:    2 * time.Second, duration: 20 * time.Second, watch: 10 * time.Second,
	}
}

// Held reports whether some run is renewing the lock.
func (l *Lock) Held(ctx context.Context) (bool, error) {
	now, err := l.now(ctx)
	if err != nil {
		return false, err
	}
	current, err := l.leases.Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return false, nil
	}
	return err == nil && holder(current) != "" && !expired(current, now), err
}

// Acquire takes the lock, or returns a check that says who has it. The context ends if the lock is lost.
func (l *Lock) Acquire(ctx context.Context) (context.Context, func(), issuer.Checks, error) {
	var first *coordinationv1.Lease
	var since time.Time
	for {
		now, err := l.now(ctx)
		if err != nil {
			return nil, nil, nil, err
		}
		current, err := l.leases.Get(ctx, name, metav1.GetOptions{})
		switch {
		case apierrors.IsNotFound(err):
			_, err = l.leases.Create(ctx, &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: l.claim(now)}, metav1.CreateOptions{})
		case err != nil:
			return nil, nil, nil, err
		case first != nil && current.ResourceVersion != first.ResourceVersion && holder(current) != "" && holder(current) != l.identity:
			return nil, nil, l.refusal(current, now), nil
		case holder(current) == "" || holder(current) == l.identity || first != nil && l.lapsed(current, now, time.Since(since)):
			current.Spec = l.claim(now)
			_, err = l.leases.Update(ctx, current, metav1.UpdateOptions{})
		default:
			if first == nil {
				first, since = current, time.Now()
				l.say(fmt.Sprintf("%s has the lock; seeing whether it is still running", holder(current)))
			}
			if err := sleep.For(ctx, l.renew/4); err != nil {
				return nil, nil, nil, err
			}
			continue
		}
		if apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) {
			continue
		}
		if err != nil {
			return nil, nil, nil, err
		}
		held, release := l.hold(ctx, now)
		return held, release, nil, nil
	}
}

func holder(l *coordinationv1.Lease) string {
	return ptr.Deref(l.Spec.HolderIdentity, "")
}

func (l *Lock) claim(now time.Time) coordinationv1.LeaseSpec {
	stamp := metav1.NewMicroTime(now)
	return coordinationv1.LeaseSpec{
		HolderIdentity: &l.identity, AcquireTime: &stamp, RenewTime: &stamp,
		LeaseDurationSeconds: new(int32(l.duration.Seconds())),
	}
}

// lapsed reports whether a lease that has been untouched for watched may be taken.
func (l *Lock) lapsed(current *coordinationv1.Lease, now time.Time, watched time.Duration) bool {
	return watched >= l.watch && (expired(current, now) || watched >= min(durationOf(current), l.duration))
}

func expired(l *coordinationv1.Lease, now time.Time) bool {
	return l.Spec.RenewTime == nil || now.Sub(l.Spec.RenewTime.Time) > durationOf(l)
}

func durationOf(l *coordinationv1.Lease) time.Duration {
	return time.Duration(ptr.Deref(l.Spec.LeaseDurationSeconds, 0)) * time.Second
}

func (l *Lock) refusal(current *coordinationv1.Lease, now time.Time) issuer.Checks {
	since := ptr.Deref(current.Spec.AcquireTime, metav1.MicroTime{}).UTC().Format(time.RFC3339)
	held := issuer.Found(check.LockHeld, issuer.Waiting, "%s has held the lock since %s, and is still running", holder(current), since).
		WithRemedy("Let it finish, or stay for it with --wait. If it is killed, its lock lapses within %s.", l.duration)
	held.Until = now.Add(l.duration)
	return issuer.Checks{held}
}

// hold renews the lease until release is called. The context ends if someone else takes it.
func (l *Lock) hold(ctx context.Context, acquired time.Time) (context.Context, func()) {
	held, lose := context.WithCancelCause(ctx)
	renewing, stop := context.WithCancel(held)
	done := make(chan struct{})
	start := time.Now()
	go func() {
		defer close(done)
		for sleep.For(renewing, l.renew) == nil {
			err := l.change(renewing, func(spec *coordinationv1.LeaseSpec) {
				spec.RenewTime = new(metav1.NewMicroTime(acquired.Add(time.Since(start))))
			})
			if errors.Is(err, errLockLost) {
				lose(err)
			}
		}
	}()
	return held, func() {
		stop()
		<-done
		// If this fails, the lease lapses.
		_ = l.change(context.WithoutCancel(ctx), func(spec *coordinationv1.LeaseSpec) { spec.HolderIdentity = nil })
		lose(context.Canceled)
	}
}

// change edits the lease if it is still ours.
func (l *Lock) change(ctx context.Context, edit func(*coordinationv1.LeaseSpec)) error {
	ctx, cancel := context.WithTimeout(ctx, 2*l.renew)
	defer cancel()
	current, err := l.leases.Get(ctx, name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return fmt.Errorf("%w: the Lease %s/%s was deleted. Nothing more was started; run the same command again", errLockLost, namespace, name)
	case err != nil:
		return err
	case holder(current) != l.identity:
		return fmt.Errorf("%w to %q. Nothing more was started; run the same command again once that run has ended", errLockLost, holder(current))
	}
	edit(&current.Spec)
	_, err = l.leases.Update(ctx, current, metav1.UpdateOptions{})
	return err
}
