package holders

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"issuer-migrate/internal/evidence/audit"
	"issuer-migrate/internal/evidence/claims"
	"issuer-migrate/internal/evidence/probe"
	"issuer-migrate/pkg/issuer"
)

// tick is the world's smallest step. Each request is made in a second of it that the dice pick.
const tick = 20 * time.Second

// route is where a program sends its token.
type route int

const (
	toPods    route = iota
	toWatch         // each request is a watch that lasts until the next
	toEvents        // which a usual policy leaves out
	toService       // which asks for a TokenReview
)

// program is a client whose token is known to the test, and not to the judge.
type program struct {
	agent   string
	route   route
	period  time.Duration
	reloads bool

	held claims.Claims
	next time.Time
	// watching is the server of its open watch, and closing the event that ends it.
	watching *simServer
	closing  string
}

// site is a pod, or a place outside the cluster, with the programs that run there.
type site struct {
	name                    string
	outside, rights, system bool
	programs                []*program
	// secret is set if its token is that of a legacy Secret.
	secret *LegacySecret

	born     time.Time
	file     claims.Claims
	restarts int
}

// simServer keeps a log and a counter as kube-apiserver does.
type simServer struct {
	id      string
	started time.Time
	log     bytes.Buffer
	rotated folder
	stale   float64
	// cached has when each token was last validated.
	cached map[string]time.Time
	// unreachable makes its kubelet fail.
	unreachable bool
}

// world is a cluster from just before the switch time on.
type world struct {
	dice    *rand.Rand
	now     time.Time
	serial  int
	sites   []*site
	servers []*simServer
	// policy is the text of the audit policy, or "" for no log. Without ids the servers are from before Kubernetes 1.30.
	policy string
	ids    bool
	// rotation is true if the key changes, and not the issuer.
	rotation bool
}

const writesOnlyPolicy = `kind: Policy
rules:
- {level: None, verbs: [get, list, watch]}
- {level: Metadata}
`

// logs says, without the product's help, what each of the policies logs.
func (w *world) logs(verb, resource string) bool {
	switch w.policy {
	case audit.TemporaryPolicy:
		return true // all that this world does
	case usualPolicy:
		return resource != "events"
	case writesOnlyPolicy:
		return verb == "create" || verb == "update"
	}
	return false
}

func (w *world) between(low, high time.Duration) time.Duration {
	return (low + time.Duration(w.dice.Int64N(int64(high-low)))).Truncate(time.Second)
}

func (w *world) anyServer() *simServer { return w.servers[w.dice.IntN(len(w.servers))] }

func (w *world) newServer() *simServer {
	w.serial++
	s := &simServer{id: fmt.Sprint("server-", w.serial), started: w.now, rotated: folder{}, cached: map[string]time.Time{}}
	w.request(s, w.now, "system:apiserver", "", "kube-apiserver", "update", "leases", "", "ResponseComplete")
	return s
}

func (w *world) mint(s *site, iss string, issued time.Time) claims.Claims {
	w.serial++
	c := claims.Claims{Issuer: iss, Account: "shop/" + s.name, ID: fmt.Sprint(w.serial), Issued: issued}
	if s.secret != nil {
		c.ID, c.Secret = "", fmt.Sprint(s.name, "-token-", s.restarts)
		return c
	}
	if !s.outside {
		c.PodUID = fmt.Sprint(s.name, "#", s.restarts)
	}
	if iss == newIssuer && w.ids {
		w.request(w.anyServer(), issued, "system:node:node", "", "kubelet", "create", "serviceaccounts/token",
			`"authentication.kubernetes.io/issued-credential-id":"JTI=`+c.ID+`"`, "ResponseComplete")
	}
	return c
}

// add starts a site that has run for some time. What doesn't reload has the token from then.
func (w *world) add(s *site, age time.Duration) {
	s.born = w.now.Add(-age)
	first := w.mint(s, oldIssuer, s.born)
	if s.file = first; age > renewAfter && !s.outside && s.secret == nil {
		s.file = w.mint(s, oldIssuer, w.now.Add(-w.between(0, audit.StaleAfter*4/5)))
	}
	for _, p := range s.programs {
		if p.held = first; p.reloads {
			p.held = s.file
		}
		if p.next = w.now.Add(w.between(0, p.period)); p.route == toWatch {
			p.next = w.now // the servers are new, so its watch has just ended
		}
	}
	w.sites = append(w.sites, s)
}

// renew replaces a pod, or gives a client a new token. A legacy Secret makes way for a second one.
func (w *world) renew(s *site) {
	if s.restarts++; s.secret != nil {
		s.secret = &LegacySecret{}
	}
	s.born, s.file = w.now, w.mint(s, newIssuer, w.now)
	for _, p := range s.programs {
		w.endWatch(p, w.now)
		p.held, p.next = s.file, w.now
	}
}

func (w *world) pass(d time.Duration) {
	for end := w.now.Add(d); w.now.Before(end); {
		for _, s := range w.sites {
			if !s.outside && s.secret == nil && w.now.Sub(s.file.Issued) >= audit.StaleAfter*4/5 {
				s.file = w.mint(s, newIssuer, w.now)
			}
			for _, p := range s.programs {
				if !w.now.Before(p.next) {
					w.call(s, p, w.now.Add(w.between(0, tick)))
				}
			}
		}
		w.now = w.now.Add(tick)
		for _, s := range w.servers {
			w.request(s, w.now, "system:apiserver", "", "kube-apiserver", "update", "leases", "", "ResponseComplete")
			if s.log.Len() > 60_000 {
				s.rotated["audit-"+w.now.Format("2006-01-02T15-04-05.000")+".log"] = bytes.Clone(s.log.Bytes())
				s.log.Reset()
				w.request(s, w.now, "system:apiserver", "", "kube-apiserver", "update", "leases", "", "ResponseComplete")
			}
		}
	}
}

func (w *world) call(s *site, p *program, at time.Time) {
	w.endWatch(p, at)
	if p.next = w.now.Add(p.period); p.reloads && (p.held.Issuer == s.file.Issuer || at.Sub(s.file.Issued) > time.Minute) {
		p.held = s.file
	}
	server, user := w.anyServer(), claims.UserPrefix+"shop:"+s.name
	var extra []string
	var note string
	if s.secret != nil {
		note = w.useLegacy(s, at)
	} else if w.ids {
		extra = append(extra, `"authentication.kubernetes.io/credential-id":["JTI=`+p.held.ID+`"]`)
	}
	if p.held.PodUID != "" {
		extra = append(extra, `"authentication.kubernetes.io/pod-uid":["`+p.held.PodUID+`"]`)
		validated := server.cached[p.held.ID]
		fresh := at.Sub(validated).Abs() >= 10*time.Second
		if fresh {
			validated, server.cached[p.held.ID] = at, at
		}
		if over := validated.Sub(p.held.Issued) - audit.StaleAfter; over > 0 {
			note = fmt.Sprintf(`"authentication.k8s.io/stale-token":"subject: %s, seconds after warning threshold: %.0f"`, user, over.Seconds())
			if fresh {
				server.stale++
			}
		}
	}
	switch who := strings.Join(extra, ","); p.route {
	case toPods:
		w.request(server, at, user, who, p.agent, "get", "pods", note, "ResponseComplete")
	case toEvents:
		w.request(server, at, user, who, p.agent, "create", "events", note, "ResponseComplete")
	case toService:
		w.request(server, at, "system:node:node", "", "kubelet", "create", "tokenreviews", "", "ResponseComplete")
	case toWatch:
		p.watching, p.closing = server, w.request(server, at, user, who, p.agent, "watch", "pods", note, "ResponseStarted")
	}
}

func (w *world) endWatch(p *program, at time.Time) {
	if p.closing != "" {
		fmt.Fprintf(&p.watching.log, `%s,"stage":"ResponseComplete","stageTimestamp":%q}`+"\n", p.closing, stamp(at))
	}
	p.watching, p.closing = nil, ""
}

// request logs an event if the policy has it, and returns it without its stage.
func (w *world) request(s *simServer, at time.Time, user, extra, agent, verb, resource, annotations, stage string) string {
	if !w.logs(verb, resource) {
		return ""
	}
	w.serial++
	event := fmt.Sprintf(`{"kind":"Event","apiVersion":"audit.k8s.io/v1","auditID":"%036d","requestURI":"/api/v1/%s","verb":%q,"user":{"username":%q,"extra":{%s}},`+
		`"userAgent":%q,"requestReceivedTimestamp":%q,"annotations":{%s}`, w.serial, resource, verb, user, extra, agent, stamp(at), annotations)
	fmt.Fprintf(&s.log, `%s,"stage":%q,"stageTimestamp":%q}`+"\n", event, stage, stamp(at))
	return event
}

// damage does to a server's log one of the things that happen to logs.
func (w *world) damage() {
	i := w.dice.IntN(len(w.servers))
	s := w.servers[i]
	switch names := slices.Sorted(maps.Keys(s.rotated)); w.dice.IntN(6) {
	case 0:
		s.log.Reset()
	case 1:
		s.log.Reset()
		clear(s.rotated)
	case 2:
		if len(names) > 0 {
			delete(s.rotated, names[w.dice.IntN(len(names))])
		}
	case 3:
		s.log.WriteString(`{"kind":"Event","apiVersion":"audit.k8s.io/v1","auditID":"torn","user":{"username":"system:serviceaccount:`)
	case 4:
		s.unreachable = true
	case 5:
		w.servers[i] = w.newServer()
		for _, site := range w.sites {
			for _, p := range site.programs {
				if p.watching == s {
					p.next = w.now
				}
			}
		}
	}
}

// look gathers the facts as a run does. A server that is unreachable is so for this look only.
func (w *world) look(ctx context.Context, reader *audit.Reader) Facts {
	reading := &probe.Reading{Pods: map[string][]claims.Claims{}}
	rights := map[string]bool{}
	f := Facts{
		Now: w.now, LongestWatch: time.Hour, Legacy: w.legacy(), Nodes: map[string]*Node{"node": {Name: "node", Reading: reading}},
		HasAccount: func(string) bool { return true }, HasRights: func(account string) bool { return rights[account] },
	}
	for _, s := range w.sites {
		if s.outside {
			continue
		}
		file := w.shown(s.file)
		if s.secret != nil {
			f.Pods = append(f.Pods, &Pod{PodRef: issuer.PodRef{Namespace: "shop", Name: s.name, UID: s.name}, Node: "node", Born: s.born, Uses: []Reference{{"Secret", file.Secret}}})
			continue
		}
		if rights[file.Account] = s.rights; !w.ids {
			file.ID = ""
		}
		reading.Pods[file.PodUID] = []claims.Claims{file}
		f.Pods = append(f.Pods, &Pod{
			PodRef: issuer.PodRef{Namespace: "shop", Name: s.name, UID: file.PodUID}, Node: "node", Workload: "Deployment/" + s.name,
			Account: file.Account, Born: s.born, System: s.system, Tokens: []Token{{Path: "/token", Life: audit.StaleAfter}},
		})
	}
	var readable []audit.Server
	var unread []audit.Coverage
	signer := w.shown(claims.Claims{Issuer: newIssuer})
	for _, s := range w.servers {
		f.Counters = append(f.Counters, issuer.Counters{Server: s.id, At: w.now, Started: s.started, Stale: s.stale})
		files := maps.Clone(s.rotated)
		files["audit.log"] = s.log.Bytes()
		switch {
		case w.policy == "":
		case s.unreachable:
			s.unreachable, unread = false, append(unread, audit.Coverage{Server: s.id, Err: errors.New("its kubelet stopped answering"), Failures: 1})
		default:
			readable = append(readable, audit.Server{
				ID: s.id, Signer: signer.Issuer, Key: signer.Key, Started: s.started, LongestWatch: time.Hour, Policy: policy(w.policy), Files: files, Path: "/var/log/audit.log",
			})
		}
	}
	f.Audit, f.AuditErr = reader.Read(ctx, readable, nil)
	f.Audit.Servers = append(f.Audit.Servers, unread...)
	return f
}

func (w *world) String() string {
	var sites []string
	for _, s := range w.sites {
		sites = append(sites, s.name)
	}
	name := map[string]string{audit.TemporaryPolicy: "the temporary policy", usualPolicy: "a usual policy", writesOnlyPolicy: "writes only"}[w.policy]
	return fmt.Sprintf("%s, ids %t, %v, %s after the switch", cmp.Or(name, "no log"), w.ids, sites, w.now.Sub(switched))
}
