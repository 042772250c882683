package awspolicy

import (
	"encoding/json"
	"flag"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func parse(t rapid.TB, statements ...string) Policy {
	t.Helper()
	text := strings.NewReplacer(`"OLD"`, `"`+string(from)+`"`, `"NEW"`, `"`+string(to)+`"`, "OLD:", from.Key(""), "NEW:", to.Key("")).
		Replace(`{"Statement":[` + strings.Join(statements, ",") + `]}`)
	p, err := Parse(text)
	if err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	return p
}

const (
	from = Provider("arn:aws:iam::1:oidc-provider/b.example.com/a")
	to   = Provider("arn:aws:iam::1:oidc-provider/b.example.com/a/2")
)

func TestWithKeepsWhatIsThere(t *testing.T) {
	const statement = `{"Sid":"A","Effect":"Deny","Future":[1.50,"<a b>"],"Condition":{"Bool":{"k":false}}}`
	p, err := Parse(`{"Id": "x", "Version": "2008-10-17",` + "\n" + `"Statement": ` + statement + `}`)
	if err != nil {
		t.Fatal(err)
	}
	want := `{"Version":"2008-10-17","Id":"x","Statement":[` + statement + `,{"Sid":"A2","Effect":"Allow","Principal":"*"}]}`
	if got := p.With(Statement{Sid: "A", Effect: Allow, Principal: Everyone()}).String(); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{``, `null`, `{}`, `{"Statement":null}`, `{"Statement":[{"Action":[{}]}]}`, `{"Statement":{"Principal":{"AWS":["*"]},"Condition":{"Null":{"a":[true,1]}}}}`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, document string) {
		p, err := Parse(document)
		if err != nil {
			return
		}
		p.Find(Deny, AnonymousRead("x"))
		again, err := Parse(p.With(p.Twins(from, to)...).With(Statement{Effect: Allow}).String())
		if err != nil || len(again.Statements) <= len(p.Statements) {
			t.Fatalf("%d statements became %d: %v", len(p.Statements), len(again.Statements), err)
		}
		for i, s := range p.Statements {
			if again.Statements[i].String() != s.String() {
				t.Errorf("%s became %s", s, again.Statements[i])
			}
		}
	})
}

func TestDenialsOfAnonymousReads(t *testing.T) {
	const all = `"Principal":"*","Action":"s3:*","Resource":"arn:b/*"`
	for statement, want := range map[string]Answer{
		all: Yes,
		all + `,"Condition":{"Bool":{"aws:SecureTransport":"false"}}`:                 No,
		all + `,"Condition":{"NumericLessThan":{"s3:TlsVersion":1.2}}`:                No,
		all + `,"Condition":{"StringNotEquals":{"aws:SourceVpce":"vpce-1"}}`:          Yes,
		all + `,"Condition":{"StringEquals":{"aws:SourceVpce":"vpce-1"}}`:             No,
		all + `,"Condition":{"StringNotEqualsIfExists":{"aws:PrincipalAccount":"1"}}`: Yes,
		all + `,"Condition":{"NotIpAddress":{"aws:SourceIp":"10.0.0.0/8"}}`:           Maybe,
		`"NotPrincipal":{"AWS":"arn:root"},"Action":"S3:get*","Resource":"arn:b/*"`:   Yes,
		`"Principal":{"AWS":"arn:root"},"Action":"*","Resource":"arn:b/*"`:            No,
		`"Principal":{"AWS":"*"},"NotAction":"s3:GetObject","Resource":"arn:b/*"`:     No,
		`"Principal":"*","Action":"*","NotResource":"arn:b/pro?/*"`:                   No,
		`"Principal":"*","Action":"*","NotResource":"arn:b/logs/*"`:                   Yes,
	} {
		if _, got := parse(t, `{"Effect":"Deny",`+statement+`}`).Find(Deny, AnonymousRead("arn:b/prod/jwks")); got != want {
			t.Errorf("%s: %d, want %d", statement, got, want)
		}
	}
}

func TestTwinsAlreadyThere(t *testing.T) {
	allow := func(principal, condition string) string {
		return `{"Effect":"Allow","Principal":{"Federated":` + principal + `},"Action":"sts:AssumeRoleWithWebIdentity","Condition":{` + condition + `}}`
	}
	old := allow(`"OLD"`, `"StringEquals":{"OLD:sub":"shop:web"}`)
	for name, c := range map[string]struct {
		statements []string
		twins      int
	}{
		"none":                        {[]string{old}, 1},
		"twice the same":              {[]string{old, old}, 1},
		"exact":                       {[]string{old, allow(`"NEW"`, `"StringEquals":{"NEW:sub":["shop:web"]}`)}, 0},
		"wider":                       {[]string{old, allow(`"NEW"`, `"StringLike":{"NEW:sub":"shop:*"}`)}, 0},
		"another subject":             {[]string{old, allow(`"NEW"`, `"StringEquals":{"NEW:sub":"shop:db"}`)}, 1},
		"narrower":                    {[]string{old, allow(`"NEW"`, `"StringEquals":{"NEW:sub":"shop:web","NEW:aud":"x"}`)}, 1},
		"copied with the old key":     {[]string{old, allow(`"NEW"`, `"StringEquals":{"OLD:sub":"shop:web"}`)}, 1},
		"only added to the principal": {[]string{allow(`["OLD","NEW"]`, `"StringEquals":{"OLD:sub":"shop:web"}`)}, 1},
		"one statement for both":      {[]string{allow(`["OLD","NEW"]`, `"StringEqualsIfExists":{"OLD:sub":"shop:web","NEW:sub":"shop:web"}`)}, 0},
	} {
		if twins := parse(t, c.statements...).Twins(from, to); len(twins) != c.twins {
			t.Errorf("%s: %v", name, twins)
		}
	}
}

// admits decides as IAM does, for the operators that the property draws.
func admits(p Policy, provider Provider, subject string) bool {
	effects := map[string]bool{}
	for _, s := range p.Statements {
		applies := s.Principal.everyone() || slices.Contains(s.Principal["Federated"], string(provider))
		for name, keys := range s.Condition {
			for key, values := range keys {
				present, negated := key == provider.Key("sub"), strings.Contains(name, "Not")
				matches := present && (slices.Contains(values, subject) || name == "StringLike" && slices.Contains(values, "*"))
				applies = applies && (matches != negated || !present && strings.HasSuffix(name, "IfExists"))
			}
		}
		effects[s.Effect] = effects[s.Effect] || applies
	}
	return effects[Allow] && !effects[Deny]
}

func TestTwinsNeverLockOutAndNeverWiden(t *testing.T) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "3000"} {
		if err := flag.Set(name, value); err != nil {
			t.Fatal(err)
		}
	}
	pick := func(t *rapid.T, from ...string) string { return rapid.SampledFrom(from).Draw(t, "") }
	statement := rapid.Custom(func(t *rapid.T) string {
		conditions := Conditions{}
		for range rapid.IntRange(0, 2).Draw(t, "conditions") {
			conditions[pick(t, "StringEquals", "StringLike", "StringNotEquals", "StringEqualsIfExists")] = map[string]Values{
				pick(t, "OLD:sub", "NEW:sub"): strings.Fields(pick(t, "a", "b", "a b", "*")),
			}
		}
		text, _ := json.Marshal(conditions)
		return `{"Action":"sts:AssumeRoleWithWebIdentity","Condition":` + string(text) + `,` + pick(t,
			`"Effect":"Allow","Principal":{"Federated":"OLD"}`, `"Effect":"Allow","Principal":{"Federated":"NEW"}`, `"Effect":"Allow","Principal":{"Federated":["OLD","NEW"]}`,
			`"Effect":"Deny","Principal":{"Federated":"OLD"}`, `"Effect":"Deny","Principal":{"Federated":"NEW"}`, `"Effect":"Deny","Principal":"*"`) + `}`
	})
	rapid.Check(t, func(t *rapid.T) {
		before := parse(t, rapid.SliceOfN(statement, 1, 4).Draw(t, "statements")...)
		after, err := Parse(before.With(before.Twins(from, to)...).String())
		if err != nil || len(after.Twins(from, to)) > 0 {
			t.Fatalf("twins are still missing from %s: %v", after, err)
		}
		_, obstacle := before.Obstacle(from, to)
		for _, subject := range []string{"a", "b", "c"} {
			old, now := admits(before, from, subject), admits(after, to, subject)
			if old != admits(after, from, subject) || old && !before.Trusts(from) || old && !now && !obstacle || now && !old && !admits(before, to, subject) {
				t.Fatalf("subject %s: old issuer %t, new issuer %t in %s", subject, old, now, after)
			}
		}
	})
}

func TestATwinUsesItsOwnIssuersVariables(t *testing.T) {
	p := parse(t, `{"Effect":"Allow","Principal":{"Federated":"OLD"},"Action":"sts:*","Condition":{"StringEquals":{"aws:RequestTag/sa":"x-${OLD:sub}-${aws:userid}"}}}`)
	twins := p.Twins(from, to)
	if want := `"x-${` + to.Key("sub") + `}-${aws:userid}"`; len(twins) != 1 || !strings.Contains(twins[0].String(), want) {
		t.Fatalf("got %v, want %s in it", twins, want)
	}
	if _, wider, _ := p.With(twins...).Excess(from, to); wider || len(p.With(twins...).Twins(from, to)) > 0 {
		t.Errorf("the twin is not taken for one")
	}
}

func TestWiderTrustInTheNewIssuerIsFound(t *testing.T) {
	allow := func(principal, condition string) string {
		return `{"Effect":"Allow","Principal":{"Federated":` + principal + `},"Action":"sts:AssumeRoleWithWebIdentity","Condition":{` + condition + `}}`
	}
	old := allow(`"OLD"`, `"StringEquals":{"OLD:sub":"shop:web"}`)
	for name, c := range map[string]struct {
		statements        []string
		wider, anySubject bool
	}{
		"a twin":               {[]string{old, allow(`"NEW"`, `"StringEquals":{"NEW:sub":"shop:web"}`)}, false, false},
		"a namespace":          {[]string{old, allow(`"NEW"`, `"StringLike":{"NEW:sub":"shop:*"}`)}, true, false},
		"no condition":         {[]string{old, allow(`"NEW"`, ``)}, true, true},
		"only the audience":    {[]string{old, allow(`"NEW"`, `"StringEquals":{"NEW:aud":"sts.amazonaws.com"}`)}, true, true},
		"a wildcard":           {[]string{old, allow(`"NEW"`, `"StringLike":{"NEW:sub":"system:serviceaccount:*:*"}`)}, true, true},
		"only OLD's, if there": {[]string{allow(`["OLD","NEW"]`, `"StringEqualsIfExists":{"OLD:sub":"shop:web"}`)}, true, true},
		"both without":         {[]string{allow(`["OLD","NEW"]`, ``)}, false, false},
	} {
		if _, wider, anySubject := parse(t, c.statements...).Excess(from, to); wider != c.wider || anySubject != c.anySubject {
			t.Errorf("%s: wider %t, any subject %t", name, wider, anySubject)
		}
	}
}

func TestWithoutProviderKeepsEverybodyElse(t *testing.T) {
	const other = `{"Effect":"Deny","Principal":"*","Action":"sts:TagSession","Future":1}`
	got := parse(t, `{"Effect":"Allow","Principal":{"Federated":"OLD"},"Action":"sts:*"}`, other,
		`{"Effect":"Allow","Principal":{"Federated":["OLD","NEW"]},"Action":"sts:*","Condition":{"StringEquals":{"NEW:sub":"a"}}}`,
		`{"Effect":"Allow","Principal":{"Federated":"OLD","Service":"ec2"},"Action":"sts:*"}`).WithoutProvider(from)
	want := parse(t, other, `{"Effect":"Allow","Principal":{"Federated":"NEW"},"Action":"sts:*","Condition":{"StringEquals":{"NEW:sub":"a"}}}`,
		`{"Effect":"Allow","Principal":{"Service":"ec2"},"Action":"sts:*"}`)
	if got.String() != want.String() {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}
