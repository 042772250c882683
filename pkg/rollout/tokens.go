package rollout

import (
	"context"
	"slices"
	"strings"

	"issuer-migrate/internal/evidence/holders"
	"issuer-migrate/internal/kube/refresh"
	"issuer-migrate/pkg/issuer"
)

// HolderOptions are the options of Tokens and Refresh.
type HolderOptions struct {
	// Back makes NEW the outgoing issuer, as it is on the way back from Trust to
	// Initial. That is the default while such a rollback is unfinished.
	Back bool
	// Namespace and Selector narrow what Refresh replaces. Namespace may name
	// several, with commas between them.
	Namespace, Selector string
}

func (r *run) outgoing(back bool) (string, issuer.Stage) {
	if back || r.record.RollbackTo == issuer.Initial && r.signs(r.record.From) {
		return r.record.To, issuer.Initial
	}
	return r.record.From, issuer.Drop
}

// Tokens finds who holds a token of the outgoing issuer. While that issuer
// still signs the result is a forecast, in which holders only warn.
func (m *Migrator) Tokens(ctx context.Context, o HolderOptions) (Report, error) {
	return m.do(ctx, func(r *run) error {
		r.hurried = true
		checks, err := r.begin(ctx, kopsUnused)
		if err != nil {
			return err
		}
		if o.Back {
			if err := r.requireTarget(checks); err != nil {
				return err
			}
		}
		// The bucket's region is beside the point here.
		checks = slices.DeleteFunc(checks, func(c issuer.Check) bool { return c.ID == "discovery.region" })
		if err := r.track(ctx); err != nil {
			return err
		}
		outgoing, stage := r.outgoing(o.Back)
		evidence, err := r.search(ctx, outgoing, true)
		if err != nil {
			return err
		}
		r.report.Holders = evidence.Holders
		if r.record.To == "" || r.signs(outgoing) {
			for i, c := range evidence.Checks {
				if c.Result == issuer.Fail || c.Result == issuer.Waiting {
					evidence.Checks[i].Result = issuer.Warn
				}
			}
		} else if r.accepted().Accepts(outgoing) {
			checks = append(checks, r.checkKnown(), r.checkSwitchTime(ctx, outgoing, false))
		}
		return r.require(stage, append(checks, evidence.Checks...)...)
	})
}

// Refresh replaces, by eviction, the pods that hold a token of the outgoing issuer.
// Without Yes it lists them, going by their age, and starts no pod.
func (m *Migrator) Refresh(ctx context.Context, o HolderOptions) (Report, error) {
	return m.do(ctx, func(r *run) error {
		ctx, checks, err := r.beginWriting(ctx, kopsHelpful)
		if err != nil {
			return err
		}
		if err := r.requireTarget(checks); err != nil {
			return err
		}
		outgoing, stage := r.outgoing(o.Back)
		if outgoing == r.record.To && r.record.From == r.record.To {
			return r.require(stage, checks...)
		}
		// A pod that starts before the switch time might get a token of the outgoing issuer again.
		since := r.checkSwitchTime(ctx, outgoing, r.locked)
		if since.Result == issuer.Waiting && !r.config.Yes {
			since.Result, since.Remedy = issuer.Warn, "With --yes it is recorded and waited for."
		}
		if err := r.require(stage, append(checks, r.checkKnown(), since)...); err != nil || r.neverSigned(outgoing) {
			return err
		}
		evidence, err := r.search(ctx, outgoing, r.locked)
		if err != nil {
			return err
		}
		scope := refresh.Options{Namespaces: strings.FieldsFunc(o.Namespace, func(c rune) bool { return c == ',' }), Selector: o.Selector}
		found, err := r.replace(ctx, stage, r.replaceable(stage, evidence, RefreshAll), scope)
		if err != nil {
			return err
		}
		if r.locked {
			r.restartWindow(ctx, outgoing)
		}
		return r.require(stage, found...)
	})
}

// restartWindow starts the stale-token window again if a counter rose while pods were
// being replaced. Else their last calls would be held against the pods that are left.
func (r *run) restartWindow(ctx context.Context, outgoing string) {
	st := r.switchTime(outgoing)
	if st == nil || len(st.Stale) == 0 {
		return
	}
	// Without a new reading the old one stands, and the next search reports the rise.
	now, err := r.api.Counters(ctx, r.servers)
	if err != nil {
		return
	}
	if rise, _ := holders.StaleRise(st.Stale, now); rise > 0 {
		st.Stale = now
		r.say("stale tokens were in use until now, so their window starts again")
	}
}
