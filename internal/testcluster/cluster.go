// Package testcluster runs a real etcd and real kube-apiservers on loopback, for
// tests. There are no real kubelets: Nodes and pods are only objects.
// Each server has a Node and mirror pods like those of kOps, and nothing that
// kOps wouldn't give it: no Node names its instance group.
package testcluster

import (
	"crypto/rsa"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// Issuers for tests to use, and the audience that kOps gives every API server.
const (
	Old      = "https://api.internal.test.example.com"
	New      = "https://oidc.s3.eu-west-1.amazonaws.com/test"
	Audience = "kubernetes.svc.default"
)

// The paths that a server's mirror pod shows.
const (
	AuditLogPath    = "/var/log/audit.log"
	AuditPolicyPath = "/etc/kubernetes/audit/policy.yaml"
)

// Options describes an API server.
type Options struct {
	// Issuers are in flag order. The default is Old alone.
	Issuers []string
	// Key signs and verifies tokens. The default is the cluster's.
	Key *rsa.PrivateKey
	// Binary is the kube-apiserver to run. The default is the one on PATH.
	Binary string
	// AuditPolicy makes it keep an audit log, at AuditLogPath as its mirror pod and WithNodeLogs have it.
	AuditPolicy string
	// Flags are passed after the usual ones.
	Flags []string
}

// Cluster is a running cluster. It ends with the test that started it.
type Cluster struct {
	// Config and Client reach the first server as a member of system:masters.
	Config *rest.Config
	Client kubernetes.Interface
	// Servers are in the order in which they were started.
	Servers []*Server
	// CA is the cluster's certificate authority, as PEM.
	CA []byte
	// Etcd is the URL at which etcd serves clients.
	Etcd string
	// Key signs service-account tokens.
	Key *rsa.PrivateKey

	owner     testing.TB
	dir       string
	authority *authority
}

// Start runs etcd and one API server for each of servers, or one with the
// defaults if none is given. That takes seconds, so share a cluster among subtests.
func Start(t testing.TB, servers ...Options) *Cluster {
	t.Helper()
	c := &Cluster{owner: t, dir: t.TempDir(), Key: NewKey(t), authority: newAuthority(t)}
	c.CA = c.authority.pem
	c.startEtcd(t)
	if len(servers) == 0 {
		servers = []Options{{}}
	}
	for _, options := range servers {
		c.newServer(t).launch(t, options)
	}
	c.Config, c.Client = c.Servers[0].Config, c.Servers[0].Client
	for _, server := range c.Servers {
		server.awaitReady(t)
		server.register(t)
	}
	// The controller manager makes these in a real cluster.
	for _, namespace := range []string{metav1.NamespaceDefault, metav1.NamespacePublic, metav1.NamespaceSystem} {
		c.AddAccount(t, namespace, "default")
	}
	return c
}

// AddServer starts one more API server, with its Node and mirror pod.
func (c *Cluster) AddServer(t testing.TB, options Options) *Server {
	t.Helper()
	server := c.newServer(t)
	server.launch(t, options)
	server.awaitReady(t)
	server.register(t)
	return server
}

func (c *Cluster) startEtcd(t testing.TB) {
	t.Helper()
	c.Etcd = fmt.Sprintf("http://127.0.0.1:%d", c.reservePort(t, "127.0.0.1"))
	etcd := run(t, filepath.Join(c.dir, "etcd.log"), "etcd",
		"--data-dir="+filepath.Join(c.dir, "etcd"),
		"--listen-client-urls="+c.Etcd, "--advertise-client-urls="+c.Etcd,
		"--listen-peer-urls=http://127.0.0.1:0",
		"--unsafe-no-fsync", "--quota-backend-bytes=8589934592", "--log-level=warn")
	t.Cleanup(etcd.kill)
}

// StartControllers runs the named controllers of a real kube-controller-manager, such as "daemonset".
func (c *Cluster) StartControllers(t testing.TB, names ...string) {
	t.Helper()
	manager := run(t, filepath.Join(c.dir, "controllers.log"), "kube-controller-manager",
		"--kubeconfig="+c.Kubeconfig(t), "--controllers="+strings.Join(names, ","),
		"--leader-elect=false", "--secure-port=0", "--kube-api-qps=500", "--kube-api-burst=500")
	t.Cleanup(manager.kill)
}

// ExpiredUser is User with a certificate that has run out, as kOps' own do after 18 hours.
func (c *Cluster) ExpiredUser(t testing.TB, name string) *rest.Config {
	t.Helper()
	expired, cert := *c.authority, *c.authority.cert
	expired.cert, cert.NotAfter = &cert, time.Now().Add(-time.Minute)
	config := rest.CopyConfig(c.Config)
	config.CertData, config.KeyData = expired.client(t, name)
	return config
}

// User returns a configuration for the first server as a user who has only
// the rights that the test grants.
func (c *Cluster) User(t testing.TB, name string, groups ...string) *rest.Config {
	t.Helper()
	config := rest.CopyConfig(c.Config)
	config.CertData, config.KeyData = c.authority.client(t, name, groups...)
	return config
}

// Kubeconfig writes a kubeconfig for Config and returns its path.
func (c *Cluster) Kubeconfig(t testing.TB) string {
	t.Helper()
	const name = "test.example.com"
	path := filepath.Join(t.TempDir(), "kubeconfig")
	must(t, clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: c.Config.Host, CertificateAuthorityData: c.CA, TLSServerName: c.Config.ServerName}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {ClientCertificateData: c.Config.CertData, ClientKeyData: c.Config.KeyData}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	}, path))
	return path
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
