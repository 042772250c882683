package awspolicy

import (
	"slices"
	"strings"
)

// This file is about policies that judge a session after a token was exchanged for it. They know its
// issuer by the claims' condition keys and variables, and by aws:FederatedProvider.

// Chaining returns the part of a trust policy by which a session of another role assumes this one.
func (p Policy) Chaining() Policy {
	return p.Without(func(s Statement) bool {
		return !s.covers("sts:AssumeRole") || s.Principal["AWS"] == nil && !s.Principal.everyone()
	})
}

// Unequal returns a statement that applies to sessions of `from` and has no equal for those
// of `to`, or a denial that applies only to those of `to`.
func (p Policy) Unequal(from, to Provider) (Statement, bool) {
	before, after := p.asSeenBy(from, to), p.asSeenBy(to, from)
	for i, s := range p.Statements {
		if before[i] != "" && !slices.Contains(after, before[i]) || s.Effect == Deny && after[i] != "" && !slices.Contains(before, after[i]) {
			return s, true
		}
	}
	return Statement{}, false
}

// asSeenBy returns what each statement says about a provider's sessions, in a form
// that doesn't name the provider. It is empty for a statement that never applies to them.
func (p Policy) asSeenBy(provider, other Provider) []string {
	forms := make([]string, len(p.Statements))
	for i, s := range p.Statements {
		if seen, applies := s.asSeenBy(provider, other); applies {
			forms[i] = seen.String()
		}
	}
	return forms
}

func (s Statement) asSeenBy(provider, other Provider) (seen Statement, applies bool) {
	// A value with a variable that the session lacks matches nothing.
	resolve := func(values Values) Values {
		return slices.Sorted(slices.Values(slices.DeleteFunc(provider.withoutVariables(values), func(value string) bool {
			return other.withoutVariables(Values{value})[0] != value
		})))
	}
	seen = Statement{
		Effect: s.Effect, Principal: s.Principal, NotPrincipal: s.NotPrincipal, Action: resolve(s.Action), NotAction: resolve(s.NotAction),
		Resource: resolve(s.Resource), NotResource: resolve(s.NotResource), Condition: Conditions{},
	}
	applies = len(s.Resource) == 0 || len(seen.Resource) > 0
	for name, keys := range s.Condition {
		o := parseOperator(name)
		for key, values := range keys {
			if _, ok := other.claim(key); ok {
				applies = applies && o.absent(values)
				continue
			}
			if strings.EqualFold(key, "aws:FederatedProvider") && o.base != "Null" {
				applies = applies && o.present(values, string(provider)) != No
				continue
			}
			if claim, ok := provider.claim(key); ok {
				key = ownClaim + claim
			}
			if values = resolve(values); len(values) == 0 {
				applies = applies && o.negated
				continue
			}
			if seen.Condition[name] == nil {
				seen.Condition[name] = map[string]Values{}
			}
			seen.Condition[name][strings.ToLower(key)] = values
		}
	}
	return seen, applies
}
