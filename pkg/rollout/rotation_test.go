package rollout

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"issuer-migrate/pkg/issuer"
)

func (c *cloud) keysAre(t *testing.T, want ...string) {
	t.Helper()
	for _, i := range c.those(c.up) {
		if !slices.Equal(i.issuers, want) {
			t.Fatalf("%s has the keys %s, want %s", i.id, i.issuers, want)
		}
	}
	if !slices.Equal(c.keys.next(), want) || c.keys.pending() || c.spec.Audit {
		t.Fatalf("the keyset has %s, the template %s, and the audit log is %t; want %s", c.keys.next(), c.keys.applied, c.spec.Audit, want)
	}
}

// killedAtEveryWrite runs a call once for each of its writes, which is then its last, and runs it again.
func killedAtEveryWrite(t *testing.T, from issuer.Stage, run call, end issuer.Stage, keys []string, edits ...func(*Config)) {
	t.Helper()
	edits = append([]func(*Config){rotating, auditing}, edits...)
	for n := 1; ; n++ {
		c := newCloud("web")
		c.withKeys(true, true)
		if c.with(edits...).Config.Compromised {
			c.keys.leaked = c.keys.next()
		}
		if from != issuer.Initial {
			c.expecter(t)(from)(c.with(edits...).RotateKey(t.Context(), from, RefreshAll))
		}
		ctx, kill := context.WithCancelCause(t.Context())
		c.kill, c.killAfter = kill, len(c.writes)+n
		_, _ = run(ctx, c.with(edits...))
		if ctx.Err() == nil {
			if t.Logf("killed after each of %d writes", n-1); n < 10 {
				t.Fatal("too few writes")
			}
			kill(nil)
			return
		}
		c.pass(5 * time.Minute)
		c.expecter(t)(end)(run(t.Context(), c.with(edits...)))
		if c.keysAre(t, keys...); c.keys.made != 1 {
			t.Fatalf("killed after write %d, it made %d keys", n, c.keys.made)
		}
	}
}

func TestARotationIsKilledAtEveryWrite(t *testing.T) {
	t.Run("as usual", func(t *testing.T) {
		killedAtEveryWrite(t, issuer.Initial, rotatingTo(issuer.Drop), issuer.Drop, []string{"kid-3"})
	})
	t.Run("after a leak", func(t *testing.T) {
		killedAtEveryWrite(t, issuer.Initial, rotatingTo(issuer.Drop), issuer.Drop, []string{"kid-3"}, compromised)
	})
	for _, from := range stages[1:] {
		t.Run(fmt.Sprint("back from ", from), func(t *testing.T) {
			killedAtEveryWrite(t, from, rollingBack(issuer.Initial), issuer.Initial, []string{firstKID, "kid-1"})
		})
	}
}

func TestADryRunOfARotationWritesNothingAndNamesTheWayThrough(t *testing.T) {
	c := newCloud("web")
	c.rotateTo(t, issuer.Initial)
	report, err := c.with(rotating, dry, waiting(0), ownedBy("")).RotateKey(t.Context(), issuer.Drop, RefreshNeeded)
	c.expecter(t)(issuer.Initial, "spec.owner")(report, err)
	want := "trust: create a key, and replace 3 API servers; switch: promote the new key, and replace 3 API servers; drop: distrust the key 2, and replace 3 API servers"
	if f := report.Forecast; strings.Join(report.Changes, "; ") != want || f.LeadTime != time.Hour || fmt.Sprint(f.Flags) != "[--owner kops --wait 3h]" || c.writes != nil {
		t.Errorf("it would %q with %v and %s, and wrote %v", report.Changes, f.Flags, f.LeadTime, c.writes)
	}
}

func TestTheCanaryRestoresAKeyUnlessItHasLeaked(t *testing.T) {
	c := newCloud("web")
	c.rotateTo(t, issuer.Switch)
	c.outsider = true
	c.expecter(t)(issuer.Switch, "drop.canary", "drop.retry")(c.with(rotating).RotateKey(t.Context(), issuer.Drop, RefreshAll))
	c.keysAre(t, "kid-3", firstKID)

	// The key that was made before the leak was known goes too.
	c.keys.leaked = c.keys.next()
	c.expecter(t)(issuer.Drop)(c.with(rotating, compromised).RotateKey(t.Context(), issuer.Drop, RefreshNeeded))
	c.expecter(t)(issuer.Drop, "keys.compromised")(c.with(rotating).Rollback(t.Context(), "", RefreshAll))
	c.keysAre(t, "kid-4")
}

func TestALeakSaysWhatBreaksAndWaitsForNothing(t *testing.T) {
	c := newCloud()
	c.withKeys(false, false).keys.leaked = []string{firstKID}
	report, err := c.with(rotating, compromised, dry).RotateKey(t.Context(), issuer.Drop, RefreshNone)
	if c.expecter(t)(issuer.Initial)(report, err); !slices.ContainsFunc(report.Checks, func(c issuer.Check) bool { return c.ID == "holders.pods" && c.Result == issuer.Warn }) {
		t.Errorf("the dry run doesn't say what breaks: %+v", report.Checks)
	}
	var said []string
	e, start := c.with(rotating, compromised), c.time
	e.Progress.Out = func(line string) { said = append(said, line) }
	c.expecter(t)(issuer.Drop)(e.RotateKey(t.Context(), issuer.Drop, RefreshNone))
	warned := slices.IndexFunc(said, func(line string) bool { return strings.Contains(line, "this will break") })
	wrote := slices.IndexFunc(said, func(line string) bool { return strings.Contains(line, "creating a signing key") })
	if took := c.time.Sub(start); warned < 0 || wrote < warned || took > 45*time.Minute || slices.Contains(c.writes, "pod") {
		t.Errorf("it took %s of the model's time, and said:\n%s", took, strings.Join(said, "\n"))
	}
}

func TestALeakThatWasCalledOffBeforeAnyWriteIsForgotten(t *testing.T) {
	c := newCloud()
	c.withKeys(false, false).failing = "cluster.health"
	c.expecter(t)(issuer.Initial, "cluster.health")(c.with(rotating, compromised).RotateKey(t.Context(), issuer.Drop, RefreshNone))
	c.failing = ""
	c.expecter(t)(issuer.Trust, "keys.served")(c.with(rotating, waiting(0), func(c *Config) { c.Target.NoAudit = false }).RotateKey(t.Context(), issuer.Drop, RefreshNone))
	if !c.spec.Audit {
		t.Error("the rotation has no audit log")
	}
}

func TestTheTwoMovesExcludeEachOther(t *testing.T) {
	c, ctx := newCloud(), t.Context()
	c.withKeys(false, false)
	c.rotateTo(t, issuer.Trust)
	record := c.record
	for name, run := range map[string]call{
		"apply":    applying(issuer.Drop),
		"rollback": rollingBack(""),
		"publish":  func(ctx context.Context, e *Engine) (Report, error) { return e.Publish(ctx) },
	} {
		if report, err := run(ctx, c.with()); err != nil || !strings.HasPrefix(obstacles(report)[0], "record.target") || !bytes.Equal(c.record, record) {
			t.Errorf("%s during a rotation: %v %v", name, obstacles(report), err)
		}
	}
	if report, err := c.with(dry).Guard(ctx, c.describe(c.spec)); err != nil || report.Outcome != Done {
		t.Errorf("a manifest that leaves the issuers alone: %v %v", obstacles(report), err)
	}

	c = newCloud()
	c.reach(t, issuer.Trust)
	record = c.record
	c.expecter(t)(issuer.Trust, "record.target")(c.with(rotating).RotateKey(ctx, issuer.Drop, RefreshAll))
	if !bytes.Equal(c.record, record) {
		t.Error("the migration's record was changed")
	}
}

func TestAFinishedRotationIsNotTakenForANewOne(t *testing.T) {
	c, ctx := newCloud("web"), t.Context()
	c.rotateTo(t, issuer.Drop)
	expect := c.expecter(t)
	expect(issuer.Drop)(c.with(rotating).RotateKey(ctx, issuer.Drop, RefreshAll))
	c.pass(300 * 24 * time.Hour)
	expect(issuer.Drop, "record.target")(c.with(rotating).RotateKey(ctx, issuer.Drop, RefreshAll))
	c.keysAre(t, "kid-3")
	if report, err := c.with(rotating).Cleanup(ctx, nil); err != nil || report.Outcome != Done || c.record != nil || c.retired != nil {
		t.Fatalf("cleanup: %v %v, and it retired %v", obstacles(report), err, c.retired)
	}
	report, err := c.with(rotating, dry).RotateKey(ctx, issuer.Drop, RefreshAll)
	if expect(issuer.Initial)(report, err); report.Migration.Rotation.Outgoing[0].ID != "3" {
		t.Errorf("the next rotation is %+v", report.Migration.Rotation)
	}
}

func TestAKeyThatWasLeftTrustedLongAgoIsNoHalfDoneRotation(t *testing.T) {
	c, ctx := newCloud("web"), t.Context()
	c.withKeys(true, true)
	report, err := c.with(rotating).Verify(ctx, VerifyOptions{Gate: true})
	if c.expecter(t)(issuer.Switch, "switch.time")(report, err); report.Toward != issuer.Drop {
		t.Errorf("verify judged the gate before %s", report.Toward)
	}
	c.rotateTo(t, issuer.Drop)
	c.keysAre(t, "kid-3")
}

func TestAskingAboutALeftoverKeyStartsNothing(t *testing.T) {
	c, ctx := newCloud("web"), t.Context()
	c.withKeys(true, true)
	if _, err := c.with(rotating).Verify(ctx, VerifyOptions{Gate: true}); err != nil || !bytes.Contains(c.record, []byte(`"leftover"`)) {
		t.Fatalf("%v, and the record is %s", err, c.record)
	}
	for _, to := range []issuer.Stage{"", issuer.Trust, issuer.Initial} {
		c.expecter(t)(issuer.Switch, "record.target")(c.with(rotating).Rollback(ctx, to, RefreshAll))
		c.keysAre(t, firstKID, "kid-1")
	}
	moving := func(c *Config) { c.Target = issuer.Target{To: "https://elsewhere.example.com"} }
	report, err := c.with(moving, dry).Apply(ctx, issuer.Drop, RefreshAll)
	if err != nil || report.Migration.To != "https://elsewhere.example.com" {
		t.Errorf("the issuer can't be moved: %v %v", err, obstacles(report))
	}
}

func TestTheGateIsShutWhileAStepByHandIsNotRolled(t *testing.T) {
	for stage, step := range map[issuer.Stage]func(*cloud){
		issuer.Initial: func(c *cloud) { c.makeKey() },
		issuer.Trust:   func(c *cloud) { c.pass(time.Hour); c.promote("3") },
	} {
		c := newCloud("web")
		c.rotateTo(t, stage)
		step(c)
		c.expecter(t)(stage, "stage.rolled")(c.with(rotating).Verify(t.Context(), VerifyOptions{Gate: true}))
		c.expecter(t)(stage)(c.with(rotating).Verify(t.Context(), VerifyOptions{Stage: stage.Next()}))
	}
}

func TestStatusShowsTheKeys(t *testing.T) {
	c := newCloud("web")
	for i, want := range []string{"2 signs", "2 signs 3", "2 3 signs", "3 signs"} {
		c.rotateTo(t, stages[i])
		status, _, err := c.with(rotating, dry).Status(t.Context())
		var got []string
		for _, key := range status.Keys {
			if got = append(got, key.ID); key.Signs {
				got = append(got, "signs")
			}
		}
		if err != nil || strings.Join(got, " ") != want || !status.Safe || status.Servers[0].Issuers.Signer() != newIssuer {
			t.Errorf("at %s: %v %v, safe: %t", stages[i], got, err, status.Safe)
		}
	}
}
