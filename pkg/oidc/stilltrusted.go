package oidc

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"

	"issuer-migrate/internal/awspolicy"
	"issuer-migrate/pkg/issuer"
)

// StillTrusted holds the account's roles to what they were seen to accept from an issuer whose tokens are
// still in use. Roles can't see that: a role that has lost the issuer is like one that never had it.
// `other` is the migration's other issuer.
//
// seen has, by role name, the subjects or patterns that earlier calls found. The result adds today's to them,
// and is to be stored and passed in next time; nothing leaves it. A role that was deleted is no finding.
func (c *IAM) StillTrusted(ctx context.Context, issuerURL, other string, seen map[string][]string) (map[string][]string, issuer.Checks) {
	giveUp := func(err error) (map[string][]string, issuer.Checks) {
		return seen, issuer.Checks{unknown(idTrust, err)}
	}
	a, err := c.account(ctx)
	if err != nil {
		return giveUp(err)
	}
	from, to := a.provider(issuerURL), a.provider(other)
	switch p, err := c.provider(ctx, from); {
	case err != nil:
		return giveUp(err)
	case !p.exists && len(seen) == 0:
		return seen, nil
	case !p.exists:
		return seen, issuer.Checks{fail(idTrust, "Create it again, with its audiences. Until the drop, pods still take this issuer's tokens to AWS.", "%s is gone, and roles relied on it", p.arn)}
	}
	roles, err := c.listRoles(ctx)
	if err != nil {
		return giveUp(err)
	}
	all := map[string][]string{}
	maps.Copy(all, seen)
	var checks issuer.Checks
	for _, role := range roles {
		name := aws.ToString(role.RoleName)
		if len(seen[name]) == 0 && withoutProviders(role) {
			continue
		}
		policy, err := trustOf(role)
		check := finding(idTrust, issuer.Unknown, "See for yourself that it treats both issuers alike, then waive this finding.", "the trust policy of role %s can't be read: %v", name, err)
		if err == nil {
			if subjects := policy.Subjects(from, to); len(subjects) > 0 {
				all[name] = slices.Compact(slices.Sorted(slices.Values(slices.Concat(seen[name], subjects))))
			}
			lost := lostSubjects(policy, from, to, seen[name])
			if len(lost) == 0 {
				continue
			}
			remedy := "Restore that in its trust policy, in Terraform's code if that owns the role"
			if twins := policy.Twins(to, from); len(twins) > 0 {
				remedy += ", with " + listOf(twins)
			}
			check = fail(idTrust, remedy+". Until the drop, pods still take this issuer's tokens to AWS.", "role %s no longer trusts %s for %s", name, issuerURL, strings.Join(lost, ", "))
		}
		check.Subject = name
		checks = append(checks, check)
	}
	if len(checks) == 0 && len(all) > 0 {
		checks = append(checks, pass(idTrust, "every role that was seen to trust %s still does", issuerURL))
	}
	return all, checks
}

// lostSubjects returns those of the subjects for which the policy no longer takes tokens of `from`. Where it
// still takes some, a subject that `to` lacks too was taken out on purpose.
func lostSubjects(policy awspolicy.Policy, from, to awspolicy.Provider, subjects []string) []string {
	if len(policy.Subjects(from, to)) == 0 {
		return subjects
	}
	return slices.DeleteFunc(slices.Clone(subjects), func(subject string) bool {
		return policy.Admits(from, to, subject) || !policy.Admits(to, from, subject)
	})
}
