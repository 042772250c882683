package apiserver

import (
	"context"
	"fmt"
	"strings"
	"time"

	"golang.org/x/oauth2"
	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"
)

// DirectAccount is the ServiceAccount of deploy/direct.yaml. Teleport, Rancher and kubectl proxy
// authenticate the user themselves, so the kubeconfig's credentials mean nothing to a
// server that is asked by itself. It is then asked with a token of this account.
const DirectAccount = "kube-system/issuer-migrate-direct"

// directTokens mints tokens of DirectAccount through the kubeconfig's own way in.
type directTokens struct {
	client kubernetes.Interface
}

func (d directTokens) Token() (*oauth2.Token, error) {
	ctx, cancel := context.WithTimeout(context.Background(), dialTimeout)
	defer cancel()
	namespace, name, _ := strings.Cut(DirectAccount, "/")
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(600))}}
	request, err := d.client.CoreV1().ServiceAccounts(namespace).CreateToken(ctx, name, request, metav1.CreateOptions{})
	if err != nil {
		return nil, err
	}
	// Each is used only briefly, so that none is still in use when its issuer is dropped.
	return &oauth2.Token{AccessToken: request.Status.Token, Expiry: time.Now().Add(time.Minute)}, nil
}

func hasCredentials(c *rest.Config) bool {
	return c.BearerToken != "" || c.BearerTokenFile != "" || len(c.CertData) > 0 || c.CertFile != "" || c.Username != "" ||
		c.ExecProvider != nil || c.AuthProvider != nil
}

// useDirectAccount has all later links authenticate as DirectAccount, if a token of it can be had.
func (f *Fleet) useDirectAccount() error {
	tokens := transport.NewCachedTokenSource(directTokens{f.client})
	if _, err := tokens.Token(); err != nil {
		return fmt.Errorf("the kubeconfig has no credentials that it accepts. If that leads through a proxy such as Teleport, Rancher or kubectl proxy, "+
			"apply deploy/direct.yaml, or use `kops export kubeconfig --admin` (%w)", err)
	}
	config := rest.AnonymousClientConfig(f.config)
	config.WrapTransport = f.config.WrapTransport
	config.Wrap(transport.ResettableTokenSourceWrapTransport(tokens))
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.direct == nil {
		f.direct = config
	}
	return nil
}
