package manifest

import (
	"strings"

	"go.yaml.in/yaml/v3"
)

// Splices in YAML's block style, where every member has lines of its own.

// blockLines writes an entry, a list or a scalar.
func (h habits) blockLines(value any) []string {
	switch value := value.(type) {
	case entry:
		if indent, nested := h.indentFor(value.value); nested {
			return append([]string{value.key + ":"}, indented(indent, h.blockLines(value.value))...)
		}
		return []string{value.key + ": " + scalar(value.value, h.quotes)}
	case []any:
		var items []string
		for _, item := range value {
			items = append(items, "- "+scalar(item, h.quotes))
		}
		return items
	}
	return []string{scalar(value, h.quotes)}
}

// indentFor returns how much deeper than its key a value is written, if on lines of its own.
func (h habits) indentFor(value any) (indent string, nested bool) {
	switch value.(type) {
	case entry:
		return h.indent, true
	case []any:
		return h.listIndent, true
	}
	return "", false
}

func (e editor) insertInBlock(at member, value any) splice {
	neighbour := member{at.parent, min(at.index, size(at.parent)-1)}
	start := e.memberStart(neighbour)
	h := e.habits
	if at.parent.Kind == yaml.SequenceNode {
		h.quotes, value = neighbour.value().Style&quotedStyles, []any{value}
	}
	indent := indentAt(e.text, start)
	added := indented(indent, h.blockLines(value))
	if at == neighbour {
		return e.linesBefore(start, added)
	}
	end := lineEnd(e.text, e.end(neighbour.value()))
	// Comments that are indented deeper still belong to the member above.
	for next := nextLine(e.text, end); isComment(e.text[next:]) && len(indentAt(e.text, next)) > len(indent); next = nextLine(e.text, end) {
		end = lineEnd(e.text, next)
	}
	return e.linesAfter(end, added)
}

// linesBefore adds lines above the member that starts at the offset, and above its comments.
func (e editor) linesBefore(start int, added []string) splice {
	at := lineStart(e.text, start)
	for at > 0 {
		above := lineStart(e.text, previousEnd(e.text, at))
		if !isComment(e.text[above:]) || indentAt(e.text, above) != indentAt(e.text, start) {
			break
		}
		at = above
	}
	newline := newlineAt(e.text, start)
	return splice{at, at, strings.Join(added, newline) + newline}
}

// linesAfter adds lines below the one that ends at the offset. A file that has
// no final line end doesn't get one.
func (e editor) linesAfter(end int, added []string) splice {
	newline := newlineAt(e.text, end)
	return splice{end, end, newline + strings.Join(added, newline)}
}

func (e editor) removeFromBlock(m member) splice {
	start := e.memberStart(m)
	cut := e.removeLines(start, e.end(m.value()))
	if m.index == 0 || lastLeaf(member{m.parent, m.index - 1}.value()).Style&blockStyles == 0 {
		return cut
	}
	// The block scalar above would take in a comment that is indented as deep as its text.
	for cut.to < len(e.text) && (isComment(e.text[cut.to:]) || isBlank(e.text[cut.to:lineEnd(e.text, cut.to)])) {
		cut.text += e.text[cut.to:nextLine(e.text, cut.to)]
		cut.to = nextLine(e.text, cut.to)
	}
	if at := strings.Index(cut.text, "#"); at >= 0 && len(indentAt(cut.text, at)) > len(indentAt(e.text, start)) {
		cut.text = cut.text[:lineStart(cut.text, at)] + indentAt(e.text, start) + cut.text[at:]
	}
	return cut
}

// removeLines removes the lines from one offset to another, but for those that are only a comment.
func (e editor) removeLines(from, to int) splice {
	cut := splice{from: lineStart(e.text, from), to: nextLine(e.text, to)}
	cut.text = e.commentLines(from, to)
	if cut.text == "" && lineEnd(e.text, to) == len(e.text) {
		cut.from = previousEnd(e.text, cut.from)
	}
	return cut
}

// commentLines returns the lines between two offsets that are only a comment.
func (e editor) commentLines(from, to int) string {
	var comments strings.Builder
	for at := nextLine(e.text, from); at < lineStart(e.text, to); at = nextLine(e.text, at) {
		if isComment(e.text[at:]) {
			comments.WriteString(e.text[at:nextLine(e.text, at)])
		}
	}
	return comments.String()
}

func (e editor) fillInBlock(m member, value any) splice {
	end := e.end(m.value())
	deeper, _ := e.habits.indentFor(value)
	cut := e.linesAfter(lineEnd(e.text, end), indented(indentAt(e.text, e.memberStart(m))+deeper, e.habits.blockLines(value)))
	cut.text = e.text[end:cut.from] + cut.text // a comment stays on the key's line
	cut.from = len(strings.TrimRight(e.text[:e.body(m.value())], " \t"))
	return cut
}
