package rollout

import (
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"issuer-migrate/internal/kube/refresh"
	"issuer-migrate/internal/testcluster"
	"issuer-migrate/pkg/issuer"
)

// These run against a real API server, at the stage switch. They share it, and so run in order.
func TestWithAnAPIServer(t *testing.T) {
	switched := testcluster.Options{Issuers: []string{testcluster.New, testcluster.Old}}
	cluster := testcluster.Start(t, switched)
	ctx := t.Context()

	const namespace, name, recordKey = "kube-system", "issuer-migrate", "record.json"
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
	migrator := func(t *testing.T, yes bool, target issuer.Target) *Engine {
		t.Helper()
		m, err := New(Config{Kube: cluster.Config, ClusterOnly: true, Yes: yes, Target: target, Settle: time.Second})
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
		if _, err := migrator(t, false, issuer.Target{}).Refresh(ctx, false, RefreshAll, refresh.Options{}); err != nil || stored(t) != "" {
			t.Fatalf("a dry run wrote %q, %v", stored(t), err)
		}
		before := time.Now()
		if _, err := migrator(t, true, issuer.Target{}).Refresh(ctx, false, RefreshAll, refresh.Options{Namespaces: []string{"none"}}); err != nil && stored(t) == "" {
			t.Fatal(err)
		}
		status, _, err := migrator(t, false, issuer.Target{}).Status(ctx)
		if err != nil || status.Stage != issuer.Switch || !status.Safe || status.From != testcluster.Old || !status.SwitchTime.After(before) {
			t.Errorf("%+v, %v", status, err)
		}
	})

	t.Run("another target is refused half way", func(t *testing.T) {
		record := stored(t)
		report, err := migrator(t, true, issuer.Target{To: "https://third.example.com"}).Refresh(ctx, false, RefreshAll, refresh.Options{})
		if err != nil || !blockedBy(report.Checks, "record.target", testcluster.New) || stored(t) != record {
			t.Errorf("%+v, %v", report.Checks, err)
		}
	})

	for record, remedy := range map[string]string{`{"version":1,"fr`: "delete configmap", `{"version":99}`: "a later one"} {
		t.Run("a record that can't be used is left alone", func(t *testing.T) {
			plant(t, record)
			report, err := migrator(t, true, issuer.Target{To: testcluster.New}).Refresh(ctx, false, RefreshAll, refresh.Options{})
			if err != nil || !blockedBy(report.Checks, "record.readable", remedy) || stored(t) != record {
				t.Errorf("%+v, %v; the record is %q", report.Checks, err, stored(t))
			}
			if status, _, err := migrator(t, false, issuer.Target{}).Status(ctx); err != nil || status.Safe {
				t.Errorf("%+v, %v", status, err)
			}
		})
	}
}
