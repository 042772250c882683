package rollout

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"issuer-migrate/internal/check"
	"issuer-migrate/internal/evidence/inventory"
	"issuer-migrate/internal/kube/addon"
	"issuer-migrate/internal/manifest"
	"issuer-migrate/pkg/issuer"
	"issuer-migrate/pkg/oidc"
)

const (
	addonNamespace = "kube-system"
	// maxAttached is IAM's default quota of managed policies for a role.
	maxAttached = 10
)

// addonPermissions reads the control plane's role and the add-ons' roles, but for those that the user declares.
func addonPermissions(ctx context.Context, o *observer) (oidc.AddonPermissions, error) {
	c, roles := o.snapshot().Manifest, map[string]string{}
	for account := range issuer.AddonAccess {
		if !slices.Contains(c.RoleAccounts, addonNamespace+"/"+account) {
			roles[account] = manifest.AddonRole(c.Name, account)
		}
	}
	return fetch(ctx, o, "read the IAM roles", func(ctx context.Context) (oidc.AddonPermissions, error) {
		return o.Addons.AddonPermissions(ctx, manifest.ControlPlaneRole(c.Name), roles)
	})
}

// addonWorkloads leaves out dns-controller where it gossips, which takes no role.
func addonWorkloads(ctx context.Context, o *observer) ([]addon.Workload, error) {
	all, err := fetch(ctx, o, "list the add-ons", o.Addons.Workloads)
	gossips := strings.HasSuffix(o.snapshot().Manifest.Name, ".k8s.local")
	return slices.DeleteFunc(all, func(w addon.Workload) bool { return gossips && w.Account == "dns-controller" }), err
}

func noRoleToHold(c issuer.Cluster) issuer.Check {
	return issuer.Found(check.AddonsHold, issuer.Fail, "the AWS account has no role %s with a policy of kOps'", manifest.ControlPlaneRole(c.Name)).
		WithRemedy("Use the AWS credentials with which you run kops. If the control plane has an instance profile of your own, kOps takes nothing from it: set useServiceAccountExternalPermissions yourself, and trim the role afterwards.")
}

// withPermissions asks a requirement about IAM as it stands.
func withPermissions(ctx context.Context, g *gate, judge func(oidc.AddonPermissions) issuer.Checks) issuer.Checks {
	switch iam, err := addonPermissions(ctx, g.observer); {
	case err != nil:
		return issuer.Checks{issuer.Found(check.AddonsHold, issuer.Unknown, "%v", err).WithRemedy("docs/aws.md has the IAM policy that this takes.")}
	case iam.Missing && g.After.Addons.OwnProfile:
		return nil
	case iam.Missing:
		return issuer.Checks{noRoleToHold(g.After)}
	default:
		return judge(iam)
	}
}

func holdFits(ctx context.Context, g *gate) issuer.Checks {
	return withPermissions(ctx, g, func(iam oidc.AddonPermissions) issuer.Checks {
		if holds := len(g.After.Addons.Hold); iam.Others+holds > maxAttached {
			return issuer.Checks{issuer.Found(check.AddonsQuota, issuer.Fail, "the control plane's role has %d managed policies and needs %d more for a while, and IAM allows %d by default", iam.Others, holds, maxAttached).
				WithRemedy("Raise the quota of managed policies per role, then waive this check.")}
		}
		return nil
	})
}

// holdCovers goes by IAM, not by the spec: a hold that is detached, or older than the policy, keeps nothing.
func holdCovers(ctx context.Context, g *gate) issuer.Checks {
	return withPermissions(ctx, g, func(iam oidc.AddonPermissions) issuer.Checks {
		role := manifest.ControlPlaneRole(g.After.Name)
		if !iam.Covered || !slices.Equal(iam.Attached, g.After.Addons.Hold) {
			return issuer.Checks{issuer.Found(check.AddonsHold, issuer.Fail, "no policy that stays attached to %s holds all that the role may do now", role).
				WithRemedy("Take the step hold first, which `issuer-migrate next -f FILE --enable addon-roles` writes.")}
		}
		return issuer.Checks{issuer.Found(check.AddonsHold, issuer.Pass, "%s keeps its permissions until the add-ons have moved", role)}
	})
}

// eachAddon collects what a requirement finds about the add-ons.
func eachAddon(ctx context.Context, g *gate, id string, judge func(addon.Workload) issuer.Check) (checks issuer.Checks) {
	all, err := addonWorkloads(ctx, g.observer)
	if err != nil {
		return unknown(id, "judge the add-ons", err)
	}
	for _, w := range all {
		if c := judge(w); c.ID != "" {
			checks = append(checks, about(addonNamespace+"/"+w.Name, c))
		}
	}
	return checks
}

// rolesNotDeclared holds because kops stops at two roles of one name.
func rolesNotDeclared(ctx context.Context, g *gate) issuer.Checks {
	return eachAddon(ctx, g, check.EnableOrder, func(w addon.Workload) (c issuer.Check) {
		if slices.Contains(g.After.RoleAccounts, addonNamespace+"/"+w.Account) {
			c = issuer.Found(check.EnableOrder, issuer.Fail, "serviceAccountExternalPermissions has an entry for %s/%s, whose role kOps is to make itself", addonNamespace, w.Account).
				WithRemedy("Take that entry out first.")
		}
		return c
	})
}

// rolesKept holds on the way back: an add-on that has a role must keep it for now, and be able to do without it afterwards.
func rolesKept(ctx context.Context, g *gate) issuer.Checks {
	return eachAddon(ctx, g, check.RollbackDependents, func(w addon.Workload) (c issuer.Check) {
		_, canReturn := issuer.AddonAccess[w.Account]
		switch hasRole := w.Role != "" || slices.ContainsFunc(w.Pods, func(p addon.Pod) bool { return p.Role != "" }); {
		case hasRole && !canReturn:
			c = issuer.Found(check.RollbackDependents, issuer.Fail, "kOps gives %s AWS access only through a role of its own", w.Name).WithRemedy("Turn that add-on, or its use of AWS, off first.")
		case hasRole && !g.After.ExternalPermissions && g.After.Addons.Kept[w.Account] == "":
			c = issuer.Found(check.RollbackDependents, issuer.Fail, "`kops update` would delete the role of %s, which its pods use", w.Name).
				WithRemedy("Let `issuer-migrate next -f FILE --enable addon-roles --back` write this step. If the role is gone already, waive this check.")
		}
		return c
	})
}

// noOthersOnControlPlane finds those who may live off the add-ons' permissions, which kOps grants whether or not it runs the add-on.
func noOthersOnControlPlane(ctx context.Context, g *gate) (checks issuer.Checks) {
	others, err := fetch(ctx, g.observer, "list the control plane's pods", g.Addons.Others)
	if err != nil {
		return unknown(check.AddonsOthers, "tell who else may use the control plane's role", err)
	}
	for _, name := range others {
		checks = append(checks, about(name, issuer.Found(check.AddonsOthers, issuer.Fail, "%s runs on the control plane with no role of its own, so it may use permissions that leave", name).
			WithRemedy("If it calls AWS, give it a role first. Otherwise waive this.").WithFix(issuer.Consent)))
	}
	return issuer.OrPass(check.AddonsOthers, checks, "only kOps' own pods use the control plane's role")
}

// noOwnPolicies finds what the add-ons may do today beyond kOps' policy, which is all that their roles get.
func noOwnPolicies(_ context.Context, g *gate) (checks issuer.Checks) {
	for _, name := range g.After.Addons.OwnPolicies {
		checks = append(checks, about(name, issuer.Found(check.AddonsPolicies, issuer.Fail, "the control plane's role also has your %s, and the add-ons' roles won't", name).
			WithRemedy("If an add-on needs it, as for a KMS key or a further DNS zone, leave the add-ons where they are. Otherwise waive this.").WithFix(issuer.Consent)))
	}
	return checks
}

// podsMoved holds once each add-on has all its pods on the credentials that stay, and none on those that go.
// An SDK that is given a role never falls back on the instance, and one that isn't never looks for a role.
func podsMoved(ctx context.Context, g *gate) issuer.Checks {
	own, where := g.After.ExternalPermissions, "the control plane's role"
	if own {
		where = "its own role"
	}
	return issuer.OrPass(check.AddonsPods, eachAddon(ctx, g, check.AddonsPods, func(w addon.Workload) (c issuer.Check) {
		waiting := func(remedy, format string, args ...any) issuer.Check {
			return issuer.Found(check.AddonsPods, issuer.Waiting, "%s is not on %s yet: %s", w.Name, where, fmt.Sprintf(format, args...)).WithRemedy("%s", remedy)
		}
		if (w.Role != "") != own {
			return waiting("kOps applies a changed add-on within a minute or two. If this one is turned off in the spec, kOps has only left it running: delete it.", "its template is the old one")
		}
		const look = "Nothing is taken away meanwhile. If it stays so, look at its pods with kubectl: some move to the workers, and need room there."
		ready := 0
		for _, pod := range w.Pods {
			if pod.Role != w.Role {
				return waiting(look, "pod %s has not been replaced", pod.Name)
			} else if pod.Trouble == "" {
				ready++
			} else {
				c = waiting(look, "pod %s is not ready, as %s", pod.Name, pod.Trouble)
			}
		}
		if ready >= w.Wanted {
			return issuer.Check{}
		} else if c.ID == "" {
			c = waiting(look, "it has %d of its %d pods", ready, w.Wanted)
		}
		return c
	}), "each add-on has all its pods on "+where)
}

// rolesAssumed assumes each add-on's role with a token such as its pods get.
func rolesAssumed(ctx context.Context, g *gate) issuer.Checks { return assumeAddonRoles(ctx, g, false) }

// madeRolesAssumed does so for a pipeline, which makes the roles between two runs of guard.
func madeRolesAssumed(ctx context.Context, g *gate) issuer.Checks {
	return assumeAddonRoles(ctx, g, true)
}

func assumeAddonRoles(ctx context.Context, g *gate, onlyMade bool) issuer.Checks {
	return withPermissions(ctx, g, func(iam oidc.AddonPermissions) issuer.Checks {
		var uses []inventory.RoleUse
		checks := eachAddon(ctx, g, check.STSAssumeRole, func(w addon.Workload) (c issuer.Check) {
			use := inventory.RoleUse{Role: w.Role, Namespace: addonNamespace, Account: w.Account, Audience: issuer.KopsAudience}
			if use.Role == "" {
				use.Role = iam.RolePrefix + manifest.AddonRole(g.After.Name, w.Account)
			}
			if onlyMade && iam.Roles[w.Account] == "" {
				return issuer.Found(check.STSAssumeRole, issuer.Warn, "%s has no role yet, so STS was not tried", w.Name).
					WithRemedy("Make the roles before the update that publishes the add-ons, and run guard again between the two, as the commands of `issuer-migrate next` do.")
			}
			if !slices.Contains(uses, use) {
				uses = append(uses, use)
			}
			return c
		})
		return append(checks, assumeNow(ctx, g, uses)...)
	})
}
