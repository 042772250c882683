package cli

import (
	"slices"
	"testing"

	"github.com/spf13/cobra"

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
