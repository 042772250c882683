package refresh

import (
	"context"

	"k8s.io/client-go/kubernetes"

	"issuer-migrate/pkg/issuer"
)

// Run is [Evict] without the estimate.
func Run(ctx context.Context, client kubernetes.Interface, pods []issuer.PodRef, o Options) ([]issuer.PodRef, issuer.Checks, error) {
	result, err := Evict(ctx, client, pods, o)
	return result.Pods, result.Checks, err
}
