package issuer

import (
	"fmt"
	"slices"
	"time"
)

// Result is the outcome of a check.
type Result string

// The results. Fail and Unknown block; Waiting holds things up for a while.
const (
	Pass    Result = "pass"
	Warn    Result = "warn"
	Fail    Result = "fail"
	Unknown Result = "unknown" // could not be looked at
	Waiting Result = "waiting" // clears by itself
	Waived  Result = "waived"
)

// Check is one finding. A check that finds several things wrong appears once
// for each, with the same ID. docs/checks.md describes every ID.
type Check struct {
	ID     string `json:"id"`
	Result Result `json:"result"`
	// Message says what was found. It names the subject and stands by itself.
	Message string `json:"message"`
	// Remedy says what to do about it.
	Remedy string `json:"remedy"`
	// Subject is the NAMESPACE/NAME of the object found, or the name of a node or role.
	Subject string `json:"subject,omitempty"`
	// Owner is the NAMESPACE/NAME of the workload that the subject belongs to.
	Owner string `json:"owner,omitempty"`
	// Until is the earliest time at which a Waiting result can clear.
	Until time.Time `json:"until,omitzero"`
	// Reason is why a Waived finding was waived, if the user has said.
	Reason string `json:"reason,omitempty"`
}

// Blocks reports whether the result is Fail or Unknown.
func (c Check) Blocks() bool {
	return c.Result == Fail || c.Result == Unknown
}

// Checks is a list of findings, in the order in which they are reported.
type Checks []Check

// Blocked reports whether any check is Fail or Unknown.
func (cs Checks) Blocked() bool {
	return slices.ContainsFunc(cs, Check.Blocks)
}

// Waiting reports whether any check is Waiting, and the latest of their times.
func (cs Checks) Waiting() (until time.Time, waiting bool) {
	for _, c := range cs {
		if c.Result != Waiting {
			continue
		}
		waiting = true
		if c.Until.After(until) {
			until = c.Until
		}
	}
	return until, waiting
}

// Open reports whether nothing blocks and nothing is waited for.
func (cs Checks) Open() bool {
	_, waiting := cs.Waiting()
	return !waiting && !cs.Blocked()
}

// distinct returns the checks with each finding once, as it first appears.
func (cs Checks) distinct() Checks {
	var once Checks
	for _, c := range cs {
		if !slices.ContainsFunc(once, func(seen Check) bool { return seen.ID == c.ID && seen.Message == c.Message }) {
			once = append(once, c)
		}
	}
	return once
}

// Found returns a check with a formatted message and no remedy yet.
func Found(id string, result Result, format string, args ...any) Check {
	return Check{ID: id, Result: result, Message: fmt.Sprintf(format, args...)}
}

// WithRemedy returns the check with a formatted remedy.
func (c Check) WithRemedy(format string, args ...any) Check {
	c.Remedy = fmt.Sprintf(format, args...)
	return c
}
