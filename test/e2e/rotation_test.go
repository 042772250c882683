//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"issuer-migrate/internal/text/history"
	"issuer-migrate/pkg/issuer"
	"issuer-migrate/test/lab"
)

// The cluster is that of TestControlPlainKopsRotation.
func TestKeyRotation(t *testing.T) {
	inLab(t, withIRSA, func(s *scenario) {
		const leadTime = stsCache + 15*time.Second
		const legacyFinding = "keys.legacy=" + lab.Namespace + "/" + legacySecret
		rotate := []string{"rotate-key", "--lead-time", leadTime.String(), "--refresh", "all", "--wait", "5m", "--yes"}
		s.startKeyUsers()
		oldKey, oldToken, legacyToken := s.signingKey(), s.newToken(), s.legacyToken()
		workers, spec := s.lab.Workers(), s.clusterSpec()

		s.step("the dry run names the legacy Secret, and makes no key")
		s.wantReport(3, []string{"rotate-key"}, lab.Namespace+"/"+legacySecret)
		s.wantKeypairs(1, 0)

		s.step("a run is killed as soon as kops has made the key; the next takes that key, and waits out the hour's lead time")
		s.killAfterCreate(rotate...)
		s.wantKeypairs(2, 0)
		s.migrate(4, "rotate-key", "--yes")
		s.wantKeypairs(2, 0)
		newKey := s.lab.Servers()[0].Keys[len(s.lab.Servers()[0].Keys)-1]
		s.wantKeys(oldKey, newKey)
		s.wantPublished(oldKey, newKey)
		published := s.keysPublishedAt()

		s.step("the switch; the legacy Secret keeps the old key in the keyset")
		s.wantInTheWay(s.stoppedBy(rotate...), legacyFinding)
		s.wantKeys(newKey, oldKey)
		s.wantPublished(newKey, oldKey)
		s.wantKeypairs(2, 0)
		if lead := s.lab.Servers()[0].Launched.Sub(published); lead < leadTime {
			s.Errorf("a server signed with the new key %s after it was published, want %s", lead, leadTime)
		}
		s.wantStage("switch", true)
		s.wantReport(3, []string{"tokens"}, lab.Namespace+"/"+legacySecret)
		if s.legacyToken() != legacyToken {
			s.Error("the legacy Secret was rewritten")
		}

		s.step("the client moves to a second Secret, and the first is deleted")
		s.check(s.lab.RunOnLegacySecret(s.Context(), legacyWorkload, legacySecret+"-2"))
		s.kubectl("delete", "secret", legacySecret, "--namespace", lab.Namespace)
		s.migrate(0, rotate...)
		s.wantRotated(newKey)
		s.wantPublished(newKey)
		s.wantKeypairs(1, 1)
		s.wantReplacements(9)
		if !slices.EqualFunc(s.lab.Workers(), workers, func(a, b lab.Instance) bool { return a.ID == b.ID }) {
			s.Error("a worker was replaced")
		}
		if now := s.clusterSpec(); now != spec {
			s.Errorf("the spec is now\n%s\nand it was\n%s", now, spec)
		}

		s.wantRotationCleanedUp()
		s.wantAccepted(oldToken, false)
		s.wantPublished(newKey)
		s.step("the pods go on once STS has forgotten the old key")
		time.Sleep(time.Until(s.keysPublishedAt().Add(stsCache)))
		s.wantStillCalling([]string{irsaWorkload, legacyWorkload})
		s.wantNoRejections(2000)
	})
}

// killAfterCreate runs issuer-migrate, and kills it when `kops create keypair` has done its work and not yet returned.
func (s *scenario) killAfterCreate(args ...string) {
	s.Helper()
	kops, err := exec.LookPath("kops")
	s.check(err)
	path := os.Getenv("PATH")
	wrapper := s.file("kops", fmt.Sprintf("#!/bin/sh\ncase \"$*\" in *'create keypair'*) %[1]q \"$@\" && touch \"$0.done\" && exec sleep 60; exit 1; esac\nexec %[1]q \"$@\"\n", kops))
	s.check(os.Chmod(wrapper, 0o700))
	s.Setenv("PATH", filepath.Dir(wrapper)+":"+path)
	s.interrupt(syscall.SIGKILL, func(*process) bool {
		_, err := os.Stat(wrapper + ".done")
		return err == nil
	}, args...)
	s.Setenv("PATH", path)
	s.dropLock()
}

func (s *scenario) legacyToken() string {
	s.Helper()
	return s.kubectl("get", "secret", legacySecret, "--namespace", lab.Namespace, "-o", "jsonpath={.data.token}")
}

// keysPublishedAt is when kOps last wrote the issuer's keys.
func (s *scenario) keysPublishedAt() time.Time {
	s.Helper()
	store, err := issuer.ParseStore(lab.LegacyStore)
	s.check(err)
	head, err := s3.NewFromConfig(s.lab.AWS).HeadObject(s.Context(), &s3.HeadObjectInput{Bucket: &store.Bucket, Key: aws.String(store.Key(issuer.KeysPath))})
	s.check(err)
	return *head.LastModified
}

// wantRotationCleanedUp fails unless the report has the proof of the drop, and the cluster looks healthy with its record and without.
func (s *scenario) wantRotationCleanedUp() {
	s.Helper()
	var report history.Report
	s.quietly(&report, "report")
	if proof := report.Proof; proof.Stage != issuer.Drop || len(proof.Canary) == 0 || len(proof.Searched) == 0 {
		s.Errorf("the report's proof is %+v", proof)
	}
	for _, command := range []string{"status", "tokens", "verify", "report"} {
		s.wantReport(0, []string{command})
	}
	s.wantReport(0, []string{"cleanup", "--yes"})
	s.wantIdle()
}
