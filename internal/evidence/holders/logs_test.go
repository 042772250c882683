package holders

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"testing"
	"time"

	"issuer-migrate/internal/evidence/audit"
	"issuer-migrate/pkg/issuer"
)

func wantShut(t *testing.T, s *scene) {
	t.Helper()
	answer := Judge(s.Question, s.Facts)
	if !answer.Checks.Open() {
		return
	}
	t.Error("the gate is open")
	for _, h := range answer.Holders {
		t.Logf("%s %s/%s is %s: %s", h.Kind, h.Namespace, h.Name, h.Verdict, h.Evidence)
	}
	for _, c := range answer.Checks {
		if c.Result != issuer.Pass || c.ID == checkOutside {
			t.Logf("%s %s: %s", c.Result, c.ID, c.Message)
		}
	}
}

type oneFile []byte

func (oneFile) List(context.Context, string) ([]string, error) { return []string{"audit.log"}, nil }

func (f oneFile) Open(_ context.Context, _ string, offset, length int64) (io.ReadCloser, int64, error) {
	rest := f[min(offset, int64(len(f))):]
	if length > 0 {
		rest = rest[:min(length, int64(len(rest)))]
	}
	return io.NopCloser(bytes.NewReader(rest)), int64(len(f)), nil
}

// 200,000 tokens are what 3,500 pods that call the API go through in two days at switch.
// After them, an outside client calls with a token that nothing shows to be new.
func TestALogIsReadOnPastTheLimitOfTokens(t *testing.T) {
	for _, tokens := range []int{1000, 200_000} {
		t.Run(fmt.Sprint(tokens), func(t *testing.T) {
			var log bytes.Buffer
			event := func(n int, when time.Time, account, extra string) {
				fmt.Fprintf(&log, `{"kind":"Event","apiVersion":"audit.k8s.io/v1","auditID":"%036d","stage":"ResponseComplete","verb":"get","user":{"username":"system:serviceaccount:%s",`+
					`"extra":{"authentication.kubernetes.io/credential-id":["JTI=%[1]d"]%[3]s}},"userAgent":"app","requestReceivedTimestamp":%[4]q,"stageTimestamp":%[4]q}`+"\n", n, account, extra, stamp(when))
			}
			for n := range tokens {
				event(n, at(time.Duration(n)*500*time.Millisecond), "shop:web", fmt.Sprintf(`,"authentication.kubernetes.io/pod-uid":["p%d"]`, n%3500))
			}
			event(tokens, at(2*day), "ci:deployer", "")
			s := newScene()
			s.logged(2 * day)
			s.Pods = nil
			server := audit.Server{ID: "0", Node: "cp", Signer: newIssuer, Started: at(-time.Minute), Policy: s.Audit.Servers[0].Policy, Files: oneFile(log.Bytes()), Path: "/var/log/audit.log"}
			s.Audit, s.AuditErr = new(audit.Reader).Read(t.Context(), []audit.Server{server}, nil)
			wantShut(t, s)
		})
	}
}

// A day-old pod hands the token that it read at its start to Vault. The counter has seen 500 such reviews, and the log none.
// The log's oldest file has been rotated out, and this is the first look since the window opened.
func TestStaleTokensThatNoLogShowsKeepTheGateShut(t *testing.T) {
	for name, since := range map[string]time.Duration{"the log is whole": -time.Minute, "its start was rotated out": 30 * time.Minute} {
		t.Run(name, func(t *testing.T) {
			s := newScene()
			s.logged(2 * time.Hour)
			s.Counters[0].Stale, s.Audit.Servers[0].Since = 500, at(since)
			wantShut(t, s)
		})
	}
}

// One user agent goes back to the old token after it has used the new one, so these are two programs.
// The one that holds on calls every 10 minutes, and is next due at 51.
func TestAHolderCannotHideBehindAReloader(t *testing.T) {
	const m = time.Minute
	reloads := used("new", 44*m)
	reloads.First = at(40*m + 5*time.Second)
	s := newScene()
	s.logged(44*m, used("old", 41*m+50*time.Second), reloads)
	wantShut(t, s)
}

func TestAnOldTokenCountsWhateverItsPodMounts(t *testing.T) {
	for name, tokens := range map[string][]Token{"it mounts none": nil, "its own have expired": {{Path: "/t", Life: 10 * time.Minute, Audience: "vault"}}} {
		t.Run(name, func(t *testing.T) {
			use := used("minted", 50*time.Minute)
			use.Issuer = oldIssuer
			s := newScene()
			s.logged(50*time.Minute, use)
			s.pod.Tokens = tokens
			wantShut(t, s)
		})
	}
}

type folder map[string][]byte

func (f folder) List(context.Context, string) ([]string, error) {
	return slices.Collect(maps.Keys(f)), nil
}

func (f folder) Open(ctx context.Context, name string, offset, length int64) (io.ReadCloser, int64, error) {
	return oneFile(f[path.Base(name)]).Open(ctx, name, offset, length)
}

func logLine(w io.Writer, when time.Time, stage, verb, account, pod, id, agent, annotations string) {
	fmt.Fprintf(w, `{"kind":"Event","apiVersion":"audit.k8s.io/v1","auditID":"%d%s","stage":%q,"verb":%q,"user":{"username":"system:serviceaccount:%s",`+
		`"extra":{"authentication.kubernetes.io/credential-id":["JTI=%s"],"authentication.kubernetes.io/pod-uid":[%q]}},"userAgent":%q,"requestReceivedTimestamp":%[9]q,"stageTimestamp":%[9]q,"annotations":{%s}}`+"\n",
		when.Unix(), agent, stage, verb, account, id, pod, agent, stamp(when), annotations)
}

func readLogs(t *testing.T, s *scene, files folder) {
	server := audit.Server{ID: "0", Node: "cp", Signer: newIssuer, Started: at(-time.Minute), LongestWatch: time.Hour, Policy: s.Audit.Servers[0].Policy, Files: files, Path: "/var/log/audit.log"}
	s.Audit, s.AuditErr = new(audit.Reader).Read(t.Context(), []audit.Server{server}, nil)
	s.Counters = s.Counters[:1]
}

// The pod opens a watch on its old token 10 minutes after the switch. That part of the log is then
// emptied by hand or by copytruncate, while an older rotated file stays. A new run looks at 65 minutes.
func TestAHoleBetweenFilesIsNotCovered(t *testing.T) {
	for name, lostUntil := range map[string]time.Duration{"control": 0, "minutes 5 to 53 are lost": 53 * time.Minute} {
		t.Run(name, func(t *testing.T) {
			var rotated, current bytes.Buffer
			for d := -time.Minute; d <= 65*time.Minute; d += 10 * time.Second {
				w := &current
				if d < 5*time.Minute {
					w = &rotated
				} else if d < lostUntil {
					continue
				}
				logLine(w, at(d), "ResponseComplete", "get", "shop:other", "gone", "x", "other", "")
				if d == 10*time.Minute {
					logLine(w, at(d), "ResponseStarted", "watch", "shop:web", "uid", "old", "app", "")
				}
			}
			s := newScene()
			s.logged(65 * time.Minute)
			readLogs(t, s, folder{"audit-2026-03-01T12-05-00.000.log": rotated.Bytes(), "audit.log": current.Bytes()})
			wantShut(t, s)
		})
	}
}

// For 45 minutes another pod used one stale token every 10 s; then it was replaced. shop/web has its
// day-old token reviewed once a minute, which only the counter sees. The server counts a token, not an agent.
func TestAStaleTokenIsCountedOnceForAllAgents(t *testing.T) {
	for _, agents := range [][]string{{"app"}, {"app", "sidecar"}} {
		t.Run(fmt.Sprint(agents), func(t *testing.T) {
			var log bytes.Buffer
			counted := 50.0 // the reviews
			for d := -time.Minute; d <= 65*time.Minute; d += 10 * time.Second {
				logLine(&log, at(d), "ResponseComplete", "get", "shop:other", "gone", "x", "other", "")
				if d < 45*time.Minute {
					counted++
					for _, agent := range agents {
						logLine(&log, at(d), "ResponseComplete", "get", "shop:two", "replaced", "stale", agent,
							fmt.Sprintf(`"authentication.k8s.io/stale-token":"subject: s, seconds after warning threshold: %.0f"`, (day+d).Seconds()))
					}
				}
			}
			s := newScene()
			s.logged(65 * time.Minute)
			readLogs(t, s, folder{"audit.log": log.Bytes()})
			s.Counters[0].Stale = counted
			wantShut(t, s)
		})
	}
}
