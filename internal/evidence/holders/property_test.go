package holders

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"issuer-migrate/internal/evidence/audit"
	"issuer-migrate/pkg/issuer"
)

var seeds = flag.Uint64("evidence.seeds", 120, "how many worlds each property test makes")

// forBothMoves runs a test for a change of issuer, and for one of key.
func forBothMoves(t *testing.T, test func(t *testing.T, rotation bool)) {
	t.Parallel()
	t.Run("issuer", func(t *testing.T) { t.Parallel(); test(t, false) })
	t.Run("key", func(t *testing.T) { t.Parallel(); test(t, true) })
}

func newWorld(seed uint64, rotation bool, policies ...string) *world {
	w := &world{rotation: rotation, dice: rand.New(rand.NewPCG(seed, 1)), now: at(-2 * time.Minute), policy: policies[seed%uint64(len(policies))]}
	w.ids = w.dice.IntN(5) > 0
	w.servers = []*simServer{w.newServer(), w.newServer()}
	w.pass(2 * time.Minute)
	return w
}

// anyAge is that of a pod from yesterday, or of one whose first token is not stale at the switch.
func (w *world) anyAge() time.Duration {
	return []time.Duration{day, w.between(time.Second, time.Minute), w.between(time.Second, time.Hour)}[w.dice.IntN(3)]
}

// addReloaders adds pods in which nothing keeps a token.
func (w *world) addReloaders() {
	const m = time.Minute
	for _, s := range []*site{
		{name: "idle"},
		{name: "web", rights: true, programs: []*program{{agent: "web", period: w.between(m, 3*m), reloads: true}}},
		{name: "dns", rights: true, system: true, programs: []*program{{agent: "dns", route: toWatch, period: w.between(5*m, 10*m), reloads: true}}},
		{name: "scraper", programs: []*program{{agent: "scraper", route: toService, period: 2 * m, reloads: true}}},
	} {
		if w.dice.IntN(4) > 0 {
			w.add(s, w.anyAge())
		}
	}
}

// addHolder adds a client that keeps its token, of a kind that docs/evidence.md says is seen.
func (w *world) addHolder() {
	const m = time.Minute
	one := func(r route, period time.Duration) []*program {
		return []*program{{agent: "app", route: r, period: period}}
	}
	beside := func(r route, period time.Duration) []*program {
		return append(one(r, period), &program{agent: "app", period: m, reloads: true})
	}
	kinds := []*site{
		{name: "reads-once", programs: one(toPods, w.between(m, 55*m))},
		{name: "watcher", programs: one(toWatch, w.between(30*m, 59*m))},
		{name: "rare", rights: true, programs: one(toPods, w.between(2*time.Hour, 7*day))},
		{name: "reviewed", programs: one(toService, w.between(tick, 2*m))},
		{name: "posts-events", programs: one(toEvents, w.between(tick, 2*m))},
		{name: "shares-an-agent", rights: true, programs: beside(toPods, w.between(m, 9*m))},
		{name: "also-reviewed", rights: true, programs: beside(toService, w.between(tick, 2*m))},
	}
	if w.policy == audit.TemporaryPolicy || w.policy == usualPolicy {
		// The second calls once, before the first look, and not for days after.
		kinds = append(kinds, &site{name: "ci", outside: true, programs: one(toPods, w.between(m, 55*m))},
			&site{name: "weekly-ci", outside: true, programs: one(toPods, 7*day)})
	}
	if w.rotation && w.dice.IntN(3) == 0 {
		kinds = w.legacyClients()
	}
	s, age := kinds[w.dice.IntN(len(kinds))], w.anyAge()
	if s.secret != nil {
		age = 3 * year
	}
	if w.add(s, age); s.name == "weekly-ci" {
		s.programs[0].next = w.now
	}
}

// outcomeOfRun is how a migration in a world ended.
type outcomeOfRun struct {
	open bool
	// holding are the sites that had an old token when the gate opened.
	holding   []string
	restarted []string
	checks    issuer.Checks
}

// migrate looks every few minutes, and replaces the pods that need it, until the gate opens. Some looks
// are those of a new run, which has only the record. doctor may falsify what the judge is given.
func (w *world) migrate(ctx context.Context, damages int, doctor func(*Facts)) (o outcomeOfRun) {
	q := w.question()
	reader := &audit.Reader{}
	var record []byte
	var kept struct {
		Seen   issuer.Seen
		Opened []issuer.Counters
	}
	for w.pass(tick); w.now.Before(at(6 * time.Hour)); {
		f := w.look(ctx, reader)
		f.Seen, f.Opened = kept.Seen, kept.Opened
		doctor(&f)
		answer := Judge(q, f)
		record, _ = json.Marshal(map[string]any{"Seen": answer.Seen, "Opened": answer.Opened})
		kept.Seen, kept.Opened = issuer.Seen{}, nil
		if err := json.Unmarshal(record, &kept); err != nil {
			panic(err)
		}
		answer.Checks = answer.Checks.Waive([]issuer.Waiver{{ID: checkLegacy, Subject: noKnownUse}})
		if o.checks, o.open = answer.Checks, answer.Checks.Open(); o.open {
			break
		}
		for _, h := range answer.Holders {
			i := slices.IndexFunc(w.sites, func(s *site) bool { return s.name == h.Name || s.file.Secret == h.Name })
			// People take their time.
			if h.Needs == issuer.NeedsRestart || h.Needs == issuer.NeedsPerson && h.Kind != "Pod" && i >= 0 && w.dice.IntN(30) == 0 {
				w.renew(w.sites[i])
				o.restarted = append(o.restarted, h.Name+" ("+h.Evidence+")")
			}
		}
		until, _ := answer.Checks.Waiting()
		pause := 5 * time.Minute
		if !until.IsZero() {
			pause = min(pause, until.Sub(w.now))
		}
		if w.pass(pause); damages > 0 && w.dice.IntN(8) == 0 {
			damages--
			w.damage()
			w.pass(tick)
			if w.dice.IntN(3) > 0 {
				reader = &audit.Reader{}
			}
		}
	}
	for _, s := range w.sites {
		old := func(p *program) bool { return p.held.Issuer == oldIssuer && (!p.reloads || s.file.Issuer == oldIssuer) }
		if o.open && (s.secret == nil && slices.ContainsFunc(s.programs, old) || s.secret != nil && w.rotation && s.file.Issuer == oldIssuer) {
			o.holding = append(o.holding, s.name)
		}
	}
	return o
}

var allPolicies = []string{audit.TemporaryPolicy, usualPolicy, audit.TemporaryPolicy, usualPolicy, writesOnlyPolicy, ""}

// falseSafe returns the first world in which the gate opens on an old token, or "", and in how many it opened.
func falseSafe(ctx context.Context, rotation bool, doctor func(*Facts)) (found string, opened uint64) {
	for seed := range *seeds {
		w := newWorld(seed, rotation, allPolicies...)
		w.addReloaders()
		w.addHolder()
		o := w.migrate(ctx, w.dice.IntN(3), doctor)
		if len(o.holding) > 0 {
			return fmt.Sprintf("seed %d: %v would be refused: %s", seed, o.holding, w), opened
		}
		if o.open {
			opened++
		}
	}
	return "", opened
}

func TestAnOpenGateMeansThatNoOldTokenIsHeld(t *testing.T) {
	forBothMoves(t, testNoOldTokenIsHeld)
}

func testNoOldTokenIsHeld(t *testing.T, rotation bool) {
	found, opened := falseSafe(t.Context(), rotation, func(*Facts) {})
	if t.Logf("the gate opened in %d of %d worlds", opened, *seeds); found != "" {
		t.Error(found)
	} else if opened < *seeds*4/5 {
		t.Error("that is too few to show anything")
	}
}

func TestThePropertyCatchesPlantedFaults(t *testing.T) {
	forBothMoves(t, testPlantedFaults)
}

// keyFaults make a difference only to a rotation.
var keyFaults = map[string]func(*Facts){
	"legacy Secrets survive": func(f *Facts) { f.Legacy = Legacy{} },
	"the label of the last use is not read": func(f *Facts) {
		for i := range f.Legacy.Secrets {
			f.Legacy.Secrets[i].LastUsed = time.Time{}
		}
	},
	"a logged token has the key of the server that it is sent to": func(f *Facts) {
		for i := range f.Audit.Uses {
			f.Audit.Uses[i].Key = kids[newIssuer]
		}
	},
}

func testPlantedFaults(t *testing.T, rotation bool) {
	faults := map[string]func(*Facts){
		"callers are forgotten between runs": func(f *Facts) { f.Seen = issuer.Seen{} },
		"the counter is not asked": func(f *Facts) {
			for i := range f.Counters {
				f.Counters[i].Stale = 0
			}
		},
		"holes count as covered": func(f *Facts) {
			for i := range f.Audit.Servers {
				f.Audit.Servers[i].Since = at(-2 * time.Minute)
			}
		},
		"rights make no difference": func(f *Facts) { f.HasRights = nil },
	}
	if rotation {
		faults = keyFaults
	}
	for name, fault := range faults {
		if found, _ := falseSafe(t.Context(), rotation, fault); found == "" {
			t.Errorf("not caught: %s", name)
		} else {
			t.Logf("%s: %s", name, found)
		}
	}
}

func TestReloadingClientsGetAnOpenGate(t *testing.T) {
	forBothMoves(t, testReloadingClients)
}

func testReloadingClients(t *testing.T, rotation bool) {
	var slowest time.Duration
	for seed := range *seeds {
		w := newWorld(seed, rotation, allPolicies...)
		w.addReloaders()
		if !rotation { // which a legacy token outlives
			w.add(w.legacyClients()[1], day)
			w.sites[len(w.sites)-1].programs[0].next = w.now
		}
		damages := w.dice.IntN(2) * 2
		o := w.migrate(t.Context(), damages, func(*Facts) {})
		logged := w.policy == audit.TemporaryPolicy || w.policy == usualPolicy
		switch {
		case !o.open || len(o.holding) > 0:
			t.Errorf("seed %d: %s: %+v", seed, w, o)
		case logged && len(o.restarted) > 0:
			t.Errorf("seed %d: %v were restarted, and reload: %s", seed, o.restarted, w)
		case logged && w.ids && damages == 0:
			slowest = max(slowest, w.now.Sub(switched))
		}
	}
	if t.Log("with whole logs the gate opened within", slowest); slowest > 65*time.Minute {
		t.Error("that is too long")
	}
}
