package rollout

import (
	"context"

	"issuer-migrate/internal/cluster"
	"issuer-migrate/internal/kops"
	"issuer-migrate/pkg/issuer"
)

// move is what differs between kinds of move. The stages, the safety rule, Decide, the shared
// rows and the roller know only opaque names, of which a server signs with one and accepts several.
type move interface {
	// servers returns the API servers, with all that their names are told by.
	servers(ctx context.Context, o *observer) ([]issuer.Server, error)
	// name fills in the names of a snapshot's servers and specs.
	name(s *Snapshot)
	// transition describes the change that takes the cluster to a stage.
	transition(s Snapshot, stage issuer.Stage) Transition
	// written reports whether kOps' state has the transition, and write puts it there. Neither applies it.
	written(g *gate) bool
	write(ctx context.Context, s *session, g *gate) error
	// sortPending says which of kops' pending changes are the move's own.
	sortPending(kops.Pending) kops.Pending
	// bootDigest stands for all that a new server gets, but for the move's own changes.
	bootDigest(ctx context.Context, o *observer) (string, error)
	// stateVersion changes whenever anything that decides a new server's names is written.
	stateVersion(ctx context.Context, o *observer, configBase issuer.Store, groups []issuer.Group) (string, error)
	// tokensOf narrows a search to the tokens that die when no server accepts the name.
	tokensOf(s Snapshot, search cluster.Search, name string) cluster.Search
	// rows are the move's own requirements.
	rows() []row
}

// moveOf returns the kind of move that a migration is.
func moveOf(m issuer.Migration) move {
	if m.Rotation != nil {
		return keyMove{}
	}
	return issuerMove{}
}

func (o *observer) move() move { return moveOf(o.record.Migration) }
