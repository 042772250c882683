// Command calico stands in for calico-node and, when the container runtime calls it, for calico's CNI plugin.
//
// Like the real one, the node program exits if its token is rejected at start, and writes a 24-hour token of
// another account to the host, which the plugin uses for every new pod. While the file /etc/lab/calico-stall
// exists on the host, it leaves that token as it is and stays Ready.
package main

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"time"

	"issuer-migrate/test/lab/workload"
)

const (
	host           = "/host"
	kubeconfigFile = "/etc/cni/net.d/calico-kubeconfig"
	networkFile    = "/etc/cni/net.d/10-calico.conflist"
	stallFile      = "/etc/lab/calico-stall"
	podCIDRFile    = "/etc/lab/pod-cidr"

	renewal = 6 * time.Hour
)

const kubeconfigFormat = `# Kubeconfig file for Calico CNI plugin. Installed by calico/node.
apiVersion: v1
kind: Config
clusters:
- name: local
  cluster:
    server: %s
    certificate-authority-data: "%s"
users:
- name: calico
  user:
    token: %s
contexts:
- name: calico-context
  context:
    cluster: local
    user: calico
current-context: calico-context
`

// The real ptp plugin makes the pod's network; ours, chained after it, only has to authenticate.
const networkFormat = `{
  "name": "k8s-pod-network",
  "cniVersion": "0.3.1",
  "plugins": [
    {"type": "ptp", "ipam": {"type": "host-local", "subnet": "%s", "routes": [{"dst": "0.0.0.0/0"}]}},
    {"type": "calico", "kubernetes": {"kubeconfig": "` + kubeconfigFile + `"}}
  ]
}
`

var errUnauthorized = errors.New("connection is unauthorized: Unauthorized")

func main() {
	if command := os.Getenv("CNI_COMMAND"); command != "" {
		os.Exit(plugin(command))
	}
	if err := node(); err != nil {
		log.Fatal(err)
	}
}

func node() error {
	api, err := workload.InCluster("calico-node")
	if err != nil {
		return err
	}
	var started bool
	var renewed time.Time
	return workload.Every(time.Second, func() error {
		token, err := workload.ReadToken(workload.TokenFile)
		if err != nil {
			return err
		}
		outcome := api.Ping(token)
		if !started {
			outcome = startUp(api, token)
		}
		if outcome == workload.Rejected && !started {
			return fmt.Errorf("checking the datastore: %w", errUnauthorized)
		}
		if outcome != workload.Accepted {
			return nil
		}
		if _, err := os.Stat(host + stallFile); err != nil && time.Since(renewed) > renewal {
			done, err := install(api, token)
			if !done {
				return err
			}
			renewed = time.Now()
		}
		if !started {
			started = true
			return serveReadiness()
		}
		return nil
	})
}

// startUp makes many requests, as the real program does, so that it meets every API server.
func startUp(api *workload.API, token string) workload.Outcome {
	outcome := workload.Failed
	for range 20 {
		if outcome = api.Ping(token); outcome == workload.Rejected {
			break
		}
	}
	return outcome
}

// install writes the plugin's token and configuration to the host, unless the API gave no token this time.
func install(api *workload.API, own string) (done bool, err error) {
	_, answer := api.Do(http.MethodPost, "/api/v1/namespaces/kube-system/serviceaccounts/calico-cni-plugin/token", own,
		[]byte(`{"spec": {"expirationSeconds": 86400}}`))
	if answer == nil {
		return false, nil
	}
	var request struct{ Status struct{ Token string } }
	if err := json.Unmarshal(answer, &request); err != nil {
		return false, err
	}
	podCIDR, err := os.ReadFile(host + podCIDRFile)
	if err != nil {
		return false, err
	}
	err = errors.Join(
		replace(host+kubeconfigFile, 0o600, kubeconfigFormat, api.Server, base64.StdEncoding.EncodeToString(api.CA), request.Status.Token),
		replace(host+networkFile, 0o644, networkFormat, podCIDR))
	return err == nil, err
}

func replace(path string, mode os.FileMode, format string, args ...any) error {
	if err := os.WriteFile(path+".tmp", fmt.Appendf(nil, format, args...), mode); err != nil {
		return err
	}
	return os.Rename(path+".tmp", path)
}

func serveReadiness() error {
	listener, err := net.Listen("tcp", ":9099")
	if err != nil {
		return err
	}
	server := http.Server{Handler: http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}), ReadHeaderTimeout: time.Minute}
	go func() { log.Fatal(server.Serve(listener)) }()
	return nil
}
