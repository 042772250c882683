package report

import (
	"cmp"
	"slices"
	"strings"

	"issuer-migrate/internal/english"
	"issuer-migrate/pkg/issuer"
)

// A large cluster has thousands of findings. Text and Markdown fold and cap
// them; JSON and JUnit have them all.
const (
	maxFindings  = 10 // of one check and result
	maxWorkloads = 25 // of one verdict
)

// bySeverity is the order in which results are shown.
var bySeverity = []issuer.Result{issuer.Fail, issuer.Unknown, issuer.Waiting, issuer.Warn, issuer.Waived, issuer.Pass}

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

func omittedNote(n int) string {
	return "and " + english.Number(n) + " more: `-o json` lists them all"
}

// tally counts the checks by result, as in "1 fail, 12 pass".
func tally(checks issuer.Checks) string {
	counts := map[issuer.Result]int{}
	for _, c := range checks {
		counts[c.Result]++
	}
	var parts []string
	for _, result := range bySeverity {
		if counts[result] > 0 {
			parts = append(parts, english.Number(counts[result])+" "+string(result))
		}
	}
	return strings.Join(parts, ", ")
}

// byConcern is the order in which verdicts are shown.
var byConcern = []issuer.Verdict{issuer.Holds, issuer.Unclear, issuer.Likely, issuer.Clear}

// verdictGroup is the workloads that have holders of one verdict.
type verdictGroup struct {
	verdict   issuer.Verdict
	holders   int
	workloads []workload
	omitted   int // holders
}

// workload stands for its holders by the one that takes longest to clear.
type workload struct {
	issuer.Holder
	title   string
	members []string
}

func verdictGroups(holders []issuer.Holder) []verdictGroup {
	var all []verdictGroup
	for _, same := range groupBy(holders, func(h issuer.Holder) issuer.Verdict { return h.Verdict }) {
		g := verdictGroup{verdict: same[0].Verdict, holders: len(same)}
		for _, members := range groupBy(same, foldKey) {
			w := workload{Holder: slices.MaxFunc(members, func(a, b issuer.Holder) int { return a.ClearsAt.Compare(b.ClearsAt) })}
			w.title = workloadTitle(w.Holder)
			for _, h := range members {
				w.members = append(w.members, h.Name)
			}
			g.workloads = append(g.workloads, w)
		}
		slices.SortStableFunc(g.workloads, func(a, b workload) int {
			return cmp.Or(cmp.Compare(needRank(a.Holder), needRank(b.Holder)), cmp.Compare(rank(a.System), rank(b.System)), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.title, b.title))
		})
		shown := min(len(g.workloads), maxWorkloads)
		for _, w := range g.workloads[shown:] {
			g.omitted += len(w.members)
		}
		g.workloads = g.workloads[:shown]
		all = append(all, g)
	}
	slices.SortStableFunc(all, func(a, b verdictGroup) int {
		return cmp.Compare(slices.Index(byConcern, a.verdict), slices.Index(byConcern, b.verdict))
	})
	return all
}

// foldKey is the same for the holders that one entry can stand for. Those
// without a workload, such as two files on one node, each keep their evidence.
func foldKey(h issuer.Holder) [5]string {
	key := [5]string{workloadTitle(h), h.Kind, h.Issuer, "", string(h.Needs)}
	if h.Verdict == issuer.Clear {
		key[2] = "" // it is known only on the nodes that were probed, and not shown
	}
	if h.Workload == "" {
		key[3] = h.Evidence
	}
	return key
}

func rank(first bool) int {
	if first {
		return 0
	}
	return 1
}

// workloadTitle returns "Deployment shop/web", or the holder itself if nothing owns it.
func workloadTitle(h issuer.Holder) string {
	kind, name, owned := strings.Cut(h.Workload, "/")
	if !owned {
		kind, name = h.Kind, h.Name
	}
	return kind + " " + strings.TrimPrefix(h.Namespace+"/"+name, "/")
}

// facts returns the labelled lines below a workload's title.
func (w workload) facts() [][]string {
	var rows [][]string
	add := func(label, value string) {
		if value != "" {
			rows = append(rows, []string{label, value})
		}
	}
	if w.Workload != "" && w.Workload != w.Kind+"/"+w.Name {
		add(english.Plural(len(w.members), strings.ToLower(w.Kind)), some(w.members))
	}
	add("Issuer", w.Issuer)
	add("Evidence", w.Evidence)
	if !w.ClearsAt.IsZero() {
		add("Clears", "by itself, at "+timestamp(w.ClearsAt)+" at the earliest")
	}
	add("Remedy", w.Remedy)
	return rows
}

func verdictTally(groups []verdictGroup) string {
	if len(groups) == 0 {
		return "none found"
	}
	var parts []string
	for _, g := range groups {
		parts = append(parts, english.Number(g.holders)+" "+string(g.verdict))
	}
	return strings.Join(parts, ", ")
}
