package rollout

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"issuer-migrate/internal/cluster"
	"issuer-migrate/internal/kube/refresh"
	"issuer-migrate/pkg/issuer"
)

// shop is a cluster with a verifier outside, application pods whose eviction needs consent and, if pasted, a token in a Secret.
type shop struct {
	*fakeCluster
	pasted bool
	// readsOnce makes the application pods need a restart.
	readsOnce  bool
	logsUnread bool
	// evicted counts the application pods that were evicted, and spared is what the last eviction was told to spare.
	evicted int
	spared  []string
}

func newShop() *shop {
	s := &shop{fakeCluster: newFakeCluster()}
	s.still = true
	return s
}

func (s *shop) Verifiers(context.Context, cluster.Search, map[string]string) (issuer.Checks, map[string]string) {
	return issuer.Checks{{ID: "verifiers.outside", Result: issuer.Fail, Subject: "vault", Fix: issuer.Fix{Action: issuer.Consent}}}, nil
}

func (s *shop) Holders(ctx context.Context, search cluster.Search) (cluster.Evidence, error) {
	found, err := s.fakeCluster.Holders(ctx, search)
	found.LogsUnread = s.logsUnread
	for i, h := range found.Holders {
		if s.readsOnce && h.Verdict == issuer.Holds && !h.System {
			found.Holders[i].Needs = issuer.NeedsRestart
			found.Checks = append(found.Checks, issuer.Check{ID: "holders.pods", Result: issuer.Fail, Subject: subjectOf(h), Owner: "ns/app", Fix: issuer.Fix{Action: issuer.Evict}})
		}
	}
	if s.pasted && search.ScanSecrets {
		found.Checks = append(found.Checks, issuer.Check{ID: "holders.secrets", Result: issuer.Fail, Subject: "ci/kubeconfig"})
	}
	return found, err
}

func (s *shop) evict(ctx context.Context, pods []issuer.PodRef, o refresh.Options) (refresh.Result, error) {
	isApp := func(ref issuer.PodRef) bool {
		return slices.ContainsFunc(s.pods, func(p *pod) bool { return p.name == ref.UID && !p.system })
	}
	var checks issuer.Checks
	disruption := issuer.Check{ID: "refresh.disruption", Result: issuer.Fail, Subject: "ns/app", Owner: "ns/app", Fix: issuer.Fix{Action: issuer.Consent}}
	if s.spared = o.Spare; slices.Contains(s.spared, "ns/app") {
		pods = slices.DeleteFunc(slices.Clone(pods), isApp)
	} else if slices.ContainsFunc(pods, isApp) {
		if checks = append(checks, disruption); !o.Waived(disruption) {
			pods = slices.DeleteFunc(slices.Clone(pods), isApp)
		}
	}
	for _, ref := range pods {
		if isApp(ref) && !o.DryRun {
			s.evicted++
		}
	}
	result, err := s.Evict(ctx, pods, o)
	result.Checks = checks
	return result, err
}

func (s *shop) with(edits ...func(*Config)) *Engine {
	e := s.fakeCluster.with(edits...)
	e.Readers.Tokens, e.Readers.Objects, e.Writers.Evictions = s, previewing{s.world, s.evict}, evicting(s.evict)
	return e
}

func waivingEach(texts ...string) func(*Config) {
	return func(c *Config) {
		for _, text := range texts {
			id, subject, _ := strings.Cut(text, "=")
			c.Waivers = append(c.Waivers, issuer.Waiver{ID: id, Subject: subject})
		}
	}
}

var consents = waivingEach("verifiers.outside=vault", "refresh.disruption=ns/app")

func TestADryRunNamesAllTheWorkAndTheCommandThatGoesThrough(t *testing.T) {
	s, ctx := newShop(), t.Context()
	noOwner := func(c *Config) { c.Owner = "" }
	r, err := s.with(dry, noOwner).Apply(ctx, issuer.Drop, RefreshAll)
	s.expecter(t)(issuer.Initial, "spec.owner", "verifiers.outside", "refresh.disruption")(r, err)
	f := r.Forecast
	if got, want := strings.Join(f.Flags, " "), "--owner kops --waive verifiers.outside=vault --waive refresh.disruption=ns/app"; got != want || f.Until != issuer.Drop || len(s.writes) > 0 {
		t.Fatalf("it goes through to %s with %q, and wrote %v", f.Until, got, s.writes)
	}

	r, err = s.with(dry, consents).Apply(ctx, issuer.Drop, RefreshAll)
	if s.expecter(t)(issuer.Initial)(r, err); len(r.Forecast.Restarts) != len(s.pods) || slices.ContainsFunc(r.Checks, func(c issuer.Check) bool { return c.ID == "waiver.unused" }) {
		t.Errorf("it would restart %v, with the checks %v", r.Forecast.Restarts, r.Checks)
	}
	s.expecter(t)(issuer.Drop)(s.with(consents).Apply(ctx, issuer.Drop, RefreshAll))
}

func TestWhereAPersonMustActTheCommandEndsBeforeThat(t *testing.T) {
	s := newShop()
	s.pasted = true
	r, err := s.with(dry).Plan(t.Context(), issuer.Drop, RefreshAll)
	s.expecter(t)(issuer.Initial)(r, err)
	var work []string
	for _, task := range r.Forecast.Work {
		work = append(work, string(task.Stage)+" "+task.ID)
	}
	if want := []string{"switch verifiers.outside", "drop holders.secrets", "drop refresh.disruption"}; !slices.Equal(work, want) {
		t.Errorf("the work is %q", work)
	}
	if f := r.Forecast; f.Until != issuer.Switch || !slices.Equal(f.Flags, []string{"--waive", "verifiers.outside=vault"}) {
		t.Errorf("it goes through to %s with %q", f.Until, f.Flags)
	}
}

func TestNoApplicationPodIsEvictedWhileAPersonIsNeeded(t *testing.T) {
	for name, tc := range map[string]struct {
		trouble func(*shop)
		waivers func(*Config)
	}{
		"holders.secrets":    {func(s *shop) { s.pasted = true }, consents},
		"refresh.disruption": {func(*shop) {}, waivingEach("refresh.disruption")}, // a waiver that names nothing is no consent
		"discovery.served":   {func(s *shop) { s.failing = "discovery.served" }, consents},
		"system.ready":       {func(s *shop) { s.sick = issuer.Checks{{ID: "system.ready", Result: issuer.Fail}} }, consents},
		"nodes.sandbox":      {func(s *shop) { s.failing = "nodes.sandbox" }, consents},
	} {
		t.Run(name, func(t *testing.T) {
			s := newShop()
			s.expecter(t)(issuer.Switch)(s.with(consents).Apply(t.Context(), issuer.Switch, RefreshAll))
			tc.trouble(s)
			for _, yes := range []bool{false, true} {
				r, err := s.with(tc.waivers, waiting(time.Hour), func(c *Config) { c.Yes = yes }).Apply(t.Context(), issuer.Drop, RefreshAll)
				named := slices.ContainsFunc(r.Checks, func(c issuer.Check) bool { return c.ID == name && c.Blocks() })
				if err != nil || s.evicted > 0 || (yes || name != "nodes.sandbox") && (r.Outcome != Blocked || !named) {
					t.Errorf("with Yes %t: %s %v, %v, and %d evicted", yes, r.Outcome, obstacles(r), err, s.evicted)
				}
			}
		})
	}
}

func TestRefreshSparesApplicationsTooUnlessThePodsWerePicked(t *testing.T) {
	s, ctx := newShop(), t.Context()
	s.expecter(t)(issuer.Switch)(s.with(consents).Apply(ctx, issuer.Switch, RefreshAll))
	s.pasted = true
	if s.expecter(t)(issuer.Switch, "holders.secrets")(s.with(consents).Refresh(ctx, false, RefreshAll, refresh.Options{})); s.evicted > 0 {
		t.Fatalf("%d were evicted", s.evicted)
	}
	if s.expecter(t)(issuer.Switch)(s.with(consents).Refresh(ctx, false, RefreshAll, refresh.Options{Namespaces: []string{"ns"}})); s.evicted != 2 {
		t.Errorf("%d were evicted", s.evicted)
	}
}

func TestAnExclusionIsRecordedUntilItIsTakenBack(t *testing.T) {
	s, ctx := newShop(), t.Context()
	excluding := func(names ...string) func(*Config) { return func(c *Config) { c.Exclude = names } }
	s.expecter(t)(issuer.Trust)(s.with(excluding("ns/app")).Apply(ctx, issuer.Trust, RefreshAll))
	if s.expecter(t)(issuer.Switch, "holders.pods")(s.with(consents).Apply(ctx, issuer.Drop, RefreshAll)); s.evicted > 0 {
		t.Fatalf("%d were evicted, sparing %q", s.evicted, s.spared)
	}
	s.expecter(t)(issuer.Drop)(s.with(consents, excluding(ExcludeNone)).Apply(ctx, issuer.Drop, RefreshAll))
}

func TestOnlyRefreshAllTakesALoneReplicaUnasked(t *testing.T) {
	for which, spares := range map[Refresh]bool{RefreshNeeded: true, RefreshSystem: true, RefreshAll: false} {
		o, asked := newFakeCluster(), false
		e := o.with()
		e.Writers.Evictions = evicting(func(ctx context.Context, pods []issuer.PodRef, options refresh.Options) (refresh.Result, error) {
			if asked = true; options.SpareLoneReplicas != spares {
				t.Errorf("%s: got %+v", which, options)
			}
			return o.Evict(ctx, pods, options)
		})
		if _, err := e.Apply(t.Context(), issuer.Drop, which); err != nil || !asked {
			t.Errorf("%s: %v, and pods were evicted: %t", which, err, asked)
		}
	}
}

func TestAPolicyThatIsNotRolledOutIsNotTrusted(t *testing.T) {
	o := newFakeCluster()
	o.tweak = func(c *issuer.Cluster) { c.AuditPolicies = map[string]string{"/policy": "text"} }
	for _, want := range []string{"text", ""} {
		e, got := o.with(dry), "not asked"
		e.Readers.Tokens = searching{o, func(ctx context.Context, search cluster.Search) { got = search.AuditPolicy(ctx, "/policy") }}
		if _, err := e.Tokens(t.Context(), false); err != nil || got != want {
			t.Errorf("got %q, %v; want %q", got, err, want)
		}
		o.templates++
	}
}

// searching shows each search to a function.
type searching struct {
	*fakeCluster
	see func(context.Context, cluster.Search)
}

func (s searching) Holders(ctx context.Context, search cluster.Search) (cluster.Evidence, error) {
	s.see(ctx, search)
	return s.fakeCluster.Holders(ctx, search)
}

func TestAPodThatLacksOnlyConsentNeedsNoOtherWork(t *testing.T) {
	s, ctx := newShop(), t.Context()
	s.readsOnce = true
	r, err := s.with(dry).Apply(ctx, issuer.Drop, RefreshNeeded)
	s.expecter(t)(issuer.Initial, "verifiers.outside", "refresh.disruption")(r, err)
	f := r.Forecast
	if got := strings.Join(f.Flags, " "); f.Until != issuer.Drop || len(f.Restarts) != len(s.pods) || !strings.HasSuffix(got, "refresh.disruption=ns/app --wait 3h") {
		t.Errorf("it goes through to %s with %q, and restarts %v", f.Until, got, f.Restarts)
	}
	r, err = s.with(waiving("verifiers.outside")).Apply(ctx, issuer.Drop, RefreshNeeded)
	s.expecter(t)(issuer.Switch, "holders.pods", "refresh.disruption")(r, err)
	if i := slices.IndexFunc(r.Checks, func(c issuer.Check) bool { return c.Blocks() && c.Fix == issuer.Fix{} }); i >= 0 {
		t.Errorf("this asks for a person: %+v", r.Checks[i])
	}
	s.expecter(t)(issuer.Drop)(s.with(consents).Apply(ctx, issuer.Drop, RefreshNeeded))
}

func TestALogThatCouldNotBeReadCostsNoSystemPod(t *testing.T) {
	s := newShop()
	s.expecter(t)(issuer.Switch)(s.with(consents).Apply(t.Context(), issuer.Switch, RefreshSystem))
	s.logsUnread, s.writes = true, nil
	if r, err := s.with().Apply(t.Context(), issuer.Drop, RefreshSystem); err != nil || r.Outcome == Done || slices.Contains(s.writes, "pod") {
		t.Errorf("%s, %v, after %v", r.Outcome, err, s.writes)
	}
}

func TestOnlyAnExclusionThatNamesSomethingIsRecordedAndItMayThenEnd(t *testing.T) {
	o, exists := newFakeCluster(), false
	apply := func(until issuer.Stage) (Report, error) {
		e := o.with(func(c *Config) { c.Exclude = []string{"ns/job"} })
		e.Readers.Objects = previewing{o.world, func(_ context.Context, pods []issuer.PodRef, options refresh.Options) (refresh.Result, error) {
			if len(options.Exclude) > 0 && !exists {
				return refresh.Result{Checks: issuer.Checks{{ID: "refresh.exclude", Result: issuer.Fail, Subject: "ns/job"}}}, nil
			}
			return refresh.Result{Pods: pods}, nil
		}}
		return e.Apply(t.Context(), until, RefreshAll)
	}
	for range 2 {
		o.expecter(t)(issuer.Initial, "refresh.exclude")(apply(issuer.Trust))
	}
	exists = true
	o.expecter(t)(issuer.Trust)(apply(issuer.Trust))
	exists = false
	o.expecter(t)(issuer.Drop)(apply(issuer.Drop))
}

func TestAWiderRefreshIsSuggestedWithItsConsents(t *testing.T) {
	s := newShop()
	s.readsOnce = true
	r, err := s.with(dry, waiving("verifiers.outside")).Apply(t.Context(), issuer.Drop, RefreshSystem)
	s.expecter(t)(issuer.Initial, "holders.pods")(r, err)
	if got := strings.Join(r.Forecast.Flags, " "); got != "--refresh needed --waive refresh.disruption=ns/app --wait 3h" {
		t.Errorf("it goes through with %q", got)
	}
}
