package holders

import (
	"fmt"
	"testing"
	"time"

	"issuer-migrate/internal/evidence/audit"
	"issuer-migrate/pkg/issuer"
)

func TestTheCounterAlone(t *testing.T) {
	now, opens := at(2*time.Hour), at(audit.StaleAfter)
	again, never := now.Add(15*time.Minute), time.Time{}
	from, to := at(90*time.Minute).Unix(), now.Unix()
	logged := func(counted map[int64]int) func(*scene) {
		return func(s *scene) {
			s.Window, s.Counters[0].Stale = 30*time.Minute, 9
			s.Audit.Servers = []audit.Coverage{{Server: "0", Since: switched, Until: now, Counted: counted}}
		}
	}
	for name, test := range map[string]struct {
		change func(*scene)
		result issuer.Result
		until  time.Time
	}{
		"flat":                      {func(*scene) {}, pass, never},
		"flat since before":         {func(s *scene) { s.Opened = counters(switched, 7, 3) }, pass, never},
		"not yet open":              {func(s *scene) { s.Now, s.Counters = opens.Add(-time.Second), nil }, waits, opens.Add(15 * time.Minute)},
		"a second short":            {func(s *scene) { s.Window = 30*time.Minute + time.Second }, waits, now.Add(time.Second)},
		"first reading":             {func(s *scene) { s.Opened = nil }, waits, again},
		"rose, perhaps before":      {func(s *scene) { s.Opened = counters(switched, 6, 3) }, waits, again},
		"restart, same count":       {func(s *scene) { s.Counters[0].Started = at(100 * time.Minute) }, waits, again},
		"server replaced":           {func(s *scene) { s.Counters[0].Server = "other" }, waits, again},
		"server gone":               {func(s *scene) { s.Counters = counters(now, 0) }, waits, again},
		"rose on one":               {func(s *scene) { s.Counters[0].Stale++; s.Counters[1].Stale = 0 }, fails, never},
		"no servers":                {func(s *scene) { s.Counters = nil }, isUnknown, never},
		"always zero":               {func(s *scene) { s.Opened, s.Counters = nil, counters(now, 0, 0) }, pass, never},
		"zero on only one":          {func(s *scene) { s.Opened, s.Counters = nil, counters(now, 0, 1) }, waits, again},
		"zero since a restart":      {func(s *scene) { s.Opened, s.Counters = nil, counters(now, 0); s.Counters[0].Started = now }, waits, again},
		"zero, start not known":     {func(s *scene) { s.Opened, s.Counters = nil, []issuer.Counters{{At: now}} }, waits, again},
		"a log explains the rise":   {logged(map[int64]int{from + 60: 2}), pass, never},
		"all but one":               {logged(map[int64]int{from + 60: 1, from - 60: 1}), fails, never},
		"one may be after the read": {logged(map[int64]int{from + 60: 1, to: 1}), waits, now.Add(time.Second)},
		"the log has lost that time": {
			func(s *scene) { logged(nil)(s); s.Audit.Servers[0].Since = at(100 * time.Minute) }, waits, now.Add(30 * time.Minute),
		},
	} {
		s := newScene()
		test.change(s)
		if c := Judge(s.Question, s.Facts).Checks[0]; c.Result != test.result || !c.Until.Equal(test.until) {
			t.Errorf("%s: got %+v, want %s until %s", name, c, test.result, test.until)
		}
	}
}

func TestTheCounterIsWatchedAgainAfterARise(t *testing.T) {
	s := newScene()
	for _, step := range []struct {
		after time.Duration
		want  issuer.Result
	}{{0, fails}, {14 * time.Minute, waits}, {time.Minute, pass}} {
		s.Now = s.Now.Add(step.after)
		s.Counters, s.Audit.End = counters(s.Now, 8, 3), s.Now
		answer := Judge(s.Question, s.Facts)
		if got := worst(answer.Checks); got != step.want {
			t.Fatalf("at %s: got %s, want %s", s.Now, got, step.want)
		}
		s.Opened = answer.Opened
	}
}

func TestTheLikelierCausesOfARiseAreReplacedFirst(t *testing.T) {
	s := newScene()
	s.logged(2*time.Hour, used("new", 2*time.Hour))
	s.Opened, s.Counters[0].Stale = counters(at(90*time.Minute), 0, 0), 5
	s.NodeProbe, s.Nodes["node"].Reading, s.Audit.Uses[0].Issuer = false, nil, newIssuer
	idle, minter := *s.pod, *s.pod
	idle.Name, idle.UID = "web-1", "idle"
	minter.Name, minter.UID, minter.Account = "web-2", "minter", "shop/minter"
	s.Pods = append(s.Pods, &idle, &minter)
	for _, want := range []string{"[time time restart]", "[time restart]", "[restart]"} {
		var needs []issuer.Need
		for _, h := range Judge(s.Question, s.Facts).Holders {
			needs = append(needs, h.Needs)
		}
		if fmt.Sprint(needs) != want {
			t.Errorf("got %v, want %s", needs, want)
		}
		s.Pods = s.Pods[:len(s.Pods)-1]
	}
}
