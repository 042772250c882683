package report

import (
	"slices"

	"issuer-migrate/internal/english"
	"issuer-migrate/pkg/issuer"
)

// needLabels are in the order in which the user should see to them.
var needLabels = []string{"Needs a person", "Needs a restart", "Clears by itself"}

// needRank indexes needLabels, and is past its end for a holder that needs nothing.
func needRank(h issuer.Holder) int {
	switch h.Needs {
	case issuer.NeedsPerson:
		return 0
	case issuer.NeedsRestart:
		return 1
	case issuer.NeedsExpiry, issuer.NeedsTime:
		return 2
	}
	return len(needLabels)
}

// needTotals returns a labelled line for each need, or none if no holder needs anything.
func needTotals(holders []issuer.Holder) [][]string {
	if !slices.ContainsFunc(holders, func(h issuer.Holder) bool { return h.Needs != "" }) {
		return nil
	}
	var rows [][]string
	for rank, label := range needLabels {
		var titles []string
		seen, count := map[string]bool{}, 0
		for _, h := range holders {
			if needRank(h) != rank {
				continue
			}
			if count++; !seen[workloadTitle(h)] {
				seen[workloadTitle(h)], titles = true, append(titles, workloadTitle(h))
			}
		}
		total := "none"
		if count > 0 {
			total = english.Plural(len(titles), "workload") + ", " + english.Plural(count, "holder") + ": " + some(titles)
		}
		rows = append(rows, []string{label, total})
	}
	return rows
}
