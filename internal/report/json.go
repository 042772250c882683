package report

import (
	"bufio"
	"cmp"
	jsonv1 "encoding/json"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"io"

	"issuer-migrate/internal/text/ticket"
	"issuer-migrate/pkg/issuer"
)

// schema opens every JSON report. Fields may be added within a version, but none is removed or changed.
type schema struct {
	SchemaVersion int `json:"schemaVersion"`
}

var currentSchema = schema{SchemaVersion: 1}

// writeJSON streams: the holders of a large cluster run to tens of megabytes. A
// nil slice comes out as [], which jq can iterate over.
func writeJSON(w io.Writer, value any) error {
	out := bufio.NewWriterSize(w, 64<<10)
	err := json.MarshalWrite(out, value, jsonv1.DefaultOptionsV1(), json.FormatNilSliceAsNull(false),
		jsontext.EscapeForHTML(false), jsontext.WithIndent("  "))
	if err == nil {
		err = out.WriteByte('\n')
	}
	return cmp.Or(err, out.Flush())
}

func planJSON(plan issuer.Plan, k ticket.Ticket, f Footer) any {
	return struct {
		schema
		issuer.Plan
		ticket.Ticket
		Footer
	}{currentSchema, plan, k, f}
}

func statusJSON(status issuer.Status, f Footer) any {
	return struct {
		schema
		issuer.Status
		Footer
	}{currentSchema, status, f}
}

func checksJSON(stage issuer.Stage, checks issuer.Checks, f Footer) any {
	return struct {
		schema
		Stage  issuer.Stage  `json:"stage,omitempty"`
		Checks issuer.Checks `json:"checks"`
		Footer
	}{currentSchema, stage, checks, f}
}

func holdersJSON(holders []issuer.Holder, checks issuer.Checks, f Footer) any {
	return struct {
		schema
		Holders []issuer.Holder `json:"holders"`
		Checks  issuer.Checks   `json:"checks"`
		Footer
	}{currentSchema, holders, checks, f}
}
