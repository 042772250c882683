package issuer

import (
	"cmp"
	"strings"
)

// Spelled returns From and To for a reader: two issuers as they are, and a rotation's keys by their ids.
func (m Migration) Spelled() (from, to string) {
	r := m.Rotation
	if r == nil {
		return m.From, m.To
	}
	var old []string
	for _, key := range r.Outgoing {
		old = append(old, "the key "+cmp.Or(key.ID, key.KID))
	}
	if to = "a key that kops will make"; r.Incoming != nil {
		to = "the key " + r.Incoming.ID
	}
	return strings.Join(old, " and "), to
}
