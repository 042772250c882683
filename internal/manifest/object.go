package manifest

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	kjson "sigs.k8s.io/json"

	"issuer-migrate/internal/manifest/yamledit"
)

// object is one Kubernetes object: a document, or an item of a list in one.
type object struct {
	doc    *document
	path   yamledit.Path // within the document
	fields map[string]any
}

// objects reads a document. Lists are what `kops get -o json` and kubectl print.
func (d *document) objects(b *budget) ([]object, error) {
	if err := d.parseWithin(b); err != nil || d.root == nil {
		return nil, err
	}
	if err := d.checkKeys(d.root, nil); err != nil {
		return nil, err
	}
	if err := d.decode(); err != nil {
		return nil, err
	}
	return d.collect(nil, d.value)
}

func (d *document) collect(at yamledit.Path, value any) ([]object, error) {
	fields, _ := value.(map[string]any)
	o := object{doc: d, path: at, fields: fields}
	items, isList := value.([]any)
	switch {
	case value == nil:
		return nil, nil
	case isList && len(at) == 0:
	case strings.HasSuffix(o.text("kind"), "List"):
		at = at.Plus("items")
		items, _ = fields["items"].([]any)
	case o.text("kind") == "" || o.text("apiVersion") == "":
		if err := d.knownCause(); err != nil {
			return nil, err
		}
		missing := "kind"
		if o.text("kind") != "" {
			missing = "apiVersion"
		}
		return nil, d.errorAt(o.node(), "this is not a kOps manifest: it has no %s. Check that this is the right file, and that no stray --- cuts a document in two", missing)
	default:
		return []object{o}, nil
	}
	var all []object
	for i, item := range items {
		found, err := d.collect(at.Plus(i), item)
		if err != nil {
			return nil, err
		}
		all = append(all, found...)
	}
	return all, nil
}

// node returns the node at a path within the object, or the nearest one above it.
func (o object) node(steps ...any) *yaml.Node {
	return o.path.Plus(steps...).Node(o.doc.root)
}

// text returns the string at a path within the object, or "".
func (o object) text(steps ...any) string {
	s, _ := yamledit.Path(steps).Value(o.fields).(string)
	return s
}

func (o object) name() string {
	return o.text("metadata", "name")
}

// is reports whether the object is one of kOps, of that kind. Cluster API has a Cluster too.
func (o object) is(kind string) bool {
	group, _, _ := strings.Cut(o.text("apiVersion"), "/")
	return o.text("kind") == kind && (group == "kops.k8s.io" || group == "kops")
}

// decode reads an object into its kOps type as kOps does: keys are case
// sensitive, and unknown ones are ignored.
func decode[T any](o object) (*T, error) {
	if version := o.text("apiVersion"); !strings.HasSuffix(version, "/v1alpha2") {
		return nil, o.doc.errorAt(o.node("apiVersion"), "apiVersion %q is not supported. Use kops.k8s.io/v1alpha2, as `kops get -o yaml` prints it", version)
	}
	typed, err := convert[T](o.fields)
	if err == nil {
		return typed, nil
	}
	at, err := findInvalid(nil, o.fields, err, func(v any) error {
		_, err := convert[T](v)
		return err
	})
	n := o.node(at...)
	if placeholder.MatchString(n.Value) {
		return nil, o.doc.templateError(o.doc.offset(n))
	}
	return nil, o.doc.errorAt(n, "%s %s", at, mismatch(at.Value(o.fields), err))
}

func convert[T any](value any) (*T, error) {
	data, err := json.Marshal(value)
	if err != nil {
		return nil, err
	}
	typed := new(T)
	return typed, kjson.UnmarshalCaseSensitivePreserveInts(data, typed)
}

// findInvalid finds the part of a value that try refuses, by trying each part alone.
// The decoder's own errors have no list indexes, and no path at all for a bad
// duration or quantity.
func findInvalid(at yamledit.Path, value any, cause error, try func(any) error) (yamledit.Path, error) {
	switch value := value.(type) {
	case map[string]any:
		if try(map[string]any{}) != nil {
			break
		}
		for _, key := range slices.Sorted(maps.Keys(value)) {
			alone := func(v any) error { return try(map[string]any{key: v}) }
			if err := alone(value[key]); err != nil {
				return findInvalid(at.Plus(key), value[key], err, alone)
			}
		}
	case []any:
		if try([]any{}) != nil {
			break
		}
		alone := func(v any) error { return try([]any{v}) }
		for i, item := range value {
			if err := alone(item); err != nil {
				return findInvalid(at.Plus(i), item, err, alone)
			}
		}
	}
	return at, cause
}

// mismatch says what is wrong with a value, without showing it: it could be a secret.
func mismatch(value any, err error) string {
	typeErr, ok := errors.AsType[*json.UnmarshalTypeError](err)
	if !ok {
		return "is not valid: " + err.Error()
	}
	want, got := typeName(typeErr.Type), typeName(reflect.TypeOf(value))
	message := fmt.Sprintf("must be %s, but is %s", want, got)
	scalar := func(name string) bool { return name != "a list" && name != "a mapping" }
	switch {
	case want == got:
		return "is out of range"
	case want == "a string" && scalar(got):
		return message + ". Put it in quotes"
	case want == "a list" && scalar(got):
		return message + `. Write each item on a line of its own, after "- "`
	case got == "a string" && scalar(want) && json.Valid([]byte(strings.ToLower(fmt.Sprint(value)))):
		return message + ". Write it without quotes"
	case scalar(want) && scalar(got):
		return message + ". Correct the value"
	}
	return message + ". Check the indentation around it"
}

func typeName(t reflect.Type) string {
	switch t.Kind() {
	case reflect.String:
		return "a string"
	case reflect.Bool:
		return "true or false"
	case reflect.Slice:
		return "a list"
	case reflect.Map, reflect.Struct:
		return "a mapping"
	case reflect.Float32, reflect.Float64:
		return "a number"
	}
	return "a whole number"
}
