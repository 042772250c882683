package awspolicy

import (
	"slices"
	"strconv"
	"strings"
)

// Answer is yes, no, or that the policy alone doesn't tell.
type Answer int

// The answers, ordered so that min is "and" and max is "or".
const (
	No Answer = iota
	Maybe
	Yes
)

func answer(yes bool) Answer {
	if yes {
		return Yes
	}
	return No
}

// operator is a condition operator taken apart.
type operator struct {
	base               string // without Not
	negated            bool
	all, any, ifExists bool
}

func parseOperator(name string) (o operator) {
	name, o.all = strings.CutPrefix(name, "ForAllValues:")
	name, o.any = strings.CutPrefix(name, "ForAnyValue:")
	name, o.ifExists = strings.CutSuffix(name, "IfExists")
	o.base = strings.Replace(name, "Not", "", 1)
	o.negated = o.base != name
	return o
}

// absent is the condition's outcome for a request that lacks the key.
func (o operator) absent(values Values) bool {
	if o.base == "Null" {
		return slices.ContainsFunc(values, isTrue)
	}
	return o.all || o.ifExists || o.negated && !o.any
}

// present is the condition's outcome for a request in which the key has the value.
func (o operator) present(values Values, actual string) Answer {
	result := No
	for _, value := range values {
		result = max(result, o.compare(value, actual))
	}
	if o.negated {
		return Yes - result
	}
	return result
}

func (o operator) compare(value, actual string) Answer {
	if strings.Contains(value, "${") {
		return Maybe
	}
	switch o.base {
	case "Null":
		return answer(!isTrue(value))
	case "StringEquals":
		return answer(value == actual)
	case "StringEqualsIgnoreCase", "Bool":
		return answer(strings.EqualFold(value, actual))
	case "StringLike", "ArnLike", "ArnEquals":
		return answer(like(value, actual))
	case "NumericLessThan":
		limit, err1 := strconv.ParseFloat(value, 64)
		number, err2 := strconv.ParseFloat(actual, 64)
		if err1 == nil && err2 == nil {
			return answer(number < limit)
		}
	}
	return Maybe
}

func isTrue(value string) bool { return strings.EqualFold(value, "true") }
