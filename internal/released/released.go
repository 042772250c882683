// Package released holds the product to what its releases promised. Each release
// has a folder of snapshots in testdata, and the tests named TestReleased… compare
// today's code with all of them. Adding is allowed; removing and changing are not.
//
// `make snapshot VERSION=v1.2.3` adds a folder. None is ever edited.
package released

import (
	"embed"
	"flag"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

//go:embed testdata
var snapshots embed.FS

var newRelease = flag.String("snapshot", "", "write the snapshots of the release with this `name`")

// Check fails the test for each line that a release has in its snapshot of this
// name, and that is not among today's. With -snapshot it also stores today's lines.
func Check(t *testing.T, name string, today []string) {
	t.Helper()
	today = slices.Compact(slices.Sorted(slices.Values(today)))
	if *newRelease != "" {
		store(t, name, strings.Join(today, "\n")+"\n")
	}
	for release, text := range load(t, name) {
		for _, line := range missing(text, today) {
			t.Errorf("release %s has this in %s, and it must keep working: %s", release, name, line)
		}
	}
}

// missing returns the lines of a snapshot that today's code lacks.
func missing(snapshot string, today []string) []string {
	lines := strings.FieldsFunc(snapshot, func(r rune) bool { return r == '\n' || r == '\r' })
	return slices.DeleteFunc(lines, func(line string) bool { return slices.Contains(today, line) })
}

// releases returns the names of the releases that have snapshots.
func releases(t *testing.T) []string {
	t.Helper()
	folders, err := snapshots.ReadDir("testdata")
	if err != nil {
		t.Fatal(err)
	}
	var names []string
	for _, folder := range folders {
		names = append(names, folder.Name())
	}
	return names
}

// load returns each release's snapshot of this name. Every release must have one.
func load(t *testing.T, name string) map[string]string {
	t.Helper()
	texts := map[string]string{}
	for _, release := range releases(t) {
		data, err := fs.ReadFile(snapshots, path.Join("testdata", release, name))
		if len(data) == 0 && release != *newRelease {
			t.Fatalf("release %s has no snapshot %s (%v): restore it from Git", release, name, err)
		}
		texts[release] = string(data)
	}
	return texts
}

// store writes a snapshot of the new release, and refuses to replace one.
func store(t *testing.T, name, text string) {
	t.Helper()
	dir, err := exec.CommandContext(t.Context(), "go", "list", "-find", "-f", "{{.Dir}}", "issuer-migrate/internal/released").Output()
	if err != nil {
		t.Fatalf("finding the folder of the snapshots: %v", err)
	}
	file := filepath.Join(strings.TrimSpace(string(dir)), "testdata", *newRelease, name)
	if _, err := os.Stat(file); err == nil {
		t.Fatalf("%s exists, and what a release promised doesn't change: give another VERSION", file)
	}
	if err := os.MkdirAll(filepath.Dir(file), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(file, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
}
