package report

import (
	"cmp"
	"slices"
	"strings"

	"issuer-migrate/internal/english"
	"issuer-migrate/pkg/issuer"
)

// The kinds of holder, by what they need.
var (
	needsPerson  = kind{result: issuer.Fail, label: "Needs a person"}
	needsRestart = kind{result: issuer.Fail, label: "Needs a restart"}
	needsTime    = kind{result: issuer.Waiting, label: "Clears by itself"}
	needsNothing = kind{result: issuer.Pass, label: "Needs nothing"}
)

func kindOf(h issuer.Holder) kind {
	switch h.Needs {
	case issuer.NeedsPerson:
		return needsPerson
	case issuer.NeedsRestart:
		return needsRestart
	case issuer.NeedsExpiry, issuer.NeedsTime:
		return needsTime
	}
	return needsNothing
}

// Holders prints who holds which token, by what each needs. Where no migration is
// under way none needs anything, and what a migration would need is left to Verbose.
func (p Printer) Holders(holders []issuer.Holder, checks issuer.Checks, c Conclusion) error {
	listed := !c.Idle || p.Verbose
	title := "Token holders: " + english.Number(len(holders))
	if listed && len(holders) > 0 {
		title = "Token holders: " + needTally(holders)
	}
	return p.print(content{command: "tokens", title: title, checks: checks, Conclusion: c, json: holdersJSON(holders, checks, c), body: func(d document) {
		if !listed {
			holders = nil
		}
		d.holders(holders, checks)
	}})
}

func needTally(holders []issuer.Holder) string {
	counts, silent := map[kind]int{}, 0
	for _, h := range holders {
		if counts[kindOf(h)]++; h.RestartIfSilent && kindOf(h) == needsTime {
			silent++
		}
	}
	toWait := "to wait for"
	if silent > 0 {
		toWait += " (" + english.Number(silent) + " to restart unless seen on a new token)"
	}
	var parts []string
	for i, k := range []kind{needsPerson, needsRestart, needsTime, needsNothing} {
		if counts[k] > 0 {
			parts = append(parts, english.Number(counts[k])+" "+[]string{"for a person", "to restart", toWait, "fine"}[i])
		}
	}
	return strings.Join(parts, ", ")
}

// holders shows the holders, and then the checks that say something else. A holder whose check is waived is shown as that.
func (d document) holders(holders []issuer.Holder, checks issuer.Checks) {
	type key struct{ name, remedy string }
	keyOf := func(c issuer.Check) (key, bool) {
		return key{cmp.Or(c.Owner, c.Subject), c.Remedy}, strings.HasPrefix(c.ID, "holders.")
	}
	waived, shown := map[key]bool{}, map[key]bool{}
	for _, c := range checks {
		if k, ofHolder := keyOf(c); ofHolder && c.Result == issuer.Waived {
			waived[k] = true
		}
	}
	d.show("", func(yield func(finding) bool) {
		for _, h := range holders {
			if h.Needs == "" && !d.verbose {
				continue
			}
			objectKind, name := workloadOf(h)
			k := key{name, h.Remedy}
			if h.Kind == "Node" { // its check goes by the node, not by the workload that wrote the copy
				k.name = h.Name
			}
			if waived[k] {
				continue
			}
			shown[k] = shown[k] || h.Needs != ""
			f := finding{kind: kindOf(h), item: item{h.Evidence, h.Remedy}, subject: objectKind + " " + name, nameless: true, until: h.ClearsAt}
			if h.Workload != "" {
				f.owner, f.subject = f.subject, h.Name
			}
			if h.Needs == issuer.NeedsExpiry {
				f.fix = issuer.Evict
			}
			if f.kind == needsTime {
				f.message = withUntil(issuer.Check{Result: issuer.Waiting, Message: h.Evidence, Until: h.ClearsAt})
			}
			if !yield(f) {
				return
			}
		}
	})
	d.show("", d.findings(checks, func(c issuer.Check) bool {
		k, ofHolder := keyOf(c)
		return !ofHolder || !shown[k] || slices.Contains([]issuer.Result{issuer.Waived, issuer.Pass}, c.Result)
	}))
}

// workloadOf returns the kind and the NAMESPACE/NAME of what owns a holder, or of the holder itself.
func workloadOf(h issuer.Holder) (kind, name string) {
	kind, name, owned := strings.Cut(h.Workload, "/")
	if !owned {
		kind, name = h.Kind, h.Name
	}
	return kind, strings.TrimPrefix(h.Namespace+"/"+name, "/")
}
