package rollout

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"issuer-migrate/internal/check"
	"issuer-migrate/internal/kops"
	"issuer-migrate/internal/text/history"
	"issuer-migrate/pkg/issuer"
)

// EnableOptions are the options of Enable.
type EnableOptions struct {
	Feature issuer.Feature
	Undo    bool
	// Grace is how long the webhook may keep pods from being created.
	Grace time.Duration
	// File is the manifest in Git. With it no spec is written, and the call ends with the next edit.
	File *issuer.Cluster
}

// DefaultGrace is the default of Grace.
const DefaultGrace = 3 * time.Minute

// spreadTime is how long a change in IAM gets to reach every service, and an add-on that is being applied gets to arrive.
const spreadTime = 30 * time.Second

// AddonEdit is a step of a feature, and the values that it leads to.
type AddonEdit struct {
	// Step is empty if none is left.
	Step   issuer.AddonStep
	Fields issuer.AddonFields
	// Back is true on the way back, which a feature that doesn't work takes by itself.
	Back bool
	// Due is true if the manifest is to be edited now, and Written if it has been and is not applied yet.
	Due, Written bool
}

// Enable turns a feature on or, with Undo, off. Without Yes it judges the next step, and lists all that are left.
// Like a stage, the step is observed: in the spec, the applied spec, IAM and the pods.
func (e *Engine) Enable(ctx context.Context, o EnableOptions) (AddonEdit, Report, error) {
	o.Grace = cmp.Or(o.Grace, DefaultGrace)
	en := &enabler{EnableOptions: o, awaitWebhook: awaitWebhook(o.Grace)}
	report, err := e.run(ctx, func(s *session) error {
		en.s = s
		defer en.logWaivers()
		ctx, err := open(ctx, s, opening{kind: issuersOnly, kops: kopsRequired, file: o.File})
		if err != nil {
			return err
		}
		// No migration need be known, so one that can't be worked out is no obstacle.
		s.opening = except(s.opening, check.IssuerAmbiguous, check.DiscoveryRegion)
		if s.config.Yes && !s.opening.Waive(s.config.Waivers).Blocked() && s.snapshot().idle() && (o.File != nil || !checkOwner(s.observer).Blocked()) {
			if ctx, err = acquireLock(ctx, s); err != nil {
				return err
			}
		}
		err = en.drive(ctx)
		if h, isHeld := errors.AsType[*held](err); len(en.failed) > 0 && (err == nil || isHeld) {
			if isHeld {
				en.failed = append(en.failed, h.by...)
			}
			err = stop(en.failed...)
		}
		return err
	})
	return en.edit, report, err
}

// enabler takes one feature through its steps.
type enabler struct {
	EnableOptions
	s            *session
	awaitWebhook *action
	// seen is the last look, and edit what it calls for.
	seen addonState
	edit AddonEdit
	// taken are the steps that this run has rolled out.
	taken []issuer.AddonStep
	// failed says why the run has turned back.
	failed issuer.Checks
}

// errTurnBack says that the feature doesn't work, and must go again.
var errTurnBack = errors.New("the feature is taken out again")

// drive is the same sequence as that of apply: observe, decide, gate, act.
func (en *enabler) drive(ctx context.Context) error {
	s := en.s
	// Amid another move, or on the wrong cluster, what the looks below would show means nothing.
	if err := s.require("", slices.Concat(s.opening, nothingUnderWay(ctx, &gate{observer: s.observer}))...); err != nil {
		return err
	}
	for range maxTransitions {
		if err := en.look(ctx); err != nil {
			return err
		}
		en.edit = en.seen.decide(en.Feature, en.Undo)
		done, err := en.take(ctx)
		if errors.Is(err, errTurnBack) {
			s.say("%s; taking it out again", en.failed[0].Message)
			en.Undo = true
			continue
		}
		if done || err != nil {
			return err
		}
	}
	return fmt.Errorf("the spec kept changing through %d steps; see what `kops update cluster` shows, then run the same command again", maxTransitions)
}

// take passes the gate of the edit in hand and acts on it. done is true if the run goes no further.
func (en *enabler) take(ctx context.Context) (done bool, err error) {
	s, step := en.s, en.edit.Step
	if en.File != nil && step != "" && en.edit.Fields.Equal(en.File.AddonFields()) {
		en.edit.Written = true
		return true, stop(issuer.Found(check.StageRolled, issuer.Fail, "the manifest has the step %s already, and it is not applied in full", step).
			WithRemedy("Apply it, then run this again."))
	}
	if i := slices.Index(en.taken, step); i >= 0 && slices.Contains(en.taken[i+1:], step) {
		return true, stop(issuer.Found(check.SpecApplied, issuer.Fail, "the step %s was applied twice, and still doesn't show", step).
			WithRemedy("See what `kops update cluster` shows. A lifecycle override for IAMRole or IAMRolePolicy would keep it from being applied."))
	}
	if !s.locked {
		en.foretell(ctx)
	} else if en.File == nil && slices.Contains([]issuer.AddonStep{issuer.StepRoles, issuer.StepReturn, issuer.StepRemove}, step) {
		// These lean on the step before, which a run that was killed may have taken only just now.
		if err := en.letSpread(ctx); err != nil {
			return true, err
		}
	}
	g := en.gate()
	if err := en.pass(ctx, g); err != nil || !s.locked {
		en.edit.Due = err == nil && step != ""
		return true, err
	}
	if err := en.prepare(ctx); err != nil {
		return true, err
	}
	if en.edit.Due = step != "" && en.File != nil; step == "" || en.File != nil {
		return true, nil
	}
	s.record.Owner = OwnerKops
	if err := en.rollOut(ctx, g); err != nil {
		return true, err
	}
	en.taken = append(en.taken, step)
	s.write.Records.Event(ctx, false, "StepCompleted", fmt.Sprintf("%s: the step %s is applied", en.Feature, step))
	s.log()
	return false, s.save(ctx)
}

func (en *enabler) gate() *gate {
	s := en.s
	s.tables[s.move()] = slices.Concat(en.rows(), addonRows(en.edit.Step, en.Undo))
	after := s.snapshot().Manifest.WithAddonFields(en.edit.Fields)
	// The stage stays, and is the one that a waiver in a file names.
	t := Transition{Stage: s.record.StageOf(after.Issuers()), After: after, Back: en.Undo, Repair: len(en.failed) > 0}
	return &gate{observer: s.observer, Transition: t, goal: Goal{Back: en.Undo, Drives: en.File == nil}, underWay: len(en.taken) > 0 || t.Repair}
}

// rows are those that a step has in common with a stage, and those that are asked once no step is left.
func (en *enabler) rows() []row {
	ends := func(f issuer.Feature) func(*gate) bool {
		return func(g *gate) bool { return en.edit.Step == "" && en.Feature == f && !g.Back }
	}
	steps := func(*gate) bool { return en.edit.Step != "" }
	first := func(g *gate) bool { return steps(g) && !g.underWay }
	pending := func(context.Context, *gate) issuer.Checks { return issuer.Checks{en.seen.pending.Check()} }
	return []row{
		{tier: preflight, when: always, require: nothingUnderWay},
		{tier: preflight, when: func(g *gate) bool { return editsSpec(g) && (steps(g) || g.config.Yes) }, require: ownsSpec},
		{tier: preflight, when: first, require: serversKnown},
		{tier: preflight, when: first, require: keysSettled},
		{tier: preflight, when: first, require: inClusterAccount},
		{tier: preflight, when: func(g *gate) bool { return first(g) && drives(g) }, require: kopsWorks},
		{tier: preflight, when: func(g *gate) bool { return first(g) && !g.Back && !en.seen.begun(en.Feature) }, require: healthy},
		{tier: preflight, when: steps, require: inOrder},
		{tier: preflight, when: func(g *gate) bool { return steps(g) && drives(g) }, require: pending},

		{tier: removal, when: ends(issuer.AddonRoles), require: podsMoved, action: awaitAddons},
		{tier: removal, when: ends(issuer.Webhook), require: webhookWorks, action: en.awaitWebhook},
	}
}

// pass evaluates the gate. A run that drives stays for the add-ons, and any run with the lock stays for the webhook.
func (en *enabler) pass(ctx context.Context, g *gate) error {
	s := en.s
	defer en.logWaivers()
	s.say("checking the gate")
	actions := []*action{en.awaitWebhook}
	if en.File == nil {
		actions = append(actions, awaitAddons)
	}
	err := s.pass(ctx, g, actions...)
	h, isHeld := errors.AsType[*held](err)
	if !isHeld || !s.locked {
		return err
	}
	i := slices.IndexFunc(h.by, stopsPods)
	if i < 0 {
		return err
	}
	// Without the webhook, the next pods of those that it has served would start with no role. That is for a person to weigh.
	if !slices.Contains(en.taken, issuer.StepWebhook) {
		if dependents := g.waive(nothingNeedsWebhook(ctx, g)); !dependents.Open() {
			return stop(append(h.by, dependents...)...)
		}
	}
	if err := retry(ctx, s.observer, "turn the webhook off", s.write.Addons.DisableWebhook); err != nil {
		return err
	}
	s.changed("delete the webhook's configuration, so that pods can be created")
	return en.turnBack(ctx, h.by[i])
}

func (en *enabler) turnBack(ctx context.Context, why ...issuer.Check) error {
	en.failed = why
	en.s.write.Records.Event(ctx, true, "TurnedBack", why[0].ID+": "+why[0].Message)
	return errTurnBack
}

// prepare does what a step needs outside the spec. After the last one it clears away what kOps leaves.
func (en *enabler) prepare(ctx context.Context) error {
	s, write, seen := en.s, en.s.write.Addons, en.seen
	switch step := en.edit.Step; {
	case step == issuer.StepHold:
		for _, hold := range seen.iam.Needed {
			if err := retry(ctx, s.observer, "create the policy", func(ctx context.Context) error { return write.CreateHold(ctx, hold) }); err != nil {
				return err
			}
			s.changed("create the IAM policy %s", hold.ARN)
		}
	case step == "" && en.Feature == issuer.AddonRoles:
		for _, arn := range seen.iam.Made {
			if err := retry(ctx, s.observer, "delete the policy", func(ctx context.Context) error { return write.DeleteHold(ctx, arn) }); err != nil {
				return err
			}
			s.changed("delete the IAM policy %s", arn)
		}
	case step == "" && en.Undo && (seen.webhook.Left || seen.webhook.Applied || len(en.taken) > 0):
		if err := retry(ctx, s.observer, "turn the webhook off", write.DisableWebhook); err != nil {
			return err
		}
		if err := en.letSpread(ctx); err != nil {
			return err
		}
		fallthrough
	// kOps would not apply again what it takes to be installed.
	case step == issuer.StepWebhook && seen.webhook.Applied && !seen.webhook.Active:
		if err := retry(ctx, s.observer, "remove the webhook", write.RemoveWebhook); err != nil {
			return err
		}
		s.changed("delete the webhook's objects")
	}
	s.log()
	return nil
}

// rollOut writes the fields and runs `kops update`. No instance boots with any of them, so none is replaced.
func (en *enabler) rollOut(ctx context.Context, g *gate) error {
	s, step := en.s, en.edit.Step
	// The gate may have waited for long since it asked.
	if s.Clock.Now().Sub(en.seen.at) >= previewLife {
		pending, err := en.preview(ctx)
		if err != nil {
			return err
		}
		if err := s.require(g.Stage, g.waivePreflight(issuer.Checks{pending.Check()})...); err != nil {
			return err
		}
	}
	s.say("setting the spec to the step %s", step)
	written, err := fetch(ctx, s.observer, "write the spec", func(ctx context.Context) (kops.Spec, error) {
		return s.write.Addons.WriteAddons(ctx, s.stored.spec, en.edit.Fields)
	})
	if errors.Is(err, kops.ErrChanged) {
		return stop(specChanged(s.record.Migration))
	} else if err != nil {
		return err
	}
	s.locate(ctx, &written.Cluster)
	if s.stored.spec = written; step == issuer.StepRoles {
		if err := en.proveRoles(ctx, g); err != nil {
			return err
		}
	}
	s.say("running kops update")
	if err := retry(ctx, s.observer, "apply the spec", func(ctx context.Context) error { return s.write.Kops.Update(ctx, false) }); err != nil {
		return err
	}
	s.changed("%s", describeStep(step, en.Undo))
	return s.stored.look(ctx)
}

// proveRoles makes the add-ons' roles and assumes each, before any pod is given one.
func (en *enabler) proveRoles(ctx context.Context, g *gate) error {
	s := en.s
	defer en.logWaivers()
	s.say("running kops update for the roles alone")
	if err := retry(ctx, s.observer, "make the roles", s.write.Addons.UpdateRoles); err != nil {
		return err
	}
	if err := en.letSpread(ctx); err != nil {
		return err
	}
	checks := s.note(g.Stage, rolesAssumed(ctx, g))
	if slices.ContainsFunc(checks, func(c issuer.Check) bool { return c.Result == issuer.Fail }) {
		// Left as it is, anybody's next update would give the pods these roles.
		return en.turnBack(ctx, unmet(checks)...)
	}
	if !checks.Open() {
		return stop(checks...)
	}
	return requireSameSpec(ctx, s, g)
}

func (en *enabler) letSpread(ctx context.Context) error {
	en.s.say("giving the last change %s to spread", spreadTime)
	return en.s.Clock.Sleep(ctx, spreadTime)
}

// logWaivers puts the waivers that were used into the history. The record keeps only those of a stage.
func (en *enabler) logWaivers() {
	for _, w := range en.s.waivers.unrecorded {
		en.s.log(history.Entry{Kind: history.Changed, Text: "waive " + w.String(), Reason: w.Reason})
	}
	en.s.waivers.unrecorded = nil
}

func (en *enabler) preview(ctx context.Context) (kops.Pending, error) {
	s := en.s
	s.say("asking kops what is pending")
	return fetch(ctx, s.observer, "preview `kops update`", func(ctx context.Context) (kops.Pending, error) {
		return s.Addons.PendingAddons(ctx, en.Feature, s.stored.spec.Cluster, s.stored.applied)
	})
}

// look observes where the feature stands. A pipeline's updates are its own business, so there kops gives no preview.
func (en *enabler) look(ctx context.Context) (err error) {
	s := en.s
	now := s.snapshot()
	seen := addonState{spec: now.Manifest.AddonFields(), applied: now.Specs.Applied.AddonFields(), at: s.Clock.Now()}
	// A webhook that has just been turned on is watched at once, whatever kops would say.
	if en.File == nil && (en.Undo || !slices.Contains(en.taken, issuer.StepWebhook)) {
		if seen.pending, err = en.preview(ctx); err != nil {
			return err
		}
	}
	if en.Feature == issuer.AddonRoles {
		if seen.iam, err = addonPermissions(ctx, s.observer); err == nil && seen.iam.Missing {
			return stop(noRoleToHold(now.Manifest))
		}
	} else if seen.webhook, err = fetch(ctx, s.observer, "look at the webhook", s.Addons.Webhook); err == nil && !en.Undo {
		seen.certManager, err = fetch(ctx, s.observer, "look at cert-manager", s.Addons.CertManager)
	}
	en.seen = seen
	return err
}
