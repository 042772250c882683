// Package yamledit sets and removes values in the text of a YAML or JSON document.
// Only the lines concerned change, and new ones follow the author's indentation,
// quotes and line ends. A YAML encoder would rewrite the whole document.
package yamledit

import (
	"errors"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Edit sets or removes the value at Parent.Section.Key of one object in a document.
type Edit struct {
	// Object leads from the document's root to the object.
	Object Path
	// Parent must exist. Section and Key are added where they are missing.
	Parent, Section, Key string
	// Value is a string, a bool, a number or a []any of strings. nil removes the key.
	Value any
	// InList makes Section a list of mappings, and Key the name of one. Value is then a map[string]any of such values.
	InList bool
	// Namespace, if set, must be that of the item too.
	Namespace string
	// RemoveSection removes the whole section instead.
	RemoveSection bool
	// QuoteLike leads from the object to strings. New strings get the quotes of the last that exists.
	QuoteLike []Path
}

// ErrLayout is returned for a text whose layout the editor can't follow.
var ErrLayout = errors.New("its lines can't be told apart")

// Apply returns the edited text. root is the text's root node, and parse returns
// that of each text on the way, the result included.
//
// Through anchors and tags an edit can change other values too, or miss its own,
// so the caller must check what the result means.
func (edit Edit) Apply(text string, root *yaml.Node, parse func(text string) (*yaml.Node, error)) (string, error) {
	// Each splice settles a node or a list item, so needing more than this means a loop.
	items, _ := edit.Value.([]any)
	present := Resolve(edit.Object.Plus(edit.Parent, edit.Section, edit.Key).Node(root))
	for range len(items) + len(present.Content) + 8 {
		layout, object := NewLayout(text), Resolve(edit.Object.Node(root))
		cut, needed := editor{layout, layout.styleOf(object, edit)}.next(object, edit)
		if !needed {
			return text, nil
		}
		if cut.from > cut.to {
			break
		}
		text = text[:cut.from] + cut.text + text[cut.to:]
		var err error
		if root, err = parse(text); err != nil {
			return "", err
		}
	}
	return "", ErrLayout
}

// splice replaces the text from one offset up to another.
type splice struct {
	from, to int
	text     string
}

// Inline writes an Edit's Value on one line, for messages.
func Inline(value any) string {
	return strings.Join(flowStyle{json: true, colon: ": ", comma: ", "}.lines(value), "")
}
