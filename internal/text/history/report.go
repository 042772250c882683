package history

import (
	"slices"
	"strings"
	"time"

	"issuer-migrate/internal/check"
	"issuer-migrate/internal/english"
	"issuer-migrate/pkg/issuer"
)

// Report is a history, summed up.
type Report struct {
	Cluster string `json:"cluster"`
	From    string `json:"from"`
	To      string `json:"to"`
	// Rotation is set where the move is one of the signing key.
	Rotation *issuer.Rotation `json:"rotation,omitempty"`
	Proof    Proof            `json:"proof"`
	// Runs has each combination of operator, version and command once.
	Runs    []Operator `json:"runs"`
	Stages  []Span     `json:"stages"`
	Entries []Entry    `json:"entries"`
	Omitted int        `json:"omitted"`
}

// Proof is what the record has to show for the last stage that was tried. Nothing of an earlier try is in it.
type Proof struct {
	Stage issuer.Stage `json:"stage"`
	// Checks counts the gate's checks by result. Gate has those about old tokens, and those that were waived.
	Checks   map[issuer.Result]int `json:"checks,omitempty"`
	Gate     []Finding             `json:"gate"`
	Searched []string              `json:"searched"`
	Canary   []Finding             `json:"canary"`
	// Roles are the last that were assumed since the servers began to sign as they do.
	Roles []Finding `json:"roles"`
	// Served and Gone are for a rotation: the lead time before the signer took over, and the proof that a key is gone.
	Served []Finding `json:"served,omitempty"`
	Gone   []Finding `json:"gone,omitempty"`
}

// Operator is a Run, with the times of its first and last entry.
type Operator struct {
	Run
	First time.Time `json:"first"`
	Last  time.Time `json:"last"`
}

// Span is one try at a stage. A time that no run has recorded is zero.
type Span struct {
	Stage issuer.Stage `json:"stage"`
	Gate  time.Time    `json:"gateOpened,omitzero"`
	Began time.Time    `json:"began,omitzero"`
	Ended time.Time    `json:"ended,omitzero"`
}

// Report sums up the history of a cluster whose last migration is m.
func (h History) Report(cluster string, m issuer.Migration) Report {
	r := Report{Cluster: cluster, From: m.From, To: m.To, Rotation: m.Rotation, Entries: h.Entries, Omitted: h.Omitted}
	for _, e := range h.Entries {
		i := slices.IndexFunc(r.Runs, func(o Operator) bool { return o.Run == e.Run })
		if i < 0 {
			i, r.Runs = len(r.Runs), append(r.Runs, Operator{Run: e.Run, First: e.At})
		}
		r.Runs[i].Last = e.At
		if e.Earlier || e.Kind != Gate && e.Kind != Began && e.Kind != Ended {
			continue
		}
		if last := len(r.Stages) - 1; last < 0 || r.Stages[last].Stage != e.Stage || !r.Stages[last].Ended.IsZero() {
			r.Stages = append(r.Stages, Span{Stage: e.Stage})
			r.Proof.begin(e.Stage)
		}
		r.Proof.add(e)
		// A run that carries on passes the gate again, and the stage has begun all the same.
		switch span := &r.Stages[len(r.Stages)-1]; {
		case e.Kind == Ended:
			span.Ended = e.At
		case !span.Began.IsZero():
		case e.Kind == Gate:
			span.Gate = e.At
		default:
			span.Began = e.At
		}
	}
	return r
}

// begin forgets what an earlier try has shown. A role and a lead time stay proven only from the switch to the drop, and back.
func (p *Proof) begin(stage issuer.Stage) {
	if stage != issuer.Drop && stage != issuer.Switch {
		p.Roles, p.Served = nil, nil
	}
	*p = Proof{Stage: stage, Roles: p.Roles, Served: p.Served}
}

func (p *Proof) add(e Entry) {
	where := func(keep func(Finding) bool) []Finding {
		return slices.DeleteFunc(slices.Clone(e.Evidence), func(f Finding) bool { return !keep(f) })
	}
	// A run that carries on passes the gate again, and may not need to search.
	if e.Kind == Gate && (p.Checks == nil || len(e.Searched) > 0) {
		p.Checks, p.Searched = map[issuer.Result]int{}, e.Searched
		for _, f := range e.Evidence {
			p.Checks[f.Result] += f.Count
		}
		p.Gate = where(func(f Finding) bool { return strings.HasPrefix(f.ID, "holders.") || f.Result == issuer.Waived })
	}
	if e.Kind == Ended {
		p.Canary = where(func(f Finding) bool { return f.ID == check.DropCanary })
		p.Gone = where(func(f Finding) bool { return f.ID == check.KeysGone })
	}
	if served := where(func(f Finding) bool { return f.ID == check.KeysServed }); len(served) > 0 && e.Stage == issuer.Switch {
		p.Served = served
	}
	if roles := where(func(f Finding) bool { return f.ID == check.STSAssumeRole && f.Result == issuer.Pass }); len(roles) > 0 {
		p.Roles = roles
	}
}

// Summary says in a sentence how far the record goes.
func (r Report) Summary() string {
	if len(r.Entries) == 0 {
		return "The record has no history: nothing has happened yet, or an earlier release wrote it."
	}
	if len(r.Stages) == 0 {
		return "No stage has begun."
	}
	last := r.Stages[len(r.Stages)-1]
	if last.Ended.IsZero() {
		return "The end of the stage " + string(last.Stage) + " is not on record."
	}
	return "Every API server reached the stage " + string(last.Stage) + " at " + last.Ended.UTC().Format(time.RFC3339) + "."
}

// Caveats says how far the report can be trusted.
func (r Report) Caveats() []string {
	if len(r.Entries) == 0 {
		return nil
	}
	notes := []string{"Names and times are those of the machines that made the runs. Whoever may edit the record in the cluster can change them."}
	if r.Rotation != nil && r.Rotation.Compromised {
		notes = append(notes, "The old key was treated as compromised: none of its tokens was waited for.")
	}
	if r.Omitted > 0 {
		notes = append(notes, "To keep the record small, "+english.Number(r.Omitted)+" of the oldest entries were dropped.")
	}
	return notes
}
