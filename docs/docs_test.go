// Package docs has the tests that keep the manual in step with the code.
package docs

import (
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func matches(pattern, text string) map[string]bool {
	found := map[string]bool{}
	for _, m := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found[m[1]] = true
	}
	return found
}

func TestEveryCheckHasASectionAndEverySectionACheck(t *testing.T) {
	var source strings.Builder
	for _, root := range []string{"../pkg", "../internal"} {
		err := filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
			if err == nil && strings.HasSuffix(path, ".go") && !strings.HasSuffix(path, "_test.go") {
				source.WriteString(read(t, path))
			}
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	const id = `([a-z-]+\.[a-z-]+)`
	sections := matches("(?m)^### `"+id+"`$", read(t, "checks.md"))
	// An id is given to a check directly, or through a constant named id… or check….
	checks := matches(`(?:Found\(|unknown\(|ID: +|\b(?:id|check)\w* += )"`+id+`"`, source.String())
	for _, name := range slices.Sorted(maps.Keys(checks)) {
		if !sections[name] {
			t.Errorf("checks.md has no section for %s", name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(sections)) {
		if !strings.Contains(source.String(), `"`+name+`"`) {
			t.Errorf("checks.md describes %s, which the code doesn't have", name)
		}
	}
}

func TestLinksLeadSomewhere(t *testing.T) {
	pages, err := filepath.Glob("*.md")
	if err != nil {
		t.Fatal(err)
	}
	punctuation := regexp.MustCompile(`[^a-z0-9 -]`)
	for _, page := range append(pages, "../README.md", "../CONTRIBUTING.md") {
		for link := range matches(`\]\(([^):]+)\)`, read(t, page)) {
			file, anchor, _ := strings.Cut(link, "#")
			target := page
			if file != "" {
				target = filepath.Join(filepath.Dir(page), file)
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s: %v", page, err)
				continue
			}
			if anchor != "" && !slices.ContainsFunc(slices.Collect(maps.Keys(matches(`(?m)^#+ (.*)$`, read(t, target)))), func(heading string) bool {
				return strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(heading), ""), " ", "-") == anchor
			}) {
				t.Errorf("%s: %s has no such heading", page, link)
			}
		}
	}
}
