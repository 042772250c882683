package issuer

import (
	"slices"
)

// Migration is a move from one issuer to another or, with a Rotation, from one signing key to another.
type Migration struct {
	// From is OLD. It equals To where there is nothing to move.
	From string `json:"from"`
	// To is NEW.
	To string `json:"to"`
	// Store holds NEW's documents. It is nil for a plain rename.
	Store *Store `json:"store,omitempty"`
	// Audiences are the provider's additionalAudiences from the switch on.
	Audiences []string `json:"audiences,omitempty"`
	// Original are the values of the stage Initial.
	Original Fields `json:"original"`
	// OwnIRSA is true if OLD gives AWS access through documents and a provider that kOps doesn't manage.
	OwnIRSA bool `json:"ownIRSA,omitempty"`
	// Audit gives a cluster that writes no audit log one in the stages Trust and Switch.
	Audit bool `json:"audit,omitempty"`
	// AuditDeclined is true once the user has turned that log off. A record of an earlier release may have neither.
	AuditDeclined bool `json:"auditDeclined,omitempty"`
	// Rotation is nil unless the key changes. From and To are then OldKey and NewKey.
	Rotation *Rotation `json:"rotation,omitempty"`
}

// Noun is the word for what the move changes.
func (m Migration) Noun() string {
	if m.Rotation != nil {
		return "key"
	}
	return "issuer"
}

// Command is the one that takes the move forward.
func (m Migration) Command() string {
	if m.Rotation != nil {
		return "rotate-key"
	}
	return "apply"
}

// Leaked reports whether the move is away from a compromised key.
func (m Migration) Leaked() bool { return m.Rotation != nil && m.Rotation.Compromised }

// StageOf returns the stage that a list of issuers belongs to, or Mixed if a
// third issuer signs.
func (m Migration) StageOf(l Issuers) Stage {
	switch signer := l.Signer(); {
	case signer == "":
		return Mixed
	case signer == m.To && (m.From == m.To || !l.Accepts(m.From)):
		return Drop
	case signer == m.To:
		return Switch
	case signer == m.From && l.Accepts(m.To):
		return Trust
	case signer == m.From:
		return Initial
	}
	return Mixed
}

// Issuers returns the flags of a stage. The manifest's other additional issuers
// stay, in their order, after OLD and NEW.
func (m Migration) Issuers(stage Stage, c Cluster) Issuers {
	ours := map[Stage]Issuers{
		Initial: {m.From},
		Trust:   {m.From, m.To},
		Switch:  {m.To, m.From},
		Drop:    {m.To},
	}
	if m.Rotation != nil {
		return ours[stage]
	}
	return union(ours[stage], Issuers(c.Fields.Additional).without(m.From, m.To))
}

// Fields returns the values that the manifest has in a stage.
func (m Migration) Fields(stage Stage, c Cluster) Fields {
	list := m.Issuers(stage, c)
	f := Fields{Issuer: list.Signer(), Additional: list[1:], Discovery: m.Original.Discovery}
	if len(f.Additional) == 0 {
		f.Additional = nil
	}
	if f.Audit = m.auditsAt(stage, c); f.Audit {
		f.AuditValues = c.AuditValues
	}
	switch stage {
	case Initial:
		if m.Original.Issuer == "" && m.derives(c, f.Discovery) {
			f.Issuer = ""
		}
	case Switch, Drop:
		f.Discovery = m.discovery(c)
	}
	return f
}

// ServesOld reports whether OLD's documents are published, by kOps or by the
// user, as in a cluster that already uses IRSA. IAM roles may then trust OLD.
func (m Migration) ServesOld() bool {
	return m.From != m.To && (m.Original.Discovery != nil || m.OwnIRSA)
}

// kopsOwnsProvider reports whether kOps is to manage NEW's IAM provider. Where
// IRSA is in use already, it does so only if it manages OLD's.
func (m Migration) kopsOwnsProvider() bool {
	return !m.ServesOld() || m.Original.Discovery.hasProvider()
}

// derives reports whether kOps arrives at OLD with nothing pinned.
func (m Migration) derives(c Cluster, d *Discovery) bool {
	c.Fields = Fields{Discovery: d}
	if at, ok := storeAt(m.From); ok {
		c.StoreRegion = at.Region
	}
	return c.Issuers().Signer() == m.From
}

// discovery returns NEW's block. One that is already in place is left as it is.
func (m Migration) discovery(c Cluster) *Discovery {
	if m.Store == nil {
		return nil
	}
	if store, ok := c.Fields.Discovery.store(); ok && store.same(*m.Store) && c.Issuers().Signer() == m.To && m.applied(c) {
		return c.Fields.Discovery
	}
	if !m.kopsOwnsProvider() {
		block := Discovery{}
		if old := m.Original.Discovery; old != nil {
			block = *old
		}
		block.Store = m.Store.String()
		return &block
	}
	return &Discovery{Store: m.Store.String(), EnableProvider: true, AdditionalAudiences: m.Audiences}
}

// applied tells a manifest that went through the stages from one in which a
// store was merely added, swapping the issuer.
func (m Migration) applied(c Cluster) bool {
	return c.Fields.Issuer != "" || slices.Contains(c.Fields.Additional, m.From)
}

// newMigration works out what isn't given from the manifest as it stands, at whichever stage.
func newMigration(c Cluster, from, to string, store *Store) Migration {
	m := Migration{From: from, To: to, Store: store}
	if store != nil {
		if d := c.Fields.Discovery; d != nil {
			m.Audiences = d.AdditionalAudiences
		}
		m.Audiences = union(m.Audiences, Issuers{STSAudience})
	}
	m.Original = Fields{
		Additional: Issuers(c.Fields.Additional).without(from, to),
		Discovery:  m.oldDiscovery(c),
	}
	m.OwnIRSA = from != to && m.Original.Discovery == nil && c.mayServeIRSA(from) &&
		(len(c.IRSAFeatures()) > 0 || anyS3URL.MatchString(from))
	// Past the first stage the pin may be the user's or ours. It is taken to be
	// ours where kOps derives the same issuer without it.
	if c.Fields.Issuer == from && m.StageOf(c.Issuers()) == Initial || !m.derives(c, m.Original.Discovery) {
		m.Original.Issuer = from
	}
	return m
}

// oldDiscovery returns the block that serves OLD, if there is or was one.
func (m Migration) oldDiscovery(c Cluster) *Discovery {
	block := c.Fields.Discovery
	store, inS3 := block.store()
	switch {
	case inS3 && store.serves(m.From):
		return block
	case block != nil && block.Store != "" && c.Issuers().Signer() == m.From:
		// OLD is pinned beside a store with another URL. That is a CDN in front of
		// the store, unless the store is NEW's and came too early.
		early := store.serves(m.To) || m.Store != nil && store.same(*m.Store)
		if inS3 && early && (c.isDefault(m.From) || slices.Contains(c.Fields.Additional, m.To)) {
			return nil
		}
		return block
	}
	// The block is NEW's already. OLD's own can be told from its URL.
	if at, ok := storeAt(m.From); ok && block != nil && c.Issuers().Signer() == m.To {
		return &Discovery{Store: at.String(), EnableProvider: block.EnableProvider, AdditionalAudiences: block.AdditionalAudiences}
	}
	return nil
}
