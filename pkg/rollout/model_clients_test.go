package rollout

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"time"

	"issuer-migrate/internal/cluster"
	"issuer-migrate/internal/evidence/audit"
	"issuer-migrate/internal/evidence/claims"
	"issuer-migrate/internal/evidence/holders"
	"issuer-migrate/internal/evidence/probe"
	"issuer-migrate/internal/evidence/rejection"
	"issuer-migrate/internal/kube/refresh"
	"issuer-migrate/pkg/issuer"
)

// app is a pod with a default token, or a client outside, that makes requests one by one.
type app struct {
	name                     string
	system, reloads, outside bool
	// period is the time between its requests, or zero if it makes none. With watches, each is a watch that lasts that long.
	period  time.Duration
	watches bool
	// custom is the life of a second token.
	custom time.Duration

	born, next       time.Time
	restarts, denied int
	file, held       claims.Claims
	// watching is the server of its open watch, and closing the event that ends it.
	watching *instance
	closing  string
}

func (a *app) uid() string { return fmt.Sprint(a.name, "#", a.restarts) }

// busy is a model cluster with clients. Its servers write the text of audit logs and of
// their own, and the real readers and judges stand behind the engine's ports.
type busy struct {
	*fakeCluster
	apps   []*app
	dice   *rand.Rand
	tokens int
	audit  map[string]*memoryLog
	errors rejection.ServerLogs
	// mute hides the servers' own logs.
	mute bool
	// noise is called for each second, and each server that is up.
	noise func(at time.Time, server *instance)
}

func newBusy(seed uint64, apps ...*app) *busy {
	b := &busy{fakeCluster: newFakeCluster(), apps: apps, dice: rand.New(rand.NewPCG(seed, 2)), audit: map[string]*memoryLog{}, errors: rejection.ServerLogs{}}
	b.rand = rand.New(rand.NewPCG(seed, 3))
	for _, a := range apps {
		b.boot(a)
		a.born, a.file.Issued = b.time.Add(-24*time.Hour), b.time.Add(-time.Duration(b.dice.Int64N(int64(renewAfter))))
		if a.held.Issued = a.born; a.period > 0 {
			a.next = a.next.Add(time.Duration(b.dice.Int64N(int64(a.period)))).Truncate(time.Second)
		}
	}
	b.onPass = func(d time.Duration) {
		for _, p := range b.pods {
			p.reloads = true // the model's other pods leave no trace in logs
		}
		for at := b.time.Add(-d).Truncate(time.Second).Add(time.Second); !at.After(b.time); at = at.Add(time.Second) {
			b.second(at)
		}
	}
	return b
}

func (b *busy) boot(a *app) {
	a.born, a.next, a.watching = b.time, b.time, nil
	b.renew(a, b.time, b.those(b.up)[0])
	a.held = a.file
}

func (b *busy) renew(a *app, at time.Time, server *instance) {
	b.tokens++
	a.file = claims.Claims{Issuer: server.issuers[0], Account: "ns/" + a.name, ID: fmt.Sprint(b.tokens), Issued: at}
	if !a.outside {
		a.file.PodUID = a.uid()
	}
	b.write(server, at, b.event(at, "system:node:node", "", "create", `"authentication.kubernetes.io/issued-credential-id":"JTI=`+a.file.ID+`"`), "ResponseComplete")
}

func (b *busy) second(at time.Time) {
	up := b.those(func(i *instance) bool { return b.up(i) && !at.Before(i.upAt) })
	if len(up) == 0 {
		return
	}
	for _, server := range up {
		if _, logs := b.errors[server.id]; !logs || at.Unix()%30 == 0 {
			b.write(server, at, b.event(at, "system:apiserver", "", "update", ""), "ResponseComplete")
			b.log(server, at, "I0101 a line about something else")
		}
		if b.noise != nil {
			b.noise(at, server)
		}
	}
	for _, a := range b.apps {
		if !a.outside && at.Sub(a.file.Issued) >= renewAfter {
			b.renew(a, at, up[b.dice.IntN(len(up))])
		}
		if a.period > 0 && (!at.Before(a.next) || a.watching != nil && !b.up(a.watching)) {
			b.request(a, at, up[b.dice.IntN(len(up))])
		}
	}
}

func (b *busy) request(a *app, at time.Time, server *instance) {
	if a.watching != nil {
		b.write(a.watching, at, a.closing, "ResponseComplete")
	}
	if a.next, a.watching = at.Add(a.period), nil; a.reloads {
		a.held = a.file
	}
	if !server.issuers.Accepts(a.held.Issuer) {
		a.denied++
		b.refuse(server, at, 1, "invalid bearer token")
		return
	}
	user, note := claims.UserPrefix+"ns:"+a.name, ""
	extra := `"authentication.kubernetes.io/credential-id":["JTI=` + a.held.ID + `"]`
	if !a.outside {
		extra += `,"authentication.kubernetes.io/pod-uid":["` + a.uid() + `"]`
		if over := at.Sub(a.held.Issued) - audit.StaleAfter; over > 0 {
			server.stale++
			note = fmt.Sprintf(`"authentication.k8s.io/stale-token":"subject: %s, seconds after warning threshold: %.0f"`, user, over.Seconds())
		}
	}
	if !a.watches {
		b.write(server, at, b.event(at, user, extra, "get", note), "ResponseComplete")
		return
	}
	a.watching, a.closing = server, b.event(at, user, extra, "watch", note)
	b.write(server, at, a.closing, "ResponseStarted")
}

// event returns one that lacks its stage.
func (b *busy) event(at time.Time, user, extra, verb, annotations string) string {
	b.tokens++
	return fmt.Sprintf(`{"kind":"Event","auditID":"%d","verb":%q,"user":{"username":%q,"extra":{%s}},"userAgent":"model","requestReceivedTimestamp":%q,"annotations":{%s}`,
		b.tokens, verb, user, extra, at.Format(time.RFC3339), annotations)
}

func (b *busy) write(server *instance, at time.Time, event, stage string) {
	if !server.audits {
		return
	}
	if b.audit[server.id] == nil {
		b.audit[server.id] = &memoryLog{}
	}
	fmt.Fprintf(b.audit[server.id], "%s,\"stage\":%q,\"stageTimestamp\":%q}\n", event, stage, at.Format(time.RFC3339))
}

func (b *busy) log(server *instance, at time.Time, line string) {
	log := b.errors[server.id]
	log.Add(server.upAt, at, []byte(line))
	b.errors[server.id] = log
}

func (b *busy) refuse(server *instance, at time.Time, times int, why string) {
	for range times {
		server.errors++
		b.log(server, at, fmt.Sprintf(`E0101 authentication.go:75] "Unable to authenticate the request" err=%q`, why))
	}
}

// memoryLog is a log folder with one file.
type memoryLog struct{ bytes.Buffer }

func (*memoryLog) List(context.Context, string) ([]string, error) { return []string{"audit.log"}, nil }

func (m *memoryLog) Open(_ context.Context, _ string, offset, _ int64) (io.ReadCloser, int64, error) {
	return io.NopCloser(bytes.NewReader(m.Bytes()[offset:])), int64(m.Len()), nil
}

// looker is one run's view of a busy cluster.
type looker struct {
	*busy
	reader audit.Reader
}

func (l *looker) Holders(ctx context.Context, s cluster.Search) (cluster.Evidence, error) {
	q := holders.Question{Outgoing: s.Outgoing, Accepted: s.Accepted, SwitchTime: s.SwitchTime, Window: s.Window, Outlook: s.Outlook, LogsWillClear: s.LogsWillClear, NodeProbe: s.NodeProbe, ScanSecrets: true}
	node := &holders.Node{Name: "node"}
	files := map[string][]claims.Claims{}
	if s.NodeProbe {
		node.Reading = &probe.Reading{Pods: files}
	}
	f := holders.Facts{Now: l.time, LongestWatch: time.Hour, Opened: s.Stale, Seen: s.Seen, Nodes: map[string]*holders.Node{"node": node}, HasAccount: func(string) bool { return true }}
	add := func(name string, file claims.Claims, system bool, born time.Time, custom time.Duration) {
		p := &holders.Pod{
			PodRef: issuer.PodRef{Namespace: "ns", Name: name, UID: file.PodUID}, Node: "node", Workload: "Deployment/" + name, Account: file.Account,
			Born: born, System: system, Tokens: []holders.Token{{Path: "/token", Life: audit.StaleAfter}},
		}
		f.Pods, files[p.UID] = append(f.Pods, p), []claims.Claims{file}
		if custom > 0 {
			if file.ID, file.Issuer = "", s.Accepted.Signer(); born.Before(s.SwitchTime) && l.time.Before(s.SwitchTime.Add(custom*4/5)) {
				file.Issuer = s.Outgoing
			}
			p.Tokens, files[p.UID] = append(p.Tokens, holders.Token{Path: "/custom", Audience: "istio-ca", Life: custom}), append(files[p.UID], file)
		}
	}
	for _, p := range l.pods {
		add(p.name, claims.Claims{Issuer: p.file, Account: "ns/default", PodUID: p.name, Issued: p.renewed}, p.system, p.created, 0)
	}
	for _, a := range l.apps {
		if !a.outside {
			add(a.name, a.file, a.system, a.born, a.custom)
		}
	}
	f.Counters, f.CountersErr = l.Counters(ctx, s.Servers)
	policy, err := audit.ParsePolicy(audit.TemporaryPolicy)
	var servers []audit.Server
	for _, i := range l.those(func(i *instance) bool { return l.up(i) && i.audits }) {
		servers = append(servers, audit.Server{
			ID: i.id, Node: i.id, Signer: i.issuers[0], Started: i.upAt, LongestWatch: time.Hour, Policy: policy, Files: l.audit[i.id], Path: "/var/log/audit.log",
		})
	}
	f.Audit, f.AuditErr = l.reader.Read(ctx, servers, nil)
	answer := holders.Judge(q, f)
	return cluster.Evidence{Holders: answer.Holders, Checks: answer.Checks, Stale: answer.Opened, Seen: answer.Seen}, err
}

func (b *busy) with(edits ...func(*Config)) *Engine {
	e := b.fakeCluster.with(append([]func(*Config){func(c *Config) { c.Soak = 10 * time.Minute }}, edits...)...)
	e.Readers.Tokens = &looker{busy: b}
	if !b.mute {
		e.Readers.ServerLogs = serverLogs(b.errors)
	}
	e.Writers.Evictions = evicting(func(ctx context.Context, pods []issuer.PodRef, o refresh.Options) (refresh.Result, error) {
		for _, a := range b.apps {
			if !o.DryRun && slices.ContainsFunc(pods, func(p issuer.PodRef) bool { return p.UID == a.uid() }) {
				a.restarts++
				b.boot(a)
			}
		}
		return b.Evict(ctx, pods, o)
	})
	return e
}

func auditing(c *Config) { c.Target.NoAudit, c.Target.InsistOnAudit = false, true }

// harm lists the clients that were restarted, and those that were refused.
func (b *busy) harm() (restarted, denied []string) {
	for _, a := range b.apps {
		if a.restarts > 0 {
			restarted = append(restarted, a.name)
		}
		if a.denied > 0 {
			denied = append(denied, a.name)
		}
	}
	return restarted, denied
}
