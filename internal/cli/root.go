// Package cli is the command line: flags and wiring in, a report out. It decides nothing about a migration.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"strings"
	"unicode"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/klog/v2"

	"issuer-migrate/internal/report"
	"issuer-migrate/pkg/issuer"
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
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(30) // a large cluster's pods are most of the heap, and stay to the end
	}
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(140 << 20) // a soft limit: past it the collector works harder, and nothing fails
	}
	// client-go logs what it also returns.
	klog.SetLogger(logr.Discard())
	return run(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr)
}

func run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	root := newRoot()
	root.SetArgs(args)
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)
	err := root.ExecuteContext(ctx)
	if code, ok := errors.AsType[exit](err); ok {
		return int(code)
	}
	if err != nil {
		report.Error(stderr, err)
		return exitFailed
	}
	return 0
}

const program = "issuer-migrate"

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:   program,
		Short: "Change the service-account issuer of a running kOps cluster",
		Long: `issuer-migrate turns on IRSA, or renames the service-account issuer, on a
running kOps cluster without a rejected token. It goes in three stages: every
API server first accepts the new issuer (trust), then signs with it (switch),
and loses the old one only when nothing holds a token of it (drop).
rotate-key replaces the signing key in the same way.

Without --yes nothing changes, but tokens, verify, next and guard start
short-lived probe pods, some as root. Every flag but --yes, --record, --waive,
--reason, --compromised and --allow-... can also be set in the environment, as
ISSUER_MIGRATE_<FLAG>. A run with --yes refuses a variable that names no flag.

Exit codes: 0 done, 1 could not work, 2 changes pending (--detailed-exitcode),
3 blocked by a check, 4 waiting.`,
		Example: `  issuer-migrate plan --discovery-store s3://my-oidc/prod
  issuer-migrate apply --discovery-store s3://my-oidc/prod --owner kops \
    --wait 3h --yes`,
		Version:       release(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w\nSee `%s --help`", err, cmd.CommandPath())
	})
	root.SetUsageFunc(usage)
	addHelpAll(root)
	for _, group := range []struct {
		title    string
		commands []func(*invocation) *cobra.Command
	}{
		{"Migrate:", []func(*invocation) *cobra.Command{newPlan, newApply, newRotateKey, newRollback, newCleanup, newEnable}},
		{"Look:", []func(*invocation) *cobra.Command{newStatus, newVerify, newWatch, newTokens, newReport}},
		{"Migrate from Git, step by step:", []func(*invocation) *cobra.Command{newNext, newGuard, newPublish, newRefresh}},
	} {
		root.AddGroup(&cobra.Group{ID: group.title, Title: group.title})
		for _, build := range group.commands {
			cmd := newCommand(build)
			cmd.GroupID = group.title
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

// invocation is one run of a command: its flags, its output, and the command line that it came from.
type invocation struct {
	settings
	cmd      *cobra.Command
	printer  report.Printer
	progress *report.Progress
	// typed has the words of each flag that was on the command line, not in the environment.
	typed [][]string
	// move is the migration or rotation that the engine has reported on.
	move issuer.Migration
}

func newCommand(build func(*invocation) *cobra.Command) *cobra.Command {
	in := &invocation{settings: defaults()}
	cmd := build(in)
	in.cmd = cmd
	var output string
	f := cmd.Flags()
	f.StringVarP(&output, "output", "o", "text", "`format`: text, json, markdown or junit")
	f.BoolVarP(&in.printer.Verbose, "verbose", "v", false, "also list what passed, and what needs nothing")
	addHelpAll(cmd)
	complete(cmd, "output", "text", "json", "markdown", "junit")
	f.SortFlags = false
	if cmd.Args == nil {
		cmd.Args, cmd.ValidArgsFunction = flagsOnly, cobra.NoFileCompletions
	}
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) (err error) {
		// These words come back in the commands that we print, where each must stay on its line.
		in.reason = strings.Join(strings.FieldsFunc(in.reason, unicode.IsControl), " ")
		f.Visit(func(f *pflag.Flag) {
			words := flagWords(f)
			if in.typed = append(in.typed, words); strings.ContainsFunc(strings.Join(words, ""), unicode.IsControl) {
				err = fmt.Errorf("--%s has a line end or another control character: %q", f.Name, f.Value)
			}
		})
		if err := errors.Join(err, in.readEnvironment()); err != nil {
			return err
		}
		in.printer.Out = cmd.OutOrStdout()
		if in.printer.Format, err = report.ParseFormat(output); err != nil {
			return err
		}
		return in.parse(f)
	}
	return cmd
}

func flagsOnly(cmd *cobra.Command, args []string) error {
	if len(args) > 0 {
		return fmt.Errorf("%s takes flags only, not %q: name the cluster with --name, and a manifest with -f\nSee `%s --help`", cmd.Name(), args[0], cmd.CommandPath())
	}
	return nil
}

func complete(cmd *cobra.Command, flag string, values ...string) {
	// This fails only for a flag that doesn't exist, which the completion test would show.
	_ = cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp))
}
