package main

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// small returns a release of a tiny checkout, whose files have the given mode and time.
// The scenario TestRelease compiles the real one.
func small(t *testing.T, mode os.FileMode, modified time.Time) *release {
	t.Helper()
	r := &release{source: t.TempDir(), out: t.TempDir(), version: "v1.2.3"}
	r.compile = func(_ context.Context, goos, goarch string) ([]byte, error) { return []byte(goos + goarch), nil }
	for _, name := range []string{"README.md", "deploy/roll-out.sh", "deploy/deploy_test.go", "docs/.swap"} {
		path := filepath.Join(r.source, name)
		must(t, os.MkdirAll(filepath.Dir(path), 0o755))
		must(t, os.WriteFile(path, []byte(name), mode))
		must(t, os.Chtimes(path, modified, modified))
	}
	must(t, r.run(t.Context(), []string{"archives", "linux/amd64", "darwin/arm64"}))
	must(t, r.run(t.Context(), []string{"image", "localhost/issuer-migrate:local", "arm64"}))
	return r
}

func TestTheResultsDependOnContentAlone(t *testing.T) {
	a, b := small(t, 0o600, time.Now()), small(t, 0o755, time.Unix(1e9, 0))
	if out, err := exec.Command("diff", "-r", a.out, b.out).CombinedOutput(); err != nil {
		t.Errorf("%v: %s", err, out)
	}
}

func TestTheUsualToolsCheckAndUnpackAnArchive(t *testing.T) {
	script := exec.Command("sh", "-ec", `shasum -a 256 -c SHA256SUMS; tar xzf *_darwin_arm64.tar.gz; cd */
		cat issuer-migrate; echo; find . -type f | LC_ALL=C sort; test -x issuer-migrate; test -x deploy/roll-out.sh`)
	script.Dir = small(t, 0o600, time.Now()).out
	out, err := script.CombinedOutput()
	want := "issuer-migrate_v1.2.3_linux_amd64.tar.gz: OK\nissuer-migrate_v1.2.3_darwin_arm64.tar.gz: OK\n" +
		"darwinarm64\n./README.md\n./deploy/roll-out.sh\n./issuer-migrate\n"
	if err != nil || string(out) != want {
		t.Errorf("%v:\n%s", err, out)
	}
}

func TestTheImageHasItsArchitectureAndIsNotRoot(t *testing.T) {
	image, err := tarball.ImageFromPath(filepath.Join(small(t, 0o600, time.Now()).out, "issuer-migrate_image_arm64.tar"), nil)
	must(t, err)
	config, err := image.ConfigFile()
	must(t, err)
	if config.Architecture != "arm64" || config.Config.User != "65534:65534" {
		t.Errorf("got %+v", config)
	}
}

func TestBadArgumentsAreRefused(t *testing.T) {
	for want, c := range map[string][]string{
		"can't be part of a file name": {"1 -X a=b", "archives", "linux/amd64"},
		"is not a platform":            {"1", "archives", "linux"},
		"IMAGE:":                       {"1", "image", "no spaces", "amd64"},
		"usage":                        {"1", "archives"},
	} {
		r := &release{source: t.TempDir(), out: t.TempDir(), version: c[0]}
		if err := r.run(t.Context(), c[1:]); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", c, err, want)
		}
	}
}
