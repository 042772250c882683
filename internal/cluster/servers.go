package cluster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/go-jose/go-jose/v4"

	"issuer-migrate/internal/check"
	"issuer-migrate/internal/english"
	"issuer-migrate/internal/kube"
	"issuer-migrate/internal/kube/apiserver"
	"issuer-migrate/pkg/issuer"
)

// Servers returns the API servers, sorted by node. It asks each by itself, at
// its node's address or else through a port-forward, and reports only issuers on
// which the mirror pod's flags and the running process agree. A server that
// can't be asked is returned without issuers, as is one that has lost its Node
// and mirror pod but shows signs of life.
//
// It starts no pod and mints no token, and keeps its connections for the next call.
func (c *Cluster) Servers(ctx context.Context) ([]issuer.Server, error) {
	return c.fleet.Survey(ctx)
}

// linked is a server and the connection to it.
type linked struct {
	issuer.Server
	link *apiserver.Link
	err  error
}

// gone reports whether a server is on its way out and no longer answers.
func gone(s issuer.Server) bool {
	return s.Leaving && len(s.Issuers) == 0
}

// connect connects to the servers, but for those that are gone.
func (c *Cluster) connect(ctx context.Context, servers []issuer.Server) []linked {
	servers = slices.DeleteFunc(slices.Clone(servers), gone)
	return inParallel(servers, func(server issuer.Server) linked {
		link, err := c.fleet.Connect(ctx, server)
		return linked{server, link, err}
	})
}

// reach returns the servers that answer, and an unknown check for each of the others.
func (c *Cluster) reach(ctx context.Context, id string, servers []issuer.Server) (reached []linked, findings issuer.Checks) {
	for _, server := range c.connect(ctx, servers) {
		if server.err != nil {
			findings = append(findings, unasked(id, server.Node, server.err))
		} else {
			reached = append(reached, server)
		}
	}
	if len(reached) == 0 && len(findings) == 0 {
		findings = append(findings, kube.Unknown(id, "ask any API server", errors.New("none is running")))
	}
	return reached, findings
}

func unasked(id, node string, err error) issuer.Check {
	check := kube.Unknown(id, "ask the API server on "+node, err)
	check.Subject = node
	return check
}

// Keys returns every public key that any of the servers verifies tokens with,
// sorted by ID. The check keys.agree fails if some server lacks one of them.
func (c *Cluster) Keys(ctx context.Context, servers []issuer.Server) (jose.JSONWebKeySet, issuer.Checks) {
	id := check.KeysAgree
	reached, findings := c.reach(ctx, id, servers)
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	union := map[string]jose.JSONWebKey{}
	sets := map[string]jose.JSONWebKeySet{}
	for _, server := range reached {
		set, err := server.link.Keys(ctx)
		if err == nil && len(set.Keys) == 0 {
			err = errors.New("it lists no key")
		}
		if err != nil {
			findings = append(findings, unasked(id, server.Node, err))
			continue
		}
		sets[server.Node] = set
		for _, key := range set.Keys {
			union[key.KeyID] = key // the ID is a hash of the key
		}
	}
	ids := slices.Sorted(maps.Keys(union))
	for _, node := range slices.Sorted(maps.Keys(sets)) {
		set := sets[node]
		if missing := slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return len(set.Key(id)) > 0 }); len(missing) > 0 {
			findings = append(findings, issuer.Check{
				ID: id, Result: issuer.Fail, Subject: node,
				Message: fmt.Sprintf("the API server on %s lacks signing keys that others trust: %s", node, strings.Join(missing, ", ")),
				Remedy:  "Finish the rotation of the service-account keypair, with its rolling update, before you go on.",
			})
		}
	}
	var keys jose.JSONWebKeySet
	for _, id := range ids {
		keys.Keys = append(keys.Keys, union[id])
	}
	return keys, issuer.OrPass(id, findings, fmt.Sprintf("every API server trusts the same %s", english.Plural(len(ids), "signing key")))
}

// Counters reads each server's authentication metrics. Nothing that this
// package sends adds to their Errors or Stale: it tests tokens by TokenReview,
// which isn't counted. With an error it also returns the readings that it got.
func (c *Cluster) Counters(ctx context.Context, servers []issuer.Server) ([]issuer.Counters, error) {
	type reading struct {
		issuer.Counters
		err error
	}
	readings := inParallel(c.connect(ctx, servers), func(server linked) (r reading) {
		if r.err = server.err; r.err == nil {
			ctx, cancel := context.WithTimeout(ctx, 2*requestTimeout)
			defer cancel()
			if r.Counters, r.err = server.link.Counters(ctx); kube.Interrupted(r.err) {
				r.Counters, r.err = server.link.Counters(ctx)
			}
		}
		r.Server, r.Node = server.ID, server.Node
		return r
	})
	var counters []issuer.Counters
	var errs []error
	for _, r := range readings {
		if r.err != nil {
			errs = append(errs, fmt.Errorf("reading the counters of the API server on %s: %w", r.Node, r.err))
		} else {
			counters = append(counters, r.Counters)
		}
	}
	return counters, errors.Join(errs...)
}
