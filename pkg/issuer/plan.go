package issuer

// Plan is what is left to do to reach the target. Text, JSON and apply share it.
type Plan struct {
	Cluster string `json:"cluster"`
	From    string `json:"from"`
	To      string `json:"to"`
	// Stage is where the cluster, or the manifest, stands.
	Stage Stage `json:"stage,omitempty"`
	// Changes is true if any stage is left.
	Changes bool `json:"changes"`
	// Steps are the stages still to do.
	Steps []Step `json:"stages"`
	// AWS lists what is made in AWS before the switch.
	AWS    []Object `json:"aws"`
	Checks Checks   `json:"checks"`
}

// Step is the work of one stage.
type Step struct {
	Name    Stage    `json:"name"`
	Issuers Issuers  `json:"issuers"`
	Flags   []string `json:"flags"`
	// Fields are the values of the spec in this stage.
	Fields Fields `json:"fields"`
	// Diff is the change to the manifest, as a unified diff. The planner
	// leaves it empty: it doesn't see the manifest's text.
	Diff string `json:"diff"`
	// Gate says what must hold before the stage.
	Gate string `json:"gate"`
	// Restarts says what the stage restarts.
	Restarts []string `json:"restarts"`
	// Waits says how long the stage is expected to take, and why.
	Waits []string `json:"waits"`
}

// Object is something that a migration makes in AWS.
type Object struct {
	Kind   string `json:"kind"`
	Name   string `json:"name"`
	Detail string `json:"detail,omitempty"`
}
