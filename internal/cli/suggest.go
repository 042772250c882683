package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"issuer-migrate/internal/report"
	"issuer-migrate/internal/shell"
	"issuer-migrate/pkg/issuer"
	"issuer-migrate/pkg/rollout"
)

// cure is what the fixes of some checks come to, for one command.
type cure struct {
	// first are other commands to run before this one, each as its words.
	first [][]string
	// flags are added to this command, and waivers to this one or to the refresh that replaces it.
	flags, waivers [][]string
	// refresh says which pods must be replaced. It is empty if none must, or if this command does it already.
	refresh rollout.Refresh
	// hasty is true if replacing every old pod would end a wait.
	hasty, needsPerson bool
}

// cures returns the commands that open the checks, from their fixes alone. needsPerson is true if some check has no command.
func (in *invocation) cures(checks issuer.Checks, now time.Time) (next []string, needsPerson bool) {
	var c cure
	for _, check := range checks {
		if !(issuer.Checks{check}).Open() && !in.addFix(&c, check) && check.Blocks() {
			c.needsPerson = true
		}
	}
	if c.refresh != "" {
		// A command that evicts nothing only warns of the consents that its cure will need.
		for _, check := range checks {
			if check.Result == issuer.Warn && check.Fix.Action == issuer.Consent && check.Owner != "" {
				in.addFix(&c, check)
			}
		}
	}
	when := ""
	if c.needsPerson {
		when = " # once you have done the rest"
	} else if len(c.flags)+len(c.waivers) > 0 {
		when = " # if you agree"
	}
	for _, words := range c.first {
		next = append(next, in.command(words[0], words[1:]...))
	}
	flags := slices.Concat(slices.Concat(c.flags, c.waivers)...)
	until, waiting := checks.Waiting()
	switch rolls := in.has("refresh"); {
	case c.refresh != "" && rolls:
		next = append(next, in.again(append(flags, "--refresh", string(c.refresh))...)+when)
	case c.refresh != "":
		words := slices.Concat(c.waivers...)
		if c.refresh == rollout.RefreshNeeded {
			words = append(words, "--needed")
		}
		next = append(next, in.command("refresh", append(words, "--yes")...)+when)
	case len(flags) > 0:
		next = append(next, in.again(flags...)+when)
	case checks.Blocked() || !waiting:
	case awaitsOwner(checks):
		next = append(next, in.again()+" # once that is done")
	case rolls && in.config.Yes && until.After(now):
		next = append(next, in.again("--wait", fmt.Sprintf("%dh", int(until.Sub(now).Hours())+2))+" # stays until then")
	default:
		next = append(next, in.again()+" # at that time")
	}
	if c.hasty && !checks.Blocked() && c.refresh != rollout.RefreshAll {
		hasty := in.command("refresh", "--yes")
		if in.has("refresh") {
			hasty = in.again("--refresh", "all")
		}
		next = append(next, hasty+" # or now, restarting every old pod")
	}
	return next, c.needsPerson
}

// addFix reports whether a command opens the check, and adds that to the cure. What this run was given already is no cure.
func (in *invocation) addFix(c *cure, check issuer.Check) bool {
	add := func(list *[][]string, words ...string) bool {
		if !slices.ContainsFunc(*list, func(earlier []string) bool { return slices.Equal(earlier, words) }) {
			*list = append(*list, words)
		}
		return true
	}
	switch fix := check.Fix; fix.Action {
	case issuer.Evict:
		return in.widen(c, rollout.RefreshNeeded)
	case issuer.EvictAll:
		if check.Blocks() {
			return in.widen(c, rollout.RefreshAll)
		}
		c.hasty = !in.evicts(rollout.RefreshAll)
	case issuer.Consent:
		return in.has("waive") && add(&c.waivers, "--waive", issuer.Waiver{ID: check.ID, Subject: cmp.Or(check.Owner, check.Subject)}.String())
	case issuer.GiveFlag:
		words := strings.Fields(fix.Flag)
		name, value := splitFlag(words)
		switch publish, _, _ := in.cmd.Root().Find([]string{"publish"}); {
		case name == "refresh":
			return in.widen(c, rollout.Refresh(value))
		case in.has(name):
			return in.cmd.Flag(name).Value.String() != value && add(&c.flags, words...)
		case publish.Flag(name) != nil: // a change in AWS, which this command only judges
			return add(&c.first, slices.Concat([]string{"publish"}, words, []string{"--yes"})...)
		}
	case issuer.Publish:
		return (in.cmd.Name() != "publish" || !in.config.Yes) && add(&c.first, "publish", "--yes")
	case issuer.RunWithYes:
		if in.move.Rotation != nil { // this also starts the lead time, and takes up a rotation that was begun by hand
			return !in.config.Yes && add(&c.first, "verify", "--gate", "--yes")
		}
		return !in.config.Yes && add(&c.first, "status", "--record")
	}
	return false
}

// widen has the cure replace at least these pods. Where this run would have, it is something else that stopped it.
func (in *invocation) widen(c *cure, which rollout.Refresh) bool {
	if !in.evicts(which) && c.refresh != rollout.RefreshAll {
		c.refresh = which
	}
	return true
}

// evicts reports whether this run replaces these pods.
func (in *invocation) evicts(which rollout.Refresh) bool {
	own := rollout.Refresh(in.refresh)
	return (in.has("refresh") || in.has("needed")) && (own == which || own == rollout.RefreshAll)
}

func (in *invocation) has(flag string) bool { return in.cmd.Flag(flag) != nil }

func (in *invocation) wasTyped(flag string) bool {
	return slices.ContainsFunc(in.typed, func(words []string) bool {
		name, _ := splitFlag(words)
		return name == flag
	})
}

// wayThrough makes the one command that will go through the conclusion's next, and says how far it goes.
func (in *invocation) wayThrough(c *report.Conclusion, r rollout.Report, name string) {
	f := r.Forecast
	if c.Next = nil; f.Until == "" {
		c.Summary += " The next stage needs a person first: follow the remedies, then run this again."
		return
	}
	words, comment := f.Flags, ""
	if f.Until != r.Toward {
		flag := map[bool]string{false: "--until", true: "--to-stage"}[r.Back]
		words = append(slices.Clip(words), flag, string(f.Until))
		c.Summary += " The command below stops at " + string(f.Until) + ", for your work."
	}
	if slices.Contains(words, "--owner") {
		comment = " # if no Terraform or Git pipeline rewrites the spec"
	}
	c.Next = []string{in.sameRun(name, append(slices.Clip(words), "--yes")...) + comment}
}

// again is this command line once more, with further flags.
func (in *invocation) again(flags ...string) string {
	return in.line(in.cmd.Name()+" "+in.cmd.Flags().Arg(0), func(string) bool { return true }, flags)
}

// printing are the flags that only say what a command reads or prints, and errand those that say what this one run is for.
var (
	printing = []string{"filename", "base", "out", "output", "verbose", "detailed-exitcode"}
	errand   = []string{"yes", "record", "wait", "until", "gate", "stage", "needed", "role-arn", "service-account"}
)

// sameRun is a command with every flag that describes the run.
func (in *invocation) sameRun(name string, flags ...string) string {
	return in.line(name, func(flag string) bool { return !slices.Contains(printing, flag) }, flags)
}

// command is another of our commands, for the same cluster and migration and within the same limits.
// Waivers go only to those that evict, which spare a pod whose finding is waived.
func (in *invocation) command(name string, flags ...string) string {
	return in.line(name, func(flag string) bool {
		if flag == "waive" || flag == "reason" {
			return name == "refresh" || name == "apply" || name == rotateKey
		}
		return !slices.Contains(printing, flag) && !slices.Contains(errand, flag)
	}, flags)
}

// line writes a command with the typed flags that it has and that keep lets through. Further flags replace those, or add to a list.
func (in *invocation) line(name string, keep func(flag string) bool, flags []string) string {
	line := strings.Fields(program + " " + name) // enable has an argument
	cmd, _, _ := in.cmd.Root().Find(line[1:2])
	for _, words := range in.typed {
		flag, _ := splitFlag(words)
		replaced := flag != "waive" && flag != "exclude" && slices.Contains(flags, "--"+flag)
		if cmd.Flag(flag) != nil && keep(flag) && !replaced {
			line = append(line, words...)
		}
	}
	return shell.Join(append(line, flags...)...)
}

// flagWords writes a flag as it would be typed.
func flagWords(f *pflag.Flag) (words []string) {
	name, value := "--"+f.Name, f.Value.String()
	switch list, isList := f.Value.(pflag.SliceValue); {
	case isList:
		for _, value := range list.GetSlice() {
			words = append(words, name+"="+value)
		}
		return words
	case f.Value.Type() != "bool":
		return []string{name, value}
	case value == "true":
		return []string{name}
	}
	return []string{name + "=false"}
}

// splitFlag returns the name and the value of the flag that words begin with.
func splitFlag(words []string) (name, value string) {
	if len(words) == 0 {
		return "", ""
	}
	name, value, _ = strings.Cut(strings.TrimPrefix(words[0], "--"), "=")
	return name, cmp.Or(value, strings.Join(words[1:], " "), "true")
}
