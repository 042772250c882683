package yamledit

import (
	"testing"

	"go.yaml.in/yaml/v3"
)

// The layouts that people write, and the properties of any edit, are tested on whole manifests in the package above.
func TestApplyChangesOnlyTheLinesConcerned(t *testing.T) {
	parse := func(text string) (*yaml.Node, error) {
		var doc yaml.Node
		if err := yaml.Unmarshal([]byte(text), &doc); err != nil {
			return nil, err
		}
		return doc.Content[0], nil
	}
	const head = "name: 'a'\r\nconfig:\r\n    debug:   true  # for now\r\n"
	const edited = head + "    server:\r\n        host: 'b'\r\n"
	for _, c := range []struct {
		before, after string
		value         any
	}{
		{head, edited, "b"},
		{edited, edited, "b"},
		{edited, head, nil},
		{`{"config": {"server": {"host": ["a", "c"]}}}`, `{"config": {"server": {"host": ["a", "b", "c"]}}}`, []any{"a", "b", "c"}},
	} {
		root, err := parse(c.before)
		if err != nil {
			t.Fatal(err)
		}
		edit := Edit{Parent: "config", Section: "server", Key: "host", Value: c.value, RemoveSection: c.value == nil, QuoteLike: []Path{{"name"}}}
		if got, err := edit.Apply(c.before, root, parse); err != nil || got != c.after {
			t.Errorf("setting %v in %q gave %q, %v; want %q", c.value, c.before, got, err, c.after)
		}
	}
}
