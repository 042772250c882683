// Package cli is the command line: flags in, a report out.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/klog/v2"

	"issuer-migrate/internal/report"
)

// The exit codes. Where several apply, the order is 1, 3, 4, 2.
const (
	exitFailed  = 1
	exitPending = 2
	exitBlocked = 3
	exitWaiting = 4
)

// exit carries the code of a run whose report has been printed.
type exit int

func (e exit) Error() string { return fmt.Sprintf("exit status %d", int(e)) }

// Main runs the program as the process was called, and returns its exit code.
func Main() int {
	ctx := handleSignals()
	// client-go logs what it also returns.
	klog.SetLogger(logr.Discard())
	return run(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr)
}

func run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	root := newRoot(args)
	root.SetArgs(args)
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)
	err := root.ExecuteContext(ctx)
	if code, ok := errors.AsType[exit](err); ok {
		return int(code)
	}
	if err != nil {
		_, _ = fmt.Fprintf(stderr, "Error: %v\n", err)
		return exitFailed
	}
	return 0
}

const program = "issuer-migrate"

func newRoot(args []string) *cobra.Command {
	root := &cobra.Command{
		Use:   program,
		Short: "Change the service-account issuer of a running kOps cluster",
		Long: `issuer-migrate turns on IRSA, or renames the service-account issuer, on a
running kOps cluster without a rejected token. It goes in three stages: every
API server first accepts the new issuer (trust), then signs with it (switch),
and loses the old one only when nothing holds a token of it (drop).

Without --yes nothing changes, but tokens, verify, next, guard and refresh start
short-lived probe pods, some as root. Every flag but --yes, --waive, --reason
and --allow-... can also be set in the environment, as ISSUER_MIGRATE_<FLAG>.

Exit codes: 0 done, 1 could not work, 2 changes pending (--detailed-exitcode),
3 blocked by a check, 4 waiting.`,
		Example: `  issuer-migrate plan -f cluster.yaml --discovery-store s3://my-oidc/prod
  issuer-migrate apply --discovery-store s3://my-oidc/prod --owner kops --yes`,
		Version:       release(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w\nSee `%s --help`", err, cmd.CommandPath())
	})
	root.SetUsageFunc(usage)
	for _, group := range []struct {
		title    string
		commands []func(*invocation) *cobra.Command
	}{
		{"Migrate:", []func(*invocation) *cobra.Command{newPlan, newApply, newRollback, newCleanup}},
		{"Look:", []func(*invocation) *cobra.Command{newStatus, newVerify, newTokens, newReport}},
		{"Migrate from Git, step by step:", []func(*invocation) *cobra.Command{newNext, newGuard, newPublish, newRefresh}},
	} {
		root.AddGroup(&cobra.Group{ID: group.title, Title: group.title})
		for _, build := range group.commands {
			in := &invocation{args: args}
			cmd := build(in)
			cmd.GroupID = group.title
			in.attach(cmd)
			root.AddCommand(cmd)
		}
	}
	root.AddCommand(newVersion())
	root.InitDefaultCompletionCmd()
	for _, cmd := range root.Commands() {
		if cmd.Name() == "completion" {
			cmd.Short, cmd.Long = "Print a shell's completion script", "Print the completion script for bash, zsh, fish or PowerShell."
			cmd.Example = "  source <(issuer-migrate completion bash)"
		}
	}
	return root
}

// invocation is what every command has: its output, and the command line that it came from.
type invocation struct {
	cmd     *cobra.Command
	args    []string
	output  string
	printer report.Printer
	// typed are the flags that were on the command line, not in the environment.
	typed []*pflag.Flag
}

func (in *invocation) attach(cmd *cobra.Command) {
	in.cmd = cmd
	cmd.Flags().StringVarP(&in.output, "output", "o", "text", "`format` of the result: text, json, markdown or junit")
	complete(cmd, "output", "text", "json", "markdown", "junit")
	cmd.Flags().SortFlags = false
	cmd.ValidArgsFunction = cobra.NoFileCompletions
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if len(args) > 0 {
			return fmt.Errorf("%s takes flags only, not %q: name the cluster with --name, and a manifest with -f\nSee `%s --help`", cmd.Name(), args[0], cmd.CommandPath())
		}
		return nil
	}
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
		cmd.Flags().Visit(func(f *pflag.Flag) { in.typed = append(in.typed, f) })
		if err := readEnvironment(cmd.Flags()); err != nil {
			return err
		}
		format, err := report.ParseFormat(in.output)
		in.printer = report.Printer{Out: cmd.OutOrStdout(), Format: format, Brief: cmd.Name() != "verify"}
		return err
	}
}

func complete(cmd *cobra.Command, flag string, values ...string) {
	// This fails only for a flag that doesn't exist, which the completion test would show.
	_ = cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp))
}

// readEnvironment fills in the flags that weren't typed. Consent can't come from
// the environment, where it would outlive the decision.
func readEnvironment(flags *pflag.FlagSet) error {
	var errs []error
	flags.VisitAll(func(f *pflag.Flag) {
		variable := "ISSUER_MIGRATE_" + strings.ToUpper(strings.ReplaceAll(f.Name, "-", "_"))
		value := os.Getenv(variable)
		if f.Changed || value == "" || slices.Contains([]string{"help", "yes", "record", "waive", "reason"}, f.Name) || strings.HasPrefix(f.Name, "allow-") {
			return
		}
		values := []string{value}
		if f.Name == "roll-arg" || f.Name == "update-arg" {
			values = strings.Fields(value)
		}
		for _, v := range values {
			if err := flags.Set(f.Name, v); err != nil {
				errs = append(errs, fmt.Errorf("%s: %w", variable, err))
			}
		}
	})
	return errors.Join(errs...)
}
