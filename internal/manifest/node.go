package manifest

import (
	"slices"

	"go.yaml.in/yaml/v3"
)

// resolve returns the node that an alias stands for, and any other node itself.
func resolve(n *yaml.Node) *yaml.Node {
	if n != nil && n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

func isMerge(key *yaml.Node) bool {
	return key.Tag == "!!merge"
}

func isFlow(n *yaml.Node) bool {
	return n.Style&yaml.FlowStyle != 0
}

// member is one entry of a mapping, or one item of a list.
type member struct {
	parent *yaml.Node
	index  int
}

// size returns the number of members of a mapping or list.
func size(n *yaml.Node) int {
	if n.Kind == yaml.MappingNode {
		return len(n.Content) / 2
	}
	return len(n.Content)
}

// first returns the node that the member starts with: the key, or the item.
func (m member) first() *yaml.Node {
	if m.parent.Kind == yaml.MappingNode {
		return m.parent.Content[2*m.index]
	}
	return m.parent.Content[m.index]
}

func (m member) value() *yaml.Node {
	if m.parent.Kind == yaml.MappingNode {
		return m.parent.Content[2*m.index+1]
	}
	return m.parent.Content[m.index]
}

// lookup finds the entry that gives a mapping's key its value, which may be
// written in a mapping that is merged in. As in kOps, the last one wins.
func lookup(mapping *yaml.Node, key string) (member, bool) {
	if mapping = resolve(mapping); mapping == nil || mapping.Kind != yaml.MappingNode {
		return member{}, false
	}
	for i := size(mapping) - 1; i >= 0; i-- {
		m := member{mapping, i}
		if !isMerge(m.first()) {
			if resolve(m.first()).Value == key {
				return m, true
			}
			continue
		}
		merged := []*yaml.Node{m.value()}
		if m.value().Kind == yaml.SequenceNode {
			merged = m.value().Content
		}
		for _, source := range merged {
			if m, ok := lookup(source, key); ok {
				return m, true
			}
		}
	}
	return member{}, false
}

// child returns the value of a mapping's key, or nil.
func child(mapping *yaml.Node, key string) *yaml.Node {
	if m, ok := lookup(mapping, key); ok {
		return m.value()
	}
	return nil
}

// path leads to a value by keys (strings) and indexes (ints).
type path []any

func (p path) plus(steps ...any) path {
	return slices.Concat(p, steps)
}

// node follows the path as far as it leads.
func (p path) node(n *yaml.Node) *yaml.Node {
	for _, step := range p {
		var next *yaml.Node
		switch step := step.(type) {
		case string:
			next = child(n, step)
		case int:
			if items := resolve(n).Content; step < len(items) {
				next = items[step]
			}
		}
		if next == nil {
			break
		}
		n = next
	}
	return n
}

// value follows the path through decoded JSON, and returns nil if it leads nowhere.
func (p path) value(v any) any {
	for _, step := range p {
		switch step := step.(type) {
		case string:
			fields, _ := v.(map[string]any)
			v = fields[step]
		case int:
			items, _ := v.([]any)
			if step >= len(items) {
				return nil
			}
			v = items[step]
		}
	}
	return v
}

// find returns the first node at or below n that matches. It doesn't follow aliases.
func find(n *yaml.Node, match func(*yaml.Node) bool) *yaml.Node {
	if n == nil || match(n) {
		return n
	}
	for _, item := range n.Content {
		if found := find(item, match); found != nil {
			return found
		}
	}
	return nil
}
