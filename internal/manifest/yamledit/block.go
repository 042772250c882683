package yamledit

import (
	"strings"

	"go.yaml.in/yaml/v3"

	"issuer-migrate/internal/manifest/textline"
)

// Splices in YAML's block style, where every member has lines of its own.

// blockLines writes an entry, a mapping, a list or a scalar.
func (s style) blockLines(value any) []string {
	switch value := value.(type) {
	case entry:
		if indent, nested := s.indentFor(value.value); nested {
			return append([]string{value.key + ":"}, indented(indent, s.blockLines(value.value))...)
		}
		if text, ok := value.value.(string); ok && strings.HasSuffix(text, "\n") && isLiteral(text) {
			return append([]string{value.key + ": |"}, indented(s.indent, strings.Split(strings.TrimSuffix(text, "\n"), "\n"))...)
		}
		return []string{value.key + ": " + scalar(value.value, s.quotes)}
	case []any:
		var items []string
		for _, item := range value {
			lines := s.blockLines(item)
			items = append(append(items, "- "+lines[0]), indented("  ", lines[1:])...)
		}
		return items
	case map[string]any:
		var lines []string
		for _, pair := range entries(value) {
			lines = append(lines, s.blockLines(pair)...)
		}
		return lines
	}
	return []string{scalar(value, s.quotes)}
}

// isLiteral reports whether a block scalar without indicators gives back exactly this text.
func isLiteral(text string) bool {
	return !strings.Contains("\n"+text, "\n\n") && text[0] != ' ' && !strings.ContainsFunc(text, func(r rune) bool { return r != '\n' && needsEscape(r) })
}

// indentFor returns how much deeper than its key a value is written, if on lines of its own.
func (s style) indentFor(value any) (indent string, nested bool) {
	switch value.(type) {
	case entry, map[string]any:
		return s.indent, true
	case []any:
		return s.listIndent, true
	}
	return "", false
}

func (e editor) insertInBlock(at member, value any) splice {
	neighbour := member{at.parent, min(at.index, size(at.parent)-1)}
	start := e.memberStart(neighbour)
	s := e.style
	if at.parent.Kind == yaml.SequenceNode {
		s.quotes, value = neighbour.value().Style&quotedStyles, []any{value}
	}
	indent := textline.Indent(e.text, start)
	added := indented(indent, s.blockLines(value))
	if at == neighbour {
		return e.linesBefore(start, added)
	}
	end := textline.End(e.text, e.end(neighbour.value()))
	// Comments that are indented deeper still belong to the member above.
	for next := textline.Next(e.text, end); textline.IsComment(e.text[next:]) && len(textline.Indent(e.text, next)) > len(indent); next = textline.Next(e.text, end) {
		end = textline.End(e.text, next)
	}
	return e.linesAfter(end, added)
}

// linesBefore adds lines above the member that starts at the offset, and above its comments.
func (e editor) linesBefore(start int, added []string) splice {
	at := textline.Start(e.text, start)
	for at > 0 {
		above := textline.Start(e.text, textline.PreviousEnd(e.text, at))
		if !textline.IsComment(e.text[above:]) || textline.Indent(e.text, above) != textline.Indent(e.text, start) {
			break
		}
		at = above
	}
	newline := textline.Newline(e.text, start)
	return splice{at, at, strings.Join(added, newline) + newline}
}

// linesAfter adds lines below the one that ends at the offset. A file that has
// no final line end doesn't get one.
func (e editor) linesAfter(end int, added []string) splice {
	newline := textline.Newline(e.text, end)
	return splice{end, end, newline + strings.Join(added, newline)}
}

func (e editor) removeFromBlock(m member) splice {
	start := e.memberStart(m)
	cut := e.removeLines(start, e.end(m.value()), m.value())
	if m.index == 0 || lastLeaf(member{m.parent, m.index - 1}.value()).Style&blockStyles == 0 {
		return cut
	}
	// The block scalar above would take in a comment that is indented as deep as its text.
	for cut.to < len(e.text) && (textline.IsComment(e.text[cut.to:]) || textline.IsBlank(e.text[cut.to:textline.End(e.text, cut.to)])) {
		cut.text += e.text[cut.to:textline.Next(e.text, cut.to)]
		cut.to = textline.Next(e.text, cut.to)
	}
	if at := strings.Index(cut.text, "#"); at >= 0 && len(textline.Indent(cut.text, at)) > len(textline.Indent(e.text, start)) {
		cut.text = cut.text[:textline.Start(cut.text, at)] + textline.Indent(e.text, start) + cut.text[at:]
	}
	return cut
}

// removeLines removes the lines from one offset to another, but for those that are only a comment.
func (e editor) removeLines(from, to int, removed *yaml.Node) splice {
	cut := splice{from: textline.Start(e.text, from), to: textline.Next(e.text, to)}
	cut.text = e.commentLines(from, to, removed)
	if cut.text == "" && textline.End(e.text, to) == len(e.text) {
		cut.from = textline.PreviousEnd(e.text, cut.from)
	}
	return cut
}

// commentLines returns the lines between two offsets that are only a comment. In a block scalar of the node, # is text.
func (e editor) commentLines(from, to int, within *yaml.Node) string {
	isText := func(at int) bool {
		return Find(within, func(n *yaml.Node) bool { return n.Style&blockStyles != 0 && e.Offset(n) < at && at < e.end(n) }) != nil
	}
	var comments strings.Builder
	for at := textline.Next(e.text, from); at < textline.Start(e.text, to); at = textline.Next(e.text, at) {
		if textline.IsComment(e.text[at:]) && !isText(at) {
			comments.WriteString(e.text[at:textline.Next(e.text, at)])
		}
	}
	return comments.String()
}

func (e editor) fillInBlock(m member, value any) splice {
	end := e.end(m.value())
	deeper, _ := e.style.indentFor(value)
	cut := e.linesAfter(textline.End(e.text, end), indented(textline.Indent(e.text, e.memberStart(m))+deeper, e.style.blockLines(value)))
	cut.text = e.text[end:cut.from] + cut.text // a comment stays on the key's line
	cut.from = len(strings.TrimRight(e.text[:e.body(m.value())], " \t"))
	return cut
}
