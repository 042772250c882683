// Package manifest reads kOps manifests, and edits the issuer fields of a
// Cluster without touching any other byte.
package manifest

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"k8s.io/kops/pkg/apis/kops/v1alpha2"

	"issuer-migrate/internal/manifest/textline"
	"issuer-migrate/pkg/issuer"
)

const clusterLabel = "kops.k8s.io/cluster"

// Manifest is one kOps Cluster and its instance groups. It never changes.
type Manifest struct {
	object  object
	cluster *v1alpha2.Cluster
	groups  []group // by name
	// repeated describes the keys of these objects that are written twice.
	repeated []string
}

type group struct {
	*v1alpha2.InstanceGroup
	spec any // with the fields that the type doesn't know
}

// fullBanner matches the start of what `kops get cluster --full` prints, even as JSON.
var fullBanner = regexp.MustCompile(`(?m)^//.*'--full' cluster specification`)

// Parse finds the Cluster of that name, or the only one if the name is empty,
// and its instance groups. Other objects are ignored.
func Parse(sources []Source, clusterName string) (*Manifest, error) {
	objects, err := readAll(sources)
	if err != nil {
		return nil, err
	}
	clusters, err := byName(objects, "Cluster", func(object) bool { return true })
	if err != nil {
		return nil, err
	}
	if len(clusters) == 0 {
		return nil, noCluster(objects, sources)
	}
	chosen, err := choose(clusters, clusterName, sources)
	if err != nil {
		return nil, err
	}
	m := &Manifest{object: chosen}
	if m.repeated, err = chosen.repeatedKeys(); err != nil {
		return nil, err
	}
	if m.cluster, err = decode[v1alpha2.Cluster](chosen); err != nil {
		return nil, err
	}
	if spec, _ := chosen.fields["spec"].(map[string]any); len(spec) == 0 {
		return nil, chosen.doc.errorAt(chosen.node("spec"), "the Cluster %q has no spec. Check that the file is complete, and its indentation", chosen.name())
	}
	if err := chosen.checkLists(); err != nil {
		return nil, err
	}
	groups, err := byName(objects, "InstanceGroup", func(o object) bool {
		owner := o.text("metadata", "labels", clusterLabel)
		return owner == chosen.name() || owner == "" && len(clusters) == 1
	})
	if err != nil {
		return nil, err
	}
	if len(groups) > maxGroups {
		return nil, chosen.doc.errorAt(chosen.node(), "this Cluster has %d instance groups, and the limit is %d. Pass only those that run an API server", len(groups), maxGroups)
	}
	for _, name := range slices.Sorted(maps.Keys(groups)) {
		typed, err := decode[v1alpha2.InstanceGroup](groups[name])
		if err != nil {
			return nil, err
		}
		repeated, err := groups[name].repeatedKeys()
		if err != nil {
			return nil, err
		}
		m.repeated = append(m.repeated, repeated...)
		m.groups = append(m.groups, group{typed, groups[name].fields["spec"]})
	}
	return m, nil
}

// ParseApplied reads the output of `kops get cluster --full`: the spec as the
// last `kops update` completed it, with the issuer always filled in.
func ParseApplied(data []byte) (issuer.Cluster, error) {
	text := strings.TrimLeft(string(data), "\r\n")
	for strings.HasPrefix(text, "//") {
		text = text[textline.Next(text, 0):]
	}
	m, err := Parse([]Source{{Name: "the applied spec", Data: []byte(text)}}, "")
	if err != nil {
		return issuer.Cluster{}, err
	}
	return m.Cluster(), nil
}

// Source returns the input that holds the Cluster, whole and in its own encoding.
func (m *Manifest) Source() Source {
	return Source{Name: m.object.doc.file.name, Data: m.object.doc.file.bytes()}
}

// Generation returns the Cluster's metadata.generation, which kOps raises with each change of the spec.
func (m *Manifest) Generation() int64 {
	return m.cluster.Generation
}

func readAll(sources []Source) ([]object, error) {
	var (
		objects []object
		used    budget
		total   int
	)
	for _, source := range sources {
		if total += len(source.Data); total > maxInput {
			return nil, tooLarge(source.Name)
		}
		f, err := readFile(source)
		if err != nil {
			return nil, err
		}
		if strings.Contains(f.text, "'--full'") && fullBanner.MatchString(f.text) {
			return nil, f.errorAt(fullBanner.FindStringIndex(f.text)[0], "this is the output of `kops get cluster --full`, which has every default filled in and must not be applied. Use `kops get cluster -o yaml`")
		}
		for _, doc := range f.documents() {
			found, err := doc.objects(&used)
			if err != nil {
				return nil, err
			}
			objects = append(objects, found...)
		}
	}
	return objects, nil
}

// byName indexes the wanted objects of a kind.
func byName(objects []object, kind string, wanted func(object) bool) (map[string]object, error) {
	named := map[string]object{}
	for _, o := range objects {
		if !o.is(kind) || !wanted(o) {
			continue
		}
		if err := o.doc.checkRendered(o.node()); err != nil {
			return nil, err
		}
		if o.name() == "" {
			return nil, o.doc.errorAt(o.node("metadata", "name"), "this %s has no name. Set metadata.name to a string", kind)
		}
		if first, ok := named[o.name()]; ok {
			return nil, o.doc.errorAt(o.node(), "the %s %q is also defined at %s. Pass only one of the two", kind, o.name(), first.doc.place(first.node()))
		}
		named[o.name()] = o
	}
	return named, nil
}

func choose(clusters map[string]object, name string, sources []Source) (object, error) {
	names := slices.Sorted(maps.Keys(clusters))
	if name == "" && len(names) == 1 {
		name = names[0]
	}
	if o, ok := clusters[name]; ok {
		return o, nil
	}
	if name == "" {
		return object{}, fmt.Errorf("%s has %d clusters: %q. Choose one with --name", inputName(sources), len(names), names)
	}
	return object{}, fmt.Errorf("%s has no Cluster %q, only %q. Check --name and KOPS_CLUSTER_NAME", inputName(sources), name, names)
}

// noCluster says what the input has instead, which shows a misspelt kind too.
func noCluster(objects []object, sources []Source) error {
	const shown = 3
	var kinds []string
	for _, o := range objects {
		if kind := fmt.Sprintf("%q of %q", o.text("kind"), o.text("apiVersion")); len(kinds) < shown && !slices.Contains(kinds, kind) {
			kinds = append(kinds, kind)
		}
	}
	found := "it is empty"
	if len(kinds) > 0 {
		found = "it has the kind " + strings.Join(kinds, ", ")
	}
	return fmt.Errorf("%s has no kOps Cluster: %s. Pass the manifest with `kind: Cluster`, or the output of `kops get cluster -o yaml`", inputName(sources), found)
}

func inputName(sources []Source) string {
	if len(sources) == 1 {
		return sources[0].Name
	}
	return "the input"
}
