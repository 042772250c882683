package rollout

import (
	"context"

	"issuer-migrate/internal/cluster"
	"issuer-migrate/pkg/issuer"
)

// move is what differs between kinds of move. The stages, the safety rule, Decide, the shared
// rows and the roller know only opaque names, of which a server signs with one and accepts several.
type move interface {
	// servers returns the API servers, each with the names that it signs with and accepts.
	servers(ctx context.Context, o *observer) ([]issuer.Server, error)
	// bootable returns the names that a new instance could boot with.
	bootable(d *kopsDriver) []issuer.Acceptor
	// transition describes the change that takes the cluster to a stage.
	transition(s Snapshot, stage issuer.Stage) Transition
	// written reports whether kOps' state has the transition, and write puts it there. Neither applies it.
	written(g *gate) bool
	write(ctx context.Context, s *session, g *gate) error
	// tokensOf narrows a search to the tokens that die when no server accepts the name.
	tokensOf(search cluster.Search, name string) cluster.Search
	// rows are the move's own requirements.
	rows() []row
}
