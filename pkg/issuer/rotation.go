package issuer

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"issuer-migrate/internal/check"
)

// The names of a rotation's two sides. The new key has no id until kops has made it, and the old side may be several keys.
const (
	OldKey = "the old key"
	NewKey = "the new key"
)

// Key is an item of kOps' service-account keyset. It has no key material.
type Key struct {
	// ID is kOps' name for it, and KID the one in tokens and key sets. KID is empty where it can't be told.
	ID  string `json:"id"`
	KID string `json:"kid,omitempty"`
	// Created is zero where it can't be told.
	Created time.Time `json:"created,omitzero"`
	// Primary is true for the key that servers sign with after the next `kops update` and roll.
	Primary    bool `json:"primary,omitempty"`
	Distrusted bool `json:"distrusted,omitempty"`
}

// Rotation is a move from one signing key to another.
type Rotation struct {
	// Outgoing are the keys that go. The first is the one that signed.
	Outgoing []Key `json:"outgoing"`
	// Incoming is nil until kops has made it.
	Incoming *Key `json:"incoming,omitempty"`
	// Compromised is true if the outgoing keys have leaked. They are then never restored.
	Compromised bool `json:"compromised,omitempty"`
	// Leftover is true if it only removes keys that were left trusted long ago, so that Incoming is no new key.
	Leftover bool `json:"leftover,omitempty"`
	// Ended is when its drop was confirmed.
	Ended time.Time `json:"ended,omitzero"`
	// Served says since when the issuer has served OldKey and NewKey. The zero time is from before the rotation.
	Served map[string]time.Time `json:"served,omitempty"`
	// Distrusted has the ids of the keys that a run has distrusted, as opposed to a person.
	Distrusted []string `json:"distrusted,omitempty"`
}

// Migration returns the rotation as a move between its two names.
func (r *Rotation) Migration() Migration { return Migration{From: OldKey, To: NewKey, Rotation: r} }

// NameOf returns OldKey or NewKey for a kid, or "" for a key that is no part of the rotation.
func (r Rotation) NameOf(kid string) string {
	switch {
	case kid == "":
	case r.Incoming != nil && r.Incoming.KID == kid:
		return NewKey
	case slices.ContainsFunc(r.Outgoing, func(key Key) bool { return key.KID == kid }):
		return OldKey
	}
	return ""
}

// Names turns a server's kids, the signer first, into the list that stages and the safety rule go by.
// A key that is no part of the rotation is in it only if it signs.
func (r Rotation) Names(kids []string) (names Issuers) {
	for i, kid := range kids {
		name := r.NameOf(kid)
		if name == "" && i == 0 {
			name = "the key " + cmp.Or(kid, "that kOps no longer trusts")
		}
		if name != "" && !names.Accepts(name) {
			names = append(names, name)
		}
	}
	return names
}

// Strangers returns the trusted keys of a keyset that are no part of the rotation.
func (r Rotation) Strangers(keyset []Key) []Key {
	return slices.DeleteFunc(slices.Clone(keyset), func(key Key) bool {
		return key.Distrusted || r.Incoming != nil && r.Incoming.ID == key.ID || r.isOutgoing(key)
	})
}

func (r Rotation) isOutgoing(key Key) bool {
	return slices.ContainsFunc(r.Outgoing, func(old Key) bool { return old.ID == key.ID })
}

// Learn takes the one key that has joined the keyset since the rotation began for the incoming one.
// That is how a run that was killed just after `kops create keypair` is carried on without a second key.
func (r *Rotation) Learn(keyset []Key) {
	if found := r.Strangers(keyset); r.Incoming == nil && len(found) == 1 && found[0].KID != "" {
		r.Incoming = &Key{ID: found[0].ID, KID: found[0].KID, Created: found[0].Created}
	}
}

// KeyChange is one command that kops has for keypairs.
type KeyChange struct {
	Verb KeyVerb
	ID   string
	// Name is OldKey or NewKey.
	Name string
}

// KeyVerb is kops' word for a KeyChange.
type KeyVerb string

// The verbs.
const (
	TrustKey    KeyVerb = "trust"
	PromoteKey  KeyVerb = "promote"
	DistrustKey KeyVerb = "distrust"
)

// Changes returns what takes a keyset to a stage, once the incoming key exists. The order
// keeps the primary key trusted, and the one that signed is the last to go and the first to return.
func (r Rotation) Changes(keyset []Key, stage Stage) (changes []KeyChange) {
	var incoming []Key
	if r.Incoming != nil {
		incoming = []Key{*r.Incoming}
	}
	sides := map[string][]Key{OldKey: r.Outgoing, NewKey: incoming}
	now := func(key Key) Key {
		if i := slices.IndexFunc(keyset, func(k Key) bool { return k.ID == key.ID }); i >= 0 {
			return keyset[i]
		}
		return Key{Distrusted: true}
	}
	wanted := Migration{From: OldKey, To: NewKey}.Issuers(stage, Cluster{})
	for _, name := range wanted {
		for _, key := range sides[name] {
			// A leaked key that is gone stays gone.
			if now(key).Distrusted && (name == NewKey || !r.Compromised) {
				changes = append(changes, KeyChange{TrustKey, key.ID, name})
			}
		}
	}
	if signers := sides[wanted.Signer()]; len(signers) > 0 && !slices.ContainsFunc(signers, func(key Key) bool { return now(key).Primary }) {
		changes = append(changes, KeyChange{PromoteKey, signers[0].ID, wanted.Signer()})
	}
	for _, name := range (Issuers{OldKey, NewKey}).without(wanted...) {
		for _, key := range slices.Backward(sides[name]) {
			if !now(key).Distrusted {
				changes = append(changes, KeyChange{DistrustKey, key.ID, name})
			}
		}
	}
	return changes
}

// RotationFields returns the values that the spec has in a stage of a rotation, whose applied keys are at
// another or the same. They differ from the present ones only in the temporary audit log.
func (m Migration) RotationFields(stage, applied Stage, c Cluster) Fields {
	f := c.Fields
	if f.Audit, f.AuditValues = m.auditsFrom(applied, stage, c), nil; f.Audit {
		f.AuditValues = c.AuditValues
	}
	return f
}

// ValidateRotation checks what can be told about a rotation from the manifest alone.
func ValidateRotation(c Cluster) Checks {
	checks := append(checkAuditPolicy(c, c), checkGroups(c)...)
	if c.SigningKeyFile != "" {
		checks = append(checks, Found(check.KeysKeyset, Fail, "the cluster signs with a key of your own (serviceAccountSigningKeyFile: %s), which kops can't rotate", c.SigningKeyFile).
			WithRemedy("Rotate it where it is kept, or first move to kOps' key: remove serviceAccountSigningKeyFile, and keep your public key in serviceAccountKeyFile."))
	}
	return checks
}

// PublishesKeys reports whether the issuer's keys are served by something other than the API servers, for STS to fetch.
func (c Cluster) PublishesKeys() bool {
	signer := c.Issuers().Signer()
	return c.mayServeIRSA(signer) && !c.isDefault(signer) && !strings.HasPrefix(signer, "https://kubernetes.default")
}

// KIDs returns the kids of OldKey or NewKey.
func (r Rotation) KIDs(name string) (kids []string) {
	if name == NewKey && r.Incoming != nil {
		return []string{r.Incoming.KID}
	}
	if name == OldKey {
		for _, key := range r.Outgoing {
			kids = append(kids, key.KID)
		}
	}
	return slices.DeleteFunc(kids, func(kid string) bool { return kid == "" })
}
