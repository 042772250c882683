package rollout

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"issuer-migrate/internal/check"
	"issuer-migrate/pkg/issuer"
	"issuer-migrate/pkg/oidc"
)

// The account whose token is checked against the published keys. It has no permissions.
const proofNamespace, proofAccount = "kube-public", "default"

func hasStore(g *gate) bool { return g.record.Store != nil && !g.config.ClusterOnly }

// describeSite describes NEW's documents, with the keys that the API servers trust.
func describeSite(ctx context.Context, g *gate) (oidc.Site, issuer.Checks) {
	now := g.snapshot()
	keys, checks := g.API.Keys(ctx, now.known())
	site := oidc.Site{
		Issuer: g.record.To, Store: *g.record.Store, Cluster: now.Manifest.Name, Keys: keys,
		Audiences: g.record.Audiences, IPv6Only: now.Manifest.IPv6Only, StateACL: g.config.Kops.StateACL,
		S3Endpoint: g.config.Kops.S3Endpoint, S3Region: g.config.Kops.S3Region, Labels: now.Manifest.CloudLabels, CDN: g.config.CDN,
		StateStores:  now.Manifest.StateStores,
		CreateBucket: g.config.CreateBucket, AllowPublicPolicy: g.config.AllowPublicPolicy,
		Waived: func(c issuer.Check) bool { return g.waivePreflight(issuer.Checks{c}).Open() },
	}
	if derived := now.Manifest.StoreURL(site.Store); derived != site.Store.URL(site.IPv6Only) && derived != site.Issuer {
		// An early kOps doesn't know this issuer for the store's, and writes the documents with no public ACL.
		site.StateACL = cmp.Or(site.StateACL, "private")
	}
	if g.config.Kops.State != "" {
		site.StateStores = append(slices.Clone(site.StateStores), g.config.Kops.State)
	}
	return site, g.waivePreflight(checks)
}

// withSite looks at NEW's documents, for the check with this id.
func withSite(ctx context.Context, g *gate, id string, look func(context.Context, oidc.Site) issuer.Checks) issuer.Checks {
	if !hasStore(g) {
		return nil
	}
	site, checks := describeSite(ctx, g)
	if len(site.Keys.Keys) == 0 {
		return append(checks, noKeys(id, "judge the documents of "+site.Issuer)...)
	}
	return append(checks, look(ctx, site)...)
}

// inClusterAccount keeps every other look at IAM from passing in an account where there is nothing to find.
func inClusterAccount(ctx context.Context, g *gate) issuer.Checks {
	now := g.snapshot()
	instances, err := g.Objects.InstanceIDs(ctx, now.nodes())
	if err != nil {
		return g.warnIfRepairing(unknown(check.AWSAccount, "tell which instances the cluster has", err))
	}
	return g.warnIfRepairing(g.IAM.CheckAccount(ctx, now.Manifest.Name, cmp.Or(now.Manifest.Region, g.config.AWS.Region), instances))
}

// storeUsable finds out whether our writes, and kOps' later ones, will be readable.
func storeUsable(ctx context.Context, g *gate) issuer.Checks {
	return withSite(ctx, g, check.DiscoveryBucket, func(ctx context.Context, site oidc.Site) issuer.Checks {
		changes, checks := g.Store.Preflight(ctx, site)
		if !checks.Blocked() && g.goal.Stage != issuer.Trust {
			g.forecast.AWSChanges = append([]string{}, changes...)
		}
		return checks
	})
}

// documentsProven checks, as an anonymous reader, what is published for NEW and, while its tokens are about, for OLD.
func documentsProven(ctx context.Context, g *gate) issuer.Checks {
	if g.record.Store != nil && g.config.ClusterOnly && newTakesOver(g) {
		return issuer.Checks{issuer.Found(check.DiscoveryServed, issuer.Unknown, "with --cluster-only, the documents of %s were not looked at", g.record.To).
			WithRemedy("Run the gate before the switch without --cluster-only.")}
	}
	if g.record.Store == nil && g.record.ServesOld() && !g.config.ClusterOnly {
		return ownDocumentsServed(ctx, g)
	}
	return withSite(ctx, g, check.DiscoveryServed, func(ctx context.Context, site oidc.Site) issuer.Checks {
		g.say("checking the published documents without credentials")
		var checks issuer.Checks
		if token, err := stsToken(ctx, g.observer, proofNamespace, proofAccount); err != nil {
			checks = unknown(check.DiscoveryServed, "check a token against the published keys", err)
		} else {
			checks = g.Proof.Prove(ctx, site, token)
		}
		if g.record.ServesOld() && g.snapshot().stage() != issuer.Drop {
			checks = append(checks, g.Proof.Served(ctx, g.record.From, site.Keys)...)
		}
		return checks
	})
}

// ownDocumentsServed holds in a rename of a cluster with IRSA, where publishing NEW is left to the user.
func ownDocumentsServed(ctx context.Context, g *gate) issuer.Checks {
	if g.Stage == issuer.Trust {
		return nil
	}
	keys, checks := g.API.Keys(ctx, g.snapshot().known())
	if len(keys.Keys) == 0 {
		return append(checks, noKeys(check.DiscoveryServed, "judge the documents of "+g.record.To)...)
	}
	for _, c := range g.Proof.Served(ctx, g.record.To, keys) {
		if c.ID = check.DiscoveryServed; c.Result == issuer.Fail {
			c.Remedy = "Publish documents for it as you did for the old issuer, or give --discovery-store to have that done."
		}
		checks = append(checks, c)
	}
	return checks
}

func stsToken(ctx context.Context, o *observer, namespace, account string) (string, error) {
	return fetch(ctx, o, fmt.Sprintf("get a token for %s/%s", namespace, account), func(ctx context.Context) (string, error) {
		return o.API.Token(ctx, namespace, account, issuer.STSAudience)
	})
}

// oldStillServed holds before OLD signs again in a move between stores.
func oldStillServed(ctx context.Context, g *gate) issuer.Checks {
	if g.config.ClusterOnly || !g.record.ServesOld() {
		return nil
	}
	keys, checks := g.API.Keys(ctx, g.snapshot().known())
	if len(keys.Keys) == 0 {
		return g.warnIfRepairing(append(checks, noKeys(check.DiscoveryOldServed, "judge the documents of "+g.record.From)...))
	}
	return g.warnIfRepairing(append(checks, g.Proof.Served(ctx, g.record.From, keys)...))
}

// hasRoles reports whether IAM roles may trust the issuer that stops signing.
func hasRoles(g *gate) bool {
	onAWS := g.snapshot().Manifest.Cloud == "aws" && g.record.Store != nil
	return !g.config.ClusterOnly && (oldGaveAccess(g) || onAWS && !oldTakesOver(g))
}

// rolesTrustSigner is the safety rule for IAM: every role that trusts the signer must trust the next one.
func rolesTrustSigner(ctx context.Context, g *gate) issuer.Checks {
	if !hasRoles(g) {
		return nil
	}
	return g.warnIfRepairing(compareRoles(ctx, g, g.IAM.Roles).Checks)
}

// signers returns the issuer that stops signing, and the one that takes over.
func (g *gate) signers() (outgoing, incoming string) {
	if oldTakesOver(g) {
		return g.record.To, g.record.From
	}
	return g.record.From, g.record.To
}

// compareRoles calls IAM.Roles or IAM.EditRoles, from the signer to the next one.
func compareRoles(ctx context.Context, g *gate, call func(ctx context.Context, from, to string) oidc.Roles) oidc.Roles {
	g.say("looking for IAM roles that trust the outgoing issuer")
	signer, next := g.signers()
	return call(ctx, signer, next)
}

// oldStillInUse reports whether pods may take tokens of OLD to AWS, with no drop under way.
func oldStillInUse(g *gate) bool {
	now := g.snapshot()
	return g.record.ServesOld() && !g.config.ClusterOnly && !now.lacks(g.record.From) && !g.Back && !g.Repair && g.replaced == 0
}

// rolesKeepOld finds a role that has lost OLD while its tokens are about, as one does that Terraform builds on kOps' outputs.
func rolesKeepOld(ctx context.Context, g *gate) (checks issuer.Checks) {
	g.record.TrustingRoles, checks = g.IAM.StillTrusted(ctx, g.record.From, g.record.To, g.record.TrustingRoles)
	return g.waivePreflight(checks)
}

// nothingDependsOnNew holds before OLD signs again, unless OLD gives AWS access too.
func nothingDependsOnNew(ctx context.Context, g *gate) issuer.Checks {
	if g.config.ClusterOnly || g.record.ServesOld() || g.record.Store == nil && g.Before.Fields.Discovery == nil {
		return nil
	}
	var checks issuer.Checks
	for _, feature := range slices.Concat(g.After.IRSAFeatures(), g.snapshot().Specs.Applied.IRSAFeatures()) {
		checks = append(checks, issuer.CheckDependents(feature+" in the spec"))
	}
	pods, err := g.Tokens.AWSUsers(ctx)
	if err != nil {
		checks = append(checks, unknown(check.RollbackDependents, "tell which pods use IRSA", err)...)
	}
	for _, pod := range pods {
		dependent := issuer.CheckDependents(fmt.Sprintf("pod %s/%s, which has a token for STS,", pod.Namespace, pod.Name))
		dependent.Subject = pod.Namespace + "/" + pod.Name
		checks = append(checks, dependent)
	}
	if len(checks) == 0 {
		checks = append(checks, issuer.Found(check.RollbackDependents, issuer.Pass, "nothing in the cluster gets AWS access through %s", g.record.To))
	}
	return g.warnIfRepairing(checks)
}

func lifecycleAcknowledged(_ context.Context, g *gate) issuer.Checks {
	return checkLifecycle(g.observer)
}

// checkLifecycle applies while a cluster that moves between stores is left to the user's own `kops update`.
// Its waiver is the user's word about their pipeline, and so holds for the whole migration.
func checkLifecycle(o *observer) issuer.Checks {
	if !o.record.ServesOld() {
		return nil
	}
	lifecycle := issuer.CheckLifecycle().WithFix(issuer.Consent)
	if slices.ContainsFunc(o.record.Waivers, func(w issuer.Waiver) bool { return w.ID == lifecycle.ID }) {
		lifecycle.Result = issuer.Waived
		o.waivers.withdraw(lifecycle.ID)
	}
	return issuer.Checks{lifecycle}
}

// noKeys is the finding of a check that had no key of the API servers to go by.
func noKeys(id, what string) issuer.Checks {
	return unknown(id, what, errors.New("no signing key of the API servers is known"))
}

// foreseeDocuments leaves to the preflight what the run would publish itself.
func foreseeDocuments(ctx context.Context, g *gate) issuer.Checks {
	if publish.wanted(g) {
		return nil
	}
	return documentsProven(ctx, g)
}

// foreseeRoles only warns of the roles that the run would edit.
func foreseeRoles(ctx context.Context, g *gate) issuer.Checks {
	checks := rolesTrustSigner(ctx, g)
	for i, c := range checks {
		if editRoles.wanted(g) && c.Blocks() && c.Fix.Action == issuer.GiveFlag {
			checks[i].Result = issuer.Warn
		}
	}
	return checks
}
