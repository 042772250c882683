package rollout

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"issuer-migrate/internal/check"
	"issuer-migrate/internal/manifest"
	"issuer-migrate/pkg/issuer"
)

// RotateKey is Apply for the signing key. It starts a rotation, or carries on with the one that is under way, whoever began it.
func (e *Engine) RotateKey(ctx context.Context, until issuer.Stage, which Refresh) (Report, error) {
	return e.run(ctx, func(s *session) error {
		ctx, err := openToDrive(ctx, s, keysOnly, Snapshot.finished)
		if err != nil {
			return err
		}
		if s.record.Rotation == nil {
			return stop(s.opening...) // the issuer is being moved
		}
		if s.record.Rotation.Leftover {
			s.note(until, issuer.Checks{issuer.Found(check.KeysRotation, issuer.Warn, "no key is made now: this finishes the step that is under way, to a key that has signed for a long time").
				WithRemedy("Run it again afterwards for a new key.")})
		}
		s.forecast.Manifest = s.stored.spec.Manifest
		if s.snapshot().finished() {
			s.opening = append(s.opening, checkFinished(s.record.Rotation, s.Clock.Now()))
		}
		s.journal().headBackTo("")
		err = reach(ctx, s, Goal{Stage: until, Drives: true}, which)
		offerAuditPatch(s)
		return err
	})
}

// checkFinished keeps a rerun from making a second key, and a later run from passing for a new rotation.
func checkFinished(r *issuer.Rotation, now time.Time) issuer.Check {
	ended, rerunWithin := cmp.Or(r.Ended, r.Incoming.Created), 7*24*time.Hour
	if r.Compromised {
		rerunWithin = time.Hour // it may be a second leak
	}
	found := issuer.Found(check.KeysRotation, issuer.Warn, "no key was made now: the rotation to the key %s ended at %s, and is still on record", r.Incoming.ID, ended.UTC().Format(time.RFC3339)).
		WithRemedy("To rotate again, first run `issuer-migrate cleanup --yes`.")
	if now.Sub(ended) > rerunWithin {
		found.ID, found.Result = check.RecordTarget, issuer.Fail
	}
	return found
}

// noEarlierSigner keeps a rollback from promoting a key that has not signed for a long time, if it ever did.
func noEarlierSigner(r *issuer.Rotation) issuer.Check {
	return issuer.Found(check.RecordTarget, issuer.Fail, "the key %s signed long before this record began, which is only about removing older keys, so there is no signer to go back to", r.Incoming.ID).
		WithRemedy("`issuer-migrate rollback --to-stage switch` trusts the older keys again, if they were dropped. `issuer-migrate rotate-key` makes a new key.")
}

// offerAuditPatch adds to the report the edit that the spec's owner is to make: the audit log before the switch, and its removal after the drop.
func offerAuditPatch(s *session) {
	now := s.snapshot()
	if s.owner() != OwnerGit && s.owner() != OwnerTerraform {
		return
	}
	stage, title := issuer.Switch, "Add the temporary audit log to the spec"
	if now.finished() && now.Manifest.Fields.Audit {
		stage, title = issuer.Drop, "Take the temporary audit log out of the spec; it goes with the next roll"
		s.note(stage, issuer.Checks{issuer.Found(check.SpecDue, issuer.Warn, "the spec still has the temporary audit log").WithRemedy("Apply the patch below.")})
	} else if !slices.ContainsFunc(s.report.Checks, func(c issuer.Check) bool { return c.ID == check.SpecDue && c.Subject == auditSubject }) {
		return
	}
	s.snippet(title, "diff", func() (string, error) {
		after, err := s.stored.spec.Manifest.With(s.record.RotationFields(stage, issuer.Mixed, now.Manifest))
		if err != nil {
			return "", err
		}
		return manifest.Diff(s.stored.spec.Manifest, after), nil
	})
}

// keyChangeTo says what a stage does to the keyset.
func keyChangeTo(s Snapshot, stage issuer.Stage, back bool) string {
	old, incoming := s.Record.Spelled()
	if s.Record.Rotation.Incoming == nil {
		incoming = issuer.NewKey
	}
	switch {
	case stage == issuer.Initial:
		return "distrust " + incoming
	case stage == issuer.Drop:
		return "distrust " + old
	case back && stage == issuer.Switch:
		return "trust " + old + " again"
	case back:
		return "promote the key " + s.Record.Rotation.Outgoing[0].ID
	case stage == issuer.Switch:
		return "promote " + incoming
	case s.Record.Rotation.Incoming == nil:
		return "create a key"
	}
	return "trust " + incoming
}

// describeKeys adds to a status the keys of kOps' keyset, and which one signs.
func describeKeys(ctx context.Context, o *observer, status *issuer.Status) {
	if o.stored == nil {
		return
	}
	if o.record.Rotation == nil {
		if err := o.stored.readKeys(ctx); err != nil {
			status.Explanation = append(status.Explanation, fmt.Sprintf("The signing keys are not known: %v.", err))
			return
		}
		// Asking mints a token, which a cluster that has only ever had one key is spared.
		if len(o.stored.keys.Keyset) > 1 {
			o.servers = o.API.ServerKeys(ctx, o.servers)
			status.Servers = o.servers
		}
	}
	now := o.snapshot()
	for _, key := range now.Specs.Keys.Keyset {
		if key.Distrusted && !slices.Contains(now.acceptedKeys(), key.KID) {
			continue
		}
		status.Keys = append(status.Keys, issuer.KeyStatus{Key: key, Signs: now.signsWith(key) || len(now.Specs.Keys.Keyset) == 1 && now.Manifest.SigningKeyFile == ""})
	}
	if len(status.Keys) > 1 && now.idle() {
		status.Explanation = append(status.Explanation, "There is more than one signing key. `issuer-migrate verify --gate` says whether the next step of a rotation is safe, and `issuer-migrate rotate-key` takes it.")
	}
}
