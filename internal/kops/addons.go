package kops

import (
	"context"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"issuer-migrate/internal/manifest"
	"issuer-migrate/pkg/issuer"
)

// WriteAddons sets the fields in the spec, provided that it still is base. It takes the same care as Write.
func (k *CLI) WriteAddons(ctx context.Context, base Spec, fields issuer.AddonFields) (Spec, error) {
	edited, err := base.Manifest.WithAddons(fields)
	if err != nil {
		return Spec{}, err
	}
	return k.replace(ctx, base, edited, func(s Spec) bool {
		return manifest.SameBesidesAddons(base.Manifest, s.Manifest) && s.Cluster.AddonFields().Equal(fields)
	})
}

// leavesFiles keeps an update from writing to the state store, where the control plane finds the add-ons'
// manifests. Launch templates name those files by their hash, and so stay too.
const leavesFiles = "--" + overridesFlag + "=ManagedFile=Ignore,AddonManifest=Ignore,BootstrapChannel=Ignore,LaunchTemplate=ExistsAndWarnIfChanges"

// UpdateRolesArgs are the arguments, less --yes, of a `kops update` that makes the add-ons' roles and gives them to no pod.
// A plain one publishes the manifests at the same time, so a pod could start before its role works.
func (k *CLI) UpdateRolesArgs() []string {
	return (&CLI{UpdateArgs: append(slices.Clip(k.UpdateArgs), leavesFiles)}).UpdateClusterArgs(false)
}

// UpdateRoles runs that update.
func (k *CLI) UpdateRoles(ctx context.Context) error {
	_, err := k.read(ctx, append(k.UpdateRolesArgs(), "--yes")...)
	return err
}

// PendingAddons is Pending for a feature: its Issuer has the changes that follow from that feature's fields.
func (k *CLI) PendingAddons(ctx context.Context, feature issuer.Feature, spec, applied issuer.Cluster) (Pending, error) {
	changes, err := k.preview(ctx, false)
	if err != nil {
		return Pending{}, err
	}
	p := Pending{Command: k.Command(k.UpdateClusterArgs(false)...)}
	for _, c := range changes {
		if c.verb == "deferred" || c.onlyReorders() {
			continue
		}
		switch ours, err := c.isAddons(feature, spec, applied, stateStore(ctx, spec)); {
		case err != nil:
			return Pending{}, err
		case ours:
			p.Issuer = append(p.Issuer, c.task)
		default:
			p.Unrelated = append(p.Unrelated, c.task)
		}
	}
	return p, nil
}

var policyARN = regexp.MustCompile(`arn:[^\s,\]]+`)

// isAddons reports whether a change follows from the fields of a feature. One that isn't recognised doesn't.
// Whatever else changes an add-on's manifest, or a policy of kOps', also shows in the completed spec.
func (c change) isAddons(feature issuer.Feature, spec, applied issuer.Cluster, read readFile) (bool, error) {
	kind, name := kindOf(c.task), strings.TrimLeft(strings.TrimPrefix(c.task, kindOf(c.task)), "/ ")
	want, have := spec.AddonFields(), applied.AddonFields()
	switch other := map[issuer.Feature]issuer.Feature{issuer.AddonRoles: issuer.Webhook, issuer.Webhook: issuer.AddonRoles}[feature]; {
	case c.task == "ManagedFile/"+completedSpec:
		if !c.modifiesOnly("Contents") || len(c.diff) == 0 || !want.Same(other, have) {
			return false, nil
		}
		before, after, err := c.contents(read, completedSpec)
		return err == nil && sameBesidesAddons(before, after), err
	case strings.HasPrefix(name, spec.Name+"-addons-"):
		return !strings.Contains(name, "-addons-cluster-addons."), nil // those are objects of the user's
	case feature != issuer.AddonRoles || kind != "IAMRole" && kind != "IAMRolePolicy":
		return false, nil
	case name == "master-policyoverride":
		return c.onlyMovesHolds(), nil
	}
	// Outside of the steps, a policy that differs was edited by somebody.
	moving := len(have.Hold) > 0 || want.OwnRoles != have.OwnRoles
	if name == manifest.ControlPlaneRole(spec.Name) {
		return kind == "IAMRolePolicy" && moving, nil
	}
	for account := range issuer.AddonAccess {
		if name == manifest.AddonRole(spec.Name, account) && !slices.Contains(spec.RoleAccounts, "kube-system/"+account) {
			return moving || kind == "IAMRole" && !want.OwnRoles, nil
		}
	}
	return false, nil
}

// onlyMovesHolds reports whether the attached policies stay the same, but for holds. kOps detaches any that the spec lacks.
func (c change) onlyMovesHolds() bool {
	if !c.modifiesOnly("ExternalPolicies") {
		return false
	}
	others := func(list string) []string {
		return slices.DeleteFunc(slices.Sorted(slices.Values(policyARN.FindAllString(list, -1))), issuer.IsHold)
	}
	before, after, found := strings.Cut(c.values[0], " -> ")
	return found && slices.Equal(others(before), others(after))
}

// sameBesidesAddons compares two completed specs. What can't be read differs.
func sameBesidesAddons(a, b string) bool {
	clusterA, restA, errA := splitValues(a)
	clusterB, restB, errB := splitValues(b)
	return errA == nil && errB == nil && manifest.SameBesidesAddons(clusterA, clusterB) && reflect.DeepEqual(restA, restB)
}
