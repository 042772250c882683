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
	// Fix is what opens the check, as data. Commands are made from it, never from Remedy.
	Fix Fix `json:"fix,omitzero"`
}

// Fix says what opens a check that blocks or waits. The zero value means that a
// person must act on the remedy or, for a Waiting result, that time will do it.
type Fix struct {
	Action Action `json:"action"`
	// Flag is the flag of GiveFlag, with its dashes and any value.
	Flag string `json:"flag,omitempty"`
}

// Action is a kind of Fix.
type Action string

// The actions.
const (
	// Evict: only a new pod clears it, and --refresh needed makes one.
	Evict Action = "evict"
	// EvictAll: it waits, or can't be proven, and --refresh all clears it now.
	EvictAll Action = "evict-all"
	// GiveFlag: the same command with Fix.Flag goes through.
	GiveFlag Action = "flag"
	// Consent: nothing is broken, and a waiver of the finding is the user's consent to what it says.
	Consent Action = "consent"
	// Publish: `publish --yes` puts in place what is missing.
	Publish Action = "publish"
	// RunWithYes: any run with --yes records what is missing.
	RunWithYes Action = "record"
)

// WithFix returns the check with the action that opens it.
func (c Check) WithFix(action Action) Check {
	c.Fix = Fix{Action: action}
	return c
}

// WithFlag returns the check with the flag that opens it.
func (c Check) WithFlag(flag string) Check {
	c.Fix = Fix{Action: GiveFlag, Flag: flag}
	return c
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

// OrPass returns the findings or, if there are none, a pass with the message.
func OrPass(id string, findings Checks, message string) Checks {
	if len(findings) > 0 {
		return findings
	}
	return Checks{{ID: id, Result: Pass, Message: message}}
}

// WithRemedy returns the check with a formatted remedy.
func (c Check) WithRemedy(format string, args ...any) Check {
	c.Remedy = fmt.Sprintf(format, args...)
	return c
}
