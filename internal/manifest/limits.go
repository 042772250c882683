package manifest

import (
	"fmt"

	"go.yaml.in/yaml/v3"
)

// The limits bound time and memory. A large real cluster has 100 KiB, 5,000 values and 100 groups.
const (
	maxInput     = 16 << 20 // all input together
	maxDocument  = 1 << 20  // parsed again for each edit
	maxDocuments = 5000
	// maxValues counts the keys and values of one document, with what aliases stand for, and maxAllValues those of all.
	maxValues    = 30_000
	maxAllValues = 400_000
	maxDepth     = 100
	maxGroups    = 1000
	// maxItems limits the lists whose items are compared with one another.
	maxItems = 100
	// A folder is searched until it has shown this many entries, or this many bytes of YAML and JSON.
	maxEntries  = 50_000
	maxSearched = 256 << 20
)

const passLess = "Pass only the Cluster and its InstanceGroups, each as a document of its own"

func tooLarge(name string) error {
	return fmt.Errorf("%s: the input is larger than %d MiB, which no kOps manifest is. %s", printable(name), maxInput>>20, passLess)
}

// budget is what the input has used of the limits that hold for all of it.
type budget struct {
	aliases           expansion
	documents, values int
}

// parseWithin reads the document's nodes, unless it is past a limit.
func (d *document) parseWithin(b *budget) error {
	if b.documents++; b.documents > maxDocuments {
		return d.file.errorAt(d.start, "the input has more than %d documents. %s", maxDocuments, passLess)
	}
	if len(d.text) > maxDocument {
		return d.file.errorAt(d.start, "this document is larger than %d MiB, which no kOps object is. %s", maxDocument>>20, passLess)
	}
	if err := d.parse(); err != nil || d.root == nil {
		return err
	}
	if err := d.checkAliases(&b.aliases); err != nil {
		return err
	}
	values, depth := measure(d.root)
	switch b.values += values; {
	case depth > maxDepth:
		return d.errorAt(d.root, "this document is nested more than %d deep, which no kOps object is. Check its brackets", maxDepth)
	case values > maxValues:
		return d.errorAt(d.root, "this document has more than %d keys and values, which no kOps object has. %s", maxValues, passLess)
	case b.values > maxAllValues:
		return d.errorAt(d.root, "the input has more than %d keys and values. %s", maxAllValues, passLess)
	}
	return nil
}

// measure counts the nodes from n down, and their levels. Its aliases must have been checked.
func measure(n *yaml.Node) (values, depth int) {
	if n.Kind == yaml.AliasNode {
		return measure(n.Alias)
	}
	for _, item := range n.Content {
		v, d := measure(item)
		values, depth = values+v, max(depth, d)
	}
	return values + 1, depth + 1
}

// checkLists refuses a Cluster with more issuers, audiences or keys than any has.
func (o object) checkLists() error {
	for _, s := range []setting{
		{section: serverSection, key: "additionalServiceAccountIssuers"},
		{section: serverSection, key: "apiAudiences"},
		{section: serverSection, key: "serviceAccountKeyFile"},
		{section: discoverySection, key: "additionalAudiences"},
	} {
		if items, _ := s.path().Value(o.fields).([]any); len(items) > maxItems {
			return o.doc.errorAt(o.node(s.path()...), "%s has %d items, and the limit is %d. Remove those that are not in use", s.path(), len(items), maxItems)
		}
	}
	return nil
}

// safeToDecode reports whether the content of a file asset is YAML within the limits.
func safeToDecode(content string) bool {
	doc := document{file: &file{text: content}, text: content}
	return doc.parseWithin(&budget{}) == nil && doc.root != nil
}
