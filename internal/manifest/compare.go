package manifest

import (
	"reflect"
	"slices"
	"strings"

	"github.com/aymanbagabas/go-udiff"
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
	return a.cluster.Name == b.cluster.Name &&
		reflect.DeepEqual(a.besidesFields(), b.besidesFields()) &&
		slices.EqualFunc(a.groups, b.groups, func(a, b group) bool {
			return a.Name == b.Name && reflect.DeepEqual(a.spec, b.spec)
		})
}

func (m *Manifest) besidesFields() any {
	fields := m.object.fields
	for _, s := range append(settings(m.Cluster().Fields), m.auditChanges(false)...) {
		s.value = nil
		fields = s.appliedTo(fields)
	}
	return fields["spec"]
}
