package audit

import (
	"errors"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// MaxQuiet is the longest that a running server's log may go without an event, and still count as being written.
const MaxQuiet = 5 * time.Minute

// rotationLag is how long after a rotation the next file's first event may be dated. It is the event that caused it.
const rotationLag = 2 * time.Second

type notServed struct{ error }

// NotServed marks the error of a log that another try would not get either. It returns nil for nil.
func NotServed(err error) error {
	if err == nil {
		return nil
	}
	return notServed{err}
}

// Coverage is what the log of one running API server covers.
type Coverage struct {
	// Server is its ID.
	Server, Node string
	// Err says why the log could not be read to its end, and Failures counts the looks in a row that ended so.
	Err      error
	Failures int
	// Started is when the process started. Since and Until bound the last interval in which the log lacks nothing.
	Started, Since, Until time.Time
	// Policy is nil if it is not known what the server leaves out.
	Policy *Policy
	// Counted has, for each second of Unix time, how much the logged requests added to the stale-token counter.
	Counted map[int64]int
}

// Failing reports whether a read has failed that may work the next time. It won't if the
// user lacks the right, or if kubelet answers 405 because its handler for logs is off.
func (c Coverage) Failing() bool {
	return c.Err != nil && !errors.As(c.Err, &notServed{}) && !apierrors.IsForbidden(c.Err) && !apierrors.IsMethodNotSupported(c.Err)
}

// interval is a stretch of one file with no damage and no long pause in it.
type interval struct {
	since, until time.Time
	// joins is the latest time at which the next interval can start and leave no hole.
	// It is zero unless this one is known to be the end of a rotated file.
	joins time.Time
	// cut is true if it starts after a hole in its file.
	cut bool
}

// lastUnbroken joins intervals, and returns the last stretch without a hole. A file that was emptied,
// deleted or skipped, a damaged line and a pause in the logging all leave one.
func lastUnbroken(all []interval) (last interval) {
	slices.SortFunc(all, func(a, b interval) int { return a.since.Compare(b.since) })
	for _, next := range all {
		if next.cut || next.since.After(last.joins) || next.since.Sub(last.until) > MaxQuiet {
			last.since = next.since
		}
		last.until, last.joins = Later(last.until, next.until), next.joins
	}
	return last
}

// ages has the last ages that a server logged for one stale token. It counts a token once,
// and then answers from its cache for 10 s, with the same age.
type ages struct {
	highest int64
	// seen has a bit for each of the 64 ages up to the highest.
	seen uint64
}

// add reports whether an age is new. One that is too far back to tell is not, so a log never explains too much.
func (a *ages) add(age int64) bool {
	if age > a.highest {
		a.highest, a.seen = age, a.seen<<(age-a.highest)
	}
	bit := uint64(1) << (a.highest - age)
	isNew := bit&^a.seen != 0
	a.seen |= bit
	return isNew
}
