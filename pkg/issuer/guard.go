package issuer

import (
	"slices"

	"issuer-migrate/internal/check"
)

// Guard judges applying the manifest next to a cluster in the given state, whose
// manifest was base. It returns the issuers that the change retires: the caller
// must prove that no token of them is left. It also judges what can get tokens
// refused, or cut off AWS access, while the issuers stay the same.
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
	checks = append(checks, checkKeys(base, next)...)
	checks = append(checks, checkAuditPolicy(base, next)...)
	if changed || !base.Fields.Equal(next.Fields) {
		checks = append(checks, checkDiscovery(base, next)...)
	}
	checks = append(checks, checkAccess(base, next, changed)...)
	checks = append(checks, checkOrder(base, next)...)
	if len(list) > 1 && (changed || base.KubernetesVersion != next.KubernetesVersion) {
		checks = append(checks, CheckKubernetes("the manifest", next.KubernetesVersion, base.Issuers().Signer()))
		if changed && base.KubernetesVersion != next.KubernetesVersion {
			checks = append(checks, CheckKubernetes("the cluster", base.KubernetesVersion, base.Issuers().Signer()))
		}
	}
	for _, issuer := range list.without(base.Issuers()...).without("") {
		if check := checkURL(issuer, false); changed && check.Blocks() {
			checks = append(checks, check)
		}
	}
	return checks, retired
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
