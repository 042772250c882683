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

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"issuer-migrate/internal/kops"
	"issuer-migrate/internal/manifest"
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
	k, cloud := &kops.CLI{Path: "kops", Name: name}, oidc.New(config, oidc.Options{}).IAM
	controlPlane, roles := manifest.ControlPlaneRole(name), map[string]string{}
	for account := range issuer.AddonAccess {
		roles[account] = manifest.AddonRole(name, account)
	}
	look := func() oidc.AddonPermissions { return must(cloud.AddonPermissions(ctx, controlPlane, roles)) }
	channel := func() string {
		return *must(s3.NewFromConfig(config).HeadObject(ctx, &s3.HeadObjectInput{Bucket: aws.String("state"), Key: aws.String(name + "/addons/bootstrap-channel.yaml")})).ETag
	}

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
		if applied := must(k.Applied(ctx)).AddonFields(); !applied.Equal(fields) || !slices.Equal(look().Attached, fields.Hold) {
			t.Fatalf("after %s, %+v is applied, and IAM has %+v", step, applied, look())
		}
	}
	hold := func(f *issuer.AddonFields) {
		for _, needed := range look().Needed {
			if err := cloud.CreateHold(ctx, needed); err != nil {
				t.Fatal(err)
			}
			f.Hold = append(f.Hold, needed.ARN)
		}
		slices.Sort(f.Hold)
	}
	release := func(f *issuer.AddonFields) { f.Hold, f.Kept = nil, nil }

	published := channel()
	take(issuer.StepHold, hold, nil)
	var made oidc.AddonPermissions
	take(issuer.StepRoles, func(f *issuer.AddonFields) { f.OwnRoles = true }, func() {
		if made = look(); channel() != published || must(k.Applied(ctx)).ExternalPermissions {
			t.Error("the apply for the roles has published the add-ons")
		}
	})
	if !made.Covered || made.Roles["dns-controller"] == "" || !maps.Equal(made.Roles, look().Roles) || channel() == published {
		t.Fatalf("before the add-ons were published: %+v; after: %+v", made, look())
	}
	if p := look(); !p.Covered || !slices.Contains(p.Leaving, "ec2:CreateVolume") {
		t.Errorf("with the pods on their way: %+v", p)
	}
	take(issuer.StepRelease, release, nil)

	take(issuer.StepHold, hold, nil)
	take(issuer.StepReturn, func(f *issuer.AddonFields) { f.OwnRoles, f.Kept = false, made.Roles }, nil)
	if p := look(); !maps.Equal(p.Roles, made.Roles) || channel() != published {
		t.Errorf("on the way back: %+v", p)
	}
	take(issuer.StepRemove, release, nil)
	if p := look(); len(p.Roles) > 0 {
		t.Errorf("back at the start: %+v", p)
	}
}
