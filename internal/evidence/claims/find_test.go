package claims

import (
	"encoding/base64"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
)

const signature = "c2lnbmF0dXJlLXNpZ25hdHVyZS1zaWduYXR1cmU"

func token(payload string) string {
	encode := base64.RawURLEncoding.EncodeToString
	return encode([]byte(`{"alg":"RS256","kid":"k"}`)) + "." + encode([]byte(payload)) + "." + signature
}

var (
	bound = token(`{"aud":["a"],"exp":1800003600,"iat":1800000000,"iss":"https://old",` +
		`"kubernetes.io":{"namespace":"ci","pod":{"name":"p","uid":"u-1"}},"sub":"system:serviceaccount:ci:deploy"}`)
	boundClaims = Claims{
		Issuer: "https://old", Key: "k", Account: "ci/deploy", PodUID: "u-1",
		Issued: time.Unix(1800000000, 0).UTC(), Expires: time.Unix(1800003600, 0).UTC(),
	}
	legacy       = token(`{"iss":"kubernetes/serviceaccount","sub":"system:serviceaccount:ci:old"}`)
	legacyClaims = Claims{Issuer: LegacyIssuer, Key: "k", Account: "ci/old"}
)

func wrap(text string) string {
	return base64.StdEncoding.EncodeToString([]byte(text))
}

func TestFind(t *testing.T) {
	one := []Claims{boundClaims}
	for name, test := range map[string]struct {
		data string
		want []Claims
	}{
		"alone":            {bound, one},
		"in a kubeconfig":  {"users:\n- name: ci\n  user:\n    token: " + bound + "\n", one},
		"in JSON":          {`{"bearerToken":"` + bound + `"}`, one},
		"in binary data":   {"\xff\x00" + bound + "\xfe", one},
		"twice":            {bound + "\n" + bound, one},
		"two run together": {bound + legacy, []Claims{boundClaims, legacyClaims}},
		"in base64":        {"config: " + wrap("token: "+bound), one},
		"base64 in lines":  {"config: |\n  " + regexp.MustCompile(".{76}").ReplaceAllString(wrap("token: "+bound), "$0\n  "), one},
		"word before":      {"echo x " + wrap(bound), one},
		"no signature":     {strings.TrimSuffix(bound, "."+signature), nil},
		"a user's token":   {token(`{"iss":"https://login","sub":"someone"}`), nil},
		"not JSON":         {token(`{"iss`), nil},
		"absurd expiry": {
			token(`{"iss":"https://old","exp":1e300,"sub":"system:serviceaccount:a:b"}`),
			[]Claims{{Issuer: "https://old", Key: "k", Account: "a/b"}},
		},
	} {
		if got := Find([]byte(test.data)); !slices.Equal(got, test.want) {
			t.Errorf("%s: got %+v, want %+v", name, got, test.want)
		}
	}
}

// Wherever the lines of base64 break, also within the token's first characters, and as JSON escapes them.
func TestFindAcrossLineBreaks(t *testing.T) {
	lines := regexp.MustCompile(".{64}")
	for before := range 48 {
		for _, lineBreak := range []string{"\n", "\r\n    ", `\n  `} {
			data := []byte(lines.ReplaceAllString(wrap(strings.Repeat(" ", before)+bound), "${0}"+lineBreak))
			if got := Find(data); !MayContain(data) || !slices.Equal(got, []Claims{boundClaims}) {
				t.Errorf("after %d bytes, with %q: got %+v", before, lineBreak, got)
			}
		}
	}
}

func TestRedact(t *testing.T) {
	if got, want := Redact(`config {"token":"`+bound+`"}: Unauthorized`), `config {"token":"[token]"}: Unauthorized`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

// Whatever surrounds a token, plain or in base64, it is found and its signature is not kept.
func FuzzFind(f *testing.F) {
	for _, before := range []string{"", "a", "ab", ".eyJ", "x.eyJhIjoxfQ", "ZXlKaGJHY2", "\xe2\x80"} {
		f.Add(before, "\n")
	}
	f.Fuzz(func(t *testing.T, before, after string) {
		text := before + bound + after
		for _, data := range []string{text, wrap(text)} {
			if found := Find([]byte(data)); !slices.Contains(found, boundClaims) {
				t.Errorf("found only %+v in %q", found, data)
			} else if !strings.Contains(before+after, ".") && strings.Contains(fmt.Sprint(found), signature) {
				t.Errorf("the signature is in %+v", found)
			}
		}
		if !strings.Contains(before+after, signature) && strings.Contains(Redact(text), signature) {
			t.Errorf("Redact left the signature in %q", text)
		}
	})
}

func BenchmarkFind(b *testing.B) {
	data := []byte(strings.Repeat(wrap(strings.Repeat("certificate", 5))+"\n", 10_000))
	b.SetBytes(int64(len(data)))
	for b.Loop() {
		Find(data)
	}
}
