package rollout

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"issuer-migrate/pkg/issuer"
)

// gate halts the run unless the stage may begin.
func (r *run) gate(ctx context.Context, stage issuer.Stage, o ApplyOptions) error {
	low, _ := r.fullSpan()
	switch {
	case stage == issuer.Drop && r.record.Canary != nil && r.record.StageOf(r.spec.Cluster.Issuers()) == issuer.Drop:
		// The gate was passed on this very switch time, or track would have cleared the canary.
		r.proven = r.proofOf(r.record.From)
		return nil
	case stage == issuer.Drop:
		return r.gateDrop(ctx, o.Refresh)
	case stage == issuer.Trust && o.Until != issuer.Trust && r.record.Store != nil && !r.needsRepair(stage):
		// Only a write shows that we may write, and that is better known before the first roll.
		published, err := r.publish(ctx, stage)
		return cmp.Or(err, r.require(stage, published...))
	case stage == issuer.Switch && low.Before(issuer.Switch):
		return r.gateSwitch(ctx)
	}
	return nil
}

func (r *run) gateSwitch(ctx context.Context) error {
	const stage = issuer.Switch
	var checks issuer.Checks
	if !r.needsRepair(stage) {
		checks = r.checkAuthentication(ctx, stage)
	}
	if r.record.Store != nil {
		published, err := r.publish(ctx, stage)
		if err != nil {
			return err
		}
		checks = append(checks, published...)
	}
	return r.require(stage, append(checks, r.checkRoles(ctx, r.record.From, r.record.To)...)...)
}

func (r *run) gateDrop(ctx context.Context, which Refresh) error {
	const stage = issuer.Drop
	if err := r.require(stage, r.checkRetry()...); err != nil {
		return err
	}
	err := r.clearOut(ctx, stage, r.record.From, which)
	if err != nil && !errors.Is(err, errHalt) {
		return err
	}
	// The other checks run even so, to report everything at once.
	checks := slices.Concat(r.checkAuthentication(ctx, stage), r.checkSandboxes(ctx), r.prove(ctx))
	if err := cmp.Or(r.require(stage, checks...), err); err != nil {
		return err
	}
	if err := r.requireTime(stage); err != nil {
		return err
	}
	r.say("the gate is open")
	// The preview is due anyway. If it fails here, it is made again and reported then.
	if err := r.measureErrors(ctx, func() { _, _ = r.preview(ctx) }); err != nil {
		return err
	}
	r.record.Canary = &issuer.Canary{}
	return nil
}

// checkGate is the gate before a stage, beyond checkCluster, without acting on what it finds.
func (r *run) checkGate(ctx context.Context, stage issuer.Stage) issuer.Checks {
	step, _ := r.checkStep(r.record.Issuers(stage, r.cluster()))
	checks := issuer.Checks{step}
	if r.spec != nil || r.file != nil {
		checks = append(checks, r.checkSpec()...)
	}
	checks = append(checks, r.checkServers()...)
	switch {
	case stage == issuer.Drop:
		return slices.Concat(checks, r.checkRetry(), r.checkGone(ctx, r.record.From), r.prove(ctx))
	case stage == issuer.Switch && r.config.ClusterOnly && r.record.Store != nil:
		return append(checks, issuer.Found("discovery.served", issuer.Unknown, "with --cluster-only, the documents of %s were not looked at", r.record.To).
			WithRemedy("Run the gate before the switch without --cluster-only."))
	case stage == issuer.Switch:
		return slices.Concat(checks, r.prove(ctx), r.checkRoles(ctx, r.record.From, r.record.To))
	}
	return append(checks, r.checkSite(ctx)...)
}

// checkStep puts a configuration to the safety rule. It also returns the
// issuers that the step retires, whose tokens must be proven gone.
func (r *run) checkStep(next issuer.Issuers) (issuer.Check, issuer.Issuers) {
	added, retired := r.state().Step(next)
	return issuer.CheckStep(added), retired
}

// checkAuthentication proves that tokens work: fresh ones on every server, and the system pods' own.
func (r *run) checkAuthentication(ctx context.Context, stage issuer.Stage) issuer.Checks {
	r.say("checking that system pods authenticate, with short-lived tokens")
	return r.onceCalm(ctx, stage, func() issuer.Checks {
		return slices.Concat(
			r.api.CrossCheck(ctx, r.servers),
			r.inspect.System(ctx, r.servers, r.config.Evidence.SystemNamespaces, r.record.Baseline),
		)
	})
}

func (r *run) checkSandboxes(ctx context.Context) issuer.Checks {
	return r.evidence.Sandboxes(ctx, r.config.Evidence.Probes)
}
