package rollout

import (
	"context"
	"fmt"
	"slices"
	"time"

	"issuer-migrate/internal/check"
	"issuer-migrate/internal/evidence/inventory"
	"issuer-migrate/pkg/issuer"
)

// addonRows returns the rows of a step, which guard asks too.
func addonRows(step issuer.AddonStep, undo bool) []row {
	is := func(steps ...issuer.AddonStep) func(*gate) bool {
		return func(*gate) bool { return slices.Contains(steps, step) }
	}
	towardRoles := func(*gate) bool { return step == issuer.StepRoles || step == issuer.StepHold && !undo }
	towardWebhook := is(issuer.StepCertManager, issuer.StepWebhook)
	return []row{
		{tier: preflight, when: is(issuer.StepHold), require: holdFits},
		{tier: preflight, when: towardRoles, require: rolesNotDeclared},
		{tier: preflight, when: is(issuer.StepRoles), require: holdCovers},
		{tier: preflight, when: func(*gate) bool { return step == issuer.StepReturn || step == issuer.StepHold && undo }, require: rolesKept},
		{tier: preflight, when: towardWebhook, require: noOtherWebhook},
		{tier: preflight, when: is(issuer.StepCertManager), require: noOtherCertManager},
		{tier: preflight, when: func(g *gate) bool { return step == issuer.StepWebhookOff && !g.Repair }, require: nothingNeedsWebhook},

		{tier: evidence, when: func(g *gate) bool { return towardRoles(g) || towardWebhook(g) }, require: issuerAccepted},
		{tier: evidence, when: func(g *gate) bool { return towardRoles(g) || step == issuer.StepRelease }, require: noOthersOnControlPlane},
		{tier: evidence, when: towardRoles, require: noOwnPolicies},
		{tier: evidence, when: func(g *gate) bool { return step == issuer.StepRoles && !drives(g) }, require: madeRolesAssumed},
		{tier: evidence, when: towardWebhook, require: accountsTrusted},
		{tier: evidence, when: is(issuer.StepWebhook), require: certManagerReady, action: awaitAddons},

		{tier: removal, when: is(issuer.StepRelease, issuer.StepRemove), require: podsMoved, action: awaitAddons},
		{tier: removal, when: is(issuer.StepRelease), require: rolesAssumed},
	}
}

// guardAddons adds the rows of the steps that applying a manifest would take, and reports whether there are any.
func guardAddons(s *session, file issuer.Cluster) bool {
	steps := s.snapshot().Specs.Applied.AddonFields().StepsTo(file.AddonFields())
	// By itself, cert-manager has nothing to do with IRSA.
	steps = slices.DeleteFunc(steps, func(step issuer.AddonStep) bool { return step == issuer.StepCertManager })
	table := slices.Clip(s.table())
	for _, step := range steps {
		table = append(append(table, row{tier: preflight, when: always, require: nothingUnderWay}), addonRows(step, false)...)
	}
	s.tables[s.move()] = table
	return len(steps) > 0
}

// nothingUnderWay holds because kOps' roles trust one issuer, and any update of ours would also apply half a move.
func nothingUnderWay(_ context.Context, g *gate) issuer.Checks {
	if now := g.snapshot(); !now.idle() {
		return issuer.Checks{issuer.Found(check.EnableBusy, issuer.Fail, "the migration from %s to %s is under way", now.Record.From, now.Record.To).
			WithRemedy("Finish it first, with `issuer-migrate apply`.")}
	}
	return nil
}

// inOrder is the part of the offline guard that blocks. Its warnings are for somebody who edits by hand.
func inOrder(ctx context.Context, g *gate) issuer.Checks {
	return unmet(safeStep(ctx, g))
}

// assumeNow is assumeAs while no move is under way, when all servers sign alike.
func assumeNow(ctx context.Context, g *gate, uses []inventory.RoleUse) issuer.Checks {
	return assumeAs(ctx, g, g.snapshot().accepted().Signer(), uses)
}

// issuerAccepted checks all that STS needs of the issuer. Only a role can prove it, and those come later.
func issuerAccepted(ctx context.Context, g *gate) issuer.Checks {
	signer := g.snapshot().Specs.Applied.Issuers().Signer()
	keys, checks := g.API.Keys(ctx, g.snapshot().known())
	if len(keys.Keys) == 0 {
		return append(checks, noKeys(check.DiscoveryServed, "judge the documents of "+signer)...)
	}
	for _, c := range g.Proof.Served(ctx, signer, keys) {
		if c.ID = check.DiscoveryServed; c.Result == issuer.Fail {
			c.Remedy = "STS must be able to read the issuer's documents. `issuer-migrate verify` says more; if IRSA is not on yet, begin with `issuer-migrate plan`."
		}
		checks = append(checks, c)
	}
	return append(checks, g.Addons.CheckKopsAudience(ctx, signer)...)
}

// awaitAddons stays for what a row waits for. kOps looks for changed add-ons once a minute, and their controllers do the rest.
var awaitAddons = &action{wanted: always, take: func(ctx context.Context, s *session, g *gate, require requirement) (issuer.Checks, error) {
	return stayFor(ctx, s, g, func() issuer.Checks { return require(ctx, g) })
}}

// awaitWebhook is awaitAddons for a webhook that fails closed: pods may be refused, but only for the grace.
func awaitWebhook(grace time.Duration) *action {
	return &action{wanted: always, take: func(ctx context.Context, s *session, g *gate, require requirement) (issuer.Checks, error) {
		var refusedSince time.Time
		return stayFor(ctx, s, g, func() issuer.Checks {
			checks := require(ctx, g)
			i := slices.IndexFunc(checks, stopsPods)
			if i >= 0 && refusedSince.IsZero() {
				refusedSince = s.Clock.Now()
			}
			if i >= 0 && s.Clock.Now().Sub(refusedSince) < grace {
				checks[i].Result = issuer.Waiting
			}
			return checks
		})
	}}
}

func stopsPods(c issuer.Check) bool { return c.ID == check.WebhookAdmits && c.Result == issuer.Fail }

// stayFor asks until the checks are open or one fails. What still waits after the Timeout fails too.
func stayFor(ctx context.Context, s *session, g *gate, ask func() issuer.Checks) (issuer.Checks, error) {
	for start, said := s.Clock.Now(), ""; ; {
		checks := g.waive(ask())
		left := unmet(checks)
		if len(left) == 0 || slices.ContainsFunc(left, func(c issuer.Check) bool { return c.Result == issuer.Fail }) {
			return checks, nil
		}
		if s.Clock.Now().Sub(start) >= s.config.Timeout {
			for i, c := range checks {
				if c.Result == issuer.Waiting {
					checks[i].Result, checks[i].Message = issuer.Fail, fmt.Sprintf("after %s, %s", s.config.Timeout, c.Message)
				}
			}
			return checks, nil
		}
		if left[0].Message != said {
			said = left[0].Message
			s.say("waiting: %s", said)
		}
		if err := s.Clock.Sleep(ctx, 5*poll); err != nil {
			return nil, err
		}
	}
}

// about returns the check with its subject.
func about(subject string, c issuer.Check) issuer.Check {
	c.Subject = subject
	return c
}
