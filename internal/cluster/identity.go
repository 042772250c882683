package cluster

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"slices"

	certutil "k8s.io/client-go/util/cert"

	"issuer-migrate/internal/check"
	"issuer-migrate/internal/kube"
	"issuer-migrate/internal/kube/apiserver"
	"issuer-migrate/pkg/issuer"
)

// Identify checks that the kubeconfig leads to the cluster whose certificate
// authorities are in caPEM. The check is cluster.identity.
func (c *Cluster) Identify(ctx context.Context, caPEM []byte) issuer.Checks {
	id := check.ClusterIdentity
	authorities, err := certutil.ParseCertsPEM(caPEM)
	if err != nil {
		return issuer.Checks{kube.Unknown(id, "read the certificate authority that kOps has for the cluster", err)}
	}
	same, err := c.hasAuthority(ctx, authorities)
	if err != nil {
		return issuer.Checks{kube.Unknown(id, "tell which cluster the kubeconfig leads to", err)}
	}
	if !same {
		return issuer.Checks{{
			ID: id, Result: issuer.Fail,
			Message: fmt.Sprintf("the kubeconfig leads to %s, which is not the kOps cluster that was named: its certificate authority is another", c.config.Host),
			Remedy:  "Pick the right --context or --name, or run `kops export kubeconfig --admin`.",
		}}
	}
	return issuer.OrPass(id, nil, "the kubeconfig leads to the kOps cluster that was named")
}

func (c *Cluster) hasAuthority(ctx context.Context, authorities []*x509.Certificate) (bool, error) {
	response, err := c.ping(ctx)
	if err != nil {
		return false, err
	}
	if issuedBy(response.TLS, authorities) {
		return true, nil
	}
	// A load balancer that ends TLS has a certificate of its own.
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	rootPEM, err := apiserver.RootCA(ctx, c.client)
	if err != nil {
		return false, err
	}
	roots, err := certutil.ParseCertsPEM(rootPEM)
	if err != nil {
		return false, fmt.Errorf("the ConfigMap kube-system/kube-root-ca.crt: %w", err)
	}
	return slices.ContainsFunc(roots, func(root *x509.Certificate) bool {
		return slices.ContainsFunc(authorities, func(authority *x509.Certificate) bool {
			return bytes.Equal(root.RawSubjectPublicKeyInfo, authority.RawSubjectPublicKeyInfo)
		})
	}), nil
}

func issuedBy(state *tls.ConnectionState, authorities []*x509.Certificate) bool {
	if state == nil || len(state.PeerCertificates) == 0 {
		return false
	}
	return slices.ContainsFunc(authorities, func(authority *x509.Certificate) bool {
		return state.PeerCertificates[0].CheckSignatureFrom(authority) == nil
	})
}
