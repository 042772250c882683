package yamledit

import (
	"strings"

	"go.yaml.in/yaml/v3"

	"issuer-migrate/internal/manifest/textline"
)

// Splices between braces and brackets: in JSON, and in YAML's flow flow.

// flowStyle is how the members of one collection are written.
type flowStyle struct {
	json         bool       // keys and strings are in double quotes
	quotes       yaml.Style // of strings, if not json
	colon, comma string
	indent       string // one level, or "" if all is on one line
}

// flowStyleAt returns the style of an existing member.
func (e editor) flowStyleAt(m member) flowStyle {
	flow := flowStyle{quotes: e.style.quotes, colon: ": ", comma: ", "}
	if m.parent.Kind == yaml.SequenceNode {
		flow.quotes = m.value().Style & quotedStyles
		flow.json = m.value().Kind == yaml.MappingNode && size(m.value()) > 0 && m.value().Content[0].Style&yaml.DoubleQuotedStyle != 0
	} else {
		flow.json = m.first().Style&yaml.DoubleQuotedStyle != 0
	}
	if e.style.compact {
		flow.colon, flow.comma = ":", ","
	}
	if textline.IsFirst(e.text, e.memberStart(m)) {
		flow.indent = e.style.indent
	}
	return flow
}

// lines writes a value. An entry is written as a mapping.
func (s flowStyle) lines(value any) []string {
	switch value := value.(type) {
	case entry:
		return s.enclose("{", "}", []any{value})
	case map[string]any:
		return s.enclose("{", "}", entries(value))
	case []any:
		return s.enclose("[", "]", value)
	}
	if s.json {
		return []string{scalar(value, yaml.DoubleQuotedStyle)}
	}
	return []string{scalar(value, s.quotes)}
}

// member writes an item, or an entry without braces.
func (s flowStyle) member(value any) []string {
	pair, ok := value.(entry)
	if !ok {
		return s.lines(value)
	}
	lines := s.lines(pair.value)
	if s.json {
		lines[0] = `"` + pair.key + `"` + s.colon + lines[0]
	} else {
		lines[0] = pair.key + ": " + lines[0]
	}
	return lines
}

func (s flowStyle) enclose(opening, closing string, members []any) []string {
	var inner []string
	for i, m := range members {
		if i > 0 && s.indent != "" {
			inner[len(inner)-1] += ","
		}
		inner = append(inner, s.member(m)...)
	}
	if s.indent == "" {
		return []string{opening + strings.Join(inner, s.comma) + closing}
	}
	return append(append([]string{opening}, indented(s.indent, inner)...), closing)
}

// endsLine reports whether nothing but a comma and a comment follows the offset on its line.
func (e editor) endsLine(at int) bool {
	rest := strings.TrimPrefix(strings.TrimLeft(e.text[at:textline.End(e.text, at)], " \t"), ",")
	return textline.IsBlank(rest) || textline.IsComment(rest)
}

func (e editor) insertInFlow(at member, value any) splice {
	neighbour := member{at.parent, min(at.index, size(at.parent)-1)}
	start, end := e.memberStart(neighbour), e.end(neighbour.value())
	flow := e.flowStyleAt(neighbour)
	ownLines := flow.indent != "" && (at == neighbour || e.endsLine(end))
	if !ownLines {
		flow.indent = ""
		if at == neighbour {
			return splice{start, start, flow.member(value)[0] + flow.comma}
		}
		return splice{end, end, flow.comma + flow.member(value)[0]}
	}
	added := indented(textline.Indent(e.text, start), flow.member(value))
	comma, trailing := e.commaAfter(end)
	if at == neighbour || trailing {
		added[len(added)-1] += ","
	}
	switch {
	case at == neighbour:
		return e.linesBefore(start, added)
	case trailing:
		return e.linesAfter(textline.End(e.text, comma), added)
	}
	cut := e.linesAfter(textline.End(e.text, end), added)
	return splice{end, cut.to, "," + e.text[end:cut.from] + cut.text}
}

func (e editor) removeFromFlow(m member) splice {
	start, end := e.memberStart(m), e.end(m.value())
	comma, followed := e.commaAfter(end)
	ownLines := textline.IsFirst(e.text, start) && e.endsLine(end) && (!followed || comma < textline.End(e.text, end))
	cut := splice{from: start, to: end}
	if comments := e.commentLines(start, end, m.value()); comments != "" {
		cut.text = textline.Newline(e.text, start) + comments + textline.Indent(e.text, end)
	}
	switch {
	case ownLines:
		cut = e.removeLines(start, end, m.value())
	case followed:
		cut.to = len(e.text) - len(strings.TrimLeft(e.text[comma+1:], " "))
	}
	if followed || m.index == 0 {
		return cut
	}
	// The member was the last, so the comma before it goes too.
	before, _ := e.commaAfter(e.end(member{m.parent, m.index - 1}.value()))
	if before >= cut.from {
		return cut
	}
	if between := e.text[before+1 : cut.from]; ownLines || strings.Contains(between, "#") {
		cut.text = between + cut.text
	}
	cut.from = before
	return cut
}

func (e editor) fillInFlow(m member, value any) splice {
	start := e.memberStart(m)
	text := strings.Join(e.flowStyleAt(m).lines(value), textline.Newline(e.text, start)+textline.Indent(e.text, start))
	if isOmitted(m.value()) {
		text = " " + text
	}
	return splice{e.body(m.value()), e.end(m.value()), text}
}
