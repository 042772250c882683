package awsfront

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"
)

// policy is a policy of any kind. It shares no code with the
// product's reading of policies, so that one can catch the other's mistakes.
type policy struct {
	Statement list[statement]
}

type statement struct {
	Sid, Effect             string
	Principal, NotPrincipal principals
	Action, NotAction       list[string]
	Resource, NotResource   list[string]
	Condition               map[string]map[string]list[any]
}

// list is a JSON array, or its one element.
type list[T any] []T

func (l *list[T]) UnmarshalJSON(data []byte) error {
	if data[0] == '[' {
		return json.Unmarshal(data, (*[]T)(l))
	}
	*l = make([]T, 1)
	return json.Unmarshal(data, &(*l)[0])
}

type principals map[string]list[string]

func (p *principals) UnmarshalJSON(data []byte) error {
	if string(data) == `"*"` {
		*p = principals{"AWS": {"*"}}
		return nil
	}
	return json.Unmarshal(data, (*map[string]list[string])(p))
}

func (p principals) include(names ...string) bool {
	return slices.Contains(p["AWS"], "*") || slices.ContainsFunc(slices.Concat(p["AWS"], p["Federated"], p["Service"]), func(name string) bool { return slices.Contains(names, name) })
}

func parsePolicy(data []byte) (policy, error) {
	var p policy
	if err := json.Unmarshal(data, &p); err != nil {
		return p, err
	}
	if len(p.Statement) == 0 {
		return p, errors.New("missing required field Statement")
	}
	seen := map[string]bool{}
	for _, s := range p.Statement {
		if s.Sid != "" && seen[s.Sid] {
			return p, errors.New("statement IDs (SID) in a single policy must be unique")
		}
		seen[s.Sid] = true
	}
	return p, nil
}

// access is a request that a policy decides on. The keys of context are lower case.
type access struct {
	principals       []string // the names that the caller goes by
	action, resource string
	context          map[string]string
}

// has reports whether a statement with the effect applies to the request.
func (p policy) has(effect string, a access) bool {
	return slices.ContainsFunc(p.Statement, func(s statement) bool { return s.Effect == effect && s.applies(a) })
}

func (s statement) applies(a access) bool {
	action := func(pattern string) bool { return like(strings.ToLower(pattern), strings.ToLower(a.action)) }
	resource := func(pattern string) bool { return like(pattern, a.resource) }
	if s.Principal != nil && !s.Principal.include(a.principals...) || s.NotPrincipal.include(a.principals...) ||
		s.Action != nil && !slices.ContainsFunc(s.Action, action) || slices.ContainsFunc(s.NotAction, action) ||
		s.Resource != nil && !slices.ContainsFunc(s.Resource, resource) || slices.ContainsFunc(s.NotResource, resource) {
		return false
	}
	for operator, keys := range s.Condition {
		for key, values := range keys {
			actual, present := a.context[strings.ToLower(key)]
			if !holds(operator, values, actual, present) {
				return false
			}
		}
	}
	return true
}

func holds(operator string, values []any, actual string, present bool) bool {
	operator, all := strings.CutPrefix(operator, "ForAllValues:")
	operator, some := strings.CutPrefix(operator, "ForAnyValue:")
	operator, ifExists := strings.CutSuffix(operator, "IfExists")
	negated := strings.Contains(operator, "Not")
	if operator == "Null" {
		actual, present = fmt.Sprint(!present), true
	}
	if !present {
		return all || ifExists || negated && !some
	}
	return negated != slices.ContainsFunc(values, func(value any) bool {
		want := fmt.Sprint(value)
		switch strings.Replace(operator, "Not", "", 1) {
		case "StringLike", "ArnLike", "ArnEquals":
			return like(want, actual)
		case "StringEqualsIgnoreCase":
			return strings.EqualFold(want, actual)
		case "NumericLessThan":
			return actual < want // versions of TLS
		case "IpAddress":
			prefix, err := netip.ParsePrefix(want)
			return err == nil && prefix.Contains(netip.MustParseAddr(actual))
		default:
			return want == actual
		}
	})
}

// public is S3's judgement: some statement allows everybody, and no condition
// ties it to fixed accounts, networks or sources.
func (p policy) public() bool {
	fixing := []string{
		"aws:principalorgid", "aws:principalaccount", "aws:principalarn", "aws:sourceip", "aws:sourcearn",
		"aws:sourcevpc", "aws:sourcevpce", "aws:sourceowner", "aws:sourceaccount", "aws:userid",
		"s3:dataaccesspointaccount", "s3:dataaccesspointarn",
	}
	return slices.ContainsFunc(p.Statement, func(s statement) bool {
		for operator, keys := range s.Condition {
			for key, values := range keys {
				fixed := !slices.ContainsFunc(values, func(value any) bool { return value == "*" || value == "0.0.0.0/0" })
				if slices.Contains(fixing, strings.ToLower(key)) && fixed && !holds(operator, values, "", false) {
					return false
				}
			}
		}
		return s.Effect == "Allow" && s.Principal.include()
	})
}

// like matches text against a pattern with * and ?.
func like(pattern, text string) bool {
	expression := strings.NewReplacer(`\*`, ".*", `\?`, ".").Replace(regexp.QuoteMeta(pattern))
	return regexp.MustCompile("^" + expression + "$").MatchString(text)
}
