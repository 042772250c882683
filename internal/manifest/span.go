package manifest

import (
	"strings"
	"unicode"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

// The parser says where a node starts, but not where it ends. That is worked
// out here, for text that is known to parse.

// lineOffset returns the offset of a line as the parser counts them, from 1.
func (d *document) lineOffset(line int) int {
	if d.lines == nil {
		d.lines = []int{0}
		for i, r := range d.text {
			if r == '\n' || r == '\u0085' || r == '\u2028' || r == '\u2029' || r == '\r' && !strings.HasPrefix(d.text[i:], "\r\n") {
				d.lines = append(d.lines, i+utf8.RuneLen(r))
			}
		}
	}
	return d.lines[min(max(line, 1), len(d.lines))-1]
}

// offset returns where a node starts, with its anchor and tag.
func (d *document) offset(n *yaml.Node) int {
	at := d.lineOffset(n.Line)
	for range n.Column - 1 {
		_, width := utf8.DecodeRuneInString(d.text[at:])
		at += width
	}
	return at
}

// afterProperties returns where a node's anchor and tag end.
func (d *document) afterProperties(n *yaml.Node) int {
	at := d.offset(n)
	for _, has := range []bool{n.Anchor != "", n.Style&yaml.TaggedStyle != 0} {
		if !has {
			continue
		}
		at = skipSpace(d.text, at)
		for at < len(d.text) && !strings.ContainsRune(" \t\r\n,]}", rune(d.text[at])) {
			at++
		}
	}
	return at
}

// body returns where a node starts, without its anchor and tag.
func (d *document) body(n *yaml.Node) int {
	if isOmitted(n) {
		return d.afterProperties(n)
	}
	return skipSpace(d.text, d.afterProperties(n))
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
func (d *document) end(n *yaml.Node) int {
	n = lastLeaf(n)
	at := d.body(n)
	switch {
	case n.Kind == yaml.AliasNode:
		at += len("*") + len(n.Value)
	case isFlow(n):
		at = d.flowEnd(n, at)
	case n.Style&quotedStyles != 0:
		at = quotedEnd(d.text, at)
	case n.Style&blockStyles != 0:
		at = wordsEnd(d.text, lineEnd(d.text, at), n.Value)
	default:
		at = wordsEnd(d.text, at, n.Value)
	}
	return min(at, len(d.text))
}

func (d *document) flowEnd(n *yaml.Node, open int) int {
	at := min(open+1, len(d.text))
	if len(n.Content) > 0 {
		at = d.end(n.Content[len(n.Content)-1])
		if n.Kind == yaml.MappingNode && open == d.offset(n.Content[0]) {
			return at // a pair without braces, as in [a: b]
		}
	}
	if comma, ok := d.commaAfter(at); ok {
		at = comma + 1
	}
	return skipSpace(d.text, at) + 1
}

// commaAfter reports whether a comma is the next thing after the offset, and where.
func (d *document) commaAfter(at int) (int, bool) {
	at = skipSpace(d.text, at)
	return at, strings.HasPrefix(d.text[at:], ",")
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
func (d *document) memberStart(m member) int {
	switch {
	case m.parent.Kind == yaml.MappingNode || isFlow(m.parent):
		return d.offset(m.first())
	case m.index == 0:
		return d.body(m.parent)
	}
	return skipSpace(d.text, d.end(m.parent.Content[m.index-1]))
}
