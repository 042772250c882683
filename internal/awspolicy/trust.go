package awspolicy

import (
	"maps"
	"regexp"
	"slices"
	"strings"
)

// WebIdentity is the action by which a token is exchanged for a role.
const WebIdentity = "sts:AssumeRoleWithWebIdentity"

// Provider is the ARN of an IAM OIDC provider.
type Provider string

// Address returns the provider's URL without the scheme, which is how policies name it.
func (p Provider) Address() string {
	_, address, _ := strings.Cut(string(p), ":oidc-provider/")
	return address
}

// Key returns the provider's condition key for a claim.
func (p Provider) Key(claim string) string { return p.Address() + ":" + claim }

// claim is the inverse of Key. Condition keys are not case-sensitive.
func (p Provider) claim(key string) (string, bool) {
	prefix := p.Key("")
	if len(key) < len(prefix) || !strings.EqualFold(key[:len(prefix)], prefix) {
		return "", false
	}
	return key[len(prefix):], true
}

// Trusts reports whether some token of the provider is allowed to assume the role.
func (p Policy) Trusts(provider Provider) bool {
	return slices.ContainsFunc(p.rules(provider, provider), func(r rule) bool { return r.Effect == Allow })
}

// Subjects returns the subjects, or patterns for them, whose tokens of the provider a statement
// lets in; "*" where it names none. Conditions on the other provider's claims are decided, and
// a denial of every token leaves none.
func (p Policy) Subjects(provider, other Provider) (subjects []string) {
	for _, r := range p.rules(provider, other) {
		if r.Effect == Deny && r.covers(WebIdentity) && len(r.tests) == 0 {
			return nil
		}
		if r.Effect != Allow || !r.covers(WebIdentity) {
			continue
		}
		var named []string
		for _, t := range r.tests {
			if o := parseOperator(t.operator); t.claim && strings.EqualFold(t.key, "sub") && !o.negated && o.base != "Null" {
				named = append(named, t.values...)
			}
		}
		if named == nil {
			named = []string{"*"}
		}
		subjects = append(subjects, named...)
	}
	return subjects
}

// Admits reports whether one of Subjects covers the subject, which may be a pattern itself.
func (p Policy) Admits(provider, other Provider, subject string) bool {
	return slices.ContainsFunc(p.Subjects(provider, other), func(pattern string) bool { return like(pattern, subject) })
}

// uniqueID is what IAM shows in place of the ARN of a user or role that was deleted.
var uniqueID = regexp.MustCompile(`^(AROA|AIDA)[A-Z0-9]+$`)

// HasDeletedPrincipal reports whether the policy names a deleted user or role. IAM doesn't take such a policy back.
func (p Policy) HasDeletedPrincipal() bool {
	return slices.ContainsFunc(p.Statements, func(s Statement) bool { return slices.ContainsFunc(s.Principal["AWS"], uniqueID.MatchString) })
}

// Twins returns the statements that the policy lacks for tokens of `to` to be
// treated as those of `from` are. That includes denials, or the twins would let
// in more than the originals.
func (p Policy) Twins(from, to Provider) (twins []Statement) {
	existing := p.rules(to, from)
	for _, original := range p.rules(from, to) {
		if !slices.ContainsFunc(existing, func(r rule) bool { return r.includes(original) }) {
			twins = append(twins, original.about(to))
			existing = append(existing, original)
		}
	}
	return twins
}

// Obstacle returns a denial that holds for tokens of `to` and has no equal for
// those of `from`. No added statement gets around it.
func (p Policy) Obstacle(from, to Provider) (Statement, bool) {
	originals := p.rules(from, to)
	for _, r := range p.rules(to, from) {
		if r.Effect == Deny && !slices.ContainsFunc(originals, func(o rule) bool { return o.includes(r) }) {
			return r.Statement, true
		}
	}
	return Statement{}, false
}

// Excess returns a statement that lets in tokens of `to` whose equals from `from` may be kept out.
// anySubject says that it takes every service account, which no statement for `from` does.
func (p Policy) Excess(from, to Provider) (excess Statement, found, anySubject bool) {
	originals := p.rules(from, to)
	for _, r := range p.rules(to, from) {
		if r.Effect != Allow || !r.covers(WebIdentity) || slices.ContainsFunc(originals, func(o rule) bool { return o.includes(r) }) {
			continue
		}
		if r.takesAnySubject() && !slices.ContainsFunc(originals, rule.takesAnySubject) {
			return r.Statement, true, true
		}
		excess, found = r.Statement, true
	}
	return excess, found, false
}

func (r rule) takesAnySubject() bool {
	return r.Effect == Allow && !slices.ContainsFunc(r.tests, func(t test) bool {
		return t.claim && strings.EqualFold(t.key, "sub") && parseOperator(t.operator).present(t.values, "system:serviceaccount:\x00:\x00") != Yes
	})
}

// Names reports whether a statement has the provider among its principals.
func (p Policy) Names(provider Provider) bool {
	return slices.ContainsFunc(p.Statements, func(s Statement) bool { return s.names(provider) })
}

func (s Statement) names(provider Provider) bool {
	return slices.Contains(s.Principal["Federated"], string(provider))
}

// WithoutProvider returns the policy less the statements that are about the provider alone.
// One that has other principals too loses only that one.
func (p Policy) WithoutProvider(provider Provider) Policy {
	var kept []Statement
	for _, s := range p.Statements {
		if s.names(provider) {
			s.Principal = maps.Clone(s.Principal)
			s.Principal["Federated"] = slices.DeleteFunc(slices.Clone(s.Principal["Federated"]), func(name string) bool { return name == string(provider) })
			maps.DeleteFunc(s.Principal, func(_ string, names Values) bool { return len(names) == 0 })
			if len(s.Principal) == 0 {
				continue
			}
			s.raw = nil
		}
		kept = append(kept, s)
	}
	p.Statements = kept
	return p
}

// ownClaim stands for "${ADDRESS:" in a rule's values, so that two providers' rules can be compared.
const ownClaim = "${\x00"

func (p Provider) withoutVariables(values Values) Values {
	variable := regexp.MustCompile(`(?i)\$\{\s*` + regexp.QuoteMeta(p.Key("")))
	values = slices.Clone(values)
	for i, value := range values {
		values[i] = variable.ReplaceAllLiteralString(value, ownClaim)
	}
	return values
}

func (p Provider) withVariables(values Values) Values {
	values = slices.Clone(values)
	for i, value := range values {
		values[i] = strings.ReplaceAll(value, ownClaim, "${"+p.Key(""))
	}
	return values
}

// rule is what a statement says about one provider's tokens.
type rule struct {
	Statement
	tests []test
}

// test is one condition of a rule.
type test struct {
	operator string
	key      string // only the claim's name, if claim
	claim    bool
	values   Values
}

// rules returns the statements that bear on a provider's tokens. Conditions on
// the other provider's claims are decided here: these tokens don't have them.
func (p Policy) rules(provider, other Provider) (rules []rule) {
	for _, s := range p.Statements {
		named := s.names(provider)
		denied := s.Effect == Deny && (s.Principal.everyone() || slices.Contains(s.Principal["Federated"], "*"))
		if !named && !denied || !s.covers(WebIdentity) && !s.covers("sts:TagSession") && !s.covers("sts:SetSourceIdentity") {
			continue
		}
		r, possible := rule{Statement: s}, true
		for name, keys := range s.Condition {
			for key, values := range keys {
				values = provider.withoutVariables(values)
				if claim, ok := provider.claim(key); ok {
					r.tests = append(r.tests, test{name, claim, true, values})
				} else if _, ok := other.claim(key); ok {
					possible = possible && parseOperator(name).absent(values)
				} else {
					r.tests = append(r.tests, test{name, key, false, values})
				}
			}
		}
		if possible {
			rules = append(rules, r)
		}
	}
	return rules
}

// about returns the rule as a statement about the provider.
func (r rule) about(provider Provider) Statement {
	s := Statement{
		Effect: r.Effect, Principal: Principal{"Federated": {string(provider)}},
		Action: r.Action, NotAction: r.NotAction, Condition: Conditions{},
	}
	for _, t := range r.tests {
		if t.claim {
			t.key = provider.Key(t.key)
		}
		if s.Condition[t.operator] == nil {
			s.Condition[t.operator] = map[string]Values{}
		}
		s.Condition[t.operator][t.key] = provider.withVariables(t.values)
	}
	return s
}

// includes reports whether r certainly applies wherever other does, with the same effect.
func (r rule) includes(other rule) bool {
	if r.Effect != other.Effect {
		return false
	}
	for _, action := range []string{WebIdentity, "sts:TagSession", "sts:SetSourceIdentity"} {
		if other.covers(action) && !r.covers(action) {
			return false
		}
	}
	for _, t := range r.tests {
		if !slices.ContainsFunc(other.tests, t.follows) {
			return false
		}
	}
	return true
}

// follows reports whether t holds whenever other does.
func (t test) follows(other test) bool {
	if t.claim != other.claim || !strings.EqualFold(t.key, other.key) {
		return false
	}
	o := parseOperator(t.operator)
	if t.operator == other.operator && o.negated {
		return subset(t.values, other.values)
	}
	if t.operator == other.operator && subset(other.values, t.values) {
		return true
	}
	return other.operator == "StringEquals" && !slices.ContainsFunc(other.values, func(value string) bool {
		return strings.Contains(value, "${") || o.present(t.values, value) != Yes
	})
}

func subset(some, all Values) bool {
	return !slices.ContainsFunc(some, func(value string) bool { return !slices.Contains(all, value) })
}
