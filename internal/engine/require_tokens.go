package engine

import (
	"context"

	"issuer-migrate/internal/check"
	"issuer-migrate/pkg/issuer"
	"issuer-migrate/pkg/verify"
)

// noHolders is the evidence that no token of the issuer is left.
func noHolders(ctx context.Context, g *gate) issuer.Checks {
	g.found = verify.Evidence{}
	checks := issuer.Checks{checkSwitchTime(ctx, g.observer, g.Removes)}
	if !checks.Open() || g.snapshot().neverSigned(g.Removes) {
		return checks
	}
	g.say("looking for tokens of %s", shortNames(g.record.Migration, g.Removes))
	found, err := search(ctx, g.observer, g.Removes, true)
	if err != nil {
		return append(checks, unknown(check.HoldersUnproven, "prove that no token is left", err)...)
	}
	g.found = found
	return append(checks, found.Checks...)
}

// search looks for holders of an issuer: since its switch time if there is one, else as a forecast.
func search(ctx context.Context, o *observer, outgoing string, probes bool) (verify.Evidence, error) {
	now, query := o.snapshot(), o.config.Search
	query.Outgoing, query.Accepted, query.Servers = outgoing, now.accepted(), now.Servers
	query.NodeProbe = query.NodeProbe && probes
	if st := now.switchTime(outgoing); st != nil {
		query.SwitchTime, query.Stale = st.At, st.Stale
	}
	return fetch(ctx, o, "look for holders of "+outgoing, func(ctx context.Context) (verify.Evidence, error) { return o.Tokens.Holders(ctx, query) })
}

// othersProvenGone can't hold: only OLD and NEW have a switch time.
func othersProvenGone(_ context.Context, g *gate) (checks issuer.Checks) {
	for _, name := range g.RemovesOthers {
		unproven := issuer.Found(check.HoldersUnproven, issuer.Unknown, "the change removes %s, and no record says since when it has not signed", name).
			WithRemedy("Record it with `issuer-migrate verify --yes --from %s --to SIGNER`, then run this again.", name)
		if drives(g) {
			unproven = issuer.Found(check.SpecIssuers, issuer.Fail, "a server accepts %s, which the spec doesn't list, so replacing it would drop that issuer unproven", name).
				WithRemedy("Put it back into additionalServiceAccountIssuers, or finish removing it first.")
		}
		checks = append(checks, unproven)
	}
	return checks
}

func notTrippedBefore(_ context.Context, g *gate) issuer.Checks {
	return checkRetry(g.snapshot(), g.Stage)
}

// checkRetry keeps a pipeline from repeating a removal that got tokens rejected.
func checkRetry(s Snapshot, stage issuer.Stage) issuer.Checks {
	why, name := s.tripped(stage), s.removedBy(stage)
	if why == "" {
		return nil
	}
	const outside = "Something that can't be seen from inside holds an old token: a CI system, a kubeconfig from `kubectl create token`, another cluster. `issuer-migrate tokens --audit-log FILE` names callers. Once it has a new token, run again with --waive drop.retry."
	if s.lacks(name) {
		return issuer.Checks{issuer.Found(check.DropRetry, issuer.Fail, "removing %s got tokens rejected, and it is not back on every server: %s", name, why).
			WithRemedy("Put it back first: revert the change and roll it out, or let apply do so. " + outside)}
	}
	return issuer.Checks{issuer.Found(check.DropRetry, issuer.Fail, "the last removal of %s was undone, and it is accepted again: %s", name, why).WithRemedy(outside)}
}

func canaryQuiet(ctx context.Context, g *gate) issuer.Checks {
	checks, _ := canary{g.observer, g.Stage}.glance(ctx)
	return checks
}
