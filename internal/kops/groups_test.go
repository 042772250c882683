package kops

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"issuer-migrate/pkg/issuer"
)

func clusterOn(cloud, name string, groups ...string) issuer.Cluster {
	c := issuer.Cluster{Name: name, Cloud: cloud, Groups: []issuer.Group{{Name: "nodes"}}}
	for _, group := range groups {
		c.Groups = append(c.Groups, issuer.Group{Name: group, APIServer: true})
	}
	return c
}

func TestCloudNames(t *testing.T) {
	for _, tc := range []struct{ cloud, name, label, want string }{
		{"aws", "cp-a.masters.production.example.com", "", "cp-a"},
		{"aws", "cp-a.masters.production.example.com", "cp", "cp-a"},
		{"aws", "cp.apiservers.production.example.com", "", "cp"},
		{"aws", "cp-a.masters.staging.example.com", "", ""},
		{"aws", "nodes.production.example.com", "nodes", ""},
		{"openstack", "cp-a", "", "cp-a"},
		{"digitalocean", "production.example.com-cp-a", "", "cp-a"},
		{"gce", "b-cp-a-production-example-com", "", "cp-a"},
		{"gce", "a-control-plane-northamerica-northeast1-a-production-exa-0k3v9q", "", "control-plane-northamerica-northeast1-a"},
		{"other", "pool/cp-a", "cp-a", "cp-a"},
		{"other", "pool/cp-a", "", ""},
	} {
		cluster := clusterOn(tc.cloud, "production.example.com", "cp", "cp-a", "control-plane-northamerica-northeast1-a")
		if got := groupNamed(tc.name, cluster, tc.label); got != tc.want {
			t.Errorf("%s on %s, labelled %q: got %q, want %q", tc.name, tc.cloud, tc.label, got, tc.want)
		}
	}
}

func TestKopsIsAskedOnlyAboutServersOfUnknownGroup(t *testing.T) {
	var (
		groups  Groups
		listing Listing
		failure error
		calls   int
		now     time.Time
	)
	expect := func(what string, s issuer.Server, group string, wantCalls int) {
		t.Helper()
		servers := []issuer.Server{s}
		groups.Assign(t.Context(), func(context.Context) (Listing, error) { calls++; return listing, failure }, clusterOn("aws", "c", "a", "b"), servers, now)
		if servers[0].Group != group || calls != wantCalls {
			t.Errorf("%s: group %q after %d calls, want %q after %d", what, servers[0].Group, calls, group, wantCalls)
		}
	}
	first := issuer.Server{ID: "1", Node: "i-1", Group: "b"}

	failure = errors.New("denied")
	expect("the label stands while kops can't be asked", first, "b", 1)
	expect("a failure is not repeated at once", first, "b", 1)

	now, failure = now.Add(askAgainAfter), nil
	listing.Instances = []Instance{{ID: "i-0", CloudGroup: "b.masters.c"}, {ID: "i-1", CloudGroup: "a.masters.c"}}
	expect("kops overrules the label, even before it finds the Node", first, "a", 2)

	now, listing.Instances = now.Add(time.Hour), []Instance{{ID: "i-2", Node: "i-1", CloudGroup: "b.masters.c"}}
	expect("a known server", first, "a", 2)
	expect("a new server with the same node name", issuer.Server{ID: "2", Node: "i-1"}, "b", 3)
	expect("a server that has lost its Node", issuer.Server{ID: "trace", Leaving: true}, "", 3)
	expect("a terminating server counts for no group", issuer.Server{ID: "3", Node: "i-3", Group: "a"}, "", 4)
}

func TestCheckAPI(t *testing.T) {
	for _, tc := range []struct {
		script, says string
		want         issuer.Result
	}{
		{`echo '[{"id":"i-0"},{"id":"i-1","nodeName":"n"}]'`, "reaches", issuer.Pass},
		{`echo '[{"id":"i-1"}]'`, "another cluster", issuer.Fail},
		{`echo 'Error: context "c" does not exist' >&2; exit 1`, "does not exist", issuer.Unknown},
		{`echo 'ID NODE-NAME'`, "reading the output", issuer.Unknown},
	} {
		if check := CheckAPI(standIn(t, tc.script).Instances(t.Context())); check.Result != tc.want || !strings.Contains(check.Message, tc.says) {
			t.Errorf("%s: %+v", tc.script, check)
		}
	}
}
