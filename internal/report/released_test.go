package report

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"
	"testing"
	"time"

	"issuer-migrate/internal/released"
	"issuer-migrate/internal/text/ticket"
	"issuer-migrate/pkg/issuer"
)

// reportInputs is all that the reports are made from.
type reportInputs struct {
	Plan       issuer.Plan
	Ticket     ticket.Ticket
	Status     issuer.Status
	Holders    []issuer.Holder
	Checks     issuer.Checks
	Stage      issuer.Stage
	Conclusion Conclusion
}

// Each report is printed with every value set, which shows all of its fields, and
// with empty values, which shows those that a script can count on being there.
func TestReleasedJSONFields(t *testing.T) {
	var lines []string
	for _, variant := range []struct {
		values, lists bool
		suffix        string
	}{
		{values: true, lists: true},
		{lists: true, suffix: ", also with empty values"},
		{suffix: ", also with empty lists"},
	} {
		var in reportInputs
		populate(reflect.ValueOf(&in).Elem(), variant.values, variant.lists)
		for name, write := range map[string]func(Printer) error{
			"plan":   func(p Printer) error { return p.Plan(in.Plan, in.Ticket, in.Conclusion) },
			"status": func(p Printer) error { return p.Status(in.Status, noon, in.Conclusion) },
			"tokens": func(p Printer) error { return p.Holders(in.Holders, in.Checks, in.Conclusion) },
			"others": func(p Printer) error { return p.Checks("verify", in.Stage, in.Checks, nil, in.Conclusion) },
		} {
			var out bytes.Buffer
			if err := write(Printer{Out: &out, Format: JSON}); err != nil {
				t.Fatal(err)
			}
			var decoded map[string]any
			if err := json.Unmarshal(out.Bytes(), &decoded); err != nil {
				t.Fatal(err)
			}
			lines = append(lines, fmt.Sprintf("%s .schemaVersion is %v", name, decoded["schemaVersion"]))
			for _, field := range jsonFields("", decoded) {
				if variant.lists || field.kind == "array" {
					lines = append(lines, fmt.Sprintf("%s %s: %s%s", name, field.path, field.kind, variant.suffix))
				}
			}
		}
	}
	released.Check(t, "json.txt", lines)
}

// populate gives each list one item if lists is set, and everything else a value if values is.
func populate(v reflect.Value, values, lists bool) {
	switch {
	case v.Kind() == reflect.Slice && lists && (values || v.Type().Elem().Kind() == reflect.Struct):
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		populate(v.Index(0), values, lists)
	case v.Kind() == reflect.Struct && v.Type() != reflect.TypeFor[time.Time]():
		for i := range v.NumField() {
			if v.Field(i).CanSet() {
				populate(v.Field(i), values, lists)
			}
		}
	case !values:
	case v.Type() == reflect.TypeFor[time.Time]():
		v.Set(reflect.ValueOf(noon))
	case v.Kind() == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		populate(v.Elem(), values, lists)
	case v.Kind() == reflect.Map:
		v.Set(reflect.MakeMap(v.Type()))
		v.SetMapIndex(reflect.Zero(v.Type().Key()), reflect.Zero(v.Type().Elem()))
	case v.Kind() == reflect.String:
		v.SetString("text")
	case v.Kind() == reflect.Bool:
		v.SetBool(true)
	case v.CanInt() || v.CanUint() || v.CanFloat():
		v.Set(reflect.ValueOf(1).Convert(v.Type()))
	}
}

type jsonField struct{ path, kind string }

// jsonFields lists a decoded value and all below it, with paths as jq writes them.
func jsonFields(path string, value any) []jsonField {
	kind := "null"
	var below []jsonField
	switch value := value.(type) {
	case map[string]any:
		kind = "object"
		for key, item := range value {
			below = append(below, jsonFields(path+"."+key, item)...)
		}
	case []any:
		kind = "array"
		for _, item := range value {
			below = append(below, jsonFields(path+"[]", item)...)
		}
	case string:
		kind = "string"
		if _, err := time.Parse(time.RFC3339, value); err == nil {
			kind = "time"
		}
	case float64:
		kind = "number"
	case bool:
		kind = "boolean"
	}
	if path == "" {
		return below
	}
	return append(below, jsonField{path, kind})
}
