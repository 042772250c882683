package claims

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"regexp"
	"slices"

	"github.com/go-jose/go-jose/v4"
)

// Keys are public keys, which tell the key of a token that doesn't name it.
type Keys = []jose.JSONWebKey

// maxHeader is several times the header that any API server writes.
const maxHeader = 1024

var (
	// kidFormat fits Kubernetes' kids, which have 43 characters, and no signature.
	kidFormat = regexp.MustCompile(`^[\w-]{1,64}$`)
	// algorithms are those that API servers sign with.
	algorithms = []jose.SignatureAlgorithm{jose.RS256, jose.ES256, jose.ES384, jose.ES512}
)

// WithKID returns the claims with the kid of the token's header. One that is not safe to print counts as none.
func (c Claims) WithKID(kid string) Claims {
	if c.Key = ""; kidFormat.MatchString(kid) {
		c.Key = shared(kid)
	}
	return c
}

// keyOf returns the kid of the token whose payload is data[start:end], or "".
func keyOf(data []byte, start, end int, keys Keys) string {
	begin, kid, found := headerBefore(data[:start-1])
	if !found || len(keys) == 0 || slices.ContainsFunc(keys, func(key jose.JSONWebKey) bool { return key.KeyID == kid }) {
		return kid
	}
	// Servers before Kubernetes 1.31 try every key, whatever the kid.
	signature := data[end+1:]
	if i := bytes.IndexFunc(signature, endsSegment); i >= 0 {
		signature = signature[:i]
	}
	token, err := jose.ParseSignedCompact(string(data[begin:end+1+len(signature)]), algorithms)
	if err != nil {
		return kid
	}
	for _, key := range keys {
		if _, err := token.Verify(key); err == nil {
			return key.KeyID
		}
	}
	return kid
}

// headerBefore finds the header at the end of data. Other text may run into its start.
func headerBefore(data []byte) (begin int, kid string, found bool) {
	begin = max(0, len(data)-maxHeader)
	for ; begin < len(data); begin++ {
		if !bytes.HasPrefix(data[begin:], payloadStart[1:]) {
			continue
		}
		var header struct{ Alg, Kid string }
		text, err := base64.RawURLEncoding.AppendDecode(nil, data[begin:])
		if err == nil && json.Unmarshal(text, &header) == nil && header.Alg != "" {
			return begin, header.Kid, true
		}
	}
	return 0, "", false
}
