package cli

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// usage prints a command's usage within 80 columns. It is not a template, since
// one reachable text/template turns off the linker's removal of dead code, and
// doubles the binary.
func usage(cmd *cobra.Command) error {
	var b strings.Builder
	line := cmd.UseLine()
	if cmd.HasAvailableSubCommands() {
		line = cmd.CommandPath() + " COMMAND"
	}
	fmt.Fprintf(&b, "Usage:\n  %s\n", line)
	if cmd.HasExample() {
		fmt.Fprintf(&b, "\nExamples:\n%s\n", cmd.Example)
	}
	others := &cobra.Group{Title: "Other commands:"}
	if len(cmd.Groups()) == 0 {
		others.Title = "Commands:"
	}
	for _, group := range append(cmd.Groups(), others) {
		title := "\n" + group.Title + "\n"
		for _, sub := range cmd.Commands() {
			if sub.GroupID == group.ID && sub.IsAvailableCommand() {
				fmt.Fprintf(&b, "%s  %-11s %s\n", title, sub.Name(), sub.Short)
				title = ""
			}
		}
	}
	list := func(title string, belongs func(name string) bool) {
		group := pflag.NewFlagSet(title, pflag.ContinueOnError)
		group.SortFlags = false
		cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
			if belongs(f.Name) {
				group.AddFlag(f)
			}
		})
		if group.HasAvailableFlags() {
			fmt.Fprintf(&b, "\n%s:\n%s", title, group.FlagUsagesWrapped(80))
		}
	}
	if cmd.Flags().Changed("help-all") {
		list("Flags", func(name string) bool { return groupOf(name) == "" })
		for _, group := range flagGroups {
			list(group.title, func(name string) bool { return groupOf(name) == group.title })
		}
	} else {
		chosen := strings.Fields(cmd.Annotations[chosenFlags] + " output verbose help-all")
		list("Flags", func(name string) bool { return name != "help" && groupOf(name) == "" || slices.Contains(chosen, name) })
	}
	_, err := io.WriteString(cmd.OutOrStderr(), b.String())
	return err
}

func addHelpAll(cmd *cobra.Command) {
	cmd.Flags().BoolFunc("help-all", "show every flag", func(string) error { return cmd.Flags().Set("help", "true") })
}

const chosenFlags = "chosen-flags"

// chosen is a command's annotation that names the grouped flags that a person chooses. --help shows those and the ungrouped.
func chosen(names string) map[string]string { return map[string]string{chosenFlags: names} }

// flagGroups are the headings of the flags that several commands share, each with one meaning.
var flagGroups = []struct{ title, names string }{
	{"The new issuer", "discovery-store to from bucket-region"},
	{"The run", "until owner refresh exclude"},
	{"AWS", "create-bucket create-cdn cdn-certificate allow-public-policy allow-role-edits role-arn service-account"},
	{"Looking for old tokens", "enable-audit scan-secrets window node-probe strict system-namespace audit-log probe-image probe-namespace probe-parallel probe-timeout"},
	{"Timing", "deadline timeout soak wait settle lead-time grace"},
	{"Waivers", "waive reason waiver-file"},
	{"The cluster and kops", "name state kops kubeconfig context cluster-only roll-arg update-arg"},
	{"Output", "output verbose help-all detailed-exitcode"},
}

func groupOf(flag string) string {
	for _, group := range flagGroups {
		if slices.Contains(strings.Fields(group.names), flag) {
			return group.title
		}
	}
	return ""
}
