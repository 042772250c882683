package rollout

import (
	"context"
	"slices"
	"time"

	"issuer-migrate/internal/check"
	"issuer-migrate/internal/kube/refresh"
	"issuer-migrate/pkg/issuer"
)

func staysGone() issuer.Check {
	return issuer.Found(check.KeysCompromised, issuer.Fail, "the old key has leaked, so it is never restored").
		WithRemedy("Give a new token to whatever is rejected: `issuer-migrate tokens` lists the holders. `issuer-migrate rotate-key` finishes the rotation.")
}

func noLeadTime(g *gate) issuer.Checks {
	if !g.snapshot().Manifest.PublishesKeys() {
		return nil
	}
	return issuer.Checks{issuer.Found(check.KeysCompromised, issuer.Warn, "the new key signs with no lead time, so STS may refuse its tokens until it has fetched the keys again").
		WithRemedy("Role sessions that were made with the old key go on until they expire: revoke them in IAM.")}
}

// whatBreaks turns the findings about holders into warnings, since a leaked key waits for none. What
// can't be waived still blocks: the drop must neither lock this run out nor race a server that signs.
func whatBreaks(checks issuer.Checks) issuer.Checks {
	checks = slices.Clone(checks)
	for i, c := range checks {
		if !check.Is(c.ID, check.Unwaivable) && !(issuer.Checks{c}).Open() {
			checks[i].Result, checks[i].Until = issuer.Warn, time.Time{}
		}
	}
	return checks
}

// foreseeBreakage says which pods would be replaced, and what would lose its access because it is not.
func foreseeBreakage(ctx context.Context, g *gate) issuer.Checks {
	c := newChooser(g, refresh.Options{})
	options := c.options()
	options.Waived = func(found issuer.Check) bool { return !g.peek(issuer.Checks{found}).Blocked() }
	result, err := fetch(ctx, g.observer, "try the evictions", func(ctx context.Context) (refresh.Result, error) {
		return g.Objects.Preview(ctx, c.pods(c.takes), options)
	})
	if err != nil {
		result.Checks = unknown(check.RefreshObstacle, "tell which pods can be evicted", err)
	}
	g.forecast.Restarts, g.forecast.RestartTime = []Restart{}, result.Duration
	replaced := map[string]bool{}
	for _, h := range holdersOf(result.Pods, g.found.Holders) {
		g.forecast.Restarts, replaced[subjectOf(h)] = append(g.forecast.Restarts, Restart{Holder: h, Certain: true}), true
	}
	left := unmet(g.peek(slices.Concat(g.found.Checks, result.Checks)))
	left = slices.DeleteFunc(left, func(found issuer.Check) bool { return replaced[found.Subject] && curedByEviction(found) })
	if kept := len(c.pods(func(h issuer.Holder) bool { return h.Verdict != issuer.Clear })) - len(result.Pods); kept > 0 {
		left = append(left, issuer.Found(check.HoldersPods, issuer.Fail, "of the pods that hold a token of the old key, %d will not be replaced", kept).
			WithRemedy("They are rejected until kubelet renews their tokens and they read them again, or until you replace them."))
	}
	g.forecast.Breaks = whatBreaks(left)
	return g.forecast.Breaks
}

// roleToken is a token, and a role that it has assumed.
type roleToken struct{ role, token string }

func leakedKeySigns(g *gate) bool {
	_, signs := g.snapshot().signerOf(issuer.OldKey)
	return signs && g.record.Leaked() && drives(g) && g.leakProof == nil && hasRoles(g)
}

func leakedKeyDropped(g *gate) bool {
	return g.record.Leaked() && g.Stage == issuer.Drop && drives(g) && hasRoles(g)
}

// keepLeakProof takes a token of the leaked key to STS, so that its refusal at the end proves something.
func keepLeakProof(ctx context.Context, g *gate) issuer.Checks {
	now := g.snapshot()
	server, _ := now.signerOf(issuer.OldKey)
	uses, _ := g.Objects.RoleUses(ctx) // without a token, the end says that STS was not tried
	if g.config.Role.Role != "" {
		uses = slices.Insert(uses, 0, g.config.Role)
	}
	for _, use := range uses[:min(len(uses), 3)] {
		token, err := g.API.TokenFrom(ctx, now.answered(server), use.Namespace, use.Account, use.Audience, 12*time.Hour) // outlasts three rolls
		if err == nil && g.Proof.AssumeRole(ctx, use.Role, token)[0].Result == issuer.Pass {
			g.leakProof = &roleToken{use.Role, token}
			break
		}
	}
	return nil
}

// stsRefusesLeakedKey stays until STS has dropped the key from its cache, for as long as a server may take.
func stsRefusesLeakedKey(ctx context.Context, g *gate) issuer.Checks {
	const remedy = "STS caches the keys for a time that AWS doesn't document. To shut the old key out at once, deny sts:AssumeRoleWithWebIdentity in the roles' trust policies for a while."
	id, proof := check.KeysGone, g.leakProof
	if proof == nil {
		return issuer.Checks{issuer.Found(id, issuer.Warn, "STS may still take tokens of the old key: this run had none that it could try").WithRemedy(remedy)}
	}
	for end := g.Clock.Now().Add(g.config.Timeout); ; {
		refused, err := g.Proof.RefusedBySTS(ctx, proof.role, proof.token)
		switch {
		case refused:
			return issuer.Checks{issuer.Found(id, issuer.Pass, "STS refuses a token of the old key that it took before")}
		case !g.Clock.Now().Before(end) && err != nil:
			return unknown(id, "ask STS about a token of the old key", err)
		case !g.Clock.Now().Before(end):
			return issuer.Checks{issuer.Found(id, issuer.Fail, "STS still takes a token of the old key, which no server has").WithRemedy(remedy)}
		}
		g.say("waiting for STS to forget the old key")
		if err := g.Clock.Sleep(ctx, 15*poll); err != nil {
			return unknown(id, "ask STS about a token of the old key", err)
		}
	}
}
