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

	"issuer-migrate/internal/check"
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

// sourceOf returns the Go code under the folders, less the tests.
func sourceOf(t *testing.T, roots ...string) string {
	t.Helper()
	var source strings.Builder
	for _, root := range roots {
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
	return source.String()
}

func TestEveryCheckHasAnEntryAndEveryEntryACheck(t *testing.T) {
	entries := slices.Sorted(maps.Keys(matches("(?m)^- `([a-z.-]+)`†?: \\S", read(t, "checks.md"))))
	if !slices.Equal(entries, check.IDs()) {
		t.Errorf("checks.md has the entries\n%q\nand the registry the ids\n%q", entries, check.IDs())
	}
}

func TestEveryCheckIDComesFromTheRegistry(t *testing.T) {
	source := sourceOf(t, "../pkg", "../internal")
	for id := range matches(`(?:Found\(|[uU]nknown\(|ID: +|ID == |\b(?:id|check)\w* +:?= )"([a-z-]+\.[a-z-]+)"`, source) {
		t.Errorf("the id %s is written out: define it in internal/check, and use its name", id)
	}
	for name := range matches(`(\w+) += define\(`, source) {
		if !regexp.MustCompile(`check\.` + name + `\b`).MatchString(source) {
			t.Errorf("nothing reports check.%s", name)
		}
	}
}

func TestTheChecksThatCantBeWaivedAreMarked(t *testing.T) {
	want := slices.DeleteFunc(check.IDs(), func(id string) bool { return !check.Is(id, check.Unwaivable) })
	if got := slices.Sorted(maps.Keys(matches("`([a-z.-]+)`†", read(t, "checks.md")))); !slices.Equal(got, want) {
		t.Errorf("checks.md marks\n%q\nand the registry\n%q", got, want)
	}
}

// actions has the calls that take other IAM actions than the one of their own name.
var actions = map[string][]string{
	"s3.HeadBucket":                         {"s3:ListBucket"},
	"s3.ListObjectsV2":                      {"s3:ListBucket"},
	"s3.GetBucketEncryption":                {"s3:GetEncryptionConfiguration"},
	"s3.GetPublicAccessBlock":               {"s3:GetBucketPublicAccessBlock"},
	"s3.PutPublicAccessBlock":               {"s3:PutBucketPublicAccessBlock"},
	"s3.PutObject":                          {"s3:PutObject", "s3:PutObjectAcl"},
	"s3control.GetPublicAccessBlock":        {"s3:GetAccountPublicAccessBlock"},
	"iam.CreateOpenIDConnectProvider":       {"iam:CreateOpenIDConnectProvider", "iam:TagOpenIDConnectProvider"},
	"s3.CreateBucket":                       {"s3:CreateBucket", "s3:TagResource"},
	"s3.ListBuckets":                        {"s3:ListAllMyBuckets"},
	"s3.GetBucketLifecycleConfiguration":    {"s3:GetLifecycleConfiguration"},
	"cloudfront.CreateDistributionWithTags": {"cloudfront:CreateDistribution", "cloudfront:TagResource"},
	"sts.GetCallerIdentity":                 {},
	"sts.AssumeRoleWithWebIdentity":         {},
}

func TestTheIAMPolicyAllowsWhatIsCalledAndNoMore(t *testing.T) {
	var needed []string
	for call := range matches(`&((?:s3|s3control|iam|sts|cloudfront|autoscaling)\.\w+)Input\{`, sourceOf(t, "../pkg/oidc")) {
		takes, differs := actions[call]
		if !differs {
			takes = []string{strings.Replace(call, ".", ":", 1)}
		}
		needed = append(needed, takes...)
	}
	slices.Sort(needed)
	needed = slices.Compact(needed)
	policy := read(t, "examples/iam-policy.json")
	if allowed := slices.Sorted(maps.Keys(matches(`"((?:s3|iam|sts|cloudfront|autoscaling):\w+)"`, policy))); len(needed) == 0 || !slices.Equal(allowed, needed) {
		t.Errorf("iam-policy.json allows\n%q\nand the code needs\n%q", allowed, needed)
	}
}

func TestLinksLeadSomewhere(t *testing.T) {
	pages, err := filepath.Glob("*.md")
	if err != nil {
		t.Fatal(err)
	}
	punctuation := regexp.MustCompile(`[^a-z0-9 -]`)
	for _, page := range append(pages, "../README.md", "../CHANGELOG.md", "../CONTRIBUTING.md") {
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

func TestTheMapNamesEveryFolder(t *testing.T) {
	contributing := read(t, "../CONTRIBUTING.md")
	for _, root := range []string{"cmd", "internal", "pkg"} {
		folders, err := os.ReadDir(filepath.Join("..", root))
		if err != nil {
			t.Fatal(err)
		}
		for _, folder := range folders {
			if name := root + "/" + folder.Name(); folder.IsDir() && !strings.Contains(contributing, "`"+name+"`") {
				t.Errorf("CONTRIBUTING.md doesn't name %s", name)
			}
		}
	}
	for path := range matches("`((?:cmd|internal|pkg)/[^`]+)`", contributing) {
		if found, _ := filepath.Glob(filepath.Join("..", path)); len(found) == 0 {
			t.Errorf("CONTRIBUTING.md names %s, which doesn't exist", path)
		}
	}
}
