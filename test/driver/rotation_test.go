package driver

import (
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"issuer-migrate/internal/kops"
	"issuer-migrate/pkg/issuer"
)

func TestARotationIsReadAtEveryStep(t *testing.T) {
	began := time.Now().Add(-time.Second)
	config, ctx := create(t, "  channel: none", `  channel: none
  kubeAPIServer: {serviceAccountIssuer: "https://cdn.example.com"}
  serviceAccountIssuerDiscovery: {discoveryStore: "s3://oidc/a", enableAWSOIDCProvider: true}`), t.Context()
	k := &kops.CLI{Path: "kops", Name: name}
	// The oldest kops can't be pointed at an emulated EC2, but it does reach the state store.
	oldest := &kops.CLI{Path: "kops-1.28.5", Name: name}
	spec := must(k.Spec(ctx))
	do := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	object := func(bucket, key string) string {
		return string(must(io.ReadAll(must(s3.NewFromConfig(config).GetObject(ctx, &s3.GetObjectInput{Bucket: &bucket, Key: aws.String(key)})).Body)))
	}
	var versions []string
	written := func(what string) {
		t.Helper()
		version := must(kops.KeysVersion(ctx, config, issuer.Store{Bucket: "state", Prefix: name, Region: "us-east-1"}, spec.Cluster.Groups))
		if slices.Contains(versions, version) {
			t.Errorf("%s has left the version as it was", what)
		}
		versions = append(versions, version)
	}
	audit := func(on bool) {
		fields := spec.Cluster.Fields
		fields.Audit = on
		spec = must(k.Write(ctx, spec, fields))
	}
	digest, workers := must(k.BootDigestBesidesKeys(ctx, spec)), object("state", name+"/igconfig/node/nodes/nodeupconfig.yaml")
	// step sees that a write of the keyset is pending for the API servers alone, and applies it.
	step := func(what string) kops.Keys {
		t.Helper()
		written(what)
		pending := must(k.Pending(ctx, spec.Cluster, false))
		own := pending.ForRotation()
		if !pending.Check().Blocks() || own.Check().Blocks() || !slices.Contains(own.Issuer, "ManagedFile/nodeupconfig-cp") || !slices.Contains(own.Issuer, "LaunchTemplate/cp.masters."+name) {
			t.Errorf("%s: pending %+v", what, pending)
		}
		keys := must(k.Keys(ctx, spec.Cluster))
		do(k.Update(ctx, false))
		written("the update after " + what)
		if must(k.BootDigestBesidesKeys(ctx, spec)) != digest || object("state", name+"/igconfig/node/nodes/nodeupconfig.yaml") != workers {
			t.Errorf("%s has altered the digest, or the workers' configuration", what)
		}
		if len(keys.Odd) > 0 || len(keys.Keyset) != 2 {
			t.Fatalf("%s: %+v", what, keys)
		}
		return keys
	}
	written("nothing")

	audit(true)
	do(oldest.CreateKey(ctx))
	keys := step("create")
	old, incoming := keys.Keyset[0], keys.Keyset[1]
	if !old.Primary || incoming.Primary || keys.Applied[0].Signer != old.KID || !slices.Equal(keys.Next[0].Accepts, []string{old.KID, incoming.KID}) {
		t.Errorf("create: %+v", keys)
	}
	if old.Created.Before(began) || incoming.Created.Before(old.Created) || incoming.Created.After(time.Now()) {
		t.Errorf("since %s, keys were made at %s and %s", began, old.Created, incoming.Created)
	}
	if published := object("oidc", "a/"+issuer.KeysPath); !strings.Contains(published, `"`+old.KID+`"`) || !strings.Contains(published, `"`+incoming.KID+`"`) {
		t.Errorf("%+v are not the kids of %s", keys.Keyset, published)
	}
	// These are the instances that a rolling update replaces.
	for _, in := range must(k.Instances(ctx)).Instances {
		if (in.Status == "NeedsUpdate") != strings.HasPrefix(in.CloudGroup, "cp.") {
			t.Errorf("after the update: %+v", in)
		}
	}

	do(k.PromoteKey(ctx, incoming.ID))
	if keys = step("promote"); keys.Applied[0].Signer != old.KID || keys.Next[0].Signer != incoming.KID {
		t.Errorf("promote: %+v", keys)
	}

	// Both versions of kops, there and back.
	for _, k := range []*kops.CLI{oldest, k} {
		do(k.DistrustKey(ctx, old.ID))
		if list := must(k.Keypairs(ctx)); len(list) != 2 || list[0] != (issuer.Key{ID: old.ID, Created: old.Created, Distrusted: true}) || !list[1].Primary {
			t.Errorf("%s lists %+v", k.Path, list)
		}
		do(k.TrustKey(ctx, old.ID))
	}
	do(oldest.PromoteKey(ctx, incoming.ID))
	audit(false)
	do(k.DistrustKey(ctx, old.ID))
	if keys = step("distrust"); keys.Keyset[0].KID != old.KID || !keys.Keyset[0].Distrusted || !slices.Equal(keys.Next[0].Accepts, []string{incoming.KID}) {
		t.Errorf("distrust: %+v", keys)
	}
	if keys = must(k.Keys(ctx, spec.Cluster)); keys.Keyset[0].KID != "" || keys.Keyset[1].KID != incoming.KID || strings.Contains(object("oidc", "a/"+issuer.KeysPath), old.KID) {
		t.Errorf("at the end: %+v", keys)
	}

	// A change of issuers is not a rotation's.
	fields := spec.Cluster.Fields
	fields.Additional = []string{"https://other.example.com"}
	spec = must(k.Write(ctx, spec, fields))
	if pending := must(k.Pending(ctx, spec.Cluster, false)); pending.Check().Blocks() || !slices.Contains(pending.ForRotation().Unrelated, "ManagedFile/nodeupconfig-cp") {
		t.Errorf("with another issuer: %+v", pending)
	}
}
