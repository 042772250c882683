package rollout

import (
	"cmp"
	"context"

	"github.com/aws/aws-sdk-go-v2/aws"
	"k8s.io/client-go/kubernetes"

	"issuer-migrate/internal/evidence/inventory"
	"issuer-migrate/internal/kops"
	"issuer-migrate/internal/kube/refresh"
	"issuer-migrate/internal/text/workloadpatch"
	"issuer-migrate/pkg/issuer"
	"issuer-migrate/pkg/oidc"
)

// objects gives a client to the functions that work on the cluster's objects.
type objects struct{ client kubernetes.Interface }

func (o objects) Evict(ctx context.Context, pods []issuer.PodRef, options refresh.Options) (refresh.Result, error) {
	return refresh.Evict(ctx, o.client, pods, options)
}

func (o objects) Preview(ctx context.Context, pods []issuer.PodRef, options refresh.Options) (refresh.Result, error) {
	options.DryRun = true
	return o.Evict(ctx, pods, options)
}

func (o objects) CheckDrain(ctx context.Context, nodes, excluded []string) (issuer.Checks, error) {
	return refresh.CheckDrain(ctx, o.client, nodes, excluded)
}

func (o objects) Workloads(ctx context.Context, namespace, account string) ([]workloadpatch.Workload, error) {
	return workloadpatch.Find(ctx, o.client, namespace, account)
}

func (o objects) RoleUses(ctx context.Context) ([]inventory.RoleUse, error) {
	return inventory.RoleUses(ctx, o.client)
}

func (o objects) InstanceIDs(ctx context.Context, nodes []string) ([]string, error) {
	return inventory.Instances(ctx, o.client, nodes)
}

// stateStore is kops, and a look at its bucket.
type stateStore struct {
	*kops.CLI
	aws     aws.Config
	buckets *oidc.Buckets
}

func (s stateStore) StateVersion(ctx context.Context, configBase issuer.Store) (string, error) {
	return kops.StateVersion(ctx, s.aws, s.located(ctx, configBase))
}

func (s stateStore) KeysVersion(ctx context.Context, configBase issuer.Store, groups []issuer.Group) (string, error) {
	return kops.KeysVersion(ctx, s.aws, s.located(ctx, configBase), groups)
}

func (s stateStore) located(ctx context.Context, configBase issuer.Store) issuer.Store {
	// A store outside AWS has no region to find; any will do to sign with.
	region, _ := s.buckets.BucketRegion(ctx, configBase.Bucket)
	configBase.Region = cmp.Or(region, s.aws.Region, "us-east-1")
	return configBase
}

// discoveryStore is the parts of AWS that hold and serve the documents.
type discoveryStore struct {
	*oidc.Buckets
	*oidc.CloudFront
	*oidc.Publisher
}
