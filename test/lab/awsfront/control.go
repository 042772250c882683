package awsfront

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"
)

// controlPath takes Settings by PUT and gives Stats by GET. No bucket can have this name.
const controlPath = "/_awsfront"

// Settings are the circumstances that a test sets up. The zero value is a healthy AWS.
type Settings struct {
	Faults []Fault
	// IAMDelay is how long STS goes on seeing a provider or a role's trust as it
	// was before a change, and how long IAM doesn't find a new provider.
	IAMDelay time.Duration
	// ReverseAudiences makes new providers list their audiences backwards. IAM keeps no order.
	ReverseAudiences bool
	// RolesPerPage, if set, cuts IAM's list of roles into pages of that size.
	RolesPerPage int
	// HiddenBlock enforces all of Block Public Access without any call showing
	// it, as the control policies of an organization can.
	HiddenBlock bool
	// ResourceControlPolicy is the organization's. Its denials hold for the buckets and roles of Account.
	ResourceControlPolicy string
	// VagueSTS makes STS give one generic message for a missing provider and a wrong audience.
	VagueSTS bool
	// CDNs maps the host names of users' own CDNs to the buckets that they serve. Each
	// reads as CloudFront does, so the bucket's policy must allow its CDNSource.
	CDNs map[string]string
	// CNAMEs maps users' domains to the distributions' domains that they point at.
	CNAMEs map[string]string
	// DeployDelay is how long a change to a distribution takes. A new one serves nothing meanwhile.
	DeployDelay time.Duration
}

// Kind is the way in which a call fails.
type Kind string

// The kinds of fault.
const (
	Throttle    Kind = "throttle"
	ServerError Kind = "server-error"
	Deny        Kind = "deny"
	LostReply   Kind = "lost-reply" // the call takes effect, and the answer is a server error
	// Lag is the refusal of a server to which the last change has not spread: S3 has no such
	// bucket, and CloudFront's distribution is not disabled, or its origin access control still in use.
	Lag Kind = "lag"
)

// Fault makes some calls fail.
type Fault struct {
	Kind Kind
	// Call is a pattern such as "s3:PutBucketPolicy", "iam:*" or "*". Unsigned
	// reads of objects are "s3:AnonymousGet".
	Call string
	// UserAgent, if set, must be part of the caller's User-Agent.
	UserAgent string
	// After lets so many matching calls through first. Of the rest, one in Every
	// fails (0: each), up to Count in all (0: no end).
	After, Every, Count int
}

// Stats counts what happened since the settings were last set.
type Stats struct {
	Calls    map[string]int // by "service:Action"
	Injected int            // calls that a Fault made fail
}

// Set replaces the settings and resets the stats.
func (f *Front) Set(s Settings) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.settings, f.matched, f.stats = s, make([]int, len(s.Faults)), Stats{Calls: map[string]int{}}
}

// Stats returns the counts.
func (f *Front) Stats() Stats {
	f.mu.Lock()
	defer f.mu.Unlock()
	return Stats{Calls: maps.Clone(f.stats.Calls), Injected: f.stats.Injected}
}

func (f *Front) current() Settings {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.settings
}

// Remote is the URL of a Front in another process.
type Remote string

// Set is Front.Set.
func (r Remote) Set(ctx context.Context, s Settings) error {
	_, err := r.do(ctx, http.MethodPut, s)
	return err
}

// Stats is Front.Stats.
func (r Remote) Stats(ctx context.Context) (Stats, error) {
	return r.do(ctx, http.MethodGet, Settings{})
}

func (r Remote) do(ctx context.Context, method string, s Settings) (stats Stats, err error) {
	body, err := json.Marshal(s)
	if err != nil {
		return stats, err
	}
	request, err := http.NewRequestWithContext(ctx, method, strings.TrimSuffix(string(r), "/")+controlPath, bytes.NewReader(body))
	if err != nil {
		return stats, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return stats, err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return stats, fmt.Errorf("%s %s: %s", method, request.URL, response.Status)
	}
	err = json.NewDecoder(response.Body).Decode(&stats)
	return stats, err
}

func (f *Front) control(w http.ResponseWriter, r *http.Request) {
	if r.Method == http.MethodPut {
		var s Settings
		decoder := json.NewDecoder(r.Body)
		decoder.DisallowUnknownFields()
		if err := decoder.Decode(&s); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		f.Set(s)
	}
	_ = json.NewEncoder(w).Encode(f.Stats()) // the client has gone
}

// inject counts the call, and reports whether a fault has answered it.
func (f *Front) inject(w http.ResponseWriter, c *call) bool {
	kind := f.faultFor(c)
	var err *apiError
	switch {
	case kind == "":
		return false
	case kind == Deny:
		err = denied("User: " + c.caller.name + " is not authorized to perform: " + c.service + ":" + c.action)
	case kind == Lag && c.service == "s3":
		err = errNoBucket
	case kind == Lag && c.action == "DeleteOriginAccessControl":
		err = errControlInUse
	case kind == Lag:
		err = errNotDisabled
	case kind == Throttle && c.service == "s3":
		err = &apiError{http.StatusServiceUnavailable, "SlowDown", "Please reduce your request rate."}
	case kind == Throttle && c.service == "ec2":
		err = &apiError{http.StatusServiceUnavailable, "RequestLimitExceeded", "Request limit exceeded."}
	case kind == Throttle:
		err = &apiError{http.StatusBadRequest, "Throttling", "Rate exceeded"}
	default:
		if kind == LostReply {
			f.serve(httptest.NewRecorder(), c)
		}
		err = &apiError{http.StatusInternalServerError, "InternalError", "We encountered an internal error. Please try again."}
	}
	err.write(w, c)
	return true
}

func (f *Front) faultFor(c *call) Kind {
	f.mu.Lock()
	defer f.mu.Unlock()
	name := c.service + ":" + c.action
	f.stats.Calls[name]++
	for i, fault := range f.settings.Faults {
		if !like(fault.Call, name) || !strings.Contains(c.UserAgent(), fault.UserAgent) {
			continue
		}
		n, every := f.matched[i]-fault.After, max(fault.Every, 1)
		f.matched[i]++
		if n >= 0 && n%every == 0 && (fault.Count == 0 || n/every < fault.Count) {
			f.stats.Injected++
			return fault.Kind
		}
	}
	return ""
}

func denied(message string) *apiError {
	return &apiError{http.StatusForbidden, "AccessDenied", message}
}

// BlockPublicAccess turns all of an account's Block Public Access on.
func (f *Front) BlockPublicAccess(account string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.accountBlocks[account] = blockAll()
}
