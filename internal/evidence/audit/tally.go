package audit

import (
	"cmp"
	"errors"
	"hash/maphash"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"issuer-migrate/internal/evidence/claims"
)

// These bound memory, at about 150 MiB.
const (
	maxUses     = 200_000
	maxIssues   = 1_000_000
	maxVisitors = 1000
)

var errTooManyTokens = errors.New("the logs show more than 200,000 tokens in use, most of them stale or of no pod")

// key tells uses apart. Servers before Kubernetes 1.30 log no id.
type key struct {
	id, pod, account, agent string
	legacy                  bool
	// stale splits the tokens of a pod where they have no id.
	stale bool
}

// signature is what a server signs with.
type signature struct{ issuer, key string }

// issue is a logged TokenRequest. signer indexes tally.signers.
type issue struct {
	at     uint32
	signer uint32
}

// tally gathers events, which may come in any order. Its maps go by hashes, which take less room than ids.
type tally struct {
	mu       sync.Mutex
	seed     maphash.Seed
	uses     map[uint64]*Use
	issues   map[uint64]issue
	signers  []signature
	texts    map[string]string
	visitors map[[2]string]Visitor
	end      time.Time
	reviewed bool
	// forgotten is the time up to which events were dropped to make room.
	forgotten time.Time
}

func newTally() *tally {
	return &tally{
		seed: maphash.MakeSeed(), uses: map[uint64]*Use{}, issues: map[uint64]issue{}, signers: []signature{{}},
		texts: map[string]string{}, visitors: map[[2]string]Visitor{},
	}
}

// add returns the Use of the event's token, or nil.
// signer is what the server signed with at the time, or zero if that is not known.
func (t *tally) add(e *event, signer signature) (*Use, error) {
	if e.User.Username == "" && e.Annotations.Issued == "" {
		return nil, nil // it was only skimmed
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := t.makeRoom(); err != nil {
		return nil, err
	}
	if e.Annotations.Issued != "" {
		t.addIssue(e, signer)
	}
	switch path, _, _ := strings.Cut(e.URI, "?"); {
	case IsOurs(e.UserAgent):
	case path == documentPath || path == keysPath:
		t.addVisit(e)
	case strings.HasSuffix(path, reviewsPath):
		t.reviewed = true
	}
	account, byAccount := claims.Account(e.User.Username)
	if !byAccount {
		return nil, nil
	}
	t.end = Later(t.end, e.Received)
	seconds, stale := e.staleness()
	k := key{id: tokenID(first(e.User.Extra.Credential)), pod: first(e.User.Extra.PodUID), account: account, agent: e.UserAgent, legacy: e.Annotations.Legacy != ""}
	if k.legacy {
		k.id = cmp.Or(e.Annotations.Generated, e.Annotations.Manual)
	} else if k.pod == "" && e.byControlLoop(account) {
		return nil, nil
	}
	k.stale = k.id == "" && stale
	use := t.addUse(k, e)
	if stale {
		// This errs on the early side: the seconds are rounded down, and servers cache the annotation for 10 s.
		issued := e.Received.Add(-StaleAfter - time.Duration(seconds+11)*time.Second)
		if !use.Stale || issued.Before(use.Issued) {
			use.Stale, use.Issued = true, issued
		}
	}
	return use, nil
}

// makeRoom forgets the older half of what has reached its limit, so that the rest of a log is still read.
// It keeps the tokens that are stale or of no pod, since each of those is a finding by itself.
func (t *tally) makeRoom() error {
	if len(t.issues) >= maxIssues {
		times := make([]uint32, 0, len(t.issues))
		for _, issued := range t.issues {
			times = append(times, issued.at)
		}
		slices.Sort(times)
		middle := times[len(times)/2]
		maps.DeleteFunc(t.issues, func(_ uint64, issued issue) bool { return issued.at <= middle })
		t.forgotten = Later(t.forgotten, time.Unix(int64(middle)+1, 0).UTC())
	}
	if len(t.uses) < maxUses {
		return nil
	}
	ordinary := func(use *Use) bool { return use.PodUID != "" && !use.Stale }
	var times []time.Time
	for _, use := range t.uses {
		if ordinary(use) {
			times = append(times, use.Last)
		}
	}
	if len(times) < maxUses/4 {
		return errTooManyTokens
	}
	slices.SortFunc(times, time.Time.Compare)
	middle := times[len(times)/2]
	maps.DeleteFunc(t.uses, func(_ uint64, use *Use) bool { return ordinary(use) && !use.Last.After(middle) })
	t.forgotten = Later(t.forgotten, middle)
	return nil
}

func (t *tally) addVisit(e *event) {
	k := [2]string{printable(e.User.Username), printable(e.UserAgent)}
	known, ok := t.visitors[k]
	if e.Status.Code/100 == 2 && (ok || len(t.visitors) < maxVisitors) && e.Received.After(known.Last) {
		t.visitors[k] = Visitor{User: k[0], Agent: k[1], Address: printable(first(e.SourceIPs)), Last: e.Received}
	}
}

func (t *tally) addIssue(e *event, signer signature) {
	if !slices.Contains(t.signers, signer) {
		t.signers = append(t.signers, signer)
	}
	// A shipped copy of the event doesn't know its server.
	if id := maphash.String(t.seed, tokenID(e.Annotations.Issued)); t.issues[id].signer == 0 {
		t.issues[id] = issue{uint32(e.Received.Unix()), uint32(slices.Index(t.signers, signer))}
	}
}

func (t *tally) addUse(k key, e *event) *Use {
	hash := maphash.Comparable(t.seed, k)
	use := t.uses[hash]
	if use == nil {
		use = &Use{Account: t.shared(k.account), PodUID: k.pod, ID: k.id, Agent: t.shared(k.agent), Legacy: k.legacy, First: e.Received}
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
	watches := map[*Use]interval{}
	for _, server := range running {
		for use, open := range server.openWatches() {
			if other, ok := watches[use]; ok && other.since.Before(open.since) {
				open.since = other.since
			}
			watches[use] = interval{since: open.since, until: Later(watches[use].until, open.until)}
		}
	}
	log := Log{End: t.end, Reviewed: t.reviewed, Uses: make([]Use, 0, len(t.uses))}
	log.Discovery = slices.SortedFunc(maps.Values(t.visitors), func(a, b Visitor) int {
		return cmp.Or(cmp.Compare(a.User, b.User), cmp.Compare(a.Agent, b.Agent))
	})
	for _, counted := range t.uses {
		use := *counted
		use.WatchOpened, use.WatchEnds = watches[counted].since, watches[counted].until
		if issued, ok := t.issues[maphash.String(t.seed, use.ID)]; ok {
			signer := t.signers[issued.signer]
			use.Issued, use.Issuer, use.Key = time.Unix(int64(issued.at), 0).UTC(), signer.issuer, signer.key
		}
		log.Uses = append(log.Uses, use)
	}
	slices.SortFunc(log.Uses, func(a, b Use) int {
		return cmp.Or(cmp.Compare(a.Account, b.Account), a.Last.Compare(b.Last), a.First.Compare(b.First), cmp.Compare(a.Agent, b.Agent), cmp.Compare(a.ID, b.ID))
	})
	return log
}

// Later returns the later of two times.
func Later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
