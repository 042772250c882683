package oidc

import (
	"bytes"
	"cmp"
	"crypto"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/go-jose/go-jose/v4"

	"issuer-migrate/pkg/issuer"
)

// maxDocument is far more than a document of ours has.
const maxDocument = 1 << 20

// discovery has kOps' fields in kOps' order.
type discovery struct {
	Issuer                string   `json:"issuer"`
	JWKSURI               string   `json:"jwks_uri"`
	AuthorizationEndpoint string   `json:"authorization_endpoint"`
	ResponseTypes         []string `json:"response_types_supported"`
	SubjectTypes          []string `json:"subject_types_supported"`
	Algorithms            []string `json:"id_token_signing_alg_values_supported"`
	Claims                []string `json:"claims_supported"`
}

// documents returns the two documents by path. They are the very bytes that
// kOps writes, so that its update finds nothing to change.
func (s Site) documents() (map[string][]byte, error) {
	keys, err := publicKeys(s.Keys)
	if err != nil {
		return nil, err
	}
	var algorithms []string
	for _, key := range keys.Keys {
		algorithms = append(algorithms, key.Algorithm)
	}
	slices.Sort(algorithms)
	keysJSON, keysErr := json.MarshalIndent(keys, "", "")
	discoveryJSON, discoveryErr := json.MarshalIndent(discovery{
		Issuer: s.Issuer, JWKSURI: s.Issuer + "/" + issuer.KeysPath,
		AuthorizationEndpoint: "urn:kubernetes:programmatic_authorization",
		ResponseTypes:         []string{"id_token"}, SubjectTypes: []string{"public"},
		Algorithms: slices.Compact(algorithms), Claims: []string{"sub", "iss"},
	}, "", "")
	return map[string][]byte{issuer.KeysPath: keysJSON, issuer.DiscoveryPath: discoveryJSON}, errors.Join(keysErr, discoveryErr)
}

// publicKeys returns the public half of each key, once, in the order of their IDs.
func publicKeys(set jose.JSONWebKeySet) (public jose.JSONWebKeySet, err error) {
	if len(set.Keys) == 0 {
		return public, errors.New("no signing key of the API servers is known")
	}
	for _, key := range set.Keys {
		half := key.Public()
		if !half.Valid() || key.KeyID == "" {
			return public, fmt.Errorf("signing key %q has no ID or no public half", key.KeyID)
		}
		if !hasKey(public, half) {
			public.Keys = append(public.Keys, jose.JSONWebKey{Key: half.Key, KeyID: key.KeyID, Use: "sig", Algorithm: cmp.Or(key.Algorithm, string(jose.RS256))})
		}
	}
	slices.SortFunc(public.Keys, func(a, b jose.JSONWebKey) int { return cmp.Compare(a.KeyID, b.KeyID) })
	return public, nil
}

// sameKey compares the keys themselves, whatever their IDs.
func sameKey(a, b jose.JSONWebKey) bool {
	x, errA := a.Thumbprint(crypto.SHA256)
	y, errB := b.Thumbprint(crypto.SHA256)
	return errA == nil && errB == nil && bytes.Equal(x, y)
}

// hasKey reports whether a verifier would find the key in the set, by its ID.
func hasKey(set jose.JSONWebKeySet, key jose.JSONWebKey) bool {
	return slices.ContainsFunc(set.Key(key.KeyID), func(other jose.JSONWebKey) bool { return sameKey(key, other) })
}

// lacking returns the IDs of the wanted keys that the set doesn't have.
func lacking(set, wanted jose.JSONWebKeySet) (ids []string) {
	for _, key := range wanted.Keys {
		if !hasKey(set, key) {
			ids = append(ids, key.KeyID)
		}
	}
	return ids
}

func shareKey(a, b jose.JSONWebKeySet) bool {
	return slices.ContainsFunc(a.Keys, func(x jose.JSONWebKey) bool {
		return slices.ContainsFunc(b.Keys, func(y jose.JSONWebKey) bool { return sameKey(x, y) })
	})
}
