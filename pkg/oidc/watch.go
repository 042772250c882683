package oidc

import (
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/go-jose/go-jose/v4"

	"issuer-migrate/internal/check"
	"issuer-migrate/internal/english"
	"issuer-migrate/pkg/issuer"
)

const (
	takenOver = "Treat the store as taken over: see who can write to it, and restore the documents with `kops update cluster --yes`."
	// maxForeign keeps a flood of keys from burying the other findings.
	maxForeign = 5
)

// Expected is what the cluster says of an issuer's documents. None of it comes from the store.
type Expected struct {
	Issuer string
	// Optional is true if nothing shows that the issuer has documents. Those that it does serve are judged all the same.
	Optional bool
	// Signing are the kids that must be served, and Known all that may be.
	Signing, Known []string
}

// Compare fetches an issuer's documents without credentials, and holds them against what is expected.
// Whoever holds the store has written them, so a key counts as what it is, whatever its kid says.
func (c *Prover) Compare(ctx context.Context, e Expected) issuer.Checks {
	document, served, err := c.fetch(ctx, e.Issuer)
	for attempt := 1; attempt < fetchAttempts && errors.Is(err, errNoAnswer) && ctx.Err() == nil; attempt++ {
		document, served, err = c.fetch(ctx, e.Issuer)
	}
	var found issuer.Check
	switch missing := unserved(served, e.Signing); {
	case e.Optional && document == nil && !isMalformed(err):
		return issuer.Checks{pass(idServed, "%s serves no documents, and nothing in the cluster shows that it should", e.Issuer)}
	case errors.Is(err, errNoAnswer):
		found = finding(idServed, issuer.Unknown, "See that the URL answers within 5 s, as STS demands, and that the watch may reach it (HTTPS_PROXY is honoured).", "%.500v", err)
	case err != nil:
		found = fail(idServed, "AWS may refuse every pod. Find out who changed the store, and restore the documents and their public access.", "%.500v", err)
	case len(missing) > 0:
		found = fail(idServed, "AWS refuses the tokens of that key. Restore the documents with `kops update cluster --yes`, and see that no cache serves older ones.",
			"%s doesn't serve the key %s, which an API server signs with", e.Issuer, strings.Join(missing, ", "))
	default:
		found = pass(idServed, "the documents of %s can be read without credentials, name that issuer, and have every key that signs for it", e.Issuer)
	}
	if found.Subject = e.Issuer; err != nil {
		return issuer.Checks{found}
	}
	foreign := append(checkKeysHome(e.Issuer, document), checkForeign(e, served)...)
	if len(foreign) == 0 {
		foreign = issuer.Checks{pass(check.DiscoveryForeignKey, "%s serves %s, and none but the cluster's own", e.Issuer, english.Plural(len(served.Keys), "key"))}
	}
	return append(issuer.Checks{found}, foreign...)
}

func isMalformed(err error) bool {
	_, syntax := errors.AsType[*jsontext.SyntacticError](err)
	_, meaning := errors.AsType[*json.SemanticError](err)
	return syntax || meaning
}

// unserved returns the kids for which a verifier would not find the right key.
func unserved(served jose.JSONWebKeySet, kids []string) []string {
	return slices.DeleteFunc(slices.Clone(kids), func(kid string) bool {
		return slices.ContainsFunc(served.Key(kid), func(key jose.JSONWebKey) bool { return kidOf(key) == kid })
	})
}

// checkKeysHome finds keys that are served from somewhere else, which could show us other ones than it shows STS.
func checkKeysHome(issuerURL string, document []byte) issuer.Checks {
	var d discovery
	_ = json.Unmarshal(document, &d) // without its jwks_uri, it fails below
	keys, err := url.Parse(d.JWKSURI)
	if err == nil && keys.RawQuery == "" && strings.HasPrefix("https://"+keys.Host+path.Clean(keys.Path), strings.TrimSuffix(issuerURL, "/")+"/") {
		return nil
	}
	found := fail(check.DiscoveryForeignKey, takenOver, "the discovery document of %s points to keys elsewhere, at %.200q", issuerURL, d.JWKSURI)
	if len(d.JWKSURI) <= 200 {
		found.Subject = d.JWKSURI
	}
	return issuer.Checks{found}
}

func checkForeign(e Expected, served jose.JSONWebKeySet) (checks issuer.Checks) {
	for _, key := range served.Keys {
		// A private key is anybody's now, and from a certificate's URL a verifier might take another key.
		switch kid, plain := kidOf(key), key.IsPublic() && key.CertificatesURL == nil; {
		case plain && slices.Contains(e.Known, kid):
		case len(checks) == maxForeign:
			return append(checks, fail(check.DiscoveryForeignKey, takenOver, "%s serves still more keys that no API server knows", e.Issuer))
		case !plain:
			checks = append(checks, fail(check.DiscoveryForeignKey, takenOver, "%s serves a key labelled %.60q that is not a plain public key", e.Issuer, key.KeyID))
		default:
			found := fail(check.DiscoveryForeignKey, takenOver+" If you are rotating to this key by hand, finish the roll.",
				"%s serves the key %s, which no API server knows: whoever has it can assume every role that trusts the issuer", e.Issuer, kid)
			found.Subject = kid
			checks = append(checks, found)
		}
	}
	return checks
}
