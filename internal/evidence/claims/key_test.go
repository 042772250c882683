package claims

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"strings"
	"testing"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
)

func TestTheKeyOfAToken(t *testing.T) {
	var keys Keys
	private := map[string]*ecdsa.PrivateKey{}
	for _, kid := range []string{"new", "old", "far"} {
		key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
		if err != nil {
			t.Fatal(err)
		}
		private[kid], keys = key, append(keys, jose.JSONWebKey{Key: key.Public(), KeyID: kid})
	}
	sign := func(key, kid string) string {
		signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.ES256, Key: jose.JSONWebKey{Key: private[key], KeyID: kid}}, nil)
		if err != nil {
			t.Fatal(err)
		}
		text, err := jwt.Signed(signer).Claims(map[string]any{"iss": LegacyIssuer, "sub": UserPrefix + "ci:old"}).Serialize()
		if err != nil {
			t.Fatal(err)
		}
		return text
	}
	bare := sign("old", "")
	for name, test := range map[string]struct{ data, want string }{
		"its kid":                     {sign("old", "old"), "old"},
		"after an escaped line break": {`a\n` + sign("old", "old"), "old"},
		"no kid":                      {"token: " + bare + "\n", "old"},
		"no kid, in base64":           {wrap("token: " + bare), "old"},
		"a kid that is not its key's": {sign("old", "mine"), "old"},
		"another cluster's":           {sign("far", "far"), "far"},
		"another cluster's, no kid":   {sign("far", ""), ""},
		"a cut signature":             {bare[:len(bare)-9], ""},
		"a cut header":                {sign("old", "old")[9:], ""},
		"whole, and then cut":         {bare + " " + bare[9:], "old"},
		"a kid that is not printed":   {sign("far", strings.Repeat("a", 86)), ""},
		"two keys":                    {sign("old", "old") + " " + sign("new", "new"), "old new"},
	} {
		var got []string
		for _, c := range Find([]byte(test.data), keys[:2]...) {
			got = append(got, c.Key)
		}
		if len(got) == 0 || strings.Join(got, " ") != test.want {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}
