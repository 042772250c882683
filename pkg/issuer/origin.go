package issuer

import (
	"slices"
	"strings"

	"issuer-migrate/internal/check"
)

// offlineOrigin finds OLD in the manifest alone.
func (t Target) offlineOrigin(c Cluster, to string) (string, Checks) {
	list := c.Issuers()
	own, derived := c.derivesFrom()
	switch {
	case t.From != "":
		checks := checkFrom(c, t.From, to)
		if len(checks) == 0 && c.Fields.Issuer == to && !list.Accepts(t.From) {
			checks = Checks{Found(check.LiveUnchecked, Warn, "the manifest is past the drop; if the cluster still runs %s, applying it is an outage", t.From).
				WithRemedy("Run `issuer-migrate guard -f FILE` against the live cluster before `kops update`.")}
		}
		return t.From, checks
	case derived && list.Signer() != to:
		guess := guessedOrigin(c, own)
		if guess.Blocked() {
			return "", guess
		}
		return list.Signer(), guess
	case list.Signer() != to:
		return list.Signer(), nil
	case derived:
		return "", Checks{Found(check.IssuerAmbiguous, Unknown, "the manifest has the store %s and pins no issuer, so it doesn't tell whether the cluster runs %s yet", own, to).
			WithRemedy("Give --from with the issuer that the cluster runs (before the store was added that was %s), or plan against the live cluster. Don't apply this manifest until you know.", c.DefaultIssuer)}
	}
	return outgoingAmong(c, to, list[1:])
}

// guessedOrigin says that the running issuer was derived from a store whose region nobody gave.
func guessedOrigin(c Cluster, own Store) Checks {
	switch {
	case own.NamedRegion() != "":
		return nil
	case c.Region == "" && c.StoreRegion == "":
		return Checks{Found(check.IssuerFrom, Unknown, "the current issuer is the URL of %s, which has the bucket's region in it, and the manifest names no region", own).
			WithRemedy("Give --from with the issuer that `issuer-migrate status` shows.")}
	}
	return Checks{Found(check.IssuerFrom, Warn, "the current issuer is taken to be %s: the region of %s is a guess", c.Issuers().Signer(), own).
		WithRemedy("Compare it with `issuer-migrate status`, and give --from if it differs by as much as a byte.")}
}

// checkFrom compares --from with what a manifest gives. to is NEW, or "" if that is not known.
func checkFrom(c Cluster, from, to string) Checks {
	id := check.IssuerFrom
	c = c.locatedBy(from)
	given := c.Issuers()
	if given.Accepts(from) {
		return nil
	}
	signer := given.Signer()
	if signer == to { // the manifest may be ahead of the cluster, which would then run the default
		given = append(given, c.DefaultIssuer)
	}
	if i := slices.IndexFunc(given, func(issuer string) bool { return issuer != to && issuer != from && lookAlike(issuer, from) }); i >= 0 {
		return Checks{Found(id, Fail, "--from is %s, which is nearly but not exactly the manifest's %s", from, given[i]).
			WithRemedy("Issuers are compared byte for byte, so pinning this one would reject every token. Correct --from, or leave it out.")}
	}
	switch {
	case signer == to && (c.Fields.Issuer != "" || from == c.DefaultIssuer):
		return nil
	case signer == to:
		signer = c.DefaultIssuer
	case c.Fields.Issuer != "":
		return Checks{Found(id, Fail, "--from is %s, but the manifest pins %s", from, signer).
			WithRemedy("Leave out --from, or correct the manifest. The two are compared byte for byte.")}
	}
	return Checks{Found(id, Warn, "--from is %s, but kOps derives %s from the manifest; --from is taken to be what the cluster runs", from, signer).
		WithRemedy("Compare it with `issuer-migrate status`. Pinning an issuer that the cluster doesn't run rejects every token.")}
}

// lookAlike reports whether two issuers differ at most in scheme, letter case, spaces and slashes at the end.
func lookAlike(a, b string) bool {
	bare := func(issuer string) string {
		issuer = strings.ToLower(strings.TrimSpace(issuer))
		return strings.Trim(strings.TrimPrefix(strings.TrimPrefix(issuer, "https:"), "http:"), "/")
	}
	return bare(a) == bare(b)
}

// liveOrigin finds OLD among what the servers show.
func (t Target) liveOrigin(c Cluster, to string, running []Issuers) (string, Checks) {
	var signing, accepted Issuers
	for _, list := range running {
		signing = union(signing, list[:1])
		accepted = union(accepted, list)
	}
	switch old := signing.without(to); {
	case len(old) > 1:
		return "", Checks{Found(check.IssuerAmbiguous, Unknown, "the API servers sign with several issuers besides the target: %s", old).
			WithRemedy("Bring them to one issuer first: migrate to one of these, with --to.")}
	case len(old) == 1 && t.From != "" && t.From != old[0]:
		return old[0], Checks{Found(check.IssuerFrom, Fail, "--from is %s, but the API servers sign with %s", t.From, old[0]).
			WithRemedy("Leave out --from: the servers tell.")}
	case len(old) == 1:
		return old[0], nil
	case t.From != "":
		return t.From, nil
	}
	return outgoingAmong(c, to, accepted.without(to))
}

// outgoingAmong picks OLD from the additional issuers once NEW signs. Only the
// cluster's own default is beyond doubt: any other may be there for good.
func outgoingAmong(c Cluster, to string, additional Issuers) (string, Checks) {
	if i := slices.IndexFunc(additional, c.isDefault); i >= 0 {
		return additional[i], nil
	}
	if len(additional.without(to)) == 0 {
		return to, nil
	}
	return "", Checks{Found(check.IssuerAmbiguous, Unknown, "%s signs already, and it is not clear whether one of the other issuers is on its way out: %s", to, additional).
		WithRemedy("Give --from with the issuer that signed before.")}
}
