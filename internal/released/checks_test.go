package released

import (
	"go/scanner"
	"go/token"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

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

// A check exists if the manual has a section for it, and the code has its id as a string.
func TestReleasedCheckIDs(t *testing.T) {
	literals := map[string]bool{}
	for _, source := range productFiles(t, "pkg", "internal") {
		var s scanner.Scanner
		s.Init(token.NewFileSet().AddFile("", -1, len(source)), source, nil, 0)
		for _, kind, text := s.Scan(); kind != token.EOF; _, kind, text = s.Scan() {
			if kind == token.STRING {
				literals[text[1:len(text)-1]] = true
			}
		}
	}
	manual, err := os.ReadFile(filepath.Join(root, "docs/checks.md"))
	if err != nil {
		t.Fatal(err)
	}
	var ids []string
	for _, heading := range regexp.MustCompile("(?m)^#+ `([^`]+)`$").FindAllSubmatch(manual, -1) {
		if id := string(heading[1]); literals[id] {
			ids = append(ids, id)
		}
	}
	Check(t, "checks.txt", ids)
}

func TestALostLineIsNoticedAndAnAddedOneIsNot(t *testing.T) {
	if got := missing("a\nb c\nd\n", []string{"a", "b", "d", "e"}); !slices.Equal(got, []string{"b c"}) {
		t.Errorf("got %q", got)
	}
}
