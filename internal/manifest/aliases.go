package manifest

import "go.yaml.in/yaml/v3"

// maxExpansion limits what aliases may add to the input, in bytes; a node counts as nodeWeight.
const (
	maxExpansion = 4 << 20
	nodeWeight   = 32
)

// expansion measures what aliases add without expanding them.
type expansion struct {
	added   int
	weights map[*yaml.Node]int // of the anchors that are complete
}

// weigh returns the expanded size of n, or the alias at which it is too much.
func (e *expansion) weigh(n *yaml.Node) (weight int, culprit *yaml.Node) {
	if n.Kind == yaml.AliasNode {
		weight, complete := e.weights[n.Alias]
		if e.added += weight; !complete || e.added > maxExpansion {
			return 0, n
		}
		return weight, nil
	}
	weight = nodeWeight + len(n.Value)
	for _, item := range n.Content {
		w, culprit := e.weigh(item)
		if culprit != nil {
			return 0, culprit
		}
		weight += w
	}
	if n.Anchor != "" {
		if e.weights == nil {
			e.weights = map[*yaml.Node]int{}
		}
		e.weights[n] = weight
	}
	return weight, nil
}

// checkAliases refuses an alias bomb, and an anchor that contains itself.
func (d *document) checkAliases(e *expansion) error {
	if _, alias := e.weigh(d.root); alias != nil {
		return d.errorAt(alias, "the alias *%s contains itself, or with the others expands to more than %d MiB. No kOps manifest needs that: write the values out", alias.Value, maxExpansion>>20)
	}
	return nil
}
