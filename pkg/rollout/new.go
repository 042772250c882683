package rollout

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"issuer-migrate/internal/cluster"
	"issuer-migrate/internal/evidence/rejection"
	"issuer-migrate/internal/kops"
	"issuer-migrate/internal/kube"
	"issuer-migrate/internal/kube/addon"
	"issuer-migrate/internal/sleep"
	"issuer-migrate/internal/state"
	"issuer-migrate/pkg/oidc"
)

// New returns an Engine with the real world behind its ports. It reads the environment, and makes no request.
func New(config Config) (*Engine, error) {
	if config.Kube == nil {
		return nil, errors.New("no Kubernetes client configuration")
	}
	k := &config.Kops
	k.StateACL, k.S3Endpoint, k.S3Region = strings.TrimSpace(os.Getenv("KOPS_STATE_S3_ACL")), os.Getenv("S3_ENDPOINT"), os.Getenv("S3_REGION")
	config.Timeout, config.Settle, config.Soak = cmp.Or(config.Timeout, DefaultTimeout), cmp.Or(config.Settle, DefaultSettle), cmp.Or(config.Soak, DefaultSoak)
	config.LeadTime = cmp.Or(config.LeadTime, DefaultLeadTime)
	config.Deadline = config.Deadline.earlier(credentialsExpiry(config.Kube))
	if err := cmp.Or(kops.CheckRollArgs(k.RollArgs), kops.CheckUpdateArgs(k.UpdateArgs)); err != nil {
		return nil, err
	}
	progress := &Progress{Out: config.Say}
	live, err := cluster.New(config.Kube, progress.Say)
	if err != nil {
		return nil, err
	}
	connection := rest.CopyConfig(config.Kube)
	connection.QPS, connection.Burst, connection.Timeout = 50, 100, 30*time.Second
	connection.Wrap(kube.RetryThrottled)
	client, err := kubernetes.NewForConfig(connection)
	if err != nil {
		return nil, fmt.Errorf("setting up the Kubernetes client: %w", err)
	}
	cloud := oidc.New(config.AWS, oidc.Options{KopsRole: os.Getenv("KOPS_AWS_ROLE_ARN"), Progress: progress.Say})
	cli := &kops.CLI{
		Path: cmp.Or(k.Path, "kops"), Name: k.Name, State: k.State, Kubeconfig: k.Kubeconfig,
		RollArgs: k.RollArgs, UpdateArgs: k.UpdateArgs, Client: client, Progress: progress.Say,
	}
	addons := addonPorts{cli, cloud.IAM, live, addon.Client{Kube: client}}
	return &Engine{
		Config: config, Progress: progress,
		Readers: Readers{
			Kops: cli, Boot: stateStore{cli, config.AWS, cloud.Buckets},
			API: live, ServerLogs: &rejection.ServerLogReader{Client: client}, Cluster: live, Tokens: live, Objects: objects{client},
			Store: discoveryStore{cloud.Buckets, cloud.CloudFront, cloud.Publisher}, Proof: cloud.Prover, IAM: cloud.IAM,
			Addons: addons, Documents: cloud.Prover, Clock: sleep.Clock{},
		},
		Writers: Writers{
			Kops: cli, Keyset: cli, Publisher: cloud.Publisher, IAM: cloud.IAM, Evictions: objects{client}, Probes: live,
			Addons: addons, Records: &state.ConfigMap{Client: client}, Lock: state.NewLock(client, live.Now, progress.Say), Watch: state.Watch{Client: client},
		},
	}, nil
}
