package rollout

import (
	"context"
	"slices"
	"time"

	"issuer-migrate/internal/check"
	"issuer-migrate/pkg/issuer"
	"issuer-migrate/pkg/oidc"
)

// publishedKeys fetches the issuer's keys as STS does. It returns nil where only the API servers serve them.
func publishedKeys(ctx context.Context, g *gate, id string) (*oidc.Published, issuer.Checks) {
	c := g.snapshot().Manifest
	if !c.PublishesKeys() {
		return nil, nil
	}
	url := c.Issuers().Signer()
	published, err := fetch(ctx, g.observer, "fetch the keys of "+url, func(ctx context.Context) (oidc.Published, error) { return g.Proof.PublishedKeys(ctx, url) })
	if err != nil {
		return nil, issuer.Checks{issuer.Found(id, issuer.Unknown, "%v", err).
			WithRemedy("See that anybody can read the issuer's documents. If nothing outside the cluster verifies its tokens, waive this.")}
	}
	return &published, nil
}

// signerPublished finds documents that are not this cluster's, or can't be read, before a key is made.
func signerPublished(ctx context.Context, g *gate) issuer.Checks {
	published, checks := publishedKeys(ctx, g, check.KeysServed)
	if published == nil {
		return checks
	}
	now := g.snapshot()
	for _, server := range now.Live {
		if len(server.Keys) > 0 && !slices.Contains(published.KIDs, server.Keys[0]) {
			return issuer.Checks{issuer.Found(check.KeysServed, issuer.Fail, "%s doesn't serve the key %s, which signs now", now.Manifest.Issuers().Signer(), server.Keys[0]).
				WithRemedy("Publish the cluster's keys there first. If nothing outside the cluster verifies its tokens, waive this.")}
		}
	}
	if now.Manifest.Fields.Discovery == nil {
		return issuer.Checks{issuer.Found(check.KeysServed, issuer.Warn, "kOps doesn't publish the keys of %s", now.Manifest.Issuers().Signer()).
			WithRemedy("After the stages trust and drop, publish there what `kubectl get --raw /openid/v1/jwks` shows. The rotation stops until you have.")}
	}
	return issuer.Checks{issuer.Found(check.KeysServed, issuer.Pass, "%s serves the key that signs now", now.Manifest.Issuers().Signer())}
}

// lookForKey keeps the record's time since when a key has been served, and returns how long caches may keep an older answer.
func lookForKey(ctx context.Context, g *gate, name string) (cached time.Duration, obstacle issuer.Checks) {
	now, r := g.snapshot(), g.record.Rotation
	if now.lacks(name) {
		delete(r.Served, name)
		return 0, issuer.Checks{issuer.Found(check.KeysServed, issuer.Fail, "not every API server accepts %s", name).WithRemedy("Finish the roll first.")}
	}
	published, checks := publishedKeys(ctx, g, check.KeysServed)
	if len(checks) > 0 {
		return 0, checks
	}
	if published != nil {
		if cached = published.CacheFor; !slices.Contains(published.KIDs, r.KIDs(name)[0]) {
			delete(r.Served, name)
			return cached, issuer.Checks{staleKeys(g, check.KeysServed, *published, "doesn't serve "+name+" yet")}
		}
	}
	if _, known := r.Served[name]; !known && g.locked {
		at, err := fetch(ctx, g.observer, "read the cluster's clock", g.API.Now)
		if err != nil {
			return cached, unknown(check.KeysServed, "tell the time", err)
		}
		if r.Served == nil {
			r.Served = map[string]time.Time{}
		}
		r.Served[name] = at
	}
	return cached, nil
}

// staleKeys is the finding for published keys that are behind the servers'. Only a cache catches up by itself.
func staleKeys(g *gate, id string, published oidc.Published, what string) issuer.Check {
	c := g.snapshot().Manifest
	stale := issuer.Found(id, issuer.Fail, "%s %s", c.Issuers().Signer(), what).
		WithRemedy("Publish there what `kubectl get --raw /openid/v1/jwks` shows, and invalidate any cache in front of it.")
	if c.Fields.Discovery != nil && published.CacheFor > 0 {
		stale.Result, stale.Until = issuer.Waiting, g.Clock.Now().Add(published.CacheFor)
		stale.Remedy = "A cache may have the earlier keys. Invalidate it, or come back then."
	}
	return stale
}

// noteServed starts a key's lead time as soon as every server accepts it, and holds nothing up.
func noteServed(ctx context.Context, g *gate) issuer.Checks {
	for _, name := range []string{issuer.OldKey, issuer.NewKey} {
		if _, known := g.record.Rotation.Served[name]; g.locked && (!known || g.snapshot().lacks(name)) {
			_, _ = lookForKey(ctx, g, name) // the gate before it signs reports what is in the way
		}
	}
	return nil
}

// servedLongEnough holds a key back from signing until whoever caches the issuer's keys has had the time to fetch it.
func servedLongEnough(ctx context.Context, g *gate) issuer.Checks {
	if !awaitsLeadTime(g) {
		return nil
	}
	id := check.KeysServed
	cached, obstacle := lookForKey(ctx, g, g.Signer)
	if g.record.Leaked() && !obstacle.Blocked() {
		return append(asWarnings(obstacle), noLeadTime(g)...)
	}
	if len(obstacle) > 0 {
		return obstacle
	}
	now, err := fetch(ctx, g.observer, "read the cluster's clock", g.API.Now)
	if err != nil {
		return unknown(id, "tell the time", err)
	}
	lead := max(g.config.LeadTime, cached)
	since, known := g.record.Rotation.Served[g.Signer]
	waiting := issuer.Found(id, issuer.Waiting, "%s must be served for %s before it signs", g.Signer, lead).
		WithRemedy("STS and other verifiers cache the keys. Come back then.")
	switch waiting.Until = g.Clock.Now().Add(since.Add(lead).Sub(now)); {
	case !known:
		waiting = issuer.Found(id, issuer.Waiting, "%s must be served for %s before it signs, and no record says since when it has been", g.Signer, lead).
			WithRemedy("Start the clock with `issuer-migrate verify --gate --yes`, which changes nothing but the record.").WithFix(issuer.RunWithYes)
		waiting.Until = g.Clock.Now().Add(lead)
	case !now.Before(since.Add(lead)):
		return issuer.Checks{issuer.Found(id, issuer.Pass, "every API server accepts %s, and it has been served for %s or more", g.Signer, lead)}
	}
	return issuer.Checks{waiting}
}

// Once the key signs somewhere, or tokens are being rejected, waiting would help nobody.
func awaitsLeadTime(g *gate) bool {
	_, signs := g.snapshot().signerOf(g.Signer)
	return !signs && !g.Repair
}

// foreseeLeadTime adds the wait to the forecast. Only the gate that is next can be asked.
func foreseeLeadTime(ctx context.Context, g *gate) issuer.Checks {
	if !awaitsLeadTime(g) {
		return nil
	}
	if g.record.Leaked() {
		return noLeadTime(g)
	}
	var checks issuer.Checks
	if !g.snapshot().lacks(g.Signer) {
		if checks = servedLongEnough(ctx, g); checks.Open() {
			return checks
		}
	}
	g.forecast.LeadTime = g.config.LeadTime
	if published, _ := publishedKeys(ctx, g, check.KeysServed); published != nil {
		g.forecast.LeadTime = max(g.config.LeadTime, published.CacheFor)
	}
	return checks
}

// keyGone proves that no server has the key that a finished stage does without, and that the issuer no longer serves it.
func keyGone(ctx context.Context, g *gate) issuer.Checks {
	now := g.snapshot()
	name := now.removedBy(now.stage())
	kids := g.record.Rotation.KIDs(name)
	if len(kids) == 0 || now.anywhere(func(l issuer.Issuers) bool { return l.Accepts(name) }) {
		return nil
	}
	published, checks := publishedKeys(ctx, g, check.KeysGone)
	switch {
	case len(checks) > 0:
		return checks
	case published == nil:
		return issuer.Checks{issuer.Found(check.KeysGone, issuer.Pass, "%s is gone from every API server, and the issuer publishes its keys nowhere else", name)}
	case slices.ContainsFunc(kids, func(kid string) bool { return slices.Contains(published.KIDs, kid) }):
		return issuer.Checks{staleKeys(g, check.KeysGone, *published, "still serves "+name+", so AWS takes its tokens")}
	}
	return issuer.Checks{issuer.Found(check.KeysGone, issuer.Pass, "%s is gone from every API server, and from the keys of %s", name, now.Manifest.Issuers().Signer())}
}
