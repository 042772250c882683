package manifest

import (
	"fmt"
	"slices"

	"go.yaml.in/yaml/v3"
)

// editor decides on splices for one state of a document.
type editor struct {
	*document
	cluster *yaml.Node
	habits  habits
}

func newEditor(d *document, cluster *yaml.Node) editor {
	return editor{document: d, cluster: cluster, habits: d.habitsOf(cluster)}
}

// entry is a mapping with one key, as a value to be written.
type entry struct {
	key   string
	value any
}

// next returns the splice that brings the text one step nearer to the setting,
// if it isn't there yet. want is the decoded Cluster as it should be.
func (e editor) next(s setting, want map[string]any) (splice, bool) {
	spec := resolve(child(e.cluster, "spec"))
	if spec == nil || spec.Kind != yaml.MappingNode {
		return splice{}, false
	}
	section, hasSection := lookup(spec, s.section)
	switch {
	case s.path()[:2].value(want) == nil:
		return e.removeIf(section, hasSection)
	case s.value == nil:
		return e.removeIf(lookup(child(spec, s.section), s.key))
	case !hasSection:
		return e.addEntry(spec, entry{s.section, entry{s.key, s.value}}), true
	}
	mapping := resolve(section.value())
	if len(mapping.Content) == 0 {
		return e.fill(section, entry{s.key, s.value}), true
	}
	field, hasField := lookup(mapping, s.key)
	if hasField && matches(field.value(), s.value) {
		return splice{}, false
	}
	if !hasField || field.parent != mapping { // a merged value is overridden, and stays for its other users
		return e.addEntry(mapping, entry{s.key, s.value}), true
	}
	items, isList := s.value.([]any)
	switch {
	case !isList:
		return e.replace(field.value(), s.value), true
	case len(field.value().Content) == 0: // empty, or an alias
		return e.fill(field, items), true
	}
	return e.nextInList(field.value(), items), true
}

func matches(n *yaml.Node, value any) bool {
	n = resolve(n)
	if items, ok := value.([]any); ok {
		return n.Kind == yaml.SequenceNode && slices.EqualFunc(n.Content, items, matches)
	}
	return n.Kind == yaml.ScalarNode && n.Value == fmt.Sprint(value)
}

// nextInList changes the first item that differs, so that the others keep their comments.
func (e editor) nextInList(list *yaml.Node, want []any) splice {
	have, i := list.Content, 0
	for i < len(have) && i < len(want) && matches(have[i], want[i]) {
		i++
	}
	switch {
	case len(have) > len(want):
		return e.remove(member{list, i})
	case len(have) < len(want):
		return e.insert(member{list, i}, want[i])
	}
	return e.replace(have[i], want[i])
}

func (e editor) removeIf(m member, present bool) (splice, bool) {
	if !present {
		return splice{}, false
	}
	return e.remove(m), true
}

func (e editor) remove(m member) splice {
	if isFlow(m.parent) {
		return e.removeFromFlow(m)
	}
	return e.removeFromBlock(m)
}

// insert adds an entry or item so that it becomes the member at.
func (e editor) insert(at member, value any) splice {
	if isFlow(at.parent) {
		return e.insertInFlow(at, value)
	}
	return e.insertInBlock(at, value)
}

// addEntry puts a key last, or in its place where keys are sorted as kOps writes them.
func (e editor) addEntry(mapping *yaml.Node, added entry) splice {
	at := member{mapping, size(mapping)}
	if keys, sorted := sortedKeys(mapping); sorted && e.habits.sorted {
		at.index, _ = slices.BinarySearch(keys, added.key)
	}
	if at.index == size(mapping) && lastLeaf(mapping).Style&blockStyles != 0 {
		// A line after a block scalar could cut off its last line ends, or add one.
		at.index--
	}
	return e.insert(at, added)
}

// replace writes a scalar over a node, in the same quotes. An anchor stays.
func (e editor) replace(n *yaml.Node, value any) splice {
	quotes := n.Style & quotedStyles
	if n.Tag != "!!str" {
		quotes = e.habits.quotes
	}
	text := scalar(value, quotes)
	if isOmitted(n) {
		text = " " + text
	}
	return splice{e.body(n), e.end(n), text}
}

// fill gives a collection to an entry that has an alias or nothing in it.
func (e editor) fill(m member, value any) splice {
	if isFlow(m.parent) {
		return e.fillInFlow(m, value)
	}
	return e.fillInBlock(m, value)
}
