package rollout

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"issuer-migrate/internal/state"
	"issuer-migrate/pkg/issuer"
)

// observer looks at the cluster for one call, and remembers what it last saw. It can't change anything.
type observer struct {
	Readers
	config   Config
	progress *Progress
	waivers  *waivers
	tables   map[move][]row
	// forecast collects what a dry run, or a look ahead, finds.
	forecast *Forecast

	// driver is stored once kOps' state has been read.
	driver driver
	stored *kopsDriver
	// file is the manifest that a GitOps command was given.
	file    *issuer.Cluster
	servers []issuer.Server
	// record is never nil. It reaches the cluster only under the lock.
	record *state.Record
	locked bool

	// suspects are the holders that the last search let pass without proof.
	suspects []string

	// leakProof is a token of a compromised key that STS once took. It is never written anywhere.
	leakProof *roleToken

	regions map[string]string
	// settleDeadline is when the pods that this run has disturbed should have settled.
	settleDeadline time.Time
}

func (o *observer) snapshot() Snapshot {
	s := Snapshot{Live: o.servers, Specs: o.driver.specs(o.servers), Record: *o.record}
	o.move().name(&s)
	if s.Manifest = s.Specs.Spec; o.file != nil {
		s.Manifest = *o.file
	}
	return s
}

func (o *observer) table() []row { return o.tables[o.move()] }

// describe writes a list of the move's names for a sentence.
func (o *observer) describe(names issuer.Issuers) string {
	if o.record.Rotation != nil {
		return names.String()
	}
	return "the issuers " + names.String()
}

func (o *observer) say(format string, args ...any) {
	if o.progress.Out != nil {
		o.progress.Say(fmt.Sprintf(format, args...))
	}
}

// sayEach says a line for each finding, and one for all that a check has about one owner.
func (o *observer) sayEach(lead string, checks issuer.Checks) {
	counts := map[[2]string]int{}
	for _, c := range checks {
		counts[[2]string{c.ID, c.Owner}]++
	}
	for _, c := range checks {
		switch group := [2]string{c.ID, c.Owner}; {
		case c.Owner == "" || counts[group] == 1:
			o.say("%s, %s: %s", lead, c.ID, c.Message)
		case counts[group] > 1:
			o.say("%s, %s: %s (and %d more like it)", lead, c.ID, c.Message, counts[group]-1)
			counts[group] = 0
		}
	}
}

// applyWaivers marks the findings that are waived for a stage.
func (o *observer) applyWaivers(stage issuer.Stage, checks issuer.Checks) issuer.Checks {
	return o.waivers.apply(o.record.Waivers, stage, false, checks)
}

func (o *observer) lookAtServers(ctx context.Context) error {
	servers, err := o.move().servers(ctx, o)
	if err == nil {
		o.driver.assignGroups(ctx, servers)
		o.servers = servers
	}
	return err
}

// findServers is lookAtServers with retries.
func (o *observer) findServers(ctx context.Context) error {
	return retry(ctx, o, "find the API servers", o.lookAtServers)
}

// waitForTerminated gives what is left of a server that was just terminated the time to lapse.
func (o *observer) waitForTerminated(ctx context.Context) {
	for end, said := o.Clock.Now().Add(time.Minute), false; slices.ContainsFunc(o.servers, isStaleLease) && o.Clock.Now().Before(end); said = true {
		if !said {
			o.say("waiting: %s", o.snapshot().unsettled())
		}
		// If the look fails the trace stays, and servers.known reports it.
		if o.Clock.Sleep(ctx, poll) != nil || o.lookAtServers(ctx) != nil {
			return
		}
	}
}

// locate finds the region of the store that a manifest's issuer is derived from.
func (o *observer) locate(ctx context.Context, c *issuer.Cluster) {
	if c.Fields.Issuer != "" || c.Fields.Discovery == nil {
		return
	}
	if store, err := issuer.ParseStore(c.Fields.Discovery.Store); err == nil {
		// Without the region the issuer may come out wrong, and then fits no stage.
		c.StoreRegion, _ = o.bucketRegion(ctx, store.Bucket)
	}
}

var errClusterOnly = errors.New("--cluster-only is set")

func (o *observer) bucketRegion(ctx context.Context, bucket string) (string, error) {
	if region, ok := o.regions[bucket]; ok {
		return region, nil
	}
	if o.config.ClusterOnly {
		return "", errClusterOnly
	}
	region, err := o.Store.BucketRegion(ctx, bucket)
	if err == nil {
		o.regions[bucket] = region
	}
	return region, err
}

const (
	// settleAfterMove is how long pods get to settle after a replacement. After a
	// repair they get the five minutes of a crash loop's back-off on top.
	settleAfterMove   = time.Minute
	settleAfterRepair = 6 * time.Minute
)

// allowToSettle says that pods have just been moved, and may need this long.
func (o *observer) allowToSettle(d time.Duration) {
	if at := o.Clock.Now().Add(d); at.After(o.settleDeadline) {
		o.settleDeadline = at
	}
}

// pollUntilStable evaluates checks, and again while pods are settling: from what
// this run did, or by the checks' own word that they are only starting.
func (o *observer) pollUntilStable(ctx context.Context, waive func(issuer.Checks) issuer.Checks, evaluate func() issuer.Checks) issuer.Checks {
	startedBy := o.Clock.Now().Add(settleAfterMove)
	if o.locked {
		startedBy = o.Clock.Now().Add(settleAfterRepair)
	}
	for said := false; ; said = true {
		checks := evaluate()
		left, end := waive(checks), o.settleDeadline
		if !left.Blocked() && startedBy.After(end) {
			end = startedBy
		}
		if left.Open() || !o.Clock.Now().Before(end) {
			return checks
		}
		if !said {
			i := slices.IndexFunc(left, func(c issuer.Check) bool { return !issuer.Checks{c}.Open() })
			o.say("giving the cluster up to %s to settle: %s", end.Sub(o.Clock.Now()).Round(time.Second), checks[i].Message)
		}
		if o.Clock.Sleep(ctx, 2*poll) != nil {
			return checks
		}
		// A failed look leaves the last one standing, and the checks fail on their own.
		_ = o.lookAtServers(ctx)
	}
}
