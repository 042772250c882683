package aws

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/iam"

	"issuer-migrate/pkg/issuer"
	"issuer-migrate/pkg/oidc"
	"issuer-migrate/test/lab/awsfront"
)

func forNew(statement string) string {
	return strings.NewReplacer("OLD", "NEW", `"Sid":"`, `"Sid":"New`).Replace(statement)
}

func blockedSubjects(checks issuer.Checks, id string) (subjects []string) {
	for _, check := range checks {
		if check.ID == id && check.Blocks() {
			subjects = append(subjects, check.Subject)
		}
	}
	return slices.Sorted(slices.Values(subjects))
}

func TestARoleThatLosesTheOldIssuerIsFound(t *testing.T) {
	m := newMove(t)
	allowBank := strings.NewReplacer("shop", "bank", "Shop", "Bank").Replace(allowShop)
	edits := map[string]struct {
		trust []string
		lost  bool
	}{
		"both issuers":                    {[]string{allowShop, allowBank, forNew(allowShop), forNew(allowBank)}, false},
		"a denial that has no twin yet":   {[]string{allowShop, allowBank, denyGuest}, false},
		"a denial follows the signer":     {[]string{allowShop, allowBank, `{"Effect":"Deny","Principal":{"AWS":"*"},"Action":"sts:AssumeRoleWithWebIdentity","Condition":{"StringNotLike":{"NEW:sub":"system:*"}}}`}, true},
		"an account removed on purpose":   {[]string{allowShop, forNew(allowShop)}, false},
		"all of it follows the signer":    {[]string{forNew(allowShop), forNew(allowBank)}, true},
		"one statement follows it":        {[]string{allowShop, forNew(allowShop), forNew(allowBank)}, true},
		"only the conditions follow it":   {[]string{strings.ReplaceAll(allowShop, "OLD:", "NEW:")}, true},
		"no provider is left in the role": {[]string{allowEC2}, true},
	}
	roles := map[string]string{}
	for what := range edits {
		roles[what], _ = m.trusting(allowShop, allowBank)
	}
	deleted, _ := m.trusting(allowShop)
	m.trusting(forNew(allowShop))
	look := func(seen map[string][]string) (map[string][]string, issuer.Checks) {
		return m.client.IAM.StillTrusted(t.Context(), m.old.Issuer, m.site.Issuer, seen)
	}
	seen, checks := look(nil)
	if len(seen) != len(edits)+1 || checks.Blocked() {
		t.Fatalf("saw %v\n%s", seen, show(checks))
	}

	must(m.iam.DeleteRole(t.Context(), &iam.DeleteRoleInput{RoleName: &deleted}))
	for what, edit := range edits {
		must(m.iam.UpdateAssumeRolePolicy(t.Context(), &iam.UpdateAssumeRolePolicyInput{RoleName: aws.String(roles[what]), PolicyDocument: m.document(edit.trust...)}))
	}
	for range 2 { // a second look forgets nothing
		seen, checks = look(seen)
		for what, edit := range edits {
			if slices.Contains(blockedSubjects(checks, "roles.trust"), roles[what]) != edit.lost {
				t.Errorf("%s: want lost to be %t\n%s", what, edit.lost, show(checks))
			}
		}
	}
	if blocked := blockedSubjects(checks, "roles.trust"); len(blocked) != 5 {
		t.Errorf("blocked: %q", blocked)
	}

	m.front.Set(faults(awsfront.Fault{Kind: awsfront.Deny, Call: "iam:ListRoles"}))
	kept, checks := look(seen)
	m.expect(checks, "roles.trust", issuer.Unknown, "iam:ListRoles")
	if len(kept) != len(seen) {
		t.Errorf("a failed look left %v", kept)
	}
	must(m.iam.DeleteOpenIDConnectProvider(t.Context(), &iam.DeleteOpenIDConnectProviderInput{OpenIDConnectProviderArn: aws.String(providerARN(m.old))}))
	_, checks = look(seen)
	m.expect(checks, "roles.trust", issuer.Fail, "is gone")
	if _, checks = look(nil); len(checks) > 0 {
		t.Errorf("a cluster without IRSA gets\n%s", show(checks))
	}
}

func TestOtherPoliciesThatNameTheIssuerAreFound(t *testing.T) {
	const (
		bySubject  = `{"Sid":"Own","Effect":"Allow","Action":"s3:GetObject","Resource":"*","Condition":{"StringEquals":{"OLD:sub":"` + subject + `"}}}`
		byProvider = `{"Effect":"Allow","Action":"s3:GetObject","Resource":"*","Condition":{"StringEquals":{"aws:FederatedProvider":"OLD"}}}`
		chained    = `{"Effect":"Allow","Principal":{"AWS":"arn:aws:iam::` + awsfront.Account + `:root"},"Action":"sts:AssumeRole","Condition":{"StringEquals":{"aws:FederatedProvider":"OLD"}}}`
	)
	m, ctx := newMove(t), t.Context()
	role := func(statements ...string) *string {
		name, _ := m.trusting(statements...)
		return &name
	}
	managed := func(statement string) *string {
		return must(m.iam.CreatePolicy(ctx, &iam.CreatePolicyInput{PolicyName: aws.String(fmt.Sprint("policy-", names.Add(1))), PolicyDocument: m.document(statement)})).Policy.Arn
	}
	inline, attached, bounded, twinned, unconcerned, next := role(allowShop), role(allowShop), role(allowShop), role(allowShop), role(allowEC2), role(chained)
	for _, name := range []*string{inline, twinned, unconcerned} {
		must(m.iam.PutRolePolicy(ctx, &iam.PutRolePolicyInput{RoleName: name, PolicyName: aws.String("own"), PolicyDocument: m.document(bySubject)}))
	}
	must(m.iam.AttachRolePolicy(ctx, &iam.AttachRolePolicyInput{RoleName: twinned, PolicyArn: managed(forNew(bySubject))}))
	must(m.iam.AttachRolePolicy(ctx, &iam.AttachRolePolicyInput{RoleName: attached, PolicyArn: managed(byProvider)}))
	must(m.iam.PutRolePermissionsBoundary(ctx, &iam.PutRolePermissionsBoundaryInput{RoleName: bounded, PermissionsBoundary: managed(bySubject)}))

	checks := m.roles(true).Checks
	if got, want := blockedSubjects(checks, "roles.policies"), slices.Sorted(slices.Values([]string{*inline, *attached, *bounded, *next})); !slices.Equal(got, want) {
		t.Errorf("blocked %q, want %q\n%s", got, want, show(checks))
	}
	m.expect(checks, "roles.policies", issuer.Warn, "can't be searched")
	m.front.Set(faults(awsfront.Fault{Kind: awsfront.Deny, Call: "iam:GetAccountAuthorizationDetails"}))
	m.expect(m.roles(false).Checks, "roles.policies", issuer.Unknown, "Allow iam:GetAccountAuthorizationDetails")
}

func TestADeletedPrincipalIsNamedBeforeAnyEdit(t *testing.T) {
	m := newMove(t)
	statements := []string{allowShop, `{"Effect":"Allow","Principal":{"AWS":"AROAEXAMPLEEXAMPLE123"},"Action":"sts:AssumeRole"}`}
	name, _ := m.trusting(statements...) // as IAM shows it once that role is deleted
	m.readOnly(awsfront.Settings{}, func() {
		for _, edit := range []bool{false, true} {
			checks := m.roles(edit).Checks
			m.expect(checks, "roles.trust", issuer.Fail, "deleted user or role")
			m.expectFix(checks, "roles.trust", issuer.Fix{})
		}
		_, checks := m.retire(oidc.Retirement{Site: m.old, EditRoles: true})
		m.expect(checks, "cleanup.roles", issuer.Fail, "deleted user or role")
	})
	if _, err := m.iam.UpdateAssumeRolePolicy(t.Context(), &iam.UpdateAssumeRolePolicyInput{RoleName: &name, PolicyDocument: m.document(statements...)}); !oidc.Permanent(err) {
		t.Errorf("not permanent: %v", err)
	}
}
