package lab

import (
	"context"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
)

// Sign makes a token with any claims and the cluster's service-account key.
func (l *Lab) Sign(ctx context.Context, claims map[string]any) (string, error) {
	_, key, err := l.keystore(ctx, "service-account", "")
	if err != nil {
		return "", err
	}
	id, err := kid(key.Public())
	if err != nil {
		return "", err
	}
	signer, err := jose.NewSigner(jose.SigningKey{
		Algorithm: jose.RS256,
		Key:       jose.JSONWebKey{Key: key, KeyID: id},
	}, nil)
	if err != nil {
		return "", err
	}
	return jwt.Signed(signer).Claims(claims).Serialize()
}
