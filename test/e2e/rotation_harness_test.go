//go:build e2e

package e2e

import (
	"slices"
	"time"

	"issuer-migrate/pkg/issuer"
	"issuer-migrate/test/lab"
)

const (
	// stsCache is how long the rotations' STS keeps the keys that it has fetched.
	stsCache = 45 * time.Second

	// The workloads that startKeyUsers adds.
	irsaWorkload, legacyWorkload = "uploader", "jenkins"
	legacySecret                 = "jenkins-token"
)

// withIRSA is the shape on which kOps' own steps and rotate-key are compared.
var withIRSA = lab.Options{IRSA: true, STSCache: stsCache}

// startKeyUsers starts a pod that assumes a role every second, and one that calls the API with a legacy Secret's token.
func (s *scenario) startKeyUsers() (roleARN string) {
	s.Helper()
	roleARN, err := s.lab.StartIRSAWorkload(s.Context(), irsaWorkload)
	s.check(err)
	s.check(s.lab.RunOnLegacySecret(s.Context(), legacyWorkload, legacySecret))
	return roleARN
}

// signingKey is the kid with which the newest API server signs.
func (s *scenario) signingKey() string {
	servers := s.lab.Servers()
	return servers[len(servers)-1].Keys[0]
}

// wantKeys fails unless every API server was started with exactly these keys, and signs with the first.
func (s *scenario) wantKeys(kids ...string) {
	s.Helper()
	for _, server := range s.lab.Servers() {
		if !slices.Equal(server.Keys, kids) {
			s.Fatalf("the API server on %s has the keys %q, want %q", server.ID, server.Keys, kids)
		}
	}
}

// wantPublished fails unless the issuer's URL serves exactly these keys.
func (s *scenario) wantPublished(kids ...string) {
	s.Helper()
	published, err := s.lab.PublishedKeys(s.Context())
	s.check(err)
	if !slices.Equal(slices.Sorted(slices.Values(published)), slices.Sorted(slices.Values(kids))) {
		s.Errorf("the published keys are %q, want %q", published, kids)
	}
}

// byHand runs `kops VERB keypair service-account`, and then updates the cluster and rolls its control plane, as kOps' guide says.
func (s *scenario) byHand(verb string) {
	s.Helper()
	s.kops(verb, "keypair", "service-account")
	s.updateAndRoll()
}

func (s *scenario) updateAndRoll() {
	s.Helper()
	s.kops("update", "cluster", "--yes", "--create-kube-config=false")
	s.kops(append([]string{"rolling-update", "cluster", "--instance-group-roles=control-plane", "--yes"}, lab.RollArgs()...)...)
}

// wantKeypairs fails unless kOps' keyset has so many trusted and distrusted keys.
func (s *scenario) wantKeypairs(trusted, distrusted int) {
	s.Helper()
	var keypairs []struct{ DistrustTimestamp *time.Time }
	s.decode(s.run("kops", "get", "keypairs", "service-account", "--distrusted", "-o", "json"), &keypairs)
	gone := 0
	for _, keypair := range keypairs {
		if keypair.DistrustTimestamp != nil {
			gone++
		}
	}
	if len(keypairs)-gone != trusted || gone != distrusted {
		s.Fatalf("the keyset has %d trusted and %d distrusted keys, want %d and %d", len(keypairs)-gone, gone, trusted, distrusted)
	}
}

// wantRotated fails unless the cluster is healthy with that key alone.
func (s *scenario) wantRotated(kid string) {
	s.Helper()
	s.wantKeys(kid)
	s.wantStage("drop", true)
	s.wantHealthy()
}

// wantIdle fails unless status and tokens find no move under way, and nothing wrong.
func (s *scenario) wantIdle() {
	s.Helper()
	for _, command := range []string{"tokens", "status"} {
		var report struct {
			Idle   bool
			Checks issuer.Checks
		}
		code := s.quietly(&report, command)
		if code != 0 || !report.Idle || slices.ContainsFunc(report.Checks, func(c issuer.Check) bool { return c.Result != issuer.Pass }) {
			s.Errorf("%s exits with %d and says %+v", command, code, report)
		}
	}
}
