package cluster

import (
	"context"

	"issuer-migrate/internal/check"
	"issuer-migrate/pkg/issuer"
)

// Verifiers names what verifies the cluster's tokens without asking an API server.
func (c *Cluster) Verifiers(_ context.Context, _ Search) issuer.Checks {
	return issuer.Checks{issuer.Found(check.VerifiersOutside, issuer.Unknown, "verifiers outside the cluster were not looked for")}
}
