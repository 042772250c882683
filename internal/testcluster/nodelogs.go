package testcluster

import (
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"regexp"

	"k8s.io/client-go/rest"
)

var nodeLogsPath = regexp.MustCompile(`^/api/v1/nodes/([^/]+)/proxy/logs/`)

// logFolder stands for /var/log on a node.
func (c *Cluster) logFolder(node string) string {
	return filepath.Join(c.dir, node+"-logs")
}

// WithNodeLogs returns a configuration through which nodes/proxy/logs works. An API server
// proxies to no loopback address. So once it has authorized such a request and refused it
// for that, Go's file server answers in its place, as it does in a kubelet.
func (c *Cluster) WithNodeLogs(config *rest.Config) *rest.Config {
	config = rest.CopyConfig(config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return nodeLogs{c, next} })
	return config
}

type nodeLogs struct {
	cluster *Cluster
	next    http.RoundTripper
}

func (n nodeLogs) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := n.next.RoundTrip(request)
	match := nodeLogsPath.FindStringSubmatch(request.URL.Path)
	if err != nil || match == nil || response.StatusCode != http.StatusBadRequest {
		return response, err
	}
	answer := httptest.NewRecorder()
	http.StripPrefix(match[0], http.FileServer(http.Dir(n.cluster.logFolder(match[1])))).ServeHTTP(answer, request)
	return answer.Result(), response.Body.Close()
}
