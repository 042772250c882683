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

	"issuer-migrate/pkg/issuer"
)

const (
	serverSection    = "kubeAPIServer"
	discoverySection = "serviceAccountIssuerDiscovery"
)

// setting is the value of spec.SECTION.KEY: a string, true, a []any of strings, or nil if absent.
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

func (s setting) path() path {
	return path{"spec", s.section, s.key}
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
	section := with(s.path()[:2].value(cluster), s.key, s.value, s.value != nil)
	return with(cluster, "spec", with(cluster["spec"], s.section, section, len(section) > 0), true)
}

// changes returns the settings that take a Cluster from one set of fields to
// another. Removals come last, so that a section is not removed and made again.
func changes(from, to issuer.Fields) []setting {
	var set, removed []setting
	have := settings(from)
	for i, s := range settings(to) {
		// With the block go the keys that only spell out a default.
		blockGoes := s.section == discoverySection && from.Discovery != nil && to.Discovery == nil
		switch {
		case reflect.DeepEqual(s.value, have[i].value) && !blockGoes:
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
	for _, s := range changes(fields(&m.cluster.Spec), f) {
		var err error
		if edited, err = edited.with(s); err != nil {
			return nil, m.refusal(s, err)
		}
	}
	cluster, err := decode[v1alpha2.Cluster](edited)
	if err != nil {
		return nil, err
	}
	if !reflect.DeepEqual(settings(fields(&cluster.Spec)), settings(f)) {
		return nil, m.object.doc.errorAt(m.object.node("spec"), "kOps would not read the edited fields as intended. Set them by hand")
	}
	return &Manifest{object: edited, cluster: cluster, groups: m.groups}, nil
}

var errSideEffect = errors.New("the edit would change something else")

// with makes one splice at a time, and parses the text again after each.
func (o object) with(s setting) (object, error) {
	want, doc := s.appliedTo(o.fields), o.doc
	// Every splice settles a node or an item, so needing more means going round in circles.
	items, _ := s.value.([]any)
	present, _ := s.path().value(o.fields).([]any)
	for range len(items) + len(present) + 8 {
		cut, needed := newEditor(doc, resolve(o.path.node(doc.root))).next(s, want)
		if !needed {
			break
		}
		var err error
		if doc, err = doc.spliced(cut); err != nil {
			return o, err
		}
	}
	if doc != o.doc {
		if err := doc.decode(); err != nil {
			return o, err
		}
	}
	got, _ := o.path.value(doc.value).(map[string]any)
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
func sameOutside(at path, before, after any) bool {
	for i, step := range at {
		index, isItem := step.(int)
		if !isItem {
			continue
		}
		a, _ := at[:i].value(before).([]any)
		b, _ := at[:i].value(after).([]any)
		if len(a) != len(b) || !reflect.DeepEqual(a[:index], b[:index]) || !reflect.DeepEqual(a[index+1:], b[index+1:]) {
			return false
		}
	}
	return true
}

// splice replaces the text from one offset up to another.
type splice struct {
	from, to int
	text     string
}

// spliced returns the document, parsed, as part of a new file.
func (d *document) spliced(s splice) (*document, error) {
	if s.from > s.to {
		return nil, errSideEffect
	}
	f := *d.file
	text := d.text[:s.from] + s.text + d.text[s.to:]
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

// refusal explains why a setting could not be made, in terms of the text before any edit.
func (m *Manifest) refusal(s setting, cause error) error {
	o := m.object
	change := "remove " + s.path().String()
	if s.value != nil {
		change = fmt.Sprintf("set %s to %s", s.path(), strings.Join(flowStyle{json: true, colon: ": ", comma: ", "}.lines(s.value), ""))
	}
	if anchor := o.sharedAnchor(s); anchor != nil {
		return o.doc.errorAt(anchor, "can't %s: the anchor &%s shares this value with another place, which would change too. Write the value out in the other place, or make the edit by hand", change, anchor.Anchor)
	}
	if !errors.Is(cause, errSideEffect) {
		cause = errors.New("the result would not be valid YAML")
	}
	return o.doc.errorAt(o.node(s.path()...), "can't %s: the way this part is written, %v. Make the edit by hand, or write the part as `kops get cluster -o yaml` does", change, cause)
}

// sharedAnchor returns the innermost anchor that is in use and has to do with the setting.
func (o object) sharedAnchor(s setting) *yaml.Node {
	inUse := func(n *yaml.Node) bool {
		return n.Anchor != "" && find(o.doc.root, func(alias *yaml.Node) bool { return alias.Alias == n }) != nil
	}
	var anchor *yaml.Node
	n := o.node()
	for _, key := range s.path() {
		m, ok := lookup(n, fmt.Sprint(key))
		if !ok {
			return anchor
		}
		n = resolve(m.value())
		// The entry may hide one that is merged in above it.
		hidden, _ := lookup(&yaml.Node{Kind: yaml.MappingNode, Content: m.parent.Content[:2*m.index]}, fmt.Sprint(key))
		for _, candidate := range []*yaml.Node{hidden.parent, m.parent, n} {
			if candidate != nil && inUse(candidate) {
				anchor = candidate
			}
		}
	}
	if within := find(n, inUse); within != nil {
		return within
	}
	return anchor
}
