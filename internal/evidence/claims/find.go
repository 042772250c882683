package claims

import (
	"bytes"
	"encoding/base64"
	"regexp"
	"slices"
	"strings"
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
func Find(data []byte) []Claims {
	var found set
	found.search(data)
	return found.claims
}

// set has distinct claims, in the order in which they were found.
type set struct {
	claims []Claims
	seen   map[Claims]bool
}

func (s *set) search(data []byte) {
	findPlain(data, s.add)
	if containsAny(data, wrappedParts) {
		findWrapped(data, s.add)
	}
}

func (s *set) add(c Claims) {
	if s.seen == nil {
		s.seen = map[Claims]bool{}
	}
	if !s.seen[c] {
		s.seen[c] = true
		s.claims = append(s.claims, c)
	}
}

var unwrap = strings.NewReplacer(" ", "", "\t", "", "\r", "", "\n", "", `\t`, "", `\r`, "", `\n`, "")

func findWrapped(data []byte, report func(Claims)) {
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
			findPlain(decoded, report)
		}
	}
}

func findPlain(data []byte, report func(Claims)) {
	for {
		start := bytes.Index(data, payloadStart)
		if start < 0 {
			return
		}
		data = data[start+1:]
		end := bytes.IndexFunc(data, func(r rune) bool { return !isAlphanumeric(r) && r != '-' && r != '_' })
		if end < 0 {
			return // no signature follows, so it is no credential
		}
		segment := data[:end]
		data = data[end:]
		if data[0] != '.' {
			continue
		}
		payload, err := base64.RawURLEncoding.AppendDecode(nil, segment)
		if err != nil {
			continue
		}
		if c, err := Parse(payload); err == nil {
			report(c)
		}
	}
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
