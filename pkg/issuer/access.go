package issuer

import (
	"slices"
	"strings"

	"issuer-migrate/internal/check"
)

// checkAccess finds the ways in which a change can cut pods off from AWS. changed is true if it also changes the issuers.
func checkAccess(base, next Cluster, changed bool) Checks {
	checks := checkFeatures(base, next, changed)
	if base.Issuers().Signer() == next.Issuers().Signer() {
		return append(checks, checkSignerServed(base, next)...)
	}
	return append(checks, checkNewSigner(base, next)...)
}

// checkFeatures judges the IRSA settings that a change turns on or off.
func checkFeatures(base, next Cluster, changed bool) Checks {
	var checks Checks
	signer := next.Issuers().Signer()
	added := Issuers(next.IRSAFeatures()).without(base.IRSAFeatures()...)
	switch {
	case len(added) == 0:
	case changed || !next.mayServeIRSA(signer) || next.Fields.Discovery == nil && next.isDefault(signer):
		checks = append(checks, tooEarly(added))
	case !next.Fields.Discovery.hasProvider():
		checks = append(checks, Found(check.IRSATooEarly, Warn, "%s needs IRSA to work, and kOps doesn't manage an IAM provider for %s", strings.Join(added, " and "), signer).
			WithRemedy("Prove it first, with `issuer-migrate verify --role-arn ARN --service-account NAMESPACE/NAME`."))
	}
	lost := Issuers(base.RoleAccounts).without(next.RoleAccounts...)
	if base.PodIdentityWebhook && !next.PodIdentityWebhook {
		lost = append(lost, "the pods that podIdentityWebhook serves")
	}
	if len(lost) > 0 {
		checks = append(checks, Found(check.IRSACutOff, Warn, "the change takes the IAM role away from %s", lost).
			WithRemedy("Make sure that they have other credentials, or need none."))
	}
	return checks
}

// checkSignerServed judges a change of the discovery block under a signer that stays.
func checkSignerServed(base, next Cluster) Checks {
	id := check.IRSACutOff
	before, after, signer := base.Fields.Discovery, next.Fields.Discovery, base.Issuers().Signer()
	old, hadStore := before.store()
	// A block that came too early served nobody.
	if !hadStore || base.isDefault(signer) || !base.mayServeIRSA(signer) || slices.ContainsFunc(next.Fields.Additional, old.serves) {
		return nil
	}
	const remedy = "Leave that as it is. If you have taken it over, in Terraform's state too, or no role trusts the issuer, waive this check."
	store, hasStore := after.store()
	switch {
	case !hasStore || !store.same(old):
		checks := Checks{Found(id, Fail, "%s goes on signing, but kOps stops looking after its documents in %s: they go stale at the next change of key, and --target=terraform deletes them", signer, old).
			WithRemedy(remedy)}
		if features := base.IRSAFeatures(); after == nil && len(features) > 0 {
			checks = append(checks, CheckDependents(Issuers(features).String()))
		}
		return checks
	case before.EnableProvider && !after.EnableProvider:
		return Checks{Found(id, Fail, "enableAWSOIDCProvider is turned off, upon which --target=terraform deletes the IAM provider of %s", signer).WithRemedy(remedy)}
	case !before.EnableProvider && after.EnableProvider:
		return Checks{Found(id, Warn, "kOps takes over any IAM provider of %s, and removes each audience but amazonaws.com and additionalAudiences", signer).
			WithRemedy("List every audience of the provider in additionalAudiences.")}
	}
	if lost := Issuers(before.AdditionalAudiences).without(after.AdditionalAudiences...).without("amazonaws.com"); after.EnableProvider && len(lost) > 0 {
		return Checks{Found(id, Fail, "additionalAudiences loses %s, which kOps removes from the IAM provider; STS then refuses tokens for it", lost).
			WithRemedy("Keep it. If no pod asks for it, waive this check.")}
	}
	return nil
}

// checkNewSigner judges a change of signer in a cluster that may use IRSA.
func checkNewSigner(base, next Cluster) Checks {
	before, after := base.Fields.Discovery, next.Fields.Discovery
	signer, features := next.Issuers().Signer(), Issuers(base.IRSAFeatures())
	if !base.mayServeIRSA(base.Issuers().Signer()) {
		return nil
	}
	var checks Checks
	if len(features) > 0 && after == nil {
		if next.isDefault(signer) || !next.mayServeIRSA(signer) {
			return Checks{CheckDependents(features.String())}
		}
		checks = Checks{Found(check.RollbackDependents, Warn, "%s depends on the signing issuer for AWS access, and kOps publishes nothing for %s", features, signer).
			WithRemedy("Make sure that it has documents and an IAM provider of your own.")}
	}
	if base.hasKopsRoles() || before != nil && after != nil && before.Store != after.Store {
		checks = append(checks, CheckLifecycle())
	}
	return checks
}

// LifecycleOverride is the value of kops' --lifecycle-overrides that leaves IAM roles as they are.
const LifecycleOverride = "IAMRole=ExistsAndWarnIfChanges"

// CheckLifecycle is the finding that the user acknowledges by waiving it.
func CheckLifecycle() Check {
	return Found(check.RolesLifecycle, Fail, "a plain `kops update` makes kOps' IAM roles trust the signing issuer alone, at once, while pods hold tokens of the other for up to 19.2 h").
		WithRemedy("Until the drop, every `kops update` of yours must carry --lifecycle-overrides %s. With --target=terraform that doesn't work, and `terraform apply` would also delete the outgoing issuer's documents and provider: follow the steps that `issuer-migrate next --terraform DIR` prints instead. Then say so with --waive roles.lifecycle.", LifecycleOverride).
		WithFix(Consent)
}

// CheckDependents is the finding that something would lose its AWS access if NEW stopped signing.
func CheckDependents(what string) Check {
	return Found(check.RollbackDependents, Fail, "%s depends on the signing issuer for AWS access, and would lose it", what).
		WithRemedy("Move it back to instance roles or other credentials first.")
}
