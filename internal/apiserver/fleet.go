package apiserver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"issuer-migrate/pkg/issuer"
)

const (
	censusTimeout = 30 * time.Second
	askTimeout    = 20 * time.Second
	// A server whose Node is gone is most likely gone too, and every poll would wait for it.
	connectTimeout, orphanTimeout = 6 * time.Second, time.Second
)

// Fleet is a cluster's API servers. It keeps its connections to them from one
// survey to the next, and is safe for concurrent use.
type Fleet struct {
	config *rest.Config
	client kubernetes.Interface
	now    func(context.Context) (time.Time, error)

	mu    sync.Mutex
	roots []byte
	// routes are by server ID.
	routes map[string]keyedRoute
	// gone has the IDs of servers that are proven dead but still have a mirror pod.
	gone map[string]bool
	// issuers are all that any mirror pod has claimed.
	issuers []string
}

// keyedRoute is a route and what it was made from.
type keyedRoute struct {
	*route
	key string
}

// New returns the fleet that client, made from config, reaches. now is the cluster's clock.
func New(config *rest.Config, client kubernetes.Interface, now func(context.Context) (time.Time, error)) *Fleet {
	return &Fleet{config: config, client: client, now: now, routes: map[string]keyedRoute{}, gone: map[string]bool{}}
}

// Survey finds the servers and asks each what it signs with and accepts. They are sorted by node.
func (f *Fleet) Survey(ctx context.Context) ([]issuer.Server, error) {
	instances, err := f.find(ctx)
	if err != nil {
		return nil, err
	}
	issuers := f.update(instances)
	servers := make([]issuer.Server, len(instances))
	var group sync.WaitGroup
	for i, in := range instances {
		group.Go(func() { servers[i] = f.ask(ctx, in, issuers) })
	}
	group.Wait()
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	servers = slices.DeleteFunc(servers, func(server issuer.Server) bool { return f.isGone(server.ID) })
	if len(servers) == 0 {
		return nil, errors.New("no API server was found: kube-system has no mirror pod labelled k8s-app=kube-apiserver. Is this a kOps cluster?")
	}
	return servers, nil
}

func (f *Fleet) find(ctx context.Context) ([]*instance, error) {
	ctx, cancel := context.WithTimeout(ctx, censusTimeout)
	defer cancel()
	now, err := f.now(ctx)
	if err != nil {
		return nil, err
	}
	c, err := takeCensus(ctx, f.client, now)
	if err != nil {
		return nil, err
	}
	return c.instances(), nil
}

// update forgets the servers that are no more, and returns every issuer seen so far.
func (f *Fleet) update(instances []*instance) []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	present := map[string]bool{}
	for _, in := range instances {
		present[in.id()] = true
		if !in.silent {
			delete(f.gone, in.id())
		}
		for _, claimed := range in.flags.issuers {
			if !slices.Contains(f.issuers, claimed) {
				f.issuers = append(f.issuers, claimed)
			}
		}
	}
	for id, r := range f.routes {
		if !present[id] {
			r.close()
			delete(f.routes, id)
		}
	}
	return slices.Clone(f.issuers)
}

func (f *Fleet) isGone(id string) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.gone[id]
}

func (f *Fleet) ask(ctx context.Context, in *instance, issuers []string) issuer.Server {
	server := in.describe()
	switch {
	case f.isGone(server.ID):
		return server
	case in.pod == nil && in.node != nil:
		server.Problem = "its Node has no kube-apiserver mirror pod yet"
		return server
	case in.pod == nil && in.address != "":
		server.Problem = "it has no Node or mirror pod, but is still among the endpoints of the Service default/kubernetes"
		return server
	case in.pod == nil:
		server.Problem = "it has no Node or mirror pod, but renewed its identity lease moments ago"
		return server
	}
	asking, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	link, release, err := f.connect(asking, in)
	if err != nil {
		if in.silent && ctx.Err() == nil {
			f.mu.Lock()
			defer f.mu.Unlock()
			f.gone[server.ID] = true
		}
		server.Problem = err.Error()
		if problem := in.nodeProblem(); problem != "" {
			server.Problem = problem + ", and " + server.Problem
		}
		return server
	}
	server.Version = release
	var unready, noEtcd, unconfirmed error
	var group sync.WaitGroup
	group.Go(func() { unready = link.passes(asking, "/readyz") })
	group.Go(func() { noEtcd = link.passes(asking, "/readyz/etcd") })
	server.Issuers, unconfirmed = link.confirm(asking, in.flags.issuers, release, issuers)
	group.Wait()

	server.Serving = noEtcd == nil
	server.Problem = in.nodeProblem()
	if err := cmp.Or(unconfirmed, noEtcd, unready); err != nil {
		server.Problem = err.Error()
	}
	server.Ready = server.Problem == ""
	return server
}

func (f *Fleet) connect(ctx context.Context, in *instance) (*Link, string, error) {
	roots, err := f.trusted(ctx)
	if err != nil {
		return nil, "", err
	}
	r, err := f.route(in, roots)
	if err != nil {
		return nil, "", err
	}
	if in.node == nil {
		return r.connect(ctx, orphanTimeout)
	}
	return r.connect(ctx, connectTimeout)
}

func (f *Fleet) route(in *instance, roots []byte) (*route, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	key := fmt.Sprintf("%s %d %s", in.ip(), in.flags.port, in.pod.Name)
	old, ok := f.routes[in.id()]
	if ok && old.key == key {
		return old.route, nil
	}
	if ok {
		old.close()
	}
	r, err := f.newRoute(in, roots)
	if err == nil {
		f.routes[in.id()] = keyedRoute{r, key}
	}
	return r, err
}

// Connect returns a link to a server that a survey has found, by this Fleet or another.
func (f *Fleet) Connect(ctx context.Context, server issuer.Server) (*Link, error) {
	f.mu.Lock()
	known, ok := f.routes[server.ID]
	f.mu.Unlock()
	if ok {
		link, _, err := known.connect(ctx, connectTimeout)
		return link, err
	}
	instances, err := f.find(ctx)
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(instances, func(in *instance) bool { return in.id() == server.ID && in.pod != nil })
	if i < 0 {
		return nil, errors.New("it has no mirror pod, or has been replaced")
	}
	link, _, err := f.connect(ctx, instances[i])
	return link, err
}

// trusted returns the authorities that a server's certificate may come from:
// the kubeconfig's and the cluster's own, which differ behind a load balancer
// that ends TLS.
func (f *Fleet) trusted(ctx context.Context) ([]byte, error) {
	f.mu.Lock()
	roots := f.roots
	f.mu.Unlock()
	if roots != nil {
		return roots, nil
	}
	own, err := RootCA(ctx, f.client)
	if err != nil && !apierrors.IsNotFound(err) && !apierrors.IsForbidden(err) {
		return nil, err
	}
	configured := f.config.CAData
	if len(configured) == 0 && f.config.CAFile != "" {
		if configured, err = os.ReadFile(f.config.CAFile); err != nil {
			return nil, err
		}
	}
	if len(own) == 0 && len(configured) == 0 {
		return nil, fmt.Errorf("its certificate can't be verified, as the kubeconfig has no certificate authority: %w", err)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.roots = slices.Concat(own, []byte("\n"), configured)
	return f.roots, nil
}

// RootCA returns the authorities that the cluster tells its pods to trust, as PEM.
func RootCA(ctx context.Context, client kubernetes.Interface) ([]byte, error) {
	published, err := client.CoreV1().ConfigMaps(metav1.NamespaceSystem).Get(ctx, "kube-root-ca.crt", metav1.GetOptions{})
	if err != nil {
		return nil, fmt.Errorf("reading the cluster's certificate authority: %w", err)
	}
	if published.Data["ca.crt"] == "" {
		return nil, errors.New("the ConfigMap kube-system/kube-root-ca.crt has no ca.crt")
	}
	return []byte(published.Data["ca.crt"]), nil
}
