package cli

import (
	"slices"
	"testing"

	"github.com/spf13/cobra"

	"issuer-migrate/internal/text/terraform"
	"issuer-migrate/pkg/rollout"
)

func TestNextPrintsUsableCommandsWithTheUsersOverridesAndWithoutGroups(t *testing.T) {
	n := &nextCommand{invocation: &invocation{cmd: &cobra.Command{}}, settings: newSettings()}
	n.config.Kops = rollout.Kops{Path: "kops", Name: "c", UpdateArgs: []string{"--lifecycle-overrides=SecurityGroup=Ignore"}}
	got := n.rollOut("c.yaml", rollout.Step{KeepRoles: true, Groups: []string{"a"}, AllGroups: true})
	want := []string{
		"issuer-migrate guard -f c.yaml",
		"kops replace -f c.yaml --name c",
		"kops update cluster --create-kube-config=false --lifecycle-overrides SecurityGroup=Ignore,IAMRole=ExistsAndWarnIfChanges --yes --name c",
		"issuer-migrate status --record",
		"kops rolling-update cluster --instance-group-roles control-plane,apiserver --yes --name c",
		"issuer-migrate verify --yes",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestNextPrintsTheStepsForTerraform(t *testing.T) {
	n := &nextCommand{invocation: &invocation{cmd: &cobra.Command{}}, settings: newSettings(), terraform: "out"}
	n.config.Kops = rollout.Kops{Path: "kops", Name: "c"}
	got := n.rollOut("c.yaml", rollout.Step{KeepRoles: true, SignerChanges: true, Provider: "arn:new"})
	// The lifecycle override would leave the roles out of the output, and Terraform would delete them.
	want := append([]string{"kops update cluster --create-kube-config=false --target=terraform --out=out --name c"},
		terraform.Stage{Dir: "out", Cluster: "c", BothInUse: true, SignerChanges: true, Provider: "arn:new"}.Commands()...)
	if !slices.Equal(got[2:len(got)-1], want) {
		t.Errorf("got %q", got)
	}
}
