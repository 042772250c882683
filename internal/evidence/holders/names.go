package holders

import (
	"slices"

	"issuer-migrate/internal/evidence/claims"
	"issuer-migrate/pkg/issuer"
)

// Keys names signing keys by their kids.
type Keys struct {
	// Outgoing are the keys on their way out. A forecast may leave it empty, and then counts tokens of any key that is accepted.
	Outgoing []string
	// Accepted is what any server accepts now. Empty means not known.
	Accepted []string
}

// strangeKey names a key that is no side of the rotation, such as that of another cluster.
const strangeKey = "another key"

// nameOf returns what a token with this issuer and kid goes by: its issuer, or in a
// rotation the side of its key. It returns "" if that can't be told.
func (q Question) nameOf(iss, kid string) string {
	switch {
	case q.Keys == nil:
		return iss
	case kid == "":
		return ""
	case slices.Contains(q.Keys.Outgoing, kid):
		return q.Outgoing
	case len(q.Keys.Accepted) > 0 && !slices.Contains(q.Keys.Accepted, kid):
		return strangeKey
	case len(q.Keys.Outgoing) == 0:
		return q.Outgoing
	case q.Outgoing == issuer.NewKey:
		return issuer.OldKey
	}
	return issuer.NewKey
}

// name is nameOf for a token that was found. A copy of a legacy token has the key of its Secret.
func (j *judge) name(c claims.Claims) string {
	if secret := j.secretOf(c); secret != nil && c.Key == "" {
		c.Key = secret.Key
	}
	return j.nameOf(c.Issuer, c.Key)
}

// untold reports whether a token's key matters, and can't be told.
func (j *judge) untold(c claims.Claims) bool {
	return j.Keys != nil && j.name(c) == ""
}

// immune reports whether a token outlives the move whoever signed it, as a legacy token does a change of issuer.
func (q Question) immune(c claims.Claims) bool {
	return q.Keys == nil && c.Legacy()
}

// outgoing is also true for a token whose key can't be told.
func (j *judge) outgoing(c claims.Claims) bool {
	return j.name(c) == j.Outgoing || j.untold(c) || j.Outgoing == "" && !j.immune(c)
}

// refused reports whether no server accepts tokens that go by a name.
func (q Question) refused(name string) bool {
	switch {
	case q.Keys == nil:
		return len(q.Accepted) > 0 && !q.Accepted.Accepts(name)
	case name == q.Outgoing && len(q.Keys.Outgoing) > 0 && len(q.Keys.Accepted) > 0:
		return !slices.ContainsFunc(q.Keys.Outgoing, func(kid string) bool { return slices.Contains(q.Keys.Accepted, kid) })
	}
	return name == strangeKey
}

// dropped reports whether the drop has happened, so that it can break nothing more.
func (q Question) dropped() bool {
	return q.Outgoing != "" && q.refused(q.Outgoing)
}

// noun is what a token's name is, in a sentence.
func (q Question) noun() string {
	if q.Keys == nil {
		return "issuer"
	}
	return "key"
}

// leaving completes the phrase "a token of …".
func (q Question) leaving() string {
	if q.Keys == nil {
		return "the outgoing issuer"
	}
	return q.Outgoing
}

// staying does the same for the other side.
func (q Question) staying() string {
	if q.Keys == nil {
		return "an issuer that stays"
	}
	return "a key that stays"
}

// keyUntold ends the evidence about a token that is untold.
const keyUntold = "; its key can't be told, as it has no kid and was not verified by any key of this cluster"
