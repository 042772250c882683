package cluster

import (
	"context"
	"fmt"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"issuer-migrate/internal/check"
	"issuer-migrate/internal/english"
	"issuer-migrate/pkg/issuer"
)

// Tokens that only test the servers are minted for an account that every
// cluster has and that, unlike kube-system/default, nobody gives any rights.
const (
	idleNamespace = metav1.NamespacePublic
	idleAccount   = "default"
)

// ShortestLife is the least that a token can be asked to last.
const ShortestLife = 10 * time.Minute

// Token mints a short-lived token for a ServiceAccount. An empty audience stands for the API server's own.
func (c *Cluster) Token(ctx context.Context, namespace, account, audience string) (string, error) {
	return mintFor(ctx, c.client, namespace, account, audience, ShortestLife)
}

// TokenFrom mints a token on one server, which matters while the servers sign differently.
func (c *Cluster) TokenFrom(ctx context.Context, server issuer.Server, namespace, account, audience string, life time.Duration) (string, error) {
	minter := c.connect(ctx, []issuer.Server{server})[0]
	if minter.err != nil {
		return "", fmt.Errorf("asking the API server on %s: %w", server.Node, minter.err)
	}
	return mintFor(ctx, minter.link.Client, namespace, account, audience, life)
}

func mintFor(ctx context.Context, client kubernetes.Interface, namespace, account, audience string, life time.Duration) (string, error) {
	spec := authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(life.Seconds()))}
	if audience != "" {
		spec.Audiences = []string{audience}
	}
	token, err := mint(ctx, client, namespace, account, spec)
	if err != nil {
		return "", fmt.Errorf("minting a token for the ServiceAccount %s/%s: %w", namespace, account, err)
	}
	return token, nil
}

func mint(ctx context.Context, client kubernetes.Interface, namespace, account string, spec authenticationv1.TokenRequestSpec) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if spec.ExpirationSeconds == nil {
		spec.ExpirationSeconds = new(int64(ShortestLife.Seconds()))
	}
	request, err := client.CoreV1().ServiceAccounts(namespace).CreateToken(ctx, account, &authenticationv1.TokenRequest{Spec: spec}, metav1.CreateOptions{})
	if err != nil {
		return "", err
	}
	return request.Status.Token, nil
}

// CrossCheck has each server mint a token, sees that it names the server's
// signer (and its key, if it has Keys), and has every server review it. The check is servers.tokens.
func (c *Cluster) CrossCheck(ctx context.Context, servers []issuer.Server) issuer.Checks {
	id := check.ServersTokens
	c.announceTokens()
	reached, findings := c.reach(ctx, id, servers)
	findings = append(findings, crossCheck(ctx, id, reached)...)
	return issuer.OrPass(id, findings, fmt.Sprintf("a new token from each of %s authenticates on all of them", english.Plural(len(reached), "API server")))
}

// announceTokens speaks only once, as the checks that mint tokens are polled.
func (c *Cluster) announceTokens() {
	c.announced.Do(func() { c.say("minting short-lived tokens, to have every API server review them") })
}

func crossCheck(ctx context.Context, id string, servers []linked) (findings issuer.Checks) {
	for _, minter := range servers {
		token, err := mint(ctx, minter.link.Client, idleNamespace, idleAccount, authenticationv1.TokenRequestSpec{})
		var signer, kid string
		if err == nil {
			signer, kid, err = signerOfMinted(token)
		}
		if err != nil {
			findings = append(findings, unasked(id, minter.Node, fmt.Errorf("minting a token for %s/%s: %w", idleNamespace, idleAccount, err)))
			continue
		}
		expected := minter.Issuers.Signer()
		if len(minter.Keys) > 0 && signer == expected {
			signer, expected = "the key "+kid, "the key "+minter.Keys[0]
		}
		if len(minter.Issuers) == 0 {
			findings = append(findings, unasked(id, minter.Node, fmt.Errorf("its issuers are not known: %s", minter.Problem)))
		} else if signer != expected {
			findings = append(findings, issuer.Check{
				ID: id, Result: issuer.Fail, Subject: minter.Node,
				Message: fmt.Sprintf("the API server on %s minted a token of %s, not of %s", minter.Node, signer, expected),
				Remedy:  "It has changed in the meantime. Look at `issuer-migrate status`.",
			})
		}
		for _, verdict := range reviewOnAll(ctx, servers, token) {
			if verdict.err != nil {
				findings = append(findings, unasked(id, verdict.node, verdict.err))
			} else if verdict.refused {
				findings = append(findings, issuer.Check{
					ID: id, Result: issuer.Fail, Subject: verdict.node,
					Message: fmt.Sprintf("the API server on %s refuses a token of %s that the one on %s has just minted: %s", verdict.node, signer, minter.Node, verdict.reason),
					Remedy:  "The servers differ in issuers, keys or audiences, and pods get 401 now. `issuer-migrate status` shows the way out.",
				})
			}
		}
	}
	return findings
}

// serverVerdict is what one server says of a token.
type serverVerdict struct {
	node    string
	refused bool
	reason  string
	err     error
}

func reviewOnAll(ctx context.Context, servers []linked, token string) []serverVerdict {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return inParallel(servers, func(server linked) serverVerdict {
		status, err := server.link.Review(ctx, token)
		return serverVerdict{node: server.Node, refused: !status.Authenticated, reason: status.Error, err: err}
	})
}

func signerOfMinted(token string) (iss, kid string, err error) {
	parsed, err := jwt.ParseSigned(token, []jose.SignatureAlgorithm{jose.RS256, jose.ES256, jose.ES384, jose.ES512})
	if err != nil {
		return "", "", err
	}
	var claims jwt.Claims
	err = parsed.UnsafeClaimsWithoutVerification(&claims)
	return claims.Issuer, parsed.Headers[0].KeyID, err
}
