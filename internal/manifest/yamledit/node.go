package yamledit

import (
	"fmt"

	"go.yaml.in/yaml/v3"
)

// Resolve returns the node that an alias stands for, and any other node itself.
func Resolve(n *yaml.Node) *yaml.Node {
	if n != nil && n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

// IsMerge reports whether a key is the merge key, <<.
func IsMerge(key *yaml.Node) bool {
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
// written in a mapping that is merged in. As in sigs.k8s.io/yaml, the last one wins.
func lookup(mapping *yaml.Node, key string) (member, bool) {
	if mapping = Resolve(mapping); mapping == nil || mapping.Kind != yaml.MappingNode {
		return member{}, false
	}
	for i := size(mapping) - 1; i >= 0; i-- {
		m := member{mapping, i}
		if !IsMerge(m.first()) {
			if Resolve(m.first()).Value == key {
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

// Child returns the value of a mapping's key, or nil.
func Child(mapping *yaml.Node, key string) *yaml.Node {
	if m, ok := lookup(mapping, key); ok {
		return m.value()
	}
	return nil
}

// Find returns the first node at or below n that matches. It doesn't follow aliases.
func Find(n *yaml.Node, match func(*yaml.Node) bool) *yaml.Node {
	if n == nil || match(n) {
		return n
	}
	for _, item := range n.Content {
		if found := Find(item, match); found != nil {
			return found
		}
	}
	return nil
}

// SharedAnchor returns the innermost anchor through which an edit at a path below
// object would reach another place in the document root, or nil if there is none.
func SharedAnchor(root, object *yaml.Node, at Path) *yaml.Node {
	inUse := func(n *yaml.Node) bool {
		return n.Anchor != "" && Find(root, func(alias *yaml.Node) bool { return alias.Alias == n }) != nil
	}
	var anchor *yaml.Node
	n := object
	for _, key := range at {
		m, ok := lookup(n, fmt.Sprint(key))
		if !ok {
			return anchor
		}
		n = Resolve(m.value())
		// The entry may hide one that is merged in above it.
		hidden, _ := lookup(&yaml.Node{Kind: yaml.MappingNode, Content: m.parent.Content[:2*m.index]}, fmt.Sprint(key))
		for _, candidate := range []*yaml.Node{hidden.parent, m.parent, n} {
			if candidate != nil && inUse(candidate) {
				anchor = candidate
			}
		}
	}
	if within := Find(n, inUse); within != nil {
		return within
	}
	return anchor
}
