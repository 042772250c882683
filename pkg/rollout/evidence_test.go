package rollout

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"issuer-migrate/internal/cluster"
	"issuer-migrate/internal/kube/refresh"
	"issuer-migrate/internal/state"
	"issuer-migrate/pkg/issuer"
)

func (b *busy) switchTime(t *testing.T) time.Time {
	t.Helper()
	record, err := state.Parse(b.record)
	if err != nil {
		t.Fatal(err)
	}
	return record.SwitchTime.At
}

func (b *busy) wantHarm(t *testing.T, restarts ...string) {
	t.Helper()
	if restarted, denied := b.harm(); !slices.Equal(restarted, restarts) || len(denied) > 0 {
		t.Fatalf("restarted %v and refused %v, want %v and none", restarted, denied, restarts)
	}
}

func TestWithAuditLogsOnlyTheGuiltyAreRestarted(t *testing.T) {
	var slowest time.Duration
	for seed := range uint64(20) {
		b := newBusy(seed,
			&app{name: "idle"},
			&app{name: "reloads", reloads: true, period: 20 * time.Second},
			&app{name: "informer", reloads: true, watches: true, period: 8 * time.Minute},
			&app{name: "dns", system: true, reloads: true, period: time.Minute},
			&app{name: "reads-once", period: 20 * time.Second},
			&app{name: "watcher", watches: true, period: 45 * time.Minute},
			&app{name: "log-agent", system: true, period: time.Minute},
			&app{name: "meshed", custom: 12 * time.Hour},
		)
		var opened time.Time
		m := b.with(auditing, waiting(2*time.Hour))
		m.Progress.Out = func(line string) {
			if strings.HasSuffix(line, "the gate is open") {
				opened = b.time
			}
		}
		b.expecter(t)(issuer.Drop)(m.Apply(t.Context(), issuer.Drop, RefreshNeeded))
		b.wantHarm(t, "reads-once", "watcher", "log-agent", "meshed")
		if slowest = max(slowest, opened.Sub(b.switchTime(t))); b.spec.Audit || b.terminations != 9 {
			t.Errorf("seed %d: the spec ends as %+v, after %d replacements", seed, b.spec, b.terminations)
		}
	}
	if t.Log("the gate opened within", slowest); slowest > 65*time.Minute {
		t.Error("that is too long")
	}
}

func TestTheTemporaryAuditLogComesWithTheNextRollAndGoesWithARollback(t *testing.T) {
	b := newBusy(1)
	expect := b.expecter(t)
	expect(issuer.Trust)(b.with().Apply(t.Context(), issuer.Trust, RefreshNeeded))
	expect(issuer.Switch)(b.with(auditing).Apply(t.Context(), issuer.Switch, RefreshNeeded))
	if !b.spec.Audit || len(b.audit) != 3 {
		t.Errorf("%d servers have a log, and the spec is %+v", len(b.audit), b.spec)
	}
	expect(issuer.Initial)(b.with().Rollback(t.Context(), issuer.Initial, RefreshAll))
	if !b.spec.Equal(issuer.Fields{}) {
		t.Errorf("the rollback left %+v", b.spec)
	}
}

// The servers of the switch are young in one half of the runs, and have been up for days in the other.
func TestTheWindowCoversAWatch(t *testing.T) {
	for seed := range uint64(46) {
		b := newBusy(seed, &app{name: "watcher", watches: true, period: time.Duration(30+seed*30/45) * time.Minute})
		b.expecter(t)(issuer.Switch)(b.with().Apply(t.Context(), issuer.Switch, RefreshSystem))
		for _, i := range b.instances {
			if seed%2 == 1 {
				i.upAt, i.stale = i.upAt.Add(-72*time.Hour), float64(seed/2%2)
			}
		}
		b.expecter(t)(issuer.Switch, "holders.pods")(b.with(waiting(4*time.Hour)).Apply(t.Context(), issuer.Drop, RefreshSystem))
		b.wantHarm(t)
	}
}

func TestWithoutLogsTheDefaultPathEndsIfEveryClientReloads(t *testing.T) {
	b := newBusy(1, &app{name: "web", reloads: true, period: time.Minute}, &app{name: "dns", system: true})
	b.expecter(t)(issuer.Drop)(b.with(waiting(3*time.Hour)).Apply(t.Context(), issuer.Drop, RefreshSystem))
	b.wantHarm(t, "dns")
}

func TestRefreshAllReplacesLikelyPodsToo(t *testing.T) {
	for name, run := range map[string]func(*Engine) (Report, error){
		"apply":   func(e *Engine) (Report, error) { return e.Apply(t.Context(), issuer.Drop, RefreshAll) },
		"refresh": func(e *Engine) (Report, error) { return e.Refresh(t.Context(), false, RefreshAll, refresh.Options{}) },
	} {
		b := newBusy(1, &app{name: "web"}, &app{name: "spared"})
		b.expecter(t)(issuer.Switch)(b.with().Apply(t.Context(), issuer.Switch, RefreshSystem))
		b.pass(3 * time.Hour)
		if _, err := run(b.with(func(c *Config) { c.Waivers = []issuer.Waiver{{ID: "holders.pods", Subject: "ns/spared"}} })); err != nil {
			t.Fatal(name, err)
		}
		b.wantHarm(t, "web")
	}
}

// The system pod is restarted at the switch time, so its token of NEW goes stale as the window opens.
func TestAStaleTokenOfNEWBlocksNobodyForGood(t *testing.T) {
	apps := func() []*app {
		// The logs can't clear one that made its last request with OLD.
		return []*app{{name: "weekly", reloads: true, period: 200 * time.Hour}, {name: "log-agent", system: true, period: time.Minute}}
	}
	b := newBusy(1, apps()...)
	b.expecter(t)(issuer.Switch, "holders.pods")(b.with(auditing).Apply(t.Context(), issuer.Drop, RefreshSystem))
	b.apps[0].next = b.time
	b.expecter(t)(issuer.Drop)(b.with(auditing, waiting(3*time.Hour)).Apply(t.Context(), issuer.Drop, RefreshNeeded))
	b.wantHarm(t, "weekly", "log-agent")

	// Without logs nothing tells that token from one of OLD, and the way out is to restart the suspects.
	b = newBusy(1, apps()...)
	b.expecter(t)(issuer.Drop)(b.with(waiting(3*time.Hour)).Apply(t.Context(), issuer.Drop, RefreshNeeded))
	b.wantHarm(t, "weekly", "log-agent")
}

func TestALongWaitOutlastsACustomToken(t *testing.T) {
	for _, which := range []Refresh{RefreshSystem, RefreshNeeded} {
		b := newBusy(1, &app{name: "irsa", custom: 24 * time.Hour})
		b.expecter(t)(issuer.Drop)(b.with(waiting(26*time.Hour)).Apply(t.Context(), issuer.Drop, which))
		b.wantHarm(t)
	}
}

func TestRefreshNeededLeavesWhatCanClear(t *testing.T) {
	b := newBusy(1, &app{name: "web", reloads: true, period: time.Minute}, &app{name: "reads-once", period: time.Minute})
	b.expecter(t)(issuer.Switch)(b.with(auditing).Apply(t.Context(), issuer.Switch, RefreshSystem))
	b.pass(55 * time.Minute)
	b.expecter(t)(issuer.Switch)(b.with().Refresh(t.Context(), false, RefreshNeeded, refresh.Options{}))
	b.wantHarm(t, "reads-once")
}

type lockedOut struct{ *fakeCluster }

func (lockedOut) OwnToken(context.Context, cluster.Search) issuer.Checks {
	return issuer.Checks{{ID: "holders.self", Result: issuer.Fail}}
}

func TestADropIsNotCarriedOnWithATokenOfOLD(t *testing.T) {
	o := newFakeCluster()
	o.expecter(t)(issuer.Switch)(o.with().Apply(t.Context(), issuer.Switch, RefreshAll))
	ctx, kill := context.WithCancel(t.Context())
	o.onRoll = func(ctx context.Context, group string) (bool, error) {
		defer kill()
		return o.world.RollGroup(ctx, group)
	}
	_, _ = o.with().Apply(ctx, issuer.Drop, RefreshAll)
	o.onRoll = nil
	o.pass(5 * time.Minute)
	m := o.with(waiving("holders.self"))
	m.Readers.Tokens = lockedOut{o}
	o.expecter(t)(issuer.Mixed, "holders.self")(m.Apply(t.Context(), issuer.Drop, RefreshAll))
}

// noises are errors that a drop doesn't cause. The texts are those of kube-apiserver.
var noises = map[string]func(b *busy) func(at time.Time, server *instance){
	"none": func(*busy) func(time.Time, *instance) { return nil },
	"kubectl with an expired certificate": func(b *busy) func(time.Time, *instance) {
		return kubectlOnce(b, "x509: certificate has expired or is not yet valid")
	},
	"kubectl with an expired token": func(b *busy) func(time.Time, *instance) {
		return kubectlOnce(b, "[invalid bearer token, service account token has expired]")
	},
	"a burst every 5 minutes": func(b *busy) func(time.Time, *instance) {
		phase := b.dice.Int64N(300)
		return func(at time.Time, server *instance) {
			if at.Unix()%300 == phase {
				b.refuse(server, at, 10, "invalid bearer token")
			}
		}
	},
	"a webhook that starts after its server": func(b *busy) func(time.Time, *instance) {
		return func(at time.Time, server *instance) {
			if age := at.Sub(server.upAt); age < 40*time.Second && at.Unix()%5 == 0 {
				b.refuse(server, at, 1, `[invalid bearer token, Post "https://127.0.0.1:21362/authenticate?timeout=30s": dial tcp 127.0.0.1:21362: connect: connection refused]`)
			}
		}
	},
	"unexplained errors at each start": func(b *busy) func(time.Time, *instance) {
		return func(at time.Time, server *instance) {
			if at.Sub(server.upAt) < 40*time.Second && at.Unix()%5 == 0 {
				b.refuse(server, at, 1, "invalid bearer token")
			}
		}
	},
	"an expired certificate every 3 s": func(b *busy) func(time.Time, *instance) {
		return steadily(b, 1.0/3, "x509: certificate has expired or is not yet valid")
	},
	"an unknown token once a minute": func(b *busy) func(time.Time, *instance) { return steadily(b, 1.0/60, "invalid bearer token") },
}

// kubectlOnce fails five times, on a server that has lost OLD.
func kubectlOnce(b *busy, why string) func(time.Time, *instance) {
	left := 1 + b.dice.IntN(600)
	return func(at time.Time, server *instance) {
		if !server.issuers.Accepts(oldIssuer) {
			if left--; left == 0 {
				b.refuse(server, at, 5, why)
			}
		}
	}
}

func steadily(b *busy, rate float64, why string) func(time.Time, *instance) {
	return func(at time.Time, server *instance) {
		if b.dice.Float64() < rate/3 {
			b.refuse(server, at, 1, why)
		}
	}
}

// drop migrates under a noise. Odd seeds rest at the switch, and even ones drop minutes after it.
func (b *busy) drop(t *testing.T, seed uint64, edits ...func(*Config)) Report {
	t.Helper()
	b.expecter(t)(issuer.Switch)(b.with(edits...).Apply(t.Context(), issuer.Switch, RefreshAll))
	b.pass(time.Duration(seed%2) * 30 * time.Minute)
	r, err := b.with(edits...).Apply(t.Context(), issuer.Drop, RefreshAll)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func finding(r Report, id string) issuer.Check {
	return r.Checks[slices.IndexFunc(r.Checks, func(c issuer.Check) bool { return c.ID == id })]
}

func outsideClient() *app { return &app{name: "ci", outside: true, period: 10 * time.Second} }

func TestTheCanaryTellsNoiseFromARefusedClient(t *testing.T) {
	const runs = 100
	for name, noise := range noises {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			falseTrips, trips := 0, 0
			for seed := range uint64(runs) {
				b := newBusy(seed)
				if b.noise = noise(b); b.drop(t, seed).Stage != issuer.Drop {
					falseTrips++
				}
				b = newBusy(seed, outsideClient())
				b.noise = noise(b)
				if r := b.drop(t, seed); r.Stage == issuer.Switch && finding(r, "drop.canary").Result == issuer.Fail {
					trips++
				}
			}
			if t.Logf("of %d runs, %d tripped on the noise alone, and %d with a client on OLD", runs, falseTrips, trips); falseTrips > 1 || trips < runs {
				t.Fail()
			}
		})
	}
}

func TestWithoutTheServersLogsTheEarlierRollIsTheControl(t *testing.T) {
	for _, name := range []string{"a burst every 5 minutes", "a webhook that starts after its server"} {
		trips := 0
		for seed := range uint64(100) {
			b := newBusy(seed)
			if b.mute, b.noise = true, noises[name](b); b.drop(t, 1).Stage != issuer.Drop {
				trips++
			}
		}
		if trips > 1 {
			t.Errorf("%s tripped it in %d of 100 runs", name, trips)
		}
	}
}

func TestAClientThatNoiseHidesIsNamedOrWarnedOf(t *testing.T) {
	// A server that has lost OLD no longer says why it refuses an expired token of it.
	expired := func(b *busy) func(time.Time, *instance) {
		return func(at time.Time, server *instance) {
			why := "invalid bearer token"
			if server.issuers.Accepts(oldIssuer) {
				why = "[invalid bearer token, service account token has expired]"
			}
			steadily(b, 1, why)(at, server)
		}
	}
	for seed := range uint64(6) {
		b := newBusy(seed)
		if b.noise = expired(b); b.drop(t, seed).Stage != issuer.Drop {
			t.Errorf("seed %d: the noise alone tripped it", seed)
		}

		b = newBusy(seed, outsideClient())
		b.noise = expired(b)
		if c := finding(b.drop(t, seed), "drop.canary"); c.Result == issuer.Pass || c.Result == issuer.Warn && !strings.Contains(c.Message, "times a minute") {
			t.Errorf("seed %d: %+v", seed, c)
		}

		b = newBusy(seed, outsideClient())
		b.noise = expired(b)
		if r := b.drop(t, seed, auditing); r.Stage != issuer.Switch || finding(r, "holders.outside").Subject != "ns/ci" || b.apps[0].denied > 0 {
			t.Errorf("seed %d: with audit logs: %v", seed, obstacles(r))
		}
	}
}

func TestATripNamesWaivedHoldersFirst(t *testing.T) {
	b := newBusy(1, outsideClient(), &app{name: "web"})
	r, _ := b.with(auditing, waiting(2*time.Hour), func(c *Config) {
		c.Waivers = []issuer.Waiver{{ID: "holders.outside", Subject: "ns/ci"}}
	}).Apply(t.Context(), issuer.Drop, RefreshNeeded)
	if text := fmt.Sprint(obstacles(r)); !strings.Contains(text, "Suspects: holders.outside=ns/ci (waived)") || !strings.Contains(text, "ns/web") || !b.spec.Audit {
		t.Errorf("got %s, and the spec %+v", text, b.spec)
	}
}
