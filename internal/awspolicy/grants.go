package awspolicy

import (
	"maps"
	"slices"
)

// grants splits the policy's Allow statements into one for each action, by their text.
func (p Policy) grants() map[string]Statement {
	all := map[string]Statement{}
	for _, s := range p.Statements {
		for _, action := range s.Action {
			if s.Effect == Allow {
				one := Statement{Effect: Allow, Action: Values{action}, Resource: s.Resource, NotResource: s.NotResource, Condition: s.Condition}
				all[one.String()] = one
			}
		}
	}
	return all
}

// Beyond returns what the policy allows, less what other allows in the very same words. Actions
// with the same resources and conditions share a statement, and the result is the same in any order.
func (p Policy) Beyond(other Policy) Policy {
	own, known := p.grants(), other.grants()
	var result Policy
	at := map[string]int{}
	for _, text := range slices.Sorted(maps.Keys(own)) {
		if _, ok := known[text]; ok {
			continue
		}
		scope := own[text]
		scope.Action = nil
		i, ok := at[scope.String()]
		if !ok {
			i, at[scope.String()] = len(result.Statements), len(result.Statements)
			result.Statements = append(result.Statements, scope)
		}
		result.Statements[i].Action = append(result.Statements[i].Action, own[text].Action...)
	}
	return result
}

// Actions returns the actions that the statements name, sorted.
func (p Policy) Actions() (actions []string) {
	for _, s := range p.Statements {
		actions = append(actions, s.Action...)
	}
	slices.Sort(actions)
	return slices.Compact(actions)
}

// Split deals the statements out to policies of at most limit characters. One that is longer by itself stays whole.
func (p Policy) Split(limit int) (parts []Policy) {
	for _, s := range p.Statements {
		if last := len(parts) - 1; last >= 0 && len(parts[last].With(s).String()) <= limit {
			parts[last] = parts[last].With(s)
		} else {
			parts = append(parts, Policy{}.With(s))
		}
	}
	return parts
}
