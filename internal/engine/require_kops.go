package engine

import (
	"context"

	"issuer-migrate/internal/check"
	"issuer-migrate/internal/kops"
	"issuer-migrate/pkg/issuer"
)

func ownsSpec(_ context.Context, g *gate) issuer.Checks { return checkOwner(g.observer) }

// checkOwner asks for the user's word that the spec is ours to edit.
func checkOwner(o *observer) issuer.Checks {
	if o.config.Owner == "kops" || o.config.Owner == "" && o.record.Owner == "kops" {
		return issuer.Checks{issuer.Found(check.SpecOwner, issuer.Pass, "the spec is edited in kOps' state store, by your word")}
	}
	return issuer.Checks{issuer.Found(check.SpecOwner, issuer.Fail, "this edits the spec in kOps' state store, and a Git pipeline or Terraform that owns the spec would revert that half way").
		WithRemedy("If nothing else writes the spec, add --owner kops. If Git or Terraform does (--target=terraform, or the kOps provider), edit the manifest with `issuer-migrate next -f FILE`, publish with `issuer-migrate publish`, and import the IAM provider with the block that it prints: see docs/gitops.md.")}
}

// kopsWorks finds out, before the spec is touched, whether this kops could replace a server.
func kopsWorks(ctx context.Context, g *gate) issuer.Checks {
	listing, err := fetch(ctx, g.observer, "list the instances", g.Kops.Instances)
	g.stored.groups.Learn(listing, g.stored.spec.Cluster, g.servers)
	return issuer.Checks{kops.CheckAPI(listing, err), checkKopsVersion(ctx, g.observer)}
}

func checkKopsVersion(ctx context.Context, o *observer) issuer.Check {
	found, err := fetch(ctx, o, "ask kops for its version", func(ctx context.Context) (issuer.Check, error) {
		binary, cluster, err := o.Kops.Versions(ctx)
		if err != nil {
			return issuer.Check{}, err
		}
		return kops.CheckVersions(binary, cluster, o.record.From)
	})
	if err != nil {
		return unknown(check.KopsVersion, "compare kOps versions", err)[0]
	}
	return found
}

// nothingElsePending keeps us from applying changes that are someone else's.
func nothingElsePending(ctx context.Context, g *gate) issuer.Checks {
	pending, err := g.stored.preview(ctx)
	checks := issuer.Checks{pending.Check()}
	if err != nil {
		checks = unknown(check.KopsPending, "tell what is pending", err)
	}
	// Restoring an issuer is urgent, but not worth the user's own roles or security groups.
	if g.snapshot().Phase() == Restoring && len(pending.Overrides()) == 0 {
		return asWarnings(checks)
	}
	return checks
}
