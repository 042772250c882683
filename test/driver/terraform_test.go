//go:build terraform

package driver

import (
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/iam"

	"issuer-migrate/internal/kops"
	"issuer-migrate/pkg/issuer"
	"issuer-migrate/pkg/oidc"
	"issuer-migrate/test/terraform"
)

func TestTerraformOfKopsImportsTheProvider(t *testing.T) {
	config, ctx, dir := create(t), t.Context(), t.TempDir()
	k := &kops.CLI{Path: "kops", Name: name}
	spec := must(k.Spec(ctx))
	m, checks, err := issuer.Resolve(spec.Cluster, issuer.Target{Store: "s3://oidc/a", To: "https://cdn.example.com", BucketRegion: "us-east-1"}, nil)
	if err != nil || checks.Blocked() {
		t.Fatal(checks, err)
	}
	// As publish leaves it before the switch.
	must(iam.NewFromConfig(config).CreateOpenIDConnectProvider(ctx, &iam.CreateOpenIDConnectProviderInput{
		Url: &m.To, ClientIDList: []string{"amazonaws.com", issuer.STSAudience}, ThumbprintList: []string{strings.Repeat("0", 40)},
	}))
	must(k.Write(ctx, spec, m.Fields(issuer.Switch, spec.Cluster)))
	plainKops(t, "", "update", "cluster", "--target=terraform", "--out", dir, "--create-kube-config=false")

	block := must(oidc.New(config, oidc.Options{}).IAM.ImportBlock(ctx, oidc.Site{Issuer: m.To, Store: *m.Store, Cluster: name}))
	_, address, _ := strings.Cut(strings.Split(block, "\n")[1], "= ")
	// The rest of this cluster was not made by Terraform.
	apply := []string{"apply", "-auto-approve", "-target", address}

	module := terraform.Init(t, dir, *config.BaseEndpoint, config.Region)
	if output, err := module.Run(apply...); err == nil || !strings.Contains(output, "EntityAlreadyExists") {
		t.Fatalf("without the import block: %v\n%s", err, output)
	}
	terraform.Write(t, dir, "import.tf", []byte(block))
	if output := module.Must(apply...); !strings.Contains(output, "1 imported, 0 added") || !strings.Contains(output, "0 destroyed") {
		t.Error(output)
	}
}
