package oidc

import (
	"context"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	"github.com/aws/aws-sdk-go-v2/service/iam/types"

	"issuer-migrate/internal/awspolicy"
	"issuer-migrate/pkg/issuer"
)

// checkOtherPolicies finds statements that treat the sessions of the two issuers differently: in what
// the trusting roles may do, and in the trust policy of any role that such a session may go on to assume.
func (m move) checkOtherPolicies(ctx context.Context, trusting []string) (checks issuer.Checks) {
	roles, managed, err := m.listPolicies(ctx)
	if err != nil {
		return issuer.Checks{unknown(idPolicies, err)}
	}
	for _, role := range roles {
		name := aws.ToString(role.RoleName)
		compare := func(what string, keep func(awspolicy.Policy) awspolicy.Policy, documents ...string) {
			if check, found := m.comparePolicies(what+" of role "+name, keep, documents); found {
				check.Subject = name
				checks = append(checks, check)
			}
		}
		compare("the trust policy", awspolicy.Policy.Chaining, aws.ToString(role.AssumeRolePolicyDocument))
		if !slices.Contains(trusting, aws.ToString(role.Arn)) {
			continue
		}
		var documents []string // taken together, as a statement's twin may be in another policy
		for _, inline := range role.RolePolicyList {
			documents = append(documents, aws.ToString(inline.PolicyDocument))
		}
		for _, attached := range role.AttachedManagedPolicies {
			documents = append(documents, managed[aws.ToString(attached.PolicyArn)])
		}
		compare("the permissions", nil, documents...)
		if role.PermissionsBoundary != nil {
			compare("the permissions boundary", nil, managed[aws.ToString(role.PermissionsBoundary.PermissionsBoundaryArn)])
		}
	}
	return append(checks, warn(idPolicies, "Search them for "+m.from.Address()+", and have them treat both issuers alike.",
		"policies on resources (buckets, keys, queues), session policies, the organization's policies and other accounts can name the issuer too, and can't be searched from here"))
}

// comparePolicies judges documents as one policy, or the part of it that keep returns. An empty
// document is one of AWS' own, which names no issuer of ours.
func (m move) comparePolicies(what string, keep func(awspolicy.Policy) awspolicy.Policy, documents []string) (issuer.Check, bool) {
	var all awspolicy.Policy
	for _, document := range slices.DeleteFunc(documents, func(document string) bool { return document == "" }) {
		policy, err := parseIAMPolicy(document)
		if err != nil {
			return finding(idPolicies, issuer.Unknown, "See for yourself that it doesn't name "+m.from.Address()+", then waive this finding.", "%s can't be read: %v", what, err), true
		}
		all.Statements = append(all.Statements, policy.Statements...)
	}
	if keep != nil {
		all = keep(all)
	}
	statement, found := all.Unequal(m.from, m.to)
	return fail(idPolicies, "Make it hold for "+m.to.Address()+" as it does for "+m.from.Address()+", and keep both until the drop.",
		"statement %s in %s treats the two issuers differently", statement.Name(), what), found
}

// listPolicies returns the roles with their inline policies, and the account's own managed policies by ARN.
func (c *IAM) listPolicies(ctx context.Context) (roles []types.RoleDetail, managed map[string]string, err error) {
	managed = map[string]string{}
	pages := iam.NewGetAccountAuthorizationDetailsPaginator(c.api, &iam.GetAccountAuthorizationDetailsInput{
		Filter: []types.EntityType{types.EntityTypeRole, types.EntityTypeLocalManagedPolicy},
	})
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, nil, failed("iam:GetAccountAuthorizationDetails", "the account", err)
		}
		roles = append(roles, page.RoleDetailList...)
		for _, policy := range page.Policies {
			for _, version := range policy.PolicyVersionList {
				if version.IsDefaultVersion {
					managed[aws.ToString(policy.Arn)] = aws.ToString(version.Document)
				}
			}
		}
	}
	return roles, managed, nil
}
