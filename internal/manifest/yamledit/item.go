package yamledit

import (
	"maps"
	"slices"

	"go.yaml.in/yaml/v3"
)

// nextForItem adds or removes the item of a list whose name is the edit's Key. One that is there is left as it is.
func (e editor) nextForItem(parent *yaml.Node, edit Edit) (splice, bool) {
	section, hasSection := lookup(parent, edit.Section)
	if !hasSection {
		if edit.Value == nil {
			return splice{}, false
		}
		return e.addEntry(parent, entry{edit.Section, []any{edit.Value}}), true
	}
	list := Resolve(section.value())
	index := slices.IndexFunc(list.Content, func(item *yaml.Node) bool {
		name := Child(item, "name")
		namespace := Child(item, "namespace")
		return name != nil && matches(name, edit.Key) && (edit.Namespace == "" || namespace != nil && matches(namespace, edit.Namespace))
	})
	switch {
	case edit.Value == nil:
		return e.removeIf(member{list, index}, index >= 0)
	case index >= 0:
		return splice{}, false
	case len(list.Content) == 0:
		return e.fill(section, []any{edit.Value}), true
	}
	// At the end it could follow a block scalar, and change its last line ends.
	return e.insert(member{list, 0}, edit.Value), true
}

// entries returns those of a mapping in the order in which kOps writes them.
func entries(mapping map[string]any) []any {
	var all []any
	for _, key := range slices.Sorted(maps.Keys(mapping)) {
		all = append(all, entry{key, mapping[key]})
	}
	return all
}
