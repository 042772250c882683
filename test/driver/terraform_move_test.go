//go:build terraform

package driver

import (
	"fmt"
	"io"
	"net/url"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"issuer-migrate/internal/kops"
	steps "issuer-migrate/internal/text/terraform"
	"issuer-migrate/pkg/issuer"
	"issuer-migrate/pkg/oidc"
	"issuer-migrate/test/lab/awsfront"
	"issuer-migrate/test/terraform"
)

const (
	roleSpec = `  iam:
    legacy: false
    serviceAccountExternalPermissions:
    - {name: web, namespace: shop, aws: {inlinePolicy: '[{"Effect":"Allow","Action":"s3:ListAllMyBuckets","Resource":"*"}]'}}
`
	roleName    = "web.shop.sa." + name
	roleAddress = "aws_iam_role.web-shop-sa-driver-example-com"

	// ownRole is a role of the user's. Each of its providers is an ARN and the issuer without its scheme.
	ownRole = `resource "aws_iam_role" "own" {
  name = "own"
  assume_role_policy = jsonencode({ Version = "2012-10-17", Statement = [for p in [%s] : {
    Effect = "Allow", Principal = { Federated = p[0] }, Action = "sts:AssumeRoleWithWebIdentity"
    Condition = { StringEquals = { "${p[1]}:sub" = "system:serviceaccount:shop:own" } }
  }] })
}
`
	fromOutputs = "[local.iam_openid_connect_provider_arn, local.iam_openid_connect_provider_issuer]"
)

// terraformed is a cluster of which Terraform manages the documents, the provider and two roles: one
// of kOps', and one of the user's. The rest was made by kops itself, so every apply names those five.
type terraformed struct {
	*testing.T
	config aws.Config
	kops   *kops.CLI
	dir    string
	module terraform.Module
}

func providerOf(issuerURL string) string {
	return "arn:aws:iam::" + awsfront.Account + ":oidc-provider/" + strings.TrimPrefix(issuerURL, "https://")
}

func (c terraformed) render(fields issuer.Fields) {
	must(c.kops.Write(c.Context(), must(c.kops.Spec(c.Context())), fields))
	plainKops(c.T, "", "update", "cluster", "--target=terraform", "--out", c.dir, "--create-kube-config=false")
}

func (c terraformed) paste(line string) (string, error) {
	targets := "-target=aws_s3_object.discovery-json -target=aws_s3_object.keys-json -target=" + steps.ProviderAddress(name) + " -target=aws_iam_role.own -target=" + roleAddress
	return c.module.Paste(line, "TF_CLI_ARGS_apply=-auto-approve "+targets, "TF_CLI_ARGS_plan="+targets)
}

// follow pastes the commands that `next --terraform` prints.
func (c terraformed) follow(stage steps.Stage) {
	c.Helper()
	stage.Dir, stage.Cluster = c.dir, name
	for _, line := range stage.Commands() {
		if output, err := c.paste(line); err != nil {
			c.Fatalf("%s: %v\n%s", line, err, output)
		}
	}
}

// wantServed fails unless the store has documents that name the issuer, and the issuer has a provider.
func (c terraformed) wantServed(issuerURL string, store issuer.Store) {
	c.Helper()
	for path, want := range map[string]string{issuer.DiscoveryPath: `"` + issuerURL + `"`, issuer.KeysPath: `"keys"`} {
		object, err := s3.NewFromConfig(c.config).GetObject(c.Context(), &s3.GetObjectInput{Bucket: &store.Bucket, Key: aws.String(store.Key(path))})
		if err != nil || !strings.Contains(string(must(io.ReadAll(object.Body))), want) {
			c.Fatalf("%s of %s is gone, or lacks %s: %v", path, issuerURL, want, err)
		}
	}
	if _, err := iam.NewFromConfig(c.config).GetOpenIDConnectProvider(c.Context(), &iam.GetOpenIDConnectProviderInput{OpenIDConnectProviderArn: aws.String(providerOf(issuerURL))}); err != nil {
		c.Fatalf("the provider of %s: %v", issuerURL, err)
	}
}

func (c terraformed) writeOwnRole(providers ...string) {
	terraform.Write(c.T, c.dir, "own.tf", fmt.Appendf(nil, ownRole, strings.Join(providers, ", ")))
}

// trusts reports whether the role has the issuer both as a principal and in a condition.
func (c terraformed) trusts(roleName, issuerURL string) bool {
	role := must(iam.NewFromConfig(c.config).GetRole(c.Context(), &iam.GetRoleInput{RoleName: aws.String(roleName)}))
	policy := must(url.PathUnescape(*role.Role.AssumeRolePolicyDocument))
	return strings.Contains(policy, providerOf(issuerURL)) && strings.Contains(policy, strings.TrimPrefix(issuerURL, "https://")+":sub")
}

func TestTerraformMovesBetweenStoresAndBack(t *testing.T) {
	// Behind a CDN, kOps asks nothing of the bucket's access settings.
	const oldURL, newURL = "https://cdn.example.com/old", "https://cdn.example.com/new"
	oldStore, newStore := issuer.Store{Bucket: "oidc", Prefix: "old"}, issuer.Store{Bucket: "oidc", Prefix: "new"}
	c := terraformed{T: t, config: create(t), kops: &kops.CLI{Path: "kops", Name: name}, dir: t.TempDir()}
	ctx := t.Context()
	spec := string(must(c.kops.Spec(ctx)).Manifest.Source().Data)
	plainKops(t, strings.Replace(spec, "  iam:\n    legacy: false\n", roleSpec, 1), "replace", "-f", "-")
	c.render(issuer.Fields{Issuer: oldURL, Discovery: &issuer.Discovery{Store: oldStore.String(), EnableProvider: true}})
	c.writeOwnRole(fromOutputs)
	c.module = terraform.Init(t, c.dir, *c.config.BaseEndpoint, c.config.Region)
	c.follow(steps.Stage{})
	c.wantServed(oldURL, oldStore)

	cluster := must(c.kops.Spec(ctx)).Cluster
	m, checks, err := issuer.Resolve(cluster, issuer.Target{Store: newStore.String(), To: newURL, BucketRegion: "us-east-1"}, nil)
	if err != nil || checks.Blocked() || !m.ServesOld() {
		t.Fatal(m, checks, err)
	}
	// As publish --allow-role-edits leaves the provider and the role.
	must(iam.NewFromConfig(c.config).CreateOpenIDConnectProvider(ctx, &iam.CreateOpenIDConnectProviderInput{
		Url: &m.To, ClientIDList: []string{"amazonaws.com", issuer.STSAudience}, ThumbprintList: []string{strings.Repeat("0", 40)},
	}))
	roles := oidc.New(c.config, oidc.Options{}).IAM
	seen, _ := roles.StillTrusted(ctx, oldURL, newURL, nil)
	addTwins := func(want int) {
		t.Helper()
		if edited := roles.EditRoles(ctx, oldURL, newURL, nil); len(edited.Changes) != want {
			t.Fatalf("%+v", edited)
		}
	}
	addTwins(2)
	wantBoth := func(when string) {
		t.Helper()
		t.Log(when)
		c.wantServed(oldURL, oldStore)
		c.wantServed(newURL, newStore)
		for _, role := range []string{roleName, "own"} {
			if !c.trusts(role, oldURL) || !c.trusts(role, newURL) {
				t.Fatalf("%s, role %s doesn't trust both issuers", when, role)
			}
		}
	}
	signWith := func(issuerURL string) steps.Stage {
		return steps.Stage{BothInUse: true, SignerChanges: true, Provider: providerOf(issuerURL)}
	}

	// What the steps are for: a plain apply would replace all three.
	c.render(m.Fields(issuer.Switch, cluster))
	if output, _ := c.paste("terraform plan"); !strings.Contains(output, "3 to add, 2 to change, 3 to destroy") {
		t.Errorf("a plain plan of the switch gives\n%s", output)
	}
	c.render(m.Fields(issuer.Trust, cluster))
	c.follow(steps.Stage{BothInUse: true})
	addTwins(1) // that apply took the twin out of the user's role, and the gate before the switch puts it back
	c.render(m.Fields(issuer.Switch, cluster))
	if output, err := c.paste("terraform apply"); err == nil || !strings.Contains(output, "prevent_destroy") {
		t.Fatalf("after trust, a plain apply of the switch gives %v\n%s", err, output)
	}

	// The user's code doesn't have the twin, so the steps stop before the apply.
	lines := steps.Stage{Dir: c.dir, Cluster: name, BothInUse: true, SignerChanges: true, Provider: providerOf(newURL)}.Commands()
	for i, line := range lines {
		output, err := c.paste(line)
		if last := i == len(lines)-1; (err != nil) != last || last && !strings.Contains(output, "name both in their code: aws_iam_role.own\n") {
			t.Fatalf("%s: %v\n%s", line, err, output)
		}
	}
	if !c.trusts("own", oldURL) || !c.trusts("own", newURL) {
		t.Fatal("the refused switch changed the user's role")
	}
	c.writeOwnRole(fromOutputs, fmt.Sprintf("[%q, %q]", providerOf(newURL), strings.TrimPrefix(newURL, "https://")))

	for run := range 2 {
		c.follow(signWith(newURL))
		wantBoth(fmt.Sprint("after run ", run+1, " of the switch"))
	}
	if output := c.module.Must("output", "-raw", "iam_openid_connect_provider_arn"); output != providerOf(oldURL) {
		t.Errorf("after the switch, other states read the provider %s", output)
	}
	c.render(m.Fields(issuer.Trust, cluster))
	c.follow(signWith(oldURL))
	wantBoth("back at trust")
	c.render(m.Fields(issuer.Switch, cluster))
	c.follow(signWith(newURL))
	wantBoth("before the drop")
	if _, checks := roles.StillTrusted(ctx, oldURL, newURL, seen); len(seen) != 2 || !checks.Open() {
		t.Errorf("of %v: %+v", seen, checks)
	}

	c.render(m.Fields(issuer.Drop, cluster))
	c.follow(steps.Stage{})
	c.wantServed(oldURL, oldStore)
	c.wantServed(newURL, newStore)
	for _, role := range []string{roleName, "own"} {
		if c.trusts(role, oldURL) || !c.trusts(role, newURL) {
			t.Errorf("after the drop, role %s should trust the new issuer alone", role)
		}
	}
	// That is what an apply without the overrides does to the roles, and before the drop it would be found.
	if _, checks := roles.StillTrusted(ctx, oldURL, newURL, seen); len(checks) != 2 || !checks.Blocked() {
		t.Errorf("%+v", checks)
	}
	c.writeOwnRole(fromOutputs)
	c.follow(steps.Stage{})
	if output, err := c.paste("terraform plan -detailed-exitcode"); err != nil {
		t.Errorf("something is left to change: %v\n%s", err, output)
	}

	// Going back from a first migration takes the block out of the spec, and must leave what was published.
	c.render(issuer.Fields{Issuer: oldURL, Additional: []string{newURL}})
	c.writeOwnRole(fmt.Sprintf("[%q, %q]", providerOf(newURL), strings.TrimPrefix(newURL, "https://"))) // the outputs are gone
	c.follow(steps.Stage{SignerChanges: true})
	c.wantServed(newURL, newStore)
}
