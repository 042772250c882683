package oidc

import (
	"context"
	"crypto/x509"
	"net/http"
	"net/http/httptrace"
	"net/netip"
	"strings"
	"sync"

	"golang.org/x/crypto/x509roots/fallback/bundle"

	"issuer-migrate/pkg/issuer"
)

// sharedAddresses is the range of carrier-grade NAT, which VPNs use too.
var sharedAddresses = netip.MustParsePrefix("100.64.0.0/10")

// publicRoots are Mozilla's. This machine's own may include a company's.
var publicRoots = sync.OnceValue(func() *x509.CertPool {
	pool := x509.NewCertPool()
	for root := range bundle.Roots() {
		if certificate, err := x509.ParseCertificate(root.Certificate); err == nil {
			pool.AddCert(certificate)
		}
	}
	return pool
})

// checkReach warns of signs that an issuer answers only from inside the user's network.
// AWS' own names are public, whichever way this machine gets to them.
func (c *Prover) checkReach(ctx context.Context, issuerURL string) (checks issuer.Checks) {
	const remedy = "Unless a proxy explains it, STS can't read the documents. Fetch them from outside your network, and prove it with --role-arn and --service-account."
	ctx, cancel := context.WithTimeout(ctx, fetchLimit)
	defer cancel()
	var peer netip.AddrPort
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(info httptrace.GotConnInfo) {
		peer, _ = netip.ParseAddrPort(info.Conn.RemoteAddr().String()) // stays invalid for what is not TCP
	}})
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, issuerURL+"/"+issuer.DiscoveryPath, nil)
	if err != nil {
		return nil
	}
	host := request.URL.Hostname()
	if atAWS(host) || strings.HasSuffix(host, ".cloudfront.net") {
		return nil
	}
	response, err := c.web.Do(request)
	if err != nil {
		return issuer.Checks{warn(idReach, remedy, "the address and the certificate of %s could not be looked at: %v", host, err)}
	}
	_ = response.Body.Close()
	if address := peer.Addr().Unmap(); address.IsValid() && (address.IsPrivate() || !address.IsGlobalUnicast() || sharedAddresses.Contains(address)) {
		checks = append(checks, warn(idReach, remedy, "this machine reaches %s at the private address %s", host, address))
	}
	if response.TLS != nil && len(response.TLS.PeerCertificates) > 0 {
		chain, options := response.TLS.PeerCertificates, x509.VerifyOptions{Roots: publicRoots(), Intermediates: x509.NewCertPool()}
		for _, certificate := range chain[1:] {
			options.Intermediates.AddCert(certificate)
		}
		if _, err := chain[0].Verify(options); err != nil {
			checks = append(checks, warn(idReach, remedy, "the certificate of %s, issued by %q, leads to no well-known authority: a private CA, or an incomplete chain", host, chain[0].Issuer.String()))
		}
	}
	return checks
}
