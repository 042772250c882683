package issuer

import (
	"encoding/json"
	"errors"
	"os"
	"strings"
	"testing"
)

// The files are what each format looks like with its fields set. They must never be edited.
func TestVersion1RecordOpensWhole(t *testing.T) { opensWhole(t, "testdata/record-v1.json") }
func TestVersion2RecordOpensWhole(t *testing.T) { opensWhole(t, "testdata/record-v2.json") }

func opensWhole(t *testing.T, path string) {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	record, err := ParseRecord(data)
	if err != nil {
		t.Fatal(err)
	}
	again, err := json.MarshalIndent(record, "", "  ")
	if err != nil {
		t.Fatal(err)
	}
	if string(again)+"\n" != string(data) {
		t.Errorf("something was lost:\n%s", again)
	}
}

func TestUnusableRecords(t *testing.T) {
	for data, want := range map[string]string{
		``:                                  "not valid JSON",
		`{"version":1,"from":"a","to"`:      "not valid JSON",
		`{"version":2,"from":"a","to":"b"}`: "its keys",
		`{}`:                                "lacks",
		`null`:                              "lacks",
		`{"version":1,"from":"a"}`:          "lacks",
		`{"version":1,"from":"a","to":"b","switchTime":{"at":"noon"}}`: "wrong value",
		`{"version":1,"from":"a","to":"b","rollbackTo":"away"}`:        "wrong value",
	} {
		if _, err := ParseRecord([]byte(data)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want an error with %q", data, err, want)
		}
	}
	if _, err := ParseRecord([]byte(`{"version":3,"from":{"of":"another shape"}}`)); !errors.Is(err, ErrNewerRecord) {
		t.Errorf("a newer record gave %v", err)
	}
}

func TestSwitchTimeVoid(t *testing.T) {
	recorded := Server{ID: "a", Issuers: Issuers{newURL, oldURL}}
	for _, tc := range []struct {
		name       string
		other      Issuers
		was, stamp string
		want       bool
	}{
		{"a signer is back", Issuers{oldURL, newURL}, "1", "1", true},
		{"a replacement, the spec untouched", Issuers{newURL, oldURL}, "1", "1", false},
		{"a replacement, the spec written since", Issuers{newURL, oldURL}, "1", "2", true},
		{"a replacement, and no stamp then or now", Issuers{newURL, oldURL}, "", "", true},
		{"a replacement that has dropped it", Issuers{newURL}, "1", "2", false},
	} {
		st := SwitchTime{Issuer: oldURL, Servers: []string{"a"}, Stamp: tc.was}
		if got := st.Void([]Server{recorded, {ID: "b", Issuers: tc.other}}, func() string { return tc.stamp }); got != tc.want {
			t.Errorf("%s: void is %t", tc.name, got)
		}
	}
}
