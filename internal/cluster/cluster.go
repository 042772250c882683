// Package cluster reports what a running cluster shows: which issuers each API
// server signs with and accepts, who holds tokens, and whether the system pods
// authenticate. It changes nothing, but for short-lived probe pods and tokens.
//
// Methods that return only [issuer.Checks] turn their errors into checks with
// the result [issuer.Unknown]: what could not be looked at is never a pass.
package cluster

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	_ "k8s.io/client-go/plugin/pkg/client/auth/oidc" // the one auth-provider that kubectl still has
	"k8s.io/client-go/rest"

	"issuer-migrate/internal/evidence/audit"
	"issuer-migrate/internal/kube"
	"issuer-migrate/internal/kube/apiserver"
)

// Cluster is a connection to a cluster. It is safe for concurrent use.
type Cluster struct {
	config   *rest.Config
	http     *http.Client
	client   kubernetes.Interface
	fleet    *apiserver.Fleet
	progress func(string)
	// logs remembers what has been read of audit logs.
	logs audit.Reader
	// bearer sees the token that requests are sent with.
	bearer *bearer
	// announced is done once progress has been told that tokens are minted.
	announced sync.Once
}

// New returns a Cluster that is reached through config. It makes no request.
// If progress is not nil it is called with a short line for each slow step,
// possibly from several goroutines.
func New(config *rest.Config, progress func(string)) (*Cluster, error) {
	config = rest.CopyConfig(config)
	config.ContentType = runtime.ContentTypeProtobuf
	config.AcceptContentTypes = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON
	// Every loop here bounds its own parallelism, and the server's priority
	// and fairness does the rest.
	config.QPS, config.Burst = 200, 400
	config.Wrap(kube.RetryThrottled)
	sent := &bearer{}
	config.Wrap(sent.watch)
	config.WarningHandler = rest.NoWarnings{}
	if config.UserAgent == "" {
		config.UserAgent = "issuer-migrate"
	}
	httpClient, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, fmt.Errorf("the kubeconfig can't be used: %w", err)
	}
	client, err := kubernetes.NewForConfigAndClient(config, httpClient)
	if err != nil {
		return nil, fmt.Errorf("the kubeconfig can't be used: %w", err)
	}
	c := &Cluster{config: config, http: httpClient, client: client, progress: progress, bearer: sent}
	c.fleet = apiserver.New(config, client, c.Now)
	return c, nil
}

// Now returns the time by the cluster's clock. The clock shows whole seconds,
// and the result is rounded up: it is never earlier than the moment of the call.
func (c *Cluster) Now(ctx context.Context) (time.Time, error) {
	response, err := c.ping(ctx)
	if err != nil {
		return time.Time{}, err
	}
	// An error page may come from a proxy, which has a clock of its own.
	if response.StatusCode != http.StatusOK {
		return time.Time{}, kube.ResponseError("the cluster at "+c.config.Host, response.StatusCode)
	}
	date, err := http.ParseTime(response.Header.Get("Date"))
	if err != nil {
		return time.Time{}, fmt.Errorf("the cluster at %s sent no usable Date header, so its clock can't be read", c.config.Host)
	}
	return date.Add(time.Second).UTC(), nil
}

// ping makes the cheapest of requests, and returns the response with its body closed.
func (c *Cluster) ping(ctx context.Context) (*http.Response, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	url := c.client.CoreV1().RESTClient().Get().AbsPath("/version").URL()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url.String(), nil)
	if err != nil {
		return nil, err
	}
	response, err := c.http.Do(request)
	if err != nil {
		return nil, fmt.Errorf("the cluster can't be reached: %w", err)
	}
	return response, response.Body.Close()
}

// requestTimeout bounds a single small request.
const requestTimeout = 15 * time.Second

// say reports progress.
func (c *Cluster) say(format string, args ...any) {
	if c.progress != nil {
		c.progress(fmt.Sprintf(format, args...))
	}
}
