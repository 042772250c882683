package rollout

import (
	"hash/maphash"
	"slices"
	"strings"

	"issuer-migrate/internal/kube"
	"issuer-migrate/pkg/issuer"
)

// unknown is kube.Unknown as a requirement's result.
func unknown(id, what string, err error) issuer.Checks {
	return issuer.Checks{kube.Unknown(id, what, err)}
}

// asWarnings turns findings that hold things up into warnings.
func asWarnings(checks issuer.Checks) issuer.Checks {
	checks = slices.Clone(checks)
	for i, c := range checks {
		if c.Blocks() || c.Result == issuer.Waiting {
			checks[i].Result = issuer.Warn
		}
	}
	return checks
}

// except returns the findings of all checks but these.
func except(checks issuer.Checks, ids ...string) issuer.Checks {
	return slices.DeleteFunc(slices.Clone(checks), func(c issuer.Check) bool { return slices.Contains(ids, c.ID) })
}

// distinct drops repeats of a finding, where two requirements overlap. Like slices.Compact, it overwrites its argument.
func distinct(checks issuer.Checks) issuer.Checks {
	// A large cluster has a finding for each pod. As keys, those would take more room than the list.
	seed, placeOf := maphash.MakeSeed(), make(map[uint64]int, len(checks))
	once := checks[:0]
	for _, c := range checks {
		hash := maphash.Comparable(seed, c)
		if i, seen := placeOf[hash]; !seen || once[i] != c {
			placeOf[hash], once = len(once), append(once, c)
		}
	}
	return once
}

// shortNames writes issuers as OLD and NEW, which keeps lines short.
func shortNames(m issuer.Migration, issuers ...string) string {
	names := make([]string, len(issuers))
	for i, name := range issuers {
		switch names[i] = name; name {
		case m.To:
			names[i] = "NEW"
		case m.From:
			names[i] = "OLD"
		}
	}
	return strings.Join(names, ", ")
}

// updated returns the earlier findings, with those of each check that has later ones replaced.
func updated(earlier, later issuer.Checks) issuer.Checks {
	ids := map[string]bool{}
	for _, c := range later {
		ids[c.ID] = true
	}
	return append(slices.DeleteFunc(earlier, func(c issuer.Check) bool { return ids[c.ID] }), later...)
}

func couldNotLook(c issuer.Check) bool { return c.Result == issuer.Unknown }
