package cli

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"issuer-migrate/internal/report"
)

const variablePrefix = "ISSUER_MIGRATE_"

// isTypedOnly is true of consents, which in the environment would outlive the decision, and of flags that replace the command.
func isTypedOnly(flag string) bool {
	return slices.Contains([]string{"yes", "record", "waive", "reason", "compromised", "help", "help-all", "version"}, flag) || strings.HasPrefix(flag, "allow-")
}

// readEnvironment fills in the flags that weren't typed. A variable is passed over in silence
// only if it is for another command, since a pipeline sets them once for all its steps.
func (in *invocation) readEnvironment() error {
	var errs []error
	flags := in.cmd.Flags()
	warn := func(format string, args ...any) { report.Warning(in.cmd.ErrOrStderr(), fmt.Sprintf(format, args...)) }
	for _, setting := range slices.Sorted(slices.Values(os.Environ())) {
		variable, value, _ := strings.Cut(setting, "=")
		name, ours := strings.CutPrefix(variable, variablePrefix)
		name = strings.ToLower(strings.ReplaceAll(name, "_", "-"))
		known := slices.ContainsFunc(in.cmd.Root().Commands(), func(cmd *cobra.Command) bool { return cmd.Flags().Lookup(name) != nil })
		switch f := flags.Lookup(name); {
		case !ours || value == "":
		case isTypedOnly(name):
			warn("%s is ignored: --%s counts only on the command line.", variable, name)
		case !known && in.config.Yes:
			// It may be a misspelt --exclude.
			errs = append(errs, fmt.Errorf("%s is set, and no command has a flag --%s. Correct it or unset it", variable, name))
		case !known:
			warn("%s is ignored: no command has a flag --%s. A run with --yes refuses it.", variable, name)
		case f == nil && flags.Lookup("refresh") != nil && slices.Contains([]string{"namespace", "selector"}, name):
			warn("%s is ignored: it narrows only the command refresh. To spare pods here, use --exclude.", variable)
		case f == nil, f.Changed && name != "exclude": // one more exclusion must not lift the others
		default:
			values := []string{value}
			if name == "roll-arg" || name == "update-arg" {
				values = strings.Fields(value)
			}
			for _, v := range values {
				if err := flags.Set(name, v); err != nil {
					errs = append(errs, fmt.Errorf("%s: %w", variable, err))
				}
			}
		}
	}
	return errors.Join(errs...)
}
