package oidc

import (
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/go-jose/go-jose/v4"

	"issuer-migrate/pkg/issuer"
)

// website serves texts by URL, and answers 403 for any other, as S3 does. A nil one doesn't answer.
type website map[string]string

func (w website) Do(r *http.Request) (*http.Response, error) {
	if w == nil {
		return nil, errors.New("no route")
	}
	response := httptest.NewRecorder()
	if w[r.URL.String()] == "" || len(r.Header) > 0 {
		response.WriteHeader(http.StatusForbidden)
	}
	_, err := response.WriteString(w[r.URL.String()])
	return response.Result(), err
}

func TestCompare(t *testing.T) {
	site := testSite(t)
	newKey := func() jose.JSONWebKey {
		key := testSite(t).Keys.Keys[0].Public()
		key.KeyID = kidOf(key)
		return key
	}
	private, spare, stranger := site.Keys.Keys[0], newKey(), newKey()
	private.KeyID = kidOf(private)
	signer := private.Public()
	labelled := func(key jose.JSONWebKey, kid string) jose.JSONWebKey {
		key.KeyID = kid
		return key
	}
	pointing := signer
	pointing.CertificatesURL = &url.URL{Scheme: "https", Host: "other.example"}
	list := func(keys ...jose.JSONWebKey) string {
		text, err := json.Marshal(keys)
		if err != nil {
			t.Fatal(err)
		}
		return string(text)
	}
	documents, err := site.documents()
	if err != nil {
		t.Fatal(err)
	}
	document, documentURL, keysURL := string(documents[issuer.DiscoveryPath]), site.Issuer+"/"+issuer.DiscoveryPath, site.Issuer+"/"+issuer.KeysPath
	serving := func(keys ...jose.JSONWebKey) website {
		return website{documentURL: document, keysURL: `{"keys":` + list(keys...) + `}`}
	}
	keysAt := func(location string) website {
		return website{documentURL: strings.Replace(document, keysURL, location, 1), location: serving(signer)[keysURL]}
	}
	const served, foreign = "fail discovery.served", "fail discovery.foreign-key"
	for name, c := range map[string]struct {
		web website
		// want has the findings that block. If optional, an issuer that need not have documents gets none.
		want, says string
		optional   bool
	}{
		"as kOps publishes":           {web: serving(signer, spare)},
		"a spare key is withdrawn":    {web: serving(signer)},
		"a copy with no kid":          {web: serving(signer, labelled(signer, ""))},
		"keys under another name":     {web: keysAt(site.Issuer + "/keys.json")},
		"no answer":                   {want: "unknown discovery.served", says: "no route", optional: true},
		"private":                     {web: website{}, want: served, says: "403", optional: true},
		"only the keys are private":   {web: website{documentURL: document}, want: served, says: "403"},
		"another issuer":              {web: website{documentURL: strings.Replace(document, "acme", "other", 1)}, want: served, says: "names the issuer"},
		"a flood for an issuer":       {web: website{documentURL: `{"issuer":"` + strings.Repeat("x", 1e5) + `"}`}, want: served, says: "names the issuer"},
		"no signing key":              {web: serving(spare), want: served, says: signer.KeyID},
		"the signer has another kid":  {web: serving(labelled(signer, "x")), want: served, says: signer.KeyID},
		"a stranger's key":            {web: serving(signer, stranger), want: foreign, says: stranger.KeyID},
		"under a known kid":           {web: serving(signer, labelled(stranger, spare.KeyID)), want: foreign, says: stranger.KeyID},
		"in the signer's place":       {web: serving(labelled(stranger, signer.KeyID)), want: served + ", " + foreign},
		"a flood of keys":             {web: serving(append(slices.Repeat([]jose.JSONWebKey{stranger}, 99), signer)...), want: foreign + strings.Repeat(", "+foreign, maxForeign)},
		"a private key":               {web: serving(private), want: foreign, says: "not a plain public key"},
		"a certificate's URL":         {web: serving(pointing), want: foreign, says: "not a plain public key"},
		"keys on another host":        {web: keysAt("https://other.example/prod/jwks"), want: foreign, says: "elsewhere"},
		"keys in another folder":      {web: keysAt(site.Issuer + "/../other/jwks"), want: foreign, says: "elsewhere"},
		"two lists of keys":           {web: website{documentURL: document, keysURL: `{"keys":` + list(stranger) + `,"KEYS":` + list(signer) + `}`}, want: served},
		"two places to get keys from": {web: website{documentURL: `{"jwks_uri":"https://other.example",` + document[1:], keysURL: serving(signer)[keysURL]}, want: served},
	} {
		for _, optional := range []bool{false, true} {
			expected := Expected{Issuer: site.Issuer, Optional: optional, Signing: []string{signer.KeyID}, Known: []string{signer.KeyID, spare.KeyID}}
			var blocking []string
			var said string
			for _, found := range New(aws.Config{HTTPClient: c.web}, Options{}).Prover.Compare(t.Context(), expected) {
				if found.Blocks() {
					blocking, said = append(blocking, string(found.Result)+" "+found.ID), said+found.Message
				}
			}
			want, says := c.want, c.says
			if optional && c.optional {
				want, says = "", ""
			}
			if got := strings.Join(blocking, ", "); got != want || !strings.Contains(said, says) || len(said) > 2000 {
				t.Errorf("%s (optional: %t): got %q, want %q with %q in %.2000s", name, optional, got, want, says, said)
			}
		}
	}
}
