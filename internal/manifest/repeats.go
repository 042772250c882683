package manifest

import (
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"issuer-migrate/internal/manifest/yamledit"
)

// repeat is a key that is written twice in one mapping. kOps silently takes the last.
type repeat struct {
	path          yamledit.Path // of the key, within the document
	first, second *yaml.Node
}

// checkKeys notes the keys that are written twice. It refuses those that show a
// missing ---, and a key that is no scalar, which is how YAML reads {{ this }}.
func (d *document) checkKeys(n *yaml.Node, at yamledit.Path) error {
	if n.Kind == yaml.SequenceNode {
		for i, item := range n.Content {
			if err := d.checkKeys(item, append(at, i)); err != nil {
				return err
			}
		}
	}
	if n.Kind != yaml.MappingNode {
		return nil
	}
	seen := make(map[string]*yaml.Node, len(n.Content)/2)
	for i := 0; i < len(n.Content); i += 2 {
		key, value := n.Content[i], n.Content[i+1]
		name := yamledit.Resolve(key).Value
		if yamledit.Resolve(key).Kind != yaml.ScalarNode {
			if err := d.knownCause(); err != nil {
				return err
			}
			return d.errorAt(key, "a list or mapping is used as a key. Put the value in quotes if it is meant as text")
		}
		if first := seen[name]; first != nil && !yamledit.IsMerge(key) {
			if len(at) == 0 && slices.Contains([]string{"apiVersion", "kind", "items"}, name) {
				return d.errorAt(key, "duplicate key %q, first at %s. A line of --- is missing between two objects, and kOps would read only the last", name, d.place(first))
			}
			d.repeats = append(d.repeats, repeat{at.Plus(name), first, key})
		}
		seen[name] = key
		if len(value.Content) > 0 {
			if err := d.checkKeys(value, append(at, name)); err != nil {
				return err
			}
		}
	}
	return nil
}

// alsoRead are the parts of a Cluster or InstanceGroup that the checks go by, besides plannedFrom.
var alsoRead = []string{
	"apiVersion", "kind", "spec.iam.useServiceAccountExternalPermissions", "spec.iam.serviceAccountExternalPermissions",
	"spec.podIdentityWebhook.enabled", "spec.role", "spec.rollingUpdate.drainAndTerminate",
}

// maxRepeats limits the warnings about one object.
const maxRepeats = 10

// repeatedKeys describes the object's keys that are written twice. It refuses
// one on which a verdict could turn, since the author may have meant the other.
func (o object) repeatedKeys() ([]string, error) {
	var found []string
	for _, r := range o.doc.repeats {
		if len(r.path) <= len(o.path) || !slices.Equal(r.path[:len(o.path)], o.path) {
			continue
		}
		path := r.path[len(o.path):]
		if bearsOnMigration(path) {
			return nil, o.doc.errorAt(r.second, "duplicate key %q, first at %s. kOps would silently drop the first: merge the two", path[len(path)-1], o.doc.place(r.first))
		}
		if len(found) < maxRepeats {
			found = append(found, fmt.Sprintf("%s is written twice, at %s and %s", path, o.doc.place(r.first), o.doc.place(r.second)))
		}
	}
	return found, nil
}

// bearsOnMigration reports whether a path is one that the checks go by, or lies within or above one.
func bearsOnMigration(path yamledit.Path) bool {
	var keys []string
	for _, step := range path {
		if key, ok := step.(string); ok && key != "<<" {
			keys = append(keys, key)
		}
	}
	written := strings.Join(keys, ".") + "."
	return slices.ContainsFunc(slices.Concat(plannedFrom, alsoRead), func(read string) bool {
		return strings.HasPrefix(written, read+".") || strings.HasPrefix(read+".", written)
	})
}
