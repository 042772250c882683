package state

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Delete removes the record, unless someone else has changed it.
func (c *ConfigMap) Delete(ctx context.Context) error {
	now, err := c.get(ctx)
	switch {
	case err != nil || now == nil:
		return err
	case c.seen == nil || now.Data[recordKey] != c.seen.Data[recordKey]:
		return ErrChanged
	}
	return c.Client.CoreV1().ConfigMaps(namespace).Delete(ctx, name, *metav1.NewRVDeletionPrecondition(now.ResourceVersion))
}

// Delete removes the lock, unless a run holds it.
func (l *Lock) Delete(ctx context.Context) error {
	now, err := l.now(ctx)
	if err != nil {
		return err
	}
	current, err := l.leases.Get(ctx, name, metav1.GetOptions{})
	if err == nil && (holder(current) == "" || expired(current, now)) {
		err = l.leases.Delete(ctx, name, *metav1.NewRVDeletionPrecondition(current.ResourceVersion))
	}
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
