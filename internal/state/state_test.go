package state

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"issuer-migrate/internal/testcluster"
)

// These share a real API server, and so run in order.
func TestWithAnAPIServer(t *testing.T) {
	switched := testcluster.Options{Issuers: []string{testcluster.New, testcluster.Old}}
	cluster := testcluster.Start(t, switched)
	ctx := t.Context()

	contender := func(identity string) *Lock {
		l := NewLock(cluster.Client, func(context.Context) (time.Time, error) { return time.Now(), nil }, func(line string) { t.Log(line) })
		l.identity, l.renew, l.duration, l.watch = identity, 200*time.Millisecond, 3*time.Second, 2*time.Second
		return l
	}
	take := func(ctx context.Context, t *testing.T, identity string) (context.Context, func()) {
		t.Helper()
		held, release, refusal, err := contender(identity).Acquire(ctx)
		if err != nil || len(refusal) > 0 {
			t.Fatalf("%s got no lock: %v %v", identity, refusal, err)
		}
		return held, release
	}
	refused := func(t *testing.T, holder string) {
		t.Helper()
		_, _, refusal, err := contender("second").Acquire(ctx)
		if err != nil || len(refusal) != 1 || !strings.Contains(refusal[0].Message, holder+" has held the lock since 20") {
			t.Fatalf("got %v, %v", refusal, err)
		}
	}

	wantHeld := func(t *testing.T, want bool) {
		t.Helper()
		if held, err := contender("observer").Held(ctx); err != nil || held != want {
			t.Errorf("held: %t, %v", held, err)
		}
	}

	t.Run("a second writer is refused until the first lets go", func(t *testing.T) {
		_, release := take(ctx, t, "first")
		refused(t, "first")
		wantHeld(t, true)
		release()
		wantHeld(t, false)
		_, release = take(ctx, t, "second")
		release()
	})

	t.Run("a lock is deleted only when it is free, and a record only as it was seen", func(t *testing.T) {
		_, release := take(ctx, t, "first")
		if err := contender("cleaner").Delete(ctx); err != nil {
			t.Fatal(err)
		}
		wantHeld(t, true)
		release()
		ours, theirs := &ConfigMap{Client: cluster.Client}, &ConfigMap{Client: cluster.Client}
		if err := errors.Join(theirs.Save(ctx, []byte("theirs")), contender("cleaner").Delete(ctx), contender("cleaner").Delete(ctx)); err != nil {
			t.Fatal(err)
		}
		if _, err := cluster.Client.CoordinationV1().Leases(namespace).Get(ctx, name, metav1.GetOptions{}); err == nil {
			t.Error("the lock is still there")
		}
		if err := ours.Delete(ctx); !errors.Is(err, ErrChanged) {
			t.Errorf("deleting an unseen record gives %v", err)
		}
		if err := errors.Join(theirs.Delete(ctx), theirs.Delete(ctx)); err != nil {
			t.Fatal(err)
		}
		if data, err := ours.Load(ctx); data != nil || err != nil {
			t.Errorf("the record is %q, %v", data, err)
		}
	})

	t.Run("a dead holder's lock lapses", func(t *testing.T) {
		alive, die := context.WithCancel(ctx)
		take(alive, t, "first")
		die()
		_, release := take(ctx, t, "second")
		release()
	})

	t.Run("a holder that loses the lock stops", func(t *testing.T) {
		held, release := take(ctx, t, "first")
		defer release()
		if err := cluster.Client.CoordinationV1().Leases(namespace).Delete(ctx, name, metav1.DeleteOptions{}); err != nil {
			t.Fatal(err)
		}
		<-held.Done()
		if err := context.Cause(held); !errors.Is(err, errLockLost) {
			t.Errorf("got %v", err)
		}
	})

	t.Run("the lock outlasts an outage of the API", func(t *testing.T) {
		held, release := take(ctx, t, "first")
		defer release()
		cluster.Servers[0].Stop()
		time.Sleep(contender("").duration)
		cluster.Servers[0].Restart(t, switched)
		refused(t, "first")
		if held.Err() != nil {
			t.Error(context.Cause(held))
		}
	})

	t.Run("a record that someone else has changed is not overwritten", func(t *testing.T) {
		ours, theirs := &ConfigMap{Client: cluster.Client}, &ConfigMap{Client: cluster.Client}
		if data, err := ours.Load(ctx); data != nil || err != nil {
			t.Fatalf("got %q, %v", data, err)
		}
		if err := theirs.Save(ctx, []byte("theirs")); err != nil {
			t.Fatal(err)
		}
		err := ours.Save(ctx, []byte("ours"))
		if data, _ := theirs.Load(ctx); !errors.Is(err, ErrChanged) || string(data) != "theirs" {
			t.Errorf("got %v, and the record is %q", err, data)
		}
	})
}
