package rollout

import (
	"cmp"
	"context"

	"issuer-migrate/internal/check"
	"issuer-migrate/internal/kops"
	"issuer-migrate/pkg/issuer"
)

func ownsSpec(_ context.Context, g *gate) issuer.Checks { return checkOwner(g.observer) }

// owner is who writes the spec, by the user's word. Only a rotation can do with another than kops.
func (o *observer) owner() string {
	owner := cmp.Or(o.config.Owner, o.record.Owner)
	if owner == OwnerKops || o.record.Rotation != nil && (owner == OwnerGit || owner == OwnerTerraform) {
		return owner
	}
	return ""
}

// checkOwner asks for the user's word that the spec is ours to edit.
func checkOwner(o *observer) issuer.Checks {
	switch owner := o.owner(); {
	case owner == OwnerKops:
		return issuer.Checks{issuer.Found(check.SpecOwner, issuer.Pass, "the spec is edited in kOps' state store, by your word")}
	case owner != "":
		return issuer.Checks{issuer.Found(check.SpecOwner, issuer.Pass, "the spec is left to %s", owner)}
	case o.record.Rotation != nil:
		return issuer.Checks{issuer.Found(check.SpecOwner, issuer.Fail, "this runs `kops update` and adds an audit log to the spec, which Git or Terraform may own").
			WithRemedy("If nothing else writes the spec, add --owner kops. If a pipeline does, add --owner git, or --owner terraform if `kops update` runs with --target=terraform.").WithFlag("--owner kops")}
	}
	return issuer.Checks{issuer.Found(check.SpecOwner, issuer.Fail, "this edits the spec in kOps' state store, and a Git pipeline or Terraform that owns the spec would revert that half way").
		WithRemedy("If nothing else writes the spec, add --owner kops. If Git or Terraform does (--target=terraform, or the kOps provider), edit the manifest with `issuer-migrate next -f FILE`, publish with `issuer-migrate publish`, and import the IAM provider with the block that it prints: see docs/gitops.md.").WithFlag("--owner kops")}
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

// nothingUnrolled keeps a roll from carrying somebody's earlier change to the control plane unannounced.
// Half way through a stage, or after one was undone, servers need an update because of us. The record
// tells the two apart: it has a digest of all else that they boot with, from when this last passed.
func nothingUnrolled(ctx context.Context, g *gate) issuer.Checks {
	const what = "tell whether the API servers' groups need an update already"
	id, now := check.KopsUnrolled, g.snapshot()
	listing, err := fetch(ctx, g.observer, "list the instances", g.Kops.Instances)
	var digest string
	if err == nil {
		digest, err = fetch(ctx, g.observer, "read what instances boot with", func(ctx context.Context) (string, error) { return g.move().bootDigest(ctx, g.observer) })
	}
	var checks issuer.Checks
	if err != nil {
		checks = unknown(id, what, err)
	}
	for _, in := range listing.Unrolled(now.Specs.Spec, now.Servers, now.Specs.Booting) {
		if err != nil || digest == g.record.BootDigest {
			break
		}
		found := issuer.Found(id, issuer.Fail, "group %s needs an update already, so replacing its instances also rolls out somebody's earlier change", in.Group).
			WithRemedy("Roll that out by itself first, with `kops rolling-update cluster --instance-group %s --yes`, or waive this to have it go along.", in.Group).WithFix(issuer.Consent)
		if g.record.BootDigest == "" && (in.OtherIssuers || len(now.Specs.Bootable) > 1) {
			found.Result, found.Message = issuer.Warn, "group "+in.Group+" needs an update for its "+g.record.Noun()+"s, which would hide any other change that is waiting"
			found.Remedy, found.Fix = "", issuer.Fix{}
		}
		found.Subject = in.Group
		checks = append(checks, found)
	}
	if g.Repair {
		checks = asWarnings(checks)
	}
	if err == nil && g.waivePreflight(checks).Open() {
		g.record.BootDigest = digest // whatever it has of somebody else's has now been announced
	}
	if len(checks) == 0 {
		return issuer.Checks{issuer.Found(id, issuer.Pass, "the roll carries no earlier change to the API servers")}
	}
	return checks
}

// keysSettled holds because any roll also gives the new servers whatever keys kOps has by then.
// It is asked between servers too, where what was waived in the preflight must not stop the roll.
func keysSettled(ctx context.Context, g *gate) issuer.Checks {
	return g.waivePreflight(checkKeys(ctx, g))
}

func checkKeys(ctx context.Context, g *gate) issuer.Checks {
	now := g.snapshot()
	served, checks := g.API.Keys(ctx, now.known())
	if g.Repair {
		checks = asWarnings(checks) // a rotation that is half done can't be finished while tokens are rejected
	}
	if !now.Specs.Stored {
		return checks
	}
	keys, err := fetch(ctx, g.observer, "read kOps' signing keys", func(ctx context.Context) (kops.Keys, error) { return g.Boot.Keys(ctx, now.Specs.Spec) })
	if err != nil {
		return append(checks, unknown(check.KeysRotation, "tell whether a key rotation is under way", err)...)
	}
	return append(checks, keys.Check(served, g.record.Store != nil && !g.goal.Back && !g.Repair)...)
}
