// Package check is the registry of check ids. Each id is defined once, with its
// traits, and has an entry in docs/checks.md.
package check

import (
	"maps"
	"slices"
)

// Trait is something that the code needs to know about a check.
type Trait int

const (
	// Unwaivable checks are those whose failure is a certain outage, or leaves nothing to go by.
	Unwaivable Trait = iota
	// WaivedByName checks guard data: only a waiver that names the subject lifts them.
	WaivedByName
	// AboutStore checks judge NEW's URL and store, which publishing needs and a rollback doesn't.
	AboutStore
	// AboutSwitch checks judge what would break once NEW signs.
	AboutSwitch
)

var registry = map[string][]Trait{}

func define(id string, traits ...Trait) string {
	registry[id] = traits
	return id
}

// Is reports whether the check with this id has the trait.
func Is(id string, trait Trait) bool {
	return slices.Contains(registry[id], trait)
}

// IDs returns every id, sorted.
func IDs() []string {
	return slices.Sorted(maps.Keys(registry))
}
