package kops

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"errors"
	"reflect"
	"strings"
	"testing"

	"github.com/go-jose/go-jose/v4"
	"sigs.k8s.io/yaml"

	"issuer-migrate/internal/testcluster"
	"issuer-migrate/pkg/issuer"
)

// boot makes the keys of a group. Each letter is a key, and the first signs.
func boot(kids string, unread ...string) []BootKeys {
	return []BootKeys{{Group: "cp", Accepts: strings.Split(kids, ""), Signer: kids[:1], Unread: unread}}
}

func keysOf(applied, next []BootKeys, keypairs []Keypair) Keys {
	return Keys{Applied: applied, Next: next, Keypairs: keypairs}
}

func served(kids string) (set jose.JSONWebKeySet) {
	for kid := range strings.SplitSeq(kids, "") {
		set.Keys = append(set.Keys, jose.JSONWebKey{KeyID: kid})
	}
	return set
}

func TestANewServerMustGetTheKeysOfTheRunningOnes(t *testing.T) {
	first := Keypair{ID: "1", Subject: "CN=service-account", Primary: true}
	second, former := Keypair{ID: "2", Subject: first.Subject}, Keypair{ID: "0", Subject: first.Subject, Distrusted: "2026-01-01T00:00:00Z"}
	one, own := []Keypair{first}, boot("a", "/own.pub")
	ownSigner := []BootKeys{{Accepts: []string{"a"}, Signer: "x"}}
	for name, tc := range map[string]struct {
		keys    Keys
		running string
		want    issuer.Result
	}{
		"the same key":                         {keysOf(boot("a"), boot("a"), one), "a", issuer.Pass},
		"a rotation that is over":              {keysOf(boot("a"), boot("a"), []Keypair{former, first}), "a", issuer.Pass},
		"replaced and applied, not rolled":     {keysOf(boot("b"), boot("b"), one), "a", issuer.Fail},
		"replaced, not applied":                {keysOf(boot("a"), boot("b"), one), "a", issuer.Fail},
		"applied, and undone in the keyset":    {keysOf(boot("b"), boot("a"), one), "a", issuer.Fail},
		"added, not rolled":                    {keysOf(boot("ab"), boot("ab"), one), "a", issuer.Fail},
		"distrusted, not rolled":               {keysOf(boot("a"), boot("a"), one), "ab", issuer.Fail},
		"promoted, not applied":                {keysOf(boot("ab"), boot("ba"), one), "ab", issuer.Fail},
		"two keys everywhere":                  {keysOf(boot("ab"), boot("ab"), []Keypair{first, second}), "ba", issuer.Warn},
		"a second group differs":               {keysOf(append(boot("a"), boot("b")...), append(boot("a"), boot("a")...), one), "a", issuer.Fail},
		"own keys in a file asset":             {keysOf(boot("ax"), boot("ax"), one), "ax", issuer.Pass},
		"an own signer that nobody accepts":    {keysOf(ownSigner, ownSigner, one), "a", issuer.Fail},
		"own keys that can't be read":          {keysOf(own, own, one), "ax", issuer.Warn},
		"those, or a distrusted key":           {keysOf(own, own, []Keypair{former, first}), "ax", issuer.Unknown},
		"those, and kOps' key replaced":        {keysOf(own, own, one), "bx", issuer.Fail},
		"those, and a key about to be removed": {keysOf(boot("ab", "/own.pub"), own, one), "abx", issuer.Fail},
		"no server answered":                   {keysOf(boot("a"), boot("a"), one), "", issuer.Unknown},
		"nothing was read":                     {Keys{}, "a", issuer.Unknown},
	} {
		if checks := tc.keys.Check(served(tc.running), false); len(checks) != 1 || checks[0].ID != "keys.rotation" || checks[0].Result != tc.want {
			t.Errorf("%s: %+v, want %s", name, checks, tc.want)
		}
	}
}

func TestAKeyThatKopsWouldNotPublishBlocks(t *testing.T) {
	for _, tc := range []struct {
		keypair Keypair
		want    issuer.Result
	}{
		{Keypair{Subject: "CN=service-account,O=x"}, issuer.Pass},
		{Keypair{Subject: "CN=kubernetes-master"}, issuer.Fail},
		{Keypair{Subject: "CN=kubernetes-master", Distrusted: "2026-01-01T00:00:00Z"}, issuer.Pass},
	} {
		checks := keysOf(boot("a"), boot("a"), []Keypair{tc.keypair}).Check(served("a"), true)
		if len(checks) != 2 || checks[1].ID != "keys.omitted" || checks[1].Result != tc.want {
			t.Errorf("%+v: %+v", tc.keypair, checks)
		}
	}
}

// newKey returns the two halves of a key, in PEM.
func newKey(t *testing.T) (public, private string) {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		t.Fatal(err)
	}
	pkix, errPublic := x509.MarshalPKIXPublicKey(key.Public())
	sec1, errPrivate := x509.MarshalECPrivateKey(key)
	if err := errors.Join(errPublic, errPrivate); err != nil {
		t.Fatal(err)
	}
	return string(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: pkix})), string(pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: sec1}))
}

func TestOwnKeysAreReadFromFileAssets(t *testing.T) {
	kopsKey, _ := newKey(t)
	public, private := newKey(t)
	config, err := yaml.Marshal(map[string]any{
		"KeypairIDs": map[string]string{"service-account": "7"},
		"APIServerConfig": map[string]any{"ServiceAccountPublicKeys": kopsKey, "KubeAPIServer": map[string]any{
			"serviceAccountKeyFile": []string{"/srv/kubernetes/assets/own", "/from/a/hook"}, "serviceAccountSigningKeyFile": "/own.key",
		}},
		"FileAssets": []map[string]any{
			{"name": "own", "content": public},
			{"path": "/own.key", "content": base64.RawStdEncoding.EncodeToString([]byte(private)), "isBase64": true},
		},
	})
	if err != nil {
		t.Fatal(err)
	}
	cluster := issuer.Cluster{Groups: []issuer.Group{{Name: "api", APIServer: true}, {Name: "nodes"}}}
	keys, err := readKeys([]Keypair{{ID: "7", Subject: "CN=service-account"}}, cluster,
		func(name string) (string, error) {
			if name != "igconfig/apiserver/api/nodeupconfig.yaml" {
				t.Errorf("it read %s", name)
			}
			return string(config), nil
		},
		func() ([]change, error) { return nil, nil })
	want := []BootKeys{{Group: "api", Accepts: keyIDs(kopsKey + public), Signer: keyIDs(public)[0], Unread: []string{"/from/a/hook"}}}
	if err != nil || !reflect.DeepEqual(keys.Applied, want) || !reflect.DeepEqual(keys.Next, want) {
		t.Errorf("got %+v, %v; want %+v", keys, err, want)
	}
}

func TestAnUnreadableConfigurationIsNotQuoted(t *testing.T) {
	_, err := parseKeyConfig(issuer.Group{Name: "cp"}, "? [secret]\n: x\n")
	if err == nil || strings.Contains(err.Error(), "secret") {
		t.Errorf("got %v", err)
	}
}

func TestAKeyHasTheKidThatARealAPIServerGivesIt(t *testing.T) {
	data, err := testcluster.Start(t).Client.Discovery().RESTClient().Get().AbsPath("/openid/v1/jwks").DoRaw(t.Context())
	var set jose.JSONWebKeySet
	if err := errors.Join(err, json.Unmarshal(data, &set)); err != nil {
		t.Fatal(err)
	}
	der, err := x509.MarshalPKIXPublicKey(set.Keys[0].Key)
	if err != nil {
		t.Fatal(err)
	}
	// kOps labels a PKIX key like this.
	if got := keyIDs(string(pem.EncodeToMemory(&pem.Block{Type: "RSA PUBLIC KEY", Bytes: der}))); len(got) != 1 || got[0] != set.Keys[0].KeyID {
		t.Errorf("got %v, want %s", got, set.Keys[0].KeyID)
	}
}
