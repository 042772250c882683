package kops

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"issuer-migrate/pkg/issuer"
)

// Groups knows the instance group of each API server. The Node label
// kops.k8s.io/instancegroup doesn't tell: it is an ordinary entry of a group's
// nodeLabels, which kOps 1.25 to 1.35 left out and anyone may copy to another
// group. The zero value is ready for use.
type Groups struct {
	// byServer has the servers that kops was asked about, by ID. The value is "" if it didn't tell.
	byServer map[string]string
	askedAt  time.Time
	// answered is true once kops has listed any instance, and failure is why it last didn't.
	answered bool
	failure  error
}

// askAgainAfter is the pause before kops is asked once more about a server that it didn't list.
const askAgainAfter = 10 * time.Second

// Assign sets the Group of each server. A call of kops takes seconds, so list is
// called only for a server whose group is not known. The label, which the
// servers come with, stands only for as long as kops has never answered.
func (g *Groups) Assign(ctx context.Context, list func(context.Context) (Listing, error), cluster issuer.Cluster, servers []issuer.Server, now time.Time) {
	due := func(s issuer.Server) bool {
		group, asked := g.byServer[s.ID]
		return !s.Leaving && group == "" && (!asked || now.Sub(g.askedAt) >= askAgainAfter)
	}
	if slices.ContainsFunc(servers, due) {
		var listing Listing
		listing, g.failure = list(ctx)
		g.askedAt = now
		g.Learn(listing, cluster, servers)
		return
	}
	g.fill(servers)
}

// Learn is Assign with a listing that is at hand.
func (g *Groups) Learn(listing Listing, cluster issuer.Cluster, servers []issuer.Server) {
	if g.byServer == nil {
		g.byServer = map[string]string{}
	}
	if len(listing.Instances) > 0 {
		g.answered, g.failure = true, nil
	}
	for _, s := range servers {
		if s.Leaving || g.byServer[s.ID] != "" {
			continue
		}
		g.byServer[s.ID] = ""
		if instance, listed := listing.find(s.Node); listed {
			g.byServer[s.ID] = groupNamed(instance.CloudGroup, cluster, s.Group)
		}
	}
	g.fill(servers)
}

func (g *Groups) fill(servers []issuer.Server) {
	if !g.answered {
		return
	}
	for i := range servers {
		servers[i].Group = g.byServer[servers[i].ID]
	}
}

// Unassigned is a clause that says why a server counts for no group, or "" if all do.
func (g *Groups) Unassigned(servers []issuer.Server) string {
	i := slices.IndexFunc(servers, func(s issuer.Server) bool { return s.Group == "" && !s.Leaving })
	switch {
	case i < 0:
		return ""
	case g.failure != nil:
		return fmt.Sprintf(", and the group of %s is not known: %v", servers[i].Node, g.failure)
	}
	return fmt.Sprintf(", and `kops get instances` has %s in no group, as when an instance is terminating", servers[i].Node)
}

// groupNamed returns the API-server group that the cloud knows by a name, or "".
// Where a cloud names its groups in some other way, the label is taken if the name bears it out.
func groupNamed(cloudName string, cluster issuer.Cluster, label string) string {
	var found []string
	hinted := ""
	for _, g := range cluster.Groups {
		switch {
		case !g.APIServer:
		case isCloudName(cloudName, g.Name, cluster):
			found = append(found, g.Name)
		case g.Name == label && strings.Contains(cloudName, label):
			hinted = label
		}
	}
	if len(found) == 1 {
		return found[0]
	}
	return hinted
}

// isCloudName follows the names that kOps gives a group of API servers on each cloud.
func isCloudName(cloudName, group string, cluster issuer.Cluster) bool {
	switch cluster.Cloud {
	case "gce":
		// ZONE-GROUP-CLUSTER, with the zone's last letter. A longer name than 63 characters ends in a hash.
		const limit, hash = 63, len("-123456")
		zone, _, _ := strings.Cut(cloudName, "-")
		full := strings.ReplaceAll(zone+"-"+group+"-"+cluster.Name, ".", "-")
		return cloudName == full || len(full) > limit && len(cloudName) == limit && cloudName[:limit-hash] == full[:limit-hash]
	case "digitalocean":
		return cloudName == cluster.Name+"-"+group
	}
	return slices.Contains([]string{group + ".masters." + cluster.Name, group + ".apiservers." + cluster.Name, group}, cloudName)
}
