package driver

import (
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/iam"

	"issuer-migrate/internal/kops"
	"issuer-migrate/pkg/issuer"
)

// The cluster also has a file asset with empty lines, and an audit setting that the temporary log overlays.
func TestOwnRolesAndCompressedUserData(t *testing.T) {
	config, ctx := create(t, "role: Master,", "role: Master, compressUserData: true,", "  channel: none", `  channel: none
  kubeAPIServer: {auditLogPath: /var/log/unused.log}
  fileAssets:
  - {name: notes, path: /etc/notes, content: "one\n\n\ntwo\n"}`), t.Context()
	k := &kops.CLI{Path: "kops", Name: name}

	// The cluster's owner keeps a role in their own way.
	client, role := iam.NewFromConfig(config), aws.String("masters."+name)
	const theirs = `{"Version":"2012-10-17","Statement":[{"Sid":"Theirs","Effect":"Allow","Action":"ec2:Describe*","Resource":"*"}]}`
	must(client.PutRolePolicy(ctx, &iam.PutRolePolicyInput{RoleName: role, PolicyName: role, PolicyDocument: aws.String(theirs)}))

	spec := must(k.Spec(ctx))
	m, _, _ := issuer.Resolve(spec.Cluster, issuer.Target{To: "https://new.example.com"}, nil)
	digest := must(k.BootDigest(ctx, spec))
	spec = must(k.Write(ctx, spec, m.Fields(issuer.Trust, spec.Cluster)))
	preview := func() kops.Pending { return must(k.Pending(ctx, spec.Cluster, true)) }

	check := preview().Check()
	_, advice, found := strings.Cut(check.Fix.Flag, "--update-arg=")
	if !check.Blocks() || !found || strings.Contains(check.Remedy, "--waive") {
		t.Fatalf("without overrides: %+v", check)
	}
	k.UpdateArgs = []string{advice}
	if err := kops.CheckUpdateArgs(k.UpdateArgs); err != nil {
		t.Fatal(err)
	}
	if pending := preview(); len(pending.Unrelated) > 0 || !slices.Contains(pending.Issuer, "LaunchTemplate/cp.masters."+name) {
		t.Errorf("with %s: %+v", advice, pending)
	}
	if err := k.Update(ctx, true); err != nil {
		t.Fatal(err)
	}
	if must(k.BootDigest(ctx, spec)) != digest {
		t.Error("our own change has altered the digest")
	}
	if got := must(k.Applied(ctx)).Issuers(); !got.Accepts(m.To) {
		t.Errorf("kOps rendered %v", got)
	}
	if policy := must(client.GetRolePolicy(ctx, &iam.GetRolePolicyInput{RoleName: role, PolicyName: role})); !strings.Contains(*policy.PolicyDocument, "Theirs") {
		t.Error("the update rewrote their role")
	}
}
