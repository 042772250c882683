package rollout

import (
	"context"

	"issuer-migrate/internal/cluster"
	"issuer-migrate/internal/kops"
	"issuer-migrate/pkg/issuer"
)

// issuerMove changes the issuer. Its names are the values of --service-account-issuer, and a token's iss.
type issuerMove struct{}

func (issuerMove) rows() []row {
	return []row{
		{tier: preflight, when: always, require: safeStep},
		{tier: preflight, when: leavesUpdatesToTheUser, require: lifecycleAcknowledged},
		{tier: preflight, when: changes, require: validManifest},
		{tier: preflight, when: changes, require: keysSettled, again: true},
		{tier: preflight, when: reliesOnIAM, require: inClusterAccount},
		{tier: preflight, when: oldStillInUse, require: rolesKeepOld},
		{tier: preflight, when: needsStore, require: storeUsable},
		{tier: preflight, when: oldTakesOver, require: nothingDependsOnNew, ahead: true},

		{tier: evidence, when: publishesEarly, require: documentsProven, action: publish, foresee: foreseeDocuments},
		{tier: evidence, when: endsAtTrust, require: verifiersNoted},
		{tier: evidence, when: signerChanges, require: verifiersNamed, ahead: true},
		{tier: evidence, when: newTakesOver, require: documentsProven, action: publish, foresee: foreseeDocuments, ahead: true},
		{tier: evidence, when: drops, require: documentsProven},
		{tier: evidence, when: oldTakesOver, require: oldStillServed, ahead: true},
		{tier: evidence, when: signerChanges, require: rolesTrustSigner, action: editRoles, foresee: foreseeRoles, ahead: true},
		{tier: evidence, when: newTakesOver, require: stsAccepts},
		{tier: evidence, when: drops, require: stsAccepts},

		{tier: rolling, when: serversLeft, require: keysSettled},
		{tier: rolling, when: oldStillInUse, require: rolesKeepOld},
		{tier: rolling, when: newIsToSign, require: documentsProven},
		{tier: rolling, when: stsUnproven, require: stsAccepts},
	}
}

// A repair doesn't wait for AWS; the switch after it still does.
func needsStore(g *gate) bool { return changes(g) && !g.Back && !g.Repair && g.Stage != issuer.Drop }

func reliesOnIAM(g *gate) bool {
	return hasStore(g) && (needsStore(g) || drops(g)) || signerChanges(g) && hasRoles(g)
}

// A run that goes further has looked ahead at the switch.
func endsAtTrust(g *gate) bool {
	return changes(g) && g.Stage == issuer.Trust && !g.Back && !g.Repair && (!drives(g) || g.goal.Stage == issuer.Trust)
}

// Only a write shows that we may write, and that is better known before the first roll.
func publishesEarly(g *gate) bool {
	return drives(g) && needsStore(g) && g.Stage == issuer.Trust && g.goal.Stage != issuer.Trust
}

// In a move between stores, each `kops update` between the two signers needs an override. Ours have it.
func leavesUpdatesToTheUser(g *gate) bool {
	if drives(g) {
		return !g.goal.Back && g.goal.Stage == issuer.Switch && g.snapshot().Phase() != Restoring
	}
	return g.Stage == issuer.Switch || g.Stage == issuer.Trust && oldTakesOver(g)
}

func serversLeft(g *gate) bool {
	now := g.snapshot()
	return now.Specs.Stored && len(now.queue(now.Specs.Written)) > 0
}

// `kops update` takes over the documents and the provider, so our own roll proves them before its first server.
func newIsToSign(g *gate) bool {
	if drives(g) {
		return !g.Stage.Before(issuer.Switch) && !g.Repair && g.replaced == 0
	}
	return g.record.To != "" && g.snapshot().signs(g.record.To)
}

// STS is tried before a second server signs with NEW. A roll on the way back must not stop for that.
func stsUnproven(g *gate) bool {
	if drives(g) {
		return g.Stage == issuer.Switch && !g.goal.Back && !g.stsTried
	}
	now := g.snapshot()
	return g.record.StageOf(now.Specs.Written) == issuer.Switch && now.accepted().Accepts(g.record.From)
}

func (issuerMove) servers(ctx context.Context, o *observer) ([]issuer.Server, error) {
	return o.API.Servers(ctx)
}

func (issuerMove) name(s *Snapshot) {
	s.Servers = s.Live
	s.Specs.setNames(s.Specs.Spec.Issuers(), s.Specs.Applied.Issuers())
}

func (issuerMove) bootDigest(ctx context.Context, o *observer) (string, error) {
	return o.Boot.BootDigest(ctx, o.stored.spec)
}

func (issuerMove) stateVersion(ctx context.Context, o *observer, configBase issuer.Store, _ []issuer.Group) (string, error) {
	return o.Boot.StateVersion(ctx, configBase)
}

func (issuerMove) sortPending(p kops.Pending) kops.Pending { return p }

func (issuerMove) transition(s Snapshot, stage issuer.Stage) Transition {
	fields := fieldsFor(s.Record.Migration, stage, s.Manifest)
	after := s.Manifest
	after.Fields = fields
	// An issuer that is left to kOps depends on a bucket's region, which no manifest has.
	after.Fields.Issuer = s.Record.Issuers(stage, s.Manifest).Signer()
	t := s.transitionInto(after)
	t.Stage, t.Before, t.Fields = stage, s.Manifest, fields
	return t
}

func (issuerMove) written(g *gate) bool { return g.Fields.Equal(g.stored.spec.Cluster.Fields) }

func (issuerMove) write(ctx context.Context, s *session, g *gate) error {
	s.say("setting the issuers to %s", shortNames(s.record.Migration, g.Issuers...))
	return writeSpec(ctx, s, g)
}

// Legacy Secret tokens have an issuer of their own, and so are none of these.
func (issuerMove) tokensOf(s Snapshot, search cluster.Search, name string) cluster.Search {
	search.Outgoing, search.Accepted = name, s.accepted()
	return search
}
