package holders

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"issuer-migrate/internal/evidence/audit"
	"issuer-migrate/internal/evidence/claims"
	"issuer-migrate/internal/evidence/probe"
	"issuer-migrate/pkg/issuer"
)

const (
	oldIssuer = "https://old"
	newIssuer = "https://new"
	day       = 24 * time.Hour
	year      = 365 * day
)

var switched = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)

func at(d time.Duration) time.Time { return switched.Add(d) }

// scene is a cluster two hours after the switch in which the gate is open. Its
// one pod is older than the switch, and likely clear. Each test changes something.
type scene struct {
	Question
	Facts
	pod     *Pod
	reading *probe.Reading
}

func newScene() *scene {
	s := &scene{
		pod: &Pod{
			PodRef: issuer.PodRef{Namespace: "shop", Name: "web-0", UID: "uid"},
			Node:   "node", Workload: "StatefulSet/web", Account: "shop/web", Born: at(-day),
			Tokens: []Token{{Path: "/var/run/token", Life: audit.StaleAfter}},
		},
		reading: &probe.Reading{},
	}
	s.file(newIssuer)
	s.Question = Question{
		Outgoing: oldIssuer, Accepted: issuer.Issuers{newIssuer, oldIssuer}, SwitchTime: switched,
		Window: 15 * time.Minute, NodeProbe: true, ScanSecrets: true, AuditLogs: true,
	}
	s.Facts = Facts{
		Now: at(2 * time.Hour), Pods: []*Pod{s.pod},
		Nodes:        map[string]*Node{"node": {Name: "node", Created: at(-day), Reading: s.reading}},
		HasAccount:   func(account string) bool { return account != "shop/gone" },
		Mints:        func(account string) bool { return account == "shop/minter" },
		Opened:       counters(at(90*time.Minute), 7, 3),
		Counters:     counters(at(2*time.Hour), 7, 3),
		LongestWatch: 15 * time.Minute,
		Audit:        audit.Log{End: at(2 * time.Hour)},
	}
	return s
}

func counters(now time.Time, stale ...float64) []issuer.Counters {
	var all []issuer.Counters
	for i, count := range stale {
		all = append(all, issuer.Counters{Server: fmt.Sprint(i), At: now, Started: at(-time.Hour), Stale: count})
	}
	return all
}

// file sets the issuers of the pod's token files.
func (s *scene) file(issuers ...string) {
	s.reading.Pods = map[string][]claims.Claims{}
	for _, iss := range issuers {
		c := token(iss, year)
		c.PodUID = "uid"
		s.reading.Pods["uid"] = append(s.reading.Pods["uid"], c)
	}
}

// secret adds the Secret shop/ci.
func (s *scene) secret(changed time.Time, tokens ...claims.Claims) {
	object := Object{Reference: Reference{"Secret", "ci"}, Namespace: "shop", Created: at(-year), Changed: changed}
	for _, c := range tokens {
		object.Tokens = append(object.Tokens, Pasted{"kubeconfig", c})
	}
	s.Objects = append(s.Objects, object)
}

// token returns one that expires at the given time after the switch.
func token(iss string, expires time.Duration) claims.Claims {
	return claims.Claims{Issuer: iss, Account: "shop/web", Issued: at(-day), Expires: at(expires)}
}

// outcome is what a test expects of the first holder of a kind, and of the gate as a whole.
type outcome struct {
	verdict  issuer.Verdict // empty: it is no holder
	gate     issuer.Result  // the worst result
	evidence string         // a part of the evidence or the remedy
	replace  bool           // of a holder that stands in the way
}

type cases map[string]struct {
	change func(*scene)
	want   outcome
}

func (all cases) run(t *testing.T, kind string) {
	t.Helper()
	for name, test := range all {
		s := newScene()
		test.change(s)
		answer := Judge(s.Question, s.Facts)
		var h issuer.Holder
		if i := slices.IndexFunc(answer.Holders, func(h issuer.Holder) bool { return h.Kind == kind }); i >= 0 {
			h = answer.Holders[i]
		}
		got := outcome{h.Verdict, worst(answer.Checks), h.Evidence + " " + h.Remedy, len(h.Replace) > 0 && h.Verdict != issuer.Likely}
		if strings.Contains(got.evidence, test.want.evidence) {
			got.evidence = test.want.evidence
		}
		if h.Kind == "Pod" && h.Verdict == issuer.Likely && len(h.Replace) == 0 && !s.pod.Ours {
			t.Errorf("%s: --refresh all would skip it", name)
		}
		if got != test.want {
			t.Errorf("%s:\n got %+v\nwant %+v\n%+v", name, got, test.want, answer.Checks)
		}
		for _, check := range answer.Checks {
			if check.Blocks() && check.Remedy == "" || strings.Contains(check.Remedy, "Nothing") || check.Result == issuer.Waiting && !s.SwitchTime.IsZero() && check.Until.Before(s.Now) {
				t.Errorf("%s: no remedy, or no time to come back: %+v", name, check)
			}
		}
	}
}

func worst(checks issuer.Checks) issuer.Result {
	for _, result := range []issuer.Result{issuer.Fail, issuer.Unknown, issuer.Waiting, issuer.Warn} {
		if slices.ContainsFunc(checks, func(c issuer.Check) bool { return c.Result == result }) {
			return result
		}
	}
	return issuer.Pass
}
