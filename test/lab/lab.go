// Package lab runs a real kOps cluster on one Linux machine: real kops, API servers, kubelets and
// containerd, with AWS emulated. docs/lab.md describes it.
//
// A program calls Isolate to run itself again in namespaces of its own, and there calls Start.
package lab

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"issuer-migrate/test/lab/awsfront"
)

// What every lab has.
const (
	ClusterName = "lab.example.com"
	Region      = "us-east-1"
	// DefaultIssuer is what the cluster signs with at first, unless Options.IRSA is set.
	DefaultIssuer = "https://api.internal." + ClusterName

	// DiscoveryStore is an empty store that the product can publish to with no further flag.
	DiscoveryStore = "s3://" + discoveryBucket + "/" + ClusterName
	// DiscoveryIssuer is the issuer URL of DiscoveryStore.
	DiscoveryIssuer = "https://" + discoveryBucket + ".s3." + Region + ".amazonaws.com/" + ClusterName

	// LegacyStore is in a bucket with ACLs on, which plain kops can publish to.
	LegacyStore = "s3://" + legacyBucket + "/" + ClusterName
	// LegacyIssuer is the issuer URL of LegacyStore.
	LegacyIssuer = "https://" + legacyBucket + ".s3." + Region + ".amazonaws.com/" + ClusterName

	stateBucket     = "lab-state"
	discoveryBucket = "lab-discovery"
	legacyBucket    = "lab-legacy"
)

// Options shape a lab. The zero value gives three control-plane machines and two workers.
type Options struct {
	// SingleControlPlane gives one control-plane machine instead of three.
	SingleControlPlane bool
	// APIServerGroup adds an instance group of role APIServer, with one machine.
	APIServerGroup bool
	// Kubernetes is a release that `hack/tools.sh kubernetes-VERSION` has fetched. The default is the one on PATH.
	Kubernetes string
	// Kops is a release that `hack/tools.sh kops-VERSION` has built. The default is the one on PATH.
	Kops string
	// DNS gives the API names in Route 53, in place of kOps' default: no DNS, and a network load balancer.
	DNS bool
	// KopsPace leaves kops its default pauses and its own wait for each new machine.
	KopsPace bool
	// AuditLog makes every API server log all requests, and start a new file after each megabyte: see Lab.AuditLogs.
	AuditLog bool
	// IRSA starts the cluster with LegacyIssuer as its issuer, published by kOps to LegacyStore.
	IRSA bool
	// STSCache is how long STS keeps an issuer's keys. A token of an unknown key doesn't make it look again.
	STSCache time.Duration
	// GroupLabel puts kops.k8s.io/instancegroup in every group's nodeLabels. `kops create cluster` leaves it out from 1.25 to 1.35.
	GroupLabel bool
	// Production adds kOps' own add-ons, a company's workloads, compressed user data, and workers that come and go.
	Production bool
	// Addons adds those of kOps' add-ons that call AWS, whose stand-ins then do so: see AWSCallers. It also runs
	// cert-manager and the pod identity webhook once the spec has them, and routes Services.
	Addons bool
	// NoReadOnce leaves out the workload that reads its token only once.
	NoReadOnce bool
	// Spec is more YAML for the Cluster's spec, without indentation. It is merged into the lab's own.
	Spec string
}

// Lab is a running cluster. The process's environment is set up for it, so child processes reach it too.
type Lab struct {
	// Client and Config are the lab's own administrator. Config goes the way that users do, and Client to a server that is up.
	Client kubernetes.Interface
	Config *rest.Config
	// AWS is the configuration for SDK clients, and Front the S3, IAM and STS behind it.
	AWS   aws.Config
	Front *awsfront.Front

	options Options
	logs    string // outlives the lab
	work    string // a tmpfs
	log     *log.Logger
	tools   toolbox
	moto    aws.Config // straight to moto, so that injected faults don't hit the lab itself
	ca      *authority // the cluster's
	tally   tally
	churn   churn
	nlb     loadBalancer
	local   atomic.Pointer[machine] // see KeepCallsLocal

	// ctx ends with the lab, and so does all work in the background.
	ctx    context.Context
	cancel context.CancelFunc

	channelLock sync.Mutex // held while the add-ons are applied
	fleetLock   sync.Mutex // held while the machines are brought in line with EC2
	mu          sync.Mutex
	machines    []*machine
	problems    []error
}

// Start boots a lab and returns once kOps would validate it and the workloads are calling the API.
func Start(ctx context.Context, options Options) (*Lab, error) {
	logs, err := checkIsolation()
	if err != nil {
		return nil, err
	}
	l := &Lab{options: options, logs: logs, work: filepath.Join(logs, "work"), tally: tally{counts: Counts{}}}
	l.ctx, l.cancel = context.WithCancel(context.WithoutCancel(ctx))
	file, err := l.logFile("lab")
	if err != nil {
		return nil, err
	}
	l.log = log.New(file, "", log.Ltime|log.Lmicroseconds)
	klog.SetSlogLogger(slog.New(slog.NewTextHandler(file, nil))) // client-go's complaints about replaced servers
	if l.tools, err = findTools(options); err != nil {
		return nil, err
	}

	ctx, cancel := context.WithTimeout(ctx, 10*time.Minute)
	defer cancel()
	type step struct {
		name string
		run  func(context.Context) error
	}
	for _, s := range []step{
		{"setting up the namespaces", l.setUpHost},
		{"starting the services", together(l.startCloud, l.startEtcd, l.startRegistry, l.serveControl)},
		{"creating the cluster", l.createCluster},
		{"exporting the kubeconfig", l.exportKubeconfig},
		{"starting the balancer", l.startBalancer},
		{"booting the machines", l.syncFleet},
		{"waiting for the nodes", l.awaitNodes},
		{"installing the add-ons", l.installAddons},
		{"starting the workloads", l.startWorkloads},
		{"starting the autoscaler", l.startChurn},
	} {
		l.log.Print(s.name)
		if err := s.run(ctx); err != nil {
			return nil, errors.Join(fmt.Errorf("%s: %w", s.name, err), l.Close())
		}
	}
	l.log.Print("ready")
	return l, nil
}

// Close ends the lab's work, and returns what went wrong in the lab itself, such as a loss of etcd's quorum.
// The processes end with the namespaces.
func (l *Lab) Close() error {
	l.cancel()
	l.mu.Lock()
	defer l.mu.Unlock()
	return errors.Join(l.problems...)
}

// fail records a problem for Close.
func (l *Lab) fail(err error) {
	if err == nil || l.ctx.Err() != nil {
		return
	}
	l.log.Printf("FAILED: %v", err)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.problems = append(l.problems, err)
}

func (l *Lab) logFile(name string) (*os.File, error) {
	return os.OpenFile(filepath.Join(l.logs, name+".log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
}

func together(steps ...func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) error {
		group, ctx := errgroup.WithContext(ctx)
		for _, step := range steps {
			group.Go(func() error { return step(ctx) })
		}
		return group.Wait()
	}
}

const retryInterval = 200 * time.Millisecond

// Retry calls try until it succeeds. When the time is up it returns try's last error.
func Retry(ctx context.Context, limit time.Duration, try func(context.Context) error) error {
	return retryEvery(ctx, limit, retryInterval, try)
}

func retryEvery(ctx context.Context, limit, interval time.Duration, try func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	var last error
	for {
		err := try(ctx)
		if err == nil {
			return nil
		}
		if ctx.Err() == nil {
			last = err
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("gave up waiting: %w", cmp.Or(last, err))
		case <-time.After(interval):
		}
	}
}
