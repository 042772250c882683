package kops

import (
	"strings"
	"testing"
)

func TestRollArgs(t *testing.T) {
	if err := CheckRollArgs([]string{"--validate-count=1", "--use-kubeconfig"}); err != nil {
		t.Error(err)
	}
	for _, arg := range []string{"--force", "--cloudonly", "--instance-group=nodes", "--ig=nodes", "--roles=node", "-i", "other.example.com", "--"} {
		if CheckRollArgs([]string{arg}) == nil {
			t.Errorf("%s was taken", arg)
		}
	}
}

func TestUpdateArgsThatWouldUndermineTheUpdateAreRefused(t *testing.T) {
	for _, arg := range []string{
		"--yes", "-y", "--target=terraform", "--phase=cluster", "--instance-group=nodes", "--prune", "--admin", "--state=s3://other",
		"--create-kube-config=true", "--allow-kops-downgrade", "--ssh-public-key=id.pub", "other.example.com", "--",
		"--lifecycle-overrides", "--api-server", // each would swallow the next word
		"--lifecycle-overrides=IAMRole", "--lifecycle-overrides=IAMRole=Skip", "--lifecycle-overrides=IAMRole=Ignore,",
		"--lifecycle-overrides=IAMRole=Ignore,LaunchTemplate=Ignore", `--lifecycle-overrides="ManagedFile=Ignore`,
	} {
		if CheckUpdateArgs([]string{arg}) == nil {
			t.Errorf("%s was taken", arg)
		}
	}
}

func TestOverridesAreMergedWithOurs(t *testing.T) {
	const flag, ours = "--lifecycle-overrides", "IAMRole=ExistsAndWarnIfChanges"
	for _, tc := range []struct {
		given     string
		keepRoles bool
		want      string
	}{
		{"", false, ""},
		{"", true, flag + " " + ours},
		{flag + "=IAMRole=Sync", false, flag + " IAMRole=Sync"},
		{flag + "=IAMRole=Sync,IAMRolePolicy=Ignore", true, flag + " IAMRolePolicy=Ignore," + ours},
		{flag + "=IAMRole=Ignore", true, flag + " IAMRole=Ignore"},
		{flag + "=IAMRole=Ignore " + flag + "=IAMRole=Sync", true, flag + " " + ours},
		{flag + "=SecurityGroup=Ignore --use-kubeconfig " + flag + "=VPC=Ignore", true, "--use-kubeconfig " + flag + " SecurityGroup=Ignore,VPC=Ignore," + ours},
	} {
		k := &CLI{UpdateArgs: strings.Fields(tc.given)}
		if err := CheckUpdateArgs(k.UpdateArgs); err != nil {
			t.Error(err)
		}
		if got := strings.Join(k.UpdateClusterArgs(tc.keepRoles)[3:], " "); got != tc.want {
			t.Errorf("%q, keeping roles %t: got %q, want %q", tc.given, tc.keepRoles, got, tc.want)
		}
	}
}
