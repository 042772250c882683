package aws

import (
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/iam"

	"issuer-migrate/pkg/issuer"
	"issuer-migrate/pkg/oidc"
	"issuer-migrate/test/lab/awsfront"
)

type statement struct {
	Sid, Effect string
	Action      []string
	Resource    any
}

// documentedPolicy returns the statements of the least IAM policy, with its placeholders filled in.
func documentedPolicy(values ...string) []statement {
	text := string(must(os.ReadFile("../../docs/examples/iam-policy.json")))
	var policy struct{ Statement []statement }
	must(0, json.Unmarshal([]byte(strings.NewReplacer(values...).Replace(text)), &policy))
	return policy.Statement
}

// A whole move and its cleanup, by a user who has the documented policy and no more.
func TestTheDocumentedPolicyIsEnough(t *testing.T) {
	for name, c := range map[string]struct {
		prepare func(*world)
		sids    []string
	}{
		"a new bucket":     {prepare: func(w *world) { w.site.CreateBucket = true }},
		"a bucket as made": {prepare: func(w *world) { w.bucketWithPolicy() }},
		"ACLs":             {prepare: (*world).oldBucket},
		"a CDN":            {prepare: func(w *world) { w.site.CreateBucket, w.site.CDN = true, &oidc.CDN{} }, sids: []string{"CreateCDN"}},
	} {
		t.Run(name, func(t *testing.T) {
			m := newMove(t)
			m.site = newSite("eu-west-1")
			m.site.Labels = map[string]string{"team": "shop"}
			c.prepare(m.world)
			role, arn := m.trusting(allowEC2, allowShop)
			ids := m.instances(m.site.Cluster)

			// user has the statements with these Sids, for a site.
			user := func(s oidc.Site, sids ...string) *world {
				address := strings.TrimPrefix(s.Issuer, "https://")
				if s.CDN != nil {
					address = "*.cloudfront.net"
				}
				all := documentedPolicy("BUCKET", s.Store.Bucket, "PREFIX", s.Store.Prefix, "ACCOUNT", awsfront.Account, "ISSUER-WITHOUT-HTTPS", address, "ROLE", "team/"+role)
				chosen := slices.DeleteFunc(all, func(s statement) bool {
					return !slices.ContainsFunc(sids, func(start string) bool { return strings.HasPrefix(s.Sid, start) })
				})
				return m.at(s).as(awsfront.Caller{Policy: asJSON(map[string]any{"Statement": chosen})})
			}
			open := func(what string, blocked bool, text string) {
				t.Helper()
				if blocked || strings.Contains(text, "could not") {
					t.Fatalf("%s:\n%s", what, text)
				}
			}

			reader := user(m.site, append(c.sids, "Read")...)
			if reader.site.CDN != nil {
				reader.site.Issuer = oidc.PendingIssuer
			}
			checks := append(reader.client.IAM.CheckAccount(t.Context(), m.site.Cluster, m.config.Region, ids), reader.preflight(reader.site)...)
			open("reading", checks.Blocked(), show(checks))
			if _, _, err := reader.client.Publisher.Publish(t.Context(), reader.site, false); err == nil {
				t.Fatal("the statements for reading are enough to publish")
			}

			writer := user(m.site, append(c.sids, "Read", "Write", "EditRoles")...)
			var said []string
			writer.client = oidc.New(writer.config, oidc.Options{Progress: func(line string) { said = append(said, line) }})
			if writer.site.CDN != nil {
				writer.createCDN()
				m.site = writer.site
			} else {
				_, checks, err := writer.client.Publisher.Publish(t.Context(), m.site, false)
				open("publishing", err != nil || checks.Blocked(), show(checks)+asJSON(err))
			}
			open("the policy's lock", strings.Contains(strings.Join(said, "\n"), "may not be written"), strings.Join(said, "\n"))
			checks = append(writer.client.Prover.Prove(t.Context(), m.site, token("x")), writer.client.IAM.EditRoles(t.Context(), m.old.Issuer, m.site.Issuer, nil).Checks...)
			open("the roles", checks.Blocked() || !m.assumes(arn, m.site, subject), show(checks))

			for _, s := range []oidc.Site{m.old, m.site} {
				_, checks := user(s, append(c.sids, "Read", "EditRoles", "Cleanup")...).retire(oidc.Retirement{Site: s, EditRoles: true})
				open("cleanup", checks.Blocked() || m.hasProvider(s) || len(m.at(s).keys()) > 0, show(checks))
			}
		})
	}
}

func TestWhatKopsNeedsFromTheSwitchOnIsTriedFirst(t *testing.T) {
	m := newMove(t)
	for action, resource := range map[string]string{
		"iam:ListOpenIDConnectProviders": "*", "iam:GetOpenIDConnectProvider": providerARN(m.old), "s3:GetBucketLocation": "*", "s3:GetObjectAcl": "*",
	} {
		policy := `{"Version":"2012-10-17","Statement":[{"Effect":"Allow","Action":"*","Resource":"*"},{"Effect":"Deny","Action":"` + action + `","Resource":"` + resource + `"}]}`
		limited := m.as(awsfront.Caller{Policy: policy})
		m.expect(limited.preflight(m.site), "permissions.aws", issuer.Fail, "Allow "+action)

		// With KOPS_AWS_ROLE_ARN, kops calls IAM as that role, and S3 as before.
		name, role := m.trusting(`{"Effect":"Allow","Principal":{"AWS":"arn:aws:iam::` + awsfront.Account + `:root"},"Action":"sts:AssumeRole"}`)
		must(m.iam.PutRolePolicy(t.Context(), &iam.PutRolePolicyInput{RoleName: &name, PolicyName: &name, PolicyDocument: &policy}))
		if checks := m.withKopsRole(role).preflight(m.site); checks.Blocked() != strings.HasPrefix(action, "iam:") {
			t.Errorf("with a role that lacks %s:\n%s", action, show(checks))
		}
	}

	// What didn't exist before publishing is tried after it.
	s := newSite("eu-west-1")
	s.CreateBucket = true
	m.front.Set(faults(awsfront.Fault{Kind: awsfront.Deny, Call: "s3:GetObjectAcl"}))
	_, checks, _ := m.client.Publisher.Publish(t.Context(), s, false)
	m.expect(checks, "permissions.aws", issuer.Fail, "Allow s3:GetObjectAcl")

	m.front.Set(awsfront.Settings{})
	if checks := m.preflight(m.site); strings.Contains(show(checks), "kops will change") {
		t.Errorf("kops would change the provider that we made:\n%s", show(checks))
	}
	m.site.Labels = map[string]string{"team": "shop"}
	m.expect(m.preflight(m.site), "permissions.aws", issuer.Warn, "iam:UntagOpenIDConnectProvider")
}
