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

const allowRoleEdits = "--allow-role-edits"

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
	*IAM
	from, to awspolicy.Provider
	toURL    string
	edit     bool
	leave    func(role string) bool
}

// Roles checks that every role of the account that trusts the issuer `from` treats the tokens
// of `to` alike, in all of its policies. Roles of other accounts are out of its sight.
func (c *IAM) Roles(ctx context.Context, from, to string) Roles {
	return c.roles(ctx, from, to, false, nil)
}

// EditRoles is Roles, but adds the statements that trust policies lack, provided that `to` has a provider.
// It never changes or removes one, and leaves alone the roles whose names leave accepts, if that is set.
// An edit that fails is a finding for that role; the other roles are edited all the same.
func (c *IAM) EditRoles(ctx context.Context, from, to string, leave func(role string) bool) Roles {
	return c.roles(ctx, from, to, true, leave)
}

func (c *IAM) roles(ctx context.Context, from, to string, edit bool, leave func(role string) bool) (result Roles) {
	giveUp := func(err error) Roles { return Roles{Checks: issuer.Checks{unknown(idTrust, err)}} }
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
		return result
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
	for _, role := range slices.DeleteFunc(roles, withoutProviders) {
		m.examine(ctx, role, &result)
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
		result.Checks = append(result.Checks, m.checkOtherPolicies(ctx, result.Trusting)...)
	}
	return result
}

func checkAudiences(outgoing, incoming provider) issuer.Check {
	const remedy = "List them in serviceAccountIssuerDiscovery.additionalAudiences, and add them to the provider with `issuer-migrate publish --yes`."
	switch missing := issuer.Without(outgoing.audiences, incoming.audiences); {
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

func (c *IAM) listRoles(ctx context.Context) (roles []types.Role, err error) {
	pages := iam.NewListRolesPaginator(c.api, &iam.ListRolesInput{MaxItems: aws.Int32(1000)})
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, failed("iam:ListRoles", "the account", err)
		}
		roles = append(roles, page.Roles...)
	}
	slices.SortFunc(roles, func(a, b types.Role) int { return strings.Compare(aws.ToString(a.Arn), aws.ToString(b.Arn)) })
	return roles, nil
}

// withoutProviders reports whether a role's trust policy mentions no OIDC provider at all.
func withoutProviders(role types.Role) bool {
	return !strings.Contains(aws.ToString(role.AssumeRolePolicyDocument), "oidc-provider")
}

func trustOf(role types.Role) (awspolicy.Policy, error) {
	return parseIAMPolicy(aws.ToString(role.AssumeRolePolicyDocument))
}

func parseIAMPolicy(document string) (awspolicy.Policy, error) {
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
func (m move) examine(ctx context.Context, role types.Role, result *Roles) {
	name := aws.ToString(role.RoleName)
	report := func(check issuer.Check) {
		check.Subject = name
		result.Checks = append(result.Checks, check)
	}
	policy, err := trustOf(role)
	if err != nil {
		report(finding(idTrust, issuer.Unknown, "See for yourself that it trusts "+m.toURL+", then waive this finding.", "the trust policy of role %s can't be read: %v", name, err))
		return
	}
	if !policy.Trusts(m.from) {
		return
	}
	result.Trusting = append(result.Trusting, aws.ToString(role.Arn))
	if denial, found := policy.Obstacle(m.from, m.to); found {
		report(fail(idTrust, "Change that statement so that it treats both issuers alike.", "statement %s of role %s denies tokens of %s that it lets pass from the outgoing issuer", denial.Name(), name, m.toURL))
		return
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
		return
	}
	size := len(policy.With(twins...).String())
	if quota := m.trustQuota(ctx, size); size > quota {
		report(fail(idTrust, `Raise the IAM quota "Role trust policy length", or shorten the policy. It needs: `+listOf(twins),
			"the trust policy of role %s would grow to %d characters with %s, and the account allows %d", name, size, m.toURL, quota))
		return
	}
	if policy.HasDeletedPrincipal() {
		report(fail(idTrust, removeDeletedPrincipal, "role %s would refuse tokens of %s, and can't be edited", name, m.toURL))
		return
	}
	if left := m.leave != nil && m.leave(name); left || !m.edit {
		check := fail(idTrust, "Use --allow-role-edits or, if Terraform or other code owns the role, add to its trust policy there: "+listOf(twins), "role %s would refuse tokens of %s", name, m.toURL)
		if !left {
			check = check.WithFlag(allowRoleEdits)
		}
		report(check)
		return
	}
	change := fmt.Sprintf("add %s for %s to the trust policy of role %s", english.Plural(len(twins), "statement"), m.toURL, name)
	m.progress(change)
	if err := m.editTrust(ctx, name, func(now awspolicy.Policy) awspolicy.Policy { return now.With(now.Twins(m.from, m.to)...) }); err != nil {
		report(fail(idTrust, remedyFor(err)+" Or waive this role alone, or add to its trust policy: "+listOf(twins),
			"role %s would refuse tokens of %s, and could not be edited: %v", name, m.toURL, err))
		return
	}
	result.Changes = append(result.Changes, change)
}

func listOf(statements []awspolicy.Statement) string {
	texts := make([]string, len(statements))
	for i, statement := range statements {
		texts[i] = statement.String()
	}
	return strings.Join(texts, ", ")
}

// trustQuota returns the account's limit, asking only when the size is in doubt.
func (m move) trustQuota(ctx context.Context, size int) int {
	if size <= defaultTrustQuota {
		return defaultTrustQuota
	}
	summary, err := m.api.GetAccountSummary(ctx, &iam.GetAccountSummaryInput{})
	if err != nil { // assuming the lowest limit can only block
		return defaultTrustQuota
	}
	return max(defaultTrustQuota, int(summary.SummaryMap["AssumeRolePolicySizeQuota"]))
}

// editTrust edits a trust policy as it is this moment, not as it was listed: an
// update replaces the whole. It returns once IAM shows the result.
func (c *IAM) editTrust(ctx context.Context, name string, edit func(awspolicy.Policy) awspolicy.Policy) error {
	look := func() (edited string, done bool, err error) {
		out, err := c.api.GetRole(ctx, &iam.GetRoleInput{RoleName: &name})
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
	if _, err := c.api.UpdateAssumeRolePolicy(ctx, &iam.UpdateAssumeRolePolicyInput{RoleName: &name, PolicyDocument: &edited}); err != nil {
		return failed("iam:UpdateAssumeRolePolicy", "role "+name, err)
	}
	if !c.await(ctx, "IAM to show the change", func() bool { _, done, err = look(); return done }) {
		return fmt.Errorf("IAM did not show the change within %s; something may be reverting it", c.timeout)
	}
	return err
}

// TrustPolicy returns a trust policy that lets one service account assume a role.
// It takes the audience of kOps' webhook and that of the AWS add-ons.
func (c *IAM) TrustPolicy(ctx context.Context, issuerURL, namespace, account string) (string, error) {
	if namespace == "" || account == "" {
		return "", errors.New("a trust policy needs a namespace and a service account")
	}
	a, err := c.account(ctx)
	if err != nil {
		return "", err
	}
	provider := a.provider(issuerURL)
	return awspolicy.Policy{}.With(awspolicy.Statement{
		Effect: awspolicy.Allow, Principal: awspolicy.Principal{"Federated": {string(provider)}}, Action: awspolicy.Values{awspolicy.WebIdentity},
		Condition: awspolicy.Conditions{"StringEquals": {
			provider.Key("sub"): {"system:serviceaccount:" + namespace + ":" + account},
			provider.Key("aud"): Site{}.audiences(),
		}},
	}).Indented(), nil
}
