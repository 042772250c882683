package driver

import (
	"encoding/json"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/go-jose/go-jose/v4"

	"issuer-migrate/internal/kops"
	"issuer-migrate/pkg/issuer"
)

func TestAReplacedKeyIsFoundAtEveryStep(t *testing.T) {
	config, ctx := create(t, "  channel: none", `  channel: none
  kubeAPIServer: {serviceAccountIssuer: "https://cdn.example.com"}
  serviceAccountIssuerDiscovery: {discoveryStore: "s3://oidc/a"}`), t.Context()
	k := &kops.CLI{Path: "kops", Name: name}
	spec := must(k.Spec(ctx))
	cluster, digest := spec.Cluster, must(k.BootDigest(ctx, spec))
	// What kOps publishes is what a server that boots now would serve.
	published := func() (set jose.JSONWebKeySet) {
		object := must(s3.NewFromConfig(config).GetObject(ctx, &s3.GetObjectInput{Bucket: aws.String("oidc"), Key: aws.String("a/" + issuer.KeysPath)}))
		if err := json.Unmarshal(must(io.ReadAll(object.Body)), &set); err != nil {
			t.Fatal(err)
		}
		return set
	}
	want := func(keys kops.Keys, running jose.JSONWebKeySet, result issuer.Result, text string) {
		t.Helper()
		if checks := keys.Check(running, true); checks[0].Result != result || !strings.Contains(checks[0].Message, text) || checks[1].Result != issuer.Pass {
			t.Errorf("got %+v from %+v, want %s with %q", checks, keys, result, text)
		}
	}
	running, keys := published(), must(k.Keys(ctx, cluster))
	oldID, oldKid := keys.Keypairs[0].ID, running.Keys[0].KeyID
	want(keys, running, issuer.Pass, "the same signing keys")

	plainKops(t, "", "create", "keypair", "service-account")
	keys = must(k.Keys(ctx, cluster))
	want(keys, running, issuer.Fail, "is pending")
	if next := keys.Next[0]; len(next.Accepts) != 2 || next.Signer != oldKid {
		t.Fatalf("with a second key: %+v", keys)
	}
	newKid := keys.Next[0].Accepts[1]

	plainKops(t, "", "promote", "keypair", "service-account", keys.Keypairs[1].ID)
	plainKops(t, "", "distrust", "keypair", "service-account", oldID)
	keys = must(k.Keys(ctx, cluster))
	want(keys, running, issuer.Fail, "would sign with the key "+newKid)
	if keys.Applied[0].Signer != oldKid || !slices.Equal(keys.Next[0].Accepts, []string{newKid}) {
		t.Errorf("with the key replaced: %+v", keys)
	}
	if pending := must(k.Pending(ctx, cluster, false)); !slices.Contains(pending.Unrelated, "ManagedFile/nodeupconfig-cp") {
		t.Errorf("the change of keys is taken for ours: %+v", pending)
	}

	// kOps and the servers now have one key each.
	if err := k.Update(ctx, false); err != nil {
		t.Fatal(err)
	}
	keys = must(k.Keys(ctx, cluster))
	want(keys, running, issuer.Fail, "applied but not rolled")
	want(keys, published(), issuer.Pass, "the same signing keys")
	if must(k.BootDigest(ctx, spec)) == digest {
		t.Error("a change that no spec shows has left the digest as it was")
	}
}
