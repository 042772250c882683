package kops

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"issuer-migrate/internal/check"
	"issuer-migrate/pkg/issuer"
)

// Instance is a machine of the cluster, as kops finds it in the cloud.
type Instance struct {
	ID string `json:"id"`
	// Node is empty until a Node has the instance's ID, and if kops can't reach the API.
	Node string `json:"nodeName"`
	// CloudGroup is the cloud's name for its instance group.
	CloudGroup string `json:"instanceGroup"`
	// Status is "UpToDate" unless a rolling update would replace it.
	Status string `json:"status"`
}

const upToDate = "UpToDate"

// Listing is kops' list of instances. It leaves out those that are terminating.
type Listing struct {
	Instances []Instance
	// APIError is why kops could not list the Nodes. It exits 0 all the same.
	APIError string
}

// listTimeout is short, because the servers are not watched while kops lists instances.
const listTimeout = 3 * time.Minute

// Instances lists the cluster's instances. kops reaches the API for this in the
// same way as for a replacement.
func (k *CLI) Instances(ctx context.Context) (Listing, error) {
	var listing Listing
	args := append([]string{"get", "instances", "-o", "json"}, k.rollArgsAmong(connectionFlags)...)
	out, err := k.bounded(ctx, call{args: args, timeout: listTimeout, lines: func(line string) {
		if _, why, found := strings.Cut(line, "Kubernetes API unavailable: "); found {
			listing.APIError = why
		}
	}})
	if err != nil {
		return Listing{}, err
	}
	if err := json.Unmarshal(out, &listing.Instances); err != nil {
		return Listing{}, fmt.Errorf("reading the output of `%s`: %w", k.Command(args...), err)
	}
	return listing, nil
}

// find returns the instance of a node. On AWS a Node is named after its
// instance, which tells even before the cloud controller has set its provider ID.
func (l Listing) find(node string) (Instance, bool) {
	i := slices.IndexFunc(l.Instances, func(in Instance) bool { return in.Node == node || in.Node == "" && in.ID == node })
	if i < 0 {
		return Instance{}, false
	}
	return l.Instances[i], true
}

// CheckAPI judges whether kops reaches the cluster's API, from the result of
// Instances. It has its own way there, so that we reach it proves nothing.
func CheckAPI(listing Listing, err error) issuer.Check {
	id := check.KopsAPI
	const remedy = "Get `kops get instances` to show node names. Up to 1.30 kops needs a kubeconfig context with the cluster's name; later it calls the cluster's own API address, " +
		"unless you add --roll-arg=--api-server=URL (from 1.32.1) or --roll-arg=--use-kubeconfig (from 1.34)."
	switch {
	case err != nil:
		return issuer.Found(id, issuer.Unknown, "could not tell whether kops reaches the API: %v", err).WithRemedy(remedy)
	case listing.APIError != "":
		return issuer.Found(id, issuer.Fail, "kops can't reach the API, so it could not replace a server: %s", listing.APIError).WithRemedy(remedy)
	case !slices.ContainsFunc(listing.Instances, func(in Instance) bool { return in.Node != "" }):
		return issuer.Found(id, issuer.Fail, "kops finds a Node for none of the cluster's %d instances: it talks to another cluster, or to another cloud account", len(listing.Instances)).WithRemedy(remedy)
	}
	return issuer.Found(id, issuer.Pass, "kops reaches the API, and finds the instances' Nodes")
}
