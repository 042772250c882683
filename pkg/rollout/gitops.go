package rollout

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"issuer-migrate/internal/check"
	"issuer-migrate/internal/state"
	"issuer-migrate/pkg/issuer"
)

// Next works out the edit that takes a manifest to the next stage, or with back to the previous one, if its gate is open.
func (e *Engine) Next(ctx context.Context, file issuer.Cluster, back bool) (step Step, report Report, err error) {
	report, err = e.run(ctx, func(s *session) error {
		ctx, err := open(ctx, s, opening{kops: kopsChecked, file: &file, writes: anyState})
		if err != nil {
			return err
		}
		if err := requireTarget(s); err != nil {
			return err
		}
		s.record.Migration = withEdits(s.record.Migration, file)
		now := s.snapshot()
		goal := Goal{Stage: issuer.Drop}
		if back {
			goal = Goal{Stage: now.oneBack(), Back: true}
		}
		t, more := Decide(now, goal)
		step, s.report.Toward, s.report.Back = stepOf(now, t), t.Stage, back
		if more && step.SignerChanges && t.Fields.Discovery != nil && t.Fields.Discovery.EnableProvider {
			if step.Provider, err = s.IAM.ProviderARN(ctx, t.Signer); err != nil {
				step.Provider = "PROVIDER_ARN" // the gate says what is wrong with AWS
			}
		}
		if misplaced := checkFile(now, t.Stage, back, more); len(misplaced) > 0 || !more {
			if err := s.require(t.Stage, slices.Concat(s.opening, issuer.Checks{checkKnown(now)}, misplaced)...); err != nil || !more {
				return err
			}
		}
		if !back {
			noteAudit(s, t.Stage)
		}
		g := &gate{observer: s.observer, Transition: t, goal: goal}
		if err := s.pass(ctx, g, editRoles); err != nil {
			s.announceBlock(ctx)
			return err
		}
		if newTakesOver(g) && s.record.Store != nil && !s.config.Terraform {
			offerImport(ctx, s)
		}
		if step.Fields = &t.Fields; !s.locked {
			return nil
		}
		if err := prepareWatch(ctx, s, g, func() {}); err != nil {
			return err
		}
		s.journal().attempt(t.Stage)
		s.write.Records.Event(ctx, false, "StageProposed", fmt.Sprintf("Stage %s: its gate is open, and the manifest is to get the issuers %s", t.Stage, t.Issuers))
		return nil
	})
	if report.Outcome != Done {
		step.Fields = nil
	}
	return step, report, err
}

// checkFile finds a manifest that is not where the cluster is, so that editing it would skip or undo a stage.
func checkFile(s Snapshot, stage issuer.Stage, back, more bool) issuer.Checks {
	written, live := s.Record.StageOf(s.Manifest.Issuers()), s.stage()
	switch {
	case s.Manifest.Fields.Issuer == "" && written == issuer.Drop && s.signs(s.Record.From):
		return nil // a store that was added the plain way: the edit is the cure
	case back && stage.Before(written), more && !back && written == stage.Previous(), !more && written == live:
		return nil
	case written == stage:
		return issuer.Checks{issuer.Found(check.StageRolled, issuer.Fail, "the manifest is at %s already, and not every API server is", stage).
			WithRemedy("Apply it and roll each group that runs an API server, then run this again.")}
	}
	return issuer.Checks{issuer.Found(check.StageRolled, issuer.Fail, "the manifest is at %s, but the cluster is at %s", written, live).
		WithRemedy("Use the manifest that was last applied. `issuer-migrate status` shows what the servers have.")}
}

// Guard judges applying a manifest to the live cluster. A change that leaves the issuers alone passes.
func (e *Engine) Guard(ctx context.Context, file issuer.Cluster) (Report, error) {
	if e.Config.Yes {
		return Report{}, errors.New("a guard changes nothing, and takes no Yes")
	}
	return e.run(ctx, func(s *session) error {
		ctx, err := open(ctx, s, opening{kops: kopsChecked, file: &file})
		if err != nil {
			return err
		}
		// The change says what the migration is, so one that can't be worked out from elsewhere is no obstacle.
		s.opening = except(s.opening, check.IssuerAmbiguous, check.DiscoveryRegion)
		inferMigration(ctx, s.observer, file)
		t := s.snapshot().transitionInto(file)
		s.report.Toward = t.Stage
		if enables := guardAddons(s, file); !t.Changes && !enables {
			s.opening = except(s.opening, check.RecordTarget) // a key rotation holds up only a change of ours
		}
		return s.pass(ctx, &gate{observer: s.observer, Transition: t, goal: Goal{Stage: t.Stage}})
	})
}

// inferMigration takes the migration from a change of signer that the record doesn't cover.
func inferMigration(ctx context.Context, o *observer, next issuer.Cluster) {
	signer, known := next.Issuers().Signer(), o.snapshot().known()
	i := slices.IndexFunc(known, func(s issuer.Server) bool { return s.Issuers.Signer() != signer })
	if i < 0 {
		return
	}
	current := known[i].Issuers.Signer()
	if pair := (issuer.Issuers{o.record.From, o.record.To}); pair.Accepts(signer) && pair.Accepts(current) {
		return
	}
	target := issuer.Target{From: current, To: signer}
	if next.Fields.Discovery != nil {
		target.Store = next.Fields.Discovery.Store
	}
	// What can't be resolved is judged as a plain rename; the gate's own checks refuse the rest.
	m, _, _ := workOut(ctx, o, target)
	m.From, m.To = current, signer
	o.record = &state.Record{Record: *issuer.NewRecord(next.Name, m)}
}

// Record notes what the cluster shows now. Run between `kops update` and the
// roll, it vouches that the servers to come can't have followed one that signed with the outgoing issuer.
func (e *Engine) Record(ctx context.Context) (Report, error) {
	return e.run(ctx, func(s *session) error {
		ctx, err := open(ctx, s, opening{kops: kopsChecked, writes: anyState})
		if err != nil {
			return err
		}
		followRoll(ctx, s)
		// Terraform has just been applied, and no server has been replaced yet.
		g, checks := &gate{observer: s.observer, Transition: Transition{Stage: s.snapshot().current()}}, s.opening
		if oldStillInUse(g) {
			checks = append(checks, rolesKeepOld(ctx, g)...)
		}
		return s.require(g.Stage, checks...)
	})
}

// followRoll notes a stage that someone else has begun to roll out.
func followRoll(ctx context.Context, s *session) {
	now := s.snapshot()
	list := now.Specs.Written
	stage := s.record.StageOf(list)
	if s.locked && now.Specs.Stored && stage != issuer.Mixed && len(now.queue(list)) > 0 && s.journal().start(stage) {
		s.log(began(stage))
		s.announceStart(ctx, stage)
	}
}
