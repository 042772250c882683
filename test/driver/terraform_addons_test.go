//go:build terraform

package driver

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"issuer-migrate/internal/kops"
	"issuer-migrate/pkg/issuer"
	"issuer-migrate/pkg/oidc"
	"issuer-migrate/pkg/rollout"
	"issuer-migrate/test/terraform"
)

// addonResources are what the steps change. The rest of the cluster was made by kops itself, so a whole apply is narrowed to these.
var addonResources = regexp.MustCompile(`resource "(aws_iam_role|aws_iam_role_policy|aws_iam_role_policy_attachment|aws_s3_object)" "([^"]*(?:-sa-|master|addons-bootstrap|cluster-completed)[^"]*)"`)

// The commands that `next --enable addon-roles --terraform` prints, there and back.
func TestTerraformMovesTheAddonsAndBack(t *testing.T) {
	config, ctx, dir := create(t), t.Context(), t.TempDir()
	k, cloud := &kops.CLI{Path: "kops", Name: name}, newAddonCloud(t, config)

	terraformed{T: t, kops: k, dir: dir}.render(issuer.Fields{Issuer: "https://cdn.example.com", Discovery: &issuer.Discovery{Store: "s3://oidc/a", EnableProvider: true}})
	terraform.Write(t, dir, "import.tf", fmt.Appendf(nil, "import {\n  to = aws_iam_role.%s\n  id = %q\n}\n", strings.ReplaceAll(controlPlane, ".", "-"), controlPlane))
	module, targets := terraform.Init(t, dir, *config.BaseEndpoint, config.Region), map[string]bool{}
	apply := func(line string) {
		t.Helper()
		for _, found := range addonResources.FindAllStringSubmatch(string(must(os.ReadFile(filepath.Join(dir, "kubernetes.tf")))), -1) {
			targets["-target="+found[1]+"."+found[2]] = true
		}
		args := []string{"-auto-approve"}
		if !strings.Contains(line, "-target") {
			args = slices.AppendSeq(args, maps.Keys(targets))
		}
		if output, err := module.Paste(line, "TF_CLI_ARGS_apply="+strings.Join(args, " ")); err != nil {
			t.Fatalf("%s: %v\n%s", line, err, output)
		}
	}
	apply("terraform apply")

	// take runs a step's commands. Where those ask guard for the second time, it calls between.
	take := func(step issuer.AddonStep, edit func(*issuer.AddonFields), between func()) {
		t.Helper()
		spec := must(k.Spec(ctx))
		fields := spec.Cluster.AddonFields()
		edit(&fields)
		file := filepath.Join(t.TempDir(), "cluster.yaml")
		terraform.Write(t, "", file, must(spec.Manifest.WithAddons(fields)).Source().Data)
		for _, command := range (rollout.AddonEdit{Step: step}).RollOut(rollout.Kops{Path: "kops", Name: name}, file, dir)[1:] {
			switch words := strings.Fields(command.Line); {
			case len(command.Own) > 0:
				between()
			case words[0] == "kops":
				plainKops(t, "", words[1:]...)
			case words[0] == "terraform":
				apply(command.Line)
			}
		}
		if applied := must(k.Applied(ctx)).AddonFields(); !applied.Equal(fields) || !slices.Equal(cloud.look().Attached, fields.Hold) {
			t.Fatalf("after %s, %+v is applied, and IAM has %+v", step, applied, cloud.look())
		}
	}
	release := func(f *issuer.AddonFields) { f.Hold, f.Kept = nil, nil }

	published := cloud.channel()
	take(issuer.StepHold, cloud.hold, nil)
	var made oidc.AddonPermissions
	take(issuer.StepRoles, func(f *issuer.AddonFields) { f.OwnRoles = true }, func() {
		if made = cloud.look(); cloud.channel() != published || must(k.Applied(ctx)).ExternalPermissions {
			t.Error("the apply for the roles has published the add-ons")
		}
	})
	if !made.Covered || made.Roles["dns-controller"] == "" || !maps.Equal(made.Roles, cloud.look().Roles) || cloud.channel() == published {
		t.Fatalf("before the add-ons were published: %+v; after: %+v", made, cloud.look())
	}
	if p := cloud.look(); !p.Covered || !slices.Contains(p.Leaving, "ec2:CreateVolume") {
		t.Errorf("with the pods on their way: %+v", p)
	}
	take(issuer.StepRelease, release, nil)

	take(issuer.StepHold, cloud.hold, nil)
	take(issuer.StepReturn, func(f *issuer.AddonFields) { f.OwnRoles, f.Kept = false, made.Roles }, nil)
	if p := cloud.look(); !maps.Equal(p.Roles, made.Roles) || cloud.channel() != published {
		t.Errorf("on the way back: %+v", p)
	}
	take(issuer.StepRemove, release, nil)
	if p := cloud.look(); len(p.Roles) > 0 {
		t.Errorf("back at the start: %+v", p)
	}
}
