package issuer

import (
	"fmt"
	"slices"
	"strings"

	"issuer-migrate/internal/check"
)

// PlanOffline plans from a manifest alone, taking it to be what the cluster runs.
func PlanOffline(c Cluster, t Target) (Plan, error) {
	m, checks, err := Resolve(c, t, nil)
	if err != nil {
		return Plan{}, err
	}
	if m.To == "" {
		return Plan{Cluster: c.Name, From: m.From, Checks: checks}, nil
	}
	c = c.locatedBy(t.From)
	if own, ok := c.Fields.Discovery.store(); ok && m.Store != nil && own.Bucket == m.Store.Bucket {
		c.StoreRegion = m.Store.Region
	}
	checks = slices.Concat(checks, m.Validate(c), m.checkKopsKnown(c))
	if m.From == "" {
		return Plan{Cluster: c.Name, To: m.To, Checks: checks}, nil
	}
	stage := m.manifestStage(c)
	if stage.Before(Switch) && !c.Fields.Equal(m.Fields(stage, c)) && c.Fields.Discovery != nil && m.Original.Discovery == nil {
		checks = append(checks, Found(check.DiscoveryTooEarly, Warn, "the manifest has serviceAccountIssuerDiscovery already; the plan takes it out until the switch").
			WithRemedy("Don't apply the manifest as it is."))
		stage = Initial
	}
	if stage.Before(Switch) {
		checks = append(checks, CheckVerifiers(m.From, m.To))
	}
	p := m.Plan(c, stage)
	p.Checks = append(checks, p.Checks...)
	return p, nil
}

// manifestStage is the stage that a cluster with this manifest is taken to be
// in. A manifest in which a store merely swaps the issuer can't have been
// applied to a cluster that still runs OLD.
func (m Migration) manifestStage(c Cluster) Stage {
	stage := m.StageOf(c.Issuers())
	if stage == Mixed || stage == Drop && m.From != m.To && !m.applied(c) {
		return Initial
	}
	return stage
}

// Plan lists the stages after reached. Each is put to the safety rule.
func (m Migration) Plan(c Cluster, reached Stage) Plan {
	p := Plan{Cluster: c.Name, From: m.From, To: m.To, Stage: reached}
	var added []Violation
	for stage := reached; stage != Drop; stage = stage.Next() {
		before := State{Running: []Acceptor{{Name: "a server of the stage " + string(stage), Issuers: m.Issuers(stage, c)}}}
		step := m.step(stage.Next(), c, m.LogsClearPods(c, reached))
		violations, _ := before.Step(step.Issuers)
		added = append(added, violations...)
		p.Steps = append(p.Steps, step)
	}
	if p.Changes = len(p.Steps) > 0; p.Changes {
		p.Checks = append(Checks{CheckStep(added)}, m.CheckAudit(c, reached)...)
	}
	if m.Store != nil && reached.Before(Switch) {
		p.AWS = m.objects()
	}
	return p
}

// CheckStep turns the violations that a step adds into a check.
func CheckStep(added []Violation) Check {
	if len(added) == 0 {
		return Found(check.StepUnsafe, Pass, "every server accepts every issuer that signs, at every moment")
	}
	reasons := make([]string, len(added))
	for i, v := range added {
		reasons[i] = v.String()
	}
	return Found(check.StepUnsafe, Fail, "the change gets tokens rejected: %s", strings.Join(reasons, "; ")).
		WithRemedy("Go one stage at a time, each rolled out to every API server: accept the new issuer, then sign with it, then remove the old one. `issuer-migrate plan` shows the edits.")
}

func (m Migration) step(stage Stage, c Cluster, logsClearPods bool) Step {
	list := m.Issuers(stage, c)
	restarts, roll := rolled(c)
	step := Step{
		Name: stage, Issuers: list, Flags: list.Flags(), Fields: m.Fields(stage, c),
		Restarts: []string{restarts}, Waits: []string{roll},
	}
	switch stage {
	case Trust:
		step.Gate = "the preflight checks pass"
	case Switch:
		step.Gate = "every API server accepts the new issuer"
		if m.Store != nil {
			step.Gate += ", and its documents and IAM provider are published and proven from outside"
		}
		if m.ServesOld() {
			step.Gate += "; every IAM role that trusts the old issuer trusts the new one"
		}
	case Drop:
		step.Gate = "every API server signs with the new issuer, nothing holds a token of the old one, and system pods authenticate"
		evicted, wait := "the pods that won't renew their tokens", "about an hour"
		if !logsClearPods {
			evicted, wait = "the system pods, and other pods that won't renew their tokens", "about two hours"
		}
		step.Restarts = []string{"first, by eviction, " + evicted, restarts}
		step.Waits = []string{"first, " + wait + " for default tokens, and up to 24 h for others", roll, "a soak of 10 min after the last server"}
	}
	return step
}

// rolled says what a stage replaces and how long that takes.
func rolled(c Cluster) (restarts, wait string) {
	var names []string
	servers := 0
	for _, g := range c.Groups {
		if g.APIServer {
			names = append(names, g.Name)
			servers += g.MinSize
		}
	}
	if len(names) == 0 {
		return "each instance that runs an API server, one at a time; no workers", "some 5 to 10 min for each API server"
	}
	return fmt.Sprintf("the instances of %s, one at a time; no workers", strings.Join(names, ", ")),
		fmt.Sprintf("some %d to %d min for the roll, at 5 to 10 min an instance", 5*servers, 10*servers)
}

func (m Migration) objects() []Object {
	readers := "public"
	if !m.Store.serves(m.To) {
		readers = "private, served by your CDN"
	}
	objects := []Object{
		{Kind: "S3 object", Name: m.Store.String() + "/" + DiscoveryPath, Detail: readers},
		{Kind: "S3 object", Name: m.Store.String() + "/" + KeysPath, Detail: readers},
	}
	if m.Store.serves(m.To) {
		objects = append(objects, Object{Kind: "S3 bucket policy", Name: m.Store.Bucket, Detail: "read on these two objects only, merged into the policy"})
	}
	provider := "audiences " + union(Issuers{"amazonaws.com"}, m.Audiences).String()
	if !m.kopsOwnsProvider() {
		provider += "; made unless you have made it, and not managed by kOps, like the old one"
	}
	return append(objects, Object{Kind: "IAM OIDC provider", Name: m.To, Detail: provider})
}
