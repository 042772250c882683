// Package audit reads API server audit logs for the service-account tokens that
// were in use. No event names an issuer, so it works out when each token was issued.
//
// Logs are streamed. Memory grows with the number of distinct tokens worth
// reporting, up to a fixed limit, and not with the number of events.
package audit

import (
	"cmp"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"issuer-migrate/internal/evidence/claims"
)

// StaleAfter is the age from which API servers count and annotate the use of a
// default pod token, which asks for this long a life and gets a year.
const StaleAfter = 3607 * time.Second

// maxTokens bounds memory, at about 50 MiB.
const maxTokens = 100_000

var errTooManyTokens = errors.New("the logs show more than 100,000 distinct tokens: pass logs of a shorter time")

// Use sums up the requests made with one token.
type Use struct {
	// Account is the NAMESPACE/NAME of the ServiceAccount.
	Account string
	// PodUID is set for the token of a pod. Those are reported only when stale.
	PodUID string
	// Address and Agent are those of the last request.
	Address, Agent string
	// Legacy is true for a token from a legacy Secret.
	Legacy bool
	// Issued is zero if the logs don't tell.
	Issued      time.Time
	First, Last time.Time
}

// Log is what a set of audit logs shows.
type Log struct {
	// Uses is sorted by account, then by time of last use.
	Uses []Use
	// End is the time of the last request by any service account.
	End time.Time
}

// event has the fields of an audit.k8s.io/v1 Event that matter here.
type event struct {
	AuditID string `json:"auditID"`
	User    struct {
		Username string `json:"username"`
		Extra    struct {
			Credential []string `json:"authentication.kubernetes.io/credential-id"`
			PodUID     []string `json:"authentication.kubernetes.io/pod-uid"`
		} `json:"extra"`
	} `json:"user"`
	SourceIPs   []string  `json:"sourceIPs"`
	UserAgent   string    `json:"userAgent"`
	Received    time.Time `json:"requestReceivedTimestamp"`
	Annotations struct {
		Stale  string `json:"authentication.k8s.io/stale-token"`
		Legacy string `json:"authentication.k8s.io/legacy-token"`
		Issued string `json:"authentication.kubernetes.io/issued-credential-id"`
	} `json:"annotations"`
}

// key tells tokens apart: by their id where servers log one, else by who used them.
type key struct {
	credential, pod, account, agent string
	legacy                          bool
}

// tally gathers events, which may come in any order.
type tally struct {
	uses   map[key]*Use
	issued map[string]time.Time
	end    time.Time
}

func newTally() *tally {
	return &tally{uses: map[key]*Use{}, issued: map[string]time.Time{}}
}

func (t *tally) add(e *event) error {
	// Kubelets ask only for the tokens of pods.
	if e.Annotations.Issued != "" && !strings.HasPrefix(e.User.Username, "system:node:") {
		t.issued[e.Annotations.Issued] = e.Received
	}
	if account, ok := claims.Account(e.User.Username); ok {
		t.addUse(account, e)
	}
	if len(t.uses) > maxTokens || len(t.issued) > maxTokens {
		return errTooManyTokens
	}
	return nil
}

func (t *tally) addUse(account string, e *event) {
	if e.Received.After(t.end) {
		t.end = e.Received
	}
	k := key{
		credential: first(e.User.Extra.Credential), pod: first(e.User.Extra.PodUID),
		account: account, legacy: e.Annotations.Legacy != "",
	}
	issued, stale := issueTime(e)
	if k.pod != "" && !stale {
		return
	}
	// The controller manager gets its tokens from the server on its own
	// machine, and is replaced with that server.
	if strings.HasPrefix(e.UserAgent, "kube-controller-manager/") && strings.HasPrefix(account, "kube-system/") {
		return
	}
	agent := claims.Redact(e.UserAgent)
	agent = strings.ToValidUTF8(strings.Clone(agent[:min(len(agent), 80)]), "")
	if k.credential == "" {
		k.agent = agent
	}
	use := t.uses[k]
	if use == nil {
		use = &Use{Account: account, PodUID: k.pod, Legacy: k.legacy, First: e.Received}
		t.uses[k] = use
	}
	if stale && (use.Issued.IsZero() || issued.Before(use.Issued)) {
		use.Issued = issued
	}
	if e.Received.Before(use.First) {
		use.First = e.Received
	}
	if !e.Received.Before(use.Last) {
		use.Last, use.Address, use.Agent = e.Received, first(e.SourceIPs), agent
	}
}

// issueTime reads "subject: …, seconds after warning threshold: N". It errs on
// the early side: N is rounded down, and servers cache the annotation for 10 s.
func issueTime(e *event) (time.Time, bool) {
	_, after, found := strings.Cut(e.Annotations.Stale, "seconds after warning threshold: ")
	seconds, err := strconv.ParseInt(after, 10, 32)
	if !found || err != nil {
		return time.Time{}, false
	}
	return e.Received.Add(-StaleAfter - time.Duration(seconds+11)*time.Second), true
}

func (t *tally) log() Log {
	log := Log{End: t.end}
	for k, use := range t.uses {
		if issued, ok := t.issued[k.credential]; ok {
			use.Issued = issued
		}
		log.Uses = append(log.Uses, *use)
	}
	slices.SortFunc(log.Uses, func(a, b Use) int {
		return cmp.Or(cmp.Compare(a.Account, b.Account), a.Last.Compare(b.Last), a.First.Compare(b.First), cmp.Compare(a.Agent, b.Agent))
	})
	return log
}

func first(values []string) string {
	if len(values) == 0 {
		return ""
	}
	return values[0]
}
