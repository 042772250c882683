//go:build e2e

package e2e

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"issuer-migrate/test/lab"
)

// Without an audit log, a token that is used only from outside can't be found. So the gate opens, and the canary has to undo the drop.
func TestCanary(t *testing.T) {
	long(t)
	inLab(t, lab.Options{}, func(s *scenario) {
		token := s.newOutsideToken()

		s.step("from where the servers' own addresses can't be reached")
		bastion := s.canaryBastion()
		var status struct {
			Safe    bool
			Servers []struct{ Issuers []string }
		}
		s.decode(s.migrate(0, "status", "-o", "json", "--kubeconfig", bastion.kubeconfig).Stdout, &status)
		if !status.Safe || len(status.Servers) != 3 || bastion.refused.Load() < 3 {
			s.Errorf("got %+v after %d refused connections, want three servers, each asked through its kubelet", status, bastion.refused.Load())
		}
		s.migrate(0, "apply", "--yes", "--until", "switch", "--enable-audit=false", "--discovery-store", lab.DiscoveryStore)

		s.step("a client that redials meets the first server that has lost OLD")
		s.canaryTrips(s.canaryClient(token, false), 1)
		before := len(s.lab.Instances())
		s.wantText(s.migrate(3, "apply", "--yes", "--refresh", "all").Output(), "drop.retry")
		if len(s.lab.Instances()) != before {
			s.Error("a drop that had tripped the canary was tried again unasked")
		}

		s.step("a client that keeps its connection is seen only when the last server has lost OLD; all through port-forwards")
		s.canaryTrips(s.canaryClient(token, true), 3, "--waive", "drop.retry", "--kubeconfig", bastion.kubeconfig)
		s.wantNoRejections(1000)
	})
}

// canaryTrips runs a drop that must be undone after it has reached so many servers.
func (s *scenario) canaryTrips(client *canaryClient, reached int, args ...string) {
	s.Helper()
	defer client.stop()
	client.awaitAccepted(s)
	if n := client.rejected.Load(); n > 0 {
		s.Fatalf("the client was rejected %d times before the drop", n)
	}
	servers, launched := s.lab.Servers(), len(s.lab.Instances())
	result := s.migrate(3, append([]string{"apply", "--yes", "--refresh", "all"}, args...)...)
	s.wantText(result.Output(), "drop.canary", "authentication errors")
	s.wantIssuers(lab.DiscoveryIssuer, lab.DefaultIssuer)

	dropped, restored, kept := 0, 0, 0
	for i, instance := range s.lab.Instances() {
		switch {
		case i >= launched && slices.Contains(instance.Issuers, lab.DefaultIssuer):
			restored++
		case i >= launched:
			dropped++
		case !instance.Terminated && instance.Role != lab.RoleNode:
			kept++
		}
	}
	if dropped != reached || restored != reached || kept != len(servers)-reached {
		s.Errorf("%d servers lost OLD, %d got it back and %d were left alone; want %d, %[4]d and %d", dropped, restored, kept, reached, len(servers)-reached)
	}
	rejected := client.rejected.Load()
	client.awaitAccepted(s)
	if rejected == 0 || client.rejected.Load() != rejected {
		s.Errorf("the client was rejected %d times during the drop and %d times since", rejected, client.rejected.Load()-rejected)
	}
	s.step("the client was rejected %d times, on %d connections in all", rejected, client.dials.Load())
}

// canaryClient calls the API from outside the cluster.
type canaryClient struct {
	accepted, rejected, dials atomic.Int64
	stop                      func()
}

// canaryClient starts a client. One that keeps its connection is as unlucky as
// can be: whenever it has to dial, it gets a server that still accepts OLD if there is one.
func (s *scenario) canaryClient(token string, keepsConnection bool) *canaryClient {
	s.Helper()
	tlsConfig, err := rest.TLSConfigFor(rest.AnonymousClientConfig(s.lab.Config))
	s.check(err)
	c := &canaryClient{}
	dial := func(ctx context.Context, network, address string) (net.Conn, error) {
		c.dials.Add(1)
		servers := s.lab.Servers()
		if i := slices.IndexFunc(servers, func(i lab.Instance) bool { return slices.Contains(i.Issuers, lab.DefaultIssuer) }); keepsConnection && i >= 0 {
			address = net.JoinHostPort(servers[i].IP, "443")
		}
		return new(net.Dialer).DialContext(ctx, network, address)
	}
	client := &http.Client{Timeout: 2 * time.Second, Transport: &http.Transport{TLSClientConfig: tlsConfig, DialContext: dial, DisableKeepAlives: !keepsConnection}}
	request, err := http.NewRequest(http.MethodGet, s.lab.Config.Host+"/api", nil)
	s.check(err)
	request.Header.Set("Authorization", "Bearer "+token)

	ctx, cancel := context.WithCancel(s.Context())
	var group sync.WaitGroup
	c.stop = func() { cancel(); group.Wait(); client.CloseIdleConnections() }
	group.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(250 * time.Millisecond) {
			response, err := client.Do(request.Clone(ctx))
			if err != nil {
				continue // its server has gone
			}
			_, _ = io.Copy(io.Discard, response.Body)
			_ = response.Body.Close()
			switch response.StatusCode {
			case http.StatusOK:
				c.accepted.Add(1)
			case http.StatusUnauthorized:
				c.rejected.Add(1)
			}
		}
	})
	return c
}

func (c *canaryClient) awaitAccepted(s *scenario) {
	s.Helper()
	want := c.accepted.Load() + 15
	s.eventually(time.Minute, func() error {
		if c.accepted.Load() < want {
			return errors.New("the outside client's token is not accepted")
		}
		return nil
	})
}

// canaryBastion is a proxy that leads to the API's name and nowhere else.
type canaryBastion struct {
	kubeconfig string
	refused    atomic.Int64
}

func (s *scenario) canaryBastion() *canaryBastion {
	s.Helper()
	config, err := clientcmd.NewDefaultClientConfigLoadingRules().Load()
	s.check(err)
	cluster := config.Clusters[config.Contexts[config.CurrentContext].Cluster]
	api, err := url.Parse(cluster.Server)
	s.check(err)

	b := &canaryBastion{kubeconfig: s.file("kubeconfig", "")}
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodConnect || r.URL.Hostname() != api.Hostname() {
			b.refused.Add(1)
			w.WriteHeader(http.StatusForbidden)
			return
		}
		if err := canaryRelay(w, r.Host); err != nil {
			w.WriteHeader(http.StatusBadGateway)
		}
	}))
	s.Cleanup(proxy.Close)
	cluster.ProxyURL = proxy.URL
	s.check(clientcmd.WriteToFile(*config, b.kubeconfig))
	return b
}

func canaryRelay(w http.ResponseWriter, address string) error {
	server, err := net.Dial("tcp", address)
	if err != nil {
		return err
	}
	defer func() { _ = server.Close() }()
	client, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return err
	}
	defer func() { _ = client.Close() }()
	// Whatever fails from here on, the client sees its connection close.
	_, _ = fmt.Fprint(client, "HTTP/1.1 200 OK\r\n\r\n")
	go func() {
		_, _ = io.Copy(server, client)
		_ = server.Close()
	}()
	_, _ = io.Copy(client, server)
	return nil
}
