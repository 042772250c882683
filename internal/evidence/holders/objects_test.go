package holders

import (
	"slices"
	"strings"
	"testing"
	"time"

	"issuer-migrate/internal/evidence/claims"
	"issuer-migrate/pkg/issuer"
)

func TestTokensOfAWorkload(t *testing.T) {
	web := Reference{"Deployment", "web"}
	pod := func(name string, ends time.Time, c claims.Claims) Object {
		return Object{Reference: Reference{"Pod", name}, Namespace: "shop", PartOf: web, Ends: ends, Tokens: []Pasted{{"env", c}}}
	}
	oldSet := func(c claims.Claims) Object {
		return Object{Reference: Reference{"ReplicaSet", "web-1"}, Namespace: "shop", PartOf: web, History: []Pasted{{"env", c}}}
	}
	old, other, running, ending := token(oldIssuer, year), token(oldIssuer, 2*year), time.Time{}, at(2*time.Hour+time.Minute)
	fixed := Object{Reference: web, Namespace: "shop", Tokens: []Pasted{{"env", token(newIssuer, year)}}}
	for name, test := range map[string]struct {
		objects []Object
		want    issuer.Result
		text    string
	}{
		"a pod lags behind its template": {[]Object{fixed, oldSet(old), pod("a", running, old)}, issuer.Fail, "field env of Pod a has"},
		"two tokens":                     {[]Object{pod("a", running, old), pod("b", running, old), pod("c", running, other)}, issuer.Fail, "; field env of Pod c has"},
		"its last pod is terminating":    {[]Object{fixed, pod("a", ending, old)}, issuer.Waiting, "Pod a"},
		"one of two is terminating":      {[]Object{pod("a", ending, old), pod("b", running, old)}, issuer.Fail, "Pod a"},
		"stuck terminating":              {[]Object{pod("a", at(time.Hour), old)}, issuer.Fail, "Pod a"},
		"history":                        {[]Object{fixed, oldSet(old)}, issuer.Warn, "ReplicaSet web-1"},
		"expired history":                {[]Object{oldSet(token(oldIssuer, 0))}, issuer.Pass, "what was searched: pods, Secrets"},
	} {
		s := newScene()
		s.Objects, s.Searched = test.objects, []string{"pods", "Secrets"}
		checks := slices.DeleteFunc(Judge(s.Question, s.Facts).Checks, func(c issuer.Check) bool { return c.ID != checkSecrets })
		if len(checks) != 1 || checks[0].Result != test.want || !strings.Contains(checks[0].Message, test.text) || strings.Contains(checks[0].Message, "Pod b") {
			t.Errorf("%s: got %+v", name, checks)
		}
	}
}
