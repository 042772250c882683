package sleep

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

func TestForEndsWithItsTimeOrItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cause := errors.New("interrupted")
		ctx, cancel := context.WithTimeoutCause(t.Context(), time.Hour, cause)
		defer cancel()
		start := time.Now()
		if err := For(ctx, time.Minute); err != nil || time.Since(start) != time.Minute {
			t.Errorf("a minute took %s: %v", time.Since(start), err)
		}
		for _, d := range []time.Duration{2 * time.Hour, 0} {
			if err := For(ctx, d); !errors.Is(err, cause) || time.Since(start) != time.Hour {
				t.Errorf("a sleep of %s ended at %s with %v, want the context's end and cause", d, time.Since(start), err)
			}
		}
	})
}
