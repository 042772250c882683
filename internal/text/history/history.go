// Package history is what an auditor asks of a migration: who did what, when, and
// on which evidence. It is kept in the record, and so bounded. No decision depends on it.
package history

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	"issuer-migrate/internal/english"
	"issuer-migrate/pkg/issuer"
)

// Kind says what an entry is about.
type Kind string

// The kinds.
const (
	Gate     Kind = "gate"     // a gate opened
	Began    Kind = "began"    // a stage began to be rolled out
	Ended    Kind = "ended"    // every server is at the stage, and it is confirmed
	Replaced Kind = "replaced" // a new API server was seen
	Evicted  Kind = "evicted"
	Changed  Kind = "changed" // in AWS or in the spec
	Waived   Kind = "waived"
	Tripped  Kind = "tripped" // the canary saw rejected tokens
)

// MaxSize bounds a history as indented JSON. A ConfigMap holds 1 MiB.
const MaxSize = 256 << 10

const (
	maxText      = 500
	maxFindings  = 80
	maxWorkloads = 100
)

// History is the log of a cluster's migrations, oldest first.
type History struct {
	Entries []Entry `json:"entries"`
	// Omitted counts the entries that were dropped to keep within MaxSize.
	Omitted int `json:"omitted,omitempty"`
	// Servers are the API servers that have been seen, and not yet been succeeded.
	Servers []Server `json:"servers,omitempty"`
}

// Server is what is remembered of an API server.
type Server struct {
	ID    string `json:"id"`
	Node  string `json:"node"`
	Group string `json:"group,omitempty"`
}

// Run is who made an entry, by their own account.
type Run struct {
	By      string `json:"by"`
	Version string `json:"version"`
	Command string `json:"command"`
}

// Entry is one thing that happened.
type Entry struct {
	At    time.Time    `json:"at"`
	Kind  Kind         `json:"kind"`
	Stage issuer.Stage `json:"stage,omitempty"`
	Run
	Text string `json:"text"`
	// Reason is that of a waiver.
	Reason string `json:"reason,omitempty"`
	// Evidence is what a gate opened on, or what confirmed a stage.
	Evidence []Finding `json:"evidence,omitempty"`
	// Searched is what the search for old tokens covered, for a gate that made one.
	Searched []string `json:"searched,omitempty"`
	// Workloads are those that lost most pods to an eviction.
	Workloads []Workload `json:"workloads,omitempty"`
	// Earlier is true if it belongs to a move before the one on record.
	Earlier bool `json:"earlier,omitempty"`
}

// Closed returns the history for the record of another move, of which its entries prove nothing.
func (h History) Closed() History {
	h.Entries = slices.Clone(h.Entries)
	for i := range h.Entries {
		h.Entries[i].Earlier = true
	}
	return h
}

// Finding stands for the findings of one check with one result, by the first.
type Finding struct {
	ID      string        `json:"id"`
	Result  issuer.Result `json:"result"`
	Message string        `json:"message"`
	Count   int           `json:"count"`
}

// Workload is how many pods of a workload were evicted.
type Workload struct {
	Name string `json:"name"`
	Pods int    `json:"pods"`
}

// Opened is the entry of a gate that opened on these checks, and on a search of these places if it needed one.
func Opened(stage issuer.Stage, checks issuer.Checks, searched ...string) Entry {
	e := Entry{Kind: Gate, Stage: stage, Text: "the gate before " + string(stage) + " opened", Evidence: findings(checks)}
	for _, place := range searched[:min(len(searched), maxFindings)] {
		e.Searched = append(e.Searched, cut(place))
	}
	return e
}

// Finished is the entry of a stage that every server has reached. The checks are
// those that confirmed it, such as the canary's result and the roles that were assumed.
func Finished(stage issuer.Stage, checks issuer.Checks) Entry {
	return Entry{Kind: Ended, Stage: stage, Text: "every API server is at " + string(stage), Evidence: findings(checks)}
}

func findings(checks issuer.Checks) []Finding {
	var all []Finding
	for _, c := range checks {
		if i := slices.IndexFunc(all, func(f Finding) bool { return f.ID == c.ID && f.Result == c.Result }); i >= 0 {
			all[i].Count++
		} else {
			all = append(all, Finding{c.ID, c.Result, cut(c.Message), 1})
		}
	}
	// What didn't simply pass comes first, and is never what is left out.
	passed := func(f Finding) int { return map[issuer.Result]int{issuer.Pass: 1}[f.Result] }
	slices.SortStableFunc(all, func(a, b Finding) int { return cmp.Compare(passed(a), passed(b)) })
	return all[:min(len(all), maxFindings)]
}

// Eviction is the entry of a round of evictions. pods counts them by workload.
func Eviction(stage issuer.Stage, pods map[string]int) Entry {
	e, total := Entry{Kind: Evicted, Stage: stage}, 0
	for _, name := range slices.SortedFunc(maps.Keys(pods), func(a, b string) int { return cmp.Or(cmp.Compare(pods[b], pods[a]), cmp.Compare(a, b)) }) {
		if total += pods[name]; len(e.Workloads) < maxWorkloads {
			e.Workloads = append(e.Workloads, Workload{cut(name), pods[name]})
		}
	}
	e.Text = fmt.Sprintf("evicted %s of %s", english.Plural(total, "pod"), english.Plural(len(pods), "workload"))
	return e
}

// Observe returns an entry for each API server that is new since the last look, whoever replaced it.
func (h *History) Observe(servers []issuer.Server, stageOf func(issuer.Issuers) issuer.Stage) []Entry {
	var entries []Entry
	first := len(h.Servers) == 0
	gone := func(seen Server) bool {
		return !slices.ContainsFunc(servers, func(s issuer.Server) bool { return s.ID == seen.ID })
	}
	for _, s := range servers {
		if len(s.Issuers) == 0 || s.ID == "" || slices.ContainsFunc(h.Servers, func(seen Server) bool { return seen.ID == s.ID }) {
			continue
		}
		text := "the API server " + s.Node + " is new"
		sameGroup := func(seen Server) bool { return seen.Group == s.Group || seen.Group == "" || s.Group == "" }
		if i := slices.IndexFunc(h.Servers, func(seen Server) bool { return gone(seen) && sameGroup(seen) }); i >= 0 {
			text = "the API server " + h.Servers[i].Node + " was replaced by " + s.Node
			h.Servers = slices.Delete(h.Servers, i, i+1)
		}
		if s.Group != "" {
			text += " (group " + s.Group + ")"
		}
		if h.Servers = append(h.Servers, Server{s.ID, s.Node, s.Group}); !first {
			entries = append(entries, Entry{Kind: Replaced, Stage: stageOf(s.Issuers), Text: text})
		}
	}
	// A group that surges, or shrinks, leaves servers that nothing succeeds.
	for len(h.Servers) > 2*len(servers)+10 {
		i := max(slices.IndexFunc(h.Servers, gone), 0)
		h.Servers = slices.Delete(h.Servers, i, i+1)
	}
	return entries
}

// Add appends entries of one run and time, and keeps the history within MaxSize.
func (h *History) Add(at time.Time, run Run, entries ...Entry) {
	if len(entries) == 0 {
		return
	}
	for _, e := range entries {
		e.At, e.Run = at.UTC().Truncate(time.Second), Run{cut(run.By), cut(run.Version), run.Command}
		e.Text, e.Reason = cut(e.Text), cut(e.Reason)
		// A pipeline opens the same gate every hour until its pull request is merged. The last time counts.
		if last := len(h.Entries) - 1; e.Kind == Gate && last >= 0 && h.Entries[last].Kind == Gate && h.Entries[last].Stage == e.Stage {
			h.Entries = h.Entries[:last]
		}
		h.Entries = append(h.Entries, e)
	}
	h.trim()
}

// trim first drops the names of evicted workloads, then single changes, then whatever is oldest.
func (h *History) trim() {
	excess := size(h) - MaxSize
	for i := 0; i < len(h.Entries) && excess > 0; i++ {
		before := size(h.Entries[i])
		h.Entries[i].Workloads = nil
		excess -= before - size(h.Entries[i])
	}
	for excess > 0 && len(h.Entries) > 0 {
		i := max(slices.IndexFunc(h.Entries, func(e Entry) bool { return e.Kind == Changed || e.Kind == Replaced || e.Kind == Evicted }), 0)
		excess -= size(h.Entries[i])
		h.Entries = slices.Delete(h.Entries, i, i+1)
		h.Omitted++
	}
}

func size(value any) int {
	data, _ := json.MarshalIndent(value, "  ", "  ") // these types have nothing that can fail
	return len(data)
}

func cut(text string) string {
	if runes := []rune(text); len(runes) > maxText {
		return string(runes[:maxText-1]) + "…"
	}
	return text
}
