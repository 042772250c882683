package lab

import (
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"sync"
	"text/tabwriter"

	"issuer-migrate/test/lab/workload"
)

// Count is what the pods of one workload have reported since the lab started.
type Count struct {
	Accepted int // the token was accepted
	Rejected int // 401 from an API server, or a refusal from STS
	Failed   int // no verdict on the token: a broken connection or a server error
}

// Counts are by workload name.
type Counts map[string]Count

// Total adds up all workloads.
func (c Counts) Total() Count {
	var total Count
	for _, count := range c {
		total.Accepted += count.Accepted
		total.Rejected += count.Rejected
		total.Failed += count.Failed
	}
	return total
}

// Print writes the counts as a table.
func (c Counts) Print(w io.Writer) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(table, "WORKLOAD\tACCEPTED\tREJECTED\tNO ANSWER") // Flush reports errors
	row := func(name string, count Count) {
		_, _ = fmt.Fprintf(table, "%s\t%d\t%d\t%d\n", name, count.Accepted, count.Rejected, count.Failed)
	}
	for _, name := range slices.Sorted(maps.Keys(c)) {
		row(name, c[name])
	}
	row("total", c.Total())
	return table.Flush()
}

// Counts returns what the workloads have seen so far, deleted pods included.
func (l *Lab) Counts() Counts {
	l.tally.mu.Lock()
	defer l.tally.mu.Unlock()
	return maps.Clone(l.tally.counts)
}

type tally struct {
	mu     sync.Mutex
	counts Counts
}

// serveReport takes one outcome from workload.Report.
func (l *Lab) serveReport(_ http.ResponseWriter, r *http.Request) {
	name := r.PathValue("name")
	l.tally.mu.Lock()
	defer l.tally.mu.Unlock()
	count := l.tally.counts[name]
	switch workload.Outcome(r.PathValue("outcome")) {
	case workload.Accepted:
		count.Accepted++
	case workload.Failed:
		count.Failed++
	default:
		count.Rejected++
		l.log.Printf("rejected: %s at %s", name, r.RemoteAddr)
	}
	l.tally.counts[name] = count
}
