package cluster

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"

	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"issuer-migrate/internal/check"
	"issuer-migrate/internal/evidence/claims"
	"issuer-migrate/internal/evidence/holders"
	"issuer-migrate/internal/kube"
	"issuer-migrate/pkg/issuer"
)

// bearer looks at requests after client-go has put in the credentials. So it
// sees a token whether that is in the kubeconfig, in a file, or from a plugin.
type bearer struct {
	// last is the Authorization header of the last SelfSubjectReview.
	last atomic.Value
}

type bearerTransport struct {
	*bearer
	next http.RoundTripper
}

func (b *bearer) watch(next http.RoundTripper) http.RoundTripper {
	return bearerTransport{b, next}
}

// WrappedRoundTripper lets client-go find the transport underneath.
func (t bearerTransport) WrappedRoundTripper() http.RoundTripper {
	return t.next
}

func (t bearerTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	if strings.HasSuffix(request.URL.Path, "/selfsubjectreviews") {
		t.last.Store(request.Header.Get("Authorization"))
	}
	return t.next.RoundTrip(request)
}

// self returns the service-account token that the cluster knows this connection by, or nil.
func (c *Cluster) self(ctx context.Context, keys claims.Keys) (*holders.Self, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	review, err := c.client.AuthenticationV1().SelfSubjectReviews().Create(ctx, &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
	user := review.Status.UserInfo
	account, isAccount := claims.Account(user.Username)
	// A client certificate comes before a token that is sent with it.
	byCertificate := err == nil && !isAccount && c.config.Impersonate.UserName == ""
	header, _ := c.bearer.last.Load().(string)
	if sent := claims.Find([]byte(header), keys...); len(sent) > 0 && !byCertificate {
		return &holders.Self{Claims: sent[0], Reloads: c.config.BearerTokenFile != ""}, nil
	}
	switch {
	case apierrors.IsNotFound(err) || apierrors.IsForbidden(err): // before Kubernetes 1.28
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("asking the cluster who the kubeconfig's user is: %w", err)
	}
	if !isAccount {
		return nil, nil
	}
	hidden := &holders.Self{Claims: claims.Claims{Account: account}}
	if ids := user.Extra["authentication.kubernetes.io/credential-id"]; len(ids) > 0 {
		hidden.ID = strings.TrimPrefix(ids[0], "JTI=")
	}
	return hidden, nil
}

// OwnToken returns the check holders.self if the connection itself has a token of the outgoing
// issuer or key, and else none. [Cluster.Holders] includes it; this is for a removal that has begun.
func (c *Cluster) OwnToken(ctx context.Context, s Search) issuer.Checks {
	self, err := c.self(ctx, c.publicKeys(ctx, s))
	if err != nil {
		return issuer.Checks{kube.Unknown(check.HoldersSelf, "tell what the kubeconfig's credentials are", err)}
	}
	now, err := c.Now(ctx)
	if err != nil {
		return issuer.Checks{kube.Unknown(check.HoldersSelf, "read the cluster's clock", err)}
	}
	if self == nil || self.Issuer == "" { // only the audit logs could date that one, and the gate has asked them
		return nil
	}
	var keys *holders.Keys
	if s.Keys != nil { // whatever the servers accept by now, one has just taken the token
		keys = &holders.Keys{Outgoing: s.Keys.Outgoing}
	}
	return holders.JudgeSelf(holders.Question{Outgoing: s.Outgoing, Keys: keys, SwitchTime: now}, holders.Facts{Now: now, Self: self})
}
