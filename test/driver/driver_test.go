package driver

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/route53"
	"github.com/aws/aws-sdk-go-v2/service/route53/types"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"issuer-migrate/internal/evidence/audit"
	"issuer-migrate/internal/kops"
	"issuer-migrate/pkg/issuer"
	"issuer-migrate/pkg/oidc"
	"issuer-migrate/test/lab/awsfront"
	"issuer-migrate/test/lab/moto"
)

const name = "driver.example.com"

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func plainKops(t *testing.T, stdin string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "kops", args...)
	cmd.Stdin = strings.NewReader(stdin)
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("kops %v (`make tools` builds it): %v\n%s", args, err, out)
	}
	return string(out)
}

// create has kops make a cluster, and returns the settings that reach its AWS. edits
// are pairs of a text in the manifest and its replacement.
func create(t *testing.T, edits ...string) aws.Config {
	ctx := t.Context()
	server, err := moto.Start(ctx, nil)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(server.Stop)
	front := httptest.NewServer(awsfront.New(awsfront.Config{Upstream: server.URL}))
	t.Cleanup(front.Close)
	// This serves the hashes of kOps' assets. As the proxy, it refuses whatever would leave the machine.
	assets := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !strings.HasSuffix(r.URL.Path, ".sha256") {
			http.Error(w, "not in this test", http.StatusForbidden)
			return
		}
		_, _ = io.WriteString(w, strings.Repeat("0", 64))
	}))
	t.Cleanup(assets.Close)
	for variable, value := range map[string]string{
		"HOME": t.TempDir(), "KUBECONFIG": "", "HTTP_PROXY": assets.URL, "HTTPS_PROXY": assets.URL, "NO_PROXY": "", "no_proxy": "",
		"KOPS_CLUSTER_NAME": name, "KOPS_STATE_STORE": "s3://state", "KOPS_BASE_URL": assets.URL + "/1.37.0", "KOPS_FEATURE_FLAGS": "-ImageDigest",
		"AWS_ENDPOINT_URL": front.URL, "AWS_REGION": "us-east-1", "AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test",
		"AWS_PROFILE": "", "AWS_CONFIG_FILE": os.DevNull, "AWS_SHARED_CREDENTIALS_FILE": os.DevNull, "AWS_EC2_METADATA_DISABLED": "true",
		"S3_ENDPOINT": front.URL, "S3_REGION": "us-east-1", "S3_ACCESS_KEY_ID": "test", "S3_SECRET_ACCESS_KEY": "test",
	} {
		t.Setenv(variable, value)
	}

	config := aws.Config{Region: "us-east-1", BaseEndpoint: &front.URL, Credentials: credentials.NewStaticCredentialsProvider("test", "test", "")}
	for _, bucket := range []string{"state", "oidc"} {
		must(s3.NewFromConfig(config).CreateBucket(ctx, &s3.CreateBucketInput{Bucket: &bucket}))
	}
	zone := must(route53.NewFromConfig(config).CreateHostedZone(ctx, &route53.CreateHostedZoneInput{
		Name: aws.String(name), CallerReference: aws.String("test"),
		HostedZoneConfig: &types.HostedZoneConfig{Comment: aws.String("test"), PrivateZone: true},
		VPC:              &types.VPC{VPCId: aws.String("vpc-0"), VPCRegion: "us-east-1"},
	}))
	values := strings.NewReplacer(append(edits, "$ZONE", path.Base(*zone.HostedZone.Id), "$ASSETS", assets.URL)...)
	plainKops(t, values.Replace(string(must(os.ReadFile("testdata/cluster.yaml")))), "create", "-f", "-")
	plainKops(t, "", "update", "cluster", "--yes", "--create-kube-config=false")
	return config
}

func TestWithRealKops(t *testing.T) {
	config, ctx := create(t), t.Context()
	k := &kops.CLI{Path: "kops", Name: name}
	stamp := func() string {
		return must(kops.StateVersion(ctx, config, issuer.Store{Bucket: "state", Prefix: name, Region: "us-east-1"}))
	}

	if binary, cluster, err := k.Versions(ctx); err != nil || binary != "1.37.0" || cluster != binary {
		t.Errorf("versions %q and %q, %v", binary, cluster, err)
	}
	if ca, err := k.CA(ctx); err != nil || !strings.HasPrefix(string(ca), "-----BEGIN CERTIFICATE") {
		t.Errorf("CA %q, %v", ca, err)
	}

	// The account is known by the tags that kOps gives its groups.
	running := must(ec2.NewFromConfig(config).DescribeInstances(ctx, &ec2.DescribeInstancesInput{})).Reservations[0].Instances[0]
	if checks := oidc.New(config, oidc.Options{}).IAM.CheckAccount(ctx, name, config.Region, []string{*running.InstanceId}); !checks.Open() {
		t.Errorf("the cluster's own account: %+v", checks)
	}

	spec := must(k.Spec(ctx))
	// Behind a CDN, kOps asks nothing of the bucket's access settings.
	m, checks, err := issuer.Resolve(spec.Cluster, issuer.Target{Store: "s3://oidc/a", To: "https://cdn.example.com", BucketRegion: "us-east-1"}, nil)
	if err != nil || checks.Blocked() {
		t.Fatal(checks, err)
	}
	preview := func() kops.Pending { return must(k.Pending(ctx, spec.Cluster, false)) }

	if err := awsfront.Remote(*config.BaseEndpoint).Set(ctx, awsfront.Settings{ReverseAudiences: true}); err != nil {
		t.Fatal(err)
	}

	digest := must(k.BootDigest(ctx, spec))
	// A run that is killed between its write and its update must know the pending changes for its own.
	for _, stage := range []issuer.Stage{issuer.Trust, issuer.Switch, issuer.Drop} {
		before := stamp()
		spec = must(k.Write(ctx, spec, m.Fields(stage, spec.Cluster)))
		if pending := preview(); len(pending.Unrelated) > 0 || !slices.Contains(pending.Issuer, "ManagedFile/nodeupconfig-cp") {
			t.Errorf("%s: pending %+v", stage, pending)
		}
		if stamp() == before {
			t.Errorf("%s: the stamp is as before", stage)
		}
		if text := string(spec.Manifest.Source().Data); strings.Contains(strings.ToLower(text), "audit") != (stage != issuer.Drop) {
			t.Errorf("%s: the audit settings are wrong in\n%s", stage, text)
		}
		if stage == issuer.Drop {
			break
		}
		if err := k.Update(ctx, false); err != nil {
			t.Fatal(err)
		}
		if must(k.BootDigest(ctx, spec)) != digest {
			t.Errorf("%s: our own change has altered the digest", stage)
		}
		if got, want := must(k.Applied(ctx)).Issuers(), m.Issuers(stage, spec.Cluster); !slices.Equal(got, want) {
			t.Errorf("%s: kOps rendered %v, not %v", stage, got, want)
		}
		if policy := must(k.Applied(ctx)).AuditPolicies[audit.TemporaryPolicyPath]; policy != audit.TemporaryPolicy {
			t.Errorf("%s: kOps has the audit policy %q", stage, policy)
		}
		state := must(s3.NewFromConfig(config).GetObject(ctx, &s3.GetObjectInput{Bucket: aws.String("state"), Key: aws.String(name + "/igconfig/control-plane/cp/nodeupconfig.yaml")}))
		if text := string(must(io.ReadAll(state.Body))); !strings.Contains(text, "name: "+audit.TemporaryAsset) {
			t.Errorf("%s: the control plane doesn't get the policy", stage)
		}
		if stage != issuer.Switch {
			continue
		}
		// kOps for ever wants to put the provider's audiences in its own order.
		plain := string(must(exec.CommandContext(ctx, "kops", k.UpdateClusterArgs(false)...).Output()))
		if pending := preview(); !strings.Contains(plain, "ClientIDs") || len(pending.Issuer)+len(pending.Unrelated) > 0 {
			t.Errorf("after the update, pending %+v, from:\n%s", pending, plain)
		}
	}

	// Someone else's edit, to the very part of the spec that ours is in.
	plainKops(t, "", "edit", "cluster", "--set", "spec.kubeAPIServer.maxRequestsInflight=123")
	if _, err := k.Write(ctx, spec, m.Fields(issuer.Switch, spec.Cluster)); !errors.Is(err, kops.ErrChanged) {
		t.Errorf("a write over someone else's edit gave %v", err)
	}
	if now := must(k.Spec(ctx)); !strings.Contains(string(now.Manifest.Source().Data), "maxRequestsInflight: 123") {
		t.Error("their edit is gone")
	}
	if pending := preview(); !slices.Contains(pending.Unrelated, "ManagedFile/nodeupconfig-cp") {
		t.Errorf("their edit is not told from ours: %+v", pending)
	}
	if err := k.Update(ctx, false); err != nil || must(k.BootDigest(ctx, spec)) == digest {
		t.Errorf("once their edit is applied, the digest is as before: %v", err)
	}
}
