package yamledit

import (
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Path leads to a value by keys (strings) and indexes (ints).
type Path []any

// Plus returns a longer path, and leaves p as it is.
func (p Path) Plus(steps ...any) Path {
	return slices.Concat(p, steps)
}

// Node follows the path as far as it leads.
func (p Path) Node(n *yaml.Node) *yaml.Node {
	for _, step := range p {
		var next *yaml.Node
		switch step := step.(type) {
		case string:
			next = Child(n, step)
		case int:
			if items := Resolve(n).Content; step < len(items) {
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

// Value follows the path through decoded JSON, and returns nil if it leads nowhere.
func (p Path) Value(v any) any {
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

// String writes the path as in spec.subnets[0].zone.
func (p Path) String() string {
	var b strings.Builder
	for _, step := range p {
		if index, ok := step.(int); ok {
			fmt.Fprintf(&b, "[%d]", index)
		} else {
			fmt.Fprintf(&b, ".%s", step)
		}
	}
	return strings.TrimPrefix(b.String(), ".")
}
