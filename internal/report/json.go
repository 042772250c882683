package report

import (
	"encoding/json"
	"io"
	"slices"

	"issuer-migrate/pkg/issuer"
)

// schema opens every JSON report. Fields may be added within a version, but none is removed or changed.
type schema struct {
	SchemaVersion int `json:"schemaVersion"`
}

var currentSchema = schema{SchemaVersion: 1}

func writeJSON(w io.Writer, value any) error {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}

// list makes a nil slice come out as [], which jq can iterate over, and not as null.
func list[S ~[]E, E any](s S) S {
	if s == nil {
		return S{}
	}
	return s
}

func footerJSON(f Footer) Footer {
	return Footer{Summary: f.Summary, Notes: list(f.Notes), Blocks: list(f.Blocks), Next: list(f.Next)}
}

func planJSON(plan issuer.Plan, f Footer) any {
	plan.Steps, plan.AWS, plan.Checks = list(slices.Clone(plan.Steps)), list(plan.AWS), list(plan.Checks)
	for i := range plan.Steps {
		step := &plan.Steps[i]
		step.Issuers, step.Flags, step.Restarts, step.Waits = list(step.Issuers), list(step.Flags), list(step.Restarts), list(step.Waits)
	}
	return struct {
		schema
		issuer.Plan
		Footer
	}{currentSchema, plan, footerJSON(f)}
}

func statusJSON(status issuer.Status, f Footer) any {
	status.Servers, status.Checks = list(slices.Clone(status.Servers)), list(status.Checks)
	for i := range status.Servers {
		status.Servers[i].Issuers = list(status.Servers[i].Issuers)
	}
	return struct {
		schema
		issuer.Status
		Footer
	}{currentSchema, status, footerJSON(f)}
}

func checksJSON(stage issuer.Stage, checks issuer.Checks, f Footer) any {
	return struct {
		schema
		Stage  issuer.Stage  `json:"stage,omitempty"`
		Checks issuer.Checks `json:"checks"`
		Footer
	}{currentSchema, stage, list(checks), footerJSON(f)}
}

func holdersJSON(holders []issuer.Holder, checks issuer.Checks, f Footer) any {
	return struct {
		schema
		Holders []issuer.Holder `json:"holders"`
		Checks  issuer.Checks   `json:"checks"`
		Footer
	}{currentSchema, list(holders), list(checks), footerJSON(f)}
}
