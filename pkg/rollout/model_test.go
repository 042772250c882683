package rollout

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"issuer-migrate/internal/cluster"
	"issuer-migrate/internal/kube/refresh"
	"issuer-migrate/pkg/issuer"
)

var (
	modelRuns = flag.Uint64("model.runs", 10_000, "number of random runs of the model")
	modelSeed = flag.Uint64("model.seed", 0, "run only this seed, and print what happens")
)

// user is someone at a model cluster.
type user struct {
	*world
	waivers []issuer.Waiver
	log     func(string)
	// recordLost is true once the record has been deleted, and with it what can't be observed.
	recordLost bool
	// original is the spec without the migration, with the user's edits.
	original  issuer.Fields
	nodeProbe bool
	// handDropped is true once the user has distrusted the old keys with plain kops.
	handDropped bool
	// configure, if it is set, changes the flags of each command.
	configure func(*Config)
}

// command runs one call of the engine, from a machine that knows nothing but the flags.
func (s *user) command(name string, call func(context.Context, *Engine) (Report, error)) (Report, error) {
	ctx, kill := context.WithCancelCause(context.Background())
	defer kill(nil)
	s.kill = kill
	config := s.config()
	if s.configure != nil {
		s.configure(&config)
	}
	e := s.engine(config)
	if s.log != nil {
		s.log("$ " + name)
		e.Progress.Out = func(line string) { s.log(s.time.Format(time.TimeOnly) + " " + line) }
	}
	report, err := call(ctx, e)
	if s.log != nil {
		s.log(fmt.Sprintf("-> %s, %v, %v; spec %v, booting %v", report.Stage, err, obstacles(report), s.describe(s.spec).Issuers(), s.booting()))
	}
	s.pass(s.seconds(0, 300))
	return report, err
}

func (s *user) config() Config {
	return Config{
		Yes: true, Owner: "kops", Target: issuer.Target{Store: newStore, From: oldIssuer}, Soak: time.Minute,
		Waivers: s.waivers, Search: cluster.Search{NodeProbe: s.nodeProbe},
	}
}

func obstacles(r Report) []string {
	var ids []string
	for _, c := range r.Checks {
		if c.Blocks() || c.Result == issuer.Waiting {
			ids = append(ids, c.ID+": "+c.Message)
		}
	}
	return ids
}

func (s *user) apply(until issuer.Stage, which Refresh) (Report, error) {
	return s.command(fmt.Sprint("apply ", until, " ", which), func(ctx context.Context, m *Engine) (Report, error) {
		report, err := m.Apply(ctx, until, which)
		s.judgeDone(report, err, func(at int) bool { return at >= slices.Index(stages, until) })
		return report, err
	})
}

func (s *user) rollback(to issuer.Stage, which Refresh) (Report, error) {
	return s.command(fmt.Sprint("rollback ", to, " ", which), func(ctx context.Context, m *Engine) (Report, error) {
		report, err := m.Rollback(ctx, to, which)
		s.judgeDone(report, err, func(at int) bool { return at <= slices.Index(stages, cmp.Or(to, report.Toward)) })
		return report, err
	})
}

// judgeDone fails the run if a command is done, and a server or the launch template has not reached its goal.
func (s *user) judgeDone(report Report, err error, reached func(stage int) bool) {
	if err != nil || report.Outcome != Done || s.hideInitial {
		return
	}
	lists := []issuer.Issuers{s.describe(s.template).Issuers()}
	for _, i := range s.those(s.up) {
		lists = append(lists, i.issuers)
	}
	for _, list := range lists {
		at := slices.Index([]bool{!list.Accepts(newIssuer), list[0] == oldIssuer, list.Accepts(oldIssuer), true}, true)
		if !reached(at) || !report.Checks.Open() {
			s.fail("done on the way to %s, with the issuers %s and the checks %v", report.Toward, list, obstacles(report))
		}
	}
}

// wander runs random commands under faults.
func (s *user) wander() {
	s.original, s.nodeProbe = s.spec, s.chance(0.5)
	if s.chance(0.1) && len(s.instances) > 1 {
		s.breakIt()
		s.original.Issuer = ""
	}
	s.outsider = s.chance(0.1)
	s.faults, s.kills, s.replacements, s.lockLosses = s.rand.Float64()*0.03, s.rand.Float64()*0.01, s.rand.Float64()*0.01, s.rand.Float64()*0.003
	// Some drive kops through us, some from Git, and some do both.
	fromGit := []float64{0, 0.5, 1}[s.rand.IntN(3)]
	for range 1 + s.rand.IntN(8) {
		which := []Refresh{RefreshAll, RefreshAll, RefreshSystem, RefreshNone}[s.rand.IntN(4)]
		switch n := s.rand.IntN(24); {
		case n < 18 && s.chance(fromGit) && !s.broken:
			s.runPipeline(n >= 14)
		case n < 12:
			_, _ = s.apply([]issuer.Stage{issuer.Trust, issuer.Switch, issuer.Drop, issuer.Drop, issuer.Drop}[s.rand.IntN(5)], which)
		case n < 18:
			_, _ = s.rollback([]issuer.Stage{"", "", issuer.Initial, issuer.Trust, issuer.Switch}[s.rand.IntN(5)], which)
		case n < 19:
			s.refresh(s.chance(0.3))
		case n < 21:
			for range s.rand.IntN(30) {
				s.pass(5 * time.Minute)
			}
		case n < 23:
			s.editSpec()
		case !s.outsider && !s.broken:
			s.record, s.recordLost = nil, true
		}
	}
	s.faults, s.kills, s.replacements, s.lockLosses = 0, 0, 0, 0
}

func (s *user) refresh(back bool) {
	_, _ = s.command("refresh", func(ctx context.Context, e *Engine) (Report, error) {
		return e.Refresh(ctx, back, RefreshAll, refresh.Options{})
	})
}

// play wanders, then finishes the migration or its rollback in peace.
func (s *user) play() {
	s.wander()
	s.pass(5 * time.Minute)
	// After a revert by hand kOps wants every server updated, and only a record from before can say that nothing else is in that.
	if !strings.Contains(string(s.record), "bootDigest") {
		s.waivers = []issuer.Waiver{{ID: "kops.unrolled"}}
	}
	if s.chance(0.3) {
		report, err := s.rollback(issuer.Initial, RefreshAll)
		s.expect(report, err, oldIssuer)
		if !s.spec.Equal(s.original) && !s.recordLost {
			s.fail("the rollback left %+v, not the original %+v", s.spec, s.original)
		}
		return
	}
	if s.outsider {
		report, _ := s.apply(issuer.Drop, RefreshAll)
		if lost := s.those(func(i *instance) bool { return s.up(i) && !i.issuers.Accepts(oldIssuer) }); len(lost) > 0 || !report.Checks.Blocked() {
			s.fail("a client outside is being rejected, and OLD was not restored")
		}
		s.outsider = false
	}
	s.waivers = append(s.waivers, issuer.Waiver{ID: "drop.retry"})
	report, err := s.apply(issuer.Drop, RefreshAll)
	// Where plain kops has got to every server, apply can't tell why the cluster is ill, and names the way out.
	if s.broken && slices.ContainsFunc(report.Checks, func(c issuer.Check) bool { return c.Blocks() && strings.Contains(c.Remedy, "rollback --from OLD") }) {
		_, _ = s.rollback(issuer.Switch, RefreshAll)
		report, err = s.apply(issuer.Drop, RefreshAll)
	}
	s.expect(report, err, newIssuer)
	before := s.terminations
	if report, _ = s.apply(issuer.Drop, RefreshAll); len(report.Changes) > 0 || s.terminations != before {
		s.fail("a second apply did something: %v", report.Changes)
	}
}

// expect fails the run unless it has finished with every server, and the launch template, on one of our issuers alone.
func (s *user) expect(report Report, err error, only string) {
	if err != nil || !report.Checks.Open() {
		s.fail("could not finish: %v %v", err, obstacles(report))
	}
	want := append(issuer.Issuers{only}, slices.DeleteFunc(slices.Clone(s.spec.Additional), func(a string) bool { return a == oldIssuer || a == newIssuer })...)
	for _, i := range s.those(s.up) {
		if !slices.Equal(i.issuers, want) || i.cordoned && !s.recordLost {
			s.fail("%s ended with %v (cordoned: %t)", i.id, i.issuers, i.cordoned)
		}
	}
	if !s.template.Equal(s.spec) || !slices.Equal(s.describe(s.spec).Issuers(), want) {
		s.fail("the spec ended as %+v, and the launch template as %+v", s.spec, s.template)
	}
}

func TestNoTokenIsRejectedAndEveryRunCanFinish(t *testing.T) {
	playSeeds(t, *modelRuns, func(seed uint64, log func(string)) string {
		s := &user{world: newWorld(seed), log: log}
		s.play()
		return s.failure
	})
}

// playSeeds reports the first seeds for which play returns a failure.
func playSeeds(t *testing.T, runs uint64, play func(seed uint64, log func(string)) string) {
	if *modelSeed != 0 {
		if failure := play(*modelSeed, func(line string) { t.Log(line) }); failure != "" {
			t.Fatal(failure)
		}
		return
	}
	const shards = 4
	for shard := range uint64(shards) {
		t.Run(fmt.Sprint(shard), func(t *testing.T) {
			t.Parallel()
			failures := 0
			for seed := 1 + shard; seed <= runs && failures < 3; seed += shards {
				if failure := play(seed, nil); failure != "" {
					failures++
					t.Errorf("-model.seed=%d: %s", seed, failure)
				}
			}
		})
	}
}

// The model must be able to fail. An engine that is told that every server trusts
// NEW already skips that stage, and one that is told of no holder has no gate.
func TestModelCatchesAMissingStageOrGate(t *testing.T) {
	for name, blind := range map[string]func(*world){
		"without the trust stage": func(w *world) { w.hideInitial = true },
		"without the gate":        func(w *world) { w.hideHolders = true },
	} {
		t.Run(name, func(t *testing.T) {
			rejections := 0
			for seed := range uint64(100) {
				s := &user{world: newWorld(seed)}
				blind(s.world)
				if s.play(); strings.Contains(s.failure, " rejects ") {
					rejections++
				}
			}
			t.Logf("tokens were rejected in %d of 100 runs", rejections)
			if rejections == 0 {
				t.Error("the model noticed nothing")
			}
		})
	}
}
