package rollout

import (
	"context"
	"errors"
	"slices"

	"issuer-migrate/internal/check"
	"issuer-migrate/pkg/issuer"
	"issuer-migrate/pkg/oidc"
)

// Publish takes the AWS actions of the gate before the switch, at any stage. Without Yes it says what it would change.
func (e *Engine) Publish(ctx context.Context) (Report, error) {
	return e.run(ctx, func(s *session) error {
		ctx, g, err := openToPublish(ctx, s)
		if err != nil {
			return err
		}
		if err := s.require(g.Stage, append(inClusterAccount(ctx, g), keysSettled(ctx, g)...)...); err != nil {
			return err
		}
		if s.awaitsCDN() && s.locked {
			if err := createCDN(ctx, s, g); err != nil {
				return err
			}
		}
		checks, err := publish.take(ctx, s, g, documentsProven)
		if err != nil {
			return err
		}
		if err := s.require(g.Stage, checks...); err != nil || !s.snapshot().signs(s.record.From) {
			return err
		}
		switch {
		case !editRoles.wanted(g) || !s.locked:
			checks = foreseeRoles(ctx, g)
		default:
			if checks, err = editRoles.take(ctx, s, g, rolesTrustSigner); err != nil {
				return err
			}
		}
		if s.record.Owner != OwnerKops {
			offerImport(ctx, s)
		}
		return s.require(g.Stage, checks...)
	})
}

// Files returns what Publish would put into AWS as files, by name. It changes nothing in AWS.
func (e *Engine) Files(ctx context.Context) (files map[string][]byte, report Report, err error) {
	report, err = e.run(ctx, func(s *session) error {
		ctx, g, err := openToPublish(ctx, s)
		if err != nil {
			return err
		}
		site, checks := describeSite(ctx, g)
		if err := s.require(g.Stage, append(checks, keysSettled(ctx, g)...)...); err != nil {
			return err
		}
		if len(site.Keys.Keys) == 0 {
			return stop(noKeys(check.DiscoveryDocuments, "write the documents")...)
		}
		files, err = oidc.Files(site)
		return err
	})
	return files, report, err
}

func openToPublish(ctx context.Context, s *session) (context.Context, *gate, error) {
	if s.config.ClusterOnly {
		return nil, nil, errors.New("publishing takes AWS, which --cluster-only leaves alone")
	}
	ctx, err := open(ctx, s, opening{kind: issuersOnly, kops: kopsChecked, writes: anyState})
	if err == nil {
		err = requireTarget(s)
	}
	if err != nil {
		return nil, nil, err
	}
	if s.record.Store == nil {
		return nil, nil, errors.New("there is nothing to publish for a plain rename: give --discovery-store s3://BUCKET/PREFIX")
	}
	now := s.snapshot()
	concerned := slices.DeleteFunc(s.record.Validate(now.Manifest), func(c issuer.Check) bool { return !check.Is(c.ID, check.AboutStore) })
	g := &gate{observer: s.observer, Transition: Transition{Stage: issuer.Switch}}
	return ctx, g, s.require(g.Stage, slices.Concat(s.opening, concerned, issuer.Checks{checkKnown(now)})...)
}
