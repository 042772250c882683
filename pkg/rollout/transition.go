package rollout

import (
	"slices"

	"issuer-migrate/pkg/issuer"
)

// Transition is a change of the cluster's issuers or keys, described by what it does.
// The gate goes by this description, whoever wrote the manifest.
type Transition struct {
	Stage issuer.Stage
	// Before and After are the manifests. Fields are the values to write.
	Before, After issuer.Cluster
	Fields        issuer.Fields
	Issuers       issuer.Issuers

	// Changes is false if every server that runs, or could boot, has these issuers already.
	Changes bool
	// Back is true if it takes the cluster to an earlier stage.
	Back bool
	// Signer is the issuer that takes over the signing, if one does.
	Signer string
	// Removes is OLD or NEW, if servers stop accepting it. RemovesOthers are the user's own issuers that go too.
	Removes       string
	RemovesOthers issuer.Issuers
	// Repair is true if tokens are being rejected, or may be, until it is done.
	// What is failing must then not hold up its own cure.
	Repair bool
}

// transitionTo returns the change that takes the cluster to a stage.
func (s Snapshot) transitionTo(stage issuer.Stage) Transition {
	return moveOf(s.Record.Migration).transition(s, stage)
}

// transitionInto describes applying a manifest.
func (s Snapshot) transitionInto(after issuer.Cluster) Transition {
	return s.transitionOf(after, after.Issuers())
}

// transitionOf describes giving the servers a manifest, and with it a list of the move's names.
func (s Snapshot) transitionOf(after issuer.Cluster, list issuer.Issuers) Transition {
	t := Transition{Stage: s.Record.StageOf(list), Before: after, After: after, Fields: after.Fields, Issuers: list}
	t.Before.Fields, t.Before.StoreRegion = s.Specs.Spec.Fields, s.Specs.Spec.StoreRegion
	t.Changes = s.anywhere(func(l issuer.Issuers) bool { return !l.Equivalent(list) })
	low, high := s.span()
	t.Back = t.Stage.Before(high) && !low.Before(t.Stage) || t.Stage == issuer.Initial
	if s.anywhere(func(l issuer.Issuers) bool { return l.Signer() != list.Signer() }) {
		t.Signer = list.Signer()
	}
	for _, name := range s.accepted() {
		switch {
		case list.Accepts(name):
		case name == s.Record.From || name == s.Record.To:
			t.Removes = name
		default:
			t.RemovesOthers = append(t.RemovesOthers, name)
		}
	}
	_, furthestServer := s.serverSpan()
	lost := furthestServer == issuer.Drop && s.Record.From != s.Record.To
	t.Repair = t.Stage != issuer.Drop && (lost || s.rejecting() || s.repairing())
	return t
}

// fieldsFor is Migration.Fields, but leaves the discovery block as the user has
// it while NEW goes on signing.
func fieldsFor(m issuer.Migration, stage issuer.Stage, c issuer.Cluster) issuer.Fields {
	fields := m.Fields(stage, c)
	if !stage.Before(issuer.Switch) && c.Fields.Issuer == m.To {
		fields.Discovery = c.Fields.Discovery
	}
	return fields
}

// withEdits takes into a recorded migration what the user has edited in the manifest since.
// The record is the source only for what the manifest no longer has.
func withEdits(m issuer.Migration, c issuer.Cluster) issuer.Migration {
	block, stage := c.Fields.Discovery, m.StageOf(c.Issuers())
	if stage == issuer.Mixed || m.From == m.To {
		return m
	}
	if block != nil && m.Store != nil {
		added := slices.DeleteFunc(slices.Clone(block.AdditionalAudiences), func(a string) bool { return slices.Contains(m.Audiences, a) })
		if old := m.Original.Discovery; old != nil && len(added) > 0 {
			kept := *old
			kept.AdditionalAudiences = slices.Concat(old.AdditionalAudiences, added)
			m.Original.Discovery = &kept
		}
		m.Audiences = slices.Clone(block.AdditionalAudiences)
		if !slices.Contains(m.Audiences, issuer.STSAudience) {
			m.Audiences = append(m.Audiences, issuer.STSAudience)
		}
	}
	if stage.Before(issuer.Switch) && !isStoreOf(block, m) {
		m.Original.Discovery = block
	}
	return m
}

// isStoreOf reports whether a discovery block names NEW's store.
func isStoreOf(block *issuer.Discovery, m issuer.Migration) bool {
	if block == nil || m.Store == nil {
		return false
	}
	store, err := issuer.ParseStore(block.Store)
	return err == nil && store.String() == m.Store.String()
}
