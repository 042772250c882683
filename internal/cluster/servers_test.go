package cluster_test

import (
	"context"
	"encoding/json"
	"encoding/pem"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"issuer-migrate/internal/cluster"
	"issuer-migrate/internal/evidence/rejection"
	"issuer-migrate/internal/testcluster"
	"issuer-migrate/pkg/issuer"
)

func noError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func connectTo(t testing.TB, config *rest.Config) *cluster.Cluster {
	t.Helper()
	connected, err := cluster.New(config, nil)
	noError(t, err)
	return connected
}

func serversOf(t testing.TB, live *cluster.Cluster, want int) []issuer.Server {
	t.Helper()
	servers, err := live.Servers(t.Context())
	noError(t, err)
	if len(servers) != want {
		t.Fatalf("got %d servers, want %d: %+v", len(servers), want, servers)
	}
	return servers
}

// wantFinding demands a check with this id, result and subject, whose message has the text.
func wantFinding(t testing.TB, checks issuer.Checks, id string, result issuer.Result, subject, text string) issuer.Check {
	t.Helper()
	i := slices.IndexFunc(checks, func(c issuer.Check) bool {
		return c.ID == id && c.Result == result && c.Subject == subject && strings.Contains(c.Message, text)
	})
	if i < 0 {
		t.Fatalf("no check %s %s of %q with %q among:\n%+v", id, result, subject, text, checks)
	}
	if result != issuer.Pass && checks[i].Remedy == "" {
		t.Errorf("no remedy: %+v", checks[i])
	}
	return checks[i]
}

func wantIssuers(t testing.TB, server issuer.Server, issuers ...string) {
	t.Helper()
	if !slices.Equal(server.Issuers, issuers) || !server.Ready || !server.Serving {
		t.Errorf("got %+v, want a Ready server with %v", server, issuers)
	}
}

func wantProblem(t testing.TB, server issuer.Server, text string) {
	t.Helper()
	if len(server.Issuers) > 0 || server.Ready || !strings.Contains(server.Problem, text) {
		t.Errorf("got %+v, want no issuers because of %q", server, text)
	}
}

// dialOnly lets the client reach one address, as from a laptop outside the VPC.
// Other dials hang, and are counted.
func dialOnly(config *rest.Config, others *atomic.Int64) *rest.Config {
	config = rest.CopyConfig(config)
	config.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		if "https://"+address == config.Host {
			return (&net.Dialer{}).DialContext(ctx, network, address)
		}
		others.Add(1)
		<-ctx.Done()
		return nil, ctx.Err()
	}
	return config
}

// withPlugin moves the client certificate from the configuration to a program that prints it.
func withPlugin(t *testing.T, config *rest.Config) *rest.Config {
	t.Helper()
	const version = "client.authentication.k8s.io/v1beta1"
	credential, err := json.Marshal(map[string]any{
		"apiVersion": version, "kind": "ExecCredential",
		"status": map[string]string{"clientCertificateData": string(config.CertData), "clientKeyData": string(config.KeyData)},
	})
	noError(t, err)
	config = rest.AnonymousClientConfig(config)
	config.ExecProvider = &clientcmdapi.ExecConfig{
		APIVersion: version, InteractiveMode: clientcmdapi.NeverExecInteractiveMode,
		Command: "printenv", Args: []string{"CREDENTIAL"}, Env: []clientcmdapi.ExecEnvVar{{Name: "CREDENTIAL", Value: string(credential)}},
	}
	return config
}

// balancer ends TLS with a certificate of its own, and passes on the client's bearer token.
func balancer(t *testing.T, c *testcluster.Cluster, token string) *rest.Config {
	t.Helper()
	target, err := url.Parse(c.Config.Host)
	noError(t, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.Transport, err = rest.TransportFor(rest.AnonymousClientConfig(c.Config))
	noError(t, err)
	proxy.ErrorLog = log.New(io.Discard, "", 0) // it passes on no port-forward
	front := httptest.NewTLSServer(proxy)
	t.Cleanup(front.Close)
	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: front.Certificate().Raw})
	return &rest.Config{Host: front.URL, BearerToken: token, TLSClientConfig: rest.TLSClientConfig{CAData: ca}}
}

func publishRootCA(t *testing.T, c *testcluster.Cluster, ca []byte) {
	t.Helper()
	maps := c.Client.CoreV1().ConfigMaps(metav1.NamespaceSystem)
	_, err := maps.Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "kube-root-ca.crt"}, Data: map[string]string{"ca.crt": string(ca)}}, metav1.CreateOptions{})
	noError(t, err)
	t.Cleanup(func() { noError(t, maps.Delete(context.Background(), "kube-root-ca.crt", metav1.DeleteOptions{})) })
}

func TestServers(t *testing.T) {
	t.Parallel()
	const old, next = testcluster.Old, testcluster.New
	c := testcluster.Start(t, testcluster.Options{Issuers: []string{old, next}}, testcluster.Options{Issuers: []string{next, old}})
	first, second := c.Servers[0], c.Servers[1]
	live := connectTo(t, c.Config)

	t.Run("each server is asked by itself", func(t *testing.T) {
		servers := serversOf(t, live, 2)
		wantIssuers(t, servers[0], old, next)
		wantIssuers(t, servers[1], next, old)
		if s := servers[1]; s.Node != second.Node || s.Group != "" || !s.ControlPlane || s.Leaving || s.ID == servers[0].ID ||
			!strings.HasPrefix(s.Version, "v1.") || !slices.Equal(s.Audiences, []string{testcluster.Audience}) {
			t.Errorf("got %+v", s)
		}
		for _, server := range servers {
			token, err := live.TokenFrom(t.Context(), server, "kube-public", "default", issuer.STSAudience, time.Hour)
			noError(t, err)
			parsed, err := jwt.ParseSigned(token, []jose.SignatureAlgorithm{jose.RS256, jose.ES256})
			noError(t, err)
			var claims jwt.Claims
			if noError(t, parsed.UnsafeClaimsWithoutVerification(&claims)); claims.Issuer != server.Issuers.Signer() || !claims.Audience.Contains(issuer.STSAudience) {
				t.Errorf("%s minted a token of %s for %s", server.Node, claims.Issuer, claims.Audience)
			}
		}
		// Another Cluster finds the servers from their description.
		wantFinding(t, connectTo(t, c.Config).CrossCheck(t.Context(), servers), "servers.tokens", issuer.Pass, "", "2 API servers")
		keys, checks := live.Keys(t.Context(), servers)
		wantFinding(t, checks, "keys.agree", issuer.Pass, "", "1 signing key")
		if len(keys.Keys) != 1 || !c.Key.PublicKey.Equal(keys.Keys[0].Key) {
			t.Errorf("got the keys %+v", keys)
		}
	})

	t.Run("the clock is never behind", func(t *testing.T) {
		before := time.Now()
		now, err := live.Now(t.Context())
		noError(t, err)
		if now.Before(before) || now.After(time.Now().Add(time.Second)) {
			t.Errorf("got %s just after %s", now, before)
		}
	})

	t.Run("a mirror pod is not taken at its word", func(t *testing.T) {
		defer second.Mirror(t, next, old)
		second.Mirror(t, old, next)
		wantProblem(t, serversOf(t, live, 2)[1], "the process signs with "+next)
		second.Mirror(t, next, old, "https://third.example.com")
		wantProblem(t, serversOf(t, live, 2)[1], "the process accepts "+next+", "+old)
		second.Mirror(t, next)
		wantProblem(t, serversOf(t, connectTo(t, c.Config), 2)[1], "the process accepts "+next+", "+old)
	})

	t.Run("through a port-forward, which is remembered", func(t *testing.T) {
		kubelet := c.StartKubelet(t, second.Node)
		var hung atomic.Int64
		laptop := connectTo(t, dialOnly(c.Config, &hung))
		for range 3 {
			servers := serversOf(t, laptop, 2)
			wantIssuers(t, servers[1], next, old)
			counters, err := laptop.Counters(t.Context(), servers)
			if err != nil || len(counters) != 2 {
				t.Fatalf("got %+v, %v", counters, err)
			}
		}
		if hung.Load() == 0 || kubelet.Forwards.Load() != 1 {
			t.Errorf("%d direct dials and %d port-forwards, want some and 1", hung.Load(), kubelet.Forwards.Load())
		}
	})

	t.Run("every request waits out a 429", func(t *testing.T) {
		kubelet := c.StartKubelet(t, second.Node)
		var refused sync.Map
		laptop := connectTo(t, intercept(dialOnly(c.Config, new(atomic.Int64)), func(request *http.Request) *http.Response {
			if _, again := refused.LoadOrStore(request.URL.Host+request.URL.Path, true); again {
				return nil
			}
			return tooManyRequests()
		}))
		servers := serversOf(t, laptop, 2)
		wantIssuers(t, servers[1], next, old)
		_, keyChecks := laptop.Keys(t.Context(), servers)
		wantAllPass(t, slices.Concat(keyChecks, laptop.CrossCheck(t.Context(), servers), laptop.Health(t.Context())))
		_, err := laptop.Counters(t.Context(), servers)
		noError(t, err)
		if kubelet.Forwards.Load() == 0 {
			t.Error("no port-forward was made")
		}
	})

	t.Run("with a credential plugin, as kops export kubeconfig --auth-plugin sets up", func(t *testing.T) {
		c.StartKubelet(t, second.Node)
		config := withPlugin(t, c.Config)
		wantIssuers(t, serversOf(t, connectTo(t, config), 2)[1], next, old)
		wantIssuers(t, serversOf(t, connectTo(t, dialOnly(config, new(atomic.Int64))), 2)[1], next, old)
	})

	t.Run("behind a load balancer with its own certificate", func(t *testing.T) {
		c.AddAccount(t, "ops", "admin")
		grantAll(t, c, "ops", "admin")
		token, err := live.Token(t.Context(), "ops", "admin", "")
		noError(t, err)
		config := balancer(t, c, token)
		wantProblem(t, serversOf(t, connectTo(t, config), 2)[1], "certificate signed by unknown authority")
		wantFinding(t, connectTo(t, config).Identify(t.Context(), c.CA), "cluster.identity", issuer.Unknown, "", "not found")

		publishRootCA(t, c, c.CA)
		wantIssuers(t, serversOf(t, connectTo(t, config), 2)[1], next, old)
		wantFinding(t, connectTo(t, config).Identify(t.Context(), c.CA), "cluster.identity", issuer.Pass, "", "")
		wantFinding(t, connectTo(t, config).Identify(t.Context(), testcluster.NewCA(t)), "cluster.identity", issuer.Fail, "", "")
	})

	t.Run("identity", func(t *testing.T) {
		wantFinding(t, live.Identify(t.Context(), slices.Concat(testcluster.NewCA(t), c.CA)), "cluster.identity", issuer.Pass, "", "")
		wantFinding(t, live.Identify(t.Context(), []byte("nonsense")), "cluster.identity", issuer.Unknown, "", "")
	})

	t.Run("an insecure kubeconfig doesn't make the servers unverified", func(t *testing.T) {
		config := rest.CopyConfig(c.Config)
		config.Insecure, config.CAData = true, nil
		wantProblem(t, serversOf(t, connectTo(t, config), 2)[0], "can't be verified")
	})

	t.Run("our probes don't move the counters, and a refused client trips the canary", func(t *testing.T) {
		servers := serversOf(t, live, 2)
		from, err := live.Counters(t.Context(), servers)
		noError(t, err)
		live.CrossCheck(t.Context(), serversOf(t, live, 2))
		to, err := live.Counters(t.Context(), servers)
		noError(t, err)
		if rejection.Rate(from, to, nil) != 0 || to[1].Attempts <= from[1].Attempts || to[1].Stale != 0 || time.Since(to[1].Started) > time.Hour {
			t.Fatalf("from %+v to %+v", from, to)
		}
		outside := rest.AnonymousClientConfig(second.Config)
		outside.BearerToken = c.Sign(t, map[string]any{"iss": "https://gone.example.com"})
		for range 3 {
			if _, err := kubernetes.NewForConfigOrDie(outside).ServerVersion(); err == nil {
				t.Fatal("the token was accepted")
			}
		}
		to, err = live.Counters(t.Context(), servers)
		noError(t, err)
		wantFinding(t, issuer.Checks{rejection.Watch{From: from, To: to, Dropped: []string{servers[1].ID}}.Judge()}, "drop.canary", issuer.Fail, "", "3 authentication errors")
	})

	t.Run("a node with no mirror pod is not Ready", func(t *testing.T) {
		node := testcluster.Node("extra")
		node.Labels = map[string]string{"node-role.kubernetes.io/api-server": "", "kops.k8s.io/instancegroup": "api"}
		node.Spec.Unschedulable = true
		_, err := c.Client.CoreV1().Nodes().Create(t.Context(), node, metav1.CreateOptions{})
		noError(t, err)
		awaitNodeCache(t, c, 3)
		extra := serversOf(t, live, 3)[2]
		wantProblem(t, extra, "no kube-apiserver mirror pod")
		if extra.ControlPlane || extra.Leaving || !extra.Cordoned || extra.Group != "api" {
			t.Errorf("got %+v", extra)
		}
		noError(t, c.Client.CoreV1().Nodes().Delete(t.Context(), "extra", metav1.DeleteOptions{}))
	})

	t.Run("a server that differs in keys and issuers is found out", func(t *testing.T) {
		second.Restart(t, testcluster.Options{Issuers: []string{"kubernetes.default.svc"}, Key: testcluster.NewKey(t)})
		servers := serversOf(t, live, 2)
		wantIssuers(t, servers[1], "kubernetes.default.svc") // no URL, so no discovery document
		checks := live.CrossCheck(t.Context(), servers)
		wantFinding(t, checks, "servers.tokens", issuer.Fail, first.Node, "refuses a token of kubernetes.default.svc")
		wantFinding(t, checks, "servers.tokens", issuer.Fail, second.Node, "refuses a token of "+old)

		second.Restart(t, testcluster.Options{Issuers: []string{old, next}, Key: testcluster.NewKey(t)})
		pod := c.AddPod(t, testcluster.Pod(metav1.NamespaceSystem, "dns", ""))
		servers = serversOf(t, live, 2)
		wantFinding(t, live.System(t.Context(), servers, nil, nil), "system.authenticates", issuer.Fail, "kube-system/"+pod.Name, second.Node+" refuses")
		keys, checks := live.Keys(t.Context(), servers)
		wantFinding(t, checks, "keys.agree", issuer.Fail, first.Node, "lacks signing keys")
		if len(keys.Keys) != 2 {
			t.Errorf("got %d keys, want both", len(keys.Keys))
		}
	})

	t.Run("a server is there until it is proven gone", func(t *testing.T) {
		var throttled atomic.Bool
		watcher := connectTo(t, intercept(c.Config, func(request *http.Request) *http.Response {
			if throttled.Load() && "https://"+request.URL.Host == second.Config.Host {
				return tooManyRequests()
			}
			return nil
		}))
		serversOf(t, watcher, 2)
		noError(t, c.Client.CoreV1().Nodes().Delete(t.Context(), second.Node, metav1.DeleteOptions{}))
		throttled.Store(true)
		wantProblem(t, serversOf(t, watcher, 2)[1], "429")
		if s := serversOf(t, live, 2)[1]; !s.Leaving || s.Ready || s.Issuers.Signer() != old {
			t.Errorf("with no Node: got %+v", s)
		}
		second.Stop()
		serversOf(t, live, 1) // it used to answer at its address
		// To a newcomer, nothing tells the dead from the unreachable yet.
		live := connectTo(t, c.Config)
		wantProblem(t, serversOf(t, live, 2)[1], "its Node is gone")

		renewLease(t, c, first.Node, 0)
		renewLease(t, c, second.Node, 0)
		// The real servers share one lease, in the name of this machine.
		machine := func(s issuer.Server) bool { return s.Node != first.Node && s.Node != second.Node }
		remaining := func() []issuer.Server {
			servers, err := live.Servers(t.Context())
			noError(t, err)
			return slices.DeleteFunc(servers, machine)
		}
		if servers := remaining(); len(servers) != 2 || !servers[1].Leaving {
			t.Errorf("with a fresh lease: got %+v", servers)
		}
		renewLease(t, c, second.Node, time.Minute)
		if servers := remaining(); len(servers) != 1 {
			t.Errorf("with a dead lease: got %+v", servers)
		}

		// A server that is only an address is never dialled.
		_, err := c.Client.DiscoveryV1().EndpointSlices(metav1.NamespaceDefault).Create(t.Context(), &discoveryv1.EndpointSlice{
			ObjectMeta:  metav1.ObjectMeta{Name: "kubernetes"},
			AddressType: discoveryv1.AddressTypeIPv4,
			Endpoints:   []discoveryv1.Endpoint{{Addresses: []string{"192.0.2.7"}}},
		}, metav1.CreateOptions{})
		noError(t, err)
		var dials atomic.Int64
		servers, err := connectTo(t, dialOnly(c.Config, &dials)).Servers(t.Context())
		noError(t, err)
		if wantProblem(t, servers[0], "still among the endpoints"); servers[0].Node != "192.0.2.7" || !servers[0].Leaving {
			t.Errorf("got %+v", servers)
		}
	})

	t.Run("no answer is never a pass", func(t *testing.T) {
		servers := []issuer.Server{{Node: "lost", ID: "lost", Issuers: issuer.Issuers{old}}}
		wantFinding(t, live.CrossCheck(t.Context(), servers), "servers.tokens", issuer.Unknown, "lost", "")
		wantFinding(t, live.CrossCheck(t.Context(), nil), "servers.tokens", issuer.Unknown, "", "")
		if _, err := live.Counters(t.Context(), servers); err == nil {
			t.Error("got counters")
		}
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		if _, err := live.Servers(ctx); !errors.Is(err, context.Canceled) {
			t.Errorf("got %v", err)
		}
		checks := slices.Concat(live.Health(ctx), live.System(ctx, servers, nil, nil), live.Permissions(ctx, cluster.Needs{}), live.Identify(ctx, c.CA))
		if len(checks) != 8 || slices.ContainsFunc(checks, func(c issuer.Check) bool { return c.Result != issuer.Unknown }) {
			t.Errorf("got %+v", checks)
		}
	})
}

func tooManyRequests() *http.Response {
	return &http.Response{StatusCode: http.StatusTooManyRequests, Header: http.Header{}, Body: http.NoBody}
}

func TestAnErrorPageGivesNoTimeAndTheRightRemedy(t *testing.T) {
	for code, remedy := range map[int]string{
		http.StatusBadGateway:      "once the cluster answers",
		http.StatusTooManyRequests: "shedding load",
		http.StatusUnauthorized:    "credentials",
	} {
		proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Retry-After", "3600")
			w.WriteHeader(code)
		}))
		check := wantFinding(t, connectTo(t, &rest.Config{Host: proxy.URL}).Health(t.Context()), "cluster.health", issuer.Unknown, "", http.StatusText(code))
		if !strings.Contains(check.Remedy, remedy) || strings.Contains(check.Message, "credentials") {
			t.Errorf("%d: got %+v", code, check)
		}
		proxy.Close()
	}
}

func awaitNodeCache(t *testing.T, c *testcluster.Cluster, want int) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		list, err := c.Client.CoreV1().Nodes().List(t.Context(), metav1.ListOptions{ResourceVersion: "0"})
		if noError(t, err); len(list.Items) == want {
			return
		}
	}
	t.Fatalf("the server's cache never had %d nodes", want)
}

func renewLease(t *testing.T, c *testcluster.Cluster, host string, ago time.Duration) {
	t.Helper()
	leases := c.Client.CoordinationV1().Leases(metav1.NamespaceSystem)
	_ = leases.Delete(t.Context(), host, metav1.DeleteOptions{}) // there is none the first time
	_, err := leases.Create(t.Context(), &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Name: host, Labels: map[string]string{"apiserver.kubernetes.io/identity": "kube-apiserver", corev1.LabelHostname: host}},
		Spec:       coordinationv1.LeaseSpec{RenewTime: new(metav1.NewMicroTime(time.Now().Add(-ago))), LeaseDurationSeconds: new(int32(3600))},
	}, metav1.CreateOptions{})
	noError(t, err)
}
