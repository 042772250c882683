package lab

import (
	"context"
	"crypto"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"

	"github.com/go-jose/go-jose/v4"
	"k8s.io/client-go/util/keyutil"
	"k8s.io/kops/pkg/apis/nodeup"
)

// kid is what Kubernetes calls a key, in tokens and key sets.
func kid(key crypto.PublicKey) (string, error) {
	der, err := x509.MarshalPKIXPublicKey(key)
	sum := sha256.Sum256(der)
	return base64.RawURLEncoding.EncodeToString(sum[:]), err
}

// serverKeys returns the kids of an API server that boots with the configuration: its signer's, and then the others that it accepts.
func (l *Lab) serverKeys(ctx context.Context, config *nodeup.Config) ([]string, error) {
	_, signer, err := l.keystore(ctx, "service-account", config.KeypairIDs["service-account"])
	if err != nil {
		return nil, err
	}
	accepted, err := keyutil.ParsePublicKeysPEM([]byte(config.APIServerConfig.ServiceAccountPublicKeys))
	if err != nil {
		return nil, err
	}
	var kids []string
	for _, key := range append([]any{signer.Public()}, accepted...) {
		id, err := kid(key)
		if err != nil {
			return nil, err
		}
		if !slices.Contains(kids, id) {
			kids = append(kids, id)
		}
	}
	return kids, nil
}

// PublishedKeys returns the kids that anybody gets from LegacyIssuer, where a lab with Options.IRSA has its keys.
func (l *Lab) PublishedKeys(ctx context.Context) ([]string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, LegacyIssuer+"/openid/v1/jwks", nil)
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	var set jose.JSONWebKeySet
	if err := json.NewDecoder(response.Body).Decode(&set); err != nil {
		return nil, fmt.Errorf("%s answers %s: %w", request.URL, response.Status, err)
	}
	var kids []string
	for _, key := range set.Keys {
		kids = append(kids, key.KeyID)
	}
	return kids, nil
}
