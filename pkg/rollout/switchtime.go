package rollout

import (
	"context"
	"slices"
	"sync"
	"time"

	"issuer-migrate/internal/check"
	"issuer-migrate/pkg/issuer"
)

// trackSwitchTime brings the switch time up to date with what was just seen: it
// forgets one that is void and, under the lock, records one that can be recorded.
func trackSwitchTime(ctx context.Context, s *session) error {
	version := sync.OnceValue(func() string { return stateVersion(ctx, s.observer) })
	if st, now := s.record.SwitchTime, s.snapshot(); st != nil && (now.signs(st.Issuer) || st.Void(now.Servers, version)) {
		s.journal().voidSwitchTime()
	}
	now := s.snapshot()
	outgoing := now.outgoing()
	if !s.locked || outgoing == "" || now.unsettled() != "" {
		return s.save(ctx)
	}
	st := now.switchTime(outgoing)
	if st == nil {
		st = &issuer.SwitchTime{Issuer: outgoing, GateOpened: new(false)}
		// Before any server accepts NEW, no token of it can be in use.
		if outgoing == s.record.From || now.accepted().Accepts(outgoing) {
			at, err := fetch(ctx, s.observer, "read the cluster's clock", s.API.Now)
			if err != nil {
				return err
			}
			st.At = at.Add(s.config.Settle)
			s.say("the switch time is %s", st.At.UTC().Format(time.RFC3339))
		}
	}
	for _, server := range now.Servers {
		if !slices.Contains(st.Servers, server.ID) {
			st.Servers = append(st.Servers, server.ID)
		}
	}
	if st.Stamp != version() {
		// The version vouches that no instance can boot as a signer, which takes a finished update.
		if st.Stamp = ""; version() != "" && s.driver.fullyApplied(ctx) {
			st.Stamp = version()
		}
	}
	s.record.SwitchTime = st
	return s.save(ctx)
}

// stateVersion returns a value that changes whenever kOps' state is written, or "" if it can't be had.
func stateVersion(ctx context.Context, o *observer) string {
	if o.config.ClusterOnly || o.config.Kops.Name == "" {
		return ""
	}
	specs := o.snapshot().Specs
	if !specs.Stored {
		read, _ := o.Kops.Spec(ctx) // a spec that can't be read names no store
		specs.Spec = read.Cluster
	}
	if len(specs.Spec.StateStores) == 0 {
		return ""
	}
	configBase, err := issuer.ParseStore(specs.Spec.StateStores[0])
	if err != nil {
		return ""
	}
	// Retried, so that a passing error doesn't void the switch time.
	version, err := fetch(ctx, o, "look at kOps' state store", func(ctx context.Context) (string, error) {
		return o.move().stateVersion(ctx, o, configBase, specs.Spec.Groups)
	})
	if err != nil {
		return ""
	}
	return version
}

// checkSwitchTime is open once the switch time is recorded and has come.
func checkSwitchTime(ctx context.Context, o *observer, outgoing string) issuer.Check {
	id := check.SwitchTime
	s := o.snapshot()
	if s.signs(outgoing) {
		return issuer.Found(id, issuer.Fail, "a server still signs with %s, or could boot to do so", outgoing).
			WithRemedy("Finish the stage first: `issuer-migrate status` says how.")
	}
	now, err := fetch(ctx, o, "read the cluster's clock", o.API.Now)
	if err != nil {
		return unknown(id, "tell the time", err)[0]
	}
	var waiting issuer.Check
	switch st := s.switchTime(outgoing); {
	case st == nil:
		waiting = issuer.Found(id, issuer.Waiting, "no valid record says since when no server signs with %s", outgoing).
			WithRemedy("Record it with `issuer-migrate verify --yes`, which changes nothing else. Only pods that start after it count as new.").
			WithFix(issuer.RunWithYes)
		waiting.Until = now.Add(o.config.Settle)
	case st.At.IsZero():
		return issuer.Found(id, issuer.Pass, "no server has signed with %s", outgoing)
	case now.Before(st.At.Add(clockMargin)):
		waiting = issuer.Found(id, issuer.Waiting, "a terminated instance may sign with %s until %s", outgoing, st.At.UTC().Format(time.RFC3339)).
			WithRemedy("Come back then.")
		waiting.Until = st.At.Add(clockMargin)
	default:
		return issuer.Found(id, issuer.Pass, "no server has signed with %s since %s", outgoing, st.At.UTC().Format(time.RFC3339))
	}
	return waiting
}

// clockMargin allows for a clock that is read rounded up, and for pods' times being whole seconds.
const clockMargin = 2 * time.Second

// awaitSwitchTime waits for a recorded switch time to come. If it can't, checkSwitchTime says so.
func awaitSwitchTime(ctx context.Context, o *observer, outgoing string) {
	st := o.snapshot().switchTime(outgoing)
	for st != nil {
		now, err := fetch(ctx, o, "read the cluster's clock", o.API.Now)
		left := st.At.Add(clockMargin).Sub(now)
		if err != nil || left <= 0 {
			return
		}
		o.say("waiting %s for terminated instances to stop signing", left.Round(time.Second))
		if o.Clock.Sleep(ctx, left) != nil {
			return
		}
	}
}
