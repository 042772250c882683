package rollout

import (
	"context"
	"errors"

	"issuer-migrate/pkg/issuer"
	"issuer-migrate/pkg/oidc"
)

// targetOf is the user's target, with the URL of the store's distribution where that is to be NEW.
func targetOf(ctx context.Context, o *observer) (target issuer.Target, err error) {
	target = o.config.Target
	if o.config.CDN != nil && target.To != "" && target.Store == "" {
		return target, errCDNWithoutStore
	}
	if cdn := o.config.CDN; cdn == nil || cdn.Certificate != "" || target.To != "" || target.Store == "" {
		return target, nil
	}
	store, err := issuer.ParseStore(target.Store)
	if err != nil {
		return target, err
	}
	store.Region = target.BucketRegion
	target.To, err = fetch(ctx, o, "look for the distribution of "+store.String(), func(ctx context.Context) (string, error) { return o.Store.CDNURL(ctx, store) })
	return target, err
}

// awaitsCDN reports whether NEW is only a placeholder. That goes into no record and no spec.
func (o *observer) awaitsCDN() bool { return o.record.To == oidc.PendingIssuer }

// createCDN makes the distribution, and takes its URL as NEW.
func createCDN(ctx context.Context, s *session, g *gate) error {
	if s.config.CDN == nil {
		return errors.New(oidc.PendingIssuer + " only stands for a distribution that is not made yet: give --create-cdn in place of --to")
	}
	site, checks := describeSite(ctx, g)
	if err := s.require(g.Stage, g.waivePreflight(checks)...); err != nil {
		return err
	}
	checks, err := fetch(ctx, s.observer, "make the distribution", func(ctx context.Context) (issuer.Checks, error) {
		changes, checks, err := s.write.Publisher.CreateCDN(ctx, site)
		s.report.Changes = append(s.report.Changes, changes...)
		return checks, err
	})
	if err != nil {
		return err
	}
	if checks.Blocked() { // a waiver is of no use where nothing was made
		return stop(checks...)
	}
	if checks, err = resolve(ctx, s); err != nil {
		return err
	}
	if s.awaitsCDN() {
		return errors.New("CloudFront doesn't list the new distribution yet; run the same command again")
	}
	if err := s.require(g.Stage, checks...); err != nil {
		return err
	}
	return s.save(ctx)
}
