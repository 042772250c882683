package oidc

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	"github.com/aws/aws-sdk-go-v2/service/iam/types"

	"issuer-migrate/internal/awspolicy"
	"issuer-migrate/pkg/issuer"
)

// managedPolicyLimit is the most characters that IAM allows a managed policy.
const managedPolicyLimit = 6144

// AddonPermissions is where IAM has the permissions of kOps' add-ons.
type AddonPermissions struct {
	// Missing is true if the control plane's role has no policy of kOps'. Nothing else is filled in then.
	Missing bool
	// Made are the ARNs of the role's holds, and Attached those that it has, sorted. Others counts its other managed policies.
	Made, Attached []string
	Others         int
	// Covered is true if the attached holds allow all that kOps' policy for the role does.
	Covered bool
	// Needed are the holds for what the role or an add-on's role may do, and no attached hold allows.
	Needed []Hold
	// Leaving are the actions that only the attached holds allow.
	Leaving []string
	// RolePrefix and a role's name make its ARN.
	RolePrefix string
	// Roles has the statements of the add-ons' roles that exist, by account, as Addons.Kept has them.
	Roles map[string]string
}

// Hold is a managed policy that keeps permissions on the control plane's role. Its name follows from its text.
type Hold struct{ ARN, Document string }

// AddonPermissions reads the control plane's role, and the roles that are named by account.
func (c *IAM) AddonPermissions(ctx context.Context, controlPlane string, roles map[string]string) (AddonPermissions, error) {
	a, err := c.account(ctx)
	if err != nil {
		return AddonPermissions{}, withRemedy(err)
	}
	p, err := c.addonPermissions(ctx, "arn:"+a.partition+":iam::"+a.id+":", controlPlane, roles)
	return p, withRemedy(err)
}

func (c *IAM) addonPermissions(ctx context.Context, prefix, controlPlane string, roles map[string]string) (AddonPermissions, error) {
	inline, err := c.kopsPolicy(ctx, controlPlane)
	if err != nil || len(inline.Statements) == 0 {
		return AddonPermissions{Missing: true}, err
	}
	p, all := AddonPermissions{RolePrefix: prefix + "role/", Roles: map[string]string{}}, inline
	for _, account := range slices.Sorted(maps.Keys(roles)) {
		policy, err := c.kopsPolicy(ctx, roles[account])
		if err != nil {
			return p, err
		}
		if len(policy.Statements) > 0 {
			p.Roles[account], all = keptStatements(policy), all.With(policy.Statements...)
		}
	}
	held, err := c.readHolds(ctx, controlPlane, &p)
	if err != nil {
		return p, err
	}
	p.Covered = len(inline.Beyond(held).Statements) == 0
	p.Leaving = issuer.Without(held.Actions(), inline.Actions())
	for _, part := range all.Beyond(held).Split(managedPolicyLimit) {
		sum := sha256.Sum256([]byte(part.String()))
		p.Needed = append(p.Needed, Hold{fmt.Sprintf("%spolicy%s%s%x.%s", prefix, issuer.HoldPath, issuer.HoldPrefix, sum[:4], controlPlane), part.String()})
	}
	return p, nil
}

// kopsPolicy returns the inline policy that has the role's own name. It is empty if there is none.
func (c *IAM) kopsPolicy(ctx context.Context, role string) (awspolicy.Policy, error) {
	out, err := c.api.GetRolePolicy(ctx, &iam.GetRolePolicyInput{RoleName: &role, PolicyName: &role})
	if hasCode(err, "NoSuchEntity") {
		return awspolicy.Policy{}, nil
	} else if err != nil {
		return awspolicy.Policy{}, failed("iam:GetRolePolicy", role, err)
	}
	return parseIAMPolicy(aws.ToString(out.PolicyDocument))
}

// keptStatements writes a policy as kOps' inlinePolicy takes it, one statement a line.
func keptStatements(p awspolicy.Policy) string {
	lines := make([]string, len(p.Statements))
	for i, s := range p.Statements {
		lines[i] = fmt.Sprintf(`{"Sid":"%s%d",%s`, issuer.KeptSid, i+1, strings.TrimPrefix(s.String(), "{"))
	}
	return "[\n" + strings.Join(lines, ",\n") + "\n]\n"
}

// readHolds fills in Made, Attached and Others, and returns what the attached holds allow.
func (c *IAM) readHolds(ctx context.Context, role string, p *AddonPermissions) (held awspolicy.Policy, err error) {
	for pages := iam.NewListAttachedRolePoliciesPaginator(c.api, &iam.ListAttachedRolePoliciesInput{RoleName: &role}); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return held, failed("iam:ListAttachedRolePolicies", role, err)
		}
		for _, policy := range page.AttachedPolicies {
			if arn := aws.ToString(policy.PolicyArn); issuer.IsHold(arn) {
				p.Attached = append(p.Attached, arn)
			} else {
				p.Others++
			}
		}
	}
	slices.Sort(p.Attached)
	for pages := iam.NewListPoliciesPaginator(c.api, &iam.ListPoliciesInput{Scope: types.PolicyScopeTypeLocal, PathPrefix: aws.String(issuer.HoldPath)}); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return held, failed("iam:ListPolicies", "the account", err)
		}
		for _, policy := range page.Policies {
			arn := aws.ToString(policy.Arn)
			if _, of, _ := strings.Cut(path.Base(arn), "."); issuer.IsHold(arn) && of == role {
				p.Made = append(p.Made, arn)
			}
			if !slices.Contains(p.Attached, arn) {
				continue
			}
			out, err := c.api.GetPolicyVersion(ctx, &iam.GetPolicyVersionInput{PolicyArn: policy.Arn, VersionId: policy.DefaultVersionId})
			if err != nil {
				return held, failed("iam:GetPolicyVersion", arn, err)
			}
			document, err := parseIAMPolicy(aws.ToString(out.PolicyVersion.Document))
			if err != nil {
				return held, fmt.Errorf("%s: %w", arn, err)
			}
			held = held.With(document.Statements...)
		}
	}
	return held, nil
}

// CreateHold makes the policy, unless it exists. kOps attaches it.
func (c *IAM) CreateHold(ctx context.Context, h Hold) error {
	_, err := c.api.CreatePolicy(ctx, &iam.CreatePolicyInput{
		Path: aws.String(issuer.HoldPath), PolicyName: aws.String(path.Base(h.ARN)), PolicyDocument: &h.Document,
		Description: aws.String("Keeps the permissions of kOps' add-ons on the control plane while they move. issuer-migrate deletes it afterwards."),
	})
	if hasCode(err, "EntityAlreadyExists") {
		return nil
	}
	return withRemedy(failed("iam:CreatePolicy", h.ARN, err))
}

// DeleteHold deletes the policy, if it exists. IAM refuses while it is attached, and for a moment after.
func (c *IAM) DeleteHold(ctx context.Context, arn string) error {
	err := c.retryOn(ctx, "IAM to see that the policy is detached", func() error {
		_, err := c.api.DeletePolicy(ctx, &iam.DeletePolicyInput{PolicyArn: &arn})
		return err
	}, "DeleteConflict")
	if hasCode(err, "NoSuchEntity") {
		return nil
	}
	return withRemedy(failed("iam:DeletePolicy", arn, err))
}

// CheckKopsAudience finds out whether the issuer has a provider that takes the tokens of kOps' add-ons and of its webhook.
func (c *IAM) CheckKopsAudience(ctx context.Context, issuerURL string) issuer.Checks {
	a, err := c.account(ctx)
	if err != nil {
		return issuer.Checks{unknown(idProvider, err)}
	}
	switch p, err := c.provider(ctx, a.provider(issuerURL)); {
	case err != nil:
		return issuer.Checks{unknown(idProvider, err)}
	case !slices.Contains(p.audiences, issuer.KopsAudience):
		return issuer.Checks{fail(idProvider, runPublish+" If the provider is your own, add the audience to it.",
			"account %s has no IAM OIDC provider for %s with the audience %s", a.id, issuerURL, issuer.KopsAudience)}
	}
	return issuer.Checks{pass(idProvider, "the IAM OIDC provider of %s accepts the audience %s", issuerURL, issuer.KopsAudience)}
}
