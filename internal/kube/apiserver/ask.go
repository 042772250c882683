package apiserver

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/url"
	"slices"
	"strings"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/version"

	"issuer-migrate/pkg/issuer"
)

const (
	// controlIssuer is accepted by no server.
	controlIssuer = "https://control.issuer-migrate.invalid"
	// badSignature is in the service-account authenticator's complaint about a
	// token of an issuer that it accepts. About any other it says nothing.
	badSignature = "error in cryptographic primitive"

	maxDocument = 1 << 20
)

func (l *Link) getJSON(ctx context.Context, path string, into any) error {
	response, err := l.get(ctx, path)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	if err := json.NewDecoder(io.LimitReader(response.Body, maxDocument)).Decode(into); err != nil {
		return fmt.Errorf("reading %s: %w", path, err)
	}
	return nil
}

func (l *Link) version(ctx context.Context) (string, error) {
	var info struct{ GitVersion string }
	err := l.getJSON(ctx, "/version", &info)
	return info.GitVersion, err
}

// passes returns an error unless a health endpoint answers 200.
func (l *Link) passes(ctx context.Context, path string) error {
	response, err := l.get(ctx, path)
	if err != nil {
		return err
	}
	return response.Body.Close()
}

// Keys returns the public keys that the server verifies tokens with.
func (l *Link) Keys(ctx context.Context) (jose.JSONWebKeySet, error) {
	var keys jose.JSONWebKeySet
	err := l.getJSON(ctx, "/"+issuer.KeysPath, &keys)
	return keys, err
}

// Review returns the server's verdict on a token. A refusal here, unlike that
// of a request that bears the token, is not counted as an authentication error.
func (l *Link) Review(ctx context.Context, token string) (authenticationv1.TokenReviewStatus, error) {
	review, err := l.Client.AuthenticationV1().TokenReviews().Create(ctx,
		&authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: token}}, metav1.CreateOptions{})
	if err != nil {
		return authenticationv1.TokenReviewStatus{}, err
	}
	return review.Status, nil
}

// confirm returns the server's issuers if the process bears out what its mirror
// pod claims. It is also asked about others, the issuers seen elsewhere.
func (l *Link) confirm(ctx context.Context, claimed issuer.Issuers, release string, others []string) (issuer.Issuers, error) {
	if len(claimed) == 0 {
		return nil, errors.New("its mirror pod has no --service-account-issuer flag")
	}
	// Before 1.22 the flag may be repeated, but only the last counts.
	if v, err := version.ParseGeneric(release); err == nil && v.LessThan(version.MajorMinor(1, 22)) {
		claimed = claimed[len(claimed)-1:]
	}
	if err := l.confirmSigner(ctx, claimed.Signer()); err != nil {
		return nil, err
	}
	candidates := slices.Clone(claimed)
	for _, other := range others {
		if !candidates.Accepts(other) {
			candidates = append(candidates, other)
		}
	}
	accepted, err := l.accepted(ctx, candidates)
	if err != nil {
		return nil, err
	}
	if !slices.Equal(accepted, claimed) {
		return nil, fmt.Errorf("its mirror pod has the issuers %s, but the process accepts %s", claimed, accepted)
	}
	return claimed, nil
}

func (l *Link) confirmSigner(ctx context.Context, claimed string) error {
	var document struct{ Issuer string }
	err := l.getJSON(ctx, "/"+issuer.DiscoveryPath, &document)
	if apierrors.IsNotFound(err) {
		// A server has no such document if its signer is not an https URL.
		if u, err := url.Parse(claimed); err != nil || u.Scheme != "https" {
			return nil
		}
	}
	if err != nil {
		return fmt.Errorf("it doesn't say what it signs with: %w", err)
	}
	if document.Issuer != claimed {
		return fmt.Errorf("its mirror pod has the signer %s, but the process signs with %s", claimed, document.Issuer)
	}
	return nil
}

// accepted returns those of candidates that the process accepts; the first is
// known to be one. It has the server review a decoy of each, which opens nothing:
// a token with no subject, signed with a key made for the purpose. The server
// checks the signature only if it accepts the issuer, and its answer shows that.
func (l *Link) accepted(ctx context.Context, candidates issuer.Issuers) (issuer.Issuers, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.ES256, Key: key}, nil)
	if err != nil {
		return nil, err
	}
	answers := map[string]string{}
	for _, candidate := range append(slices.Clone(candidates), controlIssuer) {
		decoy, err := jwt.Signed(signer).Claims(jwt.Claims{Issuer: candidate}).Serialize()
		if err != nil {
			return nil, err
		}
		status, err := l.Review(ctx, decoy)
		if err != nil {
			return nil, fmt.Errorf("it doesn't say what it accepts: %w", err)
		}
		answers[candidate] = status.Error
	}
	return readAnswers(candidates, answers)
}

// readAnswers goes by the known complaint. Should a release word it otherwise,
// an issuer is accepted if its answer is the very same as the signer's.
func readAnswers(candidates issuer.Issuers, answers map[string]string) (issuer.Issuers, error) {
	reference := answers[candidates.Signer()]
	accepts := func(answer string) bool { return answer == reference }
	if strings.Contains(reference, badSignature) {
		accepts = func(answer string) bool { return strings.Contains(answer, badSignature) }
	}
	if accepts(answers[controlIssuer]) {
		return nil, fmt.Errorf("it answers for %s as it does for an issuer that it can't know (%q)", candidates.Signer(), reference)
	}
	return slices.DeleteFunc(slices.Clone(candidates), func(candidate string) bool { return !accepts(answers[candidate]) }), nil
}
