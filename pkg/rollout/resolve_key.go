package rollout

import (
	"context"
	"errors"
	"slices"
	"time"

	"issuer-migrate/internal/check"
	"issuer-migrate/internal/state"
	"issuer-migrate/pkg/issuer"
)

// recentKey is the age up to which a primary key beside older trusted ones is taken for a rotation
// that lacks only its drop. Past it, they are all left over from long ago, and all go.
const recentKey = 30 * 24 * time.Hour

// resolveRecordedRotation carries on with the rotation on record, unless it is over and the command asks for another move.
func resolveRecordedRotation(ctx context.Context, s *session, stored *state.Record) (issuer.Checks, error) {
	s.record = stored
	if err := seeKeys(ctx, s); err != nil {
		return nil, err
	}
	if s.stored != nil {
		stored.Rotation.Learn(s.stored.keys.Keyset)
	}
	s.journal().endStaleAttempt()
	now, r := s.snapshot(), stored.Rotation
	low, _ := now.serverSpan()
	first, last := now.span()
	// Old keys that are still trusted everywhere are how the cluster was found, so nothing is under way.
	asFound := r.Leftover && first == issuer.Switch && last == issuer.Switch && now.Phase() == Resting
	elsewhere := low == issuer.Mixed && !slices.ContainsFunc(now.known(), func(server issuer.Server) bool { return stored.StageOf(server.Issuers) != issuer.Mixed })
	over := now.unsettled() == "" && (elsewhere || (now.idle() || asFound) && now.headedBackTo() == "")
	switch {
	case s.kind == issuersOnly || s.kind != keysOnly && s.config.Target.Given():
		if s.forgetMove(); over {
			return resolveMigration(ctx, s, stored)
		}
		return issuer.Checks{issuer.Found(check.RecordTarget, issuer.Fail, "the signing key is being rotated, and the issuer can't be moved at the same time").
			WithRemedy("Finish that with `issuer-migrate rotate-key`, or end it with `issuer-migrate rollback --to-stage initial`. Commands work on the rotation without --discovery-store, --to and --from.")}, nil
	case s.kind == observedMove && over:
		return nil, adoptRotation(ctx, s, stored)
	case s.kind != keysOnly:
	case over && r.Incoming == nil && !elsewhere:
		// No key has been made yet, so the keyset and the flags are read anew. The waivers stay.
		m, err := workOutRotation(s.observer)
		m.AuditDeclined = stored.AuditDeclined && !r.Compromised
		if err == nil {
			stored.Migration = withAudit(m, s.config)
		}
		return nil, err
	case over && !now.finished(), r.Leftover && now.Phase() == Resting,
		s.config.Compromised && !r.Compromised: // a key that was made before the leak was known may have leaked with the others
		return nil, startRotation(s, stored)
	default:
		stored.Migration = withAudit(stored.Migration, s.config)
	}
	return nil, nil
}

// resolveNewRotation starts a rotation, or adopts one, unless the issuer is being moved.
func resolveNewRotation(ctx context.Context, s *session, stored *state.Record) (issuer.Checks, error) {
	now := s.snapshot()
	if stored != nil {
		now.Record = *stored
	}
	if low, high := now.span(); stored != nil && !now.idle() && (low != issuer.Mixed || high != issuer.Mixed) {
		s.record = stored
		return issuer.Checks{issuer.Found(check.RecordTarget, issuer.Fail, "the issuer is being moved from %s to %s, and the key can't be rotated at the same time", stored.From, stored.To).
			WithRemedy("Finish that with `issuer-migrate apply`, or end it with `issuer-migrate rollback --to-stage initial`.")}, nil
	}
	if err := seeKeys(ctx, s); err != nil {
		return nil, err
	}
	return nil, startRotation(s, stored)
}

func startRotation(s *session, earlier *state.Record) error {
	m, err := workOutRotation(s.observer)
	if err == nil {
		s.startRecord(withAudit(m, s.config), earlier)
	}
	return err
}

// adoptRotation takes up a rotation that was begun by hand, if there is one and nothing else is under way.
func adoptRotation(ctx context.Context, s *session, earlier *state.Record) error {
	now := s.snapshot()
	awaitsMigration := s.record.Rotation == nil && s.record.From != s.record.To && s.record.To != "" && !now.finished()
	if s.stored == nil || s.config.Target.Given() || !now.idle() || awaitsMigration {
		return nil
	}
	if err := seeKeys(ctx, s); err != nil {
		return err
	}
	if r := rotationIn(s.snapshot(), time.Time{}); r != nil && r.Incoming != nil {
		r.Leftover = rotationIn(s.snapshot(), s.Clock.Now().Add(-recentKey)).Incoming == nil
		s.startRecord(r.Migration(), earlier)
	}
	return nil
}

// A compromised key is not waited for, so no log is needed.
func withAudit(m issuer.Migration, c Config) issuer.Migration {
	c.Target.NoAudit = c.Target.NoAudit || m.Leaked()
	return m.WithAudit(c.Target)
}

func workOutRotation(o *observer) (issuer.Migration, error) {
	now := o.snapshot()
	r := rotationIn(now, o.Clock.Now().Add(-recentKey))
	if r == nil {
		return issuer.Migration{}, errors.New("kOps' keyset has no primary signing key: see `kops get keypairs service-account --distrusted`")
	}
	if o.config.Compromised {
		if r.Incoming != nil {
			r.Outgoing, r.Incoming = append(r.Outgoing, *r.Incoming), nil
		}
		r.Compromised = true
	}
	return r.Migration(), nil
}

// rotationIn reads a rotation from the keyset and the servers. The incoming key is the newest, if that has yet
// to sign on some server, or signs beside older keys and was made after recent. All others are outgoing.
func rotationIn(s Snapshot, recent time.Time) *issuer.Rotation {
	keys, accepted := s.Specs.Keys, s.acceptedKeys()
	var inUse []issuer.Key
	for _, key := range slices.Backward(keys.Keyset) {
		if !key.Distrusted || key.KID != "" && slices.Contains(accepted, key.KID) {
			inUse = append(inUse, key)
		}
	}
	if !slices.ContainsFunc(inUse, func(key issuer.Key) bool { return key.Primary }) || len(keys.Next) == 0 {
		return nil
	}
	// A key that the servers would lose, and that no keypair is known to have, was distrusted too.
	for _, kid := range accepted {
		known := slices.ContainsFunc(inUse, func(key issuer.Key) bool { return key.KID == kid })
		if !known && !slices.Contains(keys.Next[0].Accepts, kid) && len(keys.Next[0].Unread) == 0 {
			inUse = append(inUse, issuer.Key{KID: kid, Distrusted: true})
		}
	}
	r := &issuer.Rotation{Served: map[string]time.Time{issuer.OldKey: {}}}
	if newest, rest := inUse[0], inUse[1:]; len(rest) > 0 && !newest.Distrusted {
		halfDone := slices.ContainsFunc(rest, func(key issuer.Key) bool { return key.Primary || key.Distrusted || s.signsWith(key) })
		if halfDone || !newest.Created.Before(recent) {
			r.Incoming, inUse = &issuer.Key{ID: newest.ID, KID: newest.KID, Created: newest.Created}, rest
		}
	}
	for _, key := range inUse {
		old := issuer.Key{ID: key.ID, KID: key.KID, Created: key.Created}
		if key.Primary || s.signsWith(key) {
			r.Outgoing = slices.Insert(r.Outgoing, 0, old)
		} else {
			r.Outgoing = append(r.Outgoing, old)
		}
	}
	return r
}

// seeKeys adds the servers' and kOps' keys to a look that lacks them.
func seeKeys(ctx context.Context, s *session) error {
	if s.keysSeen {
		return nil
	}
	if s.servers, s.keysSeen = s.API.ServerKeys(ctx, s.servers), true; s.stored == nil {
		return nil
	}
	return s.stored.readKeys(ctx)
}
