package rollout

import (
	"issuer-migrate/internal/engine"
	"issuer-migrate/pkg/issuer"
)

// Report is the outcome of a call.
type Report struct {
	// Migration is the migration as far as it is known. To is empty if there is no target yet.
	Migration issuer.Migration
	// Stage is where the API servers stand at the end.
	Stage  issuer.Stage
	Checks issuer.Checks
	// Changes are what was changed or, without Yes, what would be.
	Changes []string
	// Holders are filled in by Tokens.
	Holders []issuer.Holder
	// Snippets are texts for the user to paste.
	Snippets []Snippet
	// Toward is the stage that Apply or Rollback was headed for, or whose gate another call judged.
	Toward issuer.Stage
}

// Forecast is a plan, with what the cluster and AWS show about one run of Apply.
type Forecast struct {
	Plan issuer.Plan
	// Spec is the spec as kOps prints it.
	Spec      []byte
	Migration issuer.Migration
	Servers   []issuer.Server
	// Restarts are the pods that would be evicted, as of now, and AWSChanges is what
	// publishing would change. Each is nil if it could not be told, or lies beyond the run.
	Restarts   []issuer.Holder
	AWSChanges []string
}

// Snippet is a policy, a piece of Terraform or the like.
type Snippet struct {
	Title, Language, Text string
}

// Step is the edit that takes a manifest one stage on, or back.
type Step struct {
	Stage issuer.Stage
	// Fields are the values to set. They are nil if the gate is closed or no stage is left.
	Fields *issuer.Fields
	// Groups are the instance groups that have yet to be rolled for the stage.
	Groups []string
	// AllGroups is true if a server's group is not known, as without kops. Groups
	// is then incomplete, and every group that runs an API server is to be rolled.
	AllGroups bool
	// KeepRoles is true if `kops update` must carry issuer.LifecycleOverride.
	KeepRoles bool
	// SignerChanges is true if the stage has another issuer sign. Provider is then the
	// ARN of its IAM provider, if kOps is to manage that.
	SignerChanges bool
	Provider      string
}

func reportOf(r engine.Report, err error) (Report, error) {
	report := Report{Migration: r.Migration, Stage: r.Stage, Checks: r.Checks, Changes: r.Changes, Holders: r.Holders, Toward: r.Toward}
	for _, s := range r.Snippets {
		report.Snippets = append(report.Snippets, Snippet(s))
	}
	return report, err
}
