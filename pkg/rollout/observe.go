package rollout

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"issuer-migrate/pkg/issuer"
)

// Plan returns the stages that are left, with the preflight checks, and the spec
// as kOps prints it. It starts no pod.
func (m *Migrator) Plan(ctx context.Context) (plan issuer.Plan, spec []byte, err error) {
	report, err := m.do(ctx, func(r *run) error {
		checks, err := r.begin(ctx, kopsRequired)
		if err != nil {
			return err
		}
		plan, spec = issuer.Plan{Cluster: r.cluster().Name, From: r.record.From, To: r.record.To}, r.spec.Manifest.Source().Data
		if err := r.requireTarget(checks); err != nil {
			return err
		}
		stage, more := r.ahead(ctx, issuer.Drop)
		if !more {
			plan = r.record.Plan(r.cluster(), issuer.Drop)
			return r.rest(ctx, checks)
		}
		plan = r.record.Plan(r.cluster(), stage.Previous())
		plan.Stage = r.stage()
		step, _ := r.checkStep(plan.Steps[0].Issuers)
		checks = slices.Concat(checks, r.preflight(ctx, stage, true), issuer.Checks{step})
		if !issuer.Switch.Before(stage) && r.record.ServesOld() {
			// These block only at the switch, by when the user can have seen to them.
			checks = append(checks, soften(r.checkRoles(ctx, r.record.From, r.record.To))...)
		}
		return r.require(stage, checks...)
	})
	plan.Checks = report.Checks
	return plan, spec, err
}

// Status says where the migration stands. It starts no pod and mints no token.
func (m *Migrator) Status(ctx context.Context) (issuer.Status, error) {
	var status issuer.Status
	report, err := m.do(ctx, func(r *run) error {
		r.hurried = true
		checks, err := r.begin(ctx, kopsHelpful)
		if err != nil {
			return err
		}
		if err := r.track(ctx); err != nil {
			return err
		}
		sound := slices.Concat(issuer.Checks{r.checkKnown(), r.checkSafe()}, r.checkFloors(ctx))
		health := r.inspect.Health(ctx)
		status = issuer.Status{
			Cluster: r.cluster().Name, From: r.record.From, To: r.record.To,
			Stage: r.stage(), Servers: r.servers, Explanation: r.explain(),
			Safe: !sound[:2].Blocked() && !checks.Blocked(),
		}
		if r.spec == nil && !r.config.ClusterOnly {
			status.Explanation = append(status.Explanation, "kOps' state was not read, so only the running servers are judged.")
		}
		// Servers that agree can still have left every pod's token behind.
		if status.Stage == issuer.Drop && r.record.SwitchTime == nil {
			status.Safe = status.Safe && health.Open()
			status.Explanation = append(status.Explanation, "Every server has this issuer alone, and no gate is on record. If it replaced another in one step, pods may hold tokens that are now rejected: `issuer-migrate verify` looks for that, and `issuer-migrate rollback --from OLD` makes the servers accept them again.")
		}
		r.note(r.upcoming(), slices.Concat(checks, sound, health, r.checkRetry(), r.countHolders(ctx, &status)))
		return nil
	})
	status.Checks = report.Checks
	return status, err
}

// checkFloors returns the version floors that the cluster fails. Their remedies are the way out by hand.
func (r *run) checkFloors(ctx context.Context) issuer.Checks {
	checks := slices.DeleteFunc(r.checkServers(), func(c issuer.Check) bool { return c.ID != "kubernetes.version" })
	if r.spec != nil {
		if kops := r.checkKops(ctx); kops.Result == issuer.Fail {
			checks = append(checks, kops)
		}
	}
	return checks
}

// countHolders fills in what is left of OLD, going by pod ages.
func (r *run) countHolders(ctx context.Context, status *issuer.Status) issuer.Checks {
	old := r.record.From
	if r.record.To == "" || r.signs(old) || !r.accepted().Accepts(old) {
		return nil
	}
	checks := issuer.Checks{r.checkSwitchTime(ctx, old, false)}
	evidence, err := r.search(ctx, old, false)
	if err != nil {
		return append(checks, unknown("holders.unproven", "count the holders", err))
	}
	left := 0
	for _, h := range evidence.Holders {
		if h.Verdict == issuer.Holds || h.Verdict == issuer.Unclear {
			left++
		}
	}
	status.HoldersLeft = &left
	if st := r.switchTime(old); st != nil {
		status.SwitchTime, status.DropDue = st.At, st.At
		if until, waiting := evidence.Checks.Waiting(); waiting {
			status.DropDue = until
		}
		if evidence.Checks.Blocked() {
			status.Explanation = append(status.Explanation, "Some holders don't clear by themselves: `issuer-migrate tokens` lists them.")
		}
	}
	return checks
}

// explain says what the stage alone doesn't.
func (r *run) explain() []string {
	var lines []string
	low, high := r.span(r.running().Running...)
	switch {
	case len(r.running().Violations()) > 0:
		var signers []string
		for _, s := range r.known() {
			signers = append(signers, fmt.Sprintf("%s with %s", s.Node, s.Issuers.Signer()))
		}
		lines = append(lines,
			"The servers reject each other's tokens. They sign: "+strings.Join(signers, ", ")+". This is what adding serviceAccountIssuerDiscovery with plain kops does: the CNI gets 401s, and the rolling update hangs in validation.",
			"`issuer-migrate apply` first makes every server accept both issuers, and goes on to the new one. `issuer-migrate rollback` does the same and goes back. Both replace one server at a time, with a check of etcd in place of kOps' validation.")
	case low != high:
		lines = append(lines, fmt.Sprintf("A roll is half way: some servers are at %s and some at %s. They accept each other's tokens.", low, high))
	}
	if r.spec == nil {
		return lines
	}
	if spec, applied := r.spec.Cluster.Issuers(), r.applied.Issuers(); !spec.Equivalent(applied) {
		lines = append(lines, fmt.Sprintf("The spec has the issuers %s, which `kops update` has not applied yet.", spec))
	} else if low == high && len(r.known()) > 0 && !applied.Equivalent(r.known()[0].Issuers) {
		lines = append(lines, fmt.Sprintf("The issuers %s are applied: any instance that is replaced boots with them.", applied))
	}
	return lines
}
