package rollout

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"issuer-migrate/pkg/issuer"
	"issuer-migrate/pkg/oidc"
)

// The account whose token is checked against the published keys. It has no permissions.
const proofNamespace, proofAccount = "kube-public", "default"

// site describes NEW's documents, with the keys that the API servers trust.
func (r *run) site(ctx context.Context) (oidc.Site, issuer.Checks) {
	keys, checks := r.api.Keys(ctx, r.known())
	site := oidc.Site{
		Issuer: r.record.To, Store: *r.record.Store, Cluster: r.cluster().Name, Keys: keys,
		Audiences: r.record.Audiences, IPv6Only: r.cluster().IPv6Only, StateACL: strings.TrimSpace(os.Getenv("KOPS_STATE_S3_ACL")),
		StateStores:  r.cluster().StateStores,
		CreateBucket: r.config.CreateBucket, AllowPublicPolicy: r.config.AllowPublicPolicy,
		// Whenever it comes up, a doubt about the bucket is one about the switch.
		Waived: func(c issuer.Check) bool { return r.lift(issuer.Switch, issuer.Checks{c})[0].Result == issuer.Waived },
	}
	if derived := r.cluster().StoreURL(site.Store); derived != site.Store.URL(site.IPv6Only) && derived != site.Issuer {
		// An early kOps doesn't know this issuer for the store's, and writes the documents with no public ACL.
		site.StateACL = cmp.Or(site.StateACL, "private")
	}
	if r.config.Kops.State != "" {
		site.StateStores = append(slices.Clone(site.StateStores), r.config.Kops.State)
	}
	if r.spec == nil || checks.Blocked() {
		return site, checks
	}
	var keypairs []byte
	if err := r.retry(ctx, "list kOps' signing keys", func() (err error) { keypairs, err = r.kops.Keypairs(ctx); return err }); err != nil {
		return site, append(checks, unknown("keys.rotation", "tell whether a key rotation is under way", err))
	}
	return site, append(checks, oidc.KeysetChecks(keypairs, keys)...)
}

// publish puts NEW's documents and provider in place, or says what it would do, and proves them.
func (r *run) publish(ctx context.Context, stage issuer.Stage) (issuer.Checks, error) {
	site, checks := r.site(ctx)
	if r.lift(stage, checks).Blocked() {
		return checks, nil
	}
	r.say("publishing to %s", site.Store)
	var found issuer.Checks
	err := r.retry(ctx, "publish to "+site.Store.String(), func() (err error) {
		var changes []string
		changes, found, err = r.cloud.Publish(ctx, site, !r.locked)
		r.report.Changes = append(r.report.Changes, changes...)
		return err
	})
	if checks = append(checks, found...); err != nil || r.lift(stage, found).Blocked() || !r.locked {
		return checks, err
	}
	return append(checks, r.proveSite(ctx, site)...), nil
}

// checkSite finds out whether our writes, and kOps' later ones, will be readable.
func (r *run) checkSite(ctx context.Context) issuer.Checks {
	return r.withSite(ctx, r.cloud.Preflight)
}

// prove checks from outside what is published for NEW and, while its tokens are about, for OLD.
func (r *run) prove(ctx context.Context) issuer.Checks {
	return r.withSite(ctx, r.proveSite)
}

func (r *run) withSite(ctx context.Context, check func(context.Context, oidc.Site) issuer.Checks) issuer.Checks {
	if r.record.Store == nil || r.config.ClusterOnly {
		return nil
	}
	site, checks := r.site(ctx)
	if len(site.Keys.Keys) == 0 {
		return checks
	}
	return append(checks, check(ctx, site)...)
}

func (r *run) proveSite(ctx context.Context, site oidc.Site) issuer.Checks {
	r.say("checking the published documents from outside")
	token, err := r.token(ctx, proofNamespace, proofAccount)
	if err != nil {
		return issuer.Checks{unknown("discovery.served", "check a token against the published keys", err)}
	}
	checks := r.cloud.Prove(ctx, site, token)
	if r.record.ServesOld() && r.stage() != issuer.Drop {
		checks = append(checks, r.cloud.Served(ctx, r.record.From, site.Keys)...)
	}
	return checks
}

func (r *run) token(ctx context.Context, namespace, account string) (token string, err error) {
	err = r.retry(ctx, fmt.Sprintf("get a token for %s/%s", namespace, account), func() (err error) {
		token, err = r.api.Token(ctx, namespace, account, issuer.STSAudience)
		return err
	})
	return token, err
}

// checkRoles is the safety rule for IAM: every role that trusts the signer must
// trust the next one. With the user's leave it adds what is missing.
func (r *run) checkRoles(ctx context.Context, signer, next string) issuer.Checks {
	if c := r.cluster(); r.config.ClusterOnly || !r.record.ServesOld() && (c.Cloud != "aws" || r.record.Store == nil) {
		return nil
	}
	r.say("looking for IAM roles that trust the outgoing issuer")
	var roles oidc.Roles
	err := r.retry(ctx, "list the IAM roles", func() (err error) {
		roles, err = r.cloud.Roles(ctx, signer, next, r.locked && r.config.AllowRoleEdits)
		r.report.Changes = append(r.report.Changes, roles.Changes...)
		return err
	})
	if err != nil {
		return issuer.Checks{unknown("roles.trust", "tell which roles trust "+signer, err)}
	}
	return roles.Checks
}

// checkLifecycle applies while a cluster that moves between stores is left to
// the user's own `kops update`. Once acknowledged, it stays so.
func (r *run) checkLifecycle() issuer.Checks {
	if !r.record.ServesOld() {
		return nil
	}
	check := issuer.CheckLifecycle()
	if slices.ContainsFunc(r.record.Waivers, func(w issuer.Waiver) bool { return w.ID == check.ID }) {
		check.Result = issuer.Waived
		r.asked = slices.DeleteFunc(r.asked, func(w issuer.Waiver) bool { return w.ID == check.ID })
	}
	return issuer.Checks{check}
}

// checkWayBack holds before OLD signs again: whatever gets AWS access through NEW must get it through OLD.
func (r *run) checkWayBack(ctx context.Context) issuer.Checks {
	if r.record.Store == nil || r.config.ClusterOnly {
		return nil
	}
	if r.record.ServesOld() {
		keys, checks := r.api.Keys(ctx, r.known())
		return slices.Concat(checks, r.cloud.Served(ctx, r.record.From, keys), r.checkRoles(ctx, r.record.To, r.record.From))
	}
	var checks issuer.Checks
	for _, feature := range r.cluster().IRSAFeatures() {
		checks = append(checks, issuer.CheckDependents(feature+" in the spec"))
	}
	pods, err := r.evidence.AWSUsers(ctx)
	if err != nil {
		return append(checks, unknown("rollback.dependents", "tell which pods use IRSA", err))
	}
	for _, pod := range pods {
		check := issuer.CheckDependents(fmt.Sprintf("pod %s/%s, which has a token for STS,", pod.Namespace, pod.Name))
		check.Subject = pod.Namespace + "/" + pod.Name
		checks = append(checks, check)
	}
	if len(checks) == 0 {
		checks = append(checks, issuer.Found("rollback.dependents", issuer.Pass, "nothing in the cluster gets AWS access through %s", r.record.To))
	}
	return checks
}

// snippet adds a text to the report, if it can be had. It is advice, so its absence stops nothing.
func (r *run) snippet(title, language string, text func() (string, error)) {
	if body, err := text(); err == nil {
		r.report.Snippets = append(r.report.Snippets, Snippet{Title: title, Language: language, Text: body})
	} else {
		r.say("left out %q: %v", title, err)
	}
}

func (r *run) offerImport(ctx context.Context) {
	site := oidc.Site{Issuer: r.record.To, Store: *r.record.Store, Cluster: r.cluster().Name}
	r.snippet("With --target=terraform, import the provider before the switch", "hcl", func() (string, error) { return r.cloud.ImportBlock(ctx, site) })
}
