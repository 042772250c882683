package engine

import (
	"cmp"
	"context"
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
		Audiences: g.record.Audiences, IPv6Only: now.Manifest.IPv6Only, StateACL: g.config.StateACL,
		S3Endpoint: g.config.S3Endpoint, S3Region: g.config.S3Region, Labels: now.Manifest.CloudLabels, CDN: g.config.CDN,
		StateStores:  now.Manifest.StateStores,
		CreateBucket: g.config.CreateBucket, AllowPublicPolicy: g.config.AllowPublicPolicy,
		Waived: func(c issuer.Check) bool { return g.waivePreflight(issuer.Checks{c}).Open() },
	}
	if derived := now.Manifest.StoreURL(site.Store); derived != site.Store.URL(site.IPv6Only) && derived != site.Issuer {
		// An early kOps doesn't know this issuer for the store's, and writes the documents with no public ACL.
		site.StateACL = cmp.Or(site.StateACL, "private")
	}
	if g.config.State != "" {
		site.StateStores = append(slices.Clone(site.StateStores), g.config.State)
	}
	if !now.Specs.Stored || checks.Blocked() {
		return site, checks
	}
	keypairs, err := fetch(ctx, g.observer, "list kOps' signing keys", g.Kops.Keypairs)
	if err != nil {
		return site, append(checks, unknown(check.KeysRotation, "tell whether a key rotation is under way", err)...)
	}
	return site, append(checks, oidc.KeysetChecks(keypairs, keys)...)
}

func withSite(ctx context.Context, g *gate, look func(context.Context, oidc.Site) issuer.Checks) issuer.Checks {
	if !hasStore(g) {
		return nil
	}
	site, checks := describeSite(ctx, g)
	if len(site.Keys.Keys) == 0 {
		return checks
	}
	return append(checks, look(ctx, site)...)
}

// inClusterAccount keeps every other look at IAM from passing in an account where there is nothing to find.
func inClusterAccount(ctx context.Context, g *gate) issuer.Checks {
	now := g.snapshot()
	var nodes []string
	for _, server := range now.known() {
		nodes = append(nodes, server.Node)
	}
	return g.unlessReclaiming(g.CheckAccount(ctx, now.Manifest.Name, cmp.Or(now.Manifest.Region, g.config.Region), nodes))
}

// storeUsable finds out whether our writes, and kOps' later ones, will be readable.
func storeUsable(ctx context.Context, g *gate) issuer.Checks {
	return withSite(ctx, g, g.AWS.Preflight)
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
	return withSite(ctx, g, func(ctx context.Context, site oidc.Site) issuer.Checks {
		g.say("checking the published documents without credentials")
		token, err := stsToken(ctx, g.observer, proofNamespace, proofAccount)
		if err != nil {
			return unknown(check.DiscoveryServed, "check a token against the published keys", err)
		}
		checks := g.AWS.Prove(ctx, site, token)
		if g.record.ServesOld() && g.snapshot().stage() != issuer.Drop {
			checks = append(checks, g.AWS.Served(ctx, g.record.From, site.Keys)...)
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
	for _, c := range g.AWS.Served(ctx, g.record.To, keys) {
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
	return g.unlessReclaiming(append(checks, g.AWS.Served(ctx, g.record.From, keys)...))
}

// hasRoles reports whether IAM roles may trust the issuer that stops signing.
func hasRoles(g *gate) bool {
	onAWS := g.snapshot().Manifest.Cloud == "aws" && g.record.Store != nil
	return !g.config.ClusterOnly && (g.record.ServesOld() || onAWS && !oldTakesOver(g))
}

// rolesTrustSigner is the safety rule for IAM: every role that trusts the signer must trust the next one.
func rolesTrustSigner(ctx context.Context, g *gate) issuer.Checks {
	if !hasRoles(g) {
		return nil
	}
	roles, checks := compareRoles(ctx, g, g.Roles)
	return g.unlessReclaiming(append(checks, roles.Checks...))
}

// compareRoles calls Readers.Roles or Writers.EditRoles, from the signer to the next one.
func compareRoles(ctx context.Context, g *gate, call func(ctx context.Context, from, to string) (oidc.Roles, error)) (oidc.Roles, issuer.Checks) {
	signer, next := g.record.From, g.record.To
	if oldTakesOver(g) {
		signer, next = next, signer
	}
	g.say("looking for IAM roles that trust the outgoing issuer")
	var changes []string
	roles, err := fetch(ctx, g.observer, "list the IAM roles", func(ctx context.Context) (oidc.Roles, error) {
		roles, err := call(ctx, signer, next)
		changes = append(changes, roles.Changes...)
		return roles, err
	})
	if err != nil {
		return oidc.Roles{Changes: changes}, unknown(check.RolesTrust, "tell which roles trust "+signer, err)
	}
	roles.Changes = changes
	return roles, nil
}

// nothingDependsOnNew holds before OLD signs again, unless OLD gives AWS access too.
func nothingDependsOnNew(ctx context.Context, g *gate) issuer.Checks {
	verifiers := issuer.CheckVerifiers(g.record.To, g.Signer)
	if g.config.ClusterOnly || g.record.ServesOld() || g.record.Store == nil && g.Before.Fields.Discovery == nil {
		return issuer.Checks{verifiers}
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
	return append(g.unlessReclaiming(checks), verifiers)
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
	lifecycle := issuer.CheckLifecycle()
	if slices.ContainsFunc(o.record.Waivers, func(w issuer.Waiver) bool { return w.ID == lifecycle.ID }) {
		lifecycle.Result = issuer.Waived
		o.waivers.withdraw(lifecycle.ID)
	}
	return issuer.Checks{lifecycle}
}
