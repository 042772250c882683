//go:build e2e

package e2e

import (
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"issuer-migrate/internal/testcluster"
	"issuer-migrate/test/lab"
)

// kubernetesOf has, for each minor release of kops, the newest Kubernetes that it runs and conda-forge has.
var kubernetesOf = map[string]string{
	"1.28": "1.25.3", "1.29": "1.29.4", "1.30": "1.30.3", "1.31": "1.31.4", "1.32": "1.32.3",
	"1.33": "1.33.4", "1.34": "1.34.3", "1.35": "1.34.3", "1.36": "1.34.3", "1.37": "1.34.3",
}

// The kops binary in LAB_KOPS, or else the oldest that the product supports, with a Kubernetes of its time.
func TestOlderKops(t *testing.T) {
	long(t)
	release := "1.28.5"
	if binary := os.Getenv("LAB_KOPS"); binary != "" {
		release = adoptKops(t, binary)
	}
	minor := regexp.MustCompile(`^\d+\.\d+`).FindString(release)
	if kubernetesOf[minor] == "" {
		t.Fatalf("kops says that it is version %q, and the lab knows a Kubernetes only for %s", release, slices.Sorted(maps.Keys(kubernetesOf)))
	}
	t.Logf("kops %s with Kubernetes %s", release, kubernetesOf[minor])
	migrateIn(t, lab.Options{Kops: release, Kubernetes: kubernetesOf[minor], SingleControlPlane: true})
}

// adoptKops puts a copy of a binary on PATH in the way that hack/tools.sh does, and returns its version.
// The lab puts the binary's folder first on PATH, so that folder must hold nothing else.
func adoptKops(t *testing.T, binary string) (release string) {
	t.Helper()
	s := &scenario{TB: t}
	release = strings.TrimSpace(s.run(binary, "version", "--short"))
	if lab.Isolated() {
		return release
	}
	program, err := os.ReadFile(binary)
	s.check(err)
	links, copied := t.TempDir(), filepath.Join(t.TempDir(), "kops")
	s.check(os.WriteFile(copied, program, 0o700))
	s.check(os.Symlink(copied, filepath.Join(links, "kops-"+release)))
	t.Setenv("PATH", links+string(os.PathListSeparator)+os.Getenv("PATH"))
	return release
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
