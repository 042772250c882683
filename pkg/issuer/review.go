package issuer

import (
	"slices"

	"issuer-migrate/internal/check"
)

const leaveToLiveGuard = "Run `issuer-migrate guard -f FILE` against the live cluster. In a review job without access, add --waive holders.unproven and leave the proof to the live run before `kops update`."

// GuardOffline judges a change of manifest, taking base to be what every API
// server runs. It can't know of holders, so it blocks the removal of any issuer.
// From is the old issuer, and Store and BucketRegion are the new one's.
func (t Target) GuardOffline(base, next Cluster) Checks {
	if unfilled := append(checkFilledIn(base), checkFilledIn(next)...); unfilled.Blocked() {
		return unfilled.distinct()
	}
	base, next, checks := t.locateStores(base, next)
	if checks.Blocked() {
		return checks
	}
	if t.From != "" {
		checks = append(checks, t.checkFromOfChange(base, next)...)
		if checks.Blocked() {
			return checks
		}
		// An issuer that kOps derives is only our reading of the manifest, and the user may know better.
		if base.Fields.Issuer == "" && !base.Issuers().Accepts(t.From) && !base.Fields.Equal(next.Fields) {
			base.Fields.Issuer = t.From
			if store, ok := base.Fields.Discovery.store(); ok && !store.isAt(t.From) && base.isDefault(t.From) {
				base.Fields.Discovery = nil // it was added, and never applied
			}
		}
	}
	before, after := base.Issuers(), next.Issuers()
	found, retired := Guard(State{Running: []Acceptor{{Name: "a server with the base configuration", Issuers: before}}}, base, next)
	if t.From != "" && !before.Accepts(t.From) {
		// OLD need not be a URL, and the way back to it must stay open.
		found = slices.DeleteFunc(found, func(c Check) bool { return c == checkURL(t.From, false) })
	}
	checks = append(checks, found...)
	for _, issuer := range retired {
		checks = append(checks, Found(check.HoldersUnproven, Unknown, "the change removes %s, and offline nothing shows that no token of it is left", issuer).
			WithRemedy(leaveToLiveGuard))
	}
	checks = append(checks, checkOrderOffline(base, next)...)
	if !before.Equivalent(after) {
		checks = slices.Concat(checks, t.checkAsPlanned(base, next), checkGroups(next), checkUpgrade(base, next))
	}
	if before.Signer() != after.Signer() {
		checks = append(checks, CheckVerifiers(before.Signer(), after.Signer()))
	}
	checks = append(checks, Found(check.LiveUnchecked, Warn, "judged from the two manifests alone: the base may not be rolled out yet").
		WithRemedy("Run `issuer-migrate guard -f FILE` against the live cluster just before `kops update`."))
	return checks.distinct()
}

// locateStores fills in the regions of the two manifests' stores, and says where the verdict rests on a guess.
func (t Target) locateStores(base, next Cluster) (Cluster, Cluster, Checks) {
	old, baseDerives := base.derivesFrom()
	store, nextDerives := next.derivesFrom()
	meant := old.Bucket // the bucket that --bucket-region is about
	if named, err := ParseStore(t.Store); err == nil {
		meant = named.Bucket
	} else if store.Bucket != "" {
		meant = store.Bucket
	}
	if t.BucketRegion != "" && old.Bucket == meant {
		base.StoreRegion = t.BucketRegion
	}
	if t.BucketRegion != "" && store.Bucket == meant {
		next.StoreRegion = t.BucketRegion
	}
	base, next = base.locatedBy(t.From), next.locatedBy(t.From)
	if next.StoreRegion == "" {
		next = next.locatedBy(base.Fields.Issuer) // what the servers run has been tried
	}
	var checks Checks
	if baseDerives && nextDerives && old.Bucket == store.Bucket {
		next.Region = base.Region // whichever region the bucket is in, it is the same on both sides
		return base, next, nil
	}
	if baseDerives && base.StoreRegion == "" {
		checks = append(checks, guessedOrigin(base, old)...)
	}
	if nextDerives && next.StoreRegion == "" && store.NamedRegion() == "" {
		checks = append(checks, guessedRegion(next, store))
	}
	return base, next, checks
}

// checkFromOfChange compares --from with the base. A pipeline gives the same --from at every stage, also after the drop.
func (t Target) checkFromOfChange(base, next Cluster) Checks {
	to := t.To
	named, err := ParseStore(t.Store)
	own, hasStore := base.Fields.Discovery.store()
	if to == "" && hasStore && (err != nil && !own.isAt(t.From) || own.same(named)) {
		to = base.Issuers().Signer()
	}
	if to == "" && next.Issuers().Accepts(t.From) && next.Issuers().Signer() == base.Fields.Issuer {
		to = base.Fields.Issuer // the way back from the drop of a rename
	}
	return checkFrom(base, t.From, to)
}

// checkAsPlanned puts a step that brings in a new issuer to the checks of the
// plan that it begins, so that guard passes nothing that plan would block.
func (t Target) checkAsPlanned(base, next Cluster) Checks {
	signer := base.Issuers().Signer()
	added := next.Issuers().without(base.Issuers()...).without(t.From, "")
	if len(added) == 0 || next.Issuers().Signer() != signer {
		return nil
	}
	to := added[0]
	store, inS3 := storeAt(to)
	named, err := ParseStore(t.Store)
	asked := err == nil && (to == t.To || named.serves(to))
	if asked && !inS3 {
		store = named
	} else if !inS3 {
		return nil
	}
	checks := slices.DeleteFunc(newMigration(next, signer, to, &store).Validate(next), func(c Check) bool { return c.Result == Pass })
	checks = append(checks, CheckVerifiers(signer, to))
	// Unless the flags say otherwise, this may be the way back from the drop, which must stay open.
	if !asked && t.From != signer && base.Fields.Discovery != nil {
		for i := range checks {
			checks[i].Result = Warn
		}
	}
	return checks
}

func checkUpgrade(base, next Cluster) Checks {
	if base.KubernetesVersion == next.KubernetesVersion {
		return nil
	}
	return Checks{Found(check.KubernetesUpgrade, Warn, "the change of issuers comes with one of Kubernetes, from %s to %s, so reverting it would also undo that, and the live guard will block it", base.KubernetesVersion, next.KubernetesVersion).
		WithRemedy("Make the upgrade a change of its own, and roll it out first.")}
}

// StageOf names the stage that a change of manifest leads to, and says whether that
// is a step back. It returns "" if the issuers stay the same, or the change is no single
// stage. Where neither the Target nor kOps' default tells OLD from NEW, it goes forward.
func (t Target) StageOf(base, next Cluster) (stage Stage, back bool) {
	base, next, _ = t.locateStores(base, next)
	before, after := base.Issuers(), next.Issuers()
	named, _ := ParseStore(t.Store)
	isNew := func(issuer string) bool { return issuer == t.To || t.To == "" && named.serves(issuer) }
	isOld := func(issuer string) bool { return !isNew(issuer) && (issuer == t.From || base.isDefault(issuer)) }
	added, removed, signer := after.without(before...), before.without(after...), after.Signer()
	switch swaps := signer != before.Signer(); {
	case swaps && len(added)+len(removed) == 0:
		if isOld(signer) || isNew(before.Signer()) {
			return Trust, true
		}
		return Switch, false
	case !swaps && len(added) == 1 && len(removed) == 0:
		if isOld(added[0]) || isNew(signer) {
			return Switch, true
		}
		return Trust, false
	case !swaps && len(added) == 0 && len(removed) == 1:
		if isOld(signer) || isNew(removed[0]) {
			return Initial, true
		}
		return Drop, false
	}
	return "", false
}
