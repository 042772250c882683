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
	censusTimeout  = 30 * time.Second
	askTimeout     = 20 * time.Second
	connectTimeout = 6 * time.Second
	// A server whose Node is gone is most likely gone too, and every roll would wait for it.
	// One without signs of life is asked only in case it is dragging out its shutdown.
	orphanTimeout, silentTimeout = 2 * time.Second, 500 * time.Millisecond
)

// Fleet is a cluster's API servers. It keeps its connections to them from one
// survey to the next, and is safe for concurrent use.
type Fleet struct {
	config *rest.Config
	client kubernetes.Interface
	now    func(context.Context) (time.Time, error)

	mu    sync.Mutex
	roots []byte
	// direct is set once the servers are asked as DirectAccount.
	direct *rest.Config
	// routes are by server ID.
	routes map[string]keyedRoute
	memory memory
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
	return &Fleet{config: config, client: client, now: now, routes: map[string]keyedRoute{}, memory: newMemory()}
}

// Survey finds the servers and asks each what it signs with and accepts. They are sorted by node.
func (f *Fleet) Survey(ctx context.Context) ([]issuer.Server, error) {
	c, err := f.census(ctx)
	if err != nil {
		return nil, err
	}
	instances, issuers := f.update(c)
	answers := make([]issuer.Server, len(instances))
	links := make([]*Link, len(instances))
	errs := make([]error, len(instances))
	var group sync.WaitGroup
	for i, in := range instances {
		group.Go(func() { answers[i], links[i], errs[i] = f.ask(ctx, in, issuers) })
	}
	group.Wait()
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	var servers []issuer.Server
	for i, in := range instances {
		// A server that turns us away, as with 429, is alive.
		_, refused := errors.AsType[*apierrors.StatusError](errs[i])
		if links[i] != nil {
			f.memory.answered(in, links[i].way == wayDirect)
		} else if in.pod != nil && !refused && f.memory.unanswered(in, c.at) {
			continue
		}
		servers = append(servers, answers[i])
	}
	if len(servers) == 0 {
		return nil, errors.New("no API server was found: kube-system has no mirror pod labelled k8s-app=kube-apiserver. Is this a kOps cluster?")
	}
	return servers, nil
}

func (f *Fleet) census(ctx context.Context) (census, error) {
	ctx, cancel := context.WithTimeout(ctx, censusTimeout)
	defer cancel()
	now, err := f.now(ctx)
	if err != nil {
		return census{}, err
	}
	return takeCensus(ctx, f.client, now)
}

// update returns the instances to ask and every issuer seen so far, and closes the routes to all others.
func (f *Fleet) update(c census) ([]*instance, []string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	instances := f.memory.instances(c)
	present := map[string]bool{}
	for _, in := range instances {
		present[in.id()] = true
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
	return instances, slices.Clone(f.issuers)
}

// ask also returns the link by which the server answered, or why there is none.
func (f *Fleet) ask(ctx context.Context, in *instance, issuers []string) (issuer.Server, *Link, error) {
	server := in.describe()
	if in.pod == nil {
		server.Problem = in.whyNoPod()
		return server, nil, nil
	}
	asking, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	link, release, err := f.connect(asking, in)
	if err != nil {
		server.Problem = err.Error()
		if problem := in.nodeProblem(); problem != "" {
			server.Problem = problem + ", and " + server.Problem
		}
		return server, nil, err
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
	return server, link, nil
}

// connect uses the kubeconfig's credentials if it has any that the server accepts, and else those of DirectAccount.
func (f *Fleet) connect(ctx context.Context, in *instance) (*Link, string, error) {
	f.mu.Lock()
	direct := f.direct != nil
	f.mu.Unlock()
	if direct || hasCredentials(f.config) {
		if link, release, err := f.connectAsIs(ctx, in); direct || !apierrors.IsUnauthorized(err) {
			return link, release, err
		}
	}
	if err := f.useDirectAccount(); err != nil {
		return nil, "", err
	}
	return f.connectAsIs(ctx, in)
}

func (f *Fleet) connectAsIs(ctx context.Context, in *instance) (*Link, string, error) {
	roots, err := f.trusted(ctx)
	if err != nil {
		return nil, "", err
	}
	r, err := f.route(in, roots)
	if err != nil {
		return nil, "", err
	}
	switch {
	case in.silent:
		return r.connect(ctx, silentTimeout)
	case in.node == nil:
		return r.connect(ctx, orphanTimeout)
	}
	return r.connect(ctx, connectTimeout)
}

func (f *Fleet) route(in *instance, roots []byte) (*route, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	key := fmt.Sprintf("%s %d %s %t", in.ip(), in.flags.port, in.pod.Name, f.direct != nil)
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
	c, err := f.census(ctx)
	if err != nil {
		return nil, err
	}
	instances := c.instances()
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
