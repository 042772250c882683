package cli

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"issuer-migrate/internal/check"
	"issuer-migrate/internal/report"
	"issuer-migrate/internal/shell"
	"issuer-migrate/pkg/issuer"
	"issuer-migrate/pkg/rollout"
)

// outcome maps checks to the exit code. pending is true if --detailed-exitcode has changes to report.
func outcome(checks issuer.Checks, pending bool) error {
	switch _, waiting := checks.Waiting(); {
	case checks.Blocked():
		return exit(exitBlocked)
	case waiting:
		return exit(exitWaiting)
	case pending:
		return exit(exitPending)
	}
	return nil
}

// finish prints a report. footer is what to say if the checks are open; if they
// aren't, it says why not and what to run next.
func (in *invocation) finish(r rollout.Report, footer report.Footer, pending bool) error {
	if !r.Checks.Open() {
		footer.Summary, footer.Next = heldUp(r.Checks), in.remedies(r.Checks)
	}
	if r.Checks.Open() {
		// That warning says how long some pods would have to wait, and none does.
		r.Checks = slices.DeleteFunc(r.Checks, func(c issuer.Check) bool { return c.ID == check.HoldersStale && c.Result == issuer.Warn })
	}
	for _, s := range r.Snippets {
		footer.Blocks = append(footer.Blocks, report.Block(s))
	}
	if err := in.printer.Checks(in.cmd.Name(), r.Stage, r.Checks, footer); err != nil {
		return err
	}
	return outcome(r.Checks, pending)
}

// heldUp is the summary of checks that aren't open.
func heldUp(checks issuer.Checks) string {
	var ids []string
	for _, c := range checks {
		if c.Blocks() && !slices.Contains(ids, c.ID) {
			ids = append(ids, c.ID)
		}
	}
	if len(ids) > 0 {
		return "Blocked by " + strings.Join(ids, ", ") + ". Follow the remedies, then run this again."
	}
	until, _ := checks.Waiting()
	return fmt.Sprintf("Waiting: nothing is wrong. Come back at %s.", until.UTC().Format(time.RFC3339))
}

// remedies are the commands most likely to open the checks. This very command is among them only if it has to wait.
func (in *invocation) remedies(checks issuer.Checks) []string {
	holds := func(prefix string) bool {
		return slices.ContainsFunc(checks, func(c issuer.Check) bool {
			return strings.HasPrefix(c.ID, prefix) && (c.Blocks() || c.Result == issuer.Waiting)
		})
	}
	name := in.cmd.Name()
	rolls := name == "apply" || name == "rollback"
	var next []string
	switch {
	case holds(check.SpecOwner):
		return []string{
			in.again("--owner", "kops") + " # if nothing else writes the spec",
			in.command("next", "-f", "FILE") + " # if Git or Terraform does",
		}
	case holds(check.DropRetry):
		// Not this command again: it may carry the waiver, and would get tokens rejected once more.
		return []string{in.command("tokens")}
	case holds(check.HoldersUnproven):
	case holds("holders.") && rolls:
		return in.refreshes(checks)
	case name != "refresh" && restartHelps(checks, "refresh --needed --yes"),
		name != "refresh" && !rolls && holds(check.SwitchTime) && !checks.Blocked():
		next = append(next, in.command("refresh", "--needed", "--yes"))
	case name != "refresh" && restartHelps(checks, "refresh --yes"):
		next = append(next, in.command("refresh", "--yes")+" # to be done sooner, restarting every old pod")
	case !rolls && name != "publish" && (holds(check.DiscoveryServed) || holds(check.DiscoveryProvider)):
		next = append(next, in.command("publish", "--yes"))
	}
	if !checks.Blocked() {
		return append(next, in.again()+" # at that time")
	}
	if flags := in.flagsAskedFor(checks); len(flags) > 0 {
		next = append(next, in.again(flags...)+" # if you agree to what that changes")
	}
	return next
}

// restartHelps reports whether the remedy for a pod or a host copy that is in the way names this command.
func restartHelps(checks issuer.Checks, command string) bool {
	return slices.ContainsFunc(checks, func(c issuer.Check) bool {
		return (c.ID == check.HoldersPods || c.ID == check.HoldersHost) && !issuer.Checks{c}.Open() && strings.Contains(c.Remedy, command)
	})
}

// refreshes are the ways on for a roll that holders stand in the way of. A wider --refresh is among them only if it would clear one.
func (in *invocation) refreshes(checks issuer.Checks) (next []string) {
	which := rollout.Refresh(in.cmd.Flag("refresh").Value.String())
	narrow := which == rollout.RefreshSystem || which == rollout.RefreshNone
	needed, unproven := restartHelps(checks, "refresh --needed --yes"), restartHelps(checks, "refresh --yes")
	if narrow && (needed || unproven && !checks.Blocked()) {
		next = append(next, in.again("--refresh", "needed", "--wait", "3h")+" # restarts only what won't clear by itself")
	}
	if !checks.Blocked() {
		next = append(next, in.again()+" # at that time")
	}
	if which != rollout.RefreshAll && unproven {
		next = append(next, in.again("--refresh", "all")+" # now, restarting every old pod")
	}
	return next
}

// flagsAskedFor returns the permissions that the remedies name, and that this command takes but was not given.
func (in *invocation) flagsAskedFor(checks issuer.Checks) []string {
	var flags []string
	in.cmd.Flags().VisitAll(func(f *pflag.Flag) {
		permits := strings.HasPrefix(f.Name, "allow-") || f.Name == "create-bucket"
		if permits && f.Value.String() == "false" && slices.ContainsFunc(checks, func(c issuer.Check) bool { return c.Blocks() && strings.Contains(c.Remedy, "--"+f.Name) }) {
			flags = append(flags, "--"+f.Name)
		}
	})
	return flags
}

// again is this command line once more, with extra arguments.
func (in *invocation) again(extra ...string) string {
	return shell.Join(slices.Concat([]string{program}, in.args, extra)...)
}

// carried are the flags that say which cluster, which migration and what to leave alone, and so belong on the next command too.
var carried = []string{
	"discovery-store", "to", "from", "bucket-region", "name", "state", "kops", "kubeconfig", "context", "cluster-only",
	"create-bucket", "create-cdn", "cdn-certificate", "allow-public-policy", "allow-role-edits", "probe-image", "probe-namespace", "back",
	"update-arg", "roll-arg", "exclude", "waiver-file", "enable-audit",
}

// command is another of our commands, for the same cluster and migration.
func (in *invocation) command(name string, args ...string) string {
	words := []string{program, name}
	next, _, _ := in.cmd.Root().Find([]string{name})
	for _, f := range in.typed {
		if slices.Contains(carried, f.Name) && next.Flag(f.Name) != nil && !slices.Contains(args, "--"+f.Name) {
			words = append(words, flagWords(f)...)
		}
	}
	return shell.Join(append(words, args...)...)
}

// flagWords writes a flag as it would be typed.
func flagWords(f *pflag.Flag) []string {
	if list, ok := f.Value.(pflag.SliceValue); ok {
		var words []string
		for _, value := range list.GetSlice() {
			words = append(words, "--"+f.Name+"="+value)
		}
		return words
	}
	switch value := f.Value.String(); {
	case f.Value.Type() != "bool":
		return []string{"--" + f.Name, value}
	case value == "true":
		return []string{"--" + f.Name}
	case f.DefValue == "true":
		return []string{"--" + f.Name + "=false"}
	}
	return nil
}

// describe names a stage's issuers in a sentence.
func describe(stage issuer.Stage, m issuer.Migration) string {
	switch stage {
	case issuer.Initial:
		return fmt.Sprintf("Every API server signs with %s, and doesn't accept the new issuer.", m.From)
	case issuer.Trust:
		return fmt.Sprintf("Every API server signs with %s, and accepts %s too.", m.From, m.To)
	case issuer.Switch:
		return fmt.Sprintf("Every API server signs with %s, and still accepts %s. The cluster can stay like this for good.", m.To, m.From)
	case issuer.Drop:
		return fmt.Sprintf("Every API server signs with %s, and the old issuer is gone.", m.To)
	}
	return "The API servers are not all at one stage."
}

// listed is a block with one change a line.
func listed(title string, changes []string) []report.Block {
	if len(changes) == 0 {
		return nil
	}
	return []report.Block{{Title: title, Text: strings.Join(changes, "\n") + "\n"}}
}
