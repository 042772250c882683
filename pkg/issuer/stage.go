package issuer

import (
	"fmt"
	"slices"
)

// Stage names a step of the migration by the issuers that API servers have in it.
type Stage string

// The stages, in order. Mixed is not a step: it describes servers that
// disagree, or issuers that fit no stage.
const (
	Initial Stage = "initial" // OLD
	Trust   Stage = "trust"   // OLD, NEW
	Switch  Stage = "switch"  // NEW, OLD
	Drop    Stage = "drop"    // NEW
	Mixed   Stage = "mixed"
)

var order = []Stage{Initial, Trust, Switch, Drop}

// ParseStage returns the stage with the given name. It refuses Mixed.
func ParseStage(name string) (Stage, error) {
	if !slices.Contains(order, Stage(name)) {
		return "", fmt.Errorf("%q is not a stage: use initial, trust, switch or drop", name)
	}
	return Stage(name), nil
}

// Before reports whether s comes earlier than other. Mixed comes before all.
func (s Stage) Before(other Stage) bool {
	return slices.Index(order, s) < slices.Index(order, other)
}

// Next returns the following stage. Drop is its own successor.
func (s Stage) Next() Stage {
	return order[min(slices.Index(order, s)+1, len(order)-1)]
}

// Previous returns the preceding stage. Initial is its own predecessor.
func (s Stage) Previous() Stage {
	return order[max(slices.Index(order, s)-1, 0)]
}
