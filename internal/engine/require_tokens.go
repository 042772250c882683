package engine

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"issuer-migrate/internal/check"
	"issuer-migrate/internal/cluster"
	"issuer-migrate/internal/evidence/audit"
	"issuer-migrate/pkg/issuer"
)

// noHolders is the evidence that no token of the issuer is left.
func noHolders(ctx context.Context, g *gate) issuer.Checks {
	g.found = cluster.Evidence{}
	checks := issuer.Checks{checkSwitchTime(ctx, g.observer, g.Removes)}
	if !checks.Open() || g.snapshot().neverSigned(g.Removes) {
		return checks
	}
	g.say("looking for tokens of %s", shortNames(g.record.Migration, g.Removes))
	found, err := search(ctx, g.observer, g.Removes, true)
	if err != nil {
		return append(checks, unknown(check.HoldersUnproven, "prove that no token is left", err)...)
	}
	g.found, g.suspects = found, unproven(found.Holders)
	return append(checks, found.Checks...)
}

// unproven names the callers, and then the workloads, that may pass the gate without being proven clear.
func unproven(holders []issuer.Holder) []string {
	var callers, workloads []string
	for _, h := range holders {
		switch {
		case h.Kind == "Caller" && h.Verdict != issuer.Clear:
			callers = append(callers, "a caller as "+h.Namespace+"/"+h.Name)
		case h.Verdict == issuer.Likely:
			workloads = append(workloads, ownerOf(h))
		}
	}
	return slices.Compact(append(callers, workloads...)) // holders come sorted
}

// ownerOf returns the NAMESPACE/NAME of a pod's workload.
func ownerOf(h issuer.Holder) string {
	_, name, _ := strings.Cut(h.Workload, "/")
	return h.Namespace + "/" + cmp.Or(name, h.Name)
}

// ownTokenStays is for a removal that has begun, which may be carried on with another kubeconfig than the gate saw.
func ownTokenStays(ctx context.Context, g *gate) issuer.Checks {
	return g.Tokens.OwnToken(ctx, g.Removes)
}

// auditPolicy returns the policy at a path if kOps' spec has it, and has been applied.
// A command that does without kops tries it all the same, and does without the policy if that fails.
func auditPolicy(o *observer) func(context.Context, string) string {
	now := o.snapshot()
	spec, applied, asked := now.Specs.Spec, now.Specs.Applied, now.Specs.Stored
	if !asked {
		spec.AuditPolicies = nil // a file of the user's need not be what runs
	}
	return func(ctx context.Context, path string) string {
		if !asked && !o.config.ClusterOnly && o.config.Name != "" && path != audit.TemporaryPolicyPath {
			asked = true
			stored, err := o.Kops.Spec(ctx)
			if err != nil {
				return ""
			}
			// Nothing else has shown that the name is this cluster's.
			if applied, err = o.Kops.Applied(ctx); err != nil || !applied.Issuers().Equivalent(spec.Issuers()) {
				return ""
			}
			spec = stored.Cluster
		}
		if text := applied.AuditPolicies[path]; text == spec.AuditPolicies[path] {
			return text
		}
		return ""
	}
}

// search looks for holders of an issuer: since its switch time if there is one, else as a forecast.
func search(ctx context.Context, o *observer, outgoing string, probes bool) (cluster.Evidence, error) {
	now, query := o.snapshot(), o.config.Search
	query.Outgoing, query.Accepted, query.Servers = outgoing, now.accepted(), now.Servers
	query.NodeProbe, query.AuditPolicy = query.NodeProbe && probes, auditPolicy(o)
	if st := now.switchTime(outgoing); st != nil {
		query.SwitchTime, query.Stale = st.At, st.Stale
	}
	return fetch(ctx, o, "look for holders of "+outgoing, func(ctx context.Context) (cluster.Evidence, error) { return o.Tokens.Holders(ctx, query) })
}

// othersProvenGone can't hold: only OLD and NEW have a switch time.
func othersProvenGone(_ context.Context, g *gate) (checks issuer.Checks) {
	for _, name := range g.RemovesOthers {
		unproven := issuer.Found(check.HoldersUnproven, issuer.Unknown, "the change removes %s, and no record says since when it has not signed", name).
			WithRemedy("Record it with `issuer-migrate verify --yes --from %s --to SIGNER`, then run this again.", name)
		if drives(g) {
			unproven = issuer.Found(check.SpecIssuers, issuer.Fail, "a server accepts %s, which the spec doesn't list, so replacing it would drop that issuer unproven", name).
				WithRemedy("Put it back into additionalServiceAccountIssuers, or finish removing it first.")
		}
		checks = append(checks, unproven)
	}
	return checks
}

func notTrippedBefore(_ context.Context, g *gate) issuer.Checks {
	return checkRetry(g.snapshot(), g.Stage)
}

// checkRetry keeps a pipeline from repeating a removal that got tokens rejected.
func checkRetry(s Snapshot, stage issuer.Stage) issuer.Checks {
	why, name := s.tripped(stage), s.removedBy(stage)
	if why == "" {
		return nil
	}
	const outside = "Something that can't be seen from inside holds an old token: a CI system, a kubeconfig from `kubectl create token`, another cluster. `issuer-migrate tokens` names the callers that an audit log shows. Once it has a new token, run again with --waive drop.retry."
	if s.lacks(name) {
		return issuer.Checks{issuer.Found(check.DropRetry, issuer.Fail, "removing %s got tokens rejected, and it is not back on every server: %s", name, why).
			WithRemedy("Put it back first: revert the change and roll it out, or let apply do so. " + outside)}
	}
	return issuer.Checks{issuer.Found(check.DropRetry, issuer.Fail, "the last removal of %s was undone, and it is accepted again: %s", name, why).WithRemedy(outside)}
}

func canaryQuiet(ctx context.Context, g *gate) issuer.Checks {
	checks, _ := canary{g.observer, g.Stage}.glance(ctx)
	return checks
}
