package issuer

import (
	"encoding/json"
	"os"
	"path/filepath"
	"reflect"
	"testing"
)

// Each folder testdata/records-RELEASE has what that release's own engine wrote in
// every phase of a migration. The files must never be edited.
func TestReleasedRecordsOpenWhole(t *testing.T) {
	paths, err := filepath.Glob("testdata/records-*/*.json")
	if err != nil || len(paths) == 0 {
		t.Fatalf("found no records: %v", err)
	}
	for _, path := range paths {
		t.Run(path, func(t *testing.T) {
			data, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			record, err := ParseRecord(data)
			if err != nil {
				t.Fatal(err)
			}
			again, err := json.Marshal(record)
			if err != nil {
				t.Fatal(err)
			}
			var written, opened map[string]any
			if json.Unmarshal(data, &written) != nil || json.Unmarshal(again, &opened) != nil {
				t.Fatalf("not JSON:\n%s\n%s", data, again)
			}
			// Opening may raise the version and add fields.
			delete(written, "version")
			for field, want := range written {
				if !reflect.DeepEqual(opened[field], want) {
					t.Errorf("%s was written as %v, and opens as %v", field, want, opened[field])
				}
			}
		})
	}
}
