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
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"k8s.io/client-go/rest"

	"issuer-migrate/internal/cluster"
	"issuer-migrate/pkg/issuer"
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

	// Caller goes into the history of what a call changes.
	Caller Caller

	// Yes allows changes.
	Yes bool
	// Owner must be "kops" the first time the spec is to be changed: the user's
	// word that no Terraform or Git pipeline will rewrite it.
	Owner   string
	Waivers []issuer.Waiver
	// CreateBucket, AllowPublicPolicy and AllowRoleEdits each allow one kind of change in AWS.
	CreateBucket, AllowPublicPolicy, AllowRoleEdits bool
	// CreateCDN allows making a CloudFront distribution in front of the store, whose URL is then NEW. With
	// CDNCertificate, the ARN of an ACM certificate, it serves the domain of Target.To instead.
	CreateCDN      bool
	CDNCertificate string
	// RoleARN is assumed as ServiceAccount, which is NAMESPACE/NAME, as soon as a server signs with NEW.
	RoleARN, ServiceAccount string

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
	// Soak is how long the canary watches after the last server has lost an issuer.
	Soak time.Duration

	// Progress gets a line for each step of long work. It may be nil.
	Progress func(string)
}

// Caller is who makes a call: a person or a pipeline, the program's version, and its command.
type Caller struct {
	By, Version, Command string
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
	// AuditLogs are files, folders or pipes with shipped logs. Those on the API servers are read anyway.
	AuditLogs []string
	// Window is how long the stale-token counter must stay flat. Zero covers the longest watch that the API servers allow.
	Window time.Duration
	Probes cluster.Probes
}

// The defaults for the durations of Config.
const (
	DefaultTimeout = 30 * time.Minute
	DefaultSettle  = 2 * time.Minute
	DefaultSoak    = 10 * time.Minute
)
