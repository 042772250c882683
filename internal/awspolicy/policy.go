// Package awspolicy reads bucket policies and trust policies, and adds or
// removes statements without touching the others.
package awspolicy

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// The effects of a statement.
const (
	Allow = "Allow"
	Deny  = "Deny"
)

// Policy is a policy document. The zero value has no statements.
type Policy struct {
	Statements []Statement
	other      map[string]json.RawMessage // Version, Id
}

// Statement is one statement. One that was parsed is written back as it came.
type Statement struct {
	Sid          string `json:",omitempty"`
	Effect       string
	Principal    Principal  `json:",omitempty"`
	NotPrincipal Principal  `json:",omitempty"`
	Action       Values     `json:",omitempty"`
	NotAction    Values     `json:",omitempty"`
	Resource     Values     `json:",omitempty"`
	NotResource  Values     `json:",omitempty"`
	Condition    Conditions `json:",omitempty"`

	raw json.RawMessage
}

// Conditions holds values by operator and key.
type Conditions map[string]map[string]Values

// Values is a list that JSON may give as its one element. Numbers and booleans
// become strings, which mean the same to AWS.
type Values []string

// Principal holds principals by their type. "*" stands for itself, as a key.
type Principal map[string]Values

// Everyone is the principal "*".
func Everyone() Principal { return Principal{"*": nil} }

// Parse reads a policy document.
func Parse(document string) (Policy, error) {
	var p Policy
	if err := json.Unmarshal([]byte(document), &p.other); err != nil {
		return Policy{}, fmt.Errorf("not a JSON policy: %w", err)
	}
	raws, err := elements(p.other["Statement"])
	if err != nil {
		return Policy{}, fmt.Errorf("the policy's Statement: %w", err)
	}
	delete(p.other, "Statement")
	for i, raw := range raws {
		s := Statement{raw: raw}
		if err := json.Unmarshal(raw, &s); err != nil {
			return Policy{}, fmt.Errorf("statement %d: %w", i+1, err)
		}
		p.Statements = append(p.Statements, s)
	}
	return p, nil
}

func elements(data []byte) (list []json.RawMessage, err error) {
	if len(data) == 0 {
		return nil, errors.New("missing")
	}
	if data[0] != '[' {
		return []json.RawMessage{slices.Clone(data)}, nil
	}
	err = json.Unmarshal(data, &list)
	return list, err
}

// With returns the policy with more statements. A Sid that is taken gets a number.
func (p Policy) With(statements ...Statement) Policy {
	p.Statements = slices.Clone(p.Statements)
	for _, s := range statements {
		taken := func(other Statement) bool { return s.Sid != "" && other.Sid == s.Sid }
		for base, n := s.Sid, 2; slices.ContainsFunc(p.Statements, taken); n++ {
			s.Sid = fmt.Sprint(base, n)
		}
		p.Statements = append(p.Statements, s)
	}
	return p
}

// Without returns the policy less the statements that match.
func (p Policy) Without(match func(Statement) bool) Policy {
	p.Statements = slices.DeleteFunc(slices.Clone(p.Statements), match)
	return p
}

// String returns the document without white space, which is how AWS measures it.
func (p Policy) String() string {
	fields := map[string]json.RawMessage{"Version": json.RawMessage(`"2012-10-17"`)}
	if p.other != nil {
		fields = p.other // another Version, or none, changes what ${…} means
	}
	var b strings.Builder
	b.WriteString("{")
	for _, key := range slices.Backward(slices.Sorted(maps.Keys(fields))) {
		b.WriteString(encode(key) + ":" + encode(fields[key]) + ",")
	}
	statements := make([]string, len(p.Statements))
	for i, s := range p.Statements {
		statements[i] = s.String()
	}
	return b.String() + `"Statement":[` + strings.Join(statements, ",") + "]}"
}

// Indented returns the document for people to read.
func (p Policy) Indented() string {
	var b bytes.Buffer
	_ = json.Indent(&b, []byte(p.String()), "", "  ") // String gives valid JSON
	return b.String() + "\n"
}

// String returns the statement as JSON without white space.
func (s Statement) String() string {
	if s.raw != nil {
		return encode(s.raw)
	}
	return encode(s)
}

// Name identifies the statement to people.
func (s Statement) Name() string {
	if s.Sid != "" {
		return fmt.Sprintf("%q", s.Sid)
	}
	return s.String()
}

func encode(value any) string {
	var b strings.Builder
	encoder := json.NewEncoder(&b)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // only strings, and JSON that was parsed before
	return strings.TrimSuffix(b.String(), "\n")
}

// UnmarshalJSON implements json.Unmarshaler.
func (v *Values) UnmarshalJSON(data []byte) error {
	raws, err := elements(data)
	*v = Values{}
	for _, raw := range raws {
		text := string(raw)
		if strings.ContainsAny(text[:1], `"{[`) {
			err = errors.Join(err, json.Unmarshal(raw, &text))
		}
		*v = append(*v, text)
	}
	return err
}

// MarshalJSON implements json.Marshaler.
func (v Values) MarshalJSON() ([]byte, error) {
	if len(v) == 1 {
		return []byte(encode(v[0])), nil
	}
	return []byte(encode([]string(v))), nil
}

// UnmarshalJSON implements json.Unmarshaler.
func (p *Principal) UnmarshalJSON(data []byte) error {
	if string(data) == `"*"` {
		*p = Everyone()
		return nil
	}
	return json.Unmarshal(data, (*map[string]Values)(p))
}

// MarshalJSON implements json.Marshaler.
func (p Principal) MarshalJSON() ([]byte, error) {
	if _, all := p["*"]; all {
		return []byte(`"*"`), nil
	}
	return []byte(encode(map[string]Values(p))), nil
}

func (p Principal) everyone() bool {
	_, all := p["*"]
	return all || slices.Contains(p["AWS"], "*")
}

// covers reports whether the statement is about the action.
func (s Statement) covers(action string) bool {
	match := func(pattern string) bool { return like(strings.ToLower(pattern), strings.ToLower(action)) }
	if s.NotAction != nil {
		return !slices.ContainsFunc(s.NotAction, match)
	}
	return slices.ContainsFunc(s.Action, match)
}

// like matches text against a pattern with * and ?.
func like(pattern, text string) bool {
	expression := strings.NewReplacer(`\*`, ".*", `\?`, ".").Replace(regexp.QuoteMeta(pattern))
	matched, err := regexp.MatchString("(?s)^"+expression+"$", text)
	return err == nil && matched
}
