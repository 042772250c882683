package yamledit

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"

	"issuer-migrate/internal/manifest/textline"
)

// style is how the author of a document writes, so that new lines look like theirs.
type style struct {
	indent     string     // of a mapping below its key
	listIndent string     // of a block list below its key
	quotes     yaml.Style // of strings
	sorted     bool       // the keys of the edit's Parent are in order
	compact    bool       // no space follows a colon, as in minified JSON
}

func (l *Layout) styleOf(object *yaml.Node, edit Edit) style {
	s := style{indent: "  "}
	entry, ok := lookup(object, edit.Parent)
	if !ok {
		return s
	}
	parent := Resolve(entry.value())
	_, s.sorted = sortedKeys(parent)
	s.compact = l.Offset(entry.value()) == l.end(entry.first())+len(":")
	if len(parent.Content) > 0 {
		if deeper := l.deeper(l.Offset(entry.first()), l.Offset(parent.Content[0])); deeper != "" {
			s.indent = deeper
		}
	}
	for _, sample := range edit.QuoteLike {
		if n := Resolve(sample.Node(object)); n.Kind == yaml.ScalarNode {
			s.quotes = n.Style & quotedStyles
		}
	}
	Find(parent, func(n *yaml.Node) bool {
		for i := 1; i < len(n.Content) && n.Kind == yaml.MappingNode; i += 2 {
			if list := n.Content[i]; list.Kind == yaml.SequenceNode && !isFlow(list) {
				key, dash := n.Content[i-1], l.body(list)
				s.listIndent = strings.Repeat(" ", max(len(textline.Indent(l.text, dash))-(key.Column-1), 0))
				return true
			}
		}
		return false
	})
	return s
}

// deeper returns the indentation that the line of inner has beyond that of outer.
func (l *Layout) deeper(outer, inner int) string {
	indent := textline.Indent(l.text, inner)
	return indent[min(outer-textline.Start(l.text, outer), len(indent)):]
}

// sortedKeys returns a mapping's keys, and whether they are in order with no merge key among them.
func sortedKeys(mapping *yaml.Node) ([]string, bool) {
	var keys []string
	for i := range size(mapping) {
		key := member{mapping, i}.first()
		if IsMerge(key) {
			return nil, false
		}
		keys = append(keys, key.Value)
	}
	return keys, slices.IsSorted(keys)
}

// plain matches host names and URLs. They need no quotes in any context, and
// can't be taken for a number, a boolean or null.
var plain = regexp.MustCompile(`^[A-Za-z][\w-]*(\.|://)[\w./:@%+=~-]*[\w/]$`)

var pathOrWord = regexp.MustCompile(`^/[\w./-]*\w$|^[a-z]{4,}$`)

// isPathOrWord reports whether a string is of two further kinds that need no quotes.
func isPathOrWord(s string) bool {
	return pathOrWord.MatchString(s) && !slices.Contains([]string{"true", "false", "null"}, s)
}

// scalar writes a string in the quotes given, or in double quotes if those won't do.
func scalar(value any, quotes yaml.Style) string {
	s, isString := value.(string)
	switch {
	case !isString:
		return fmt.Sprint(value)
	case quotes == 0 && plain.MatchString(s):
		return s
	case quotes == yaml.SingleQuotedStyle && !strings.ContainsFunc(s, needsEscape):
		return "'" + strings.ReplaceAll(s, "'", "''") + "'"
	}
	// These are the escapes that YAML and JSON have in common.
	var b strings.Builder
	for _, r := range s {
		switch {
		case r == '"' || r == '\\':
			b.WriteString(`\` + string(r))
		case r == '\n':
			b.WriteString(`\n`)
		case needsEscape(r):
			fmt.Fprintf(&b, `\u%04x`, r)
		default:
			b.WriteRune(r)
		}
	}
	return `"` + b.String() + `"`
}

func needsEscape(r rune) bool {
	return r <= 0xffff && !unicode.IsPrint(r)
}

func indented(indent string, lines []string) []string {
	result := make([]string, len(lines))
	for i, line := range lines {
		result[i] = indent + line
	}
	return result
}
