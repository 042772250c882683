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

// Clock is this machine's clock.
type Clock struct{}

// Now returns the time.
func (Clock) Now() time.Time { return time.Now() }

// Sleep is For.
func (Clock) Sleep(ctx context.Context, d time.Duration) error { return For(ctx, d) }
