package rollout

import (
	"context"
	"slices"
	"sync"
	"time"

	"issuer-migrate/pkg/issuer"
)

// track brings the switch time up to date with what was just seen: it forgets
// one that is void and, under the lock, records one that can be recorded.
func (r *run) track(ctx context.Context) error {
	stamp := sync.OnceValue(func() string { return r.stampNow(ctx) })
	if st := r.record.SwitchTime; st != nil && (r.signs(st.Issuer) || st.Void(r.servers, stamp)) {
		// A drop that was under way has lost its proof with it.
		r.record.SwitchTime, r.record.Canary = nil, nil
	}
	outgoing := r.notSigning()
	if !r.locked || outgoing == "" || r.unsettled() != "" {
		return r.save(ctx)
	}
	st := r.record.SwitchTime
	if st == nil || st.Issuer != outgoing {
		st = &issuer.SwitchTime{Issuer: outgoing}
		// Before any server accepts NEW, no token of it can be in use.
		if outgoing == r.record.From || r.accepted().Accepts(outgoing) {
			now, err := r.clusterTime(ctx)
			if err != nil {
				return err
			}
			st.At = now.Add(r.config.Settle)
			r.say("the switch time is %s", st.At.UTC().Format(time.RFC3339))
		}
	}
	for _, s := range r.servers {
		if !slices.Contains(st.Servers, s.ID) {
			st.Servers = append(st.Servers, s.ID)
		}
	}
	if st.Stamp != stamp() {
		// The stamp vouches that no instance can boot as a signer, which takes a finished update.
		if st.Stamp = ""; stamp() != "" && r.finishedUpdate(ctx) {
			st.Stamp = stamp()
		}
	}
	r.record.SwitchTime = st
	return r.save(ctx)
}

// finishedUpdate reports whether the spec in hand still is the cluster's, and is applied in full.
func (r *run) finishedUpdate(ctx context.Context) bool {
	if r.spec == nil {
		return false
	}
	if now, err := r.kops.Spec(ctx); err != nil || now.Revision != r.spec.Revision {
		return false
	}
	pending, err := r.preview(ctx)
	return err == nil && len(pending.Issuer) == 0
}

// signs reports whether a server that runs, or could boot, signs with the issuer.
func (r *run) signs(name string) bool {
	state := r.state()
	return slices.ContainsFunc(slices.Concat(state.Running, state.Bootable), func(a issuer.Acceptor) bool { return a.Issuers.Signer() == name })
}

// notSigning returns OLD or NEW, if only the other signs.
func (r *run) notSigning() string {
	switch from, to := r.signs(r.record.From), r.signs(r.record.To); {
	case from && !to:
		return r.record.To
	case to && !from:
		return r.record.From
	}
	return ""
}

// stampNow returns the stamp of kOps' state, or "" if it can't be had.
func (r *run) stampNow(ctx context.Context) string {
	if r.config.ClusterOnly || r.config.Kops.Name == "" {
		return ""
	}
	spec := r.spec
	if spec == nil {
		read, err := r.kops.Spec(ctx)
		if err != nil {
			return ""
		}
		spec = &read
	}
	if len(spec.Cluster.StateStores) == 0 {
		return ""
	}
	configBase, err := issuer.ParseStore(spec.Cluster.StateStores[0])
	if err != nil {
		return ""
	}
	var stamp string
	// Retried, so that a passing error doesn't void the switch time.
	_ = r.retry(ctx, "look at kOps' state store", func() (err error) {
		stamp, err = r.stamp(ctx, configBase)
		return err
	})
	return stamp
}

func (r *run) clusterTime(ctx context.Context) (now time.Time, err error) {
	err = r.retry(ctx, "read the cluster's clock", func() (err error) {
		now, err = r.api.Now(ctx)
		return err
	})
	return now, err
}

// switchTime returns the valid switch time of an issuer, or nil.
func (r *run) switchTime(outgoing string) *issuer.SwitchTime {
	if st := r.record.SwitchTime; st != nil && st.Issuer == outgoing {
		return st
	}
	return nil
}

// proof identifies a switch time. Evidence that was gathered on one is worthless on another.
type proof struct {
	issuer string
	at     int64
}

func (r *run) proofOf(outgoing string) proof {
	if st := r.switchTime(outgoing); st != nil {
		return proof{outgoing, st.At.Unix()}
	}
	return proof{}
}

// checkSwitchTime is open once the switch time is recorded and has come. With stay, it waits for it to come.
func (r *run) checkSwitchTime(ctx context.Context, outgoing string, stay bool) issuer.Check {
	const id = "switch.time"
	if r.signs(outgoing) {
		return issuer.Found(id, issuer.Fail, "a server still signs with %s, or could boot to do so", outgoing).
			WithRemedy("Finish the stage first: `issuer-migrate status` says how.")
	}
	now, err := r.clusterTime(ctx)
	if err != nil {
		return unknown(id, "tell the time", err)
	}
	st := r.switchTime(outgoing)
	if st == nil {
		check := issuer.Found(id, issuer.Waiting, "no valid record says since when no server signs with %s", outgoing).
			WithRemedy("Record it with `issuer-migrate verify --yes`, which changes nothing else. Only pods that start after it count as new.")
		check.Until = now.Add(r.config.Settle)
		return check
	}
	if st.At.IsZero() {
		return issuer.Found(id, issuer.Pass, "no server has signed with %s", outgoing)
	}
	// The clock is read rounded up, and pods' times are whole seconds.
	if left := st.At.Add(2 * time.Second).Sub(now); left > 0 {
		if stay {
			r.say("waiting %s for terminated instances to stop signing", left.Round(time.Second))
		}
		if !stay || r.clock.sleep(ctx, left) != nil {
			check := issuer.Found(id, issuer.Waiting, "a terminated instance may sign with %s until %s", outgoing, st.At.UTC().Format(time.RFC3339)).
				WithRemedy("Come back then.")
			check.Until = now.Add(left)
			return check
		}
	}
	return issuer.Found(id, issuer.Pass, "no server has signed with %s since %s", outgoing, st.At.UTC().Format(time.RFC3339))
}
