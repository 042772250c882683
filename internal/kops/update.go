package kops

import (
	"cmp"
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
		ofIssuers, issuersErr := c.follows(issuerValues, groups, read)
		ofKeys, keysErr := c.follows(keyValues, groups, read)
		if err := cmp.Or(issuersErr, keysErr); err != nil {
			return Pending{}, err
		}
		if ofIssuers || c.publishesIssuer() {
			p.Issuer = append(p.Issuer, c.task)
		} else {
			p.Unrelated = append(p.Unrelated, c.task)
		}
		if ofKeys {
			p.Keys = append(p.Keys, c.task)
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

// publishesIssuer reports whether a change is one that AWS needs for an issuer.
func (c change) publishesIssuer() bool {
	if kindOf(c.task) == "IAMRole" {
		namesProvider := func(line string) bool { return strings.Contains(line, ":oidc-provider/") }
		return c.modifiesOnly("RolePolicyDocument") && slices.ContainsFunc(c.changedLines(), namesProvider)
	}
	return kindOf(c.task) == "IAMOIDCProvider" || c.task == "ManagedFile/discovery.json"
}

// follows reports whether a change follows from the values that a move sets. One that isn't recognised doesn't.
func (c change) follows(own ownValues, groups []issuer.Group, read readFile) (bool, error) {
	switch c.task {
	case "ManagedFile/keys.json":
		return true, nil
	case "ManagedFile/" + completedSpec:
		return c.keepsOtherValues(own, read, completedSpec)
	}
	for _, g := range groups {
		switch {
		case !g.APIServer:
		case c.task == nodeupTask(g):
			return c.keepsOtherValues(own, read, nodeupConfig(g))
		case strings.HasPrefix(c.task, "LaunchTemplate/"+g.Name+"."):
			isOther := func(line string) bool { return !strings.HasPrefix(line, "NodeupConfigHash:") }
			return c.modifiesOnly("UserData") && !slices.ContainsFunc(expandUserData(c.changedLines()), isOther), nil
		}
	}
	return false, nil
}

// keepsOtherValues reports whether a file's values stay as they are, but for a move's own.
func (c change) keepsOtherValues(own ownValues, read readFile, name string) (bool, error) {
	if !c.modifiesOnly("Contents") || len(c.diff) == 0 {
		return false, nil
	}
	before, after, err := c.contents(read, name)
	return err == nil && own.sameBesides(before, after), err
}
