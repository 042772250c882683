package audit

import (
	"bytes"
	"encoding/json/v2"
	"slices"
	"strings"
	"unicode"

	"issuer-migrate/internal/evidence/claims"
)

// Shippers rewrite the keys of an event to suit their store: they replace dots and slashes, nest at
// the dots, or flatten. What marks a token is under such keys, so it is looked for by their letters alone.

// staleWords are in the value of the annotation on a stale token.
const staleWords = "seconds after warning threshold"

// tokenMark is an annotation, or an extra of the user, that tells something about a token.
type tokenMark struct {
	name    []byte // the key after its domain
	letters string // of the end of the key
	get     func(*event) string
	set     func(*event, string)
}

var tokenMarks = []tokenMark{
	{[]byte("stale-token"), "iostaletoken", func(e *event) string { return e.Annotations.Stale }, func(e *event, v string) { e.Annotations.Stale = v }},
	{[]byte("legacy-token"), "iolegacytoken", func(e *event) string { return e.Annotations.Legacy }, func(e *event, v string) { e.Annotations.Legacy = v }},
	{[]byte("issued-credential-id"), "ioissuedcredentialid", func(e *event) string { return e.Annotations.Issued }, func(e *event, v string) { e.Annotations.Issued = v }},
	{[]byte("/credential-id"), "iocredentialid", func(e *event) string { return first(e.User.Extra.Credential) }, func(e *event, v string) { e.User.Extra.Credential = []string{v} }},
	{[]byte("pod-uid"), "iopoduid", func(e *event) string { return first(e.User.Extra.PodUID) }, func(e *event, v string) { e.User.Extra.PodUID = []string{v} }},
}

// notOfTheToken are the letters of the parts of an event that a client decides, or that are about somebody else.
var notOfTheToken = []string{"requestobject", "responseobject", "responsestatus", "objectref", "impersonateduser", "requesturi", "useragent"}

// parseShipped is parseEvent for an event whose keys may have been rewritten.
// It reports false if the event has a mark or an account that it can't place.
func parseShipped(text []byte) (*event, bool) {
	e, ok := parseEvent(text)
	if !ok || !mayBeRewritten(text, e) {
		return e, ok
	}
	var fields map[string]any
	if err := json.Unmarshal(text, &fields, lenient); err != nil {
		return nil, false
	}
	var values []string
	eachText("", fields, func(key, value string) {
		values = append(values, value)
		for _, mark := range tokenMarks {
			if strings.HasSuffix(key, mark.letters) && mark.get(e) == "" {
				mark.set(e, value)
			}
		}
	})
	return e, !slices.ContainsFunc(values, func(value string) bool { return isUnplaced(value, e) })
}

// mayBeRewritten is a quick test that is false for nearly every event as an API server writes it.
func mayBeRewritten(text []byte, e *event) bool {
	count := func(s string) int { return bytes.Count(text, []byte(s)) }
	return count("uthentication") != count(`authentication.k8s.io/`)+count(`authentication.kubernetes.io/`) ||
		e.Annotations.Stale == "" && count(staleWords) > 0 ||
		e.User.Username == "" && count(claims.UserPrefix) > 0 ||
		slices.ContainsFunc(tokenMarks, func(mark tokenMark) bool { return mark.get(e) == "" && bytes.Contains(text, mark.name) })
}

// isUnplaced reports whether a value shows something that the event lacks, as the key of a mark does in a list of pairs.
func isUnplaced(value string, e *event) bool {
	return e.Annotations.Stale == "" && strings.Contains(value, staleWords) ||
		e.User.Username == "" && strings.HasPrefix(value, claims.UserPrefix) ||
		slices.ContainsFunc(tokenMarks, func(mark tokenMark) bool {
			return mark.get(e) == "" && strings.HasPrefix(value, "authentication") && strings.HasSuffix(letters(value), mark.letters)
		})
}

// eachText calls visit for each string in a JSON value, with the letters of the keys that lead to it.
func eachText(key string, value any, visit func(key, value string)) {
	if len(key) > headSize || slices.ContainsFunc(notOfTheToken, func(part string) bool { return strings.HasPrefix(key, part) }) {
		return
	}
	switch value := value.(type) {
	case string:
		visit(key, value)
	case []any:
		for _, item := range value {
			eachText(key, item, visit)
		}
	case map[string]any:
		for name, member := range value {
			eachText(key+letters(name), member, visit)
		}
	}
}

func letters(s string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) {
			return unicode.ToLower(r)
		}
		return -1
	}, s)
}
