package holders

import (
	"slices"
	"strings"
	"testing"
	"time"

	"issuer-migrate/internal/evidence/audit"
	"issuer-migrate/internal/kube"
	"issuer-migrate/pkg/issuer"
)

const renewal40 = 40 * time.Minute

// logged moves the scene to a time after the switch, at which the servers' logs cover
// everything. The pod's file was renewed 40 minutes after the switch.
func (s *scene) logged(now time.Duration, uses ...audit.Use) {
	s.Window, s.LongestWatch, s.AuditLogs = 0, time.Hour, false
	s.Now, s.Opened, s.Counters = at(now), nil, counters(at(now), 0, 0)
	s.Audit = audit.Log{End: s.Now, Uses: uses}
	for _, c := range s.Counters {
		s.Audit.Servers = append(s.Audit.Servers, audit.Coverage{Server: c.Server, Started: at(-time.Minute), Since: at(-time.Minute), Until: s.Now, Policy: policy(audit.TemporaryPolicy)})
	}
	s.reading.Pods["uid"][0].ID, s.reading.Pods["uid"][0].Issued = "new", at(renewal40)
}

// usualPolicy has the rules that most published policies start with.
const usualPolicy = `kind: Policy
omitStages: [RequestReceived]
rules:
- {level: None, nonResourceURLs: ["/healthz*", /version, "/swagger*"]}
- {level: None, resources: [{group: "", resources: [events]}]}
- {level: None, users: ["system:kube-proxy"], verbs: [watch]}
- {level: Metadata}
`

func policy(text string) *audit.Policy {
	p, err := audit.ParsePolicy(text)
	if err != nil {
		panic(err)
	}
	return p
}

func used(id string, last time.Duration) audit.Use {
	return audit.Use{Account: "shop/web", PodUID: "uid", ID: id, Agent: "app", First: at(min(last, time.Second)), Last: at(last)}
}

func watching(id string, opened, life time.Duration) audit.Use {
	use := used(id, opened)
	use.WatchEnds = at(opened + life)
	return use
}

func TestPodsByTheTokensThatTheyUse(t *testing.T) {
	const m = time.Minute
	logs := func(now time.Duration, uses ...audit.Use) func(*scene) {
		return func(s *scene) { s.logged(now, uses...) }
	}
	then := func(first, second func(*scene)) func(*scene) { return func(s *scene) { first(s); second(s) } }
	movedOn := logs(53*m, used("old", 40*m), used("new", 53*m))
	rights := func(s *scene) { s.HasRights = func(string) bool { return true } }
	system := func(s *scene) { s.pod.System = true }
	young := func(s *scene) { s.pod.Born = at(-2 * m) }
	reviews := func(s *scene) { s.Audit.Reviewed = true }
	noLogs := func(s *scene) { s.Audit.Servers[1].Err = audit.NotServed(errDenied) }
	failing := func(s *scene) { s.Audit.Servers[1].Err = errDenied }
	usual := func(s *scene) { s.Audit.Servers[0].Policy = policy(usualPolicy) }
	other, once := used("old", 30*m), used("old", -m)
	other.Agent, once.Agent = "sidecar", "init"
	oldWatch := used("", 62*m)
	oldWatch.WatchOpened, oldWatch.WatchEnds = at(30*m), at(90*m)
	clears, byWindow := outcome{isLikely, pass, "moved on", false}, outcome{holds, waits, "may have read its token only once", true}
	unconfirmed, undecided := outcome{holds, waits, "yet to confirm", true}, outcome{holds, waits, "not read this time", true}
	cases{
		"its file is still old": {then(logs(30*m), func(s *scene) { rights(s); s.file(oldIssuer) }), outcome{holds, waits, "renews it by itself", true}},
		"moved on":              {movedOn, clears},
		"moved on, with rights": {then(movedOn, rights), clears},
		"only just renewed":     {logs(51*m, used("old", 40*m), used("new", 51*m)), outcome{holds, waits, "long enough", true}},
		"goes on with the old":  {logs(43*m, used("old", 43*m)), outcome{holds, fails, `"app" in it is still using`, true}},
		"uses both":             {logs(50*m, used("old", 49*m), used("new", 50*m)), outcome{holds, fails, "still using", true}},
		"renewed again since": {
			func(s *scene) {
				first := used("first", 50*m)
				first.Issued = at(2 * m)
				s.logged(55*m, used("old", 30*m), first)
			},
			outcome{holds, fails, "still using", true},
		},
		"idle":                          {logs(60 * m), outcome{isLikely, pass, "idle", false}},
		"idle in a short log":           {logs(59 * m), outcome{holds, waits, "long enough", true}},
		"idle, with rights":             {then(logs(52*m), rights), outcome{holds, waits, "new token yet", true}},
		"and past its last chance":      {then(logs(53*m), rights), outcome{holds, fails, "has rights", true}},
		"rights, and no log":            {then(logs(m), func(s *scene) { rights(s); noLogs(s) }), outcome{holds, fails, "has rights", true}},
		"silent since the old token":    {logs(52*m, used("old", 30*m)), outcome{holds, waits, "not been seen on a new one", true}},
		"and for too long":              {logs(53*m, used("old", 30*m)), outcome{holds, fails, "not been seen on a new one", true}},
		"one of two programs moved on":  {logs(53*m, other, used("new", 50*m)), outcome{holds, fails, `"sidecar"`, true}},
		"a call at its start":           {then(logs(60*m, once, used("new", 50*m)), young), clears},
		"a watch that may yet reopen":   {logs(50*m, watching("old", m, time.Hour)), outcome{holds, waits, "keeps a watch", true}},
		"a watch that should have":      {logs(53*m, watching("old", m, time.Hour)), outcome{holds, fails, "keeps a watch", true}},
		"a watch beside newer requests": {logs(53*m, watching("old", m, time.Hour), used("new", 50*m)), outcome{holds, waits, "keeps a watch", true}},
		"a watch on the new token":      {logs(53*m, watching("new", 41*m, time.Hour)), clears},
		"a system pod":                  {then(movedOn, system), clears},
		"a system pod, and no log":      {then(movedOn, func(s *scene) { system(s); noLogs(s) }), outcome{holds, fails, "system pod", true}},
		"a CNI pod":                     {then(movedOn, func(s *scene) { s.pod.System, s.pod.CNI = true, true }), outcome{holds, fails, "system pod", true}},
		"a minter":                      {then(movedOn, func(s *scene) { s.pod.Account = "shop/minter" }), outcome{holds, fails, "can create tokens", true}},
		"strict":                        {then(movedOn, func(s *scene) { s.Strict = true }), outcome{holds, fails, "--strict", true}},

		"before 1.30":                     {logs(55*m, used("", 55*m)), outcome{holds, waits, "not been seen on a new one", true}},
		"before 1.30, and not stale":      {then(logs(64*m, used("", 63*m)), system), clears},
		"before 1.30, with an old watch":  {logs(64*m, oldWatch), outcome{holds, waits, "keeps a watch", true}},
		"a usual policy":                  {then(movedOn, usual), unconfirmed},
		"and the counter has spoken":      {then(logs(64*m, used("new", 63*m)), then(usual, system)), clears},
		"idle, where tokens are reviewed": {then(logs(63*m), reviews), unconfirmed},
		"and the counter saw none":        {then(logs(64*m), reviews), outcome{isLikely, pass, "idle", false}},
		"a policy that is not known":      {then(movedOn, func(s *scene) { s.Audit.Servers[1].Policy = nil }), byWindow},
		"one log is not served":           {then(movedOn, noLogs), byWindow},
		"one read has failed":             {then(logs(2*time.Hour), func(s *scene) { system(s); rights(s); failing(s) }), undecided},
		"it has failed for three looks": {
			then(movedOn, func(s *scene) { system(s); failing(s); s.Audit.Servers[1].Failures = 3 }), outcome{holds, isUnknown, "not read this time", true},
		},
		"one log has stopped":         {then(movedOn, func(s *scene) { s.Audit.Servers[1].Until = at(44 * m) }), undecided},
		"a watch may predate one log": {then(movedOn, func(s *scene) { s.Audit.Servers[1].Started = at(-day) }), outcome{holds, waits, "long enough", true}},
		"the file was not seen":       {then(logs(64*m), func(s *scene) { s.file() }), outcome{isUnclear, isUnknown, "did not see", true}},
		"a watch that outlasts the window": {
			then(logs(3*time.Hour, watching("old", -m, day)), func(s *scene) { s.Audit.Servers[1].Policy = nil }), outcome{holds, fails, "keeps a watch", true},
		},
		"a stale token that is in no log": {then(movedOn, func(s *scene) { s.Counters[0].Stale = 1 }), unconfirmed},
		"one that is": {
			then(movedOn, func(s *scene) { s.Counters[0].Stale, s.Audit.Servers[0].Counted = 1, map[int64]int{switched.Unix(): 1} }), clears,
		},
		"a forecast": {then(logs(43*m, used("old", 43*m)), func(s *scene) { s.SwitchTime = time.Time{}; s.reading.Pods["uid"][0].Issuer = oldIssuer }), outcome{holds, waits, "still using", true}},
	}.run(t, "Pod")
}

func TestTheWindowFollowsTheLongestWatch(t *testing.T) {
	s := newScene()
	s.LongestWatch = 4 * time.Hour
	warns := func(c issuer.Check) bool { return c.Result == warn && strings.Contains(c.Message, "up to 4h") }
	if checks := Judge(s.Question, s.Facts).Checks; !checks.Open() || !slices.ContainsFunc(checks, warns) {
		t.Errorf("with a shorter window: %+v", checks)
	}
	s.Window = 0
	checks := Judge(s.Question, s.Facts).Checks
	if until, _ := checks.Waiting(); !until.Equal(at(90*time.Minute+4*time.Hour+time.Minute)) || slices.ContainsFunc(checks, warns) {
		t.Errorf("by default: %+v", checks)
	}
}

func TestAnOutlookSaysWhatEachHolderNeeds(t *testing.T) {
	rights := func(s *scene) { s.HasRights = func(string) bool { return true } }
	bare := func(s *scene) { s.pod.Obstacle = &kube.Obstacle{Cause: "it is bare", Remedy: "Delete it."} }
	for name, test := range map[string]struct {
		change   func(*scene)
		needs    issuer.Need
		ifSilent bool
		// check is the result and the fix of its finding.
		check string
	}{
		"idle":                   {func(*scene) {}, issuer.NeedsTime, false, ""},
		"idle and bare":          {bare, issuer.NeedsTime, false, ""},
		"rights":                 {rights, issuer.NeedsTime, true, ""},
		"rights, and no log":     {func(s *scene) { rights(s); s.LogsWillClear = false }, issuer.NeedsRestart, false, "fail evict"},
		"a system pod":           {func(s *scene) { s.pod.System = true }, issuer.NeedsTime, false, ""},
		"the same, and no log":   {func(s *scene) { s.pod.System, s.LogsWillClear = true, false }, issuer.NeedsRestart, false, "fail evict"},
		"a token for a day":      {func(s *scene) { s.pod.Tokens[0].Life = day }, issuer.NeedsExpiry, false, ""},
		"subPath":                {func(s *scene) { s.pod.Tokens[0].SubPath = true }, issuer.NeedsRestart, false, "fail evict"},
		"subPath, in a bare pod": {func(s *scene) { s.pod.Tokens[0].SubPath = true; bare(s) }, issuer.NeedsPerson, false, "fail "},
		"a caller": {
			func(s *scene) { s.Pods, s.Audit.Uses = nil, []audit.Use{{Account: "ci/deploy", ID: "id", Last: s.Now}} }, issuer.NeedsPerson, false, "fail ",
		},
	} {
		s := newScene()
		s.SwitchTime, s.Outlook, s.LogsWillClear, s.NodeProbe, s.AuditLogs, s.Nodes["node"].Reading = time.Time{}, true, true, false, false, nil
		test.change(s)
		answer := Judge(s.Question, s.Facts)
		found := ""
		for _, c := range answer.Checks {
			if c.Result != warn || s.LogsWillClear {
				found += string(c.Result) + " " + string(c.Fix.Action)
			}
		}
		if h := answer.Holders[0]; h.Needs != test.needs || h.RestartIfSilent != test.ifSilent || found != test.check {
			t.Errorf("%s: got %+v and %+v", name, h, answer.Checks)
		}
	}
}

func TestOnlyAReadThatMayWorkNextTimeIsReportedAsUnread(t *testing.T) {
	for err, want := range map[error]bool{nil: false, errDenied: true, audit.NotServed(errDenied): false} {
		s := newScene()
		s.logged(time.Hour)
		if s.Audit.Servers[0].Err = err; Judge(s.Question, s.Facts).LogsUnread != want {
			t.Errorf("%v: want %t", err, want)
		}
	}
}
