package kops

import (
	"fmt"
	"slices"
	"strings"

	"issuer-migrate/internal/check"
	"issuer-migrate/pkg/issuer"
)

// Pending is what `kops update` would change, by the names of kOps' tasks. The
// changes themselves are not kept: they can hold secrets.
type Pending struct {
	// Issuer are the changes that follow from the fields of a migration.
	Issuer []string
	// Unrelated are all others.
	Unrelated []string
	// Keys are those of either list that follow from nothing but the keyset and the temporary audit log.
	Keys []string
	// Command shows the preview.
	Command string
}

// ForRotation returns the changes as a rotation sees them. Issuer then has its
// own, and a change of issuers is as unrelated as any other.
func (p Pending) ForRotation() Pending {
	p.Issuer, p.Unrelated = p.Keys, issuer.Without(slices.Concat(p.Unrelated, p.Issuer), p.Keys)
	return p
}

// ownable are the kinds of task that a cluster may bring along itself: an
// instance profile, or a security group. kOps rewrites them at each update that
// doesn't override the whole set.
var ownable = [][]string{
	{"IAMRole", "IAMRolePolicy", "IAMInstanceProfileRole"},
	{"SecurityGroup", "SecurityGroupRule"},
}

// Overrides returns the lifecycle overrides that would keep the unrelated
// changes from roles and security groups. It is empty if they touch none.
func (p Pending) Overrides() []string {
	var overrides []string
	for _, kinds := range ownable {
		if slices.ContainsFunc(p.Unrelated, func(task string) bool { return slices.Contains(kinds, kindOf(task)) }) {
			for _, kind := range kinds {
				overrides = append(overrides, kind+"=ExistsAndWarnIfChanges")
			}
		}
	}
	return overrides
}

// kindOf reads KIND/NAME, or KIND ITEM as deletions are listed.
func kindOf(task string) string {
	if end := strings.IndexAny(task, "/ "); end >= 0 {
		return task[:end]
	}
	return task
}

// Check keeps us from applying changes that are someone else's.
func (p Pending) Check() issuer.Check {
	id := check.KopsPending
	if len(p.Unrelated) == 0 {
		return issuer.Found(id, issuer.Pass, "`kops update` has no unrelated change to apply")
	}
	const shown = 5
	tasks := strings.Join(p.Unrelated[:min(shown, len(p.Unrelated))], ", ")
	if more := len(p.Unrelated) - shown; more > 0 {
		tasks += fmt.Sprintf(" and %d more", more)
	}
	check := issuer.Found(id, issuer.Fail, "`kops update` would also apply changes that are not ours: %s", tasks)
	if overrides := p.Overrides(); len(overrides) > 0 {
		flag := "--update-arg=--" + overridesFlag + "=" + strings.Join(overrides, ",")
		return check.WithFlag(flag).WithRemedy("If the cluster brings its own IAM roles or security groups, keep kops from rewriting them with %s. Otherwise look at the changes with `%s`, and apply or revert them first.", flag, p.Command)
	}
	return check.WithRemedy("Look at them with `%s`, and apply or revert them first. If kops shows them again right after an update, --waive %s, which applies them.", p.Command, id)
}
