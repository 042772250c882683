package report

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
	"strings"
	"time"

	"issuer-migrate/internal/english"
	"issuer-migrate/pkg/issuer"
)

// bySeverity is the order in which results are shown.
var bySeverity = []issuer.Result{issuer.Fail, issuer.Unknown, issuer.Waiting, issuer.Warn, issuer.Waived, issuer.Pass}

// kind is what the findings of a section have in common.
type kind struct {
	result    issuer.Result
	label, id string
}

// section is the findings of one kind, ready to be printed.
type section struct {
	kind
	items []item
}

// item has no remedy if the next one has the same.
type item struct{ message, remedy string }

// finding is a check or a holder or, once folded, all those of one workload.
type finding struct {
	kind
	item
	// subject is the object, and owner its workload, if it has one.
	subject, owner string
	// nameless is true if the message doesn't say whom it is about.
	nameless bool
	until    time.Time
	fix      issuer.Action
	count    int
}

func (f finding) name() string { return cmp.Or(f.owner, f.subject) }

// commonRemedy is the remedy with a placeholder where it names the workload in a flag, as in --waive ID=shop/web.
func (f finding) commonRemedy() string {
	if f.name() == "" {
		return f.remedy
	}
	_, name, _ := strings.Cut(f.name(), " ") // a holder's begins with its kind
	name = "=" + cmp.Or(name, f.name())
	return strings.NewReplacer(name+"`", "=NAMESPACE/NAME`", name+".", "=NAMESPACE/NAME.").Replace(f.remedy)
}

func findingOf(c issuer.Check) finding {
	f := finding{kind: kind{c.Result, string(c.Result), c.ID}, item: item{withUntil(c), c.Remedy}, subject: c.Subject, owner: c.Owner, until: c.Until, fix: c.Fix.Action}
	if c.Result == issuer.Pass || c.Result == issuer.Waived {
		f.remedy = ""
	}
	if c.Result == issuer.Waived && c.Reason != "" {
		f.remedy = "Waived because: " + oneLine(c.Reason)
	}
	return f
}

// findings yields the checks that keep lets through, but for those that need nothing and are only counted.
func (d document) findings(checks issuer.Checks, keep func(issuer.Check) bool) iter.Seq[finding] {
	return func(yield func(finding) bool) {
		for _, c := range checks {
			quiet := c.Result == issuer.Pass || c.Result == issuer.Warn && c.Owner != "" && c.Remedy == ""
			if (d.verbose || !quiet) && keep(c) && !yield(findingOf(c)) {
				return
			}
		}
	}
}

func (d document) checks(checks issuer.Checks) {
	d.show("", d.findings(checks, func(issuer.Check) bool { return true }))
}

// show prints findings with what blocks first: each workload once, and each remedy once. Without any it prints no title.
func (d document) show(title string, findings iter.Seq[finding]) {
	groups := groupBy(byWorkload(findings), func(f finding) kind { return f.kind })
	slices.SortStableFunc(groups, func(a, b []finding) int {
		return cmp.Or(cmp.Compare(slices.Index(bySeverity, a[0].result), slices.Index(bySeverity, b[0].result)), cmp.Compare(a[0].label, b[0].label))
	})
	var all []section
	for _, group := range groups {
		s := section{kind: group[0].kind}
		if s.result == issuer.Waiting && !d.verbose {
			group = longestWait(group)
		}
		// Those without a remedy come last, or they would seem to share the next one's.
		slices.SortStableFunc(group, func(a, b finding) int { return cmp.Compare(min(len(b.remedy), 1), min(len(a.remedy), 1)) })
		for _, same := range groupBy(group, finding.commonRemedy) {
			for _, message := range d.messages(same) {
				s.items = append(s.items, item{message: message})
			}
			remedy := same[0].remedy
			if slices.ContainsFunc(same, func(f finding) bool { return f.remedy != remedy }) {
				remedy = same[0].commonRemedy()
			}
			if earlier := d.remedied[remedy]; earlier != "" && remedy != "" && s.result != issuer.Waived {
				remedy = "As for " + earlier + " above."
			} else {
				d.remedied[remedy] = s.id
			}
			s.items[len(s.items)-1].remedy = remedy
		}
		all = append(all, s)
	}
	if len(all) > 0 {
		d.heading(title)
		d.sections(all)
	}
}

// byWorkload folds the pods of a workload into the one that takes longest to clear. It keeps
// nothing for each pod, since there may be 150,000. Two things that are wrong with one object stay two.
func byWorkload(findings iter.Seq[finding]) []finding {
	type key struct {
		kind
		item
		name string
	}
	type first struct {
		index            int
		subject, message string
	}
	var all []finding
	seen := map[key]first{}
	for f := range findings {
		k := key{f.kind, item{remedy: f.remedy}, f.name()}
		if earlier, ok := seen[k]; ok && earlier.subject == f.subject && earlier.message != f.message {
			k.message = f.message
		}
		earlier, ok := seen[k]
		if !ok {
			f.count, seen[k] = 1, first{len(all), f.subject, f.message}
			all = append(all, f)
			continue
		}
		kept := &all[earlier.index]
		if earlier.subject != f.subject {
			kept.count++
		}
		if f.until.After(kept.until) {
			f.count = kept.count
			*kept = f
		}
	}
	return all
}

// longestWait lets the workload that is waited for longest stand for the others, which need nothing.
func longestWait(group []finding) []finding {
	var owned, rest []finding
	var usual time.Time
	pods, expiring := 0, 0
	for _, f := range group {
		if f.owner == "" {
			rest = append(rest, f)
			continue
		}
		if owned, pods = append(owned, f), pods+f.count; f.fix == issuer.Evict {
			expiring += f.count
		} else if f.until.After(usual) {
			usual = f.until
		}
	}
	if len(owned) < 2 {
		return group
	}
	last := slices.MaxFunc(owned, func(a, b finding) int { return a.until.Compare(b.until) })
	last.message = fmt.Sprintf("%s. In all, %s of %s are waited for", strings.TrimSuffix(last.message, "."), english.Plural(pods, "pod"), english.Plural(len(owned), "workload"))
	if !usual.IsZero() && usual.Before(last.until) {
		last.message += fmt.Sprintf(", %s only until %s", english.Number(pods-expiring), timestamp(usual))
	}
	last.count = 1
	return append(rest, last)
}

// messages says once what holds for several workloads, and names every one of them.
func (d document) messages(findings []finding) []string {
	var all []string
	onlyNames := func(f finding) bool { return f.result == issuer.Waived && !d.verbose && f.name() != "" }
	for _, alike := range groupBy(findings, func(f finding) string {
		switch {
		case onlyNames(f):
			return ""
		case f.name() == "" || f.nameless:
			return f.message
		}
		return strings.NewReplacer(cmp.Or(f.subject, f.owner), "\x00", f.name(), "\x00").Replace(f.message)
	}) {
		first := alike[0]
		var names []string
		for _, f := range alike {
			names = append(names, counted(f.name(), f.count))
		}
		switch {
		case onlyNames(first):
			all = append(all, oneLine(strings.Join(names, ", ")))
			continue
		case first.nameless:
			all = append(all, oneLine(strings.Join(names, ", "))+": "+first.message)
			continue
		case !strings.Contains(first.message, first.owner):
			first.message = oneLine(first.owner) + ": " + first.message
		}
		if names = names[1:]; first.count > 1 {
			names = slices.Insert(names, 0, english.Number(first.count-1)+" more of "+first.name())
		}
		if len(names) > 0 && first.name() != "" {
			first.message = strings.TrimSuffix(first.message, ".") + ". Likewise " + oneLine(strings.Join(names, ", ")) + "."
		}
		all = append(all, first.message)
	}
	// What is consented to is always spelled out.
	if !d.terse || len(all) < 3 || slices.ContainsFunc(findings, func(f finding) bool { return f.name() == "" || f.fix == issuer.Consent }) {
		return all
	}
	var names []string
	for _, f := range findings[1:] {
		names = append(names, counted(f.name(), f.count))
	}
	return append(d.messages(findings[:1]), oneLine(strings.Join(slices.Compact(names), ", "))+": --verbose has the details")
}

// groupBy splits items by a key, in the order in which the keys first appear.
func groupBy[T any, K comparable](items []T, key func(T) K) [][]T {
	var groups [][]T
	index := map[K]int{}
	for _, item := range items {
		k := key(item)
		i, ok := index[k]
		if !ok {
			i, index[k], groups = len(groups), len(groups), append(groups, nil)
		}
		groups[i] = append(groups[i], item)
	}
	return groups
}

// withTally adds to a title how many checks have each result, as in "1 fail, 12 pass".
func withTally(title string, checks issuer.Checks) string {
	counts := map[issuer.Result]int{}
	for _, c := range checks {
		counts[c.Result]++
	}
	if len(checks) == 0 {
		return title
	}
	return title + ": " + tally(counts)
}

func tally(counts map[issuer.Result]int) string {
	var parts []string
	for _, result := range bySeverity {
		if counts[result] > 0 {
			parts = append(parts, english.Number(counts[result])+" "+string(result))
		}
	}
	return strings.Join(parts, ", ")
}
