package rollout

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"issuer-migrate/internal/testcluster"
	"issuer-migrate/pkg/issuer"
)

// These run against a real API server, at the stage switch. They share it, and so run in order.
func TestWithAnAPIServer(t *testing.T) {
	switched := testcluster.Options{Issuers: []string{testcluster.New, testcluster.Old}}
	cluster := testcluster.Start(t, switched)
	ctx := t.Context()

	contender := func(identity string) *lease {
		l := newLease(cluster.Client, func(context.Context) (time.Time, error) { return time.Now(), nil }, func(line string) { t.Log(line) })
		l.identity, l.renew, l.duration, l.watch = identity, 200*time.Millisecond, 3*time.Second, 2*time.Second
		return l
	}
	take := func(ctx context.Context, t *testing.T, identity string) (context.Context, func()) {
		t.Helper()
		held, release, refusal, err := contender(identity).acquire(ctx)
		if err != nil || len(refusal) > 0 {
			t.Fatalf("%s got no lock: %v %v", identity, refusal, err)
		}
		return held, release
	}
	refused := func(t *testing.T, holder string) {
		t.Helper()
		_, _, refusal, err := contender("second").acquire(ctx)
		if err != nil || len(refusal) != 1 || !strings.Contains(refusal[0].Message, holder+" has held the lock since 20") {
			t.Fatalf("got %v, %v", refusal, err)
		}
	}

	t.Run("a second writer is refused until the first lets go", func(t *testing.T) {
		_, release := take(ctx, t, "first")
		refused(t, "first")
		release()
		_, release = take(ctx, t, "second")
		release()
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

	maps := cluster.Client.CoreV1().ConfigMaps(namespace)
	plant := func(t *testing.T, record string) {
		t.Helper()
		_ = maps.Delete(ctx, name, metav1.DeleteOptions{})
		if _, err := maps.Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: map[string]string{recordKey: record}}, metav1.CreateOptions{}); err != nil {
			t.Fatal(err)
		}
	}
	stored := func(t *testing.T) string {
		t.Helper()
		object, err := maps.Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return ""
		}
		return object.Data[recordKey]
	}
	migrator := func(t *testing.T, yes bool, target issuer.Target) *Migrator {
		t.Helper()
		m, err := New(Config{Kube: cluster.Config, ClusterOnly: true, Yes: yes, Target: target, Settle: time.Second, Evidence: Evidence{SkipNodeProbe: true}})
		if err != nil {
			t.Fatal(err)
		}
		return m
	}
	blockedBy := func(checks issuer.Checks, id, text string) bool {
		return slices.ContainsFunc(checks, func(c issuer.Check) bool {
			return c.ID == id && c.Blocks() && strings.Contains(c.Message+c.Remedy, text)
		})
	}

	t.Run("with no record the stage is observed, and only Yes records the switch time", func(t *testing.T) {
		if _, err := migrator(t, false, issuer.Target{}).Refresh(ctx, HolderOptions{}); err != nil || stored(t) != "" {
			t.Fatalf("a dry run wrote %q, %v", stored(t), err)
		}
		before := time.Now()
		if _, err := migrator(t, true, issuer.Target{}).Refresh(ctx, HolderOptions{Namespace: "none"}); err != nil && stored(t) == "" {
			t.Fatal(err)
		}
		status, err := migrator(t, false, issuer.Target{}).Status(ctx)
		if err != nil || status.Stage != issuer.Switch || !status.Safe || status.From != testcluster.Old || !status.SwitchTime.After(before) {
			t.Errorf("%+v, %v", status, err)
		}
	})

	t.Run("another target is refused half way", func(t *testing.T) {
		record := stored(t)
		report, err := migrator(t, true, issuer.Target{To: "https://third.example.com"}).Refresh(ctx, HolderOptions{})
		if err != nil || !blockedBy(report.Checks, "record.target", testcluster.New) || stored(t) != record {
			t.Errorf("%+v, %v", report.Checks, err)
		}
	})

	for record, remedy := range map[string]string{`{"version":1,"fr`: "delete configmap", `{"version":99}`: "a later one"} {
		t.Run("a record that can't be used is left alone", func(t *testing.T) {
			plant(t, record)
			report, err := migrator(t, true, issuer.Target{To: testcluster.New}).Refresh(ctx, HolderOptions{})
			if err != nil || !blockedBy(report.Checks, "record.readable", remedy) || stored(t) != record {
				t.Errorf("%+v, %v; the record is %q", report.Checks, err, stored(t))
			}
			if status, err := migrator(t, false, issuer.Target{}).Status(ctx); err != nil || status.Safe {
				t.Errorf("%+v, %v", status, err)
			}
		})
	}

	t.Run("a record that someone else has changed is not overwritten", func(t *testing.T) {
		store := &configMap{client: cluster.Client}
		if _, err := store.load(ctx); err != nil {
			t.Fatal(err)
		}
		plant(t, "theirs")
		if err := store.save(ctx, []byte("ours")); !errors.Is(err, errRecordChanged) || stored(t) != "theirs" {
			t.Errorf("got %v, and the record is %q", err, stored(t))
		}
	})
}
