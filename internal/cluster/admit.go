package cluster

import (
	"context"
	"time"

	"issuer-migrate/internal/evidence/inventory"
	"issuer-migrate/internal/kube/addon"
	"issuer-migrate/pkg/issuer"
)

// admitTimeout outlasts the 30 seconds that a server waits for a webhook at most.
const admitTimeout = 40 * time.Second

// Admit asks one server, in a dry run, for a new pod of an account, and returns the role that the pod would get, if any.
func (c *Cluster) Admit(ctx context.Context, server issuer.Server, namespace, account string) (inventory.RoleUse, error) {
	ctx, cancel := context.WithTimeout(ctx, admitTimeout)
	defer cancel()
	link, err := c.fleet.Connect(ctx, server)
	if err != nil {
		return inventory.RoleUse{}, err
	}
	pod, err := addon.Admit(ctx, link.Client, namespace, account)
	if err != nil {
		return inventory.RoleUse{}, err
	}
	return inventory.RoleOf(pod), nil
}
