package manifest

import (
	"reflect"
	"slices"
	"strings"

	"github.com/aymanbagabas/go-udiff"

	"issuer-migrate/pkg/issuer"
)

const contextLines = 2

// diffLines makes LF of a lone CR, which a diff would not take for the end of a line.
var diffLines = strings.NewReplacer("\r\n", "\r\n", "\r", "\n")

// Diff returns the unified diff between the files that hold the two Clusters,
// in UTF-8, or "" if they are equal.
func Diff(before, after *Manifest) string {
	a, b := before.object.doc.file, after.object.doc.file
	label := func(side string, f *file) string { return side + strings.TrimPrefix(f.name, "/") }
	from, to := diffLines.Replace(a.text), diffLines.Replace(b.text)
	// The only error is for edits that don't fit the text, and these were made from it.
	diff, _ := udiff.ToUnified(label("a/", a), label("b/", b), from, udiff.Lines(from, to), contextLines)
	return diff
}

// SameBesidesFields reports whether the specs of the Clusters and of their
// groups are equal but for the fields that a migration changes. Fields that
// this version of kOps' types doesn't know count too.
func SameBesidesFields(a, b *Manifest) bool {
	return a.cluster.Name == b.cluster.Name && reflect.DeepEqual(a.BesidesFields(), b.BesidesFields()) && sameGroups(a, b)
}

func sameGroups(a, b *Manifest) bool {
	return slices.EqualFunc(a.groups, b.groups, func(a, b group) bool { return a.Name == b.Name && reflect.DeepEqual(a.spec, b.spec) })
}

// BesidesFields returns the Cluster's spec, as JSON's values, without what a migration changes.
func (m *Manifest) BesidesFields() any {
	fields := m.object.fields
	for _, s := range append(settings(issuer.Fields{}), m.auditChanges(false)...) {
		fields = s.appliedTo(fields)
	}
	return fields["spec"]
}

// GroupSpec returns the spec of an instance group as JSON's values, or nil.
func (m *Manifest) GroupSpec(name string) any {
	if i := slices.IndexFunc(m.groups, func(g group) bool { return g.Name == name }); i >= 0 {
		return m.groups[i].spec
	}
	return nil
}
