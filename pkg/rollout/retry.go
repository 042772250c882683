package rollout

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"issuer-migrate/internal/kops"
	"issuer-migrate/internal/state"
	"issuer-migrate/pkg/oidc"
)

const (
	// poll is the pause between two looks at something that is changing.
	poll = time.Second
	// retryFor is how long a run that holds the lock bears with failing calls.
	retryFor = 3 * time.Minute
)

// retry repeats a call that is safe to repeat. A run that is under way bears
// with minutes of errors; any other tries twice, so that a mistake shows at once.
func retry(ctx context.Context, o *observer, what string, call func(context.Context) error) error {
	start := o.Clock.Now()
	for pause := poll / 2; ; pause = min(2*pause, 15*time.Second) {
		err := call(ctx)
		switch {
		case err == nil:
			return nil
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case permanent(err), !o.locked && pause >= poll:
			return fmt.Errorf("could not %s: %w", what, err)
		case o.Clock.Now().Sub(start) > retryFor:
			return fmt.Errorf("could not %s in %s of trying; run the same command again to carry on: %w", what, retryFor, err)
		case o.locked:
			o.say("could not %s; trying again", what)
		}
		if err := o.Clock.Sleep(ctx, pause); err != nil {
			return err
		}
	}
}

// fetch is retry for a call with a result.
func fetch[T any](ctx context.Context, o *observer, what string, call func(context.Context) (T, error)) (result T, err error) {
	err = retry(ctx, o, what, func(ctx context.Context) (err error) {
		result, err = call(ctx)
		return err
	})
	return result, err
}

func permanent(err error) bool {
	return oidc.Permanent(err) || errors.Is(err, kops.ErrChanged) || errors.Is(err, kops.ErrNotInstalled) || errors.Is(err, state.ErrChanged) || apierrors.IsInvalid(err)
}
