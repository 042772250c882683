package rollout

import (
	"context"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"issuer-migrate/pkg/issuer"
)

// unsettled says why not every API server is accounted for, or returns "". No
// stage begins, and no switch time is recorded, until they are.
func (r *run) unsettled() string {
	if why := r.incomplete(anyServer); why != "" {
		return why
	}
	if i := slices.IndexFunc(r.servers, isTrace); i >= 0 {
		return fmt.Sprintf("the API server %s has no Node, but showed signs of life just now and may still sign", r.servers[i].Node)
	}
	return ""
}

// isTrace reports whether all that shows of a server is a recent lease or
// endpoint. A terminated one leaves those for half a minute.
func isTrace(s issuer.Server) bool {
	return s.Leaving && len(s.Issuers) == 0
}

// incomplete says why the groups don't have all their servers, known and fit, or returns "".
func (r *run) incomplete(fit func(issuer.Server) bool) string {
	counts := map[string]int{}
	for _, s := range r.servers {
		switch {
		case isTrace(s):
			continue
		case s.Leaving:
			return fmt.Sprintf("the API server on %s is on its way out and may still sign", s.Node)
		case len(s.Issuers) == 0:
			return fmt.Sprintf("the API server on %s can't be asked: %s", s.Node, s.Problem)
		case !fit(s):
			return fmt.Sprintf("the API server on %s is not ready: %s", s.Node, s.Problem)
		}
		counts[s.Group]++
	}
	if len(counts) == 0 {
		return "no API server was found: there is no pod labelled k8s-app=kube-apiserver in kube-system"
	}
	if r.spec != nil {
		for _, g := range r.spec.Cluster.Groups {
			if g.APIServer && counts[g.Name] < g.MinSize {
				return fmt.Sprintf("group %s has %d of its %d API servers%s", g.Name, counts[g.Name], g.MinSize, r.groups.Unassigned(r.servers))
			}
		}
	}
	return ""
}

func anyServer(issuer.Server) bool { return true }

// checkKnown is the check that every API server has answered for itself.
func (r *run) checkKnown() issuer.Check {
	if why := r.unsettled(); why != "" {
		return issuer.Found("servers.known", issuer.Unknown, "%s", why).
			WithRemedy("If an instance is being replaced, wait for it. If one is stuck, look at it with `kops validate cluster`, and replace it with `kops delete instance`.")
	}
	return issuer.Found("servers.known", issuer.Pass, "each API server answered for itself (%d in all)", len(r.servers))
}

// outwaitTraces gives what is left of a server that was just terminated the time to lapse.
func (r *run) outwaitTraces(ctx context.Context) {
	for end, said := r.clock.now().Add(time.Minute), false; slices.ContainsFunc(r.servers, isTrace) && r.clock.now().Before(end); said = true {
		if !said {
			r.say("waiting: %s", r.unsettled())
		}
		// If the look fails the trace stays, and checkKnown reports it.
		if r.clock.sleep(ctx, poll) != nil || r.lookAtServers(ctx) != nil {
			return
		}
	}
}

// awaitServers waits until the API servers are all there, known and fit.
func (r *run) awaitServers(ctx context.Context, stage issuer.Stage, fit func(issuer.Server) bool) error {
	return r.await(ctx, stage, "servers.quorum", func() string { return r.incomplete(fit) })
}

// awaitSettled also waits until the last trace of any other server has gone.
func (r *run) awaitSettled(ctx context.Context, stage issuer.Stage) error {
	return r.await(ctx, stage, "servers.known", r.unsettled)
}

// await looks at the servers until obstacle returns "". The API may be away
// meanwhile, as it is while a single control plane is replaced.
func (r *run) await(ctx context.Context, stage issuer.Stage, id string, obstacle func() string) error {
	start, said := r.clock.now(), time.Time{}
	for {
		why := "the API doesn't answer"
		if err := r.lookAtServers(ctx); apierrors.IsUnauthorized(err) && r.clock.now().Sub(start) > calmAfter {
			return fmt.Errorf("the kubeconfig's credentials are refused; renew them and run the same command again to carry on: %w", err)
		} else if err != nil {
			why += ": " + err.Error()
		} else if why = obstacle(); why == "" {
			return r.track(ctx)
		}
		waited := r.clock.now().Sub(start)
		if waited > r.config.Timeout {
			return r.require(stage, issuer.Found(id, issuer.Unknown, "waited %s, but %s", r.config.Timeout, why).
				WithRemedy("No other server was touched. Look at it with `kops validate cluster`, then run the same command again; --timeout allows for more."))
		}
		if r.clock.now().Sub(said) > 30*time.Second {
			said = r.clock.now()
			r.say("waiting: %s", why)
		}
		// Soon at first, then no more often than a tenth of the time waited.
		if err := r.clock.sleep(ctx, min(max(poll, waited/10), 10*time.Second)); err != nil {
			return err
		}
	}
}
