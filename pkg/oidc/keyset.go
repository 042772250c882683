package oidc

import (
	"encoding/json"
	"math/big"
	"slices"
	"strings"

	"github.com/go-jose/go-jose/v4"

	"issuer-migrate/internal/english"
	"issuer-migrate/pkg/issuer"
)

// keypair is an item of `kops get keypairs -o json`.
type keypair struct {
	Name              string `json:"name"`
	ID                string `json:"id"`
	IsPrimary         bool   `json:"isPrimary"`
	Subject           string `json:"subject"`
	DistrustTimestamp string `json:"distrustTimestamp"`
}

// newer compares as kOps does: IDs are numbers that grow with time.
func (k keypair) newer(other keypair) bool {
	a, okA := new(big.Int).SetString(k.ID, 10)
	b, okB := new(big.Int).SetString(other.ID, 10)
	return !okA || !okB || a.Cmp(b) > 0
}

// KeysetChecks compares kOps' signing keys, as `kops get keypairs
// service-account -o json` lists them, with those that the API servers trust. It
// finds a rotation that is under way, and keys that kOps would not publish.
func KeysetChecks(kopsKeyset []byte, served jose.JSONWebKeySet) issuer.Checks {
	var keys []keypair
	err := json.Unmarshal(kopsKeyset, &keys)
	keys = slices.DeleteFunc(keys, func(k keypair) bool { return k.Name != "service-account" || k.DistrustTimestamp != "" })
	slices.SortFunc(keys, func(a, b keypair) int { return strings.Compare(a.ID, b.ID) })
	primary := slices.IndexFunc(keys, func(k keypair) bool { return k.IsPrimary })
	if err != nil || primary < 0 {
		const remedy, message = "See what `kops get keypairs service-account -o json` prints.", "kOps lists no primary service-account keypair"
		return issuer.Checks{finding(idRotation, issuer.Unknown, remedy, message), finding(idOmitted, issuer.Unknown, remedy, message)}
	}
	return append(issuer.Checks{checkRotation(keys, keys[primary], len(served.Keys))}, checkOmitted(keys)...)
}

func checkRotation(keys []keypair, primary keypair, served int) issuer.Check {
	const finish = "Finish the rotation (`kops promote keypair service-account`, then `kops distrust keypair service-account`, each with an update and a roll), or distrust the new key."
	staged := slices.IndexFunc(keys, func(k keypair) bool { return !k.IsPrimary && k.newer(primary) })
	switch {
	case served == 0:
		return finding(idRotation, issuer.Unknown, "See that the API servers answer at /openid/v1/jwks.", "no signing key of the API servers is known")
	case staged >= 0:
		return fail(idRotation, finish, "a key rotation is under way: keypair %s is newer than the primary", keys[staged].ID)
	case len(keys) != served:
		return fail(idRotation, "Apply the change of keys first, with `kops update cluster --yes` and a roll of the control plane.",
			"a key rotation is under way: kOps trusts %s, and the API servers %d", english.Plural(len(keys), "signing key"), served)
	case len(keys) > 1:
		return warn(idRotation, "Nothing, if it stays so. Don't distrust a key before the migration is over.", "besides the primary signing key, %s from an earlier rotation can still verify tokens; all are published", english.Plural(len(keys)-1, "key"))
	}
	return pass(idRotation, "there is one signing key, and no rotation is under way")
}

func checkOmitted(keys []keypair) (checks issuer.Checks) {
	for _, key := range keys {
		if slices.Contains(strings.Split(key.Subject, ","), "CN=service-account") {
			continue
		}
		remedy := "Once no token signed with it is in use, run `kops distrust keypair service-account " + key.ID + "`, update and roll."
		if key.IsPrimary {
			remedy = "Rotate the signing key first, starting with `kops create keypair service-account`."
		}
		check := fail(idOmitted, remedy, "kOps would leave signing key %s out of the published keys, as its certificate is named %q and not service-account", key.ID, key.Subject)
		check.Subject = key.ID
		checks = append(checks, check)
	}
	if checks == nil {
		return issuer.Checks{pass(idOmitted, "kOps will publish every signing key")}
	}
	return checks
}
