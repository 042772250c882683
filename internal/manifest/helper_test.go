package manifest

import (
	"encoding/binary"
	"os"
	"strings"
	"testing"
	"unicode/utf16"

	"issuer-migrate/pkg/issuer"
)

const (
	oldURL = "https://old.example.com"
	newURL = "https://new.example.com"
	// head is a Cluster up to its spec, which starts on line 6.
	head = "apiVersion: kops.k8s.io/v1alpha2\nkind: Cluster\nmetadata:\n  name: a.example.com\nspec:\n"
)

var (
	pinned   = issuer.Fields{Issuer: oldURL}
	atTrust  = issuer.Fields{Issuer: oldURL, Additional: []string{newURL}}
	atSwitch = issuer.Fields{Issuer: newURL, Additional: []string{oldURL}, Discovery: &issuer.Discovery{
		Store: "s3://oidc/a", EnableProvider: true, AdditionalAudiences: []string{"sts.amazonaws.com"},
	}}
	atDrop = issuer.Fields{Issuer: newURL, Discovery: atSwitch.Discovery}
)

// failer is what testing.T and rapid.T have in common.
type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

func parseText(text string) (*Manifest, error) {
	return Parse([]Source{{Name: "c.yaml", Data: []byte(text)}}, "")
}

func mustParse(t failer, text string) *Manifest {
	t.Helper()
	m, err := parseText(text)
	if err != nil {
		t.Fatalf("%v\n%s", err, text)
	}
	return m
}

func mustEdit(t failer, m *Manifest, f issuer.Fields) *Manifest {
	t.Helper()
	edited, err := m.With(f)
	if err != nil {
		t.Fatalf("%v\n%s", err, textOf(m))
	}
	return edited
}

func textOf(m *Manifest) string {
	return string(m.Source().Data)
}

func readText(t testing.TB, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got error %v, want one with %q", err, part)
		}
	}
}

func asUTF16(order binary.AppendByteOrder, text string) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		data = order.AppendUint16(data, unit)
	}
	return string(data)
}

// savings are the ways in which editors and shells save the same text.
var savings = map[string]func(string) string{
	"as it is":   func(s string) string { return s },
	"CRLF":       func(s string) string { return strings.ReplaceAll(s, "\n", "\r\n") },
	"CR":         func(s string) string { return strings.ReplaceAll(s, "\n", "\r") },
	"BOM":        func(s string) string { return bom + s },
	"no last LF": func(s string) string { return strings.TrimSuffix(s, "\n") },
	"PowerShell": func(s string) string { return asUTF16(binary.LittleEndian, bom+strings.ReplaceAll(s, "\n", "\r\n")) },
	"UTF-16BE":   func(s string) string { return asUTF16(binary.BigEndian, bom+s) },
}

func groupDoc(name, cluster, spec string) string {
	return "---\napiVersion: kops.k8s.io/v1alpha2\nkind: InstanceGroup\nmetadata:\n  name: " + name +
		"\n  labels: {kops.k8s.io/cluster: '" + cluster + "'}\nspec: " + spec + "\n"
}
