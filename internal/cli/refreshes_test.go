package cli

import (
	"strings"
	"testing"

	"issuer-migrate/pkg/issuer"
)

func TestARestartIsSuggestedOnlyWhereItHelps(t *testing.T) {
	const needed, all = "Replace it: `issuer-migrate refresh --needed --yes`.", "To be done sooner, replace it: `issuer-migrate refresh --yes`."
	for name, test := range map[string]struct {
		refresh string
		found   issuer.Check
		want    string
	}{
		"a node that can't be probed": {"system", issuer.Check{ID: "holders.nodes", Result: issuer.Unknown}, ""},
		"a caller outside":            {"system", issuer.Check{ID: "holders.outside", Result: issuer.Fail}, ""},
		"a pasted token":              {"system", issuer.Check{ID: "holders.secrets", Result: issuer.Fail, Remedy: needed}, ""},
		"a bare pod":                  {"system", issuer.Check{ID: "holders.pods", Result: issuer.Fail, Remedy: "It can't be evicted."}, ""},
		"a pod that holds on":         {"system", issuer.Check{ID: "holders.pods", Result: issuer.Fail, Remedy: needed}, "needed"},
		"one that was tried":          {"needed", issuer.Check{ID: "holders.pods", Result: issuer.Fail, Remedy: needed}, ""},
		"a pod that may clear":        {"system", issuer.Check{ID: "holders.pods", Result: issuer.Waiting, Remedy: all}, "needed all"},
		"the same, under needed":      {"needed", issuer.Check{ID: "holders.pods", Result: issuer.Waiting, Remedy: all}, "all"},
	} {
		in := &invocation{args: []string{"apply", "--yes"}}
		in.cmd = newApply(in)
		if err := in.cmd.Flags().Set("refresh", test.refresh); err != nil {
			t.Fatal(err)
		}
		var got []string
		for _, line := range in.remedies(issuer.Checks{test.found}) {
			if _, value, ok := strings.Cut(line, "--refresh "); ok {
				got = append(got, strings.Fields(value)[0])
			}
		}
		if strings.Join(got, " ") != test.want {
			t.Errorf("%s: got --refresh %q, want %q", name, got, test.want)
		}
	}
}
