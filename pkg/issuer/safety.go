package issuer

import (
	"fmt"
	"slices"
)

// Acceptor is a running API server, or a configuration that one could boot from.
type Acceptor struct {
	Name    string
	Issuers Issuers
}

// State is what the safety rule judges. The rule: every API server that runs,
// or could boot, accepts every issuer that any server signs with or any live
// token carries.
type State struct {
	Running  []Acceptor
	Bootable []Acceptor
	// Tokens are issuers that live tokens are known to carry. Signers need not be listed.
	Tokens Issuers
}

// Violation is one breach of the safety rule.
type Violation struct {
	// Issuer is the issuer whose tokens are rejected.
	Issuer string
	// By is the name of the Acceptor that rejects them.
	By string
}

// String says who rejects what.
func (v Violation) String() string {
	return fmt.Sprintf("%s rejects tokens of %s", v.By, v.Issuer)
}

// Violations applies the safety rule. An empty result means that it holds.
func (s State) Violations() []Violation {
	all := slices.Concat(s.Running, s.Bootable)
	var found []Violation
	for _, issuer := range union(signers(all), s.Tokens) {
		for _, a := range all {
			if !a.Issuers.Accepts(issuer) {
				found = append(found, Violation{Issuer: issuer, By: a.Name})
			}
		}
	}
	return found
}

// Step judges applying the configuration next, after which servers that have it
// run beside those that don't. It returns the violations that this adds, and
// the issuers that it retires: the step is safe if it adds no violation and no
// token of a retired issuer is left.
//
// A state that already breaks the rule can be left, as long as the step doesn't
// spread the harm.
func (s State) Step(next Issuers) (added []Violation, retired Issuers) {
	const newcomer = "a server with the new configuration"
	var accepted Issuers
	for _, a := range s.Running {
		accepted = union(accepted, a.Issuers)
	}
	after := s
	after.Bootable = append(slices.Clone(s.Bootable), Acceptor{Name: newcomer, Issuers: next})
	alreadySigned := signers(s.Running).Accepts(next.Signer())
	for _, v := range after.Violations() {
		switch {
		case v.By == newcomer && accepted.Accepts(v.Issuer):
			// Tokens that no running server accepts lose nothing by the step.
			added = append(added, v)
		case v.By != newcomer && v.Issuer == next.Signer() && !alreadySigned:
			added = append(added, v)
		}
	}
	inUse := union(signers(slices.Concat(s.Running, s.Bootable)), s.Tokens)
	return added, accepted.without(next...).without(inUse...)
}

func signers(acceptors []Acceptor) Issuers {
	var found Issuers
	for _, a := range acceptors {
		if len(a.Issuers) > 0 {
			found = union(found, a.Issuers[:1])
		}
	}
	return found
}

// union returns a, followed by what b adds to it.
func union(a, b Issuers) Issuers {
	all := slices.Clone(a)
	for _, issuer := range b {
		if !all.Accepts(issuer) {
			all = append(all, issuer)
		}
	}
	return all
}
