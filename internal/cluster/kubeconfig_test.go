package cluster_test

import (
	"bufio"
	"encoding/json"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"issuer-migrate/internal/cluster"
	"issuer-migrate/internal/testcluster"
)

// kubectlProxy starts the real one, and returns a configuration that leads through it.
func kubectlProxy(t *testing.T, c *testcluster.Cluster) *rest.Config {
	t.Helper()
	proxy := exec.CommandContext(t.Context(), "kubectl", "--kubeconfig", c.Kubeconfig(t), "proxy", "--port=0")
	out, err := proxy.StdoutPipe()
	noError(t, err)
	if err := proxy.Start(); err != nil {
		t.Fatalf("%v (`make tools` installs kubectl)", err)
	}
	t.Cleanup(func() { _ = proxy.Wait() }) // it is killed with the test
	line, err := bufio.NewReader(out).ReadString('\n')
	noError(t, err)
	return &rest.Config{Host: "http://" + strings.TrimSpace(strings.TrimPrefix(line, "Starting to serve on "))}
}

// gateway is like Rancher: it serves the cluster below a path, to a token that only it knows. It passes on one kind of upgrade.
func gateway(t *testing.T, c *testcluster.Cluster, upgrade string) *rest.Config {
	t.Helper()
	const prefix, token = "/k8s/clusters/c-1", "only-for-the-gateway"
	target, err := url.Parse(c.Config.Host)
	noError(t, err)
	upstream := rest.CopyConfig(c.Config)
	upstream.NextProtos = []string{"http/1.1"}
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.Transport, err = rest.TransportFor(upstream)
	noError(t, err)
	proxy.ErrorLog = log.New(io.Discard, "", 0)
	front := httptest.NewTLSServer(http.StripPrefix(prefix, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if asked := r.Header.Get("Upgrade"); r.Header.Get("Authorization") != "Bearer "+token || asked != "" && asked != upgrade {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		r.Header.Del("Authorization")
		proxy.ServeHTTP(w, r)
	})))
	t.Cleanup(front.Close)
	return &rest.Config{Host: front.URL + prefix, BearerToken: token, TLSClientConfig: rest.TLSClientConfig{Insecure: true}}
}

// fromOutside lets the client reach nothing but the kubeconfig's own address.
func fromOutside(t *testing.T, config *rest.Config) *rest.Config {
	t.Helper()
	host, err := url.Parse(config.Host)
	noError(t, err)
	outside := rest.CopyConfig(config)
	outside.Dial = dialOnly(&rest.Config{Host: "https://" + host.Host}, new(atomic.Int64)).Dial
	return outside
}

// wantAllAnswers asks the only server everything that is asked of a server by itself.
func wantAllAnswers(t *testing.T, live *cluster.Cluster) {
	t.Helper()
	servers, err := live.Servers(t.Context())
	if err != nil || len(servers) != 1 {
		t.Errorf("got %+v, %v", servers, err)
		return
	}
	wantIssuers(t, servers[0], testcluster.Old)
	_, keys := live.Keys(t.Context(), servers)
	checks := slices.Concat(keys, live.CrossCheck(t.Context(), servers), live.Health(t.Context()), live.Permissions(t.Context(), cluster.Needs{}))
	if _, err := live.Counters(t.Context(), servers); err != nil || !checks.Open() {
		t.Errorf("got %v, and %+v", err, checks)
	}
}

func TestKubeconfigs(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t)
	kubelet := c.StartKubelet(t, c.Servers[0].Node)
	publishRootCA(t, c, c.CA)

	t.Run("auth-provider oidc", func(t *testing.T) {
		// The provider sends any JWT that has not expired, so the server needs no identity provider.
		c.AddAccount(t, "ops", "admin")
		grantAll(t, c, "ops", "admin")
		token, err := connectTo(t, c.Config).Token(t.Context(), "ops", "admin", "")
		noError(t, err)
		config := rest.AnonymousClientConfig(c.Config)
		config.AuthProvider = &clientcmdapi.AuthProviderConfig{Name: "oidc", Config: map[string]string{
			"idp-issuer-url": "https://127.0.0.1:1", "client-id": "kubectl", "id-token": token,
		}}
		wantAllAnswers(t, connectTo(t, config))
	})

	t.Run("a certificate that changes under open connections", func(t *testing.T) {
		const version = "client.authentication.k8s.io/v1beta1"
		file := filepath.Join(t.TempDir(), "credential")
		renew := func() {
			user := c.User(t, "admin", "system:masters")
			credential, err := json.Marshal(map[string]any{"apiVersion": version, "kind": "ExecCredential", "status": map[string]any{
				"clientCertificateData": string(user.CertData), "clientKeyData": string(user.KeyData), "expirationTimestamp": time.Now().Add(time.Second).UTC().Format(time.RFC3339),
			}})
			noError(t, err)
			noError(t, os.WriteFile(file+".new", credential, 0o600))
			noError(t, os.Rename(file+".new", file))
		}
		renew()
		config := rest.AnonymousClientConfig(c.Config)
		config.ExecProvider = &clientcmdapi.ExecConfig{APIVersion: version, InteractiveMode: clientcmdapi.NeverExecInteractiveMode, Command: "cat", Args: []string{file}}
		live := connectTo(t, config)
		var done atomic.Bool
		var group sync.WaitGroup
		for range 3 {
			group.Go(func() {
				for !done.Load() {
					wantAllAnswers(t, live)
				}
			})
		}
		for range 4 {
			time.Sleep(3 * time.Second)
			renew()
		}
		done.Store(true)
		group.Wait()
	})

	t.Run("through a proxy that authenticates by itself", func(t *testing.T) {
		proxies := map[string]*rest.Config{"kubectl proxy": kubectlProxy(t, c), "only WebSocket": gateway(t, c, "websocket"), "only SPDY": gateway(t, c, "SPDY/3.1")}
		for _, config := range proxies {
			wantProblem(t, serversOf(t, connectTo(t, config), 1)[0], "apply deploy/direct.yaml")
		}
		if out, err := exec.CommandContext(t.Context(), "kubectl", "--kubeconfig", c.Kubeconfig(t), "--cache-dir", t.TempDir(), "apply", "-f", "../../deploy/direct.yaml").CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
		for name, config := range proxies {
			t.Run(name, func(t *testing.T) {
				before := kubelet.Forwards.Load()
				if wantAllAnswers(t, connectTo(t, fromOutside(t, config))); kubelet.Forwards.Load() == before {
					t.Error("no port-forward was made")
				}
				wantAllAnswers(t, connectTo(t, config))
			})
		}
	})
}
