package rollout

import (
	"context"
	"errors"
	"fmt"
	"time"

	"issuer-migrate/internal/check"
	"issuer-migrate/internal/kube"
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

// kind says which kind of move a command works on.
type kind int

const (
	recordedMove kind = iota // whichever is on record
	observedMove             // the same or, if none is under way, a rotation that was begun by hand
	issuersOnly
	keysOnly
)

// opening says how a command starts.
type opening struct {
	kind kind
	kops kopsUse
	// file is the manifest that a GitOps command was given.
	file *issuer.Cluster
	// noWait commands report a server that is on its way out, and don't wait for it to go.
	noWait bool
	// writes says whether the command has something to write. With Yes it then takes the lock.
	writes func(Snapshot) bool
}

func anyState(Snapshot) bool { return true }

// open takes the first look: at the API servers, kOps' state and the record.
// The context that it returns ends if the lock is lost.
func open(ctx context.Context, s *session, how opening) (context.Context, error) {
	if s.kind, s.file = how.kind, how.file; s.file != nil {
		s.kind = issuersOnly // a manifest has no keys
		s.locate(ctx, s.file)
	}
	if err := s.findServers(ctx); err != nil {
		return nil, fmt.Errorf("%w\n%s", err, kube.Remedy(err))
	}
	identity, err := openKops(ctx, s.observer, how.kops)
	if err != nil {
		return nil, err
	}
	found, err := resolve(ctx, s)
	if s.opening = append(identity, found...); err != nil {
		return nil, err
	}
	now := s.snapshot()
	targeted := s.record.To != "" && s.record.From != ""
	if s.config.Yes && targeted && how.writes != nil && how.writes(now) && !s.applyWaivers(now.current(), s.opening).Blocked() {
		if ctx, err = acquireLock(ctx, s); err != nil {
			return nil, err
		}
	}
	if !how.noWait {
		s.waitForTerminated(ctx)
	}
	return ctx, trackSwitchTime(ctx, s)
}

// openToDrive is the start of Apply, RotateKey and Rollback. It takes no lock if idle says
// that there is nothing to do, and lets a replacement finish that an earlier run began.
func openToDrive(ctx context.Context, s *session, of kind, idle func(Snapshot) bool) (context.Context, error) {
	ctx, err := open(ctx, s, opening{kind: of, kops: kopsRequired, noWait: true, writes: func(now Snapshot) bool {
		return !idle(now) && !checkOwner(s.observer).Blocked()
	}})
	if err != nil {
		return nil, err
	}
	if err := requireTarget(s); err != nil {
		return nil, err
	}
	if s.locked {
		// The probes of a run that was killed also end by themselves, so a failure here stops nothing.
		if err := s.write.Probes.RemoveProbes(ctx, s.config.Search.Probes); err != nil {
			s.say("could not remove the probes of earlier runs: %v", err)
		}
	}
	if now := s.snapshot(); s.locked && now.interrupted() {
		s.allowToSettle(settlingTime(now))
		if err := awaitServers(ctx, s, anyServer); err != nil {
			return nil, err
		}
	}
	s.waitForTerminated(ctx)
	return ctx, trackSwitchTime(ctx, s)
}

func openKops(ctx context.Context, o *observer, use kopsUse) (issuer.Checks, error) {
	stored := &kopsDriver{o: o}
	var err error
	switch {
	case use == kopsUnused:
		return nil, nil
	case o.config.ClusterOnly && use != kopsRequired:
		return issuer.Checks{issuer.Found(check.KopsState, issuer.Warn, "with --cluster-only, kOps' state and AWS were not looked at").
			WithRemedy("Run without it, where kops and AWS credentials are at hand, before you change the spec.")}, nil
	case o.config.ClusterOnly:
		err = errClusterOnly
	case o.config.Kops.Name == "":
		err = errors.New("no cluster name: give --name or set KOPS_CLUSTER_NAME")
	default:
		err = stored.look(ctx)
	}
	if err != nil && use == kopsRequired {
		return nil, err
	}
	if err != nil {
		result := map[kopsUse]issuer.Result{kopsChecked: issuer.Unknown, kopsHelpful: issuer.Warn}[use]
		return issuer.Checks{issuer.Found(check.KopsState, result, "what a new instance would boot with is not known: %v", err).
			WithRemedy("Give kops, --name and --state. With only a kubeconfig, status, verify and refresh take --cluster-only.")}, nil
	}
	o.driver, o.stored = stored, stored
	ca, err := fetch(ctx, o, "get the cluster's CA from kops", o.Kops.CA)
	if err != nil {
		return unknown(check.ClusterIdentity, "tell whether the kubeconfig and --name are the same cluster", err), nil
	}
	return o.Cluster.Identify(ctx, ca), nil
}

// acquireLock stays for the lock as long as Wait allows, and looks again: its last holder may have changed anything.
func acquireLock(ctx context.Context, s *session) (context.Context, error) {
	giveUp := s.Clock.Now().Add(s.config.Wait)
	for said := false; !s.locked; said = true {
		held, release, refusal, err := s.write.Lock.Acquire(ctx)
		switch {
		case err != nil:
			return nil, fmt.Errorf("could not take the lock: %w", err)
		case len(refusal) == 0:
			s.held, s.release, s.locked = held, release, true
			continue
		case !s.Clock.Now().Before(giveUp):
			return nil, stop(refusal...)
		case !said:
			s.say("waiting for the lock: %s", refusal[0].Message)
		}
		if err := s.Clock.Sleep(ctx, 5*time.Second); err != nil {
			return nil, err
		}
	}
	ctx = s.held
	if err := s.findServers(ctx); err != nil {
		return nil, err
	}
	if err := s.driver.look(ctx); err != nil {
		return nil, err
	}
	checks, err := resolve(ctx, s)
	if err == nil && checks.Blocked() {
		s.locked = false // what is in hand must not replace the record
		return nil, stop(checks...)
	}
	return ctx, err
}

// requireTarget fails where there is no migration to speak of.
func requireTarget(s *session) error {
	if s.record.To != "" && s.record.From != "" {
		return nil
	}
	if err := s.require("", s.opening...); err != nil {
		return err
	}
	return issuer.ErrNoTarget
}
