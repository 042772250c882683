package holders

import (
	"slices"
	"strings"
	"testing"
	"time"

	"issuer-migrate/internal/evidence/audit"
	"issuer-migrate/internal/evidence/claims"
	"issuer-migrate/internal/evidence/probe"
	"issuer-migrate/pkg/issuer"
)

func bothKeys() *Keys {
	return &Keys{Outgoing: []string{"older-kid", "old-kid"}, Accepted: []string{"new-kid", "old-kid"}}
}

// rotation makes each case start from a rotation in which the gate is open.
func (all cases) rotation() cases {
	for name, test := range all {
		change := test.change
		test.change = func(s *scene) {
			s.Outgoing, s.Accepted, s.Keys = issuer.OldKey, nil, bothKeys()
			s.reading.Pods["uid"][0].Key = "new-kid"
			change(s)
		}
		all[name] = test
	}
	return all
}

func signed(kid string) claims.Claims {
	return token(newIssuer, year).WithKID(kid)
}

func legacyToken(kid string) claims.Claims {
	return claims.Claims{Issuer: claims.LegacyIssuer, Key: kid, Account: "shop/web", Secret: "web-token"}
}

// legacy adds the Secret shop/web-token, as Kubernetes generated it. Nobody has used it in two years of tracking.
func (s *scene) legacy(kid string) *LegacySecret {
	s.Legacy = Legacy{TrackedSince: at(-2 * year), Secrets: []LegacySecret{{Claims: legacyToken(kid), Created: at(-3 * year), Generated: true}}}
	return &s.Legacy.Secrets[0]
}

func (s *scene) called(use audit.Use) {
	use.Account, use.Agent, use.Address, use.First, use.Last = "shop/web", "jenkins", "192.0.2.7", at(time.Hour), at(time.Hour)
	s.Audit.Uses = append(s.Audit.Uses, use)
}

func TestPodsInARotation(t *testing.T) {
	irsa := Token{Path: "/aws", Audience: issuer.STSAudience, Life: day}
	cases{
		"renewed":               {func(*scene) {}, outcome{issuer.Likely, issuer.Pass, "", false}},
		"the old key":           {func(s *scene) { s.reading.Pods["uid"][0].Key = "old-kid" }, outcome{issuer.Holds, issuer.Fail, "its token file is old", true}},
		"the way back":          {func(s *scene) { s.Outgoing, s.Keys.Outgoing = issuer.NewKey, []string{"new-kid"} }, outcome{issuer.Holds, issuer.Fail, "its token file is old", true}},
		"no kid, and a new pod": {func(s *scene) { s.reading.Pods["uid"][0].Key, s.pod.Born = "", at(time.Hour) }, outcome{issuer.Unclear, issuer.Unknown, "key can't be told", true}},
		"IRSA":                  {func(s *scene) { s.pod.Tokens = []Token{irsa} }, outcome{issuer.Holds, issuer.Waiting, "has to expire", true}},
		"IRSA outlives its account": {
			func(s *scene) { s.pod.Tokens, s.pod.Account = []Token{irsa}, "shop/gone" }, outcome{issuer.Holds, issuer.Waiting, "has to expire", true},
		},
		"older than the legacy token that was pasted for it": {func(s *scene) {
			s.legacy("new-kid")
			s.secret(at(time.Hour), legacyToken("new-kid"))
			s.pod.Uses = []Reference{{"Secret", "ci"}}
		}, outcome{issuer.Holds, issuer.Fail, "may have read the one before", true}},
	}.rotation().run(t, "Pod")
}

func TestPastedTokensInARotation(t *testing.T) {
	pasted := func(c claims.Claims) func(*scene) { return func(s *scene) { s.secret(at(-year), c) } }
	cases{
		"the old key":                 {pasted(signed("old-kid")), outcome{issuer.Holds, issuer.Fail, "Mint a replacement", false}},
		"the old key, another issuer": {pasted(token("https://earlier", year).WithKID("old-kid")), outcome{issuer.Holds, issuer.Fail, "", false}},
		"the new key":                 {pasted(signed("new-kid")), outcome{issuer.Clear, issuer.Pass, "a key that stays", false}},
		"another cluster's":           {pasted(signed("far-kid")), outcome{issuer.Clear, issuer.Warn, "a key that this cluster doesn't accept", false}},
		"no key":                      {pasted(signed("")), outcome{issuer.Unclear, issuer.Unknown, "key can't be told", false}},
		"of a deleted Secret":         {pasted(legacyToken("old-kid")), outcome{issuer.Clear, issuer.Warn, "its Secret no longer has it", false}},
		"of a Secret that was emptied and has another": {
			func(s *scene) { s.legacy("new-kid"); s.secret(at(-year), legacyToken("old-kid")) }, outcome{issuer.Clear, issuer.Warn, "its Secret no longer has it", false},
		},
		"of a Secret that lost its type": {
			func(s *scene) { s.secret(at(-year), legacyToken("old-kid")); s.Objects[0].Name = "web-token" }, outcome{issuer.Holds, issuer.Fail, "never expires", false},
		},
		"of a Secret that could not be listed": {
			func(s *scene) { s.Legacy.Gap = &Gap{Remedy: "Grant it."}; s.secret(at(-year), legacyToken("old-kid")) }, outcome{issuer.Holds, issuer.Fail, "never expires", false},
		},
		"after the drop": {
			func(s *scene) { s.Keys.Accepted = []string{"new-kid"}; s.secret(at(-year), signed("old-kid")) }, outcome{issuer.Holds, issuer.Warn, "accepts that key any more", false},
		},
	}.rotation().run(t, "Secret")
}

func TestLegacySecrets(t *testing.T) {
	blocks := func(evidence string) outcome { return outcome{issuer.Holds, issuer.Fail, evidence, false} }
	cases{
		"unused for a year":      {func(s *scene) { s.legacy("old-kid") }, outcome{issuer.Likely, issuer.Warn, "not been used for over a year", false}},
		"the same, strictly":     {func(s *scene) { s.legacy("old-kid"); s.Strict, s.Pods = true, nil }, blocks("no proof")},
		"not tracked":            {func(s *scene) { s.legacy("old-kid"); s.Legacy.TrackedSince = time.Time{} }, blocks("keys.legacy=no-known-use")},
		"not tracked for a year": {func(s *scene) { s.legacy("old-kid"); s.Legacy.TrackedSince = at(-300 * day) }, blocks("no proof")},
		"restored lately":        {func(s *scene) { s.legacy("old-kid").Created = at(-day) }, blocks("no proof")},
		"made by a person":       {func(s *scene) { s.legacy("old-kid").Generated = false }, blocks("no use was recorded since 2024-03-01")},
		"used last autumn":       {func(s *scene) { s.legacy("old-kid").LastUsed = at(-150 * day) }, blocks("last used on 2025-10-02")},
		"mounted":                {func(s *scene) { s.legacy("old-kid"); s.pod.Uses = []Reference{{"Secret", "web-token"}} }, blocks("pods that read it: web-0")},
		"copied":                 {func(s *scene) { s.legacy("old-kid"); s.secret(at(-year), legacyToken("old-kid")) }, blocks("copies: Secret shop/ci")},
		"copied to a node, with no kid": {func(s *scene) {
			s.legacy("old-kid")
			s.reading.Copies = []probe.Copy{{Path: "/etc/cni/net.d/kubeconfig", Claims: legacyToken("")}}
		}, blocks("copies: /etc/cni/net.d/kubeconfig on node node")},
		"in the logs": {
			func(s *scene) { s.legacy("old-kid"); s.called(audit.Use{Legacy: true, ID: "web-token"}) }, blocks(`last used at 2026-03-01T13:00:00Z; callers: "jenkins" from 192.0.2.7`),
		},
		"in logs that name only the account": {func(s *scene) { s.legacy("old-kid"); s.called(audit.Use{Legacy: true}) }, blocks(`"jenkins"`)},
		"another of the account is in the logs": {
			func(s *scene) { s.legacy("old-kid"); s.called(audit.Use{Legacy: true, ID: "second"}) }, outcome{issuer.Likely, issuer.Warn, "", false},
		},
		"made after the switch": {
			func(s *scene) { l := s.legacy("old-kid"); l.Generated, l.Created = false, at(time.Hour) }, blocks("kube-controller-manager still signs"),
		},
		"an outlook":     {func(s *scene) { s.legacy("old-kid").Generated, s.Outlook, s.SwitchTime = false, true, time.Time{} }, blocks("make a second Secret")},
		"a forecast":     {func(s *scene) { s.legacy("old-kid").Generated, s.SwitchTime = false, time.Time{} }, outcome{issuer.Holds, issuer.Waiting, "make a second Secret", false}},
		"no key":         {func(s *scene) { s.legacy("").Generated = false }, outcome{issuer.Unclear, issuer.Unknown, "key can't be told", false}},
		"the new key":    {func(s *scene) { s.legacy("new-kid").LastUsed = at(0) }, outcome{issuer.Clear, issuer.Pass, "is of the new key", false}},
		"marked invalid": {func(s *scene) { s.legacy("old-kid").Invalid = true }, outcome{issuer.Clear, issuer.Pass, "refused already", false}},
		"not listed":     {func(s *scene) { s.Legacy.Gap = &Gap{Remedy: "Grant it."} }, outcome{"", issuer.Unknown, "", false}},
	}.rotation().run(t, "Secret")
}

func TestOneWaiverLiftsOnlyTheSecretsWithNoKnownUse(t *testing.T) {
	s := newScene()
	s.Outgoing, s.Keys, s.Pods = issuer.OldKey, bothKeys(), nil
	used := *s.legacy("old-kid")
	used.Secret, used.LastUsed = "used", at(-day)
	s.Legacy = Legacy{Secrets: append(s.Legacy.Secrets, used)}
	for waiver, want := range map[issuer.Waiver]string{
		{ID: "keys.legacy"}:                          "shop/used shop/web-token",
		{ID: "keys.legacy", Subject: "no-known-use"}: "shop/used",
		{ID: "keys.legacy", Subject: "shop/used"}:    "shop/web-token",
	} {
		var left []string
		for _, c := range slices.DeleteFunc(Judge(s.Question, s.Facts).Checks.Waive([]issuer.Waiver{waiver}), func(c issuer.Check) bool { return !c.Blocks() }) {
			left = append(left, c.Subject)
		}
		if got := strings.Join(left, " "); got != want {
			t.Errorf("%s leaves %q, want %q", waiver, got, want)
		}
	}
}

func TestCallersInARotation(t *testing.T) {
	self := func(c claims.Claims) func(*scene) { return func(s *scene) { s.Self = &Self{Claims: c} } }
	cases{
		// It was issued just after the switch time, so only its key shows that it is old.
		"of a server with the old key": {
			func(s *scene) {
				s.called(audit.Use{ID: "1", Issuer: newIssuer, Key: "old-kid", Issued: at(time.Second)})
			}, outcome{issuer.Holds, issuer.Fail, "", false},
		},
		"of a server with the new key": {func(s *scene) {
			s.called(audit.Use{ID: "1", Issuer: newIssuer, Key: "new-kid", Issued: at(-time.Minute)})
		}, outcome{"", issuer.Pass, "", false}},
		"an issuer says nothing": {func(s *scene) { s.called(audit.Use{ID: "1", Issuer: newIssuer, Issued: at(-time.Minute)}) }, outcome{issuer.Holds, issuer.Fail, "", false}},
		"its Secret is gone":     {func(s *scene) { s.called(audit.Use{Legacy: true, ID: "web-token"}) }, outcome{"", issuer.Pass, "", false}},
		"its Secret is not known": {
			func(s *scene) { s.Legacy.Gap = &Gap{Remedy: "Grant it."}; s.called(audit.Use{Legacy: true}) }, outcome{issuer.Unclear, issuer.Unknown, "could not be read", false},
		},
		"own token of the old key": {self(signed("old-kid")), outcome{issuer.Holds, issuer.Fail, "lock itself out", false}},
		"own token of the new key": {self(signed("new-kid")), outcome{"", issuer.Pass, "", false}},
		"own legacy token":         {self(legacyToken("old-kid")), outcome{issuer.Holds, issuer.Fail, "lock itself out", false}},
		"own token of no key":      {self(legacyToken("")), outcome{issuer.Unclear, issuer.Unknown, "key can't be told", false}},
		"own legacy token, from a proxy": {
			func(s *scene) { s.legacy("old-kid"); self(claims.Claims{Account: "shop/web"})(s) }, outcome{issuer.Unclear, issuer.Unknown, "nothing shows its key", false},
		},
	}.rotation().run(t, "Caller")
}

func TestHostCopiesInARotation(t *testing.T) {
	copied := func(c claims.Claims) func(*scene) {
		return func(s *scene) { s.reading.Copies = []probe.Copy{{Path: "/etc/cni/net.d/kubeconfig", Claims: c}} }
	}
	cases{
		"the old key": {copied(signed("old-kid")), outcome{issuer.Holds, issuer.Fail, "has an old token", false}},
		"the new key": {copied(signed("new-kid")), outcome{issuer.Clear, issuer.Pass, "the new key", false}},
		"no kid":      {copied(signed("")), outcome{issuer.Unclear, issuer.Unknown, "key can't be told", false}},
	}.rotation().run(t, "Node")
}
