package history

import (
	"slices"
	"time"

	"issuer-migrate/pkg/issuer"
)

// Report is a history, summed up.
type Report struct {
	Cluster string `json:"cluster"`
	From    string `json:"from"`
	To      string `json:"to"`
	// Runs has each combination of operator, version and command once.
	Runs    []Operator `json:"runs"`
	Stages  []Span     `json:"stages"`
	Entries []Entry    `json:"entries"`
	Omitted int        `json:"omitted"`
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
	r := Report{Cluster: cluster, From: m.From, To: m.To, Entries: h.Entries, Omitted: h.Omitted}
	for _, e := range h.Entries {
		i := slices.IndexFunc(r.Runs, func(o Operator) bool { return o.Run == e.Run })
		if i < 0 {
			i, r.Runs = len(r.Runs), append(r.Runs, Operator{Run: e.Run, First: e.At})
		}
		r.Runs[i].Last = e.At
		if e.Kind != Gate && e.Kind != Began && e.Kind != Ended {
			continue
		}
		if last := len(r.Stages) - 1; last < 0 || r.Stages[last].Stage != e.Stage || !r.Stages[last].Ended.IsZero() {
			r.Stages = append(r.Stages, Span{Stage: e.Stage})
		}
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
