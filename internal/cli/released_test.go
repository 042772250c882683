package cli

import (
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"issuer-migrate/internal/released"
	"issuer-migrate/pkg/issuer"
	"issuer-migrate/pkg/rollout"
)

// freshCommand returns a command whose flags have not been set, with those that cobra adds when it runs.
func freshCommand(t *testing.T, path string) *cobra.Command {
	t.Helper()
	root := newRoot()
	root.InitDefaultHelpCmd()
	cmd, _, err := root.Find(strings.Fields(path)[1:])
	if err != nil {
		t.Fatal(err)
	}
	cmd.SetErr(io.Discard)
	cmd.InitDefaultHelpFlag()
	cmd.InitDefaultVersionFlag()
	return cmd
}

// Each property of a flag is a line of its own, so a flag may gain one, such as being repeatable.
func TestReleasedFlags(t *testing.T) {
	var lines []string
	for paths := []string{program}; len(paths) > 0; paths = paths[1:] {
		path := paths[0]
		cmd := freshCommand(t, path)
		lines = append(lines, path)
		for _, sub := range cmd.Commands() {
			paths = append(paths, sub.CommandPath())
		}
		cmd.Flags().VisitAll(func(f *pflag.Flag) {
			for _, property := range append(flagProperties(f), environmentProperty(t, path, f)) {
				lines = append(lines, path+" --"+f.Name+": "+property)
			}
		})
	}
	released.Check(t, "flags.txt", lines)
}

func flagProperties(f *pflag.Flag) []string {
	var properties []string
	switch kind := f.Value.Type(); {
	case f.NoOptDefVal != "" && f.Value.Set("true") == nil && f.Value.Set("false") == nil:
		properties = []string{"bool"}
	case f.NoOptDefVal != "":
		properties = []string{"optional " + kind}
	case kind == "stringArray":
		properties = []string{"string", "repeatable", "keeps commas"}
	case kind == "stringSlice":
		properties = []string{"string", "repeatable", "splits at commas"}
	default:
		properties = []string{kind}
	}
	if f.Shorthand != "" {
		properties = append(properties, "short -"+f.Shorthand)
	}
	return properties
}

// environmentProperty sets the flag's variable, and sees whether the command takes it.
func environmentProperty(t *testing.T, path string, f *pflag.Flag) string {
	t.Helper()
	variable := "ISSUER_MIGRATE_" + strings.ToUpper(strings.ReplaceAll(f.Name, "-", "_"))
	t.Setenv(variable, "1")
	defer t.Setenv(variable, "")
	if cmd := freshCommand(t, path); cmd.PreRunE != nil {
		// The value may be wrong for the flag, and then the error names the variable.
		if err := cmd.PreRunE(cmd, nil); cmd.Flag(f.Name).Changed || err != nil && strings.Contains(err.Error(), variable) {
			return "reads $" + variable
		}
	}
	return "not from the environment"
}

func TestReleasedExitCodes(t *testing.T) {
	t.Chdir(cases)
	var lines []string
	for meaning, command := range map[string]string{
		"done":                           "plan -f calico.yaml --discovery-store s3://example-oidc",
		"wrong usage":                    "plan --frobnicate",
		"unreadable input":               "plan -f missing.yaml --discovery-store s3://example-oidc",
		"changes pending":                "plan -f calico.yaml --discovery-store s3://example-oidc --detailed-exitcode",
		"blocked":                        "guard --base calico.yaml -f at-switch.yaml",
		"blocked, with changes pending":  "plan -f calico.yaml --discovery-store s3://example.oidc --detailed-exitcode",
		"nothing pending, in detail too": "plan -f at-drop.yaml --discovery-store s3://example-oidc/prod --detailed-exitcode",
	} {
		code, _, _ := execute(strings.Fields(command)...)
		lines = append(lines, fmt.Sprintf("%d: %s", code, meaning))
	}
	// Only a live cluster makes a command wait, so these go by the checks.
	for _, results := range [][]issuer.Result{
		{issuer.Pass}, {issuer.Warn}, {issuer.Waived}, {issuer.Waiting}, {issuer.Fail}, {issuer.Unknown}, {issuer.Waiting, issuer.Fail},
	} {
		var checks issuer.Checks
		for _, result := range results {
			checks = append(checks, issuer.Check{Result: result})
		}
		for _, pending := range []bool{false, true} {
			code, _ := exitFor(rollout.OutcomeOf(checks), pending).(exit) //nolint:errorlint // never wrapped
			lines = append(lines, fmt.Sprintf("%d: checks %v, changes pending: %t", int(code), results, pending))
		}
	}
	released.Check(t, "exit-codes.txt", lines)
}
