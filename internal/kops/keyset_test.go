package kops

import (
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"issuer-migrate/pkg/issuer"
)

func TestADistrustedKeyIsNamedOnlyBeyondDoubt(t *testing.T) {
	for name, tc := range map[string]struct {
		// Each character of keyset is the keypair of that position: t is trusted, and a digit says when it was distrusted.
		keyset, applied, primary string
		want                     map[string]string
	}{
		"the only one":               {"1t", "ab", "b", map[string]string{"a": "a"}},
		"after an earlier rotation":  {"12t", "bc", "c", map[string]string{"b": "b"}},
		"the older one, but later":   {"21t", "ac", "c", map[string]string{"a": "a"}},
		"two at once":                {"122t", "bcd", "d", map[string]string{"b": "b", "c": "c"}},
		"in the same second":         {"11t", "bc", "c", nil},
		"the applied signer":         {"12t", "a", "a", map[string]string{"a": "a"}},
		"a new key, taken back":      {"t1", "ab", "a", map[string]string{"b": "b"}},
		"that, or one never applied": {"t12", "ab", "a", nil},
		"gone from the keyset":       {"t", "za", "a", nil},
		"updated since":              {"1t", "b", "b", nil},
	} {
		var keypairs []Keypair
		kids := map[string]string{}
		for i, state := range tc.keyset {
			keypair := Keypair{ID: string(rune('a' + i)), Subject: "CN=service-account", Distrusted: string(state)}
			if state == 't' {
				keypair.Distrusted, kids[keypair.ID] = "", keypair.ID
			}
			keypairs = append(keypairs, keypair)
		}
		want := maps.Clone(kids)
		maps.Copy(want, tc.want)
		keyConfig{kops: strings.Split(tc.applied, ""), primary: tc.primary}.nameDistrusted(keypairs, kids)
		if !maps.Equal(kids, want) {
			t.Errorf("%s: got %v, want %v", name, kids, want)
		}
	}
}

func TestWhatARotationCannotDealWith(t *testing.T) {
	plain := Keypair{ID: "1", Subject: "SERIALNUMBER=1,CN=service-account", HasPrivateKey: true, Primary: true}
	misnamed := Keypair{ID: "2", Subject: "CN=kubernetes-master", HasPrivateKey: true}
	for want, tc := range map[string]struct {
		second  Keypair
		cluster issuer.Cluster
	}{
		"":                  {second: misnamed},
		"leaves it out":     {misnamed, issuer.Cluster{Fields: issuer.Fields{Discovery: &issuer.Discovery{}}}},
		"2 has no cert":     {second: Keypair{ID: "2", HasPrivateKey: true}},
		"2 has no private":  {second: Keypair{ID: "2", Subject: plain.Subject}},
		"not a number":      {second: Keypair{ID: "legacy", Subject: plain.Subject, HasPrivateKey: true}},
		"3 is the same key": {second: Keypair{ID: "3", Subject: plain.Subject, HasPrivateKey: true}},
	} {
		odd := oddities([]Keypair{plain, tc.second}, map[string]string{"1": "a", "2": "b", "3": "a"}, tc.cluster)
		if len(odd) != min(len(want), 1) || !strings.Contains(strings.Join(odd, ""), want) {
			t.Errorf("got %q, want %q", odd, want)
		}
	}
}

func TestAKeysAgeIsInItsIDOrElseInItsCertificate(t *testing.T) {
	made := time.Unix(1_700_000_000, 0).UTC()
	notBefore := made.Add(-48 * time.Hour)
	for id, want := range map[string]time.Time{"7301444403200000000000000042": made, "1": notBefore, "legacy": notBefore} {
		if got := (Keypair{ID: id, NotBefore: notBefore}).created(); !got.Equal(want) {
			t.Errorf("%s: got %s, want %s", id, got, want)
		}
	}
	if got := (Keypair{ID: "7301444403200000000000000042"}).created(); !got.IsZero() {
		t.Errorf("without a certificate: %s", got)
	}
}

func TestKopsIsNeverLeftToChooseAKey(t *testing.T) {
	k := &CLI{Path: "true"}
	if slices.Contains([]error{k.PromoteKey(t.Context(), ""), k.DistrustKey(t.Context(), ""), k.TrustKey(t.Context(), "--help")}, nil) {
		t.Error("kops was run without an id")
	}
}
