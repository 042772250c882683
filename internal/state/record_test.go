package state

import (
	"encoding/json"
	"os"
	"path/filepath"
	"reflect"
	"testing"
)

func TestEveryRecordOfAReleaseOpensWhole(t *testing.T) {
	paths, _ := filepath.Glob("../../pkg/issuer/testdata/records-*/*.json")
	if len(paths) == 0 {
		t.Fatal("no record was found")
	}
	for _, path := range paths {
		data, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		record, err := Parse(data)
		if err != nil {
			t.Fatalf("%s: %v", path, err)
		}
		again, _ := json.Marshal(record)
		var before, after any
		if json.Unmarshal(data, &before) != nil || json.Unmarshal(again, &after) != nil || !reflect.DeepEqual(before, after) {
			t.Errorf("%s is saved again as %s", path, again)
		}
	}
}
