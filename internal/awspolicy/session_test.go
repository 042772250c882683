package awspolicy

import (
	"strings"
	"testing"
)

func TestUnequalFindsWhatTreatsTheSessionsOfTwoIssuersDifferently(t *testing.T) {
	const from, to = Provider("arn:aws:iam::1:oidc-provider/old.example.com/a"), Provider("arn:aws:iam::1:oidc-provider/new.example.com")
	statement := func(effect, resource, condition string) string {
		return `{"Effect":"` + effect + `","Action":"s3:GetObject","Resource":[` + resource + `],"Condition":{` + condition + `}}`
	}
	allow := func(condition string) string { return statement(Allow, `"*"`, condition) }
	deny := func(condition string) string { return statement(Deny, `"*"`, condition) }
	for name, c := range map[string]struct {
		statements []string
		unequal    bool
	}{
		"no issuer":                   {[]string{allow(`"Bool":{"aws:SecureTransport":true}`), deny("")}, false},
		"a longer issuer":             {[]string{allow(`"StringEquals":{"OLD/b:sub":"x"}`)}, false},
		"the subject":                 {[]string{allow(`"StringEquals":{"OLD:sub":"x"}`)}, true},
		"in capitals":                 {[]string{allow(`"StringEquals":{"Old.Example.com/A:SUB":"x"}`)}, true},
		"with its twin":               {[]string{allow(`"StringEquals":{"OLD:sub":"x"}`), allow(`"StringEquals":{"NEW:sub":"x"}`)}, false},
		"a twin for another subject":  {[]string{allow(`"StringEquals":{"OLD:sub":"x"}`), allow(`"StringEquals":{"NEW:sub":"y"}`)}, true},
		"more for the new issuer":     {[]string{allow(`"StringEquals":{"NEW:sub":"x"}`)}, false},
		"a denial that would lapse":   {[]string{deny(`"StringEquals":{"OLD:sub":"x"}`)}, true},
		"a denial of the new issuer":  {[]string{deny(`"StringEquals":{"NEW:sub":"x"}`)}, true},
		"a denial of all but one":     {[]string{deny(`"StringNotEquals":{"OLD:sub":"x"}`)}, true},
		"that exempts both":           {[]string{deny(`"StringNotEquals":{"OLD:sub":"x","NEW:sub":"x"}`)}, false},
		"the provider":                {[]string{allow(`"StringEquals":{"aws:FederatedProvider":"` + string(from) + `"}`)}, true},
		"the provider, by a pattern":  {[]string{allow(`"StringLike":{"aws:FederatedProvider":"*/old.*"}`)}, true},
		"both providers":              {[]string{allow(`"StringEquals":{"aws:FederatedProvider":["` + string(from) + `","` + string(to) + `"]}`)}, false},
		"a denial of other providers": {[]string{deny(`"StringNotEquals":{"aws:FederatedProvider":"` + string(from) + `"}`)}, true},
		"a variable":                  {[]string{statement(Allow, `"b/${OLD:sub}/*"`, "")}, true},
		"both variables":              {[]string{statement(Allow, `"b/${OLD:sub}/*","b/${NEW:sub}/*"`, "")}, false},
		"a variable in a condition":   {[]string{allow(`"StringLike":{"s3:prefix":"${OLD:sub}/*"}`)}, true},
	} {
		text := strings.NewReplacer("OLD", from.Address(), "NEW", to.Address()).Replace(strings.Join(c.statements, ","))
		policy, err := Parse(`{"Statement":[` + text + `]}`)
		if _, unequal := policy.Unequal(from, to); err != nil || unequal != c.unequal {
			t.Errorf("%s: unequal = %t, %v", name, unequal, err)
		}
	}
}
