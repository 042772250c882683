package yamledit

import (
	"strings"
	"unicode"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"issuer-migrate/internal/manifest/textline"
)

// Layout finds the byte offsets of a text's nodes. The parser says at which line and
// column a node starts, but not where it ends.
type Layout struct {
	text  string
	lines []int // offsets of the lines, made on demand
}

// NewLayout returns the layout of one YAML document or JSON value.
func NewLayout(text string) *Layout {
	return &Layout{text: text}
}

// LineOffset returns the offset of a line as the parser counts them, from 1.
func (l *Layout) LineOffset(line int) int {
	if l.lines == nil {
		l.lines = []int{0}
		for i, r := range l.text {
			if r == '\n' || r == '\u0085' || r == '\u2028' || r == '\u2029' || r == '\r' && !strings.HasPrefix(l.text[i:], "\r\n") {
				l.lines = append(l.lines, i+utf8.RuneLen(r))
			}
		}
	}
	return l.lines[min(max(line, 1), len(l.lines))-1]
}

// Offset returns where a node starts, with its anchor and tag.
func (l *Layout) Offset(n *yaml.Node) int {
	at := l.LineOffset(n.Line)
	for range n.Column - 1 {
		_, width := utf8.DecodeRuneInString(l.text[at:])
		at += width
	}
	return at
}

// afterProperties returns where a node's anchor and tag end.
func (l *Layout) afterProperties(n *yaml.Node) int {
	at := l.Offset(n)
	for _, has := range []bool{n.Anchor != "", n.Style&yaml.TaggedStyle != 0} {
		if !has {
			continue
		}
		at = skipSpace(l.text, at)
		for at < len(l.text) && !strings.ContainsRune(" \t\r\n,]}", rune(l.text[at])) {
			at++
		}
	}
	return at
}

// body returns where a node starts, without its anchor and tag.
func (l *Layout) body(n *yaml.Node) int {
	if isOmitted(n) {
		return l.afterProperties(n)
	}
	return skipSpace(l.text, l.afterProperties(n))
}

const (
	quotedStyles = yaml.SingleQuotedStyle | yaml.DoubleQuotedStyle
	blockStyles  = yaml.LiteralStyle | yaml.FoldedStyle
)

// isOmitted reports whether a node is the null of a key that has no value.
func isOmitted(n *yaml.Node) bool {
	return n.Kind == yaml.ScalarNode && n.Value == "" && n.Style&(quotedStyles|blockStyles) == 0
}

// lastLeaf returns the node with which a block collection ends.
func lastLeaf(n *yaml.Node) *yaml.Node {
	for len(n.Content) > 0 && !isFlow(n) {
		n = n.Content[len(n.Content)-1]
	}
	return n
}

// end returns the offset after a node's last character.
func (l *Layout) end(n *yaml.Node) int {
	n = lastLeaf(n)
	at := l.body(n)
	switch {
	case n.Kind == yaml.AliasNode:
		at += len("*") + len(n.Value)
	case isFlow(n):
		at = l.flowEnd(n, at)
	case n.Style&quotedStyles != 0:
		at = quotedEnd(l.text, at)
	case n.Style&blockStyles != 0:
		at = wordsEnd(l.text, textline.End(l.text, at), n.Value)
	default:
		at = wordsEnd(l.text, at, n.Value)
	}
	return min(at, len(l.text))
}

func (l *Layout) flowEnd(n *yaml.Node, open int) int {
	at := min(open+1, len(l.text))
	if len(n.Content) > 0 {
		at = l.end(n.Content[len(n.Content)-1])
		if n.Kind == yaml.MappingNode && open == l.Offset(n.Content[0]) {
			return at // a pair without braces, as in [a: b]
		}
	}
	if comma, ok := l.commaAfter(at); ok {
		at = comma + 1
	}
	return skipSpace(l.text, at) + 1
}

// commaAfter reports whether a comma is the next thing after the offset, and where.
func (l *Layout) commaAfter(at int) (int, bool) {
	at = skipSpace(l.text, at)
	return at, strings.HasPrefix(l.text[at:], ",")
}

func quotedEnd(text string, open int) int {
	for at := open + 1; at < len(text); at++ {
		switch {
		case text[open] == '"' && text[at] == '\\', text[open] == '\'' && strings.HasPrefix(text[at:], "''"):
			at++
		case text[at] == text[open]:
			return at + 1
		}
	}
	return len(text)
}

// wordsEnd finds the end of a scalar without escapes. Only its white space
// differs between the text and the value.
func wordsEnd(text string, at int, value string) int {
	for word := range strings.FieldsFuncSeq(value, unicode.IsSpace) {
		i := strings.Index(text[at:], word)
		if i < 0 {
			break
		}
		at += i + len(word)
	}
	return at
}

// memberStart returns where a member starts: at its key, its dash or, in brackets, its value.
func (l *Layout) memberStart(m member) int {
	switch {
	case m.parent.Kind == yaml.MappingNode || isFlow(m.parent):
		return l.Offset(m.first())
	case m.index == 0:
		return l.body(m.parent)
	}
	return skipSpace(l.text, l.end(m.parent.Content[m.index-1]))
}

// skipSpace returns the offset of the next thing that is neither white space nor a comment.
func skipSpace(text string, at int) int {
	for at < len(text) {
		switch text[at] {
		case ' ', '\t', '\r', '\n':
			at++
		case '#':
			at = textline.End(text, at)
		default:
			return at
		}
	}
	return at
}
