package driver

import (
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"issuer-migrate/internal/kops"
	"issuer-migrate/internal/manifest"
	"issuer-migrate/internal/text/terraform"
	"issuer-migrate/pkg/issuer"
	"issuer-migrate/pkg/oidc"
)

var controlPlane = manifest.ControlPlaneRole(name)

// addonCloud is what AWS has of the add-ons.
type addonCloud struct {
	*oidc.IAM
	t      *testing.T
	config aws.Config
}

func newAddonCloud(t *testing.T, config aws.Config) addonCloud {
	return addonCloud{oidc.New(config, oidc.Options{}).IAM, t, config}
}

func (c addonCloud) look() oidc.AddonPermissions {
	roles := map[string]string{}
	for account := range issuer.AddonAccess {
		roles[account] = manifest.AddonRole(name, account)
	}
	return must(c.AddonPermissions(c.t.Context(), controlPlane, roles))
}

// channel changes whenever other add-ons are published.
func (c addonCloud) channel() string {
	return *must(s3.NewFromConfig(c.config).HeadObject(c.t.Context(), &s3.HeadObjectInput{Bucket: aws.String("state"), Key: aws.String(name + "/addons/bootstrap-channel.yaml")})).ETag
}

// hold makes the policies that the step needs, and adds them to the fields.
func (c addonCloud) hold(f *issuer.AddonFields) {
	for _, hold := range c.look().Needed {
		if err := c.CreateHold(c.t.Context(), hold); err != nil {
			c.t.Fatal(err)
		}
		f.Hold = append(f.Hold, hold.ARN)
	}
	slices.Sort(f.Hold)
}

// Each step of both features, and the way back.
func TestAddonSteps(t *testing.T) {
	config, ctx := create(t, "  channel: none", `  channel: none
  clusterAutoscaler: {enabled: true}
  serviceAccountIssuerDiscovery: {discoveryStore: "s3://oidc/a", enableAWSOIDCProvider: true}
  kubeAPIServer: {serviceAccountIssuer: "https://cdn.example.com"}`), t.Context()
	k, cloud, client := &kops.CLI{Path: "kops", Name: name}, newAddonCloud(t, config), iam.NewFromConfig(config)
	inline := func() string {
		return must(url.PathUnescape(*must(client.GetRolePolicy(ctx, &iam.GetRolePolicyInput{RoleName: &controlPlane, PolicyName: &controlPlane})).PolicyDocument))
	}
	spec, applied := must(k.Spec(ctx)), must(k.Applied(ctx))
	// write leaves a step as a run that was killed would, whose successor must know the pending changes for its own.
	// A launch template among them would mean a roll.
	write := func(feature issuer.Feature, edit func(*issuer.AddonFields)) {
		t.Helper()
		fields := spec.Cluster.AddonFields()
		edit(&fields)
		spec = must(k.WriteAddons(ctx, spec, fields))
		if pending := must(k.PendingAddons(ctx, feature, spec.Cluster, applied)); len(pending.Unrelated) > 0 || len(pending.Issuer) == 0 {
			t.Errorf("after writing %+v: %+v", fields, pending)
		}
	}
	update := func() {
		t.Helper()
		if err := k.Update(ctx, false); err != nil {
			t.Fatal(err)
		}
		if applied = must(k.Applied(ctx)); !applied.AddonFields().Equal(spec.Cluster.AddonFields()) {
			t.Fatalf("applied %+v", applied.AddonFields())
		}
	}
	settled := func(feature issuer.Feature) {
		t.Helper()
		if pending := must(k.PendingAddons(ctx, feature, spec.Cluster, applied)); len(pending.Issuer)+len(pending.Unrelated) > 0 {
			t.Errorf("left pending: %+v", pending)
		}
	}

	original, published := inline(), cloud.channel()
	write(issuer.AddonRoles, cloud.hold)
	update()
	if p := cloud.look(); !p.Covered || len(p.Needed)+len(p.Leaving) > 0 || !slices.Equal(p.Attached, spec.Cluster.Addons.Hold) {
		t.Fatalf("held: %+v", p)
	}

	write(issuer.AddonRoles, func(f *issuer.AddonFields) { f.OwnRoles = true })
	if err := k.UpdateRoles(ctx); err != nil {
		t.Fatal(err)
	}
	made := cloud.look()
	if !made.Covered || !slices.Contains(made.Leaving, "ec2:CreateVolume") || made.Roles["cluster-autoscaler"] == "" || !strings.Contains(made.Roles["dns-controller"], "hostedzone/") {
		t.Errorf("with the roles made: %+v", made)
	}
	if cloud.channel() != published || must(k.Applied(ctx)).ExternalPermissions {
		t.Error("the update for the roles has published the add-ons")
	}
	if update(); cloud.channel() == published {
		t.Error("the add-ons are as they were")
	}
	settled(issuer.AddonRoles)

	// With Terraform, the roles are made first by their addresses.
	dir := t.TempDir()
	plainKops(t, "", "update", "cluster", "--target=terraform", "--out", dir, "--create-kube-config=false")
	_, address, _ := strings.Cut(terraform.Apply(dir, manifest.AddonRole(name, "dns-controller")), "aws_iam_role_policy.")
	if code := string(must(os.ReadFile(filepath.Join(dir, "kubernetes.tf")))); !strings.Contains(code, `resource "aws_iam_role_policy" "`+address+`"`) || !strings.Contains(code, made.Attached[0]) {
		t.Errorf("kOps' Terraform lacks %s, or the hold", address)
	}

	write(issuer.AddonRoles, func(f *issuer.AddonFields) { f.OwnRoles, f.Kept = false, made.Roles })
	update()
	if p := cloud.look(); !maps.Equal(p.Roles, made.Roles) || inline() != original || cloud.channel() != published {
		t.Errorf("on the way back: %+v", p)
	}
	settled(issuer.AddonRoles)

	write(issuer.AddonRoles, func(f *issuer.AddonFields) { f.Hold, f.Kept = nil, nil })
	update()
	for _, arn := range cloud.look().Made {
		if err := cloud.DeleteHold(ctx, arn); err != nil {
			t.Fatal(err)
		}
	}
	if p := cloud.look(); len(p.Roles)+len(p.Attached)+len(p.Made) > 0 {
		t.Errorf("back at the start: %+v", p)
	}

	write(issuer.Webhook, func(f *issuer.AddonFields) { f.CertManager = true })
	update()
	write(issuer.Webhook, func(f *issuer.AddonFields) { f.Webhook = true })
	update()
	settled(issuer.Webhook)

	// kOps would detach a policy that somebody has attached by hand.
	theirs := must(client.CreatePolicy(ctx, &iam.CreatePolicyInput{PolicyName: aws.String("theirs"), PolicyDocument: &cloud.look().Needed[0].Document}))
	must(client.AttachRolePolicy(ctx, &iam.AttachRolePolicyInput{RoleName: &controlPlane, PolicyArn: theirs.Policy.Arn}))
	if pending := must(k.PendingAddons(ctx, issuer.AddonRoles, spec.Cluster, applied)); !slices.Equal(pending.Unrelated, []string{"IAMRolePolicy/master-policyoverride"}) {
		t.Errorf("with their policy: %+v", pending)
	}
}
