// Package rollout is the engine of a migration: it observes, decides, gates and acts.
//
// Read loop.go for the whole sequence, and gate.go for what each transition
// requires. A Snapshot is one look at the cluster, Decide picks the next
// Transition from it, and phase.go keeps what an interrupted run was doing.
// Every command goes through the same Decide and the same table.
//
// The stage is observed, never remembered, so any call can be interrupted and
// made again, from any machine. Nothing changes unless Config.Yes is set, apart
// from the short-lived pods and tokens that serve as probes. A call returns an
// error only if it could not work; otherwise its Report has the Outcome.
package rollout

import (
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"k8s.io/client-go/rest"

	"issuer-migrate/internal/cluster"
	"issuer-migrate/internal/evidence/inventory"
	"issuer-migrate/internal/text/history"
	"issuer-migrate/pkg/issuer"
	"issuer-migrate/pkg/oidc"
)

// Engine works on one cluster. It takes one call at a time.
type Engine struct {
	Config   Config
	Readers  Readers
	Writers  Writers
	Progress *Progress
	// table is that of the move, if it is nil.
	table []row
}

// Config says which cluster to work on, and how.
type Config struct {
	Kube *rest.Config
	AWS  aws.Config
	Kops Kops
	// ClusterOnly leaves kOps' state and AWS alone. It can't be used to change the spec.
	ClusterOnly bool
	Target      issuer.Target
	// Run is who goes into the history.
	Run history.Run

	// Yes allows changes.
	Yes bool
	// Owner must be OwnerKops the first time the spec is to be changed: the user's word
	// that no Terraform or Git pipeline will rewrite it. A rotation takes the other two as well.
	Owner   string
	Waivers []issuer.Waiver
	// CreateBucket, AllowPublicPolicy and AllowRoleEdits each allow one kind of change in AWS.
	CreateBucket, AllowPublicPolicy, AllowRoleEdits bool
	// CDN is set if a distribution may be made.
	CDN *oidc.CDN
	// Role is one to assume with a token of NEW, besides those that pods use. It may be empty.
	Role inventory.RoleUse
	// Terraform is true if Step.RollOut is to import the provider. A block that stayed in Git would then break the way back.
	Terraform bool
	// Exclude names what is never evicted, besides what the record names: NAMESPACE/NAME of a
	// workload or a pod, NAMESPACE/*, or ExcludeNone. The drop still waits for their tokens.
	Exclude []string

	// LeadTime is how long a key is served before it signs, unless caches ask for more.
	LeadTime time.Duration
	// Compromised is true if every key that the cluster has may have leaked.
	Compromised bool

	// Search says where to look for tokens. The engine fills in which.
	Search cluster.Search
	// Wait is how long to stay for evidence or the lock.
	Wait time.Duration
	// Timeout bounds the replacement of one server or pod.
	Timeout time.Duration
	// Settle is how long an instance may go on signing after the cluster has lost sight of it.
	Settle time.Duration
	// Soak is how long the canary watches after the last server has lost an issuer.
	Soak time.Duration
	// Deadline keeps a replacement from starting that would not end before it.
	Deadline Limit

	// Say gets a line for each step of long work. It may be nil.
	Say func(string)
}

// Kops says how the user's kops binary is run.
type Kops struct {
	// Path is the binary, Name the cluster, and State its state store; kops' own settings apply without that.
	Path, Name, State string
	// Kubeconfig is passed to kops as KUBECONFIG.
	Kubeconfig string
	// RollArgs and UpdateArgs are further --flag=value words for `kops rolling-update` and `kops update`.
	RollArgs, UpdateArgs []string
	// StateACL, S3Endpoint and S3Region are what kops reads from the environment. New fills them in.
	StateACL, S3Endpoint, S3Region string
}

// The values of Config.Owner. Only under OwnerKops is the spec written, and under OwnerTerraform `kops update` isn't run either.
const (
	OwnerKops      = "kops"
	OwnerGit       = "git"
	OwnerTerraform = "terraform"
)

// ExcludeNone in Config.Exclude forgets the exclusions that are on record.
const ExcludeNone = "none"

// The defaults for the durations of Config.
const (
	DefaultTimeout = 30 * time.Minute
	DefaultSettle  = 2 * time.Minute
	DefaultSoak    = 10 * time.Minute
	// DefaultLeadTime is how long Kubernetes tells clients to cache its keys. AWS doesn't say how long STS does.
	DefaultLeadTime = time.Hour
)

// Limit is a time by which work must have ended. The zero value is no limit.
type Limit struct {
	At time.Time
	// What starts a sentence that ends in the time.
	What string
}

// earlier returns the limit that comes first.
func (l Limit) earlier(other Limit) Limit {
	if l.At.IsZero() || !other.At.IsZero() && other.At.Before(l.At) {
		return other
	}
	return l
}
