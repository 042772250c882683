package audit

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"net/url"
	"strconv"
	"strings"
	"time"

	"issuer-migrate/internal/evidence/claims"
)

// event has the fields of an audit.k8s.io/v1 Event that matter here.
type event struct {
	AuditID string `json:"auditID"`
	Stage   string `json:"stage"`
	Verb    string `json:"verb"`
	URI     string `json:"requestURI"`
	User    *user  `json:"user"`

	SourceIPs   []string  `json:"sourceIPs"`
	UserAgent   string    `json:"userAgent"`
	Received    time.Time `json:"requestReceivedTimestamp"`
	Logged      time.Time `json:"stageTimestamp"`
	Annotations struct {
		Stale  string `json:"authentication.k8s.io/stale-token"`
		Legacy string `json:"authentication.k8s.io/legacy-token"`
		Issued string `json:"authentication.kubernetes.io/issued-credential-id"`
	} `json:"annotations"`
}

type user struct {
	Username string `json:"username"`
	Extra    struct {
		Credential []string `json:"authentication.kubernetes.io/credential-id"`
		PodUID     []string `json:"authentication.kubernetes.io/pod-uid"`
	} `json:"extra"`
}

const (
	stageStarted  = "ResponseStarted"
	stageComplete = "ResponseComplete"
	stagePanic    = "Panic"
)

// lenient takes what a client may have put into a header or a body.
var lenient = json.JoinOptions(jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true))

func parseEvent(text []byte) (*event, bool) {
	e := &event{}
	err := json.Unmarshal(text, e, lenient)
	return e, err == nil && e.AuditID != "" && e.User != nil && !e.Received.IsZero()
}

var (
	eventStart = []byte(`{"kind":"Event",`)
	loggedKey  = []byte(`"stageTimestamp":"`)
)

// skim returns only the time of a line that is one whole event, as API servers
// write it, in which no service account is involved. That saves decoding most of a log.
func skim(line []byte) (*event, bool) {
	if !bytes.HasPrefix(line, eventStart) || !bytes.HasSuffix(line, []byte("}")) ||
		bytes.Contains(line, []byte(claims.UserPrefix)) || bytes.Contains(line, []byte("issued-credential-id")) {
		return nil, false
	}
	_, rest, _ := bytes.Cut(line, loggedKey)
	stamp, _, _ := bytes.Cut(rest, []byte(`"`))
	e := &event{User: &user{}}
	return e, e.Logged.UnmarshalText(stamp) == nil
}

// staleness reads "subject: USER, seconds after warning threshold: N".
func (e *event) staleness() (seconds int64, stale bool) {
	_, after, found := strings.Cut(e.Annotations.Stale, "seconds after warning threshold: ")
	if !found {
		return 0, false
	}
	seconds, err := strconv.ParseInt(after, 10, 32)
	return seconds, err == nil
}

// timeout returns the life that a watch asked for, or zero.
func (e *event) timeout() time.Duration {
	_, query, _ := strings.Cut(e.URI, "?")
	values, _ := url.ParseQuery(query) // the server, too, goes on with the pairs that parse
	seconds, _ := strconv.ParseUint(values.Get("timeoutSeconds"), 10, 32)
	return time.Duration(seconds) * time.Second
}

// tokenID reads a credential id, which is JTI=ID for a service-account token.
func tokenID(credential string) string {
	return strings.TrimPrefix(credential, "JTI=")
}

func first(values []string) string {
	if len(values) == 0 {
		return ""
	}
	return values[0]
}
