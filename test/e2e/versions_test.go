//go:build e2e

package e2e

import (
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"issuer-migrate/internal/testcluster"
	"issuer-migrate/test/lab"
)

// The oldest kops that the product supports, with a Kubernetes that it runs.
func TestOldestKops(t *testing.T) {
	long(t)
	migrateIn(t, lab.Options{Kops: "1.28.5", Kubernetes: "1.25.3", SingleControlPlane: true})
}

// The other releases are bare API servers, with no lab.

const oldManifest = `apiVersion: kops.k8s.io/v1alpha2
kind: Cluster
metadata:
  name: test.example.com
spec:
  cloudProvider: aws
  kubernetesVersion: %s
`

type plannedStages struct {
	Stages []struct{ Flags []string }
	Checks []struct{ ID, Result, Message string }
}

func (s *scenario) planOffline(code int, release string) (plan plannedStages) {
	s.Helper()
	manifest := s.file("cluster.yaml", fmt.Sprintf(oldManifest, release))
	r := s.spawn(io.Discard, "issuer-migrate", "plan", "-f", manifest, "--to", testcluster.New, "-o", "json").wait()
	if r.Code != code {
		s.Fatalf("plan exited with %d, want %d:\n%s", r.Code, code, r.Output())
	}
	s.decode(r.Stdout, &plan)
	return plan
}

// startWith runs a server with the planned flags as they are. testcluster wants their issuers.
func (s *scenario) startWith(c *testcluster.Cluster, release string, flags []string) *testcluster.Server {
	s.Helper()
	options := testcluster.Options{Binary: "kube-apiserver-" + release}
	for _, flag := range flags {
		if issuer, ok := strings.CutPrefix(flag, "--service-account-issuer="); ok {
			options.Issuers = append(options.Issuers, issuer)
		} else {
			options.Flags = append(options.Flags, flag)
		}
	}
	return c.AddServer(s, options)
}

func (s *scenario) mintOn(server *testcluster.Server) string {
	s.Helper()
	request, err := server.Client.CoreV1().ServiceAccounts(metav1.NamespacePublic).
		CreateToken(s.Context(), "default", &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	s.check(err)
	return request.Status.Token
}

func TestPlannedFlagsOnOldReleases(t *testing.T) {
	long(t)
	for _, release := range []string{"1.22.4", "1.25.3", "1.29.4"} {
		t.Run(release, func(t *testing.T) {
			s := &scenario{TB: t, began: time.Now()}
			fetch(t, "kubernetes-"+release)
			c := testcluster.Start(t, testcluster.Options{Binary: "kube-apiserver-" + release})
			for _, stage := range s.planOffline(0, release).Stages {
				s.startWith(c, release, stage.Flags)
			}

			// Rows sign and columns judge. Stages that run side by side in a roll accept each other's tokens.
			stages := []string{"initial", "trust", "switch", "drop"}
			want := [][]bool{
				{true, true, true, false},
				{true, true, true, false},
				{false, true, true, true},
				{false, true, true, true},
			}
			if len(c.Servers) != len(stages) {
				t.Fatalf("the plan has %d stages, want 3", len(c.Servers)-1)
			}
			for i, signer := range c.Servers {
				token := s.mintOn(signer)
				for j, judge := range c.Servers {
					if got := s.accepts(judge.Config, token); got != want[i][j] {
						t.Errorf("a server at %s accepts a token from one at %s: got %t, want %t", stages[j], stages[i], got, want[i][j])
					}
				}
			}
		})
	}
}

func TestRefusalOnRelease121(t *testing.T) {
	long(t)
	const release = "1.21.2"
	s := &scenario{TB: t, began: time.Now()}
	fetch(t, "kubernetes-"+release)
	c := testcluster.Start(t, testcluster.Options{Binary: "kube-apiserver-" + release})
	wantRefusal := func(plan plannedStages, where string) {
		t.Helper()
		for _, check := range plan.Checks {
			if check.ID == "kubernetes.version" && check.Result == "fail" {
				s.wantText(check.Message, where, release)
				return
			}
		}
		t.Errorf("kubernetes.version doesn't fail for %s: %+v", where, plan.Checks)
	}

	wantRefusal(s.planOffline(3, release), "the manifest")
	var live plannedStages
	s.decode(s.migrate(3, "verify", "--gate", "--cluster-only", "--kubeconfig", c.Kubeconfig(t), "--to", testcluster.New,
		"--node-probe=false", "--probe-timeout=1s", "-o", "json").Stdout, &live)
	wantRefusal(live, "the API server")

	s.step("the reason: with the flags of the trust stage, this release keeps only the last issuer")
	trusting := s.startWith(c, release, s.planOffline(0, "1.22.4").Stages[0].Flags)
	if s.accepts(trusting.Config, s.mintOn(c.Servers[0])) {
		t.Error("it accepts an OLD token")
	}
}
