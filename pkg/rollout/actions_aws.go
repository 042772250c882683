package rollout

import (
	"context"

	"issuer-migrate/internal/check"
	"issuer-migrate/pkg/issuer"
	"issuer-migrate/pkg/oidc"
)

// publish puts NEW's documents and provider in place. Without the lock it says what it would do.
var publish = &action{wanted: hasStore, take: func(ctx context.Context, s *session, g *gate, prove requirement) (issuer.Checks, error) {
	site, checks := describeSite(ctx, g)
	if len(site.Keys.Keys) == 0 {
		return checks, stop(append(g.waivePreflight(checks), noKeys(check.DiscoveryDocuments, "write the documents")...)...)
	}
	if checks = g.waivePreflight(checks); checks.Blocked() {
		return checks, nil
	}
	s.say("publishing to %s", site.Store)
	found, err := fetch(ctx, s.observer, "publish to "+site.Store.String(), func(ctx context.Context) (issuer.Checks, error) {
		changes, found, err := s.write.Publisher.Publish(ctx, site, !s.locked)
		s.report.Changes = append(s.report.Changes, changes...)
		return found, err
	})
	if checks = append(checks, g.waivePreflight(found)...); err != nil || checks.Blocked() || !s.locked {
		return checks, err
	}
	return append(checks, prove(ctx, g)...), nil
}}

// editRoles makes the IAM roles that trust the signer trust the next one too.
var editRoles = &action{
	wanted: func(g *gate) bool { return g.config.AllowRoleEdits && hasRoles(g) },
	take: func(ctx context.Context, s *session, g *gate, _ requirement) (issuer.Checks, error) {
		// The edit reports on the roles as it leaves them. IAM may take a while to show that to a second look.
		roles := compareRoles(ctx, g, func(ctx context.Context, from, to string) oidc.Roles {
			return s.write.IAM.EditRoles(ctx, from, to, g.roleWaived)
		})
		s.report.Changes = append(s.report.Changes, roles.Changes...)
		return g.warnIfRepairing(roles.Checks), nil
	},
}

// offerImport is for a first provider. In a move, its address is taken by the old one, or kOps declares none.
func offerImport(ctx context.Context, s *session) {
	if s.record.ServesOld() {
		return
	}
	site := oidc.Site{Issuer: s.record.To, Store: *s.record.Store, Cluster: s.snapshot().Manifest.Name}
	s.snippet("With --target=terraform, import the provider before the switch", "hcl", func() (string, error) { return s.IAM.ImportBlock(ctx, site) })
}
