package audit

import (
	"cmp"
	"errors"
	"hash/maphash"
	"slices"
	"strings"
	"sync"
	"time"

	"issuer-migrate/internal/evidence/claims"
)

// These bound memory, at about 150 MiB.
const (
	maxUses   = 200_000
	maxIssues = 1_000_000
)

var errTooManyTokens = errors.New("the logs show more than 200,000 tokens in use, or 1,000,000 being issued")

// key tells tokens apart: by their id where servers log one, else by who used them.
type key struct {
	id, pod, account, agent string
	legacy                  bool
	// stale splits the tokens of a pod where they have no id.
	stale bool
}

// issue is a logged TokenRequest. signer indexes tally.signers.
type issue struct {
	at     uint32
	signer uint32
}

// tally gathers events, which may come in any order. Its maps go by hashes, which take less room than ids.
type tally struct {
	mu      sync.Mutex
	seed    maphash.Seed
	uses    map[uint64]*Use
	issues  map[uint64]issue
	signers []string
	texts   map[string]string
	end     time.Time
}

func newTally() *tally {
	return &tally{seed: maphash.MakeSeed(), uses: map[uint64]*Use{}, issues: map[uint64]issue{}, signers: []string{""}, texts: map[string]string{}}
}

// add returns the Use of the event's token, or nil.
// signer is what the server signed with at the time, or "" if that is not known.
func (t *tally) add(e *event, signer string) (*Use, error) {
	account, byAccount := claims.Account(e.User.Username)
	if !byAccount && e.Annotations.Issued == "" {
		return nil, nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.uses) >= maxUses || len(t.issues) >= maxIssues {
		return nil, errTooManyTokens
	}
	if e.Annotations.Issued != "" {
		t.addIssue(e, signer)
	}
	if !byAccount {
		return nil, nil
	}
	t.end = later(t.end, e.Received)
	seconds, stale := e.staleness()
	use := t.addOwn(e, account, stale)
	if use != nil && stale {
		// This errs on the early side: the seconds are rounded down, and servers cache the annotation for 10 s.
		issued := e.Received.Add(-StaleAfter - time.Duration(seconds+11)*time.Second)
		if !use.Stale || issued.Before(use.Issued) {
			use.Stale, use.Issued = true, issued
		}
	}
	return use, nil
}

func (t *tally) addIssue(e *event, signer string) {
	if !slices.Contains(t.signers, signer) {
		t.signers = append(t.signers, signer)
	}
	// A shipped copy of the event doesn't know its server.
	if id := maphash.String(t.seed, tokenID(e.Annotations.Issued)); t.issues[id].signer == 0 {
		t.issues[id] = issue{uint32(e.Received.Unix()), uint32(slices.Index(t.signers, signer))}
	}
}

func (t *tally) addOwn(e *event, account string, stale bool) *Use {
	k := key{id: tokenID(first(e.User.Extra.Credential)), pod: first(e.User.Extra.PodUID), account: account, legacy: e.Annotations.Legacy != ""}
	// The controller manager gets its tokens from the server on its own
	// machine, and is replaced with that server.
	if k.pod == "" && strings.HasPrefix(e.UserAgent, "kube-controller-manager/") && strings.HasPrefix(account, "kube-system/") {
		return nil
	}
	if k.id == "" || k.pod != "" {
		k.agent = e.UserAgent
	}
	k.stale = k.id == "" && stale
	return t.addUse(k, e)
}

func (t *tally) addUse(k key, e *event) *Use {
	hash := maphash.Comparable(t.seed, k)
	use := t.uses[hash]
	if use == nil {
		use = &Use{Account: t.shared(k.account), PodUID: k.pod, ID: k.id, Legacy: k.legacy, First: e.Received}
		t.uses[hash] = use
	}
	if e.Stage == stageComplete {
		use.Requests++
	}
	if e.Received.Before(use.First) {
		use.First = e.Received
	}
	if !e.Received.Before(use.Last) {
		use.Last = e.Received
		if address := first(e.SourceIPs); address != use.Address {
			use.Address = printable(address)
		}
		if e.UserAgent != use.Agent {
			use.Agent = t.shared(e.UserAgent)
		}
	}
	return use
}

// shared returns text as it may be printed, and lets the tokens of many pods share it.
func (t *tally) shared(text string) string {
	known, ok := t.texts[text]
	if !ok {
		known = printable(text)
		if len(t.texts) < maxUses && len(text) < 512 {
			t.texts[text] = known
		}
	}
	return known
}

// printable cuts down what a client chose. An account's name always fits.
func printable(text string) string {
	if strings.Contains(text, "eyJ") {
		text = claims.Redact(text)
	}
	return strings.ToValidUTF8(strings.Clone(text[:min(len(text), 320)]), "")
}

// log takes the open watches from the servers that are running.
func (t *tally) log(running []*serverLog) Log {
	watchEnds := map[*Use]time.Time{}
	for _, server := range running {
		for use, end := range server.openWatches() {
			watchEnds[use] = later(watchEnds[use], end)
		}
	}
	log := Log{End: t.end, Uses: make([]Use, 0, len(t.uses))}
	for _, counted := range t.uses {
		use := *counted
		use.WatchEnds = watchEnds[counted]
		if issued, ok := t.issues[maphash.String(t.seed, use.ID)]; ok {
			use.Issued, use.Issuer = time.Unix(int64(issued.at), 0).UTC(), t.signers[issued.signer]
		}
		log.Uses = append(log.Uses, use)
	}
	slices.SortFunc(log.Uses, func(a, b Use) int {
		return cmp.Or(cmp.Compare(a.Account, b.Account), a.Last.Compare(b.Last), a.First.Compare(b.First), cmp.Compare(a.Agent, b.Agent), cmp.Compare(a.ID, b.ID))
	})
	return log
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
