package issuer

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"issuer-migrate/internal/check"
)

// Feature is something that is turned on once IRSA works.
type Feature string

// The features.
const (
	AddonRoles Feature = "addon-roles"
	Webhook    Feature = "webhook"
)

// ParseFeature returns the feature with the given name.
func ParseFeature(name string) (Feature, error) {
	if f := Feature(name); f == AddonRoles || f == Webhook {
		return f, nil
	}
	return "", fmt.Errorf("%q can't be enabled: use %s or %s", name, AddonRoles, Webhook)
}

// KopsAudience is the audience of the tokens that kOps' add-ons and its webhook ask for.
const KopsAudience = "amazonaws.com"

// AddonAccess says what each add-on may do in AWS, by its account in kube-system. These are the
// add-ons that can run on an instance role. Karpenter and cert-manager get a role or nothing.
var AddonAccess = map[string]string{
	"aws-cloud-controller-manager": "load balancers, security groups and routes",
	"aws-load-balancer-controller": "load balancers, target groups and their certificates",
	"aws-node-termination-handler": "its SQS queue and lifecycle hooks",
	"cluster-autoscaler":           "resizing groups and terminating their instances",
	"dns-controller":               "Route 53 records, unless this kOps keeps them for protokube",
	"ebs-csi-controller-sa":        "making, changing and deleting volumes and snapshots",
	"external-dns":                 "Route 53 records, unless this kOps keeps them for protokube",
	"kube-router":                  "nothing",
}

// A hold is a managed IAM policy that keeps permissions on the control plane's role while the add-ons move.
// spec.additionalPolicies can't do that: a role's inline policies share 10,240 characters, and kOps' own takes up to 8,600.
const (
	HoldPath   = "/issuer-migrate/"
	HoldPrefix = "issuer-migrate-hold-"
	// KeptSid marks the entries of iam.serviceAccountExternalPermissions that keep an add-on's role. kOps ignores it.
	KeptSid = "IssuerMigrateKept"
)

// IsHold reports whether an ARN is that of a hold.
func IsHold(arn string) bool { return strings.Contains(arn, ":policy"+HoldPath+HoldPrefix) }

// Addons is what a manifest says of the features, besides their two switches.
type Addons struct {
	// Hold has the holds among the control plane's externalPolicies, sorted.
	Hold []string
	// Kept has the statements of the add-ons' roles that stay while kOps would delete them, by account.
	Kept map[string]string
	// CertManager is certManager.enabled, and OwnCertManager is true where certManager.managed is false.
	CertManager, OwnCertManager bool
	// OwnProfile is true if every control-plane group has an instance profile of the user's, from which kOps takes nothing.
	OwnProfile bool
	// OwnPolicies names the control plane's policies of the user's that an add-on may rely on.
	OwnPolicies []string
}

// AddonFields are the parts of a Cluster spec that the features change.
type AddonFields struct {
	// OwnRoles is iam.useServiceAccountExternalPermissions. It, Hold and Kept belong to AddonRoles.
	OwnRoles bool
	Hold     []string
	Kept     map[string]string
	// Webhook is podIdentityWebhook.enabled.
	Webhook, CertManager, OwnCertManager bool
}

// AddonFields returns the cluster's values.
func (c Cluster) AddonFields() AddonFields {
	a := c.Addons
	return AddonFields{c.ExternalPermissions, a.Hold, a.Kept, c.PodIdentityWebhook, a.CertManager, a.OwnCertManager}
}

// WithAddonFields returns the cluster with other values.
func (c Cluster) WithAddonFields(f AddonFields) Cluster {
	c.ExternalPermissions, c.PodIdentityWebhook = f.OwnRoles, f.Webhook
	a := &c.Addons
	a.Hold, a.Kept, a.CertManager, a.OwnCertManager = f.Hold, f.Kept, f.CertManager, f.OwnCertManager
	return c
}

// Same reports whether the fields of one feature agree.
func (f AddonFields) Same(feature Feature, other AddonFields) bool {
	if feature == Webhook {
		return f.Webhook == other.Webhook && f.CertManager == other.CertManager && f.OwnCertManager == other.OwnCertManager
	}
	return f.OwnRoles == other.OwnRoles && slices.Equal(f.Hold, other.Hold) &&
		slices.Equal(slices.Sorted(maps.Keys(f.Kept)), slices.Sorted(maps.Keys(other.Kept)))
}

// Equal reports whether the fields of both features agree.
func (f AddonFields) Equal(other AddonFields) bool {
	return f.Same(AddonRoles, other) && f.Same(Webhook, other)
}

// AddonStep is a change of AddonFields, named for what it does.
type AddonStep string

// The steps. AddonRoles goes hold, roles, release, and back by hold, return, remove.
// After roles and after return, both the old and the new credentials work.
const (
	StepHold    AddonStep = "hold"
	StepRoles   AddonStep = "roles"
	StepRelease AddonStep = "release"
	StepReturn  AddonStep = "return"
	StepRemove  AddonStep = "remove"

	StepCertManager AddonStep = "cert-manager"
	StepWebhook     AddonStep = "webhook"
	StepWebhookOff  AddonStep = "webhook-off"
)

// StepsTo names what a change of the fields does, whoever wrote it. Adding a hold harms nothing, and is left out.
func (f AddonFields) StepsTo(next AddonFields) (steps []AddonStep) {
	add := func(step AddonStep, taken bool) {
		if taken {
			steps = append(steps, step)
		}
	}
	losesHold := len(Issuers(f.Hold).without(next.Hold...)) > 0
	losesKept := slices.ContainsFunc(slices.Collect(maps.Keys(f.Kept)), func(account string) bool { return next.Kept[account] == "" })
	add(StepRoles, !f.OwnRoles && next.OwnRoles)
	add(StepRelease, f.OwnRoles && next.OwnRoles && losesHold)
	add(StepReturn, f.OwnRoles && !next.OwnRoles)
	add(StepRemove, !next.OwnRoles && losesKept)
	add(StepCertManager, next.CertManager && !next.OwnCertManager && (!f.CertManager || f.OwnCertManager))
	add(StepWebhook, !f.Webhook && next.Webhook)
	add(StepWebhookOff, f.Webhook && !next.Webhook)
	return steps
}

// checkOrder finds the changes that turn a feature on or off before what must come first.
func checkOrder(base, next Cluster) (checks Checks) {
	before, after := base.AddonFields(), next.AddonFields()
	steps := before.StepsTo(after)
	found := func(result Result, remedy, message string) {
		checks = append(checks, Found(check.EnableOrder, result, "%s", message).WithRemedy("%s", remedy))
	}
	const (
		byRoles   = "Take it out, and let `issuer-migrate next -f FILE --enable addon-roles` write the steps, or `issuer-migrate enable addon-roles` take them."
		backRoles = "Put it back, and let `issuer-migrate next -f FILE --enable addon-roles --back` write the steps, or `issuer-migrate enable addon-roles --undo` take them."
		byWebhook = "Take it out, and let `issuer-migrate next -f FILE --enable webhook` write the steps, or `issuer-migrate enable webhook` take them."
	)
	held := next.Addons.OwnProfile || len(before.Hold) > 0 && len(Issuers(before.Hold).without(after.Hold...)) == 0
	switch {
	case slices.Contains(steps, StepRoles) && !held:
		found(Fail, byRoles, "useServiceAccountExternalPermissions takes the add-ons' permissions from the control plane at `kops update`, before their pods have roles, and no earlier change holds them")
	case slices.Contains(steps, StepReturn) && (!held || len(after.Kept) == 0):
		found(Fail, backRoles, "without useServiceAccountExternalPermissions, `kops update` deletes the add-ons' roles while their pods use them")
	case after.OwnRoles && len(after.Kept) > 0:
		found(Fail, backRoles, "the add-ons' roles are declared twice: by useServiceAccountExternalPermissions, and in serviceAccountExternalPermissions")
	}
	switch on := slices.Contains(steps, StepWebhook); {
	case after.Webhook && !after.CertManager && (on || before.CertManager):
		found(Fail, byWebhook, "podIdentityWebhook needs cert-manager, and certManager is not enabled")
	case on && slices.Contains(steps, StepCertManager):
		found(Fail, byWebhook, "podIdentityWebhook comes in the same change as cert-manager, so no pod could be created until cert-manager has started")
	case on && slices.Contains(steps, StepRoles):
		found(Fail, byWebhook, "podIdentityWebhook comes in the same change as useServiceAccountExternalPermissions, so neither could be proven or undone by itself")
	case on:
		found(Warn, "Right after applying it, run `issuer-migrate next -f FILE --enable webhook --yes`, which takes it out if it doesn't start.",
			"podIdentityWebhook fails closed: until it has started, only kOps' own pods can be created")
	case slices.Contains(steps, StepWebhookOff):
		found(Warn, "After applying it, run `issuer-migrate next -f FILE --enable webhook --back --yes`, which removes it.",
			"kOps doesn't remove an add-on that is turned off, so the webhook stays, and goes on failing closed")
	}
	return checks
}

// checkOrderOffline blocks the steps that take credentials away, since only the live cluster shows that no pod uses them.
func checkOrderOffline(base, next Cluster) (checks Checks) {
	for _, step := range base.AddonFields().StepsTo(next.AddonFields()) {
		if what := map[AddonStep]string{StepRelease: "the control plane's old permissions", StepRemove: "the add-ons' roles"}[step]; what != "" {
			checks = append(checks, Found(check.HoldersUnproven, Unknown, "the change removes %s, and offline nothing shows that no pod uses them", what).WithRemedy(leaveToLiveGuard))
		}
	}
	return checks
}
