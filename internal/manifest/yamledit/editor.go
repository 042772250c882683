package yamledit

import (
	"fmt"
	"slices"

	"go.yaml.in/yaml/v3"
)

// editor decides on splices for one state of a document.
type editor struct {
	*Layout
	style style
}

// entry is a mapping with one key, as a value to be written.
type entry struct {
	key   string
	value any
}

// next returns the splice that brings the object one step nearer to the edit, if it isn't there yet.
func (e editor) next(object *yaml.Node, edit Edit) (splice, bool) {
	parent := Resolve(Child(object, edit.Parent))
	if parent == nil || parent.Kind != yaml.MappingNode {
		return splice{}, false
	}
	section, hasSection := lookup(parent, edit.Section)
	switch {
	case edit.RemoveSection:
		return e.removeIf(section, hasSection)
	case edit.InList:
		return e.nextForItem(parent, edit)
	case edit.Value == nil:
		return e.removeIf(lookup(Child(parent, edit.Section), edit.Key))
	case !hasSection:
		return e.addEntry(parent, entry{edit.Section, entry{edit.Key, edit.Value}}), true
	}
	mapping := Resolve(section.value())
	if len(mapping.Content) == 0 {
		return e.fill(section, entry{edit.Key, edit.Value}), true
	}
	field, hasField := lookup(mapping, edit.Key)
	if hasField && matches(field.value(), edit.Value) {
		return splice{}, false
	}
	if !hasField || field.parent != mapping { // a merged value is overridden, and stays for its other users
		return e.addEntry(mapping, entry{edit.Key, edit.Value}), true
	}
	items, isList := edit.Value.([]any)
	switch {
	case !isList:
		return e.replace(field.value(), edit.Value), true
	case len(field.value().Content) == 0: // empty, or an alias
		return e.fill(field, items), true
	}
	return e.nextInList(field.value(), items), true
}

func matches(n *yaml.Node, value any) bool {
	n = Resolve(n)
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

// addEntry puts a key last, or in its place where the author keeps keys sorted.
func (e editor) addEntry(mapping *yaml.Node, added entry) splice {
	at := member{mapping, size(mapping)}
	if keys, sorted := sortedKeys(mapping); sorted && e.style.sorted {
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
		quotes = e.style.quotes
	}
	text := scalar(value, quotes)
	if s, _ := value.(string); quotes == 0 && isPathOrWord(s) {
		text = s
	}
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
