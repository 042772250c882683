package lab

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"sync"
	"time"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

// authority issues certificates.
type authority struct {
	certificate *x509.Certificate
	key         crypto.Signer
}

// keypair is a certificate and its key, in PEM.
type keypair struct{ certificate, key []byte }

func newAuthority(name string) (*authority, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	certificate, err := cert.NewSelfSignedCACert(cert.Config{CommonName: name}, key)
	return &authority{certificate, key}, err
}

func certificatePEM(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: cert.CertificateBlockType, Bytes: der})
}

func (a *authority) pem() []byte { return certificatePEM(a.certificate.Raw) }

// issue makes a certificate for a client, which a server with the given names can use as well.
func (a *authority) issue(user, group string, names ...string) (keypair, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return keypair{}, err
	}
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: user},
		NotBefore:   time.Now().Add(-time.Hour),
		NotAfter:    time.Now().AddDate(1, 0, 0),
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth, x509.ExtKeyUsageServerAuth},
	}
	if group != "" {
		template.Subject.Organization = []string{group}
	}
	for _, name := range names {
		if ip := net.ParseIP(name); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, name)
		}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, a.certificate, key.Public(), a.key)
	if err != nil {
		return keypair{}, err
	}
	keyPEM, err := keyutil.MarshalPrivateKeyToPEM(key)
	return keypair{certificatePEM(der), keyPEM}, err
}

// kubeconfig makes one for a user of the cluster whose authority this is.
func (a *authority) kubeconfig(server, user, group string) ([]byte, error) {
	pair, err := a.issue(user, group)
	if err != nil {
		return nil, err
	}
	return clientcmd.Write(clientcmdapi.Config{
		CurrentContext: ClusterName,
		Contexts:       map[string]*clientcmdapi.Context{ClusterName: {Cluster: ClusterName, AuthInfo: ClusterName}},
		Clusters:       map[string]*clientcmdapi.Cluster{ClusterName: {Server: server, CertificateAuthorityData: a.pem()}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{ClusterName: {ClientCertificateData: pair.certificate, ClientKeyData: pair.key}},
	})
}

// anyName serves TLS under whatever name a client asks for.
func (a *authority) anyName() *tls.Config {
	var issued sync.Map
	return &tls.Config{GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		if known, ok := issued.Load(hello.ServerName); ok {
			return known.(*tls.Certificate), nil
		}
		pair, err := a.issue("lab", "", hello.ServerName)
		if err != nil {
			return nil, err
		}
		certificate, err := tls.X509KeyPair(pair.certificate, pair.key)
		if err != nil {
			return nil, err
		}
		issued.Store(hello.ServerName, &certificate)
		return &certificate, nil
	}}
}
