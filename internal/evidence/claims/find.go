package claims

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"regexp"
	"slices"
	"strings"

	"github.com/go-jose/go-jose/v4"
)

// payloadStart is the dot that ends a JWT's header, and `{"` in base64.
var payloadStart = []byte(".eyJ")

// wrappedStarts are what a token's first characters, "eyJhbGci", become inside
// base64 text, at each of the three offsets that they can have.
var wrappedStarts = [][]byte{[]byte("ZXlKaGJHY2"), []byte("V5SmhiR2Np"), []byte("leUpoYkdja")}

// wrappedParts has two parts of each such start, so that a line break leaves one whole.
// A search is quickest for a part whose first letter is rare in other text.
var wrappedParts = [][]byte{
	[]byte("ZXlKaG"), []byte("JHY2lPaU"),
	[]byte("V5Smhi"), []byte("R2NpT2lK"),
	[]byte("UpoYkd"), []byte("jaU9pS"),
}

// MayContain is false if Find would find nothing. It is quick enough for all
// that an API server sends, and works on an object in JSON or protobuf.
func MayContain(data []byte) bool {
	return bytes.Contains(data, payloadStart) || containsAny(data, wrappedParts)
}

func containsAny(data []byte, parts [][]byte) bool {
	return slices.ContainsFunc(parts, func(part []byte) bool { return bytes.Contains(data, part) })
}

// Find returns the claims of the distinct service-account tokens in data,
// whatever surrounds them: a kubeconfig, a shell script, JSON, or base64 of those.
// Without keys, a token's Key is only what its header says.
func Find(data []byte, keys ...jose.JSONWebKey) []Claims {
	found := set{keys: keys}
	found.search(data)
	return found.claims
}

// set has distinct claims, in the order in which they were found.
type set struct {
	keys   Keys
	claims []Claims
	// seen has the places in claims of those that differ only in their key.
	seen map[Claims][]int
}

func (s *set) search(data []byte) {
	s.findPlain(data)
	if containsAny(data, wrappedParts) {
		s.findWrapped(data)
	}
}

// add takes a token once, even if the edge of a window has cut off what tells its key.
func (s *set) add(c Claims) {
	if s.seen == nil {
		s.seen = map[Claims][]int{}
	}
	keyless := c.WithKID("")
	for _, i := range s.seen[keyless] {
		if known := &s.claims[i]; known.Key == c.Key || known.Key == "" || c.Key == "" {
			known.Key = cmp.Or(known.Key, c.Key)
			return
		}
	}
	s.seen[keyless], s.claims = append(s.seen[keyless], len(s.claims)), append(s.claims, c)
}

var unwrap = strings.NewReplacer(" ", "", "\t", "", "\r", "", "\n", "", `\t`, "", `\r`, "", `\n`, "")

func (s *set) findWrapped(data []byte) {
	// Encoders break lines, YAML indents them and JSON escapes the breaks. With all that
	// gone a run may start with a word that isn't part of it, so try every alignment.
	joined := []byte(unwrap.Replace(string(data)))
	for run := range bytes.FieldsFuncSeq(joined, func(r rune) bool { return !isAlphanumeric(r) && r != '+' && r != '/' }) {
		if !containsAny(run, wrappedStarts) {
			continue
		}
		for offset := 0; offset < 4 && offset < len(run); offset++ {
			// An error can only be about a last, odd character.
			decoded, _ := base64.RawStdEncoding.AppendDecode(nil, run[offset:])
			s.findPlain(decoded)
		}
	}
}

func (s *set) findPlain(data []byte) {
	for end := 0; ; {
		dot := bytes.Index(data[end:], payloadStart)
		if dot < 0 {
			return
		}
		start := end + dot + 1
		length := bytes.IndexFunc(data[start:], endsSegment)
		if length < 0 {
			return // no signature follows, so it is no credential
		}
		if end = start + length; data[end] != '.' {
			continue
		}
		payload, err := base64.RawURLEncoding.AppendDecode(nil, data[start:end])
		if err != nil {
			continue
		}
		if c, err := Parse(payload); err == nil {
			s.add(c.WithKID(keyOf(data, start, end, s.keys)))
		}
	}
}

func endsSegment(r rune) bool {
	return !isAlphanumeric(r) && r != '-' && r != '_'
}

func isAlphanumeric(r rune) bool {
	return 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9'
}

var anyToken = regexp.MustCompile(`eyJ[\w-]+\.eyJ[\w.-]+`)

// Redact takes tokens out of text that comes from the cluster, such as an
// event in which a CNI plugin quotes its configuration.
func Redact(text string) string {
	return anyToken.ReplaceAllLiteralString(text, "[token]")
}
