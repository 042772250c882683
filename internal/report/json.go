package report

import (
	"bufio"
	"cmp"
	jsonv1 "encoding/json"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"io"
	"strings"

	"issuer-migrate/internal/english"
	"issuer-migrate/internal/text/ticket"
	"issuer-migrate/pkg/issuer"
)

// schema opens every JSON report. Fields may be added within a version, but none is removed or changed.
type schema struct {
	SchemaVersion int `json:"schemaVersion"`
}

var currentSchema = schema{SchemaVersion: 1}

// withoutControls drops the control characters that JSON doesn't escape, since JSON is read in terminals too.
var withoutControls = json.MarshalToFunc(func(out *jsontext.Encoder, s string) error {
	return out.WriteToken(jsontext.String(strings.Map(func(r rune) rune {
		if r > '~' && english.IsControl(r) {
			return -1
		}
		return r
	}, s)))
})

// writeJSON streams: the holders of a large cluster run to tens of megabytes. A
// nil slice comes out as [], which jq can iterate over.
func writeJSON(w io.Writer, value any) error {
	out := bufio.NewWriterSize(w, 64<<10)
	err := json.MarshalWrite(out, value, jsonv1.DefaultOptionsV1(), json.FormatNilSliceAsNull(false),
		jsontext.EscapeForHTML(false), jsontext.WithIndent("  "), json.WithMarshalers(withoutControls))
	if err == nil {
		err = out.WriteByte('\n')
	}
	return cmp.Or(err, out.Flush())
}

func planJSON(plan issuer.Plan, k ticket.Ticket, c Conclusion) any {
	return struct {
		schema
		issuer.Plan
		ticket.Ticket
		Conclusion
	}{currentSchema, plan, k, c}
}

func statusJSON(status issuer.Status, c Conclusion) any {
	return struct {
		schema
		issuer.Status
		Conclusion
	}{currentSchema, status, c}
}

func checksJSON(stage issuer.Stage, checks issuer.Checks, f *ticket.Forecast, c Conclusion) any {
	return struct {
		schema
		Stage  issuer.Stage  `json:"stage,omitempty"`
		Checks issuer.Checks `json:"checks"`
		*ticket.Forecast
		Conclusion
	}{currentSchema, stage, checks, f, c}
}

func holdersJSON(holders []issuer.Holder, checks issuer.Checks, c Conclusion) any {
	return struct {
		schema
		Holders []issuer.Holder `json:"holders"`
		Checks  issuer.Checks   `json:"checks"`
		Conclusion
	}{currentSchema, holders, checks, c}
}
