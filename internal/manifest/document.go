package manifest

import (
	"encoding/json"
	"errors"
	"io"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
	kjson "sigs.k8s.io/json"
	kyaml "sigs.k8s.io/yaml"

	"issuer-migrate/internal/manifest/textline"
	"issuer-migrate/internal/manifest/yamledit"
)

// document is one YAML document or JSON value of a file.
//
// It is read twice. What it means is decided by sigs.k8s.io/yaml, as in kOps:
// there `yes` is a boolean, and a merge key overrides the keys above it. Where
// things are written is known only to the nodes of yaml.v3.
type document struct {
	file  *file
	start int // offset in the file
	text  string
	root  *yaml.Node // nil until parsed, and for an empty document
	value any        // nil until decoded
	// repeats are the keys that are written twice.
	repeats []repeat
	// noDirectives is true once the text has been searched for ytt's, in vain.
	noDirectives bool
}

// documents cuts the file at its document markers, and JSON between its values.
// It stops once there are more than maxDocuments.
func (f *file) documents() []*document {
	var docs []*document
	start, content := 0, false
	flush := func(end int) {
		if content {
			text := strings.TrimPrefix(f.text[start:end], bom)
			docs = append(docs, f.values(end-len(text), text)...)
		}
	}
	for at, line := range textline.All(f.text) {
		line = strings.TrimPrefix(line, bom)
		if rest, ok := cutMarker(line); ok {
			if flush(at); len(docs) > maxDocuments {
				return docs
			}
			start, content = textline.Next(f.text, at), !textline.IsBlank(rest) && !textline.IsComment(rest)
			if content {
				start = at
			}
		} else if !content {
			content = !textline.IsBlank(line) && !textline.IsComment(line) && !strings.HasPrefix(line, "%")
		}
	}
	flush(len(f.text))
	return docs
}

func cutMarker(line string) (rest string, ok bool) {
	if !strings.HasPrefix(line, "---") && !strings.HasPrefix(line, "...") {
		return "", false
	}
	rest = line[3:]
	return rest, rest == "" || rest[0] == ' ' || rest[0] == '\t'
}

// values returns a document for each value if the text is a stream of JSON, else one for all of it.
func (f *file) values(start int, text string) []*document {
	var docs []*document
	for stream := json.NewDecoder(strings.NewReader(text)); ; {
		var value json.RawMessage
		err := stream.Decode(&value)
		if errors.Is(err, io.EOF) || len(docs) > maxDocuments {
			return docs
		}
		if err != nil {
			return []*document{{file: f, start: start, text: text}}
		}
		docs = append(docs, &document{file: f, start: start + int(stream.InputOffset()) - len(value), text: string(value)})
	}
}

// jsonOnlyEscapes hides the escapes that JSON has and YAML lacks, without moving anything.
var jsonOnlyEscapes = strings.NewReplacer(`\\`, `\\`, `\/`, `//`, `\ud`, `\u0`, `\uD`, `\u0`)

// parse reads the document's nodes.
func (d *document) parse() error {
	text := d.text
	if json.Valid([]byte(text)) {
		text = jsonOnlyEscapes.Replace(text)
	}
	root, err := parseAllowingTabs(text, parseNodes)
	if err != nil {
		return d.syntaxError(err)
	}
	d.root = root
	return nil
}

func parseNodes(text []byte) (*yaml.Node, error) {
	var doc, more yaml.Node
	stream := yaml.NewDecoder(strings.NewReader(string(text)))
	if err := stream.Decode(&doc); err != nil || len(doc.Content) == 0 {
		return nil, ignoreEOF(err)
	}
	// The decoder stops where the first node ends, even if the text goes on.
	if err := stream.Decode(&more); err == nil {
		return nil, errors.New("yaml: line " + strconv.Itoa(more.Line) + ": a second document starts without a line of ---")
	} else if ignoreEOF(err) != nil {
		return nil, err
	}
	return doc.Content[0], nil
}

func ignoreEOF(err error) error {
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// decode reads what the document means to kOps, as JSON's maps, lists and scalars.
func (d *document) decode() error {
	data := []byte(d.text)
	if !json.Valid(data) {
		var err error
		if data, err = parseAllowingTabs(d.text, kyaml.YAMLToJSON); err != nil {
			return d.syntaxError(err)
		}
	}
	if err := kjson.UnmarshalCaseSensitivePreserveInts(data, &d.value); err != nil {
		return d.syntaxError(err)
	}
	return nil
}

var tabbedComment = regexp.MustCompile(`(?m)(^|\r) *\t[ \t]*(#|\r|$)`)

// parseAllowingTabs calls parse, and if that fails, again with spaces for the tabs
// that lead a comment or fill an empty line. YAML allows those; its parsers don't.
func parseAllowingTabs[T any](text string, parse func([]byte) (T, error)) (T, error) {
	result, err := parse([]byte(text))
	if err != nil && tabbedComment.MatchString(text) {
		return parse([]byte(tabbedComment.ReplaceAllStringFunc(text, func(lead string) string {
			return strings.ReplaceAll(lead, "\t", " ")
		})))
	}
	return result, err
}

// offset returns where a node starts in the document.
func (d *document) offset(n *yaml.Node) int {
	return yamledit.NewLayout(d.text).Offset(n)
}

// place returns FILE:LINE for a node.
func (d *document) place(n *yaml.Node) string {
	return d.file.place(d.start + d.offset(n))
}

func (d *document) errorAt(n *yaml.Node, format string, args ...any) error {
	return d.file.errorAt(d.start+d.offset(n), format, args...)
}
