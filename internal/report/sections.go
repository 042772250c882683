package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"issuer-migrate/internal/english"
	"issuer-migrate/pkg/issuer"
)

// section is what one check found with one result, or what several found about the same workloads.
type section struct {
	id       string
	result   issuer.Result
	findings []finding
	omitted  int
}

// finding is one check's, or all that holds up one workload. It has no remedy if the next one has the same.
type finding struct {
	id              string
	result          issuer.Result
	message, remedy string
	// count is the number of checks that it stands for.
	count int
}

func bySeverityOf(a, b issuer.Result) int {
	return cmp.Compare(slices.Index(bySeverity, a), slices.Index(bySeverity, b))
}

// sections orders the checks with what blocks first, and says each thing once.
func sections(checks issuer.Checks) []section {
	var all []section
	remedied := map[string]string{} // the id under which a remedy was given
	groups := groupBy(findings(checks), func(f finding) [2]string { return [2]string{f.id, string(f.result)} })
	slices.SortStableFunc(groups, func(a, b []finding) int { return bySeverityOf(a[0].result, b[0].result) })
	for _, group := range groups {
		s := section{id: group[0].id, result: group[0].result}
		for _, f := range group[min(len(group), maxFindings):] {
			s.omitted += f.count
		}
		for _, same := range groupBy(group[:min(len(group), maxFindings)], func(f finding) string { return f.remedy }) {
			remedy := same[0].remedy
			if earlier, given := remedied[remedy]; given && remedy != "" && s.result != issuer.Waived {
				remedy = "As for " + earlier + "."
			} else {
				remedied[remedy] = s.id
			}
			for i := range same {
				same[i].remedy = ""
			}
			same[len(same)-1].remedy = remedy
			s.findings = append(s.findings, same...)
		}
		all = append(all, s)
	}
	return all
}

// findings makes one finding of all that holds up a workload, and one of each other check.
func findings(checks issuer.Checks) []finding {
	var all []finding
	for _, group := range groupBy(checks, func(c issuer.Check) [3]string {
		switch {
		case c.Owner == "":
			return [3]string{c.ID, string(c.Result), c.Message}
		case c.Blocks() || c.Result == issuer.Waiting:
			return [3]string{2: c.Owner}
		}
		return [3]string{c.ID, string(c.Result), c.Owner}
	}) {
		slices.SortStableFunc(group, func(a, b issuer.Check) int { return bySeverityOf(a.Result, b.Result) })
		var ids, messages, remedies []string
		for _, alike := range groupBy(group, func(c issuer.Check) [2]string { return [2]string{c.ID, string(c.Result)} }) {
			// The one that takes longest to clear stands for the others.
			last := slices.MaxFunc(alike, func(a, b issuer.Check) int { return a.Until.Compare(b.Until) })
			message := withUntil(last)
			if len(alike) > 1 && last.Owner != "" {
				message = fmt.Sprintf("%s (and %s more of %s)", strings.TrimSuffix(message, "."), english.Number(len(alike)-1), last.Owner)
			}
			ids, messages, remedies = append(ids, last.ID), append(messages, message), append(remedies, advice(last))
		}
		f := finding{id: joinOnce(ids, ", "), result: group[0].Result, message: joinOnce(messages, "; "), remedy: joinOnce(remedies, " "), count: len(group)}
		if owner := group[0].Owner; owner != "" && !strings.HasPrefix(f.message, owner+":") {
			f.message = owner + ": " + f.message
		}
		all = append(all, f)
	}
	return all
}

// advice is what follows a finding: its remedy, or why it needs none.
func advice(c issuer.Check) string {
	if c.Result == issuer.Waived && c.Reason != "" {
		return "Waived because: " + c.Reason
	}
	if c.Result == issuer.Pass || c.Result == issuer.Waived {
		return ""
	}
	return c.Remedy
}

func joinOnce(parts []string, separator string) string {
	var once []string
	for _, part := range parts {
		if part != "" && !slices.Contains(once, part) {
			once = append(once, part)
		}
	}
	return strings.Join(once, separator)
}

// besides returns the checks without those that only repeat what is shown of a holder.
func besides(holders []issuer.Holder, checks issuer.Checks) issuer.Checks {
	shown := map[string]bool{}
	for _, h := range holders {
		if h.Verdict != issuer.Clear {
			shown[strings.TrimPrefix(h.Namespace+"/"+h.Name, "/")] = true
		}
	}
	var rest issuer.Checks
	for _, c := range checks {
		if !strings.HasPrefix(c.ID, "holders.") || !shown[c.Subject] || c.Result == issuer.Waived {
			rest = append(rest, c)
		}
	}
	return rest
}
