package cluster_test

import (
	"crypto/rsa"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/util/keyutil"

	"issuer-migrate/internal/cluster"
	"issuer-migrate/internal/evidence/audit"
	"issuer-migrate/internal/testcluster"
	"issuer-migrate/pkg/issuer"
)

func TestEachServerIsAskedForItsKeys(t *testing.T) {
	t.Parallel()
	old, next := testcluster.NewKey(t), testcluster.NewKey(t)
	both := func(signer, other *rsa.PrivateKey) testcluster.Options {
		pem, err := keyutil.MarshalPrivateKeyToPEM(other)
		noError(t, err)
		path := filepath.Join(t.TempDir(), "other.key")
		noError(t, os.WriteFile(path, pem, 0o600))
		return testcluster.Options{Key: signer, Flags: []string{"--service-account-key-file=" + path}, AuditPolicy: audit.TemporaryPolicy}
	}
	c := testcluster.Start(t, both(old, next), both(next, old))
	live, ctx := connectTo(t, c.WithNodeLogs(c.Config)), t.Context()

	// They serve the same keys, so only a token tells them apart.
	servers := live.ServerKeys(ctx, serversOf(t, live, 2))
	a, b := servers[0].Keys, servers[1].Keys
	if len(a) != 2 || a[0] == a[1] || !slices.Equal(b, []string{a[1], a[0]}) || !servers[0].Ready {
		t.Fatalf("got %+v", servers)
	}
	wantFinding(t, live.CrossCheck(ctx, servers), "servers.tokens", issuer.Pass, "", "")
	evidence, err := live.Holders(ctx, cluster.Search{Outgoing: testcluster.Old, Accepted: issuer.Issuers{testcluster.Old}, SwitchTime: time.Now()})
	if noError(t, err); slices.ContainsFunc(evidence.Holders, func(h issuer.Holder) bool { return strings.Contains(h.Namespace+h.Name, "kube-public") }) {
		t.Errorf("our own tokens are among %+v", evidence.Holders)
	}

	stale := slices.Clone(servers)
	stale[1].Keys = a
	wantFinding(t, live.CrossCheck(ctx, stale), "servers.tokens", issuer.Fail, servers[1].Node, "minted a token of the key "+b[0]+", not of the key "+a[0])

	c.Servers[1].Restart(t, testcluster.Options{Key: next})
	servers = live.ServerKeys(ctx, serversOf(t, live, 2))
	if !slices.Equal(servers[1].Keys, b[:1]) {
		t.Errorf("with one key: %+v", servers[1])
	}
	wantFinding(t, live.CrossCheck(ctx, servers), "servers.tokens", issuer.Fail, servers[1].Node, "refuses a token of the key "+a[0])

	c.Servers[1].Stop()
	if got := live.ServerKeys(ctx, servers); !slices.Equal(got[0].Keys, a) || len(got[1].Keys) > 0 || got[1].Ready || got[1].Problem == "" {
		t.Errorf("with one server gone: %+v", got)
	}
}
