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
	policy, _ := audit.ParsePolicy(audit.TemporaryPolicy)
	s.Window, s.LongestWatch, s.AuditLogs = 0, time.Hour, false
	s.Now, s.Opened, s.Counters = at(now), nil, counters(at(now), 0, 0)
	s.Audit = audit.Log{End: s.Now, Uses: uses}
	for _, c := range s.Counters {
		s.Audit.Servers = append(s.Audit.Servers, audit.Coverage{Server: c.Server, Started: at(-time.Minute), Since: at(-time.Minute), Until: s.Now, Policy: policy})
	}
	s.reading.Pods["uid"][0].ID, s.reading.Pods["uid"][0].Issued = "new", at(renewal40)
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
	movedOn := logs(50*m, used("old", 40*m), used("new", 50*m))
	other := used("old", 30*m)
	other.Agent = "sidecar"
	byWindow := outcome{holds, waits, "may have read the file only once", true}
	cases{
		"its file is still old": {then(logs(30*m), func(s *scene) { s.file(oldIssuer) }), outcome{holds, waits, "renews by itself", true}},
		"moved on":              {movedOn, outcome{likely, pass, "moved on", false}},
		"only just renewed":     {logs(41*m, used("old", 40*m), used("new", 41*m)), outcome{holds, waits, "only just", true}},
		"goes on with the old":  {logs(43*m, used("old", 43*m)), outcome{holds, fails, `"app" in it still using`, true}},
		"uses both":             {logs(50*m, used("old", 49*m), used("new", 50*m)), outcome{holds, fails, "still using", true}},
		"renewed again since": {
			func(s *scene) {
				first := used("first", 50*m)
				first.Issued = at(2 * m)
				s.logged(55*m, used("old", 30*m), first)
			},
			outcome{holds, fails, "still using", true},
		},
		"no request":                     {logs(45 * m), outcome{likely, pass, "no request", false}},
		"no request in a short log":      {logs(42 * m), outcome{holds, waits, "so far", true}},
		"silent since the old token":     {logs(100*m, used("old", 30*m)), outcome{holds, waits, "no request since", true}},
		"and for a window":               {logs(102*m, used("old", 30*m)), outcome{likely, pass, "no use of the old", false}},
		"one of two programs moved on":   {logs(50*m, other, used("new", 50*m)), outcome{holds, waits, `"sidecar"`, true}},
		"a watch that may yet reopen":    {logs(50*m, watching("old", m, time.Hour)), outcome{holds, waits, "keeps a watch", true}},
		"a watch that should have":       {logs(53*m, watching("old", m, time.Hour)), outcome{holds, fails, "would have reopened", true}},
		"a watch beside newer requests":  {logs(53*m, watching("old", m, time.Hour), used("new", 50*m)), outcome{holds, waits, "moved on", true}},
		"a watch on the new token":       {logs(53*m, watching("new", 41*m, time.Hour)), outcome{likely, pass, "moved on", false}},
		"a system pod":                   {then(movedOn, func(s *scene) { s.pod.System = true }), outcome{likely, pass, "moved on", false}},
		"a CNI pod":                      {then(movedOn, func(s *scene) { s.pod.System, s.pod.CNI = true, true }), outcome{holds, fails, "system pod", true}},
		"a minter":                       {then(movedOn, func(s *scene) { s.pod.Account = "shop/minter" }), outcome{holds, fails, "may mint", true}},
		"strict":                         {then(movedOn, func(s *scene) { s.Strict = true }), outcome{holds, fails, "--strict", true}},
		"before 1.30":                    {logs(50*m, used("", 50*m)), byWindow},
		"a system pod before 1.30":       {then(logs(50*m, used("", 50*m)), func(s *scene) { s.pod.System = true }), outcome{holds, fails, "system pod", true}},
		"a policy that is not known":     {then(movedOn, func(s *scene) { s.Audit.Servers[1].Policy = nil }), byWindow},
		"one log can't be read":          {then(movedOn, func(s *scene) { s.Audit.Servers[1].Err = errDenied }), byWindow},
		"one log has stopped":            {then(movedOn, func(s *scene) { s.Audit.Servers[1].Until = at(44 * m) }), byWindow},
		"a watch may predate one log":    {then(movedOn, func(s *scene) { s.Audit.Servers[1].Started = at(-day) }), byWindow},
		"the file was not seen":          {then(movedOn, func(s *scene) { s.file() }), outcome{holds, waits, "predates", true}},
		"a log that is longer than that": {then(logs(60*m), func(s *scene) { s.Audit.Servers[1].Started = at(-day) }), outcome{likely, pass, "no request", false}},
		"a watch that outlasts the window": {
			then(logs(3*time.Hour, watching("old", -m, day)), func(s *scene) { s.Audit.Servers[1].Policy = nil }), outcome{holds, fails, "outlasts", true},
		},
		"a stale token that is in no log": {then(movedOn, func(s *scene) { s.Counters[0].Stale = 1 }), byWindow},
		"one that is": {
			then(movedOn, func(s *scene) { s.Counters[0].Stale, s.Audit.Servers[0].Counted = 1, map[int64]int{switched.Unix(): 1} }), outcome{likely, pass, "moved on", false},
		},
		"a rise that a rotated log doesn't explain": {
			then(logs(70*m), func(s *scene) {
				s.Opened, s.Counters[0].Stale, s.Audit.Servers[0].Started = counters(at(65*m), 0, 0), 1, at(-day)
			}),
			outcome{unclear, isUnknown, "don't explain", true},
		},
		"a forecast": {then(logs(43*m, used("old", 43*m)), func(s *scene) { s.SwitchTime = time.Time{}; s.reading.Pods["uid"][0].Issuer = oldIssuer }), outcome{holds, waits, "still using", true}},
	}.run(t, "Pod")
}

func TestARiseThatTheLogsExplain(t *testing.T) {
	from, to := at(90*time.Minute).Unix(), at(2*time.Hour).Unix()
	for name, test := range map[string]struct {
		counted map[int64]int
		result  issuer.Result
		until   time.Time
	}{
		"all of it":                  {map[int64]int{from + 60: 2}, pass, at(105 * time.Minute)},
		"all but one":                {map[int64]int{from + 60: 1, from - 60: 9}, fails, time.Time{}},
		"one at the last reading":    {map[int64]int{from + 60: 1, to: 1}, waits, at(2*time.Hour + recheck)},
		"one at the opening reading": {map[int64]int{from + 60: 1, from: 1}, waits, at(135 * time.Minute)},
	} {
		s := newScene()
		s.Counters[0].Stale += 2
		s.Audit.Servers = []audit.Coverage{{Server: "0", Counted: test.counted}}
		if w := staleWindow(s.Question, s.Facts); w.result != test.result || !w.until.Equal(test.until) {
			t.Errorf("%s: got %s until %s, want %s until %s", name, w.result, w.until, test.result, test.until)
		}
	}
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

func TestAForecastSaysWhatEachHolderNeeds(t *testing.T) {
	for want, change := range map[issuer.Need]func(*scene){
		issuer.NeedsTime:    func(*scene) {},
		issuer.NeedsExpiry:  func(s *scene) { s.pod.Tokens[0].Life = day },
		issuer.NeedsRestart: func(s *scene) { s.pod.Tokens[0].SubPath = true },
		issuer.NeedsPerson:  func(s *scene) { s.pod.Tokens[0].SubPath, s.pod.Obstacle = true, &kube.Obstacle{Cause: "it is bare"} },
	} {
		s := newScene()
		s.SwitchTime = time.Time{}
		change(s)
		h := Judge(s.Question, s.Facts).Holders[0]
		if clears := want == issuer.NeedsTime || want == issuer.NeedsExpiry; h.Needs != want || strings.Contains(h.Remedy, "by itself") != clears || strings.Contains(h.Remedy, "refresh --yes") {
			t.Errorf("want %s: %+v", want, h)
		}
	}
}
