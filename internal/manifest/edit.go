package manifest

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/kops/pkg/apis/kops/v1alpha2"
	"k8s.io/utils/ptr"

	"issuer-migrate/internal/manifest/yamledit"
	"issuer-migrate/pkg/issuer"
)

const (
	serverSection    = "kubeAPIServer"
	discoverySection = "serviceAccountIssuerDiscovery"
)

// setting is the value of spec.SECTION.KEY: a string, true, a []any of strings, or nil if absent.
// In the list of file assets, the key is the name of one.
type setting struct {
	section, key string
	value        any
}

func settings(f issuer.Fields) []setting {
	discovery := ptr.Deref(f.Discovery, issuer.Discovery{})
	return []setting{
		{serverSection, "serviceAccountIssuer", nonZero(f.Issuer)},
		{serverSection, "additionalServiceAccountIssuers", nonEmpty(f.Additional)},
		{discoverySection, "discoveryStore", nonZero(discovery.Store)},
		{discoverySection, "enableAWSOIDCProvider", nonZero(discovery.EnableProvider)},
		{discoverySection, "additionalAudiences", nonEmpty(discovery.AdditionalAudiences)},
	}
}

func nonZero[T comparable](value T) any {
	var zero T
	if value == zero {
		return nil
	}
	return value
}

func nonEmpty(values []string) any {
	if len(values) == 0 {
		return nil
	}
	items := make([]any, len(values))
	for i, value := range values {
		items[i] = value
	}
	return items
}

func (s setting) path() yamledit.Path {
	return yamledit.Path{"spec", s.section, s.key}
}

// appliedTo returns a copy of a decoded Cluster with the setting, and without a section that it leaves empty.
func (s setting) appliedTo(cluster map[string]any) map[string]any {
	with := func(parent any, key string, value any, keep bool) map[string]any {
		result := map[string]any{}
		fields, _ := parent.(map[string]any)
		maps.Copy(result, fields)
		if result[key] = value; !keep {
			delete(result, key)
		}
		return result
	}
	if s.section == assetsSection {
		assets, _ := s.path()[:2].Value(cluster).([]any)
		assets = slices.DeleteFunc(slices.Clone(assets), func(asset any) bool { return yamledit.Path{"name"}.Value(asset) == s.key })
		if s.value != nil {
			assets = slices.Insert(assets, 0, s.value)
		}
		return with(cluster, "spec", with(cluster["spec"], s.section, assets, len(assets) > 0), true)
	}
	section := with(s.path()[:2].Value(cluster), s.key, s.value, s.value != nil)
	return with(cluster, "spec", with(cluster["spec"], s.section, section, len(section) > 0), true)
}

// changes returns the settings that take a Cluster from one set of fields to
// another. Removals come last, so that a section is not removed and made again.
func changes(from, to issuer.Fields) []setting {
	var set, removed []setting
	have := settings(from)
	for i, s := range settings(to) {
		// Removing the block also removes its keys that only spell out a default.
		removesBlock := s.section == discoverySection && from.Discovery != nil && to.Discovery == nil
		switch {
		case reflect.DeepEqual(s.value, have[i].value) && !removesBlock:
		case s.value == nil:
			removed = append(removed, s)
		default:
			set = append(set, s)
		}
	}
	return append(set, removed...)
}

// With returns the manifest with these fields. Only the lines concerned change;
// absent fields are removed, along with a section that this leaves empty. The
// result is decoded again, and refused if anything else means something new.
func (m *Manifest) With(f issuer.Fields) (*Manifest, error) {
	edited := m.object
	if f.Audit && m.hasOwnAudit() && !hasTemporaryAudit(&m.cluster.Spec) {
		return nil, m.object.doc.errorAt(m.object.node("spec", serverSection), "the cluster has audit settings of its own, which are never changed. Give --enable-audit=false")
	}
	all := changes(fields(&m.cluster.Spec), f)
	if f.Audit {
		all = append(m.auditChanges(true), all...)
	} else {
		all = append(all, m.auditChanges(false)...)
	}
	for _, s := range all {
		var err error
		if edited, err = edited.with(s); err != nil {
			err = m.editError(s, err)
			if f.Audit && (s.section == assetsSection || strings.HasPrefix(s.key, "audit")) {
				err = fmt.Errorf("%w. --enable-audit=false does without this edit", err)
			}
			return nil, err
		}
	}
	cluster, err := decode[v1alpha2.Cluster](edited)
	if err != nil {
		return nil, err
	}
	if !reflect.DeepEqual(settings(fields(&cluster.Spec)), settings(f)) || hasTemporaryAudit(&cluster.Spec) != f.Audit {
		return nil, m.object.doc.errorAt(m.object.node("spec"), "kOps would not read the edited fields as intended. Set them by hand")
	}
	return &Manifest{object: edited, cluster: cluster, groups: m.groups, repeated: m.repeated}, nil
}

var errSideEffect = errors.New("the edit would change something else")

// quoteSamples are strings of every Cluster, whose quotes new strings get too.
var quoteSamples = []yamledit.Path{{"metadata", "name"}, {"spec", "configBase"}}

// with edits the object's text, and checks that only the setting has a new meaning.
func (o object) with(s setting) (object, error) {
	want := s.appliedTo(o.fields)
	return o.edited(want, yamledit.Edit{
		Object: o.path, Parent: "spec", Section: s.section, Key: s.key, Value: s.value, InList: s.section == assetsSection,
		RemoveSection: s.path()[:2].Value(want) == nil, QuoteLike: quoteSamples,
	})
}

// edited makes one edit, after which the object must mean want.
func (o object) edited(want map[string]any, edit yamledit.Edit) (object, error) {
	doc := o.doc
	if _, err := edit.Apply(doc.text, doc.root, func(text string) (root *yaml.Node, err error) {
		if doc, err = doc.withText(text); err != nil {
			return nil, err
		}
		return doc.root, nil
	}); err != nil {
		return o, err
	}
	if doc != o.doc {
		if err := doc.decode(); err != nil {
			return o, err
		}
	}
	got, _ := o.path.Value(doc.value).(map[string]any)
	if !sameMeaning(got, want) || !sameOutside(o.path, o.doc.value, doc.value) {
		return o, errSideEffect
	}
	return object{doc: doc, path: o.path, fields: got}, nil
}

// sameMeaning ignores the top-level keys that kOps ignores, where people park their anchors.
func sameMeaning(a, b map[string]any) bool {
	return !slices.ContainsFunc([]string{"apiVersion", "kind", "metadata", "spec"}, func(key string) bool {
		return !reflect.DeepEqual(a[key], b[key])
	})
}

// sameOutside reports whether the other items of a list of objects are unchanged.
func sameOutside(at yamledit.Path, before, after any) bool {
	for i, step := range at {
		index, isItem := step.(int)
		if !isItem {
			continue
		}
		a, _ := at[:i].Value(before).([]any)
		b, _ := at[:i].Value(after).([]any)
		if len(a) != len(b) || !reflect.DeepEqual(a[:index], b[:index]) || !reflect.DeepEqual(a[index+1:], b[index+1:]) {
			return false
		}
	}
	return true
}

// withText returns the document with another text, parsed, as part of a new file.
func (d *document) withText(text string) (*document, error) {
	f := *d.file
	f.text = f.text[:d.start] + text + f.text[d.start+len(d.text):]
	doc := &document{file: &f, start: d.start, text: text}
	if err := doc.parse(); err != nil {
		return nil, err
	}
	if doc.root == nil {
		return nil, errSideEffect
	}
	return doc, doc.checkAliases(&expansion{})
}

// editError explains why a setting could not be made, in terms of the text before any edit.
func (m *Manifest) editError(s setting, cause error) error {
	o := m.object
	change := "remove " + s.path().String()
	if s.value != nil && s.section == assetsSection {
		change = "add the file asset " + s.key
	} else if s.value != nil {
		change = fmt.Sprintf("set %s to %s", s.path(), yamledit.Inline(s.value))
	}
	if anchor := yamledit.SharedAnchor(o.doc.root, o.node(), s.path()); anchor != nil {
		return o.doc.errorAt(anchor, "can't %s: the anchor &%s shares this value with another place, which would change too. Write the value out in the other place, or make the edit by hand", change, anchor.Anchor)
	}
	if !errors.Is(cause, errSideEffect) && !errors.Is(cause, yamledit.ErrLayout) {
		cause = errors.New("the result would not be valid YAML")
	}
	return o.doc.errorAt(o.node(s.path()...), "can't %s: the way this part is written, %v. Make the edit by hand, or write the part as `kops get cluster -o yaml` does", change, cause)
}
