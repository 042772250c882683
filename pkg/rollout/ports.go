package rollout

import (
	"context"
	"time"

	"github.com/go-jose/go-jose/v4"

	"issuer-migrate/internal/kops"
	"issuer-migrate/internal/kube/refresh"
	"issuer-migrate/internal/sleep"
	"issuer-migrate/pkg/issuer"
	"issuer-migrate/pkg/oidc"
	"issuer-migrate/pkg/verify"
)

// ports are all that the engine touches of the world. The model test stands in for each.
type ports struct {
	kops interface {
		specStore
		instances
		kopsFacts
	}
	api      apiServers
	inspect  inspector
	evidence witness
	cloud    interface {
		publisher
		roleKeeper
	}
	records recordStore
	// lock takes the lock, or says who has it. The context ends if it is lost.
	lock  func(ctx context.Context) (held context.Context, release func(), refusal issuer.Checks, err error)
	evict func(context.Context, []issuer.PodRef, refresh.Options) ([]issuer.PodRef, issuer.Checks, error)
	stamp func(ctx context.Context, configBase issuer.Store) (string, error)
	clock clock
	// expiry is when the first of our credentials ends that can't be renewed.
	expiry limit
}

type specStore interface {
	Spec(ctx context.Context) (kops.Spec, error)
	Applied(ctx context.Context) (issuer.Cluster, error)
	Write(ctx context.Context, base kops.Spec, fields issuer.Fields) (kops.Spec, error)
	Preview(ctx context.Context, keepRoles bool, groups []issuer.Group, values []string) (kops.Pending, error)
	Update(ctx context.Context, keepRoles bool) error
}

type instances interface {
	Instances(ctx context.Context) (kops.Listing, error)
	RollGroup(ctx context.Context, group string) (bool, error)
	DeleteInstance(ctx context.Context, node string, surge bool) (bool, error)
	DeleteInstanceToRepair(ctx context.Context, node string) (bool, error)
}

type kopsFacts interface {
	Versions(ctx context.Context) (binary, cluster string, err error)
	Keypairs(ctx context.Context) ([]byte, error)
	CA(ctx context.Context) ([]byte, error)
}

type apiServers interface {
	Now(ctx context.Context) (time.Time, error)
	Servers(ctx context.Context) ([]issuer.Server, error)
	CrossCheck(ctx context.Context, servers []issuer.Server) issuer.Checks
	Keys(ctx context.Context, servers []issuer.Server) (jose.JSONWebKeySet, issuer.Checks)
	Token(ctx context.Context, namespace, account, audience string) (string, error)
	Counters(ctx context.Context, servers []issuer.Server) ([]issuer.Counters, error)
}

type inspector interface {
	Identify(ctx context.Context, caPEM []byte) issuer.Checks
	Health(ctx context.Context) issuer.Checks
	Permissions(ctx context.Context, needs verify.Needs) issuer.Checks
	Baseline(ctx context.Context, systemNamespaces []string) (issuer.Baseline, error)
	System(ctx context.Context, servers []issuer.Server, systemNamespaces []string, since *issuer.Baseline) issuer.Checks
}

type witness interface {
	Holders(ctx context.Context, search verify.Search) (verify.Evidence, error)
	Sandboxes(ctx context.Context, probes verify.Probes) issuer.Checks
	RemoveProbes(ctx context.Context, probes verify.Probes) error
	AWSUsers(ctx context.Context) ([]issuer.PodRef, error)
}

type publisher interface {
	BucketRegion(ctx context.Context, bucket string) (string, error)
	Preflight(ctx context.Context, site oidc.Site) issuer.Checks
	Publish(ctx context.Context, site oidc.Site, dryRun bool) ([]string, issuer.Checks, error)
	Prove(ctx context.Context, site oidc.Site, token string) issuer.Checks
	Served(ctx context.Context, issuerURL string, keys jose.JSONWebKeySet) issuer.Checks
	ImportBlock(ctx context.Context, site oidc.Site) (string, error)
}

type roleKeeper interface {
	Roles(ctx context.Context, from, to string, edit bool) (oidc.Roles, error)
	AssumeRole(ctx context.Context, roleARN, token string) issuer.Checks
	TrustPolicy(ctx context.Context, issuerURL, namespace, account string) (string, error)
}

type recordStore interface {
	// load returns nil if there is no record.
	load(ctx context.Context) ([]byte, error)
	save(ctx context.Context, data []byte) error
	// event tells the cluster's other users what is going on, as far as it can.
	event(ctx context.Context, warning bool, reason, message string)
}

type clock interface {
	now() time.Time
	sleep(ctx context.Context, d time.Duration) error
}

type wallClock struct{}

func (wallClock) now() time.Time { return time.Now() }

func (wallClock) sleep(ctx context.Context, d time.Duration) error {
	return sleep.For(ctx, d)
}
