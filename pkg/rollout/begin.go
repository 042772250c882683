package rollout

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"issuer-migrate/pkg/issuer"
)

// kopsUse says how much a command depends on kOps' state.
type kopsUse int

const (
	kopsRequired kopsUse = iota // it is an error to be without
	kopsChecked                 // being without is an unknown check
	kopsHelpful                 // being without is a warning
	kopsUnused
)

// begin takes the first look: at the API servers, kOps' state and the record.
// It returns the checks that say whether what was seen can be trusted.
func (r *run) begin(ctx context.Context, use kopsUse) (issuer.Checks, error) {
	if err := r.retry(ctx, "find the API servers", func() error { return r.lookAtServers(ctx) }); err != nil {
		return nil, fmt.Errorf("%w\nCheck --kubeconfig and --context; `kops export kubeconfig --admin` renews kOps' credentials", err)
	}
	checks, err := r.openKops(ctx, use)
	if err != nil {
		return nil, err
	}
	if !r.hurried {
		r.outwaitTraces(ctx)
	}
	found, err := r.resolve(ctx)
	return append(checks, found...), err
}

func (r *run) openKops(ctx context.Context, use kopsUse) (issuer.Checks, error) {
	const id = "kops.state"
	var err error
	switch {
	case use == kopsUnused:
		return nil, nil
	case r.config.ClusterOnly && use != kopsRequired:
		return issuer.Checks{issuer.Found(id, issuer.Warn, "with --cluster-only, kOps' state and AWS were not looked at").
			WithRemedy("Run without it, where kops and AWS credentials are at hand, before you change the spec.")}, nil
	case r.config.ClusterOnly:
		err = errClusterOnly
	case r.config.Kops.Name == "":
		err = errors.New("no cluster name: give --name or set KOPS_CLUSTER_NAME")
	default:
		err = r.lookAtSpec(ctx)
	}
	if err != nil && use == kopsRequired {
		return nil, err
	}
	if err != nil {
		result := map[kopsUse]issuer.Result{kopsChecked: issuer.Unknown, kopsHelpful: issuer.Warn}[use]
		return issuer.Checks{issuer.Found(id, result, "what a new instance would boot with is not known: %v", err).
			WithRemedy("Give kops, --name and --state. With only a kubeconfig, use --cluster-only.")}, nil
	}
	var ca []byte
	if err := r.retry(ctx, "get the cluster's CA from kops", func() (err error) { ca, err = r.kops.CA(ctx); return err }); err != nil {
		return issuer.Checks{unknown("cluster.identity", "tell whether the kubeconfig and --name are the same cluster", err)}, nil
	}
	return r.inspect.Identify(ctx, ca), nil
}

// lockOut takes the lock, staying for it as long as Wait allows, and looks again:
// its last holder may have changed anything. The context ends if the lock is lost.
func (r *run) lockOut(ctx context.Context) (context.Context, issuer.Checks, error) {
	giveUp := r.clock.now().Add(r.config.Wait)
	for said := false; r.held == nil; said = true {
		held, release, refusal, err := r.lock(ctx)
		switch {
		case err != nil:
			return nil, nil, fmt.Errorf("could not take the lock: %w", err)
		case len(refusal) == 0:
			r.held, r.locked, r.cleanup = held, true, append(r.cleanup, release)
			continue
		case !r.clock.now().Before(giveUp):
			r.note("", refusal)
			return nil, nil, errHalt
		case !said:
			r.say("waiting for the lock: %s", refusal[0].Message)
		}
		if err := r.clock.sleep(ctx, 5*time.Second); err != nil {
			return nil, nil, err
		}
	}
	ctx = r.held
	if err := r.retry(ctx, "find the API servers", func() error { return r.lookAtServers(ctx) }); err != nil {
		return nil, nil, err
	}
	if r.spec != nil {
		if err := r.lookAtSpec(ctx); err != nil {
			return nil, nil, err
		}
	}
	checks, err := r.resolve(ctx)
	if err != nil {
		return nil, nil, err
	}
	if checks.Blocked() {
		r.locked = false // what is in hand must not replace the record
		r.note("", checks)
		return nil, nil, errHalt
	}
	return ctx, checks, nil
}

// beginWriting is the start of the commands that only keep the record up to
// date: with Yes, they take the lock and record the switch time if they see it.
func (r *run) beginWriting(ctx context.Context, use kopsUse) (context.Context, issuer.Checks, error) {
	checks, err := r.begin(ctx, use)
	if err != nil {
		return nil, nil, err
	}
	if r.config.Yes && r.record.To != "" && r.record.From != "" && !r.lift(r.upcoming(), checks).Blocked() {
		if ctx, _, err = r.lockOut(ctx); err != nil {
			return nil, nil, err
		}
		r.asked = slices.Clone(r.config.Waivers) // the record was read anew
	}
	return ctx, checks, r.track(ctx)
}
