package rollout

import (
	"context"
	"errors"
	"slices"
	"strings"

	"issuer-migrate/pkg/issuer"
	"issuer-migrate/pkg/oidc"
)

var errNoStore = errors.New("there is nothing to publish for a plain rename: give --discovery-store s3://BUCKET/PREFIX")

// Publish puts NEW's discovery document and keys into S3, makes the IAM provider,
// and proves both from outside. Without Yes it says what it would change.
func (m *Migrator) Publish(ctx context.Context) (Report, error) {
	return m.do(ctx, func(r *run) error {
		ctx, err := r.beginPublishing(ctx)
		if err != nil {
			return err
		}
		checks, err := r.publish(ctx, issuer.Switch)
		if err != nil {
			return err
		}
		if !checks.Blocked() && r.signs(r.record.From) {
			roles := r.checkRoles(ctx, r.record.From, r.record.To)
			if !r.locked && r.config.AllowRoleEdits {
				roles = soften(roles) // the run with --yes sees to them
			}
			checks = append(checks, roles...)
			if r.record.Owner != "kops" {
				r.offerImport(ctx)
			}
		}
		return r.require(issuer.Switch, checks...)
	})
}

// Files returns what Publish would put into AWS as files, by name, for teams
// whose AWS changes go through review. It changes nothing in AWS.
func (m *Migrator) Files(ctx context.Context) (files map[string][]byte, report Report, err error) {
	report, err = m.do(ctx, func(r *run) error {
		ctx, err := r.beginPublishing(ctx)
		if err != nil {
			return err
		}
		site, checks := r.site(ctx)
		if err := r.require(issuer.Switch, checks...); err != nil {
			return err
		}
		files, err = oidc.Files(site)
		return err
	})
	return files, report, err
}

func (r *run) beginPublishing(ctx context.Context) (context.Context, error) {
	if r.config.ClusterOnly {
		return nil, errors.New("publishing takes AWS, which --cluster-only leaves alone")
	}
	ctx, checks, err := r.beginWriting(ctx, kopsChecked)
	if err != nil {
		return nil, err
	}
	if err := r.requireTarget(checks); err != nil {
		return nil, err
	}
	if r.record.Store == nil {
		return nil, errNoStore
	}
	concerned := slices.DeleteFunc(r.record.Validate(r.cluster()), func(c issuer.Check) bool {
		return !strings.HasPrefix(c.ID, "discovery.") && c.ID != "issuer.url"
	})
	return ctx, r.require(issuer.Switch, slices.Concat(checks, concerned, issuer.Checks{r.checkKnown()})...)
}
