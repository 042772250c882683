// Package sleep has a sleep that a context can end.
package sleep

import (
	"context"
	"time"
)

// For waits for d. If the context ends first, or has ended already, it returns the context's cause.
func For(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return context.Cause(ctx)
}
