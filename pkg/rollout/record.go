package rollout

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"issuer-migrate/pkg/issuer"
)

// The record is a ConfigMap, and the lock a Lease, of this name.
const (
	namespace = "kube-system"
	name      = "issuer-migrate"
	recordKey = "record.json"
)

// loadRecord returns nil if there is none. One that can't be used is a failed check, and is left alone.
func (r *run) loadRecord(ctx context.Context) (*issuer.Record, issuer.Checks, error) {
	err := r.retry(ctx, "read the record, ConfigMap "+namespace+"/"+name, func() (err error) {
		r.saved, err = r.records.load(ctx)
		return err
	})
	if err != nil || r.saved == nil {
		return nil, nil, err
	}
	record, err := issuer.ParseRecord(r.saved)
	if err == nil && r.spec != nil && record.Cluster != "" && record.Cluster != r.spec.Cluster.Name {
		err = fmt.Errorf("it belongs to the cluster %s", record.Cluster)
	}
	if err == nil {
		return record, nil, nil
	}
	check := issuer.Found("record.readable", issuer.Fail, "the record in ConfigMap %s/%s can't be used: %v", namespace, name, err)
	if errors.Is(err, issuer.ErrNewerRecord) {
		return nil, issuer.Checks{check.WithRemedy("Use the release of issuer-migrate that wrote it, or a later one.")}, nil
	}
	return nil, issuer.Checks{check.WithRemedy("Keep a copy, delete it with `kubectl -n %s delete configmap %s`, and run again with the target and --from. The stage is observed anew; the wait for old tokens starts over.", namespace, name)}, nil
}

// save writes the record if it has changed, and only under the lock.
func (r *run) save(ctx context.Context) error {
	if !r.locked || r.record.To == "" || r.record.From == "" {
		return nil
	}
	data, err := json.MarshalIndent(r.record, "", "  ")
	if err != nil || bytes.Equal(data, r.saved) {
		return err
	}
	if err := r.retry(ctx, "save the record", func() error { return r.records.save(ctx, data) }); err != nil {
		return err
	}
	r.saved = data
	return nil
}

var errRecordChanged = errors.New("someone else has changed it; run the same command again")

// configMap keeps the record in the cluster.
type configMap struct {
	client kubernetes.Interface
	// seen is the object as last read or written, nil if there was none. A save
	// goes through only if the cluster still has that.
	seen *corev1.ConfigMap
}

func (c *configMap) get(ctx context.Context) (*corev1.ConfigMap, error) {
	object, err := c.client.CoreV1().ConfigMaps(namespace).Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	return object, err
}

func (c *configMap) load(ctx context.Context) ([]byte, error) {
	object, err := c.get(ctx)
	if err != nil {
		return nil, err
	}
	if c.seen = object; object == nil {
		return nil, nil
	}
	return append([]byte{}, object.Data[recordKey]...), nil
}

func (c *configMap) save(ctx context.Context, data []byte) error {
	now, err := c.get(ctx)
	maps := c.client.CoreV1().ConfigMaps(namespace)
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
		return errRecordChanged
	default:
		now.Data[recordKey] = string(data)
		now, err = maps.Update(ctx, now, metav1.UpdateOptions{})
	}
	if err == nil {
		c.seen = now
	}
	return err
}

func (c *configMap) event(ctx context.Context, warning bool, reason, message string) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	event := &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{GenerateName: name + "-"},
		InvolvedObject: corev1.ObjectReference{APIVersion: "v1", Kind: "ConfigMap", Namespace: namespace, Name: name},
		Source:         corev1.EventSource{Component: name},
		Type:           corev1.EventTypeNormal, Reason: reason, Message: message,
		FirstTimestamp: metav1.Now(), LastTimestamp: metav1.Now(), Count: 1,
	}
	if warning {
		event.Type = corev1.EventTypeWarning
	}
	if c.seen != nil {
		event.InvolvedObject.UID = c.seen.UID
	}
	// Nothing depends on an event, so a lost one must not stop a roll.
	_, _ = c.client.CoreV1().Events(namespace).Create(ctx, event, metav1.CreateOptions{})
}
