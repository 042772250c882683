package apiserver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"sync/atomic"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/connrotation"

	"issuer-migrate/internal/kube"
)

const (
	// serverName is in the certificate of every API server that kOps sets up. The node's address is not.
	serverName = "kubernetes.default.svc"

	wayDirect = "directly"
	wayTunnel = "through a port-forward"

	dialTimeout = 10 * time.Second
	// headStart is how long the way that worked last has to itself, before the other is tried too.
	headStart = 500 * time.Millisecond
)

type dialFunc = func(ctx context.Context, network, address string) (net.Conn, error)

// Link is a connection to one API server.
type Link struct {
	// Client reaches this server and no other.
	Client kubernetes.Interface

	way    string
	host   string
	http   *http.Client
	dialer *connrotation.Dialer
}

// newLink uses the credentials of base, whatever their kind, but trusts only
// roots and always verifies: base may describe a load balancer with its own certificate.
func newLink(base *rest.Config, roots []byte, way, address string, dial dialFunc) (*Link, error) {
	link := &Link{way: way, host: "https://" + address}
	link.dialer = connrotation.NewDialer(func(ctx context.Context, network, address string) (net.Conn, error) {
		ctx, cancel := context.WithTimeout(ctx, dialTimeout)
		defer cancel()
		return dial(ctx, network, address)
	})
	config := rest.CopyConfig(base)
	config.Host, config.Dial = link.host, link.dialer.DialContext
	config.ServerName, config.Insecure, config.CAData, config.CAFile = serverName, false, roots, ""
	var err error
	if link.http, err = rest.HTTPClientFor(config); err != nil {
		return nil, err
	}
	link.Client, err = kubernetes.NewForConfigAndClient(config, link.http)
	return link, err
}

// get returns the response to a GET if its status is 200. The caller closes its body.
func (l *Link) get(ctx context.Context, path string) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, l.host+path, nil)
	if err != nil {
		return nil, err
	}
	response, err := l.http.Do(request)
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		return nil, wrapped.Err
	}
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		_ = response.Body.Close()
		return nil, kube.ResponseError(path, response.StatusCode)
	}
	return response, nil
}

// route is the ways to one server.
type route struct {
	links []*Link
	// best is the index of the link that answered last.
	best atomic.Int32
}

// newRoute has a direct link, and a tunnel if there is a Node whose kubelet could serve it.
func (f *Fleet) newRoute(in *instance, roots []byte) (*route, error) {
	r, base := &route{}, cmp.Or(f.direct, f.config)
	port := strconv.Itoa(in.flags.port)
	if ip := in.ip(); ip != "" {
		dial := f.config.Dial
		if dial == nil {
			dial = (&net.Dialer{}).DialContext
		}
		link, err := newLink(base, roots, wayDirect, net.JoinHostPort(ip, port), dial)
		if err != nil {
			return nil, err
		}
		r.links = append(r.links, link)
	}
	if in.node != nil {
		target := f.client.CoreV1().RESTClient().Post().Namespace(in.pod.Namespace).Resource("pods").Name(in.pod.Name).SubResource("portforward").URL()
		config := rest.CopyConfig(base)
		config.Proxy = func(*http.Request) (*url.URL, error) { return nil, nil } // the tunnel itself goes through any proxy
		link, err := newLink(config, roots, wayTunnel, net.JoinHostPort(serverName, port), func(ctx context.Context, _, _ string) (net.Conn, error) {
			return dialPod(ctx, f.config, target, in.flags.port)
		})
		if err != nil {
			return nil, err
		}
		r.links = append(r.links, link)
	}
	if len(r.links) == 0 {
		return nil, errors.New("it has no address")
	}
	return r, nil
}

// connect returns a link that answers, and the server's version. The ways race,
// so that one which only times out costs a head start once, and nothing after that.
func (r *route) connect(ctx context.Context, timeout time.Duration) (*Link, string, error) {
	race, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	type result struct {
		index   int
		version string
		err     error
	}
	results := make(chan result, len(r.links))
	failed := make(chan struct{}, len(r.links))
	best := int(r.best.Load())
	for i, link := range r.links {
		go func() {
			if i != best {
				select {
				case <-time.After(headStart):
				case <-failed:
				case <-race.Done():
				}
			}
			version, err := link.version(race)
			results <- result{i, version, err}
		}()
	}
	problems := make([]error, len(r.links))
	for range r.links {
		got := <-results
		if got.err == nil {
			r.best.Store(int32(got.index))
			return r.links[got.index], got.version, nil
		}
		failed <- struct{}{}
		if errors.Is(got.err, context.DeadlineExceeded) {
			got.err = noAnswer{}
		}
		problems[got.index] = fmt.Errorf("%s (%w)", r.links[got.index].way, got.err)
	}
	if ctx.Err() == nil {
		r.close() // a connection to a machine that has vanished would hang again
	}
	err := fmt.Errorf("it can't be reached %w", problems[0])
	for _, problem := range problems[1:] {
		err = fmt.Errorf("%w or %w", err, problem)
	}
	return nil, "", err
}

// noAnswer is context.DeadlineExceeded in plain words.
type noAnswer struct{}

func (noAnswer) Error() string { return "no answer" }
func (noAnswer) Unwrap() error { return context.DeadlineExceeded }

func (r *route) close() {
	for _, link := range r.links {
		link.dialer.CloseAll()
	}
}
