package rollout

import (
	"context"
	"slices"

	"issuer-migrate/internal/check"
	"issuer-migrate/pkg/issuer"
)

// keyStepSafe applies the safety rule to the names, and then key by key, since the old side may be several.
func keyStepSafe(_ context.Context, g *gate) issuer.Checks {
	now := g.snapshot()
	added, _ := now.state().Step(g.Issuers)
	if len(added) == 0 && !g.Repair && len(now.state().Violations()) == 0 {
		added = now.keyState().Violations()
	}
	safe := issuer.CheckStep(added)
	if safe.Blocks() {
		safe.Remedy = "Undo the step that was taken too early, with `kops trust keypair` or `kops promote keypair` and the id of the key that signed before, and run `kops update cluster --yes`."
	} else {
		safe.Message = "every server accepts every key that signs, at every moment"
	}
	return issuer.Checks{safe}
}

// keyState is state, with a name for each key.
func (s Snapshot) keyState() (all issuer.State) {
	acceptor := func(name string, kids []string) (a issuer.Acceptor) {
		for _, kid := range kids {
			a.Issuers = append(a.Issuers, "the key "+kid)
		}
		a.Name = name
		return a
	}
	for _, server := range s.Live {
		if len(server.Keys) > 0 {
			all.Running = append(all.Running, acceptor("the server on "+server.Node, server.Keys))
		}
	}
	for _, group := range slices.Concat(s.Specs.Keys.Applied, s.Specs.Keys.Next) {
		all.Bootable = append(all.Bootable, acceptor("a new server of the group "+group.Group, kidsOf(group)))
	}
	return all
}

// rotatable refuses, before any write, a cluster whose rotation could not be finished.
func rotatable(_ context.Context, g *gate) issuer.Checks {
	now := g.snapshot()
	checks := issuer.ValidateRotation(g.Before)
	for _, odd := range now.Specs.Keys.Odd {
		checks = append(checks, oddKeyset("%s", odd).
			WithRemedy("`kops get keypairs service-account --distrusted` shows the keyset. If no token depends on that item, distrust it by its id, update and roll. If it signs, first create and promote another by hand, and ask `issuer-migrate verify --gate` before each step."))
	}
	for _, group := range now.Specs.Keys.Next {
		kids := slices.Sorted(slices.Values(group.Accepts))
		for i := 1; i < len(kids); i++ {
			if kids[i] == kids[i-1] && g.record.Rotation.NameOf(kids[i]) == issuer.OldKey {
				return append(checks, oddKeyset("serviceAccountKeyFile has a copy of the old key %s, so the servers would go on accepting it", kids[i]).
					WithRemedy("Take the copy out of the spec first, then update and roll."))
			}
		}
	}
	if g.Back || g.Repair {
		return asWarnings(checks)
	}
	return checks
}

// keysetAsRecorded holds because `kops update` applies the whole keyset, and the gates know only the rotation's keys.
func keysetAsRecorded(_ context.Context, g *gate) (checks issuer.Checks) {
	now, r := g.snapshot(), g.record.Rotation
	for _, key := range r.Strangers(now.Specs.Keys.Keyset) {
		checks = append(checks, oddKeyset("the key %s has joined the keyset since the rotation began", key.ID).
			WithRemedy("If no server signs with it, run `kops distrust keypair service-account %s`.", key.ID))
	}
	next := now.Specs.Keys.Next[0]
	for _, kid := range now.acceptedKeys() {
		if r.NameOf(kid) == "" && !slices.Contains(next.Accepts, kid) && len(next.Unread) == 0 && !r.Compromised {
			lost := issuer.Found(check.KeysChanged, issuer.Fail, "a server accepts the key %s, which is no part of the rotation, and a new server would reject its tokens", kid).
				WithRemedy("Put it back, or waive this if it has signed no token that is in use.")
			lost.Subject = kid
			checks = append(checks, lost)
		}
	}
	if len(checks) == 0 {
		return issuer.Checks{issuer.Found(check.KeysKeyset, issuer.Pass, "kOps trusts no key but those of the rotation")}
	}
	return checks
}

// issuersSettled holds because any roll also gives the new servers whatever issuers kOps has by then.
func issuersSettled(_ context.Context, g *gate) issuer.Checks {
	now := g.snapshot()
	for _, server := range now.Live {
		for _, c := range []issuer.Cluster{now.Specs.Applied, now.Specs.Spec} {
			if len(server.Issuers) > 0 && !server.Issuers.Equivalent(c.Issuers()) {
				return issuer.Checks{issuer.Found(check.SpecIssuers, issuer.Fail, "the API server on %s has the issuers %s, and its successor would get %s", server.Node, server.Issuers, c.Issuers()).
					WithRemedy("Put the servers' issuers back into the spec and run `kops update cluster --yes`. Move the issuer before or after the rotation, with `issuer-migrate apply`.")}
			}
		}
	}
	return nil
}

// restoresWithConsent keeps a run from undoing a person's `kops distrust`, which may have been for a leak.
func restoresWithConsent(_ context.Context, g *gate) (checks issuer.Checks) {
	now, r := g.snapshot(), g.record.Rotation
	if r.Compromised && g.Issuers.Accepts(issuer.OldKey) && !now.Specs.Written.Accepts(issuer.OldKey) {
		gone := staysGone()
		gone.Message += ", and not every server has the new one"
		gone.Remedy = "Finish by hand: run `kops update cluster --yes`, and replace each control-plane instance with `kops delete instance`."
		return issuer.Checks{gone}
	}
	for _, change := range r.Changes(now.Specs.Keys.Keyset, g.Stage) {
		switch {
		case change.Verb != issuer.TrustKey:
		case change.ID == "":
			checks = append(checks, oddKeyset("the servers accept a key that was distrusted with no gate, and kOps doesn't say which keypair has it").
				WithRemedy("Ask `issuer-migrate verify --gate` and finish the roll yourself, or run `kops trust keypair service-account ID` and `issuer-migrate cleanup --yes` first."))
		case !g.goal.Back && !slices.Contains(r.Distrusted, change.ID):
			consent := issuer.Found(check.KeysRestore, issuer.Fail, "somebody has distrusted the key %s with no gate, and this would trust it again until its tokens are gone", change.ID).
				WithRemedy("If the key has leaked, run `issuer-migrate rotate-key --compromised`. Otherwise waive this.").WithFix(issuer.Consent)
			consent.Subject = change.ID
			checks = append(checks, consent)
		}
	}
	return checks
}

func oddKeyset(format string, args ...any) issuer.Check {
	return issuer.Found(check.KeysKeyset, issuer.Fail, format, args...)
}

// auditSubject tells the finding that has a patch from the one about Terraform.
const auditSubject = "audit-log"

// auditInSpec waits for the spec's owner to add the temporary audit log, which must come with a roll that is due anyway.
func auditInSpec(_ context.Context, g *gate) issuer.Checks {
	if !g.Fields.Audit || g.Before.Fields.Audit {
		return nil
	}
	due := issuer.Found(check.SpecDue, issuer.Waiting, "the spec lacks the temporary audit log, which shows who still holds an old token").
		WithRemedy("Apply the patch below as far as `kops replace`, and run the same command again; its roll brings the log. With --enable-audit=false, system pods are restarted instead and the wait is twice as long.")
	due.Subject, due.Until = auditSubject, g.Clock.Now()
	return issuer.Checks{due}
}

// terraformApplied holds because the keys and the launch templates are resources of their own. An
// instance whose template is older than its configuration doesn't boot.
func terraformApplied(ctx context.Context, g *gate) issuer.Checks {
	now := g.snapshot()
	listing, err := fetch(ctx, g.observer, "list the instances", g.Kops.Instances)
	if err != nil {
		return unknown(check.SpecDue, "tell whether Terraform was applied in full", err)
	}
	outdated := map[string]bool{}
	for _, in := range listing.Unrolled(now.Specs.Spec, now.Servers, now.Specs.Booting) {
		outdated[in.Name] = true
	}
	for _, server := range now.queue(g.Issuers) {
		if !outdated[server.Node] && !server.Cordoned && !server.Leaving {
			return issuer.Checks{terraformDue(g, "Terraform has not updated the launch template of "+server.Node)}
		}
	}
	return nil
}
