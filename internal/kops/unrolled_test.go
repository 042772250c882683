package kops

import (
	"slices"
	"testing"

	"issuer-migrate/pkg/issuer"
)

func TestUnrolledHasOnlyAPIServerGroupsAndTellsWhereTheIssuersExplainIt(t *testing.T) {
	cluster := issuer.Cluster{Name: "c", Groups: []issuer.Group{{Name: "a", APIServer: true}, {Name: "b", APIServer: true}, {Name: "api", APIServer: true}, {Name: "nodes"}}}
	applied := issuer.Issuers{"old", "new"}
	servers := []issuer.Server{{Node: "a1", Issuers: applied}, {Node: "b1", Issuers: applied[:1]}, {Node: "api1", Issuers: applied}, {Node: "silent"}}
	listing := Listing{Instances: []Instance{
		{ID: "i-1", Node: "b1", CloudGroup: "b.masters.c", Status: "NeedsUpdate"},
		{ID: "i-2", Node: "a1", CloudGroup: "a.masters.c", Status: "NeedsUpdate"},
		{ID: "i-3", Node: "api1", CloudGroup: "api.apiservers.c", Status: "UpToDate"},
		{ID: "i-4", Node: "silent", CloudGroup: "api.apiservers.c", Status: "Detached"},
		{ID: "i-warm", CloudGroup: "api.apiservers.c", Status: "NeedsUpdate"},
		{ID: "i-6", Node: "worker", CloudGroup: "nodes.c", Status: "NeedsUpdate"},
	}}
	want := []Unrolled{{"a", "a1", false}, {"api", "i-warm", false}, {"api", "silent", false}, {"b", "b1", true}}
	if got := listing.Unrolled(cluster, servers, applied); !slices.Equal(got, want) {
		t.Errorf("got %+v", got)
	}
}
