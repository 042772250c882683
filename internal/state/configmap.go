package state

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
)

// ErrChanged is returned by Save if the record is not the one that was last loaded or saved.
var ErrChanged = errors.New("someone else has changed it; run the same command again")

// ConfigMap keeps the record in the cluster.
type ConfigMap struct {
	Client kubernetes.Interface
	// seen is the object as last read or written, nil if there was none. A save
	// goes through only if the cluster still has that.
	seen *corev1.ConfigMap
}

func (c *ConfigMap) get(ctx context.Context) (*corev1.ConfigMap, error) {
	object, err := c.Client.CoreV1().ConfigMaps(namespace).Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	return object, err
}

// Load returns nil if there is no record.
func (c *ConfigMap) Load(ctx context.Context) ([]byte, error) {
	object, err := c.get(ctx)
	if err != nil {
		return nil, err
	}
	if c.seen = object; object == nil {
		return nil, nil
	}
	return append([]byte{}, object.Data[recordKey]...), nil
}

// Save writes the record, unless someone else has changed it.
func (c *ConfigMap) Save(ctx context.Context, data []byte) error {
	now, err := c.get(ctx)
	maps := c.Client.CoreV1().ConfigMaps(namespace)
	switch {
	case err != nil:
		return err
	case now == nil:
		now, err = maps.Create(ctx, &corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"app.kubernetes.io/managed-by": name}},
			Data:       map[string]string{recordKey: string(data)},
		}, metav1.CreateOptions{})
	case now.Data[recordKey] == string(data):
		// An earlier attempt got through, though its answer didn't.
	case c.seen == nil || now.Data[recordKey] != c.seen.Data[recordKey]:
		return ErrChanged
	default:
		now.Data[recordKey] = string(data)
		now, err = maps.Update(ctx, now, metav1.UpdateOptions{})
	}
	if err == nil {
		c.seen = now
	}
	return err
}

// Event tells the cluster's other users what is going on, as far as it can.
func (c *ConfigMap) Event(ctx context.Context, warning bool, reason, message string) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	event := newEvent(corev1.ObjectReference{APIVersion: "v1", Kind: "ConfigMap", Namespace: namespace, Name: name}, warning, reason, message)
	if c.seen != nil {
		event.InvolvedObject.UID = c.seen.UID
	}
	// Nothing depends on an event, so a lost one must not stop a roll.
	_, _ = c.Client.CoreV1().Events(namespace).Create(ctx, event, metav1.CreateOptions{})
}

func newEvent(about corev1.ObjectReference, warning bool, reason, message string) *corev1.Event {
	event := &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{GenerateName: name + "-"},
		InvolvedObject: about,
		Source:         corev1.EventSource{Component: name},
		Type:           corev1.EventTypeNormal, Reason: reason, Message: message,
		FirstTimestamp: metav1.Now(), LastTimestamp: metav1.Now(), Count: 1,
	}
	if warning {
		event.Type = corev1.EventTypeWarning
	}
	return event
}
