package state

import (
	"context"
	"encoding/json"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
)

// The names in deploy/watch.yaml.
const (
	WatchNamespace = "issuer-migrate-watch"
	// KeyDates is the ConfigMap in which the watch dates signing keys.
	KeyDates = "key-dates"
	cronJob  = "watch"
)

// Watch is what the watch leaves in its own namespace.
type Watch struct {
	Client kubernetes.Interface
}

// Dates returns the entries of the ConfigMap KeyDates.
func (w Watch) Dates(ctx context.Context) (map[string]string, error) {
	object, err := w.Client.CoreV1().ConfigMaps(WatchNamespace).Get(ctx, KeyDates, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	return object.Data, nil
}

// AddDates adds entries, and leaves the others alone.
func (w Watch) AddDates(ctx context.Context, dates map[string]string) error {
	patch, err := json.Marshal(map[string]any{"data": dates})
	if err == nil {
		_, err = w.Client.CoreV1().ConfigMaps(WatchNamespace).Patch(ctx, KeyDates, types.MergePatchType, patch, metav1.PatchOptions{})
	}
	return err
}

// Event leaves an Event about the CronJob.
func (w Watch) Event(ctx context.Context, warning bool, reason, message string) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	event := newEvent(corev1.ObjectReference{APIVersion: "batch/v1", Kind: "CronJob", Namespace: WatchNamespace, Name: cronJob}, warning, reason, message)
	_, err := w.Client.CoreV1().Events(WatchNamespace).Create(ctx, event, metav1.CreateOptions{})
	return err
}
