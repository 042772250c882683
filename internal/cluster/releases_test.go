//go:build releases

package cluster_test

import (
	"os"
	"strings"
	"testing"

	"issuer-migrate/internal/testcluster"
	"issuer-migrate/pkg/issuer"
)

// What a server says of itself is read from its answers, so it is tried on each
// of the releases in RELEASES. `make test-releases` fetches them and runs this.
func TestReleases(t *testing.T) {
	const old, next = testcluster.Old, testcluster.New
	releases := strings.Fields(os.Getenv("RELEASES"))
	if len(releases) == 0 {
		t.Fatal("RELEASES is empty: run `make test-releases`")
	}
	for _, release := range releases {
		t.Run(release, func(t *testing.T) {
			c := testcluster.Start(t, testcluster.Options{Binary: "kube-apiserver-" + release, Issuers: []string{old, next}})
			cluster := connectTo(t, c.Config)
			servers := serversOf(t, cluster, 1)
			if strings.HasPrefix(release, "1.21.") {
				wantIssuers(t, servers[0], next) // only the last flag counts
			} else {
				wantIssuers(t, servers[0], old, next)
			}
			wantAllPass(t, cluster.CrossCheck(t.Context(), servers))
			_, checks := cluster.Keys(t.Context(), servers)
			wantFinding(t, checks, "keys.agree", issuer.Pass, "", "")
			if counters, err := cluster.Counters(t.Context(), servers); err != nil || counters[0].Attempts == 0 || counters[0].Errors > 0 {
				t.Errorf("got %+v, %v", counters, err)
			}
			c.Servers[0].Mirror(t, old, "https://third.example.com")
			wantProblem(t, serversOf(t, cluster, 1)[0], "but the process")
		})
	}
}
