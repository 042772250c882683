package claims

import (
	"bytes"
	"encoding/base64"
	"regexp"
	"slices"
)

// payloadStart is the dot that ends a JWT's header, and `{"` in base64.
var payloadStart = []byte(".eyJ")

// wrappedStarts are what a token's first characters, "eyJhbGci", become inside
// base64 text, at each of the three offsets that they can have.
var wrappedStarts = [][]byte{[]byte("ZXlKaGJHY2"), []byte("V5SmhiR2Np"), []byte("leUpoYkdja")}

// Find returns the claims of the distinct service-account tokens in data,
// whatever surrounds them: a kubeconfig, a shell script, JSON, or base64 of those.
func Find(data []byte) []Claims {
	var found []Claims
	seen := map[Claims]bool{}
	report := func(c Claims) {
		if !seen[c] {
			seen[c] = true
			found = append(found, c)
		}
	}
	findPlain(data, report)
	if slices.ContainsFunc(wrappedStarts, func(start []byte) bool { return bytes.Contains(data, start) }) {
		findWrapped(data, report)
	}
	return found
}

func findWrapped(data []byte, report func(Claims)) {
	// Encoders break lines, and YAML indents them. With the white space gone a
	// run may start with a word that isn't part of it, so try every alignment.
	joined := bytes.Join(bytes.Fields(data), nil)
	for run := range bytes.FieldsFuncSeq(joined, func(r rune) bool { return !isAlphanumeric(r) && r != '+' && r != '/' }) {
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
