package rollout

import (
	"context"
	"time"

	"github.com/go-jose/go-jose/v4"

	"issuer-migrate/internal/cluster"
	"issuer-migrate/internal/evidence/inventory"
	"issuer-migrate/internal/evidence/rejection"
	"issuer-migrate/internal/kops"
	"issuer-migrate/internal/kube/refresh"
	"issuer-migrate/internal/text/workloadpatch"
	"issuer-migrate/pkg/issuer"
	"issuer-migrate/pkg/oidc"
)

// Readers look at the world and leave nothing behind: the most that they make
// is a short-lived pod or token. A requirement gets these and no Writers.
type Readers struct {
	Kops interface {
		Spec(ctx context.Context) (kops.Spec, error)
		Applied(ctx context.Context) (issuer.Cluster, error)
		Pending(ctx context.Context, c issuer.Cluster, keepRoles bool) (kops.Pending, error)
		Instances(ctx context.Context) (kops.Listing, error)
		Versions(ctx context.Context) (binary, cluster string, err error)
		CA(ctx context.Context) ([]byte, error)
	}
	// Boot is what new instances would boot with.
	Boot interface {
		Keys(ctx context.Context, c issuer.Cluster) (kops.Keys, error)
		// Keypairs is a quick look at the keyset, which has no kids.
		Keypairs(ctx context.Context) ([]issuer.Key, error)
		BootDigest(ctx context.Context, spec kops.Spec) (string, error)
		// StateVersion changes whenever kOps' state is written.
		StateVersion(ctx context.Context, configBase issuer.Store) (string, error)
		// These are the last two for a rotation, whose own changes are those of the keys.
		BootDigestBesidesKeys(ctx context.Context, spec kops.Spec) (string, error)
		KeysVersion(ctx context.Context, configBase issuer.Store, groups []issuer.Group) (string, error)
	}

	API interface {
		Now(ctx context.Context) (time.Time, error)
		Servers(ctx context.Context) ([]issuer.Server, error)
		// ServerKeys fills in the servers' Keys.
		ServerKeys(ctx context.Context, servers []issuer.Server) []issuer.Server
		CrossCheck(ctx context.Context, servers []issuer.Server) issuer.Checks
		Keys(ctx context.Context, servers []issuer.Server) (jose.JSONWebKeySet, issuer.Checks)
		Token(ctx context.Context, namespace, account, audience string) (string, error)
		TokenFrom(ctx context.Context, server issuer.Server, namespace, account, audience string, life time.Duration) (string, error)
		Counters(ctx context.Context, servers []issuer.Server) ([]issuer.Counters, error)
	}
	// ServerLogs has what the servers of a reading have logged about their authentication errors, where that can be read.
	ServerLogs interface {
		Read(ctx context.Context, reading []issuer.Counters) rejection.ServerLogs
	}
	Cluster interface {
		Identify(ctx context.Context, caPEM []byte) issuer.Checks
		Health(ctx context.Context) issuer.Checks
		Permissions(ctx context.Context, needs cluster.Needs) issuer.Checks
		Baseline(ctx context.Context, systemNamespaces []string) (issuer.Baseline, error)
		System(ctx context.Context, servers []issuer.Server, systemNamespaces []string, since *issuer.Baseline) issuer.Checks
	}
	Tokens interface {
		Holders(ctx context.Context, search cluster.Search) (cluster.Evidence, error)
		Verifiers(ctx context.Context, search cluster.Search, earlier map[string]string) (issuer.Checks, map[string]string)
		OwnToken(ctx context.Context, search cluster.Search) issuer.Checks
		Sandboxes(ctx context.Context, probes cluster.Probes) issuer.Checks
		AWSUsers(ctx context.Context) ([]issuer.PodRef, error)
	}
	Objects interface {
		// Preview says which pods could be evicted, and what keeps the others.
		Preview(ctx context.Context, pods []issuer.PodRef, o refresh.Options) (refresh.Result, error)
		// CheckDrain finds the workloads on these nodes that need consent before the nodes are replaced.
		CheckDrain(ctx context.Context, nodes, excluded []string) (issuer.Checks, error)
		// Workloads lists the controllers whose pods use an account.
		Workloads(ctx context.Context, namespace, account string) ([]workloadpatch.Workload, error)
		RoleUses(ctx context.Context) ([]inventory.RoleUse, error)
		// InstanceIDs returns the cloud's names for nodes.
		InstanceIDs(ctx context.Context, nodes []string) ([]string, error)
	}

	Store interface {
		BucketRegion(ctx context.Context, bucket string) (string, error)
		CDNURL(ctx context.Context, store issuer.Store) (string, error)
		// Preflight returns what publishing would change, and what stands in its way.
		Preflight(ctx context.Context, site oidc.Site) ([]string, issuer.Checks)
	}
	Proof interface {
		Prove(ctx context.Context, site oidc.Site, token string) issuer.Checks
		Served(ctx context.Context, issuerURL string, keys jose.JSONWebKeySet) issuer.Checks
		AssumeRole(ctx context.Context, roleARN, token string) issuer.Checks
		PublishedKeys(ctx context.Context, issuerURL string) (oidc.Published, error)
		RefusedBySTS(ctx context.Context, roleARN, token string) (bool, error)
	}
	Documents interface {
		Compare(ctx context.Context, expected oidc.Expected) issuer.Checks
	}
	IAM interface {
		CheckAccount(ctx context.Context, cluster, region string, instances []string) issuer.Checks
		// Roles says which roles trust one issuer and not the other.
		Roles(ctx context.Context, from, to string) oidc.Roles
		// StillTrusted adds to seen the roles that trust from, and finds those in it that no longer do.
		StillTrusted(ctx context.Context, from, to string, seen map[string][]string) (map[string][]string, issuer.Checks)
		ImportBlock(ctx context.Context, site oidc.Site) (string, error)
		ProviderARN(ctx context.Context, issuerURL string) (string, error)
		TrustPolicy(ctx context.Context, issuerURL, namespace, account string) (string, error)
	}

	Addons AddonReaders

	Clock Clock
}

// Writers change the world. Only actions get them.
type Writers struct {
	Kops interface {
		Write(ctx context.Context, base kops.Spec, fields issuer.Fields) (kops.Spec, error)
		Update(ctx context.Context, keepRoles bool) error
		RollGroup(ctx context.Context, group string) (bool, error)
		DeleteInstance(ctx context.Context, node string, surge bool) (bool, error)
		DeleteInstanceToRepair(ctx context.Context, node string) (bool, error)
	}
	Keyset interface {
		// CreateKey makes another key each time.
		CreateKey(ctx context.Context) error
		TrustKey(ctx context.Context, id string) error
		PromoteKey(ctx context.Context, id string) error
		DistrustKey(ctx context.Context, id string) error
	}
	Publisher interface {
		Publish(ctx context.Context, site oidc.Site, dryRun bool) ([]string, issuer.Checks, error)
		CreateCDN(ctx context.Context, site oidc.Site) ([]string, issuer.Checks, error)
		Retire(ctx context.Context, r oidc.Retirement, dryRun bool) ([]string, issuer.Checks, error)
	}
	IAM interface {
		EditRoles(ctx context.Context, from, to string, leave func(role string) bool) oidc.Roles
	}
	Addons    AddonWriters
	Evictions interface {
		Evict(ctx context.Context, pods []issuer.PodRef, o refresh.Options) (refresh.Result, error)
	}
	Probes interface {
		RemoveProbes(ctx context.Context, probes cluster.Probes) error
	}
	Records interface {
		Load(ctx context.Context) ([]byte, error)
		Save(ctx context.Context, data []byte) error
		Delete(ctx context.Context) error
		Event(ctx context.Context, warning bool, reason, message string)
	}
	// Watch is what the watch keeps in its own namespace.
	Watch interface {
		Dates(ctx context.Context) (map[string]string, error)
		AddDates(ctx context.Context, dates map[string]string) error
		Event(ctx context.Context, warning bool, reason, message string) error
	}
	Lock interface {
		Acquire(ctx context.Context) (held context.Context, release func(), refusal issuer.Checks, err error)
		Held(ctx context.Context) (bool, error)
		Delete(ctx context.Context) error
	}
}

// Clock tells the time on this machine, and waits.
type Clock interface {
	Now() time.Time
	Sleep(ctx context.Context, d time.Duration) error
}
