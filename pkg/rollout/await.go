package rollout

import (
	"context"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"issuer-migrate/internal/check"
	"issuer-migrate/pkg/issuer"
)

// awaitServers waits until the API servers are all there, known and fit.
func awaitServers(ctx context.Context, s *session, fit func(issuer.Server) bool) error {
	return await(ctx, s, check.ServersQuorum, func(now Snapshot) string { return now.incomplete(fit) })
}

// awaitSettled also waits until the last trace of any other server has gone.
func awaitSettled(ctx context.Context, s *session) error {
	return await(ctx, s, check.ServersKnown, Snapshot.unsettled)
}

// await looks at the servers until obstacle returns "". The API may be away
// meanwhile, as it is while a single control plane is replaced.
func await(ctx context.Context, s *session, id string, obstacle func(Snapshot) string) error {
	start, said := s.Clock.Now(), time.Time{}
	for {
		why := "the API doesn't answer"
		if err := s.lookAtServers(ctx); apierrors.IsUnauthorized(err) && s.Clock.Now().Sub(start) > settleAfterMove {
			return fmt.Errorf("the kubeconfig's credentials are refused; renew them and run the same command again to carry on: %w", err)
		} else if err != nil {
			why += ": " + err.Error()
		} else if why = obstacle(s.snapshot()); why == "" {
			return trackSwitchTime(ctx, s)
		}
		waited := s.Clock.Now().Sub(start)
		if waited > s.config.Timeout {
			return stop(issuer.Found(id, issuer.Unknown, "waited %s, but %s", s.config.Timeout, why).
				WithRemedy("No other server was touched. Look at it with `kops validate cluster`, then run the same command again; --timeout allows for more."))
		}
		if s.Clock.Now().Sub(said) > 30*time.Second {
			said = s.Clock.Now()
			s.say("waiting: %s", why)
		}
		// Soon at first, then no more often than a tenth of the time waited.
		if err := s.Clock.Sleep(ctx, min(max(poll, waited/10), 10*time.Second)); err != nil {
			return err
		}
	}
}

// settlingTime is how long pods get after they were moved.
func settlingTime(s Snapshot) time.Duration {
	if s.repairing() {
		return settleAfterRepair
	}
	return settleAfterMove
}
