package holders

import (
	"errors"
	"slices"
	"testing"
	"time"

	"issuer-migrate/internal/evidence/audit"
	"issuer-migrate/internal/evidence/claims"
	"issuer-migrate/internal/evidence/probe"
	"issuer-migrate/internal/kube"
	"issuer-migrate/pkg/issuer"
)

const (
	isClear, isLikely, holds, isUnclear = issuer.Clear, issuer.Likely, issuer.Holds, issuer.Unclear
	pass, warn, waits, fails, isUnknown = issuer.Pass, issuer.Warn, issuer.Waiting, issuer.Fail, issuer.Unknown
)

var errDenied = errors.New("denied")

func TestPods(t *testing.T) {
	early := func(s *scene) { s.Now = at(time.Minute); s.file(oldIssuer) }
	custom := func(s *scene) { s.pod.Tokens = append(s.pod.Tokens, Token{Path: "/vault", Life: day}) }
	cases{
		"renewed, counters flat":   {func(*scene) {}, outcome{isLikely, pass, "no stale token", false}},
		"born at the switch time":  {func(s *scene) { s.pod.Born, s.Strict = switched, true }, outcome{isClear, pass, "newer", false}},
		"born a second before":     {func(s *scene) { s.pod.Born, s.Strict = at(-time.Second), true }, outcome{holds, fails, "--strict", true}},
		"new, yet its file is old": {func(s *scene) { s.pod.Born = at(1); s.file(oldIssuer) }, outcome{holds, fails, "though", true}},
		"tokenless":                {func(s *scene) { s.pod.Tokens, s.pod.Account = nil, "shop/minter" }, outcome{"", pass, "", false}},
		"system":                   {func(s *scene) { s.pod.System = true }, outcome{holds, fails, "system pod", true}},
		"node-local-dns":           {func(s *scene) { s.pod.System, s.pod.Workload = true, "DaemonSet/node-local-dns" }, outcome{isLikely, pass, "no stale token", false}},
		"just after the switch":    {early, outcome{holds, waits, "token file", true}},
		"renewal failed":           {func(s *scene) { s.file(oldIssuer) }, outcome{holds, fails, "should have renewed", true}},
		"file not seen":            {func(s *scene) { s.file() }, outcome{isUnclear, isUnknown, "did not see", true}},
		"one of two files seen":    {func(s *scene) { s.pod.Tokens = slices.Repeat(s.pod.Tokens, 2) }, outcome{isUnclear, isUnknown, "did not see", true}},
		"another pod's file":       {func(s *scene) { s.reading.Pods["uid"][0].PodUID = "x" }, outcome{isUnclear, isUnknown, "did not see", true}},
		"no node probe":            {func(s *scene) { s.NodeProbe = false; s.file() }, outcome{isLikely, warn, "not read", false}},
		"counter rose":             {func(s *scene) { s.Counters[1].Stale++ }, outcome{holds, fails, "may be this one", true}},
		"counter rose, pod is new": {func(s *scene) { s.Counters[1].Stale++; s.pod.Born = at(1) }, outcome{isClear, pass, "", false}},
		"counters unread":          {func(s *scene) { s.CountersErr = errDenied }, outcome{isUnclear, isUnknown, "could not be read", true}},
		"24 h token":               {custom, outcome{holds, waits, "24h token at /vault", true}},
		"a token for a week":       {func(s *scene) { custom(s); s.pod.Tokens[1].Life = 7 * day }, outcome{holds, fails, "168h token", true}},
		"24 h token, a day later": {
			func(s *scene) {
				custom(s)
				s.Now, s.Audit.End = at(day+time.Hour), at(day+time.Hour)
				s.file(newIssuer, newIssuer)
			}, outcome{isLikely, pass, "", false},
		},
		"only a 10 min token": {func(s *scene) { s.pod.Tokens[0].Life = 10 * time.Minute }, outcome{isClear, pass, "has expired", false}},
		"3607 s, own audience, a week later": {
			func(s *scene) { s.pod.Tokens[0].Audience, s.Now = "api", at(7*day) }, outcome{holds, fails, "no counter", true},
		},
		"subPath":     {func(s *scene) { s.pod.Tokens[0].SubPath = true }, outcome{holds, fails, "subPath", true}},
		"minter":      {func(s *scene) { s.pod.Account = "shop/minter" }, outcome{holds, fails, "can create tokens", true}},
		"new minter":  {func(s *scene) { s.pod.Account, s.pod.Born = "shop/minter", at(1) }, outcome{isClear, pass, "", false}},
		"RBAC unread": {func(s *scene) { s.Mints, s.MintsErr = nil, errDenied }, outcome{isLikely, isUnknown, "", false}},
		"minter by a legacy Secret": {
			func(s *scene) {
				s.pod.Tokens, s.pod.Uses = nil, []Reference{{"Secret", "ci"}}
				s.secret(at(-day), claims.Claims{Issuer: claims.LegacyIssuer, Account: "shop/minter"})
				s.Objects[0].Managed = true
			},
			outcome{holds, fails, "can create tokens", true},
		},
		"bare": {
			func(s *scene) {
				s.Strict = true
				s.pod.Obstacle = &kube.Obstacle{Cause: "it is bare", Remedy: "Delete it."}
			},
			outcome{holds, fails, "because it is bare Delete it.", true},
		},
		"account deleted":   {func(s *scene) { s.pod.Account, s.Strict = "shop/gone", true }, outcome{isClear, warn, "Recreate the account", false}},
		"unscheduled":       {func(s *scene) { s.pod.Node, s.Strict = "", true }, outcome{isClear, pass, "not scheduled", false}},
		"node deleted":      {func(s *scene) { s.pod.Node = "gone" }, outcome{holds, waits, "Node is gone", false}},
		"terminating":       {func(s *scene) { s.pod.Deleted = s.Now.Add(-leeway) }, outcome{holds, waits, "terminating", false}},
		"stuck terminating": {func(s *scene) { s.pod.Deleted = at(time.Hour) }, outcome{isClear, warn, "refused already", false}},
		"stuck minter":      {func(s *scene) { s.pod.Deleted, s.pod.Account = at(time.Hour), "shop/minter" }, outcome{holds, fails, "finalizer", false}},
		"our Job":           {func(s *scene) { early(s); s.pod.Ours, s.pod.System, s.pod.Account = true, true, "shop/minter" }, outcome{isLikely, pass, "own Job", false}},
		"after the drop":    {func(s *scene) { early(s); s.Accepted = s.Accepted[:1] }, outcome{holds, warn, "any more", true}},
		"forecast":          {func(s *scene) { s.SwitchTime, s.pod.Born = time.Time{}, s.Now }, outcome{holds, waits, "kubelet renews", true}},
		"forecast, empty":   {func(s *scene) { s.SwitchTime, s.Pods = time.Time{}, nil }, outcome{"", waits, "", false}},
		"named in the audit log": {
			func(s *scene) {
				s.Audit.Uses = []audit.Use{{PodUID: "uid", Stale: true, Issued: at(-time.Minute), Last: s.Now}}
			}, outcome{holds, fails, "still using", true},
		},
		"stale, but of the new issuer": {
			func(s *scene) {
				s.Audit.Uses = []audit.Use{{PodUID: "uid", Stale: true, Issued: at(time.Minute), Last: s.Now}}
			}, outcome{isLikely, pass, "", false},
		},
	}.run(t, "Pod")
}

func TestUsersOfAReplacedToken(t *testing.T) {
	user := func(born, changed time.Duration, c claims.Claims) func(*scene) {
		return func(s *scene) {
			s.pod.Born, s.pod.Uses = at(born), []Reference{{"Secret", "ci"}}
			s.secret(at(changed), c)
		}
	}
	good, legacy := token(newIssuer, year), claims.Claims{Issuer: claims.LegacyIssuer}
	cases{
		"older than the change": {user(time.Minute, time.Hour, good), outcome{holds, fails, "Secret shop/ci", true}},
		"in the same second":    {user(time.Hour, time.Hour, good), outcome{holds, fails, "Secret shop/ci", true}},
		"newer than the change": {user(time.Hour, time.Minute, good), outcome{isClear, pass, "", false}},
		"not yet replaced":      {user(time.Minute, time.Hour, token(oldIssuer, year)), outcome{isClear, fails, "", false}},
		"a legacy token put in": {user(time.Minute, time.Hour, legacy), outcome{holds, fails, "Secret shop/ci", true}},
		"a legacy Secret, written to": {
			func(s *scene) { user(time.Minute, time.Hour, legacy)(s); s.Objects[0].Managed = true }, outcome{isClear, pass, "", false},
		},
		"made anew as a legacy Secret": {
			func(s *scene) {
				user(time.Minute, time.Hour, legacy)(s)
				s.Objects[0].Managed, s.Objects[0].Created = true, at(time.Hour)
			}, outcome{holds, fails, "Secret shop/ci", true},
		},
		"made together": {
			func(s *scene) { user(time.Hour, time.Hour, good)(s); s.Objects[0].Created = at(time.Hour) }, outcome{isClear, pass, "", false},
		},
		"no record of the change": {
			func(s *scene) { user(time.Minute, -year, good)(s); s.Objects[0].Tokens[0].Issued = at(time.Hour) }, outcome{holds, fails, "", true},
		},
	}.run(t, "Pod")
}

func TestSecrets(t *testing.T) {
	with := func(tokens ...claims.Claims) func(*scene) { return func(s *scene) { s.secret(at(-day), tokens...) } }
	boundTo := func(uid string) claims.Claims { c := token(oldIssuer, year); c.PodUID = uid; return c }
	cases{
		"one year":           {with(token(oldIssuer, year)), outcome{holds, fails, "key kubeconfig", false}},
		"some hours":         {with(token(oldIssuer, 8*time.Hour)), outcome{holds, waits, "", false}},
		"expired":            {with(token(oldIssuer, time.Hour)), outcome{isClear, warn, "expired", false}},
		"only just expired":  {with(token(oldIssuer, 2*time.Hour-time.Second)), outcome{holds, waits, "", false}},
		"never expires":      {with(token(oldIssuer, 8*time.Hour), claims.Claims{Issuer: oldIssuer}), outcome{holds, fails, "never expires", false}},
		"the worst of three": {with(token(newIssuer, 2*year), token(oldIssuer, year), token(oldIssuer, 0)), outcome{holds, fails, "", false}},
		"new issuer":         {with(token(newIssuer, year)), outcome{isClear, pass, "stays", false}},
		"trailing slash":     {with(token(oldIssuer+"/", year)), outcome{isClear, warn, "doesn't accept", false}},
		"legacy":             {with(claims.Claims{Issuer: claims.LegacyIssuer}), outcome{isClear, pass, "legacy", false}},
		"account deleted":    {with(claims.Claims{Issuer: oldIssuer, Account: "shop/gone"}), outcome{isClear, warn, "no longer exists", false}},
		"of a running pod":   {with(boundTo("uid")), outcome{holds, fails, "", false}},
		"of a deleted pod":   {with(boundTo("other")), outcome{isClear, warn, "is gone", false}},
		"of a finished pod":  {func(s *scene) { with(boundTo("other"))(s); s.Finished = map[string]time.Time{"other": {}} }, outcome{holds, fails, "", false}},
		"not searched":       {func(s *scene) { s.ScanSecrets = false }, outcome{"", warn, "", false}},
		"not readable":       {func(s *scene) { s.Gaps = []Gap{{Remedy: "Grant it."}} }, outcome{"", isUnknown, "", false}},
		"forecast with no issuer known": {
			func(s *scene) { with(token("https://any", year))(s); s.Question = Question{ScanSecrets: true} }, outcome{holds, waits, "", false},
		},
	}.run(t, "Secret")
}

func TestNodes(t *testing.T) {
	copyOf := func(c claims.Claims, writer bool) func(*scene) {
		return func(s *scene) {
			s.reading.Copies = []probe.Copy{{Path: "/etc/cni/net.d/kubeconfig", Claims: c}}
			s.pod.CNI, s.pod.Born = writer, at(1)
		}
	}
	cases{
		"stalled":      {copyOf(token(oldIssuer, 8*time.Hour), true), outcome{holds, fails, "the pod that writes it", true}},
		"no writer":    {copyOf(token(oldIssuer, year), false), outcome{holds, fails, "Remove it", false}},
		"renewed":      {copyOf(token(newIssuer, day), true), outcome{isClear, pass, "new issuer", false}},
		"expired":      {copyOf(token(oldIssuer, time.Hour), true), outcome{isClear, warn, "expired", false}},
		"legacy":       {copyOf(claims.Claims{Issuer: claims.LegacyIssuer}, true), outcome{isClear, pass, "legacy", false}},
		"probe failed": {func(s *scene) { s.reading.Err = errDenied }, outcome{isUnclear, isUnknown, "denied", false}},
	}.run(t, "Node")
}

func TestWritersOf(t *testing.T) {
	calico := &Pod{PodRef: issuer.PodRef{UID: "c"}, Account: "kube-system/calico-node", Workload: "DaemonSet/calico-node"}
	multus := &Pod{PodRef: issuer.PodRef{UID: "m"}, Account: "kube-system/multus", Workload: "DaemonSet/kube-multus-ds"}
	for c, want := range map[claims.Claims][]*Pod{
		{Account: "kube-system/calico-cni-plugin"}: {calico},
		{Account: "kube-system/multus"}:            {multus},
		{Account: "a/b", PodUID: "m"}:              {multus},
		{Account: "a/unheard-of"}:                  {calico, multus},
	} {
		if got := writersOf(probe.Copy{Claims: c}, []*Pod{calico, multus}); !slices.Equal(got, want) {
			t.Errorf("%+v: got %v, want %v", c, got, want)
		}
	}
}

func TestCallers(t *testing.T) {
	use := func(issued time.Time, first, last time.Duration) audit.Use {
		return audit.Use{Account: "shop/web", ID: "id", Agent: "deploy/1", Address: "192.0.2.7", Issued: issued, First: at(first), Last: at(last)}
	}
	with := func(uses ...audit.Use) func(*scene) { return func(s *scene) { s.Audit.Uses = uses } }
	var undated time.Time
	fresh := use(at(time.Hour), time.Hour, 2*time.Hour)
	finished := func(ended time.Duration) func(*scene) {
		return func(s *scene) {
			with(use(at(-day), 0, time.Hour))(s)
			s.Audit.Uses[0].PodUID, s.Finished = "job", map[string]time.Time{"job": at(ended)}
		}
	}
	self := func(c claims.Claims, reloads bool) func(*scene) { return func(s *scene) { s.Self = &Self{c, reloads} } }
	stranger := fresh
	stranger.Agent = "other"
	cases{
		"issued before":                    {with(use(at(-day), time.Minute, time.Minute)), outcome{holds, fails, `"deploy/1" called from 192.0.2.7`, false}},
		"used before and after":            {with(use(undated, -time.Hour, time.Hour)), outcome{holds, fails, "", false}},
		"issued after":                     {with(fresh), outcome{"", pass, "", false}},
		"undated":                          {with(use(undated, time.Minute, time.Hour)), outcome{isUnclear, isUnknown, "don't show", false}},
		"silent since":                     {with(use(undated, -day, -time.Hour)), outcome{holds, fails, "before the switch time", false}},
		"moved on":                         {with(use(at(-day), 0, time.Hour), fresh), outcome{isLikely, pass, "", false}},
		"uses both":                        {with(use(at(-day), 0, 119*time.Minute), fresh), outcome{holds, fails, "", false}},
		"another client moved on":          {with(use(at(-day), 0, time.Hour), stranger), outcome{holds, fails, "", false}},
		"legacy":                           {with(audit.Use{Account: "shop/web", Legacy: true, Last: at(1)}), outcome{isClear, pass, "legacy", false}},
		"account deleted":                  {with(audit.Use{Account: "shop/gone", Last: at(1)}), outcome{"", pass, "", false}},
		"token of a deleted pod":           {with(audit.Use{Account: "shop/web", PodUID: "other", Last: at(1)}), outcome{"", pass, "", false}},
		"before 1.30":                      {with(audit.Use{Account: "shop/web", First: at(-time.Hour), Last: at(time.Hour)}), outcome{isUnclear, isUnknown, "1.30", false}},
		"issued by a server of the switch": {with(audit.Use{Account: "shop/web", Issuer: newIssuer, Issued: at(-time.Minute), Last: at(time.Hour)}), outcome{"", pass, "", false}},
		"only just moved on":               {with(use(at(-day), 0, 118*time.Minute), use(at(118*time.Minute), 119*time.Minute, 2*time.Hour)), outcome{holds, waits, "yet to show", false}},
		"it renews its tokens by itself": {
			with(use(at(-day), -3*time.Hour, -time.Hour), use(at(-day), -time.Hour, time.Hour), use(at(-day), time.Hour, 2*time.Hour)), outcome{holds, waits, "by itself", false},
		},
		"a token that a pod minted": {
			func(s *scene) {
				with(use(at(-day), 0, 2*time.Hour))(s)
				s.pod.Account, s.pod.IP = "shop/minter", AddressOf("192.0.2.7")
			}, outcome{holds, fails, "pod shop/web-0 may have minted", true},
		},
		"so it did, from behind a load balancer": {
			func(s *scene) {
				with(use(at(-day), 0, 2*time.Hour))(s)
				s.pod.Account = "shop/minter"
			}, outcome{holds, fails, "pod shop/web-0 may have minted", true},
		},
		"and that pod has just been replaced": {
			func(s *scene) {
				with(use(at(-day), 0, 119*time.Minute))(s)
				s.pod.Account, s.pod.Born = "shop/minter", at(119*time.Minute)
			}, outcome{holds, waits, "just been replaced", false},
		},
		"a token that a Secret had": {
			func(s *scene) {
				with(use(at(-day), 0, 2*time.Hour))(s)
				s.pod.Uses = []Reference{{"Secret", "ci"}}
				s.secret(at(time.Hour), token(newIssuer, year))
			}, outcome{holds, fails, "been given", true},
		},
		"a token that a Secret has": {
			func(s *scene) {
				with(use(at(-day), 0, 2*time.Hour))(s)
				s.secret(at(-day), token(oldIssuer, year))
				s.Objects[0].Tokens[0].ID, s.pod.IP = "id", AddressOf("192.0.2.7")
			}, outcome{holds, fails, "(pod shop/web-0), last at 2026-03-01T14:00:00Z, with a token from before the switch time; that token is in Secret shop/ci", false},
		},
		"moved on, but for a watch": {
			func(s *scene) { with(use(at(-day), 0, time.Hour), fresh)(s); s.Audit.Uses[0].WatchEnds = at(day) }, outcome{holds, fails, "watch", false},
		},
		"a CNI plugin whose file is renewed": {
			func(s *scene) {
				with(use(at(-day), 0, time.Hour))(s)
				s.reading.Copies = []probe.Copy{{Claims: claims.Claims{Issuer: newIssuer, Account: "shop/web", Issued: at(time.Hour)}}}
			},
			outcome{"", pass, "", false},
		},
		"a token of that account that is no file's": {
			func(s *scene) {
				with(use(at(-day), 0, time.Hour))(s)
				s.reading.Copies = []probe.Copy{{Claims: claims.Claims{Issuer: newIssuer, Account: "shop/web", Issued: at(time.Minute)}}}
			},
			outcome{holds, fails, "", false},
		},
		"a pod that has finished since": {finished(time.Hour), outcome{"", pass, "", false}},
		"the token of a finished pod":   {finished(time.Minute), outcome{holds, fails, "", false}},
		"logs end long ago":             {func(s *scene) { s.Audit.End = at(time.Hour) }, outcome{"", isUnknown, "", false}},
		"a server's log can't be read": {
			func(s *scene) {
				s.AuditLogs, s.Audit.Servers = false, []audit.Coverage{{Err: audit.NotServed(errDenied)}}
			}, outcome{"", warn, "", false},
		},
		"our own token":              {self(token(oldIssuer, year), false), outcome{holds, fails, "own kubeconfig", false}},
		"our own, of the new issuer": {self(token(newIssuer, year), false), outcome{"", pass, "", false}},
		"our own, added by a proxy":  {self(claims.Claims{Account: "shop/web", ID: "id"}, false), outcome{isUnclear, isUnknown, "adds that token", false}},
		"the same, and seen being issued": {
			func(s *scene) { self(claims.Claims{Account: "shop/web", ID: "id"}, false)(s); with(fresh)(s) }, outcome{"", pass, "", false},
		},
		"that of our pod":          {self(claims.Claims{Issuer: oldIssuer, PodUID: "job", Issued: at(100 * time.Minute)}, true), outcome{holds, waits, "kubelet", false}},
		"no logs":                  {func(s *scene) { s.AuditLogs = false }, outcome{"", warn, "", false}},
		"unreadable":               {func(s *scene) { s.AuditErr = errDenied }, outcome{"", isUnknown, "", false}},
		"logs end with the switch": {func(s *scene) { s.Audit.End = switched }, outcome{"", isUnknown, "", false}},
	}.run(t, "Caller")
}

func TestWaivingAPodOrItsWorkloadIsEnough(t *testing.T) {
	s := newScene()
	s.Now = at(time.Minute)
	checks := Judge(s.Question, s.Facts).Checks
	if c := checks[0]; c.ID != checkPods || c.Subject != "shop/web-0" || c.Owner != "shop/web" || checks.Open() || !checks[1:].Open() {
		t.Errorf("got %+v", checks)
	}
}

// A report folds holders by workload, and must not hide one plugin's copy behind another's.
func TestCopiesAreReportedByWriter(t *testing.T) {
	s := newScene()
	s.SwitchTime = time.Time{}
	for _, plugin := range []string{"calico", "multus"} {
		account := "kube-system/" + plugin
		s.Pods = append(s.Pods, &Pod{PodRef: issuer.PodRef{UID: plugin, CNI: true}, Node: "node", Workload: "DaemonSet/" + plugin, Account: account})
		s.reading.Copies = append(s.reading.Copies, probe.Copy{Path: plugin + ".kubeconfig", Claims: claims.Claims{Issuer: oldIssuer, Account: account}})
	}
	var workloads []string
	for _, h := range Judge(s.Question, s.Facts).Holders {
		if h.Kind == "Node" {
			workloads = append(workloads, h.Workload)
		}
	}
	if !slices.Equal(workloads, []string{"DaemonSet/calico", "DaemonSet/multus"}) {
		t.Errorf("got %v", workloads)
	}
}
