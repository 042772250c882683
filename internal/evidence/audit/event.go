package audit

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"net/url"
	"slices"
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

	Status struct {
		Code int `json:"code"`
	} `json:"responseStatus"`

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

const (
	documentPath = "/.well-known/openid-configuration"
	keysPath     = "/openid/v1/jwks"
	reviewsPath  = "/tokenreviews"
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
	// marks are what an event that matters has at least one of.
	marks = [][]byte{[]byte(claims.UserPrefix), []byte("issued-credential-id"), []byte(documentPath), []byte(keysPath), []byte(reviewsPath)}
)

// skim returns only the time of a line that is one whole event, as API servers
// write it, and that has none of the marks. That saves decoding most of a log.
func skim(line []byte) (*event, bool) {
	if !bytes.HasPrefix(line, eventStart) || !bytes.HasSuffix(line, []byte("}")) ||
		slices.ContainsFunc(marks, func(mark []byte) bool { return bytes.Contains(line, mark) }) {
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

// IsOurs reports whether a user agent is that of this program.
func IsOurs(agent string) bool {
	program, _, _ := strings.Cut(agent, "/")
	return program == "issuer-migrate"
}

// byControlLoop reports whether a loop of a controller manager made the request. Those mint their tokens
// and keep them in memory, so the tokens end with their pod, or with the server on their machine.
func (e *event) byControlLoop(account string) bool {
	program, _, _ := strings.Cut(e.UserAgent, "/")
	return strings.HasPrefix(account, "kube-system/") && (program == "kube-controller-manager" || strings.HasSuffix(program, "cloud-controller-manager"))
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
