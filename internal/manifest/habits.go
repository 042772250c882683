package manifest

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"
)

// habits is how the author of a Cluster writes, so that new lines look like theirs.
type habits struct {
	indent     string     // of a mapping below its key
	listIndent string     // of a block list below its key
	quotes     yaml.Style // of strings
	sorted     bool       // the keys of spec are in order
	compact    bool       // no space follows a colon, as in minified JSON
}

func (d *document) habitsOf(cluster *yaml.Node) habits {
	h := habits{indent: "  "}
	entry, ok := lookup(cluster, "spec")
	if !ok {
		return h
	}
	spec := resolve(entry.value())
	_, h.sorted = sortedKeys(spec)
	h.compact = d.offset(entry.value()) == d.end(entry.first())+len(":")
	if len(spec.Content) > 0 {
		if deeper := d.deeper(d.offset(entry.first()), d.offset(spec.Content[0])); deeper != "" {
			h.indent = deeper
		}
	}
	for _, n := range []*yaml.Node{child(child(cluster, "metadata"), "name"), child(spec, "configBase")} {
		if n != nil {
			h.quotes = resolve(n).Style & quotedStyles
		}
	}
	find(spec, func(n *yaml.Node) bool {
		for i := 1; i < len(n.Content) && n.Kind == yaml.MappingNode; i += 2 {
			if list := n.Content[i]; list.Kind == yaml.SequenceNode && !isFlow(list) {
				key, dash := n.Content[i-1], d.body(list)
				h.listIndent = strings.Repeat(" ", max(len(indentAt(d.text, dash))-(key.Column-1), 0))
				return true
			}
		}
		return false
	})
	return h
}

// deeper returns the indentation that the line of inner has beyond that of outer.
func (d *document) deeper(outer, inner int) string {
	indent := indentAt(d.text, inner)
	return indent[min(outer-lineStart(d.text, outer), len(indent)):]
}

// sortedKeys returns a mapping's keys, and whether they are in order with no merge key among them.
func sortedKeys(mapping *yaml.Node) ([]string, bool) {
	var keys []string
	for i := range size(mapping) {
		key := member{mapping, i}.first()
		if isMerge(key) {
			return nil, false
		}
		keys = append(keys, key.Value)
	}
	return keys, slices.IsSorted(keys)
}

// plain matches host names and URLs. They need no quotes in any context, and
// can't be taken for a number, a boolean or null.
var plain = regexp.MustCompile(`^[A-Za-z][\w-]*(\.|://)[\w./:@%+=~-]*[\w/]$`)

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
