package kops

import (
	"slices"
	"strings"

	"github.com/go-jose/go-jose/v4"

	"issuer-migrate/internal/check"
	"issuer-migrate/pkg/issuer"
)

// Check compares the keys with those that the running servers accept, so that
// no replacement changes a key on the way. If kOps publishes the cluster's keys
// in a discovery store, it also finds those that kOps would leave out.
func (k Keys) Check(served jose.JSONWebKeySet, publishes bool) issuer.Checks {
	var running []string
	for _, key := range served.Keys {
		running = append(running, key.KeyID)
	}
	checks := issuer.Checks{k.checkRotation(running)}
	if publishes {
		checks = append(checks, k.checkOmitted()...)
	}
	return checks
}

func (k Keys) checkRotation(running []string) issuer.Check {
	id := check.KeysRotation
	if len(running) == 0 || len(k.Applied) == 0 || len(k.Next) != len(k.Applied) {
		return issuer.Found(id, issuer.Unknown, "the signing keys of the running API servers, or of a new one, are not known").
			WithRemedy("See that the API servers answer at /openid/v1/jwks, and that `kops get keypairs service-account` lists a key.")
	}
	const remedy = "Finish this step of the key rotation with `kops update cluster --yes` and a roll of the control plane, or undo it. `kops get keypairs service-account --distrusted` shows the keys."
	for i, applied := range k.Applied {
		next := k.Next[i]
		if how := applied.differsFrom(running); how != "" {
			return issuer.Found(id, issuer.Fail, "a change of signing keys was applied but not rolled: a new API server of the group %s %s", applied.Group, how).WithRemedy(remedy)
		}
		how := next.differsFrom(running)
		if how == "" && (next.Signer != applied.Signer || len(issuer.Without(applied.Accepts, next.Accepts)) > 0 || !slices.Equal(next.Unread, applied.Unread)) {
			how = "would sign with another key, or lose one"
		}
		if how != "" {
			return issuer.Found(id, issuer.Fail, "a change of signing keys is pending: after `kops update`, a new API server of the group %s %s", next.Group, how).WithRemedy(remedy)
		}
	}
	for _, applied := range k.Applied {
		if len(applied.Unread) > 0 {
			return k.checkUnread(applied, running)
		}
	}
	if live := trusted(k.Keypairs); len(live) > 1 {
		return issuer.Found(id, issuer.Warn, "kOps trusts %d signing keys, and every API server has them all", len(live)).
			WithRemedy("Don't promote or distrust a key before the migration is over.")
	}
	return issuer.Found(id, issuer.Pass, "a new API server gets the same signing keys as the running ones")
}

// differsFrom says how a new server's keys are known to differ from the running ones', or returns "".
func (b BootKeys) differsFrom(running []string) string {
	switch lost, added := issuer.Without(running, b.Accepts), issuer.Without(b.Accepts, running); {
	case b.Signer != "" && !slices.Contains(running, b.Signer):
		return "would sign with the key " + b.Signer + ", which the running ones reject"
	case len(lost) > 0 && len(b.Unread) == 0:
		return "would reject tokens of the key " + strings.Join(lost, ", ") + ", which the running ones accept"
	case len(added) > 0:
		return "would accept the key " + strings.Join(added, ", ") + ", which the running ones don't have"
	}
	return ""
}

// checkUnread judges a group with key files that we can't see. Keys that only the
// running servers show are taken to be in them, unless they could be kOps' former ones.
func (k Keys) checkUnread(b BootKeys, running []string) issuer.Check {
	id, files := check.KeysRotation, strings.Join(b.Unread, ", ")
	if surplus := issuer.Without(running, b.Accepts); len(surplus) > 0 && len(trusted(k.Keypairs)) < len(k.Keypairs) {
		return issuer.Found(id, issuer.Unknown, "the API servers accept the key %s, which may be yours in %s, or one that kOps has distrusted and a new server would lack", strings.Join(surplus, ", "), files).
			WithRemedy("If the control plane was rolled after the last `kops distrust keypair`, waive this check.").WithFix(issuer.Consent)
	}
	return issuer.Found(id, issuer.Warn, "a new API server gets kOps' keys as the running ones have them, but no file asset shows yours in %s", files).
		WithRemedy("Keep those files as they are until the migration is over.")
}

func (k Keys) checkOmitted() issuer.Checks {
	var checks issuer.Checks
	for _, key := range trusted(k.Keypairs) {
		if key.published() {
			continue
		}
		found := issuer.Found(check.KeysOmitted, issuer.Fail, "kOps would leave signing key %s out of the published keys, as its certificate is named %q and not service-account", key.ID, key.Subject).
			WithRemedy("Once no token signed with it is in use, run `kops distrust keypair service-account %s`, update and roll.", key.ID)
		if key.Primary {
			found = found.WithRemedy("Rotate the signing key first, with `issuer-migrate rotate-key`.")
		}
		found.Subject = key.ID
		checks = append(checks, found)
	}
	if checks == nil {
		return issuer.Checks{issuer.Found(check.KeysOmitted, issuer.Pass, "kOps will publish every key of its keyset")}
	}
	return checks
}
