package rollout

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"issuer-migrate/internal/check"
	"issuer-migrate/internal/evidence/rejection"
	"issuer-migrate/internal/text/history"
	"issuer-migrate/pkg/issuer"
)

// canary watches the removal of an issuer for rejected tokens: of OLD in the drop, of NEW on the way back to initial.
type canary struct {
	o     *observer
	stage issuer.Stage
}

// window is how long the usual rate is measured, and each server is watched.
func (c canary) window() time.Duration { return min(c.o.config.Soak, time.Minute) }

// servers lists the IDs of the servers that no longer accept the issuer.
func (c canary) servers() (ids []string) {
	now := c.o.snapshot()
	for _, s := range now.known() {
		if !s.Issuers.Accepts(now.removedBy(c.stage)) {
			ids = append(ids, s.ID)
		}
	}
	return ids
}

func (c canary) counters(ctx context.Context) ([]issuer.Counters, error) {
	again := false
	return fetch(ctx, c.o, "read the API servers' metrics", func(ctx context.Context) ([]issuer.Counters, error) {
		if again {
			// A server may have been replaced since.
			if err := c.o.lookAtServers(ctx); err != nil {
				return nil, err
			}
		}
		again = true
		return c.o.API.Counters(ctx, c.o.servers)
	})
}

// logs leaves refusals of a key aside, unless a key is what goes.
func (c canary) logs(ctx context.Context, reading []issuer.Counters) rejection.ServerLogs {
	logs := c.o.ServerLogs.Read(ctx, reading)
	if c.o.record.Rotation == nil {
		return logs.IgnoringKeys()
	}
	return logs
}

// usualRate measures the authentication errors before the removal. meanwhile runs while it waits.
func (c canary) usualRate(ctx context.Context, meanwhile func()) (rate float64, noise rejection.Noise, err error) {
	c.o.say("measuring the rate of authentication errors for %s", c.window())
	first, err := c.counters(ctx)
	if err != nil {
		return rate, noise, err
	}
	end := c.o.Clock.Now().Add(c.window())
	meanwhile()
	if err := c.o.Clock.Sleep(ctx, max(0, end.Sub(c.o.Clock.Now()))); err != nil {
		return rate, noise, err
	}
	second, err := c.counters(ctx)
	if err != nil {
		return rate, noise, err
	}
	// A server that has lost the issuer already may be rejecting the very client that the canary is to find.
	all, lost := len(second), c.servers()
	tainted := func(r issuer.Counters) bool { return slices.Contains(lost, r.Server) }
	first, second = slices.DeleteFunc(first, tainted), slices.DeleteFunc(second, tainted)
	if len(second) == 0 {
		return 0, noise, nil
	}
	rate, noise = rejection.Measure(first, second, c.logs(ctx, second))
	return rate * float64(all) / float64(len(second)), noise, nil
}

// watch holds the rate of authentication errors against the usual one, and ends early if it has risen.
func (c canary) watch(ctx context.Context, span time.Duration) (issuer.Checks, error) {
	reading, err := c.counters(ctx)
	if err != nil {
		return nil, err
	}
	c.o.say("watching for rejected tokens for %s", span)
	from := c.startingPoint(reading)
	var checks issuer.Checks
	for end, ended := c.o.Clock.Now().Add(span), false; !ended && tripReason(checks) == ""; {
		if err := c.o.Clock.Sleep(ctx, min(15*time.Second, end.Sub(c.o.Clock.Now()))); err != nil {
			return nil, err
		}
		ended = !c.o.Clock.Now().Before(end)
		if reading, err = c.counters(ctx); err != nil {
			return nil, err
		}
		checks = c.o.applyWaivers(c.stage, issuer.Checks{c.judge(ctx, from, reading)})
	}
	return checks, nil
}

// startingPoint leaves out of a reading the servers that count from their own
// start: those that nobody has watched yet. The others count from now, since the
// tokens of the pods that a drain evicts die with them. A run that can't note
// which were watched takes the youngest server for the one that wasn't.
func (c canary) startingPoint(reading []issuer.Counters) []issuer.Counters {
	now, canaries := c.o.snapshot(), c.servers()
	unwatched := slices.DeleteFunc(slices.Clone(reading), func(r issuer.Counters) bool {
		return !slices.Contains(canaries, r.Server) || now.watched(r.Server)
	})
	if len(unwatched) > 1 && (!now.armed() || !c.o.locked) {
		unwatched = []issuer.Counters{slices.MaxFunc(unwatched, func(a, b issuer.Counters) int { return a.Started.Compare(b.Started) })}
	}
	return slices.DeleteFunc(reading, func(r issuer.Counters) bool { return slices.Contains(unwatched, r) })
}

// judge goes by the rate on record, else by that of the servers that still accept the issuer.
func (c canary) judge(ctx context.Context, from, to []issuer.Counters) issuer.Check {
	w := rejection.Watch{From: from, To: to, Logs: c.logs(ctx, to), Dropped: c.servers(), Key: c.o.record.Rotation != nil}
	if rate := c.o.record.DropRate; rate != nil {
		w.Rate, w.Noise = *rate, c.o.record.DropNoise
	} else {
		others := slices.DeleteFunc(slices.Clone(to), func(r issuer.Counters) bool { return slices.Contains(w.Dropped, r.Server) })
		w.Rate = rejection.Rate(from, others, w.Logs) * float64(len(to)) / float64(max(1, len(others)))
	}
	found := w.Judge()
	if suspects := c.suspects(); found.Result == issuer.Fail && suspects != "" {
		found.Message += ". Suspects: " + suspects
	}
	return found
}

// suspects names the holders that were waived, and then those that passed without proof.
func (c canary) suspects() string {
	const shown = 8
	var names []string
	for _, w := range c.o.record.Waivers {
		if name := w.String() + " (waived)"; !w.Spent && w.Stage == c.stage && (strings.HasPrefix(w.ID, "holders.") || w.ID == check.KeysLegacy) && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	if names = append(names, c.o.suspects...); len(names) > shown {
		names = append(names[:shown], fmt.Sprintf("and %d more", len(names)-shown))
	}
	return strings.Join(names, ", ")
}

// watchOnce watches a removal that someone else rolls, for one window. watched is false if there is none to watch.
func (c canary) watchOnce(ctx context.Context) (checks issuer.Checks, watched bool) {
	now := c.o.snapshot()
	name, canaries := now.removedBy(c.stage), c.servers()
	st := now.switchTime(name)
	// A server without NEW says nothing unless NEW has signed, and one without OLD is what a revert is about to replace.
	unused := c.stage == issuer.Initial && (st == nil || st.At.IsZero())
	reverting := now.Specs.Stored && now.Specs.Written.Accepts(name)
	if len(canaries) == 0 || now.Record.To == "" || now.signs(name) || unused || reverting || now.Record.Leaked() {
		return nil, false
	}
	if len(canaries) == len(now.known()) {
		// Long after the last server, errors say nothing about the removal.
		reading, err := c.counters(ctx)
		recent := slices.ContainsFunc(reading, func(r issuer.Counters) bool { return r.At.Sub(r.Started) < time.Hour })
		if err == nil && (now.Record.DropRate == nil || !recent && now.Phase() != Removing) {
			return nil, false
		}
	}
	checks, err := c.watch(ctx, c.window())
	if err != nil {
		return unknown(check.DropCanary, "watch for rejected tokens", err), false
	}
	return checks, true
}

// tripReason returns why the canary's checks call for the issuer to be restored, or "".
func tripReason(checks issuer.Checks) string {
	if i := slices.IndexFunc(checks, func(c issuer.Check) bool { return c.Result == issuer.Fail }); i >= 0 {
		return checks[i].Message
	}
	return ""
}

// recordWatch keeps what the canary saw, under the lock. With restore, a trip makes apply and rollback undo the stage.
func recordWatch(ctx context.Context, s *session, c canary, checks issuer.Checks, restore bool) error {
	if err := s.save(ctx); err != nil || !s.locked {
		return err
	}
	if why := tripReason(checks); why != "" {
		s.journal().trip(c.stage, why, restore)
		s.waivers.expire()
		s.log(history.Entry{Kind: history.Tripped, Stage: c.stage, Text: why})
		s.write.Records.Event(ctx, true, "CanaryTripped", fmt.Sprintf("%s must be restored: %s", s.snapshot().removedBy(c.stage), why))
	} else if checks.Open() {
		s.journal().passCanary(c.servers())
	}
	return s.save(ctx)
}
