package rollout

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/aws/smithy-go"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"issuer-migrate/internal/kops"
	"issuer-migrate/pkg/issuer"
)

// run is the state of one call of a Migrator.
type run struct {
	*Migrator
	view
	report Report

	// record is never nil once the run has begun. It reaches the cluster only
	// under the lock; saved is what the cluster has.
	record *issuer.Record
	saved  []byte
	locked bool
	// held ends when the lock is lost. It is nil without the lock.
	held context.Context
	// proven is the switch time on which this run found no holder left.
	proven proof
	// asked are the waivers of this call that have lifted nothing yet.
	asked []issuer.Waiver
	// file is the manifest that a GitOps command was given.
	file *issuer.Cluster

	// hurried commands report a server that is on its way out, and don't wait for it to go.
	hurried bool
	// calmAt is when the pods that this run disturbed should have settled.
	calmAt time.Time
	// longestRoll is the longest that a replacement has taken in this run.
	longestRoll time.Duration
	// strays counts the successors that came up with other issuers than the spec's.
	strays  int
	cleanup []func()
}

// errHalt ends a run whose checks are not open. The report says why.
var errHalt = errors.New("a check holds things up")

// do runs the body of a command, and turns its end into a report.
func (m *Migrator) do(ctx context.Context, body func(*run) error) (Report, error) {
	r := &run{Migrator: m, asked: slices.Clone(m.config.Waivers), record: &issuer.Record{}}
	defer func() {
		m.progress.stage.Store(nil)
		for _, undo := range slices.Backward(r.cleanup) {
			undo()
		}
	}()
	err := body(r)
	if ctx.Err() != nil {
		// The checks of an interrupted run only say that it was interrupted.
		return Report{}, context.Cause(ctx)
	}
	if r.held != nil && r.held.Err() != nil {
		return Report{}, context.Cause(r.held)
	}
	if errors.Is(err, errHalt) || err == nil {
		err = r.save(ctx)
		for _, w := range r.asked {
			r.report.Checks = append(r.report.Checks, issuer.Found("waiver.unused", issuer.Warn, "--waive %s lifted nothing, and was not recorded", w).
				WithRemedy("Compare it with the id and the subject of the check that you meant."))
		}
	}
	r.report.Migration, r.report.Stage = r.record.Migration, r.stage()
	return r.report, err
}

func (r *run) changed(format string, args ...any) {
	r.report.Changes = append(r.report.Changes, fmt.Sprintf(format, args...))
}

// note puts checks into the report, with the waivers of the stage applied, in
// place of earlier results of the same checks. It returns them as noted.
func (r *run) note(stage issuer.Stage, checks issuer.Checks) issuer.Checks {
	checks = r.lift(stage, checks)
	r.report.Checks = slices.DeleteFunc(r.report.Checks, func(old issuer.Check) bool {
		return slices.ContainsFunc(checks, func(c issuer.Check) bool { return c.ID == old.ID })
	})
	r.report.Checks = append(r.report.Checks, checks...)
	return checks
}

// require notes the checks, and halts the run unless they are open.
func (r *run) require(stage issuer.Stage, checks ...issuer.Check) error {
	if !r.note(stage, checks).Open() {
		return errHalt
	}
	return nil
}

// lift applies the waivers of a stage. One that was asked for in this call
// belongs to the first stage in which it lifts something.
func (r *run) lift(stage issuer.Stage, checks issuer.Checks) issuer.Checks {
	r.asked = slices.DeleteFunc(r.asked, func(w issuer.Waiver) bool {
		if !slices.ContainsFunc(checks, w.Lifts) {
			return false
		}
		if w.Stage = stage; !slices.Contains(r.record.Waivers, w) {
			r.record.Waivers = append(r.record.Waivers, w)
		}
		return true
	})
	return checks.Waive(slices.DeleteFunc(slices.Clone(r.record.Waivers), func(w issuer.Waiver) bool { return w.Stage != stage }))
}

// unknown is the check for something that could not be looked at.
func unknown(id, what string, err error) issuer.Check {
	return issuer.Found(id, issuer.Unknown, "could not %s: %v", what, err).
		WithRemedy("Check the credentials and the connection, then run the same command again.")
}

const (
	// poll is the pause between two looks at something that is changing.
	poll = time.Second
	// retryFor is how long a run that holds the lock bears with failing calls.
	retryFor = 3 * time.Minute
	// calmAfter is how long pods get to settle after a replacement; after a
	// repair they get the five minutes of a crash loop's back-off on top.
	calmAfter       = time.Minute
	calmAfterRepair = 6 * time.Minute
)

// retry repeats a call that is safe to repeat. A run that is under way bears
// with minutes of errors; any other tries twice, so that a mistake shows at once.
func (r *run) retry(ctx context.Context, what string, call func() error) error {
	start := r.clock.now()
	for pause := poll / 2; ; pause = min(2*pause, 15*time.Second) {
		err := call()
		switch {
		case err == nil:
			return nil
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case permanent(err), !r.locked && pause >= poll:
			return fmt.Errorf("could not %s: %w", what, err)
		case r.clock.now().Sub(start) > retryFor:
			return fmt.Errorf("could not %s in %s of trying; run the same command again to carry on: %w", what, retryFor, err)
		}
		if r.locked {
			r.say("could not %s; trying again", what)
		}
		if err := r.clock.sleep(ctx, pause); err != nil {
			return err
		}
	}
}

func permanent(err error) bool {
	var refusal smithy.APIError
	if errors.As(err, &refusal) && refusal.ErrorCode() == "AccessDenied" {
		return true
	}
	return errors.Is(err, kops.ErrChanged) || errors.Is(err, kops.ErrNotInstalled) || errors.Is(err, errRecordChanged) || apierrors.IsInvalid(err)
}

// onceCalm evaluates checks, and again while pods are settling: from what this
// run did, or by the checks' own word that they are only starting.
func (r *run) onceCalm(ctx context.Context, stage issuer.Stage, evaluate func() issuer.Checks) issuer.Checks {
	startedBy := r.clock.now().Add(calmAfter)
	if r.locked {
		startedBy = r.clock.now().Add(calmAfterRepair)
	}
	for said := false; ; said = true {
		checks := evaluate()
		lifted, end := r.lift(stage, checks), r.calmAt
		if !lifted.Blocked() && startedBy.After(end) {
			end = startedBy
		}
		if lifted.Open() || !r.clock.now().Before(end) {
			return checks
		}
		if !said {
			i := slices.IndexFunc(lifted, func(c issuer.Check) bool { return !issuer.Checks{c}.Open() })
			r.say("giving the cluster up to %s to settle: %s", end.Sub(r.clock.now()).Round(time.Second), checks[i].Message)
		}
		if r.clock.sleep(ctx, 2*poll) != nil {
			return checks
		}
		// A failed look leaves the last one standing, and the checks fail on their own.
		_ = r.lookAtServers(ctx)
	}
}

// disturbed says that pods have just been moved.
func (r *run) disturbed() {
	calm := calmAfter
	if r.record.Repair {
		calm = calmAfterRepair
	}
	if at := r.clock.now().Add(calm); at.After(r.calmAt) {
		r.calmAt = at
	}
}
