package rollout

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"issuer-migrate/internal/evidence/inventory"
	"issuer-migrate/internal/kube/refresh"
	"issuer-migrate/pkg/issuer"
)

// rotator is someone who rotates a model cluster's key.
type rotator struct {
	*user
	owner string
	lead  time.Duration
	wait  time.Duration
}

func newRotator(seed uint64) *rotator {
	w := newWorld(seed)
	s := &rotator{user: &user{world: w.withKeys(w.chance(0.6), w.chance(0.3))}, lead: time.Hour}
	s.owner, s.nodeProbe = []string{OwnerKops, OwnerKops, OwnerGit, OwnerTerraform}[w.rand.IntN(4)], w.chance(0.5)
	if s.configure = s.settings; w.keys.irsa {
		w.uses = []inventory.RoleUse{{Namespace: "ns", Account: "web", Role: "arn:aws:iam::123456789012:role/web"}}
	}
	return s
}

func (s *rotator) settings(c *Config) {
	c.Target, c.Owner, c.LeadTime, c.Wait, c.Compromised = issuer.Target{}, s.owner, s.lead, s.wait, len(s.keys.leaked) > 0
}

// stageOf is the model's own reading of a list of kids.
func (s *rotator) stageOf(kids issuer.Issuers) int {
	isOld := func(kid string) bool {
		return kid <= firstKID && len(kid) == len(firstKID) || s.keys.lostWithTheLeak(kid)
	}
	hasNew := slices.ContainsFunc(kids, func(kid string) bool { return !isOld(kid) })
	return slices.Index([]bool{!hasNew, isOld(kids[0]), slices.ContainsFunc(kids, isOld), true}, true)
}

func (s *rotator) judgeDone(report Report, err error, reached func(stage int) bool) {
	if err != nil || report.Outcome != Done {
		return
	}
	lists := []issuer.Issuers{s.keys.applied, s.keys.next()}
	for _, i := range s.those(s.up) {
		lists = append(lists, i.issuers)
	}
	for _, kids := range lists {
		if !reached(s.stageOf(kids)) {
			s.fail("done on the way to %s, with the keys %s", report.Toward, kids)
		}
	}
	if _, served := s.keys.published[firstKID]; served && s.keys.irsa && report.Stage == issuer.Drop {
		s.fail("done, and the old key is still published")
	}
}

// follow runs a command again as a scheduled job would, while the spec's owner does what it asks for.
func (s *rotator) follow(run func() (Report, error)) (Report, error) {
	for range 8 {
		report, err := run()
		i := slices.IndexFunc(unmet(report.Checks), func(c issuer.Check) bool { return c.ID == "spec.due" })
		if err != nil || i < 0 {
			return report, err
		}
		if unmet(report.Checks)[i].Subject != auditSubject {
			s.terraformApply()
		} else if s.spec.Audit, s.revision, s.stamp = true, s.revision+1, s.stamp+1; len(report.Snippets) != 1 || !strings.Contains(report.Snippets[0].Text, "auditPolicyFile") {
			s.fail("the audit log is asked for without a patch: %v", report.Snippets)
		}
	}
	return run()
}

func (s *rotator) terraformApply() {
	s.completed = s.spec
	s.setTemplate(s.spec)
	s.applyKeys()
	s.publishKeys()
	s.judge()
}

func (s *rotator) rotate(until issuer.Stage, which Refresh) (Report, error) {
	return s.follow(func() (Report, error) {
		return s.command(fmt.Sprint("rotate-key ", until, " ", which, " ", s.owner), func(ctx context.Context, e *Engine) (Report, error) {
			report, err := e.RotateKey(ctx, until, which)
			s.judgeDone(report, err, func(at int) bool { return at >= slices.Index(stages, until) })
			return report, err
		})
	})
}

func (s *rotator) rollback(to issuer.Stage, which Refresh) (Report, error) {
	return s.follow(func() (Report, error) {
		return s.command(fmt.Sprint("rollback ", to, " ", which), func(ctx context.Context, e *Engine) (Report, error) {
			report, err := e.Rollback(ctx, to, which)
			s.judgeDone(report, err, func(at int) bool { return at <= slices.Index(stages, report.Toward) })
			return report, err
		})
	})
}

// byHand takes the next step with plain kops, if `verify --gate` says that it is safe.
func (s *rotator) byHand() {
	k := s.keys
	newest := k.keyset[len(k.keyset)-1]
	switch {
	case newest.KID == firstKID:
		s.makeKey()
	case newest.Distrusted:
		// After a rollback, the next rotation begins once the record is gone.
		report, err := s.command("cleanup", func(ctx context.Context, e *Engine) (Report, error) { return e.Cleanup(ctx, nil) })
		if err != nil || report.Outcome != Done {
			return
		}
		s.makeKey()
	default:
		report, err := s.command("verify --gate", func(ctx context.Context, e *Engine) (Report, error) { return e.Verify(ctx, VerifyOptions{Gate: true}) })
		switch {
		case err != nil || report.Outcome != Done || report.Stage == issuer.Drop:
			return
		case report.Toward == issuer.Switch:
			s.promote(newest.ID)
		case report.Toward == issuer.Drop:
			s.handDropped = true
			for i := range k.keyset[:len(k.keyset)-1] {
				k.keyset[i].Distrusted = true
			}
		default:
			return
		}
	}
	s.terraformApply()
	for _, i := range s.those(func(i *instance) bool { return s.up(i) && s.outdated(i) }) {
		if s.pass(5 * time.Minute); s.up(i) && len(s.those(s.up)) == len(s.instances) {
			s.end(i)
		}
	}
	s.pass(5 * time.Minute)
}

func (s *rotator) wander() {
	s.outsider = s.chance(0.1)
	s.faults, s.kills, s.replacements, s.lockLosses = s.rand.Float64()*0.03, s.rand.Float64()*0.01, s.rand.Float64()*0.01, s.rand.Float64()*0.003
	leakAt := s.rand.IntN(40)
	for step := range 1 + s.rand.IntN(8) {
		which := []Refresh{RefreshAll, RefreshAll, RefreshNeeded, RefreshNone}[s.rand.IntN(4)]
		s.wait = time.Duration(s.rand.IntN(3)) * time.Hour
		switch n := s.rand.IntN(24); {
		case step == leakAt:
			return
		case n < 11:
			_, _ = s.rotate([]issuer.Stage{issuer.Trust, issuer.Switch, issuer.Drop, issuer.Drop, issuer.Drop}[s.rand.IntN(5)], which)
		case n < 16:
			_, _ = s.rollback([]issuer.Stage{"", "", issuer.Initial, issuer.Trust, issuer.Switch}[s.rand.IntN(5)], which)
		case n < 17:
			_, _ = s.command("refresh", func(ctx context.Context, e *Engine) (Report, error) {
				return e.Refresh(ctx, false, RefreshAll, refresh.Options{})
			})
		case n < 19:
			for range s.rand.IntN(30) {
				s.pass(5 * time.Minute)
			}
		case n < 23 && !s.outsider:
			s.byHand()
		case !s.outsider && s.stageOf(s.keys.next()) == 1 && s.stageOf(s.keys.applied) == 1 && !s.recordLost && len(s.keys.keyset) == 3:
			s.record, s.recordLost = nil, true
		}
	}
}

// play wanders, then finishes the rotation or its rollback in peace, or learns that the keys have leaked.
func (s *rotator) play() {
	s.wander()
	s.faults, s.kills, s.replacements, s.lockLosses, s.wait = 0, 0, 0, 0, 3*time.Hour
	s.pass(5 * time.Minute)
	if !strings.Contains(string(s.record), "bootDigest") {
		s.waivers = []issuer.Waiver{{ID: "kops.unrolled"}}
	}
	if s.handDropped {
		s.waivers = append(s.waivers, issuer.Waiver{ID: "keys.restore"})
	}
	switch n := s.rand.IntN(10); {
	case n < 3 && strings.Contains(string(s.record), `"rotation"`):
		report, err := s.rollback(issuer.Initial, RefreshAll)
		s.expect(report, err, 0)
		return
	case n < 4:
		s.leak()
		return
	}
	if s.outsider {
		report, _ := s.rotate(issuer.Drop, RefreshAll)
		if lost := s.those(func(i *instance) bool { return s.up(i) && !i.issuers.Accepts(firstKID) }); len(lost) > 0 || !report.Checks.Blocked() {
			s.fail("a client outside is being rejected, and the old key was not restored")
		}
		s.outsider = false
	}
	s.waivers = append(s.waivers, issuer.Waiver{ID: "drop.retry"})
	report, err := s.rotate(issuer.Drop, RefreshAll)
	s.expect(report, err, 3)
	s.expectNothingMore()
}

func (s *rotator) leak() {
	for _, key := range s.keys.keyset {
		s.keys.leaked = append(s.keys.leaked, key.KID)
	}
	s.wait, s.kills = 0, 0.01
	for range 3 {
		_, _ = s.rotate(issuer.Drop, RefreshNeeded)
		if s.keys.made > 0 && s.stageOf(s.keys.next()) > 0 {
			_, _ = s.rollback(issuer.Switch, RefreshAll)
		}
		if s.stageOf(s.keys.applied) == 3 {
			break
		}
	}
	s.kills = 0
	s.pass(5 * time.Minute) // a single control plane may be booting
	report, err := s.rotate(issuer.Drop, RefreshNeeded)
	s.expect(report, err, 3)
}

func (s *rotator) expect(report Report, err error, stage int) {
	if err != nil || report.Outcome != Done {
		s.fail("could not finish: %v %v", err, obstacles(report))
	}
	s.judgeDone(report, err, func(at int) bool { return at == stage })
	if s.spec.Audit && s.owner == OwnerKops && !s.handDropped && !s.recordLost {
		s.fail("the temporary audit log was left in the spec")
	}
}

func (s *rotator) expectNothingMore() {
	before := s.terminations
	if report, err := s.rotate(issuer.Drop, RefreshAll); err != nil || len(report.Changes) > 0 || s.terminations != before {
		s.fail("a second run did something: %v %v", report.Changes, err)
	}
}

func TestNoTokenIsRejectedAndEveryRotationCanFinish(t *testing.T) {
	playSeeds(t, *modelRuns/4, func(seed uint64, log func(string)) string {
		s := newRotator(seed)
		s.log = log
		s.play()
		return s.failure
	})
}

func TestModelCatchesARotationWithoutLeadTimeOrGate(t *testing.T) {
	for name, blind := range map[string]func(*rotator){
		"without the lead time": func(s *rotator) { s.lead = time.Minute },
		"without the gate":      func(s *rotator) { s.hideHolders = true },
	} {
		t.Run(name, func(t *testing.T) {
			rejections := 0
			for seed := range uint64(50) {
				s := newRotator(seed)
				blind(s)
				if s.play(); strings.Contains(s.failure, " rejects ") {
					rejections++
				}
			}
			if t.Logf("tokens were rejected in %d of 50 runs", rejections); rejections == 0 {
				t.Error("the model noticed nothing")
			}
		})
	}
}
