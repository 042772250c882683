package holders

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"issuer-migrate/internal/check"
	"issuer-migrate/internal/evidence/audit"
	"issuer-migrate/internal/evidence/claims"
	"issuer-migrate/pkg/issuer"
)

// The ids of the gate's checks, in the order in which they are reported.
var (
	checkPods    = check.HoldersPods
	checkNodes   = check.HoldersNodes
	checkHost    = check.HoldersHost
	checkSecrets = check.HoldersSecrets
	checkLegacy  = check.KeysLegacy
	checkStale   = check.HoldersStale
	checkWindow  = check.HoldersWindow
	checkOutside = check.HoldersOutside
	checkSelf    = check.HoldersSelf
)

const (
	// leeway is how long API servers still accept a token after it has
	// expired, or after its pod's grace period has ended.
	leeway = time.Minute
	// patience is the longest wait that is reported as waiting and not as a failure.
	patience = 25 * time.Hour

	neededCommand = "`issuer-migrate refresh --needed --yes`"
)

// Answer is the outcome of Judge.
type Answer struct {
	// Holders is sorted by kind, namespace, workload and name.
	Holders []issuer.Holder
	Checks  issuer.Checks
	// Opened is the reading that the stale-token window counts from, to be passed to the next Judge.
	Opened []issuer.Counters
	// Seen is to be passed to the next Judge as well.
	Seen issuer.Seen
	// Searched says what was looked at.
	Searched []string
	// LogsUnread is true if a server's log could not be read this time, and may be the next.
	LogsUnread bool
}

type judge struct {
	Question
	Facts
	holders  []issuer.Holder
	findings map[string]issuer.Checks
	byUID    map[string]*Pod
	// stored has the Objects by namespace and reference.
	stored map[string]map[Reference]*Object
	// secrets has the legacy Secrets by NAMESPACE/NAME. It is nil unless they were listed for a rotation.
	secrets map[string]*legacySecret
	// legacyUses are the uses of their tokens.
	legacyUses []*audit.Use
	// byID has the tokens of objects and host files, and copies has the latter by account.
	byID   map[string]claims.Claims
	copies map[string]hostCopies
	// pastedIn has, by a token's id, an object in which it may be in use.
	pastedIn map[string]*Object
	// podUses has the tokens that the logs show, by the UID of a running pod.
	podUses map[string][]*audit.Use
	logs    coverage
	// renewalsLogged is true if the logs have every token that a kubelet got since the switch time.
	renewalsLogged bool
	counter        counter
	// leaning counts the pods that the counter was asked about.
	leaning int
	// givers are the pods that can have a token of another account. It is made when first needed.
	givers []*Pod
	// recalled has what earlier runs saw. memory is what this one passes on, which takes remembered bytes and lacks omitted callers.
	recalled            map[useKey]issuer.Caller
	memory              issuer.Seen
	remembered, omitted int
	// texts lets thousands of pods share a sentence.
	texts map[string]string
	// unnoted are the pods whose findings are yet to be made.
	unnoted []unnotedPod
}

// unnotedPod is a pod's place among the holders, and the result of its finding.
type unnotedPod struct {
	holder int
	result issuer.Result
}

// Judge gives every holder its verdict, and returns the checks of the gate.
// Without a switch time it forecasts: each holder says what it will need, the
// checks say only what could not be seen, and the gate is never open.
func Judge(q Question, f Facts) Answer {
	q.Window = cmp.Or(q.Window, f.LongestWatch+time.Minute) // a client takes a moment to open the next watch
	if f.CountersErr == nil && len(f.Counters) > 0 && len(f.Counters) < len(f.Opened) {
		f.Seen.ServerLost = f.Now
	}
	j := &judge{
		Question: q, Facts: f,
		holders:  make([]issuer.Holder, 0, len(f.Pods)+len(f.Objects)+len(f.Legacy.Secrets)+len(f.Nodes)+spare),
		findings: map[string]issuer.Checks{},
		byUID:    make(map[string]*Pod, len(f.Pods)),
		stored:   map[string]map[Reference]*Object{},
		byID:     map[string]claims.Claims{},
		copies:   map[string]hostCopies{},
		pastedIn: map[string]*Object{},
		podUses:  map[string][]*audit.Use{},
		recalled: map[useKey]issuer.Caller{},
		logs:     coverageOf(f),
		texts:    map[string]string{},
	}
	for _, pod := range f.Pods {
		j.byUID[pod.UID] = pod
	}
	j.renewalsLogged = j.logs.hasRenewals(q.SwitchTime)
	j.counter = j.readCounter()
	j.recall()
	// Each step builds on what those before it have found.
	j.indexSecrets()
	j.judgeObjects()
	j.indexTokens()
	j.judgeLogs()
	j.judgeMemory()
	j.judgeCallers()
	j.judgeLegacy()
	j.judgeSelf()
	j.judgePods()
	j.judgeNodes()
	j.judgeCounter()
	j.notePods()

	slices.SortStableFunc(j.holders, func(a, b issuer.Holder) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Workload, b.Workload), cmp.Compare(a.Name, b.Name))
	})
	return Answer{Holders: j.holders, Checks: j.checks(), Opened: j.counter.readings, Seen: j.memory, Searched: j.searched(), LogsUnread: len(j.logs.failing) > 0}
}

// spare is the room that a list as long as the pods has for other things, so that it is not copied as it grows.
const spare = 256

func (j *judge) checks() issuer.Checks {
	checks := j.findings[checkPods][:0]
	var noLegacy string
	if j.Keys != nil {
		noLegacy = "no legacy Secret has a working token of " + j.leaving()
	}
	for _, row := range []struct{ id, pass string }{
		{checkPods, "no pod holds a token of " + j.leaving()},
		{checkNodes, "every node from before the switch time was probed"},
		{checkHost, "no node's CNI configuration has a token of " + j.leaving()},
		{checkSecrets, ""}, // judgeObjects says what was searched
		{checkLegacy, noLegacy},
		{checkStale, "no pod depends on the stale-token counter"},
		{checkOutside, "the audit logs show no caller with a token of " + j.leaving()},
		{checkSelf, "this run's own credentials are no token of " + j.leaving()},
	} {
		found := j.findings[row.id]
		if len(found) == 0 && row.pass != "" && !j.forecast() && !j.Outlook {
			found = issuer.Checks{{ID: row.id, Result: issuer.Pass, Message: row.pass}}
		}
		slices.SortStableFunc(found, func(a, b issuer.Check) int { return cmp.Compare(a.Subject, b.Subject) })
		checks = append(checks, found...)
	}
	return append(checks, j.findings[checkWindow]...)
}

func (j *judge) searched() []string {
	searched := slices.Clone(j.Searched)
	if j.secrets != nil {
		searched = append(searched, "legacy Secrets")
	}
	probed := 0
	for _, node := range j.Nodes {
		if node.Reading != nil && node.Reading.Err == nil {
			probed++
		}
	}
	if probed > 0 {
		searched = append(searched, fmt.Sprintf("the token files and CNI configuration of %d of %d nodes", probed, len(j.Nodes)))
	}
	if j.logs.whole() {
		searched = append(searched, "the API servers' audit logs since "+stamp(j.logs.since))
	}
	if j.AuditLogs && j.AuditErr == nil {
		searched = append(searched, "shipped audit logs")
	}
	if j.leaning > 0 && j.counter.err == nil {
		searched = append(searched, "the stale-token counters since "+stamp(j.counter.since))
	}
	return searched
}

// after returns when to look again for something that is due, which logs show a moment late.
func (j *judge) after(due time.Time) time.Time {
	return later(due, j.Now.Add(time.Second))
}

func (j *judge) forecast() bool {
	return j.SwitchTime.IsZero()
}

// note records a finding. An outlook has none that time alone clears.
func (j *judge) note(check issuer.Check) {
	if j.Outlook && check.Result == issuer.Waiting {
		return
	}
	j.findings[check.ID] = append(j.findings[check.ID], check)
}

// notePods makes the pods' findings, in the room that the pods themselves leave: a large cluster has none for both.
func (j *judge) notePods() {
	j.Pods, j.byUID, j.givers = nil, nil, nil
	room := len(j.unnoted) + spare
	for _, others := range j.findings { // they join this list in the end
		room += len(others)
	}
	j.findings[checkPods] = slices.Grow(j.findings[checkPods], room)
	for _, pod := range j.unnoted {
		j.note(j.finding(checkPods, pod.result, j.holders[pod.holder]))
	}
}

// add records a holder and, unless result is Pass, its finding.
func (j *judge) add(id string, result issuer.Result, h issuer.Holder) {
	suspect := h.Verdict == issuer.Holds || h.Verdict == issuer.Unclear
	switch {
	case !suspect:
		h.Needs = ""
	case j.dropped():
		result, h.ClearsAt, h.Needs, h.RestartIfSilent = issuer.Warn, time.Time{}, "", false
		h.Evidence += "; no API server accepts that " + j.noun() + " any more"
	default:
		h.Needs = cmp.Or(h.Needs, needOf(result, h))
	}
	h.Evidence, h.Remedy = j.shared(h.Evidence), j.shared(h.Remedy)
	j.holders = append(j.holders, h)
	if result == issuer.Pass || j.Outlook && result == issuer.Waiting || j.forecast() && !j.Outlook && result != issuer.Warn {
		return
	}
	if id == checkPods {
		j.unnoted = append(j.unnoted, unnotedPod{len(j.holders) - 1, result})
		return
	}
	j.note(j.finding(id, result, h))
}

// finding is the check that says what a holder does.
func (j *judge) finding(id string, result issuer.Result, h issuer.Holder) issuer.Check {
	check := issuer.Check{ID: id, Result: result, Remedy: h.Remedy, Subject: h.Name, Fix: fixOf(result, h)}
	if h.Namespace != "" {
		check.Subject = h.Namespace + "/" + h.Name
	}
	if result == issuer.Waiting {
		check.Until = h.ClearsAt
	}
	name := h.Kind + " " + check.Subject
	// The evidence of an object says by itself that there is a token in it.
	object := h.Kind != "Pod" && h.Kind != "Node" && h.Kind != "Caller"
	if !object {
		name = strings.ToLower(h.Kind) + " " + check.Subject
	}
	// The pods of a workload share their message, and Subject tells them apart.
	if kind, workload, ok := strings.Cut(h.Workload, "/"); ok && h.Kind == "Pod" {
		if check.Owner = j.shared(h.Namespace + "/" + workload); kind != "Pod" {
			name = "a pod of " + kind + " " + check.Owner
		}
	}
	if !object && (h.Verdict == issuer.Holds || h.Verdict == issuer.Unclear) {
		name += " may still use an old token"
	}
	check.Message = j.shared(name + ": " + h.Evidence)
	return check
}

func fixOf(result issuer.Result, h issuer.Holder) issuer.Fix {
	switch {
	case h.Needs == issuer.NeedsRestart || h.Needs == issuer.NeedsExpiry:
		return issuer.Fix{Action: issuer.Evict}
	case len(h.Replace) > 0 && (result == issuer.Waiting || result == issuer.Unknown):
		return issuer.Fix{Action: issuer.EvictAll}
	}
	return issuer.Fix{}
}

func needOf(result issuer.Result, h issuer.Holder) issuer.Need {
	switch {
	case result == issuer.Waiting:
		return issuer.NeedsTime
	case result == issuer.Fail && len(h.Replace) > 0:
		return issuer.NeedsRestart
	}
	return issuer.NeedsPerson
}

func (j *judge) shared(text string) string {
	if known, ok := j.texts[text]; ok {
		return known
	}
	j.texts[text] = text
	return text
}

// dead says why API servers refuse a token already, or "" if they may accept it.
// A token of the outgoing issuer is not dead for its issuer alone: add sees to that.
func (j *judge) dead(c claims.Claims) string {
	switch {
	case j.immune(c):
		return ""
	case j.Keys == nil && !j.outgoing(c) && j.refused(c.Issuer):
		return "is of the issuer " + c.Issuer + ", which this cluster doesn't accept"
	case j.Keys != nil && j.name(c) == strangeKey:
		return "is of a key that this cluster doesn't accept"
	case j.revoked(c):
		return "is refused already, as its Secret no longer has it"
	case j.secretOf(c) != nil && j.secretOf(c).Invalid:
		return "is refused already, as Kubernetes has marked its Secret invalid"
	case !c.Expires.IsZero() && j.Now.After(c.Expires.Add(leeway)):
		return "expired at " + stamp(c.Expires)
	case !j.HasAccount(c.Account) && c.Issued.Before(j.Now.Add(-leeway)): // a newer account may have missed our list
		return "is refused already, as its ServiceAccount no longer exists"
	case c.PodUID != "" && j.outgoing(c) && j.podGone(c.PodUID):
		return "is refused already, as the pod that it is bound to is gone"
	}
	return ""
}

// podGone reports whether a pod's object is gone. The tokens of a pod that has
// only finished are still valid, and someone may have copied one.
func (j *judge) podGone(uid string) bool {
	_, finished := j.Finished[uid]
	return j.byUID[uid] == nil && !finished
}

// live reports whether a token is one that the drop would break.
func (j *judge) live(c claims.Claims) bool {
	return j.outgoing(c) && j.dead(c) == ""
}

// describe completes the phrase "a token …".
func describe(c claims.Claims) string {
	if c.Expires.IsZero() {
		return "of account " + c.Account + " that never expires"
	}
	return "of account " + c.Account + " that is valid until " + stamp(c.Expires)
}

func stamp(t time.Time) string {
	return t.UTC().Format(time.RFC3339)
}

// span prints a duration without the zeros at its end: 24h, not 24h0m0s.
func span(d time.Duration) string {
	text := d.String()
	if strings.HasSuffix(text, "m0s") {
		text = strings.TrimSuffix(text, "0s")
	}
	if strings.HasSuffix(text, "h0m") {
		text = strings.TrimSuffix(text, "0m")
	}
	return text
}

var later = audit.Later

func earlier(a, b time.Time) time.Time {
	if a.Before(b) {
		return a
	}
	return b
}
