//go:build e2e

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"issuer-migrate/test/lab"
)

const (
	// firstRelease is the commit of the oldest release, whose records every later one has to open.
	firstRelease = "392bd9b"
	// firstReleaseBinary names the variable with the path of its binary.
	firstReleaseBinary = "FIRST_RELEASE_BINARY"
)

// The first release goes as far as the switch, and this one finishes from its record alone.
func TestUpgradeDuringMigration(t *testing.T) {
	long(t)
	if !lab.Isolated() {
		t.Setenv(firstReleaseBinary, buildCommit(t, firstRelease))
	}
	// The first release knows a server's group only by the label.
	inLab(t, lab.Options{GroupLabel: true}, func(s *scenario) {
		s.shortenSoak()
		oldToken := s.newToken()
		if code := s.try(os.Getenv(firstReleaseBinary), applyArgs("--until", "switch")...).Code; code != 0 {
			s.Fatalf("the first release exited with %d", code)
		}
		s.wantIssuers(lab.DiscoveryIssuer, lab.DefaultIssuer)
		s.wantStage("switch", true)

		s.migrate(0, "apply", "--refresh", "all", "--yes")
		s.wantMigrated()
		s.wantReplacements(9)
		s.wantAccepted(oldToken, false)
		s.wantNoRejections(2000)
	})
}

// buildCommit builds issuer-migrate as it was at a commit of this repository, and returns the binary's path.
func buildCommit(t *testing.T, commit string) string {
	t.Helper()
	if output, err := exec.Command("git", "cat-file", "-e", commit+"^{commit}").CombinedOutput(); err != nil {
		t.Fatalf("this checkout lacks the commit %s. Get the whole history with `git fetch --unshallow`.\n%s", commit, output)
	}
	source := t.TempDir()
	releaseScript(t, "../..", `set -o pipefail; git archive "$1" | tar -x -C "$2"; make -C "$2" build`, commit, source)
	return filepath.Join(source, "bin", "issuer-migrate")
}
