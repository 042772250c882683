package manifest

import (
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"

	"pgregory.net/rapid"
	kyaml "sigs.k8s.io/yaml"

	"issuer-migrate/pkg/issuer"
)

// seeded makes a run repeatable, unless -rapid.seed asks for another.
func seeded(t *testing.T) {
	t.Helper()
	if seed := flag.Lookup("rapid.seed"); seed.Value.String() == "0" {
		if err := seed.Value.Set("1"); err != nil {
			t.Fatal(err)
		}
	}
}

var (
	urls = rapid.SampledFrom([]string{oldURL, newURL, "https://vault.example.com/", "it's: #odd, [é]", "null"})

	anyFields = rapid.Custom(func(t *rapid.T) issuer.Fields {
		f := issuer.Fields{Issuer: rapid.OneOf(rapid.Just(""), urls).Draw(t, "issuer"), Additional: rapid.SliceOfN(urls, 0, 3).Draw(t, "additional")}
		if rapid.Bool().Draw(t, "discovery") {
			f.Discovery = &issuer.Discovery{Store: urls.Draw(t, "store"), EnableProvider: rapid.Bool().Draw(t, "provider"), AdditionalAudiences: rapid.SliceOfN(urls, 0, 2).Draw(t, "audiences")}
		}
		return f
	})
)

// model returns a Cluster as JSON's values, with the fields and others around them.
func model(f issuer.Fields, withLogLevel bool) map[string]any {
	var server map[string]any
	data, _ := json.Marshal(f)
	_ = json.Unmarshal(data, &server)
	spec := map[string]any{
		"configBase": "s3://state/a", "future": map[string]any{"kubeAPIServer": "decoy", "empty": nil},
		"hooks": []any{map[string]any{"manifest": "kubeAPIServer:\n  # a script\n"}}, "sshAccess": []any{"a b", "it's"},
	}
	if discovery, ok := server[discoverySection]; ok {
		spec[discoverySection] = discovery
		delete(server, discoverySection)
	}
	if withLogLevel {
		server["logLevel"] = 2.0
	}
	if len(server) > 0 {
		spec[serverSection] = server
	}
	return map[string]any{"apiVersion": "kops.k8s.io/v1alpha2", "kind": "Cluster", "metadata": map[string]any{"name": "a"}, "spec": spec}
}

// author writes YAML with random habits.
type author struct {
	t                  *rapid.T
	indent, listIndent string
	comments           int
}

func (a *author) one(in int) bool {
	return rapid.IntRange(1, in).Draw(a.t, "choice") == in
}

func (a *author) comment(indent string) string {
	if !a.one(4) {
		return ""
	}
	a.comments++
	return fmt.Sprintf("%s# note %d: ü, \"}]\t'\n", indent, a.comments)
}

func (a *author) endOfLine() string {
	return rapid.SampledFrom([]string{"\n", "\n", " # remark: [,\n", "  \n", "\n\n"}).Draw(a.t, "end")
}

func (a *author) keys(m map[string]any) []string {
	keys := slices.Sorted(maps.Keys(m))
	if a.one(2) {
		return rapid.Permutation(keys).Draw(a.t, "order")
	}
	return keys
}

func (a *author) scalar(v any) string {
	s, ok := v.(string)
	switch {
	case v == nil:
		return "null"
	case !ok:
		return fmt.Sprint(v)
	case strings.Contains(s, "://") && !a.one(3):
		return s
	case !strings.Contains(s, "\n") && a.one(2):
		return "'" + strings.ReplaceAll(s, "'", "''") + "'"
	}
	return strconv.Quote(s)
}

func (a *author) flow(v any, indent string) string {
	var members []string
	brackets := "[]"
	switch v := v.(type) {
	case map[string]any:
		brackets = "{}"
		for _, key := range a.keys(v) {
			members = append(members, key+": "+a.flow(v[key], indent+a.indent))
		}
	case []any:
		for _, item := range v {
			members = append(members, a.flow(item, indent+a.indent))
		}
	default:
		return a.scalar(v)
	}
	if !a.one(2) {
		return brackets[:1] + strings.Join(members, ", ") + brackets[1:]
	}
	text := brackets[:1] + "\n"
	for i, m := range members {
		if i < len(members)-1 || a.one(3) {
			m += ","
		}
		text += a.comment(indent+a.indent) + indent + a.indent + m + a.endOfLine()
	}
	return text + indent + " " + brackets[1:]
}

// value writes what follows a colon or dash.
func (a *author) value(v any, indent string) string {
	text := ""
	if a.one(8) {
		text = " &unused"
	}
	if a.one(5) {
		return text + " " + a.flow(v, indent) + a.endOfLine()
	}
	switch v := v.(type) {
	case nil:
		return text + a.endOfLine()
	case map[string]any:
		return text + a.endOfLine() + a.block(v, indent+a.indent)
	case []any:
		text += a.endOfLine()
		for _, item := range v {
			text += a.comment(indent) + indent + a.listIndent + "-" + a.value(item, indent+a.listIndent)
		}
		return text
	case string:
		if strings.HasSuffix(v, "\n") {
			text += " |\n"
			for line := range strings.Lines(v) {
				text += indent + a.indent + line
			}
			return text
		}
	}
	return text + " " + a.scalar(v) + a.endOfLine()
}

func (a *author) block(m map[string]any, indent string) (text string) {
	for _, key := range a.keys(m) {
		text += a.comment(indent) + indent + key + ":" + a.value(m[key], indent)
	}
	return text
}

func write(t *rapid.T, cluster map[string]any) string {
	indent := rapid.SampledFrom([]string{"  ", "    ", " "}).Draw(t, "indent")
	switch rapid.IntRange(0, 5).Draw(t, "syntax") {
	case 4:
		data, _ := json.Marshal(cluster)
		return string(data) + "\n"
	case 5:
		data, _ := json.MarshalIndent(cluster, "", indent)
		return string(data) + "\n"
	}
	a := author{t: t, indent: indent, listIndent: rapid.SampledFrom([]string{"", "  "}).Draw(t, "list indent")}
	return a.block(cluster, "")
}

func TestEditsMeanWhatTheyShouldAndKeepTheRest(t *testing.T) {
	seeded(t)
	rapid.Check(t, func(t *rapid.T) {
		logLevel := rapid.Bool().Draw(t, "logLevel")
		above, below := groupDoc("a", "", "{ role: Node }  # odd")+"---\n", groupDoc("b", "", "{}")
		text := above + write(t, model(anyFields.Draw(t, "from"), logLevel)) + below
		m := mustParse(t, text)
		for _, to := range rapid.SliceOfN(anyFields, 1, 4).Draw(t, "edits") {
			m = mustEdit(t, m, to)
			cluster, hasAbove := strings.CutPrefix(textOf(m), above)
			cluster, hasBelow := strings.CutSuffix(cluster, below)
			var got map[string]any
			if err := kyaml.Unmarshal([]byte(cluster), &got); err != nil || !hasAbove || !hasBelow || !reflect.DeepEqual(got, model(to, logLevel)) {
				t.Fatalf("the edit to %+v gave (%v)\n%s", to, err, textOf(m))
			}
			if strings.HasPrefix(cluster, "{") && !json.Valid([]byte(cluster)) {
				t.Fatalf("no longer JSON:\n%s", cluster)
			}
			for line := range strings.Lines(text) {
				if strings.Contains(line, "# note") && !strings.Contains(cluster, strings.TrimLeft(line, " ")) {
					t.Fatalf("%q is gone from\n%s", line, cluster)
				}
			}
		}
	})
}

func TestAMigrationAndItsRollbackRestoreEveryByte(t *testing.T) {
	seeded(t)
	rapid.Check(t, func(t *rapid.T) {
		save := savings[rapid.SampledFrom(slices.Sorted(maps.Keys(savings))).Draw(t, "saving")]
		text := save(write(t, model(issuer.Fields{}, rapid.Bool().Draw(t, "logLevel"))))
		m := mustParse(t, text)
		for _, to := range []issuer.Fields{atTrust, atSwitch, atDrop, atSwitch, atTrust, {}} {
			m = mustParse(t, textOf(mustEdit(t, m, to)))
		}
		if textOf(m) != text {
			t.Fatalf("got\n%s\nwant\n%s", textOf(m), text)
		}
	})
}

// FuzzEdit holds that no input panics, and that an edit which isn't refused is right.
func FuzzEdit(f *testing.F) {
	for _, name := range slices.Sorted(maps.Keys(edits)) {
		before, after := whole(edits[name].patch)
		f.Add(before, newURL)
		f.Add(after, "a: b")
	}
	for _, name := range slices.Sorted(maps.Keys(badInputs)) {
		f.Add(badInputs[name].text, "")
	}
	f.Fuzz(func(t *testing.T, text, url string) {
		m, err := parseText(text)
		if err != nil {
			if !strings.HasPrefix(err.Error(), "c.yaml") {
				t.Fatalf("the error doesn't name the file: %v", err)
			}
			return
		}
		if textOf(m) != text {
			t.Fatalf("Source changed the bytes to %q", textOf(m))
		}
		for _, to := range []issuer.Fields{{Issuer: url, Additional: []string{oldURL, url}}, atSwitch, {}} {
			edited, err := m.With(to)
			if err != nil {
				continue
			}
			again := mustParse(t, textOf(edited))
			if !again.Cluster().Fields.Equal(to) || !SameBesidesFields(m, again) {
				t.Fatalf("the edit to %+v gave\n%s", to, textOf(edited))
			}
		}
	})
}
