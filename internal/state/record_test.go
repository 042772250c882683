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

func TestAGateThatAnEarlierReleaseOpenedStaysOpen(t *testing.T) {
	const head, since = `{"version":1,"from":"old","to":"new",`, `"switchTime":{"issuer":"old","at":"2027-01-01T12:00:00Z"`
	gate := func(at string) string {
		return `"history":{"entries":[{"kind":"gate","stage":"drop","at":"` + at + `"}]}`
	}
	for rest, want := range map[string]bool{
		since + `}`:              false,
		since + `},"dropRate":0`: true,
		since + `},"dropRate":0,"tripped":"errors"`: false,
		since + `,"gateOpened":false},"dropRate":0`: false,
		since + `},` + gate("2027-01-01T13:00:00Z"): true,
		since + `},` + gate("2027-01-01T11:00:00Z"): false,
	} {
		record, err := Parse([]byte(head + rest + "}"))
		if err != nil || record.GateOpened("old") != want {
			t.Errorf("%s: %+v, %v", rest, record, err)
		}
	}
}
