package cluster

import (
	"context"
	"fmt"
	"slices"

	"issuer-migrate/pkg/issuer"
)

// noAudience is accepted by nothing, so a token for it opens nothing.
const noAudience = "https://nobody.issuer-migrate.invalid"

// ServerKeys returns the servers with their Keys. A server that can't be asked has
// none, is not Ready, and its Problem says why. One without Issuers is not asked.
//
// Nothing but a token shows which key a server signs with, so each mints one.
func (c *Cluster) ServerKeys(ctx context.Context, servers []issuer.Server) []issuer.Server {
	return inParallel(servers, func(server issuer.Server) issuer.Server {
		if server.Keys = nil; len(server.Issuers) == 0 {
			return server
		}
		var err error
		if server.Keys, err = c.keysOf(ctx, server); err != nil {
			server.Ready, server.Problem = false, err.Error()
		}
		return server
	})
}

func (c *Cluster) keysOf(ctx context.Context, server issuer.Server) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	link, err := c.fleet.Connect(ctx, server)
	if err != nil {
		return nil, err
	}
	token, err := mintFor(ctx, link.Client, idleNamespace, idleAccount, noAudience, ShortestLife)
	var signer string
	if err == nil {
		_, signer, err = signerOfMinted(token)
	}
	if err != nil {
		return nil, fmt.Errorf("it doesn't say which key it signs with: %w", err)
	}
	set, err := link.Keys(ctx)
	if err != nil {
		return nil, fmt.Errorf("it doesn't say which keys it accepts: %w", err)
	}
	if len(set.Key(signer)) == 0 {
		return nil, fmt.Errorf("it signs with the key %q, which it doesn't accept itself", signer)
	}
	kids := []string{signer}
	for _, key := range set.Keys {
		if !slices.Contains(kids, key.KeyID) {
			kids = append(kids, key.KeyID)
		}
	}
	return kids, nil
}
