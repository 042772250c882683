package oidc

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	"github.com/aws/aws-sdk-go-v2/service/iam/types"

	"issuer-migrate/internal/awspolicy"
	"issuer-migrate/internal/english"
	"issuer-migrate/pkg/issuer"
)

// defaultTrustQuota is the size of a trust policy that every account may have.
const defaultTrustQuota = 2048

// Roles is what a change of issuer means for the account's IAM roles.
type Roles struct {
	// Trusting has the ARNs of the roles that trust the outgoing issuer.
	Trusting []string
	// Checks has a roles.trust finding, with the role's name as its Subject, for
	// each role that would refuse the incoming issuer.
	Checks issuer.Checks
	// Changes lists the edits that were made.
	Changes []string
}

// move is a change from one provider to another.
type move struct {
	*Client
	from, to awspolicy.Provider
	toURL    string
	edit     bool
	leave    func(role string) bool
}

// Roles checks that every role of the account that trusts the issuer `from`
// treats the tokens of `to` alike. With edit it adds the statements that are
// missing, provided that `to` has a provider; it never changes or removes one.
// Roles of other accounts are out of its sight.
//
// What could not be read is an unknown check. An edit that fails is a finding for
// that role and part of the error; the other roles are edited all the same.
func (c *Client) Roles(ctx context.Context, from, to string, edit bool) (Roles, error) {
	return c.roles(ctx, from, to, edit, nil)
}

// EditRoles is Roles with edit, but an edit that fails is only a finding. If leave is set, the roles whose names it accepts stay as they are.
func (c *Client) EditRoles(ctx context.Context, from, to string, leave func(role string) bool) Roles {
	roles, _ := c.roles(ctx, from, to, true, leave) // the checks have it
	return roles
}

func (c *Client) roles(ctx context.Context, from, to string, edit bool, leave func(role string) bool) (Roles, error) {
	var result Roles
	giveUp := func(err error) (Roles, error) {
		result.Checks = append(result.Checks, unknown(idTrust, err))
		return result, nil
	}
	a, err := c.account(ctx)
	if err != nil {
		return giveUp(err)
	}
	outgoing, err := c.provider(ctx, a.provider(from))
	if err != nil {
		return giveUp(err)
	}
	if !outgoing.exists {
		result.Checks = append(result.Checks, pass(idTrust, "account %s has no IAM OIDC provider for %s, so no role accepts its tokens", a.id, from))
		return result, nil
	}
	incoming, err := c.provider(ctx, a.provider(to))
	if err != nil {
		return giveUp(err)
	}

	m := move{c, a.provider(from), a.provider(to), to, edit && incoming.exists, leave}
	roles, err := c.listRoles(ctx)
	if err != nil {
		return giveUp(err)
	}
	var errs []error
	for _, role := range roles {
		if err := m.examine(ctx, role, &result); err != nil {
			errs = append(errs, fmt.Errorf("could not make role %s trust %s: %w", aws.ToString(role.RoleName), to, withRemedy(err)))
		}
	}
	switch {
	case len(result.Checks) > 0:
	case len(result.Trusting) == 0:
		result.Checks = append(result.Checks, pass(idTrust, "no role in account %s trusts %s", a.id, from))
	default:
		result.Checks = append(result.Checks, pass(idTrust, "every role that trusts %s (%d in account %s) trusts %s alike", from, len(result.Trusting), a.id, to))
	}
	if len(result.Trusting) > 0 {
		result.Checks = append(result.Checks, checkAudiences(outgoing, incoming))
	}
	return result, errors.Join(errs...)
}

func checkAudiences(outgoing, incoming provider) issuer.Check {
	const remedy = "List them in serviceAccountIssuerDiscovery.additionalAudiences, and add them to the provider with `issuer-migrate publish --yes`."
	switch missing := without(outgoing.audiences, incoming.audiences); {
	case !incoming.exists:
		return fail(idAudiences, "For a new issuer, run `issuer-migrate publish --yes`. An issuer that is not served publicly can't have one.",
			"roles trust %s, and %s doesn't exist", outgoing.arn, incoming.arn)
	case slices.Equal(missing, []string{issuer.STSAudience}): // going back to a provider that never had it
		return warn(idAudiences, "If a pod has come to ask for it, add it to that provider and to additionalAudiences.", "%s lacks the audience %s", incoming.arn, issuer.STSAudience)
	case len(missing) > 0:
		return fail(idAudiences, remedy, "%s lacks the audiences %s of the outgoing provider", incoming.arn, strings.Join(missing, ", "))
	}
	return pass(idAudiences, "%s has every audience of the outgoing provider", incoming.arn)
}

// listRoles returns the roles whose trust policy mentions any OIDC provider.
func (c *Client) listRoles(ctx context.Context) (roles []types.Role, err error) {
	pages := iam.NewListRolesPaginator(c.iam, &iam.ListRolesInput{MaxItems: aws.Int32(1000)})
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, failed("iam:ListRoles", "the account", err)
		}
		for _, role := range page.Roles {
			if strings.Contains(aws.ToString(role.AssumeRolePolicyDocument), "oidc-provider") {
				roles = append(roles, role)
			}
		}
	}
	slices.SortFunc(roles, func(a, b types.Role) int { return strings.Compare(aws.ToString(a.Arn), aws.ToString(b.Arn)) })
	return roles, nil
}

func trustOf(role types.Role) (awspolicy.Policy, error) {
	document := aws.ToString(role.AssumeRolePolicyDocument)
	if !strings.Contains(document, "{") { // IAM percent-encodes it
		decoded, err := url.PathUnescape(document)
		if err != nil {
			return awspolicy.Policy{}, err
		}
		document = decoded
	}
	return awspolicy.Parse(document)
}

// examine adds one role to the result, editing it if that is allowed and helps.
func (m move) examine(ctx context.Context, role types.Role, result *Roles) error {
	name := aws.ToString(role.RoleName)
	report := func(check issuer.Check) {
		check.Subject = name
		result.Checks = append(result.Checks, check)
	}
	policy, err := trustOf(role)
	if err != nil {
		report(finding(idTrust, issuer.Unknown, "See for yourself that it trusts "+m.toURL+", then waive this finding.", "the trust policy of role %s can't be read: %v", name, err))
		return nil
	}
	if !policy.Trusts(m.from) {
		return nil
	}
	result.Trusting = append(result.Trusting, aws.ToString(role.Arn))
	if denial, found := policy.Obstacle(m.from, m.to); found {
		report(fail(idTrust, "Change that statement so that it treats both issuers alike.", "statement %s of role %s denies tokens of %s that it lets pass from the outgoing issuer", denial.Name(), name, m.toURL))
		return nil
	}
	switch excess, wider, anySubject := policy.Excess(m.from, m.to); {
	case anySubject:
		report(fail(idTrust, "Give that statement the condition on the subject that the outgoing issuer's has.",
			"statement %s of role %s lets every service account of %s assume it, which those of the outgoing issuer can't", excess.Name(), name, m.toURL))
	case wider:
		report(warn(idTrust, "See that this is meant.", "statement %s of role %s may let in more tokens of %s than of the outgoing issuer", excess.Name(), name, m.toURL))
	}
	twins := policy.Twins(m.from, m.to)
	if len(twins) == 0 {
		return nil
	}
	texts := make([]string, len(twins))
	for i, twin := range twins {
		texts[i] = twin.String()
	}
	size := len(policy.With(twins...).String())
	if quota := m.trustQuota(ctx, size); size > quota {
		report(fail(idTrust, `Raise the IAM quota "Role trust policy length", or shorten the policy. It needs: `+strings.Join(texts, ", "),
			"the trust policy of role %s would grow to %d characters with %s, and the account allows %d", name, size, m.toURL, quota))
		return nil
	}
	if !m.edit || m.leave != nil && m.leave(name) {
		report(fail(idTrust, "Use --allow-role-edits, or add to its trust policy: "+strings.Join(texts, ", "), "role %s would refuse tokens of %s", name, m.toURL))
		return nil
	}
	change := fmt.Sprintf("add %s for %s to the trust policy of role %s", english.Plural(len(twins), "statement"), m.toURL, name)
	m.progress(change)
	if err := m.editTrust(ctx, name, func(now awspolicy.Policy) awspolicy.Policy { return now.With(now.Twins(m.from, m.to)...) }); err != nil {
		report(fail(idTrust, remedyFor(err)+" Or waive this role alone, or add to its trust policy: "+strings.Join(texts, ", "),
			"role %s would refuse tokens of %s, and could not be edited: %v", name, m.toURL, err))
		return err
	}
	result.Changes = append(result.Changes, change)
	return nil
}

// trustQuota returns the account's limit, asking only when the size is in doubt.
func (m move) trustQuota(ctx context.Context, size int) int {
	if size <= defaultTrustQuota {
		return defaultTrustQuota
	}
	summary, err := m.iam.GetAccountSummary(ctx, &iam.GetAccountSummaryInput{})
	if err != nil { // assuming the lowest limit can only block
		return defaultTrustQuota
	}
	return max(defaultTrustQuota, int(summary.SummaryMap["AssumeRolePolicySizeQuota"]))
}

// editTrust edits a trust policy as it is this moment, not as it was listed: an
// update replaces the whole. It returns once IAM shows the result.
func (c *Client) editTrust(ctx context.Context, name string, edit func(awspolicy.Policy) awspolicy.Policy) error {
	look := func() (edited string, done bool, err error) {
		out, err := c.iam.GetRole(ctx, &iam.GetRoleInput{RoleName: &name})
		if err != nil {
			return "", true, failed("iam:GetRole", "role "+name, err)
		}
		policy, err := trustOf(*out.Role)
		edited = edit(policy).String()
		return edited, err != nil || edited == policy.String(), err
	}
	edited, done, err := look()
	if done {
		return err
	}
	if _, err := c.iam.UpdateAssumeRolePolicy(ctx, &iam.UpdateAssumeRolePolicyInput{RoleName: &name, PolicyDocument: &edited}); err != nil {
		return failed("iam:UpdateAssumeRolePolicy", "role "+name, err)
	}
	if !c.await(ctx, "IAM to show the change", func() bool { _, done, err = look(); return done }) {
		return fmt.Errorf("IAM did not show the change within %s; something may be reverting it", c.Patience)
	}
	return err
}
