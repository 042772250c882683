package issuer

import (
	"slices"
	"time"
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
