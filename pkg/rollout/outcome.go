package rollout

import (
	"fmt"
	"slices"

	"issuer-migrate/pkg/issuer"
)

// Report is the result of a call that could work.
type Report struct {
	// Outcome alone says how the call ended. Checks say why.
	Outcome Outcome
	// Migration is the migration as far as it is known. To is empty if there is no target yet.
	Migration issuer.Migration
	// Stage is where the API servers stand at the end.
	Stage issuer.Stage
	// Toward is the stage that the call was headed for, or whose gate it judged. Back is true if that is an earlier one.
	Toward issuer.Stage
	Back   bool
	// Idle is true if no migration is under way: there is none, or it has ended.
	Idle   bool
	Checks issuer.Checks
	// Changes are what was changed or, without Yes, what would be.
	Changes []string
	// Holders are filled in by Tokens. Searched says where tokens were looked for.
	Holders  []issuer.Holder
	Searched []string
	Snippets []Snippet
	// Forecast is filled in by plans, and by the dry runs of Apply and Rollback.
	Forecast *Forecast
}

// Snippet is a text for the user to paste.
type Snippet struct {
	Title, Language, Text string
}

// Outcome is how a call ended. A call that failed has none.
type Outcome string

// The outcomes.
const (
	Done    Outcome = "done"
	Waiting Outcome = "waiting"
	Blocked Outcome = "blocked"
)

// OutcomeOf returns the best outcome that a call with these checks can have.
func OutcomeOf(checks issuer.Checks) Outcome {
	switch {
	case checks.Blocked():
		return Blocked
	case !checks.Open():
		return Waiting
	}
	return Done
}

// held ends a run early, and carries the findings that did it. Nothing that is noted afterwards can take them back.
type held struct {
	by issuer.Checks
}

func (h *held) Error() string { return fmt.Sprintf("held up by %s: %s", h.by[0].ID, h.by[0].Message) }

// stop ends a run that can't go on, whatever is waived. One of the checks must say why.
func stop(checks ...issuer.Check) error {
	by := unmet(checks)
	if len(by) == 0 {
		return fmt.Errorf("the run can't go on, and none of its %d checks says why; please report this", len(checks))
	}
	return &held{by}
}

// unmet returns the findings that block or wait.
func unmet(checks issuer.Checks) issuer.Checks {
	return slices.DeleteFunc(slices.Clone(checks), func(c issuer.Check) bool { return issuer.Checks{c}.Open() })
}

// conclude gives the report its outcome. h is nil for a run that has reached its end.
func (r *Report) conclude(h *held) {
	if h != nil {
		r.Checks = slices.DeleteFunc(r.Checks, func(c issuer.Check) bool {
			return issuer.Checks{c}.Open() && slices.ContainsFunc(h.by, func(by issuer.Check) bool {
				return by.ID == c.ID && (by.Message == c.Message || c.Result == issuer.Pass && c.Subject == by.Subject)
			})
		})
		r.Checks = distinct(append(r.Checks, h.by...))
	}
	r.Outcome = OutcomeOf(r.Checks)
}
