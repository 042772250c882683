package issuer

import (
	"slices"

	"issuer-migrate/internal/check"
)

// GuardOffline judges a change of manifest, taking base to be what every API
// server runs. It can't know of holders, so it blocks the removal of any issuer.
func GuardOffline(base, next Cluster) Checks {
	state := State{Running: []Acceptor{{Name: "a server with the base configuration", Issuers: base.Issuers()}}}
	checks, retired := Guard(state, base, next)
	for _, issuer := range retired {
		checks = append(checks, Found(check.HoldersUnproven, Unknown, "the change removes %s, and offline nothing shows that no token of it is left", issuer).
			WithRemedy("Run `issuer-migrate guard -f FILE` against the live cluster. In a review job without access, add --waive holders.unproven and leave the proof to the live run before `kops update`."))
	}
	return append(checks, Found(check.LiveUnchecked, Warn, "judged from the two manifests alone: the base may not be rolled out yet").
		WithRemedy("Run `issuer-migrate guard -f FILE` against the live cluster just before `kops update`."))
}

// Guard judges applying the manifest next to a cluster in the given state, whose
// manifest was base. It returns the issuers that the change retires: the caller
// must prove that no token of them is left. Changes that leave the issuers alone pass.
func Guard(state State, base, next Cluster) (Checks, Issuers) {
	list := next.Issuers()
	added, retired := state.Step(list)
	changed := slices.ContainsFunc(state.Running, func(a Acceptor) bool { return !a.Issuers.Equivalent(list) })

	checks := append(Checks{CheckStep(added)}, checkList(next, list)...)
	checks = append(checks, CheckAudiences(base.Audiences(), next.Audiences()))
	if !slices.Equal(base.FlagOverrides, next.FlagOverrides) || changed {
		overridden := next
		overridden.FlagOverrides = union(next.FlagOverrides, base.FlagOverrides)
		checks = append(checks, checkOverrides(overridden)...)
	}
	if changed || !base.Fields.Equal(next.Fields) {
		checks = append(checks, checkDiscovery(base, next)...)
	}
	if !changed {
		return checks, retired
	}
	if len(list) > 1 {
		checks = append(checks, CheckKubernetes("the manifest", next.KubernetesVersion, base.Issuers().Signer()))
		if base.KubernetesVersion != next.KubernetesVersion {
			checks = append(checks, CheckKubernetes("the cluster", base.KubernetesVersion, base.Issuers().Signer()))
		}
	}
	for _, issuer := range list.without(base.Issuers()...) {
		if check := checkURL(issuer, false); check.Blocks() {
			checks = append(checks, check)
		}
	}
	if features := Issuers(next.IRSAFeatures()).without(base.IRSAFeatures()...); len(features) > 0 {
		checks = append(checks, tooEarly(features))
	}
	if movesRoles(base, next) {
		checks = append(checks, CheckLifecycle())
	}
	return checks, retired
}

// movesRoles reports whether the signer moves from one store to another, upon
// which kOps rewrites the trust of the IAM roles that it manages.
func movesRoles(base, next Cluster) bool {
	before, after := base.Fields.Discovery, next.Fields.Discovery
	return before != nil && after != nil && before.EnableProvider && before.Store != after.Store &&
		base.Issuers().Signer() != next.Issuers().Signer()
}

// LifecycleOverride is the value of kops' --lifecycle-overrides that leaves IAM roles as they are.
const LifecycleOverride = "IAMRole=ExistsAndWarnIfChanges"

// CheckLifecycle is the finding that the user acknowledges by waiving it.
func CheckLifecycle() Check {
	return Found(check.RolesLifecycle, Fail, "a plain `kops update` makes kOps' IAM roles trust the signing issuer alone, at once, while pods hold tokens of the other for up to 19.2 h").
		WithRemedy("Until the drop, every `kops update` of yours must carry --lifecycle-overrides %s. When it does, say so with --waive roles.lifecycle.", LifecycleOverride)
}

// CheckAudiences fails if the API servers' audiences change.
func CheckAudiences(running, next []string) Check {
	id := check.AudiencesChanged
	before, after := Issuers(running), Issuers(next)
	if len(before.without(after...)) == 0 && len(after.without(before...)) == 0 {
		return Found(id, Pass, "apiAudiences stays as it is")
	}
	return Found(id, Fail, "apiAudiences changes from %s to %s, which can reject held tokens just as a new issuer does", before, after).
		WithRemedy("Leave apiAudiences alone. IRSA doesn't need it: its audience belongs in serviceAccountIssuerDiscovery.additionalAudiences.")
}

// checkDiscovery judges a changed discovery block. kOps writes the documents
// and the provider for whichever issuer signs.
func checkDiscovery(base, next Cluster) Checks {
	checks := supported(next, Target{})
	list := next.Issuers()
	store, ok := next.Fields.Discovery.store()
	if !ok {
		if features := base.IRSAFeatures(); base.Fields.Discovery != nil && next.Fields.Discovery == nil && len(features) > 0 {
			checks = append(checks, CheckDependents(Issuers(features).String()))
		}
		return checks
	}
	old, hadStore := base.Fields.Discovery.store()
	keepsStore := hadStore && old.same(store)
	signer, oldSigner := list.Signer(), base.Issuers().Signer()
	switch {
	case store.serves(signer):
		if oldSigner != signer && (keepsStore && !base.isDefault(oldSigner) || store.isAt(oldSigner)) {
			checks = append(checks, sameStore(oldSigner, store))
		}
	case slices.ContainsFunc(list[1:], store.serves) || next.isDefault(signer) && !keepsStore:
		checks = append(checks, Found(check.DiscoveryTooEarly, Fail, "%s signs, so kOps would fill %s with private documents that name it, and make an IAM provider for it", signer, store).
			WithRemedy("Add serviceAccountIssuerDiscovery only in the change that makes the store's issuer sign."))
	case oldSigner != signer && (keepsStore || store.isAt(oldSigner)):
		checks = append(checks, sameStore(oldSigner, store))
	}
	checks = append(checks, store.checkBucket()...)
	if !keepsStore {
		for _, check := range append(store.checkPrefix(), store.checkStateStores(signer, next.StateStores)...) {
			// A step from one store to another may be a rollback, and the way back must stay open.
			if hadStore {
				check.Result = Warn
			}
			checks = append(checks, check)
		}
	}
	return append(checks, checkAudience(next)...)
}

func sameStore(old string, store Store) Check {
	return Found(check.DiscoverySameStore, Fail, "kOps would overwrite the documents of %s in %s while its tokens are in use", old, store).
		WithRemedy("Give the new issuer another bucket or prefix.")
}

// CheckDependents is the finding that something would lose its AWS access if NEW stopped signing.
func CheckDependents(what string) Check {
	return Found(check.RollbackDependents, Fail, "%s depends on the signing issuer for AWS access, and would lose it", what).
		WithRemedy("Move it back to instance roles or other credentials first.")
}
