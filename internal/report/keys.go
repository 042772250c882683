package report

import (
	"slices"
	"time"

	"issuer-migrate/internal/english"
	"issuer-migrate/pkg/issuer"
)

// keyRows lists the signing keys. In a rotation it says which side each is on.
func keyRows(s issuer.Status, now time.Time) [][]string {
	rows := [][]string{{"Signing key", "Age", "State"}}
	for _, key := range s.Keys {
		state := "trusted"
		switch {
		case key.Signs && key.Distrusted:
			state = "signs, but distrusted"
		case key.Signs:
			state = "signs"
		case key.Distrusted:
			state = "distrusted, still accepted"
		case key.Primary:
			state = "primary"
		}
		if s.Rotation != nil && s.Rotation.NameOf(key.KID) != "" {
			state += " (" + sides.of(s.Rotation.NameOf(key.KID)) + ")"
		}
		rows = append(rows, []string{key.ID, age(key.Created, now), state})
	}
	return rows
}

// sides calls the keys of a rotation OLD and NEW.
var sides = names{issuer.OldKey, issuer.NewKey}

// keysOf is a server's keys by their sides, the signer first. Those that are no part of the rotation are counted.
func keysOf(s issuer.Server, r *issuer.Rotation) (signs, accepts string) {
	if len(s.Keys) == 0 {
		return "?", "?"
	}
	others := slices.DeleteFunc(slices.Clone(s.Keys), func(kid string) bool { return r.NameOf(kid) != "" })
	named := r.Names(s.Keys)
	if signs = sides.of(named.Signer()); r.NameOf(s.Keys[0]) == "" {
		signs, named = "another", named[1:]
	}
	if len(others) > 0 {
		named = append(named, english.Plural(len(others), "other"))
	}
	return signs, sides.all(named)
}

func age(created, now time.Time) string {
	switch d := max(now.Sub(created), 0); {
	case created.IsZero():
		return "?"
	case d < 2*time.Hour:
		return english.Plural(int(d.Minutes()), "minute")
	case d < 48*time.Hour:
		return english.Plural(int(d.Hours()), "hour")
	default:
		return english.Plural(int(d.Hours())/24, "day")
	}
}
