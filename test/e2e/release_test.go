//go:build e2e

package e2e

import (
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"issuer-migrate/test/lab"
)

// releaseFolder names the folder of the binary under test.
const releaseFolder = "RELEASE_FOLDER"

func releaseScript(t *testing.T, dir, script string, args ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "sh", append([]string{"-ec", script, "sh"}, args...)...)
	cmd.Dir = dir
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", script, err, output)
	}
}

// inFreshClone runs make in a clone of the last commit, which is gone afterwards.
func inFreshClone(t *testing.T, args ...string) {
	t.Helper()
	clone := filepath.Join(t.TempDir(), "clone")
	releaseScript(t, "../..", `git clone --quiet . "$1"`, clone)
	runMake(t, clone, args...)
	if err := os.RemoveAll(clone); err != nil {
		t.Fatal(err)
	}
}

func TestReleaseArchive(t *testing.T) {
	long(t)
	if !lab.Isolated() {
		first, second := t.TempDir(), t.TempDir()
		for _, dist := range []string{first, second} {
			inFreshClone(t, "dist", "VERSION=v1.2.3", "PLATFORMS=linux/"+runtime.GOARCH, "DIST="+dist)
		}
		releaseScript(t, first, `sha256sum --check "$1/SHA256SUMS"; tar xzf *.tar.gz`, second)
		t.Setenv(releaseFolder, filepath.Join(first, "issuer-migrate_v1.2.3_linux_"+runtime.GOARCH))
	}
	inLab(t, lab.Options{SingleControlPlane: true}, func(s *scenario) { useRelease(s, "issuer-migrate v1.2.3 ") })
}

func TestReleaseInstall(t *testing.T) {
	long(t)
	if !lab.Isolated() {
		prefix := t.TempDir()
		inFreshClone(t, "install", "PREFIX="+prefix)
		t.Setenv(releaseFolder, filepath.Join(prefix, "bin"))
	}
	inLab(t, lab.Options{SingleControlPlane: true}, func(s *scenario) { useRelease(s, "issuer-migrate ") })
}

// useRelease plans and migrates with the binary in releaseFolder, from an empty folder.
func useRelease(s *scenario, version string) {
	folder := os.Getenv(releaseFolder)
	s.Chdir(s.TempDir())
	s.Setenv("PATH", folder+string(os.PathListSeparator)+os.Getenv("PATH"))
	path, err := exec.LookPath("issuer-migrate")
	if err != nil || filepath.Dir(path) != folder {
		s.Fatalf("the binary on PATH is %s (%v), want the one in %s", path, err, folder)
	}
	binary, err := elf.Open(path)
	s.check(err)
	if slices.ContainsFunc(binary.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		s.Error("the binary is not static")
	}
	s.check(binary.Close())
	if got := s.migrate(0, "version").Stdout; !strings.HasPrefix(got, version) {
		s.Errorf("version printed %q, want %q", got, version)
	}
	s.run("bash", "-ec", `source <(issuer-migrate completion bash); complete -p issuer-migrate`)
	s.wantText(s.run("issuer-migrate", "__complete", "apply", "--refresh", ""), "system all none")

	manifest := s.file("cluster.yaml", s.run("kops", "get", "cluster", "-o", "yaml"))
	s.wantText(s.run("issuer-migrate", "plan", "-f", manifest, "--discovery-store", lab.DiscoveryStore), "--service-account-issuer="+lab.DiscoveryIssuer)
	s.migrate(0, applyArgs()...)
	s.wantMigrated()
	s.wantNoRejections(300)
}
