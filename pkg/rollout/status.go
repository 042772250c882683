package rollout

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"issuer-migrate/internal/check"
	"issuer-migrate/pkg/issuer"
)

// Status says where the migration stands. It starts no pod, and is done whenever it could look.
// With Yes it first records what the cluster shows, and is held up if it can't.
func (e *Engine) Status(ctx context.Context) (status issuer.Status, report Report, err error) {
	if e.Config.Yes {
		if report, err = e.Record(ctx); err != nil || report.Outcome != Done {
			return status, report, err
		}
	}
	report, err = e.run(ctx, func(s *session) error {
		ctx, err := open(ctx, s, opening{kops: kopsHelpful, noWait: true})
		if err != nil {
			return err
		}
		now := s.snapshot()
		sound := slices.Concat(s.opening, issuer.Checks{checkKnown(now), checkSafe(now)})
		health := s.Cluster.Health(ctx)
		status = issuer.Status{
			Cluster: now.Manifest.Name, From: s.record.From, To: s.record.To,
			Stage: now.stage(), Servers: now.Live, Rotation: s.record.Rotation, Explanation: explain(now), Safe: !sound.Blocked(),
		}
		describeKeys(ctx, s.observer, &status)
		if !now.Specs.Stored && !s.config.ClusterOnly {
			status.Explanation = append(status.Explanation, "kOps' state was not read, so only the running servers are judged.")
		}
		// Servers that agree can still have left every pod's token behind.
		if status.Stage == issuer.Drop && s.record.Rotation == nil && !now.Record.GateOpened(s.record.From) && (s.record.From != s.record.To || !health.Open()) {
			status.Safe = status.Safe && health.Open()
			status.Explanation = append(status.Explanation, "Every server has this issuer alone, and no gate is on record. If it replaced another in one step, pods may hold tokens that are now rejected: `issuer-migrate verify` looks for that, and `issuer-migrate rollback --from OLD` makes the servers accept them again.")
		}
		unwatched := checkWatched(ctx, s)
		for _, c := range unwatched {
			status.Explanation = append(status.Explanation, strings.ToUpper(c.Message[:1])+c.Message[1:]+". "+c.Remedy)
		}
		status.Checks = distinct(s.applyWaivers(now.current(), slices.Concat(sound, checkFloors(ctx, s.observer), health, unwatched, checkRetry(now, now.trippedStage()), countHolders(ctx, s.observer, &status))))
		return nil
	})
	return status, report, err
}

// checkWatched warns of a removal that was left half way, or before the end of its soak.
func checkWatched(ctx context.Context, s *session) issuer.Checks {
	now, noun := s.snapshot(), s.record.Noun()
	what := map[Phase]string{Removing: "the removal of the outgoing " + noun + " is not finished", Restoring: "the canary has tripped, the " + noun + " is not back on every server"}[now.Phase()]
	if low, high := now.span(); what == "" && low == issuer.Switch && high == issuer.Drop {
		what = "some servers are without the old " + noun + ", or would boot so"
	}
	if what == "" {
		return nil
	}
	if held, err := s.write.Lock.Held(ctx); err == nil && held {
		return nil
	}
	return issuer.Checks{issuer.Found(check.DropCanary, issuer.Warn, "%s, and no run is watching for rejected tokens", what).
		WithRemedy("Run the %s or rollback that began it again. If a pipeline rolls it, run `issuer-migrate verify --yes`.", s.record.Command())}
}

// checkFloors returns the version floors that the cluster fails. Their remedies are the way out by hand.
func checkFloors(ctx context.Context, o *observer) issuer.Checks {
	checks := checkKubernetes(o.snapshot())
	if o.snapshot().Specs.Stored {
		if kops := checkKopsVersion(ctx, o); kops.Result == issuer.Fail {
			checks = append(checks, kops)
		}
	}
	return checks
}

// countHolders fills in what is left of OLD, going by pod ages.
func countHolders(ctx context.Context, o *observer, status *issuer.Status) issuer.Checks {
	now, old := o.snapshot(), o.record.From
	if t, more := Decide(now, Goal{Stage: issuer.Drop}); o.record.To == "" || !more || t.Removes != old {
		return nil
	}
	checks := issuer.Checks{checkSwitchTime(ctx, o, old)}
	o.config.Search.SkipServerLogs = true // without probes they clear no pod, and status is meant to be quick
	found, err := search(ctx, o, old, withoutProbes)
	if err != nil {
		return append(checks, unknown(check.HoldersUnproven, "count the holders", err)...)
	}
	status.HoldersLeft = new(0)
	for _, h := range found.Holders {
		if h.Verdict == issuer.Holds || h.Verdict == issuer.Unclear {
			*status.HoldersLeft++
		}
	}
	if st := now.switchTime(old); st != nil {
		status.SwitchTime, status.DropDue = st.At, st.At
		if until, waiting := found.Checks.Waiting(); waiting {
			status.DropDue = until
		}
		if found.Checks.Blocked() {
			status.Explanation = append(status.Explanation, "Some holders don't clear by themselves: `issuer-migrate tokens` lists them.")
		}
	}
	return checks
}

// explain says what the stage alone doesn't.
func explain(s Snapshot) (lines []string) {
	low, high := s.serverSpan()
	switch {
	case s.rejecting() && s.Record.Rotation != nil:
		lines = append(lines, "The servers reject each other's tokens. `issuer-migrate rotate-key` first makes every server accept both keys, and goes on to the new one.")
	case s.rejecting():
		var signers []string
		for _, server := range s.known() {
			signers = append(signers, fmt.Sprintf("%s with %s", server.Node, server.Issuers.Signer()))
		}
		lines = append(lines,
			"The servers reject each other's tokens. They sign: "+strings.Join(signers, ", ")+". This is what adding serviceAccountIssuerDiscovery with plain kops does: the CNI gets 401s, and the rolling update hangs in validation.",
			"`issuer-migrate apply` first makes every server accept both issuers, and goes on to the new one. `issuer-migrate rollback` does the same and goes back. Both replace one server at a time, with a check of etcd in place of kOps' validation.")
	case low != high:
		lines = append(lines, fmt.Sprintf("A roll is half way: some servers are at %s and some at %s. They accept each other's tokens.", low, high))
	}
	if spec, applied := s.Specs.Written, s.Specs.Booting; s.Record.Rotation != nil {
		if written := s.Record.StageOf(spec); !spec.Equivalent(applied) {
			lines = append(lines, fmt.Sprintf("The keyset is at %s, which anybody's next `kops update` applies.", written))
		} else if s.Specs.Stored && low == high && low != written && len(s.known()) > 0 {
			lines = append(lines, fmt.Sprintf("The keys of %s are applied: any instance that is replaced boots with them.", written))
		}
	} else if !spec.Equivalent(applied) {
		lines = append(lines, fmt.Sprintf("The spec has the issuers %s, which `kops update` has not applied yet.", spec))
	} else if s.Specs.Stored && low == high && len(s.known()) > 0 && !applied.Equivalent(s.known()[0].Issuers) {
		lines = append(lines, fmt.Sprintf("The issuers %s are applied: any instance that is replaced boots with them.", applied))
	}
	return lines
}
