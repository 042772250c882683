package rollout

import (
	"context"

	"issuer-migrate/internal/cluster"
	"issuer-migrate/internal/evidence/inventory"
	"issuer-migrate/internal/kops"
	"issuer-migrate/internal/kube/addon"
	"issuer-migrate/pkg/issuer"
	"issuer-migrate/pkg/oidc"
)

// AddonReaders are the Readers for the add-ons' roles and the webhook.
type AddonReaders interface {
	PendingAddons(ctx context.Context, feature issuer.Feature, spec, applied issuer.Cluster) (kops.Pending, error)
	AddonPermissions(ctx context.Context, controlPlane string, roles map[string]string) (oidc.AddonPermissions, error)
	CheckKopsAudience(ctx context.Context, issuerURL string) issuer.Checks

	Workloads(ctx context.Context) ([]addon.Workload, error)
	// Others are the workloads that are not kOps' and may use the control plane's role.
	Others(ctx context.Context) ([]string, error)
	CertManager(ctx context.Context) (addon.CertManager, error)
	Webhook(ctx context.Context) (addon.Webhook, error)
	Accounts(ctx context.Context) (inventory.Accounts, error)
	// Admit returns the role that a server would give a new pod. It stores nothing.
	Admit(ctx context.Context, server issuer.Server, namespace, account string) (inventory.RoleUse, error)
}

// AddonWriters are the Writers for the same.
type AddonWriters interface {
	WriteAddons(ctx context.Context, base kops.Spec, fields issuer.AddonFields) (kops.Spec, error)
	// UpdateRoles is a `kops update` that changes IAM and publishes no manifest.
	UpdateRoles(ctx context.Context) error
	CreateHold(ctx context.Context, hold oidc.Hold) error
	DeleteHold(ctx context.Context, arn string) error
	DisableWebhook(ctx context.Context) error
	RemoveWebhook(ctx context.Context) error
}

// addonPorts is the real world behind both.
type addonPorts struct {
	*kops.CLI
	*oidc.IAM
	*cluster.Cluster
	addon.Client
}

func (a addonPorts) Accounts(ctx context.Context) (inventory.Accounts, error) {
	return inventory.AnnotatedAccounts(ctx, a.Kube)
}
