// Package ticket turns a plan into what the approver of a change wants to know:
// how long it takes, what it disturbs, how it is undone, and what it may touch.
package ticket

import (
	"slices"
	"time"

	"issuer-migrate/pkg/issuer"
)

// Run is the run that is planned: its flags, and what is known of the cluster.
type Run struct {
	Migration issuer.Migration
	Until     issuer.Stage
	// Refresh is the value of --refresh.
	Refresh                           string
	CreateBucket, CreateCDN           bool
	AllowPublicPolicy, AllowRoleEdits bool
	NodeProbe, ScanSecrets            bool
	ProbeNamespace                    string
	Settle, Soak, Window, Wait        time.Duration
	// LogsClear is true if audit logs will be able to clear pods.
	LogsClear bool
	// LeadTime is how long a new key is served before it signs. Terraform is true if that applies kOps' changes.
	LeadTime  time.Duration
	Terraform bool

	Cluster issuer.Cluster
	// Live is nil for a plan from a manifest alone.
	Live *Live
}

// Live is what the cluster and AWS have shown.
type Live struct {
	// NoOldTokens is true for a way back on which NEW has never signed.
	NoOldTokens bool
	Servers     []issuer.Server
	Work        []Task
	// Restarts are the pods that the run would evict. It is nil if they could not be listed.
	Restarts    []Restart
	RestartTime time.Duration
	// AWS is what publishing would change. It is nil if that could not be told.
	AWS []string
}

// Task is something that a person must do, or agree to, before a stage. Unless it is Certain, only if its pod needs a restart.
type Task struct {
	Stage issuer.Stage `json:"stage"`
	issuer.Check
	Certain bool `json:"certain"`
}

// Restart is a pod that would be evicted. Unless it is Certain, only if it is not seen on a new token.
type Restart struct {
	issuer.Holder
	Certain bool
}

// Forecast is what a run asks and takes. A plan and a dry run share it.
type Forecast struct {
	// Work and Restarts need the live cluster.
	Work     []Task     `json:"work"`
	Restarts []Workload `json:"restarts"`
	Time     string     `json:"time"`
}

// The labels of the facts in an Overview that a Forecast has too.
const (
	TimeLabel = "Time"
	PodsLabel = "Restarts"
)

// Ticket is the part of a plan that is for the approver.
type Ticket struct {
	// Live is true if the cluster was looked at.
	Live     bool   `json:"live"`
	Overview []Fact `json:"overview"`
	Forecast
	// Rollback has the way back from each stage.
	Rollback []Fact `json:"rollback"`
	// AWS lists every change in AWS.
	AWS []string `json:"awsChanges"`
	// Canary is empty if the run ends before the drop.
	Canary   string `json:"canary"`
	Security []Fact `json:"security"`
}

// Fact is a labelled statement.
type Fact struct {
	Label string `json:"label"`
	Text  string `json:"text"`
}

// Workload is the pods of one controller that would be restarted.
type Workload struct {
	Namespace string `json:"namespace"`
	// Name is KIND/NAME.
	Name    string `json:"name"`
	Pods    int    `json:"pods"`
	Certain bool   `json:"certain"`
}

// Forecast describes a run through these stages, in either direction.
func (r Run) Forecast(stages []issuer.Stage) Forecast {
	w := writer{r, stages}
	f := Forecast{Restarts: w.workloads(), Time: w.total()}
	if r.Live != nil {
		f.Work = r.Live.Work
	}
	return f
}

// Write returns the plan as this run would carry it out, and its ticket.
func (r Run) Write(plan issuer.Plan) (issuer.Plan, Ticket) {
	plan.Steps = slices.DeleteFunc(slices.Clone(plan.Steps), func(s issuer.Step) bool { return r.Until.Before(s.Name) })
	plan.Changes = len(plan.Steps) > 0
	w := writer{Run: r}
	for _, step := range plan.Steps {
		w.stages = append(w.stages, step.Name)
	}
	if !w.has(issuer.Switch) {
		plan.AWS = nil
	}
	if !plan.Changes {
		return plan, Ticket{}
	}
	plan.AWS = w.objects(plan.AWS)
	if last := &plan.Steps[len(plan.Steps)-1]; last.Name == issuer.Drop {
		last.Restarts, last.Waits = w.dropWork(*last)
	}
	return plan, Ticket{
		Live: r.Live != nil, Overview: w.overview(), Forecast: r.Forecast(w.stages), Rollback: w.rollback(),
		AWS: w.awsChanges(plan.AWS), Canary: w.canary(), Security: w.security(),
	}
}

// writer is a Run, and the stages that it has left.
type writer struct {
	Run
	stages []issuer.Stage
}

func (w writer) has(stage issuer.Stage) bool { return slices.Contains(w.stages, stage) }

// removes reports whether the run takes an issuer or a key away, and so has to wait for its tokens to go.
func (w writer) removes() bool {
	return w.has(issuer.Drop) || w.has(issuer.Initial) && (w.Live == nil || !w.Live.NoOldTokens)
}
