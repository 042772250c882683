// Package rollout runs migrations against a live cluster: it drives kops, keeps
// the record and the lock, replaces pods, and rolls back.
//
// The stage is observed, never remembered, so any call can be interrupted and
// made again, from any machine. Nothing changes unless Config.Yes is set, apart
// from the short-lived pods and tokens that serve as probes.
//
// A method returns an error only if it could not work. Whatever stands in the
// way of a migration comes back as checks in the Report.
package rollout

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"issuer-migrate/internal/kops"
	"issuer-migrate/internal/kube/refresh"
	"issuer-migrate/pkg/issuer"
	"issuer-migrate/pkg/oidc"
	"issuer-migrate/pkg/verify"
)

// Config says which cluster to work on, and how. Durations left zero get the
// defaults of the command line.
type Config struct {
	Kube *rest.Config
	AWS  aws.Config
	Kops Kops
	// ClusterOnly leaves kOps' state and AWS alone. It can't be used to change the spec.
	ClusterOnly bool
	Target      issuer.Target

	// Yes allows changes.
	Yes bool
	// Owner must be "kops" the first time the spec is to be changed: the user's
	// word that no Terraform or Git pipeline will rewrite it.
	Owner   string
	Waivers []issuer.Waiver
	// CreateBucket, AllowPublicPolicy and AllowRoleEdits each allow one kind of change in AWS.
	CreateBucket, AllowPublicPolicy, AllowRoleEdits bool

	Evidence Evidence
	// Exclude names what is never evicted, each as NAMESPACE/NAME of a workload
	// or a pod, or as NAMESPACE/*. The drop still waits for their tokens.
	Exclude []string
	// Wait is how long to stay for evidence or the lock.
	Wait time.Duration
	// Deadline, if set, keeps a replacement from starting that would not end before it.
	Deadline time.Time
	// Timeout bounds the replacement of one server or pod.
	Timeout time.Duration
	// Settle is how long an instance may go on signing after the cluster has lost sight of it.
	Settle time.Duration
	// Soak is how long the canary watches after the last server has dropped OLD.
	Soak time.Duration

	// Progress gets a line for each step of long work. It may be nil.
	Progress func(string)
}

// Kops says how to run the user's kops binary.
type Kops struct {
	// Path defaults to "kops" on PATH.
	Path string
	// Name is the cluster's name.
	Name string
	// State is the state store; kops' own settings apply without it.
	State string
	// Kubeconfig is passed to kops as KUBECONFIG.
	Kubeconfig string
	// RollArgs are further --flag=value words for `kops rolling-update cluster`.
	RollArgs []string
	// UpdateArgs are further --flag=value words for `kops update cluster` and its
	// preview. Their --lifecycle-overrides are merged with the migration's own.
	UpdateArgs []string
}

// Evidence says where to look for tokens of the outgoing issuer. The zero value
// looks everywhere that needs no further input.
type Evidence struct {
	SkipNodeProbe, SkipSecrets bool
	// Strict demands proof for every pod, not only for system pods.
	Strict           bool
	SystemNamespaces []string
	AuditLogs        []string
	// Window is how long the stale-token counter must stay flat.
	Window time.Duration
	Probes verify.Probes
}

// The defaults for the durations of Config.
const (
	DefaultTimeout = 30 * time.Minute
	DefaultSettle  = 2 * time.Minute
	DefaultSoak    = 10 * time.Minute
)

// Report is the outcome of a call.
type Report struct {
	// Migration is the migration as far as it is known. To is empty if there is no target yet.
	Migration issuer.Migration
	// Stage is where the API servers stand at the end.
	Stage  issuer.Stage
	Checks issuer.Checks
	// Changes are what was changed or, without Yes, what would be.
	Changes []string
	// Holders are filled in by Tokens.
	Holders []issuer.Holder
	// Snippets are texts for the user to paste.
	Snippets []Snippet
}

// Snippet is a policy, a piece of Terraform or the like.
type Snippet struct {
	Title, Language, Text string
}

// Migrator works on one cluster. It takes one call at a time.
type Migrator struct {
	config   Config
	progress *progress
	ports
}

// New returns a Migrator. It makes no request.
func New(config Config) (*Migrator, error) {
	if config.Kube == nil {
		return nil, errors.New("no Kubernetes client configuration")
	}
	if err := cmp.Or(kops.CheckRollArgs(config.Kops.RollArgs), kops.CheckUpdateArgs(config.Kops.UpdateArgs)); err != nil {
		return nil, err
	}
	config = config.withDefaults()
	progress := &progress{out: config.Progress}
	cluster, err := verify.New(config.Kube, progress.say)
	if err != nil {
		return nil, err
	}
	kube := rest.CopyConfig(config.Kube)
	kube.QPS, kube.Burst, kube.Timeout = 50, 100, 30*time.Second
	client, err := kubernetes.NewForConfig(kube)
	if err != nil {
		return nil, fmt.Errorf("setting up the Kubernetes client: %w", err)
	}
	cloud := oidc.New(config.AWS, progress.say)
	return &Migrator{config: config, progress: progress, ports: ports{
		kops: &kops.CLI{
			Path: config.Kops.Path, Name: config.Kops.Name, State: config.Kops.State,
			Kubeconfig: config.Kops.Kubeconfig, RollArgs: config.Kops.RollArgs, UpdateArgs: config.Kops.UpdateArgs,
			Client: client, Progress: progress.say,
		},
		api: cluster, inspect: cluster, evidence: cluster, cloud: cloud,
		records: &configMap{client: client},
		lock:    newLease(client, cluster.Now, progress.say).acquire,
		evict: func(ctx context.Context, pods []issuer.PodRef, o refresh.Options) ([]issuer.PodRef, issuer.Checks, error) {
			return refresh.Run(ctx, client, pods, o)
		},
		stamp: func(ctx context.Context, configBase issuer.Store) (string, error) {
			// A store outside AWS has no region to find; any will do to sign with.
			region, _ := cloud.BucketRegion(ctx, configBase.Bucket)
			configBase.Region = cmp.Or(region, config.AWS.Region, "us-east-1")
			return kops.Stamp(ctx, config.AWS, configBase)
		},
		clock:  wallClock{},
		expiry: credentialsExpiry(config.Kube),
	}}, nil
}

func (c Config) withDefaults() Config {
	c.Kops.Path = cmp.Or(c.Kops.Path, "kops")
	c.Timeout = cmp.Or(c.Timeout, DefaultTimeout)
	c.Settle = cmp.Or(c.Settle, DefaultSettle)
	c.Soak = cmp.Or(c.Soak, DefaultSoak)
	c.Evidence.Window = cmp.Or(c.Evidence.Window, verify.DefaultWindow)
	return c
}
