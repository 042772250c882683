//go:build e2e

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"issuer-migrate/test/lab"
)

// earlierBinary names the variable with the path of an earlier release's binary.
const earlierBinary = "EARLIER_BINARY"

// The first release knows a server's group only by the label.
func TestUpgradeFromFirstRelease(t *testing.T) {
	long(t)
	upgradeAtSwitch(t, "392bd9b", lab.Options{GroupLabel: true})
}

// That release's audit log has another policy than today's, and must be taken out all the same.
func TestUpgradeFromSecondRelease(t *testing.T) {
	long(t)
	upgradeAtSwitch(t, "54b21b6", lab.Options{SingleControlPlane: true}, "--enable-audit")
}

// upgradeAtSwitch lets the release at a commit go as far as the switch. This one finishes from its record alone.
func upgradeAtSwitch(t *testing.T, commit string, options lab.Options, flags ...string) {
	t.Helper()
	if !lab.Isolated() {
		t.Setenv(earlierBinary, buildCommit(t, commit))
	}
	inLab(t, options, func(s *scenario) {
		s.shortenSoak()
		oldToken, servers := s.newToken(), len(s.lab.Servers())
		if code := s.try(os.Getenv(earlierBinary), applyArgs(append(flags, "--until", "switch", "--probe-image", lab.BusyboxImage)...)...).Code; code != 0 {
			s.Fatalf("the earlier release exited with %d", code)
		}
		s.wantIssuers(lab.DiscoveryIssuer, lab.DefaultIssuer)
		s.wantAuditSettings(slices.Contains(flags, "--enable-audit"))
		s.wantStage("switch", true)

		s.migrate(0, "apply", "--refresh", "all", "--yes")
		s.wantMigrated()
		s.wantAuditSettings(false)
		s.wantReplacements(3 * servers)
		s.wantAccepted(oldToken, false)
		s.wantNoRejections(700 * servers)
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
