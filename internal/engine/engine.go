// Package engine runs a migration: it observes, decides, gates and acts.
//
// Read loop.go for the whole sequence, and gate.go for what each transition
// requires. A Snapshot is one look at the cluster, Decide picks the next
// Transition from it, and phase.go keeps what an interrupted run was doing.
// Every command goes through the same Decide and the same table.
package engine

import (
	"time"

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
}

// Config is rollout.Config, with its defaults and the environment filled in.
type Config struct {
	// Name is the cluster's name, State its state store, and Region AWS' default region.
	Name, State, Region string
	// StateACL is the ACL that kOps is told to write with.
	StateACL string
	// S3Endpoint and S3Region are where kOps is told to find S3.
	S3Endpoint, S3Region string
	ClusterOnly          bool
	Target               issuer.Target
	// Run is who goes into the history.
	Run history.Run

	Yes                                             bool
	Owner                                           string
	Waivers                                         []issuer.Waiver
	CreateBucket, AllowPublicPolicy, AllowRoleEdits bool
	// CDN is set if a distribution may be made.
	CDN *oidc.CDN
	// Role is one to assume with a token of NEW, besides those that pods use. It may be empty.
	Role inventory.RoleUse

	// Search says where to look for tokens. The engine fills in which.
	Search                      cluster.Search
	Wait, Timeout, Settle, Soak time.Duration
	Deadline                    Limit
}

// Limit is a time by which work must have ended. The zero value is no limit.
type Limit struct {
	At time.Time
	// What starts a sentence that ends in the time.
	What string
}

// Earlier returns the limit that comes first.
func (l Limit) Earlier(other Limit) Limit {
	if l.At.IsZero() || !other.At.IsZero() && other.At.Before(l.At) {
		return other
	}
	return l
}

// Report is the outcome of a call. rollout.Report describes the fields.
type Report struct {
	Migration     issuer.Migration
	Stage, Toward issuer.Stage
	Checks        issuer.Checks
	Changes       []string
	Holders       []issuer.Holder
	Snippets      []Snippet
}

// Snippet is a text for the user to paste.
type Snippet struct {
	Title, Language, Text string
}
