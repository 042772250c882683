package ticket

import (
	"fmt"
	"slices"

	"issuer-migrate/pkg/issuer"
)

// WriteRotation is Write for a rotation through these stages. It gives the plan its steps, whose Flags are kops' commands.
func (r Run) WriteRotation(plan issuer.Plan, stages []issuer.Stage) (issuer.Plan, Ticket) {
	w := writer{r, stages}
	plan.From, plan.To = r.Migration.Spelled()
	plan.Steps, plan.Changes = nil, len(stages) > 0
	for _, stage := range stages {
		step := w.keyStep(stage)
		step.Name, step.Issuers = stage, issuer.Migration{From: plan.From, To: plan.To}.Issuers(stage, issuer.Cluster{})
		step.Restarts = append(step.Restarts, "each API server, one at a time")
		plan.Steps = append(plan.Steps, step)
	}
	return plan, Ticket{
		Live: true, Overview: w.overview(), Forecast: r.Forecast(stages), Rollback: w.keyRollback(),
		AWS: w.keyAWSChanges(), Canary: w.canary(), Security: w.security(),
	}
}

func (w writer) keyStep(stage issuer.Stage) (step issuer.Step) {
	r, incoming := w.Migration.Rotation, "NEW"
	if r.Incoming != nil {
		incoming = r.Incoming.ID
	}
	kops := func(verb, id string) {
		step.Flags = append(step.Flags, fmt.Sprintf("kops %s keypair service-account%s", verb, id))
	}
	switch stage {
	case issuer.Trust:
		if step.Gate = "the cluster is healthy, and kOps has no other change to apply"; r.Incoming == nil {
			kops("create", "")
		}
	case issuer.Switch:
		if step.Gate = "every API server accepts NEW"; w.LeadTime > 0 {
			step.Gate += ", and it has been served for " + span(w.LeadTime)
			step.Waits = []string{"first, up to " + span(w.LeadTime) + " for verifiers to fetch NEW"}
		}
		kops("promote", " "+incoming)
	default:
		step.Gate = "every API server signs with NEW"
		if !r.Compromised {
			step.Gate += ", and nothing holds a token of OLD: no pod, no IRSA client and no legacy Secret"
			if wait := w.tokenWait(); wait > 0 {
				step.Waits = []string{"first, " + span(wait) + " for pods to renew their tokens"}
			}
			step.Waits = append(step.Waits, "a soak of "+span(w.Soak)+" after the last server")
		}
		if which := w.evicts(); which != "" {
			step.Restarts = []string{"first, " + which}
		}
		for _, key := range slices.Backward(r.Outgoing) {
			if key.ID != "" {
				kops("distrust", " "+key.ID)
			}
		}
	}
	if w.Terraform {
		step.Flags = append(step.Flags, "kops update cluster --target=terraform # yours to run, and then terraform apply")
	} else {
		step.Flags = append(step.Flags, "kops update cluster --yes")
	}
	return step
}

func (w writer) keyRollback() (ways []Fact) {
	if w.Migration.Leaked() {
		return []Fact{{"None", "OLD has leaked, so neither rollback nor the canary restores it."}}
	}
	for _, stage := range w.stages {
		ways = append(ways, Fact{"From " + string(stage), wayBack(stage) + map[issuer.Stage]string{
			issuer.Trust:  "It distrusts NEW. If NEW has signed by then, its tokens must first be gone, as OLD's before the drop.",
			issuer.Switch: "OLD signs again.",
			issuer.Drop:   "kOps keeps a distrusted key, so old tokens work again. STS takes them once it has fetched the keys anew.",
		}[stage]})
	}
	return ways
}

func (w writer) keyAWSChanges() (changes []string) {
	if d := w.Cluster.Fields.Discovery; d != nil && w.has(issuer.Trust) {
		changes = append(changes, "at trust, kops adds NEW to the published keys in "+d.Store)
	}
	if w.Cluster.Fields.Discovery != nil && w.has(issuer.Drop) {
		changes = append(changes, "at the drop, kops takes OLD out of the published keys, before any server is replaced")
	}
	return append(changes, eachStage, "no IAM role or provider changes")
}
