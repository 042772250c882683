package kops

import (
	"context"
	"slices"
	"strings"

	"issuer-migrate/pkg/issuer"
)

// Update applies the spec. From then on any instance that starts boots with it.
func (k *CLI) Update(ctx context.Context, keepRoles bool) error {
	_, err := k.read(ctx, append(k.UpdateClusterArgs(keepRoles), "--yes")...)
	return err
}

// Pending asks kops what Update would change, and tells the changes of a migration from all others.
func (k *CLI) Pending(ctx context.Context, cluster issuer.Cluster, keepRoles bool) (Pending, error) {
	changes, err := k.preview(ctx, keepRoles)
	if err != nil {
		return Pending{}, err
	}
	pending, err := classify(changes, cluster.Groups, stateStore(ctx, cluster))
	pending.Command = k.Command(k.UpdateClusterArgs(keepRoles)...)
	return pending, err
}

func classify(changes []change, groups []issuer.Group, read readFile) (Pending, error) {
	var p Pending
	for _, c := range changes {
		// Deferred changes are left for --prune, which we never pass, and no update clears a reordering.
		if c.verb == "deferred" || c.onlyReorders() {
			continue
		}
		switch ours, err := c.isOurs(groups, read); {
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

// onlyReorders recognises a change to nothing but the order of a provider's
// audiences or thumbprints. IAM doesn't keep that order, and kOps compares it.
func (c change) onlyReorders() bool {
	items := func(list string) []string {
		return slices.Sorted(strings.SplitSeq(strings.Trim(list, "[]"), ", "))
	}
	for i, field := range c.fields {
		before, after, found := strings.Cut(c.values[i], " -> ")
		if field != "ClientIDs" && field != "Thumbprints" || !found || !slices.Equal(items(before), items(after)) {
			return false
		}
	}
	return c.verb == "modify" && strings.HasPrefix(c.task, "IAMOIDCProvider/") && len(c.fields) > 0
}

// nodeupTask is the task that writes a group's nodeup configuration.
func nodeupTask(g issuer.Group) string { return "ManagedFile/nodeupconfig-" + g.Name }

// isOurs reports whether a change follows from the fields of a migration. One that isn't recognised doesn't.
func (c change) isOurs(groups []issuer.Group, read readFile) (bool, error) {
	switch kind := kindOf(c.task); {
	case kind == "IAMOIDCProvider", c.task == "ManagedFile/discovery.json", c.task == "ManagedFile/keys.json":
		return true, nil
	case kind == "IAMRole":
		namesProvider := func(line string) bool { return strings.Contains(line, ":oidc-provider/") }
		return c.modifiesOnly("RolePolicyDocument") && slices.ContainsFunc(c.changedLines(), namesProvider), nil
	case c.task == "ManagedFile/"+completedSpec:
		return c.keepsOtherValues(read, completedSpec)
	}
	for _, g := range groups {
		switch {
		case !g.APIServer:
		case c.task == nodeupTask(g):
			return c.keepsOtherValues(read, nodeupConfig(g))
		case strings.HasPrefix(c.task, "LaunchTemplate/"+g.Name+"."):
			isOther := func(line string) bool { return !strings.HasPrefix(line, "NodeupConfigHash:") }
			return c.modifiesOnly("UserData") && !slices.ContainsFunc(expandUserData(c.changedLines()), isOther), nil
		}
	}
	return false, nil
}

// keepsOtherValues reports whether a file's values stay as they are, but for the fields of a migration.
func (c change) keepsOtherValues(read readFile, name string) (bool, error) {
	if !c.modifiesOnly("Contents") || len(c.diff) == 0 {
		return false, nil
	}
	before, after, err := c.contents(read, name)
	return err == nil && sameBesidesFields(before, after), err
}
