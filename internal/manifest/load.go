package manifest

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// Stdin is the Name of the Source that Load makes of "-".
const Stdin = "stdin"

// Source is one input, in its own bytes.
type Source struct {
	Name string
	Data []byte
}

// kopsVersion tells kOps manifests from the other files in a folder.
var kopsVersion = regexp.MustCompile(`apiVersion["']?\s*:\s*["']?kops`)

// Load reads files, folders and "-" for stdin. Of a folder and those below it,
// it takes the YAML and JSON files that hold a kOps object. A file that is
// named twice is read once.
func Load(paths []string, stdin io.Reader) ([]Source, error) {
	l := loader{room: maxInput}
	for i, path := range paths {
		var err error
		switch {
		case slices.Contains(paths[:i], path):
		case path == "-":
			err = l.add(Stdin, stdin, false)
		case isFolder(path):
			err = l.folder(path)
		default:
			err = l.file(path, false)
		}
		if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
			return nil, fmt.Errorf("can't read %s: %w", printable(pathErr.Path), pathErr.Err)
		}
		if err != nil {
			return nil, err
		}
	}
	return l.sources, nil
}

type loader struct {
	sources []Source
	seen    []fs.FileInfo
	room    int64
	matches int // files of folders that hold a kOps object
	// entries and searched count the names and the bytes that were looked at.
	entries, searched int
}

func isFolder(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

func (l *loader) folder(root string) error {
	before := l.matches
	// The trailing separator makes the walk enter a root that is a symbolic link.
	start := filepath.Clean(root) + string(filepath.Separator)
	err := filepath.WalkDir(start, func(path string, entry fs.DirEntry, err error) error {
		hidden := path != start && err == nil && strings.HasPrefix(entry.Name(), ".")
		switch l.entries++; {
		case err != nil:
			return err
		case l.entries > maxEntries || l.searched > maxSearched:
			return fmt.Errorf("the folder %q has more than %d entries, or %d MiB of YAML and JSON: name the manifests, or their own folder, with -f", root, maxEntries, maxSearched>>20)
		case len(l.sources) > maxDocuments:
			return fmt.Errorf("the folder %q has more than %d manifests. %s", root, maxDocuments, passLess)
		case hidden && entry.IsDir():
			return filepath.SkipDir
		case hidden || !slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(path))):
			return nil
		}
		if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
			return err
		}
		return l.file(path, true)
	})
	if err == nil && l.matches == before {
		return fmt.Errorf("the folder %s has no .yaml, .yml or .json file with a kOps object: name the manifest with -f", root)
	}
	return err
}

func (l *loader) file(path string, onlyKops bool) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = f.Close() }() // only read
	info, err := f.Stat()
	if err != nil {
		return err
	}
	if slices.ContainsFunc(l.seen, func(other fs.FileInfo) bool { return os.SameFile(info, other) }) {
		l.matches++
		return nil
	}
	before := len(l.sources)
	if err := l.add(path, f, onlyKops); err != nil || len(l.sources) == before {
		return err
	}
	l.seen = append(l.seen, info)
	l.matches++
	return nil
}

func (l *loader) add(name string, r io.Reader, onlyKops bool) error {
	data, err := io.ReadAll(io.LimitReader(r, l.room+1))
	if err != nil {
		return fmt.Errorf("can't read %s: %w", name, err)
	}
	l.searched += len(data)
	// Without its zero bytes, UTF-16 matches too.
	if onlyKops && !kopsVersion.Match(slices.DeleteFunc(slices.Clone(data), func(b byte) bool { return b == 0 })) {
		return nil
	}
	if l.room -= int64(len(data)); l.room < 0 {
		return tooLarge(name)
	}
	l.sources = append(l.sources, Source{Name: name, Data: data})
	return nil
}
