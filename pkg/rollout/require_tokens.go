package rollout

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"sync"

	"issuer-migrate/internal/check"
	"issuer-migrate/internal/cluster"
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
	found, err := search(ctx, g.observer, g.Removes, withProbes)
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
	return g.Tokens.OwnToken(ctx, g.move().tokensOf(g.snapshot(), cluster.Search{}, g.Removes))
}

// auditPolicy returns the policy at a path if kOps' spec has it, and it has been applied and rolled out.
// A command that does without kops tries it all the same, and does without the policy if that fails.
func auditPolicy(o *observer) func(context.Context, string) string {
	var once sync.Once
	var running map[string]string
	return func(ctx context.Context, path string) string {
		once.Do(func() { running = runningPolicies(ctx, o) })
		return running[path]
	}
}

func runningPolicies(ctx context.Context, o *observer) map[string]string {
	now := o.snapshot()
	spec, applied := now.Specs.Spec, now.Specs.Applied
	if !now.Specs.Stored {
		if o.config.ClusterOnly || o.config.Kops.Name == "" {
			return nil
		}
		stored, err := o.Kops.Spec(ctx)
		if err != nil {
			return nil
		}
		// Nothing else has shown that the name is this cluster's.
		if applied, err = o.Kops.Applied(ctx); err != nil || !applied.Issuers().Equivalent(spec.Issuers()) {
			return nil
		}
		spec = stored.Cluster
	}
	policies := maps.Clone(applied.AuditPolicies)
	maps.DeleteFunc(policies, func(path, text string) bool { return text != spec.AuditPolicies[path] })
	if len(policies) == 0 {
		return nil
	}
	listing, err := fetch(ctx, o, "list the instances", o.Kops.Instances)
	if err != nil || len(listing.Unrolled(spec, now.Live, applied.Issuers())) > 0 {
		return nil
	}
	return policies
}

// depth says how a search is made.
type depth int

const (
	withProbes depth = iota
	withoutProbes
	// outlook starts no probe either, and asks what the gate will say in the end.
	outlook
)

// query is the search for the tokens of an issuer: since its switch time if there is one, else as a forecast.
func query(o *observer, outgoing string) cluster.Search {
	now := o.snapshot()
	q := o.move().tokensOf(now, o.config.Search, outgoing)
	q.Servers, q.Seen, q.AuditPolicy = now.Live, o.record.Seen, auditPolicy(o)
	if st := now.switchTime(outgoing); st != nil {
		q.SwitchTime, q.Stale = st.At, st.Stale
	}
	return q
}

// search looks for holders of an issuer, and keeps in the record what the next search must know.
func search(ctx context.Context, o *observer, outgoing string, how depth) (cluster.Evidence, error) {
	q, now := query(o, outgoing), o.snapshot()
	low, _ := now.serverSpan()
	q.NodeProbe, q.Outlook, q.LogsWillClear = q.NodeProbe && how == withProbes, how == outlook, o.record.LogsClearPods(now.Manifest, low)
	found, err := fetch(ctx, o, "look for holders of "+outgoing, func(ctx context.Context) (cluster.Evidence, error) { return o.Tokens.Holders(ctx, q) })
	if err != nil {
		return found, err
	}
	o.record.Seen = found.Seen
	if st := now.switchTime(outgoing); st != nil && found.Stale != nil {
		st.Stale = found.Stale
	}
	return found, nil
}

// verifiersNamed holds a new signer back until the user has seen to each verifier outside the cluster, which breaks at once.
// Once it signs somewhere, or on the way back, stopping would help none of them.
func verifiersNamed(ctx context.Context, g *gate) issuer.Checks {
	outgoing, incoming := g.signers()
	q := query(g.observer, outgoing)
	q.Incoming = incoming
	checks, callers := g.Tokens.Verifiers(ctx, q, g.record.DiscoveryCallers)
	g.record.DiscoveryCallers = callers
	if _, signs := g.snapshot().signerOf(incoming); signs || oldTakesOver(g) || g.Repair || g.record.Leaked() {
		return asWarnings(checks)
	}
	return checks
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
			WithRemedy("Put it back first: revert the change and roll it out, or let %s do so. %s", s.Record.Command(), outside)}
	}
	return issuer.Checks{issuer.Found(check.DropRetry, issuer.Fail, "the last removal of %s was undone, and it is accepted again: %s", name, why).WithRemedy(outside)}
}

func canaryQuiet(ctx context.Context, g *gate) issuer.Checks {
	checks, _ := canary{g.observer, g.Stage}.watchOnce(ctx)
	return checks
}

// verifiersNoted reads the cluster's own audit logs before the first roll takes them away, and holds nothing up yet.
func verifiersNoted(ctx context.Context, g *gate) issuer.Checks {
	return asWarnings(g.peek(verifiersNamed(ctx, g)))
}
