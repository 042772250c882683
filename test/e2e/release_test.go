//go:build e2e

package e2e

import (
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"testing"

	"issuer-migrate/test/lab"
)

// A lab migration takes minutes, so the released binaries have none of their own. They do the
// migrations of the GitOps scenarios, which call withArchiveBinary and withInstalledBinary.

// releaseFolder names the folder of the binary under test.
const releaseFolder = "RELEASE_FOLDER"

func releaseScript(t *testing.T, dir, script string, args ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "bash", append([]string{"-euxc", script, "bash"}, args...)...)
	cmd.Dir = dir
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
}

// inFreshClone runs make in a clone with the checkout's edits. The clone is gone afterwards.
func inFreshClone(t *testing.T, args ...string) {
	t.Helper()
	releaseScript(t, "../..", `clone=$1; shift
		git clone --quiet . "$clone"
		git diff --quiet HEAD || git diff --binary HEAD | git -C "$clone" apply
		make -C "$clone" "$@"
		rm -rf "$clone"`, append([]string{filepath.Join(t.TempDir(), "clone")}, args...)...)
}

// makeDist returns a folder with the archive for this machine.
func makeDist(t *testing.T) string {
	t.Helper()
	dist := t.TempDir()
	inFreshClone(t, "dist", "VERSION=v1.2.3", "PLATFORMS=linux/"+runtime.GOARCH, "DIST="+dist)
	return dist
}

func TestReleaseIsReproducible(t *testing.T) {
	long(t)
	releaseScript(t, makeDist(t), `sha256sum --check "$1/SHA256SUMS"`, makeDist(t))
}

// withArchiveBinary makes the rest of the test use the binary from an archive of `make dist`.
func withArchiveBinary(t *testing.T) {
	t.Helper()
	if !lab.Isolated() {
		dist := makeDist(t)
		releaseScript(t, dist, `sha256sum --check SHA256SUMS; tar xzf *.tar.gz; */issuer-migrate version | grep ' v1.2.3 '`)
		t.Setenv(releaseFolder, filepath.Join(dist, "issuer-migrate_v1.2.3_linux_"+runtime.GOARCH))
	}
	useRelease(t)
}

// withInstalledBinary makes the rest of the test use the binary of `make install`.
func withInstalledBinary(t *testing.T) {
	t.Helper()
	if !lab.Isolated() {
		prefix := t.TempDir()
		inFreshClone(t, "install", "PREFIX="+prefix)
		t.Setenv(releaseFolder, filepath.Join(prefix, "bin"))
	}
	useRelease(t)
}

// useRelease puts the binary first on PATH. Before the lab starts, it tries what needs no cluster, in an empty folder.
func useRelease(t *testing.T) {
	t.Helper()
	folder := os.Getenv(releaseFolder)
	t.Setenv("PATH", folder+string(os.PathListSeparator)+os.Getenv("PATH"))
	path, err := exec.LookPath("issuer-migrate")
	if err != nil || filepath.Dir(path) != folder {
		t.Fatalf("the binary on PATH is %s (%v), want the one in %s", path, err, folder)
	}
	if lab.Isolated() {
		return
	}
	binary, err := elf.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = binary.Close() }()
	if slices.ContainsFunc(binary.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		t.Error("the binary is not static")
	}
	releaseScript(t, ".", `cp ../../testdata/cases/calico.yaml "$1"; cd "$1"
		issuer-migrate plan -f calico.yaml --discovery-store s3://example-oidc/prod >plan
		grep -e --service-account-issuer=https://example-oidc.s3.eu-central-1.amazonaws.com/prod plan
		issuer-migrate __complete apply --refresh '' | grep -x system
		issuer-migrate completion bash >completion; source ./completion; complete -p issuer-migrate`, t.TempDir())
}
