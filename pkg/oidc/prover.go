package oidc

import (
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/go-jose/go-jose/v4"

	"issuer-migrate/internal/english"
	"issuer-migrate/pkg/issuer"
)

const (
	// fetchLimit is the time that STS gives an issuer for both documents.
	fetchLimit    = 5 * time.Second
	fetchAttempts = 3

	runPublish = "Run `issuer-migrate publish --yes`."
)

var signatureAlgorithms = []jose.SignatureAlgorithm{jose.RS256, jose.ES256, jose.ES384, jose.ES512}

// Prover reads issuers as an anonymous stranger would, and tries their tokens at STS.
type Prover struct {
	waiter
	web aws.HTTPClient
	sts *sts.Client
	iam *IAM
}

// Prove fetches the site's documents as STS does, without credentials and
// through the issuer's URL, but from this machine. They must have every key of the site and verify the
// token, which may still name the previous issuer. The IAM provider must have
// every audience. Without a token, the best result is a warning.
func (c *Prover) Prove(ctx context.Context, s Site, token string) issuer.Checks {
	checks := issuer.Checks{c.checkDocumentsServed(ctx, s, token), c.iam.checkProvider(ctx, s)}
	if checks[0].Blocks() {
		return checks
	}
	return append(checks, c.checkReach(ctx, s.Issuer)...)
}

func (c *Prover) checkDocumentsServed(ctx context.Context, s Site, token string) issuer.Check {
	remedy := runPublish + " If that finds nothing to change: "
	if s.direct() {
		remedy += unseenDenial
	} else {
		remedy += fmt.Sprintf("See that %s serves %s to anybody, and has cached nothing older.", s.Issuer, s.Store)
	}
	served, check := c.checkServed(ctx, idServed, remedy, s.Issuer, s.Keys)
	switch {
	case check.Result == issuer.Fail:
		check = check.WithFix(issuer.Publish)
	case check.Blocks():
	case token == "":
		check.Result, check.Message, check.Remedy = issuer.Warn, check.Message+"; no token was checked against them", "Run `issuer-migrate verify`."
	case !verifies(served, token):
		check = fail(idServed, remedy, "no key served at %s verifies a fresh token of the cluster", s.Issuer)
	default:
		check.Message += ", and a fresh token's signature verifies"
	}
	return check
}

// Served checks that the documents of an issuer that is on its way out can still
// be read by anybody, and have the keys.
func (c *Prover) Served(ctx context.Context, issuerURL string, keys jose.JSONWebKeySet) issuer.Checks {
	const remedy = "Restore its documents and their public access. Until the drop, pods still take this issuer's tokens to AWS."
	_, check := c.checkServed(ctx, idOldServed, remedy, issuerURL, keys)
	return issuer.Checks{check}
}

func (c *Prover) checkServed(ctx context.Context, id, remedy, issuerURL string, keys jose.JSONWebKeySet) (jose.JSONWebKeySet, issuer.Check) {
	wanted, err := publicKeys(keys)
	if err != nil {
		return wanted, finding(id, issuer.Unknown, "See that the API servers answer at /openid/v1/jwks.", "%v", err)
	}
	_, served, err := c.fetch(ctx, issuerURL)
	for attempt := 1; attempt < fetchAttempts && errors.Is(err, errNoAnswer) && ctx.Err() == nil; attempt++ {
		c.progress(issuerURL + " doesn't answer; trying again")
		_, served, err = c.fetch(ctx, issuerURL)
	}
	switch missing := lacking(served, wanted); {
	case errors.Is(err, errNoAnswer):
		return served, finding(id, issuer.Unknown, "See that this machine can reach the URL (HTTPS_PROXY is honoured), and that it answers within 5 s, as STS demands.", "%v", err)
	case err != nil:
		return served, fail(id, remedy, "%v", err)
	case len(missing) > 0:
		return served, fail(id, remedy, "%s doesn't serve the signing key %s, which the API servers trust", issuerURL, strings.Join(missing, ", "))
	}
	return served, pass(id, "this machine reads the documents of %s without credentials, with the API servers' %s", issuerURL, english.Plural(len(wanted.Keys), "key"))
}

func verifies(keys jose.JSONWebKeySet, token string) bool {
	signed, err := jose.ParseSignedCompact(token, signatureAlgorithms)
	return err == nil && slices.ContainsFunc(keys.Key(signed.Signatures[0].Header.KeyID), func(key jose.JSONWebKey) bool {
		_, err := signed.Verify(key)
		return err == nil
	})
}

// errNoAnswer marks a failure that may lie with the network, or pass.
var errNoAnswer = errors.New("no answer")

// fetch returns an issuer's discovery document and the keys that it points at.
func (c *Prover) fetch(ctx context.Context, issuerURL string) (document []byte, keys jose.JSONWebKeySet, err error) {
	document, keys, _, err = c.fetchWithHeader(ctx, issuerURL)
	return document, keys, err
}

// fetchWithHeader also returns the header that the keys came with.
func (c *Prover) fetchWithHeader(ctx context.Context, issuerURL string) (document []byte, keys jose.JSONWebKeySet, header http.Header, err error) {
	ctx, cancel := context.WithTimeout(ctx, fetchLimit)
	defer cancel()
	var d discovery
	location := strings.TrimSuffix(issuerURL, "/") + "/" + issuer.DiscoveryPath
	if document, _, err = c.get(ctx, location, &d); err != nil {
		return nil, keys, nil, err
	}
	switch {
	case d.Issuer != issuerURL:
		err = fmt.Errorf("%s names the issuer %q", location, d.Issuer)
	case !strings.HasPrefix(d.JWKSURI, "https://"):
		err = fmt.Errorf("%s has no https URL as its jwks_uri", location)
	case len(d.ResponseTypes) == 0 || len(d.SubjectTypes) == 0 || len(d.Algorithms) == 0:
		err = fmt.Errorf("%s lacks one of response_types_supported, subject_types_supported and id_token_signing_alg_values_supported", location)
	default:
		_, header, err = c.get(ctx, d.JWKSURI, &keys)
	}
	return document, keys, header, err
}

func (c *Prover) get(ctx context.Context, location string, into any) ([]byte, http.Header, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, location, nil)
	if err != nil {
		return nil, nil, err
	}
	response, err := c.web.Do(request)
	if err != nil {
		return nil, nil, fmt.Errorf("%w: %w", errNoAnswer, err)
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(io.LimitReader(response.Body, maxDocument))
	switch {
	case err != nil:
		return nil, nil, fmt.Errorf("%w: reading %s: %w", errNoAnswer, location, err)
	case response.StatusCode >= http.StatusInternalServerError || response.StatusCode == http.StatusTooManyRequests:
		return nil, nil, fmt.Errorf("%w: %s gives %s", errNoAnswer, location, response.Status)
	case response.StatusCode != http.StatusOK:
		return nil, nil, fmt.Errorf("an anonymous request for %s gets %s", location, response.Status)
	case response.Request != nil && response.Request.Response != nil:
		return nil, nil, fmt.Errorf("%s redirects to %s, which STS can't be relied on to follow", location, response.Request.URL.Redacted())
	}
	// This refuses a repeated name, which STS might read in another way than we do.
	if err := json.Unmarshal(body, into, json.MatchCaseInsensitiveNames(true)); err != nil {
		return nil, nil, fmt.Errorf("%s is not the JSON document expected: %w", location, err)
	}
	return body, response.Header, nil
}
