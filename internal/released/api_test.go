package released

import (
	"bytes"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/exp/apidiff"
)

// A package's snapshot is its exported declarations as Go source, without bodies.
// The compiler's export data would do too, but it is large and tied to a toolchain.
const (
	publicPrefix = "issuer-migrate/pkg/"
	apiFolder    = "api"
	apiSuffix    = ".go.txt"
)

// allowedChanges are the starts of apidiff's complaints that break no promise.
var allowedChanges = []string{
	// Callers use the name, which stands for whichever image the probes run by default.
	"DefaultProbeImage: value changed",
}

func TestReleasedAPI(t *testing.T) {
	today, public := compiled(t)
	if *newRelease != "" {
		storeAPI(t, today, public)
	}
	for _, release := range releases(t) {
		files, err := snapshots.ReadDir(path.Join("testdata", release, apiFolder))
		if err != nil && release != *newRelease {
			t.Fatal(err)
		}
		old := &snapshotImporter{others: today, read: func(name string) ([]byte, error) {
			return fs.ReadFile(snapshots, path.Join("testdata", release, name))
		}}
		for _, file := range files {
			pkg := publicPrefix + strings.ReplaceAll(strings.TrimSuffix(file.Name(), apiSuffix), "+", "/")
			for _, change := range breaks(mustImport(t, old, pkg), mustImport(t, today, pkg)) {
				t.Errorf("%s breaks release %s: %s", pkg, release, change)
			}
		}
	}
}

// storeAPI writes each package's snapshot, once it reads back as the very same API.
func storeAPI(t *testing.T, today types.Importer, public []string) {
	texts := map[string]string{}
	for _, pkg := range public {
		texts[apiFile(pkg)] = declarations(mustImport(t, today, pkg))
	}
	written := &snapshotImporter{others: today, read: func(name string) ([]byte, error) { return []byte(texts[name]), nil }}
	for _, pkg := range public {
		if report := apidiff.Changes(mustImport(t, written, pkg), mustImport(t, today, pkg)); len(report.Changes) > 0 {
			t.Fatalf("the snapshot of %s would differ from the package; teach declarations to write this:\n%s", pkg, report)
		}
		store(t, apiFile(pkg), texts[apiFile(pkg)])
	}
}

func apiFile(pkg string) string {
	return path.Join(apiFolder, strings.ReplaceAll(strings.TrimPrefix(pkg, publicPrefix), "/", "+")+apiSuffix)
}

// breaks returns the changes after which some caller's code would not compile, or would mean something else.
func breaks(old, today *types.Package) []string {
	var found []string
	for _, change := range apidiff.Changes(old, today).Changes {
		allowed := slices.ContainsFunc(allowedChanges, func(start string) bool { return strings.HasPrefix(change.Message, start) })
		if !change.Compatible && !allowed {
			found = append(found, change.Message)
		}
	}
	return found
}

// compiled returns an importer of today's packages, from the build cache, and the paths of those in pkg/.
func compiled(t *testing.T) (types.Importer, []string) {
	t.Helper()
	// go test reuses a result until a file changes that the test itself has opened.
	productFiles(t, "pkg")
	list := exec.CommandContext(t.Context(), "go", "list", "-export", "-deps", "-f", "{{.ImportPath}} {{.Export}}", publicPrefix+"...")
	var stderr bytes.Buffer
	list.Stderr = &stderr
	out, err := list.Output()
	if err != nil {
		t.Fatalf("go list: %v\n%s", err, &stderr)
	}
	exportFiles := map[string]string{}
	var public []string
	for line := range strings.Lines(string(out)) {
		pkg, file, _ := strings.Cut(strings.TrimSpace(line), " ")
		if exportFiles[pkg] = file; strings.HasPrefix(pkg, publicPrefix) && !strings.Contains(pkg, "/internal") {
			public = append(public, pkg)
		}
	}
	return importer.ForCompiler(token.NewFileSet(), "gc", func(pkg string) (io.ReadCloser, error) { return os.Open(exportFiles[pkg]) }), public
}

func mustImport(t *testing.T, from types.Importer, path string) *types.Package {
	t.Helper()
	pkg, err := from.Import(path)
	if err != nil {
		t.Fatalf("can't load %s: %v", path, err)
	}
	return pkg
}

// snapshotImporter takes the packages in pkg/ from one release's snapshots, and all others as they are today.
type snapshotImporter struct {
	read   func(name string) ([]byte, error)
	others types.Importer
	loaded map[string]*types.Package
}

func (s *snapshotImporter) Import(path string) (*types.Package, error) {
	if !strings.HasPrefix(path, publicPrefix) {
		return s.others.Import(path)
	}
	if pkg := s.loaded[path]; pkg != nil {
		return pkg, nil
	}
	source, err := s.read(apiFile(path))
	if err != nil {
		return nil, err
	}
	pkg, err := typeCheck(path, string(source), s)
	if s.loaded == nil {
		s.loaded = map[string]*types.Package{}
	}
	s.loaded[path] = pkg
	return pkg, err
}

func typeCheck(path, source string, imports types.Importer) (*types.Package, error) {
	positions := token.NewFileSet()
	file, err := parser.ParseFile(positions, apiFile(path), source, 0)
	if err != nil {
		return nil, err
	}
	config := types.Config{Importer: imports, IgnoreFuncBodies: true}
	return config.Check(path, positions, []*ast.File{file}, nil)
}

func TestBreaksOfAnAPIAreNoticedThroughItsSnapshot(t *testing.T) {
	const source = `package p
		const Limit = 3
		type Stage string
		const First Stage = "first"
		type Key struct { Name string; hash int }
		type Client struct { hooks []func() }
		func (Key) Valid() bool
		func (*Client) Get(keys ...Key) error
		type Reader interface { Read() Key }
		var Default *Client`
	load := func(source string) *types.Package {
		pkg, err := typeCheck("p", source, nil)
		if err != nil {
			t.Fatalf("%v\n%s", err, source)
		}
		return pkg
	}
	snapshot := load(declarations(load(source)))
	for _, c := range []struct {
		old, replacement string
		breaks           bool
	}{
		{"Name string", "Name, Owner string", false},
		{"hash int", "sum string", false},
		{"hooks []func()", "Hooks map[string]func()", false},
		{"Name string", "Name string; Owners []string", true}, // Key can't be compared with ==
		{"Name string", "Title string", true},
		{`"first"`, `"1st"`, true},
		{"Limit = 3", "Limit int = 3", true},
		{"(Key) Valid", "(*Key) Valid", true},
		{"keys ...Key", "keys []Key", true},
		{"Read() Key", "Read() Key; Close()", true},
		{"var Default *Client", "", true},
	} {
		if got := breaks(snapshot, load(strings.Replace(source, c.old, c.replacement, 1))); len(got) > 0 != c.breaks {
			t.Errorf("%q for %q: got %q, want a break: %t", c.replacement, c.old, got, c.breaks)
		}
	}
}

const root = "../.."

// productFiles returns the content of the Go files under the folders, less the tests.
func productFiles(t *testing.T, folders ...string) [][]byte {
	t.Helper()
	var files [][]byte
	for _, folder := range folders {
		err := filepath.WalkDir(filepath.Join(root, folder), func(path string, _ fs.DirEntry, err error) error {
			if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
				return err
			}
			data, err := os.ReadFile(path)
			files = append(files, data)
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	return files
}
