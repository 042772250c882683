package rollout

import (
	"context"
	"slices"

	"issuer-migrate/internal/cluster"
	"issuer-migrate/internal/kops"
	"issuer-migrate/pkg/issuer"
)

// keyMove changes the signing key. Its names are issuer.OldKey, which may be several keys, and issuer.NewKey.
type keyMove struct{}

func (keyMove) rows() []row {
	return []row{
		{tier: preflight, when: always, require: keyStepSafe},
		{tier: preflight, when: changes, require: rotatable},
		{tier: preflight, when: changesWithKops, require: keysetAsRecorded},
		{tier: preflight, when: changesWithKops, require: issuersSettled},
		{tier: preflight, when: editsKeyset, require: restoresWithConsent},
		{tier: preflight, when: keyIsToBePublished, require: signerPublished},
		{tier: preflight, when: leavesSpecToItsOwner, require: auditInSpec},

		{tier: evidence, when: leakedKeySigns, require: keepLeakProof, foresee: unforeseeable},
		{tier: evidence, when: signerChanges, require: verifiersNamed, ahead: true},
		{tier: evidence, when: signerChanges, require: servedLongEnough, action: awaitLeadTime, foresee: foreseeLeadTime, ahead: true},
		{tier: evidence, when: newTakesOver, require: stsAccepts},
		{tier: evidence, when: drops, require: stsAccepts},

		{tier: rolling, when: always, require: noteServed},
		{tier: rolling, when: terraformHasServersLeft, require: terraformApplied},
		{tier: rolling, when: stsUnproven, require: stsAccepts},

		{tier: ended, when: always, require: keyGone},
		{tier: ended, when: leakedKeyDropped, require: stsRefusesLeakedKey},
	}
}

func editsKeyset(g *gate) bool { return g.Changes && drives(g) }

// What is wrong with the issuer's URL is better known before the first roll.
func keyIsToBePublished(g *gate) bool {
	return changes(g) && g.Stage == issuer.Trust && !g.Back && !g.Repair
}

func leavesSpecToItsOwner(g *gate) bool {
	return editsKeyset(g) && !g.Back && !g.Repair && (g.owner() == OwnerGit || g.owner() == OwnerTerraform)
}

func terraformHasServersLeft(g *gate) bool {
	return drives(g) && g.owner() == OwnerTerraform && serversLeft(g)
}

func (keyMove) servers(ctx context.Context, o *observer) ([]issuer.Server, error) {
	servers, err := o.API.Servers(ctx)
	if err != nil {
		return nil, err
	}
	return o.API.ServerKeys(ctx, servers), nil
}

func (keyMove) name(s *Snapshot) {
	r := s.Record.Rotation
	s.Servers = slices.Clone(s.Live)
	var fullest issuer.Issuers
	for i := range s.Servers {
		if s.Servers[i].Issuers = r.Names(s.Servers[i].Keys); len(s.Servers[i].Issuers) > len(fullest) {
			fullest = s.Servers[i].Issuers
		}
	}
	if len(s.Specs.Keys.Next) == 0 {
		s.Specs.setNames(fullest)
		return
	}
	var applied []issuer.Issuers
	for _, group := range s.Specs.Keys.Applied {
		applied = append(applied, r.Names(kidsOf(group)))
	}
	s.Specs.setNames(r.Names(kidsOf(s.Specs.Keys.Next[0])), applied...)
}

// kidsOf lists a new server's keys as Server.Keys does.
func kidsOf(b kops.BootKeys) []string { return append([]string{b.Signer}, b.Accepts...) }

func (keyMove) transition(s Snapshot, stage issuer.Stage) Transition {
	after := s.Manifest
	after.Fields = s.Record.RotationFields(stage, s.Record.StageOf(s.Specs.Booting), s.Manifest)
	return s.transitionOf(after, s.Record.Issuers(stage, s.Manifest))
}

func (keyMove) written(g *gate) bool {
	return !specIsDue(g) && !keyIsDue(g) && len(g.record.Rotation.Changes(g.stored.keys.Keyset, g.Stage)) == 0
}

func (keyMove) write(ctx context.Context, s *session, g *gate) error { return writeKeyset(ctx, s, g) }

func (keyMove) bootDigest(ctx context.Context, o *observer) (string, error) {
	return o.Boot.BootDigestBesidesKeys(ctx, o.stored.spec)
}

func (keyMove) stateVersion(ctx context.Context, o *observer, configBase issuer.Store, groups []issuer.Group) (string, error) {
	return o.Boot.KeysVersion(ctx, configBase, groups)
}

func (keyMove) sortPending(p kops.Pending) kops.Pending { return p.ForRotation() }

// The tokens are those of any issuer, and legacy Secret tokens too.
func (keyMove) tokensOf(s Snapshot, search cluster.Search, name string) cluster.Search {
	search.Outgoing, search.Keys = name, &cluster.KeySearch{Outgoing: s.Record.Rotation.KIDs(name)}
	if len(s.known()) == len(s.Servers) {
		search.Keys.Accepted = s.acceptedKeys()
	}
	return search
}

// acceptedKeys returns the kid of every key that some server accepts.
func (s Snapshot) acceptedKeys() (kids []string) {
	for _, server := range s.Live {
		kids = append(kids, server.Keys...)
	}
	slices.Sort(kids)
	return slices.Compact(kids)
}

// signsWith reports whether some server signs with the key.
func (s Snapshot) signsWith(key issuer.Key) bool {
	return slices.ContainsFunc(s.Live, func(server issuer.Server) bool { return len(server.Keys) > 0 && server.Keys[0] == key.KID })
}
