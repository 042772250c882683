package aws

import (
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/iam"

	"issuer-migrate/pkg/issuer"
	"issuer-migrate/pkg/oidc"
	"issuer-migrate/test/lab/awsfront"
)

// move is a cluster on its way from one published site to another.
type move struct {
	*world
	old oidc.Site
}

func newMove(t *testing.T) move {
	w := newWorld(t)
	w.published()
	old := w.site
	w.site = newSite("eu-west-1")
	w.published()
	return move{w, old}
}

// document is a policy of the statements, in which OLD and NEW stand for the providers.
func (m move) document(statements ...string) *string {
	return aws.String(strings.NewReplacer(
		`"OLD"`, `"`+providerARN(m.old)+`"`, "OLD:", strings.TrimPrefix(m.old.Issuer, "https://")+":",
		`"NEW"`, `"`+providerARN(m.site)+`"`, "NEW:", strings.TrimPrefix(m.site.Issuer, "https://")+":",
	).Replace(`{"Version":"2012-10-17","Statement":[` + strings.Join(statements, ",") + `]}`))
}

// trusting makes a role from the statements of a document.
func (m move) trusting(statements ...string) (name, arn string) {
	return m.role(*m.document(statements...))
}

func (m move) trust(name string) []string {
	return statementsOf(must(url.PathUnescape(*must(m.iam.GetRole(m.Context(), &iam.GetRoleInput{RoleName: &name})).Role.AssumeRolePolicyDocument)))
}

func (m move) roles(edit bool) oidc.Roles {
	if edit {
		return m.client.IAM.EditRoles(m.Context(), m.old.Issuer, m.site.Issuer, nil)
	}
	return m.client.IAM.Roles(m.Context(), m.old.Issuer, m.site.Issuer)
}

func (m move) assumes(role string, s oidc.Site, sub string) bool {
	return !m.client.Prover.AssumeRole(m.Context(), role, sign(clusterKey, s.Issuer, sub, issuer.STSAudience, time.Hour)).Blocked()
}

const (
	allowShop = `{"Sid":"Shop","Effect":"Allow","Principal":{"Federated":"OLD"},"Action":"sts:AssumeRoleWithWebIdentity",
		"Condition":{"StringLike":{"OLD:sub":"system:serviceaccount:shop:*"},"StringEquals":{"OLD:aud":"sts.amazonaws.com"}}}`
	denyGuest = `{"Effect":"Deny","Principal":{"Federated":"OLD"},"Action":"sts:AssumeRoleWithWebIdentity","Condition":{"StringEquals":{"OLD:sub":"system:serviceaccount:shop:guest"}}}`
	allowEC2  = `{"Effect":"Allow","Principal":{"Service":"ec2.amazonaws.com"},"Action":"sts:AssumeRole","Condition":{"StringEquals":{"sts:ExternalId":"a+b c%20"}}}`
)

func TestRoleGetsTwinsAndLosesNothing(t *testing.T) {
	m := newMove(t)
	name, arn := m.trusting(allowEC2, allowShop, denyGuest)
	bystander, _ := m.trusting(allowEC2)
	before := m.trust(name)

	m.readOnly(awsfront.Settings{}, func() {
		roles := m.roles(false)
		m.expect(roles.Checks, "roles.trust", issuer.Fail, strings.TrimPrefix(m.site.Issuer, "https://")+`:sub":"system:serviceaccount:shop:*"`)
		m.expectFix(roles.Checks, "roles.trust", flag("--allow-role-edits"))
		if !slices.Equal(roles.Trusting, []string{arn}) || !slices.ContainsFunc(roles.Checks, func(c issuer.Check) bool { return c.Subject == name }) {
			t.Errorf("Roles = %+v", roles)
		}
	})
	if m.assumes(arn, m.site, subject) {
		t.Fatal("the role takes the new issuer before the edit")
	}

	m.front.Set(awsfront.Settings{IAMDelay: time.Second})
	if roles := m.roles(true); roles.Checks.Blocked() || len(roles.Changes) != 1 {
		t.Fatalf("Roles = %+v", roles)
	}
	m.wait(20 * time.Second)
	m.expect(m.client.Prover.AssumeRole(t.Context(), arn, token(m.site.Issuer)), "sts.assume-role", issuer.Pass, "")
	m.wait(0)
	if after := m.trust(name); len(after) != 5 || !slices.Equal(after[:3], before) || len(m.trust(bystander)) != 1 {
		t.Errorf("the trust policy became %q", after)
	}
	for _, site := range []oidc.Site{m.old, m.site} {
		for sub, want := range map[string]bool{subject: true, "system:serviceaccount:shop:guest": false, "system:serviceaccount:bank:web": false} {
			if m.assumes(arn, site, sub) != want {
				t.Errorf("%s of %s: assumes = %t", sub, site.Issuer, !want)
			}
		}
	}
	m.readOnly(awsfront.Settings{}, func() {
		m.expect(m.roles(true).Checks, "roles.trust", issuer.Pass, "")
		m.expect(m.client.IAM.EditRoles(t.Context(), m.site.Issuer, m.old.Issuer, nil).Checks, "roles.trust", issuer.Pass, "")
	})
}

func TestRolesThatNoEditHelps(t *testing.T) {
	m := newMove(t)
	m.trusting(strings.Replace(allowShop, "shop:*", strings.Repeat("x", 900), 1))
	m.trusting(allowShop, `{"Sid":"OnlyWeb","Effect":"Deny","Principal":{"AWS":"*"},"Action":"sts:AssumeRoleWithWebIdentity","Condition":{"StringNotEquals":{"OLD:sub":"`+subject+`"}}}`)
	m.readOnly(awsfront.Settings{}, func() {
		checks := m.roles(true).Checks
		m.expect(checks, "roles.trust", issuer.Fail, "the account allows 2048")
		m.expect(checks, "roles.trust", issuer.Fail, `"OnlyWeb"`)
	})
}

func TestRolesNeedTheNewProvider(t *testing.T) {
	m := newMove(t)
	m.trusting(allowShop)
	m.old.Audiences = []string{"backup"}
	m.publish(m.old)
	m.expect(m.roles(false).Checks, "roles.audiences", issuer.Fail, "backup")
	m.site = newSite("eu-west-1")
	m.readOnly(awsfront.Settings{}, func() { m.expect(m.roles(true).Checks, "roles.audiences", issuer.Fail, "doesn't exist") })
}

func TestFirstIRSANeedsNoListOfRoles(t *testing.T) {
	w := newWorld(t)
	w.front.Set(faults(awsfront.Fault{Kind: awsfront.Deny, Call: "iam:ListRoles"}))
	w.expect(w.client.IAM.Roles(t.Context(), "https://api.internal.prod.example.com", w.site.Issuer).Checks, "roles.trust", issuer.Pass, "no IAM OIDC provider")
}

func TestRolesOverPagesAndFaults(t *testing.T) {
	m := newMove(t)
	var roles []string
	for range 5 {
		name, _ := m.trusting(allowShop)
		roles = append(roles, name)
	}
	before := m.trust(roles[0])

	m.front.Set(awsfront.Settings{RolesPerPage: 2, Faults: []awsfront.Fault{{Kind: awsfront.Deny, Call: "iam:ListRoles", After: 1}}})
	m.expect(m.roles(true).Checks, "roles.trust", issuer.Unknown, "Allow iam:ListRoles")

	m.front.Set(faults(awsfront.Fault{Kind: awsfront.Deny, Call: "iam:UpdateAssumeRolePolicy", After: 2}))
	partial := m.roles(true)
	m.expect(partial.Checks, "roles.trust", issuer.Fail, "Allow iam:UpdateAssumeRolePolicy")
	if len(partial.Changes) != 2 {
		t.Errorf("changes %q", partial.Changes)
	}

	m.front.Set(awsfront.Settings{RolesPerPage: 4, Faults: []awsfront.Fault{
		{Kind: awsfront.Throttle, Call: "iam:ListRoles", Every: 2}, {Kind: awsfront.LostReply, Call: "iam:UpdateAssumeRolePolicy", Every: 2},
	}})
	if rest := m.roles(true); len(rest.Changes) != 3 || len(rest.Trusting) != 5 || rest.Checks.Blocked() {
		t.Errorf("Roles = %+v", rest)
	}
	for _, name := range roles {
		if after := m.trust(name); len(after) != 2 || after[0] != before[0] {
			t.Errorf("%s: %q", name, after)
		}
	}
}

func TestARoleThatCannotBeEditedStopsNoOther(t *testing.T) {
	m := newMove(t)
	var names, arns []string
	for range 4 {
		name, arn := m.trusting(allowShop)
		names, arns = append(names, name), append(arns, arn)
	}
	limited := m.as(awsfront.Caller{Policy: `{"Statement":[{"Effect":"Allow","Action":"*","Resource":"*"},
		{"Effect":"Deny","Action":"iam:UpdateAssumeRolePolicy","Resource":"` + arns[0] + `"}]}`})
	roles := limited.client.IAM.EditRoles(t.Context(), m.old.Issuer, m.site.Issuer, func(name string) bool { return name == names[2] })
	m.expect(roles.Checks, "roles.trust", issuer.Fail, "Allow iam:UpdateAssumeRolePolicy")
	for i, want := range []bool{false, true, false, true} {
		if m.assumes(arns[i], m.site, subject) != want {
			t.Errorf("role %d takes the new issuer: %t", i, !want)
		}
	}
	waivers := []issuer.Waiver{{ID: "roles.trust", Subject: names[0]}, {ID: "roles.trust", Subject: names[2]}}
	if !roles.Checks.Waive(waivers[:1]).Blocked() || roles.Checks.Waive(waivers).Blocked() {
		t.Errorf("each of the two should take its own waiver:\n%s", show(roles.Checks))
	}
}

func TestARoleOpenToAllOfTheNewIssuerIsNotAlike(t *testing.T) {
	m := newMove(t)
	_, arn := m.trusting(allowShop, `{"Sid":"Quick","Effect":"Allow","Principal":{"Federated":"`+providerARN(m.site)+`"},"Action":"sts:AssumeRoleWithWebIdentity"}`)
	if stranger := "system:serviceaccount:bank:web"; m.assumes(arn, m.old, stranger) || !m.assumes(arn, m.site, stranger) {
		t.Fatal("the role treats both alike")
	}
	m.expect(m.roles(false).Checks, "roles.trust", issuer.Fail, `"Quick" of role`)
}
