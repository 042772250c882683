package history

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"issuer-migrate/pkg/issuer"
)

var (
	noon  = time.Date(2030, 1, 2, 12, 0, 0, 0, time.UTC)
	alice = Run{By: "alice@laptop", Version: "v1.2.0", Command: "apply"}
)

// largestRound is an eviction, a gate and a roll on a cluster of Kubernetes' greatest size.
var largestRound = sync.OnceValue(func() []Entry {
	pods := map[string]int{}
	var checks issuer.Checks
	for i := range 15000 {
		pods[fmt.Sprintf("%063d/Deployment/%063d", i, i)] = 10
		checks = append(checks, issuer.Check{ID: fmt.Sprint("check.", i%60), Result: issuer.Pass, Message: strings.Repeat("x", 200)})
	}
	return []Entry{Eviction(issuer.Drop, pods), Opened(issuer.Drop, checks), {Kind: Began}, {Kind: Ended}}
})

func TestTheLargestClusterLosesNoEntry(t *testing.T) {
	var h History
	h.Add(noon, alice, slices.Repeat(largestRound(), 3)...)
	if h.Omitted > 0 || size(h) > MaxSize || h.Entries[0].Text != "evicted 150,000 pods of 15,000 workloads" || h.Entries[1].Evidence[0].Count != 250 {
		t.Errorf("%d bytes, %d omitted, starting with %.200v", size(h), h.Omitted, h.Entries[0])
	}
}

func TestAnEndlessHistoryStaysWithinItsSizeAndSaysSo(t *testing.T) {
	var h History
	h.Add(noon, alice, Entry{Kind: Waived, Text: "holders.pods", Reason: "known"})
	h.Add(noon, alice, slices.Repeat([]Entry{{Kind: Changed, Text: strings.Repeat("x", 600)}}, 600)...)
	if size(h) > MaxSize || h.Entries[0].Kind != Waived || h.Omitted+len(h.Entries) != 601 {
		t.Errorf("%d bytes, %d entries and %d omitted", size(h), len(h.Entries), h.Omitted)
	}
	h.Add(noon, alice, slices.Repeat(largestRound(), 20)...)
	if size(h) > MaxSize || h.Entries[len(h.Entries)-1].Kind != Ended {
		t.Errorf("%d bytes", size(h))
	}
}

func TestAGateThatOpensEveryHourIsOneEntry(t *testing.T) {
	var h History
	for hour := range 3 {
		h.Add(noon.Add(time.Duration(hour)*time.Hour), alice, Opened(issuer.Trust, nil))
	}
	h.Add(noon.Add(3*time.Hour), alice, Entry{Kind: Began, Stage: issuer.Trust})
	h.Add(noon.Add(4*time.Hour), alice, Opened(issuer.Trust, nil), Entry{Kind: Ended, Stage: issuer.Trust})
	want := []Span{{issuer.Trust, noon.Add(2 * time.Hour), noon.Add(3 * time.Hour), noon.Add(4 * time.Hour)}}
	if got := h.Report("c", issuer.Migration{}); len(got.Entries) != 4 || !slices.Equal(got.Stages, want) || len(got.Runs) != 1 {
		t.Errorf("%+v", got)
	}
}

func TestReplacementsAreObserved(t *testing.T) {
	var h History
	look := func(nodes ...string) (texts []string) {
		var servers []issuer.Server
		for _, node := range nodes {
			servers = append(servers, issuer.Server{ID: node, Node: node, Group: node[:1], Issuers: issuer.Issuers{"x"}})
		}
		for _, e := range h.Observe(servers, func(issuer.Issuers) issuer.Stage { return issuer.Trust }) {
			texts = append(texts, e.Text)
		}
		return texts
	}
	got := slices.Concat(look("a1", "b1"), look("a1"), look("a1", "b1"), look("a1"), look("a1", "b2"), look("a1", "a2", "b2"))
	if want := []string{"the API server b1 was replaced by b2 (group b)", "the API server a2 is new (group a)"}; !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestTheProofIsOfTheLastTryAlone(t *testing.T) {
	found := func(id, message string) issuer.Checks {
		return issuer.Checks{{ID: id, Result: issuer.Pass, Message: message}}
	}
	var h History
	proof := func(entries ...Entry) string {
		h.Add(noon, alice, entries...)
		return fmt.Sprint(h.Report("c", issuer.Migration{}).Proof)
	}
	got := proof(Finished(issuer.Switch, found("sts.assume-role", "role web")),
		Opened(issuer.Drop, found("holders.pods", "no pod"), "Secrets"), Entry{Kind: Began, Stage: issuer.Drop},
		Opened(issuer.Drop, found("cluster.health", "resumed")), Finished(issuer.Drop, found("drop.canary", "no errors")))
	for _, text := range []string{"role web", "no pod", "Secrets", "no errors"} {
		if !strings.Contains(got, text) {
			t.Errorf("%q is missing from %s", text, got)
		}
	}
	got = proof(Finished(issuer.Switch, nil), Finished(issuer.Trust, nil), Finished(issuer.Switch, nil), Entry{Kind: Began, Stage: issuer.Drop})
	if want := fmt.Sprint(Proof{Stage: issuer.Drop}); got != want {
		t.Errorf("after a rollback, got %s", got)
	}
}
