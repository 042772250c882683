package issuer

import (
	"slices"
	"strings"
)

// Issuers is the list of an API server's --service-account-issuer flags, in
// flag order. The first one signs; all are accepted.
type Issuers []string

// Signer returns the issuer that new tokens carry, or "" for an empty list.
func (l Issuers) Signer() string {
	if len(l) == 0 {
		return ""
	}
	return l[0]
}

// Accepts reports whether tokens of the issuer are accepted. Like the API
// server it compares byte for byte, so a trailing slash matters.
func (l Issuers) Accepts(issuer string) bool {
	return slices.Contains(l, issuer)
}

// Flags renders the list as kube-apiserver flags.
func (l Issuers) Flags() []string {
	flags := make([]string, len(l))
	for i, issuer := range l {
		flags[i] = "--service-account-issuer=" + issuer
	}
	return flags
}

// String joins the issuers with commas.
func (l Issuers) String() string {
	return strings.Join(l, ", ")
}

func (l Issuers) without(issuers ...string) Issuers { return Without(l, issuers) }

// Without returns those of the names that are not among the others, in their order.
func Without(names, others []string) (rest []string) {
	for _, name := range names {
		if !slices.Contains(others, name) {
			rest = append(rest, name)
		}
	}
	return rest
}

// duplicate returns the first issuer that is listed twice.
func (l Issuers) duplicate() (string, bool) {
	for i, issuer := range l {
		if l[:i].Accepts(issuer) {
			return issuer, true
		}
	}
	return "", false
}

// Equivalent reports whether two lists sign with the same issuer and accept the same ones.
func (l Issuers) Equivalent(other Issuers) bool {
	return l.Signer() == other.Signer() && len(l.without(other...)) == 0 && len(other.without(l...)) == 0
}
