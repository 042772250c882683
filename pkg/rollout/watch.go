package rollout

import (
	"context"
	"fmt"
	"slices"

	"issuer-migrate/internal/check"
	"issuer-migrate/internal/state"
	"issuer-migrate/pkg/issuer"
	"issuer-migrate/pkg/oidc"
)

// maxEvents is how many findings of one run get an Event.
const maxEvents = 10

// Watch is one run of the CronJob in deploy/: the checks of Verify, the published documents, and the
// signing key's age. It needs neither kops nor AWS, and is never waiting. It leaves Events, and dates the keys.
func (e *Engine) Watch(ctx context.Context) (Report, error) {
	return e.run(ctx, func(s *session) error {
		s.config.ClusterOnly, s.config.Yes, s.config.Search.Probes.Namespace = true, false, state.WatchNamespace
		ctx, err := open(ctx, s, opening{kops: kopsUnused, noWait: true})
		if err != nil {
			return err
		}
		// The watch has no target, so it doesn't matter that none can be worked out.
		s.opening = slices.DeleteFunc(s.opening, func(c issuer.Check) bool { return c.ID != check.RecordReadable })

		servers, documents := watchDocuments(ctx, s.observer)
		if documents.Blocked() {
			// A rotation may have saved its record and published its key since the record was read.
			if _, err := resolve(ctx, s); err != nil {
				return err
			}
			servers, documents = watchDocuments(ctx, s.observer)
		}
		ages, overdue := dateKeys(ctx, s, servers)
		stage := s.snapshot().current()
		others, err := watchCluster(ctx, s, stage)
		if err != nil {
			return err
		}
		halt := s.require(stage, slices.Concat(documents, ages, others)...)
		announceWatch(ctx, s, overdue)
		return halt
	})
}

// watchCluster is verifyCluster for a run that nobody has timed. What clears by itself only warns.
// While servers are being replaced, so does what is merely unready or can't be asked.
func watchCluster(ctx context.Context, s *session, stage issuer.Stage) (issuer.Checks, error) {
	rolling := isRolling(ctx, s)
	checks, err := verifyCluster(ctx, s, stage)
	if err != nil {
		return nil, err
	}
	if !rolling && checks.Blocked() {
		_ = s.lookAtServers(ctx) // if it fails, the findings stand
		booting := slices.ContainsFunc(checks, func(c issuer.Check) bool { return c.ID == check.ClusterHealth && c.Result == issuer.Waiting })
		rolling = booting || isRolling(ctx, s)
	}
	for i, c := range checks {
		unready := c.Result == issuer.Unknown || slices.Contains([]string{check.ClusterHealth, check.SystemReady, check.SystemRestarts}, c.ID)
		// The record's usual rate of errors outlives the removal that it was measured for.
		outdated := c.ID == check.DropCanary && s.record.Attempt == nil && s.snapshot().idle()
		if c.Result == issuer.Waiting || c.Blocks() && (rolling && unready || outdated) {
			checks[i].Result = issuer.Warn
		}
	}
	// The first takes AWS, and the documents are judged on their own.
	return except(checks, check.STSAssumeRole, check.KeysGone), nil
}

// isRolling reports whether we, a pipeline or plain kops are replacing API servers.
func isRolling(ctx context.Context, s *session) bool {
	low, high := s.snapshot().serverSpan()
	held, _ := s.write.Lock.Held(ctx) // if that can't be told, nothing is excused
	return held || low != high || slices.ContainsFunc(s.servers, func(server issuer.Server) bool { return server.Cordoned || server.Leaving })
}

// watchDocuments judges what is published for each issuer that a server accepts. It also returns the servers that have told their keys.
func watchDocuments(ctx context.Context, o *observer) ([]issuer.Server, issuer.Checks) {
	const what = "judge the published documents"
	servers, err := fetch(ctx, o, "find the API servers", o.API.Servers)
	if err != nil {
		return nil, unknown(check.DiscoveryServed, what, err)
	}
	servers = slices.DeleteFunc(o.API.ServerKeys(ctx, servers), func(server issuer.Server) bool { return len(server.Keys) == 0 })
	if len(servers) == 0 {
		return nil, noKeys(check.DiscoveryServed, what)
	}
	var checks issuer.Checks
	for _, name := range (Snapshot{Servers: servers}).accepted() {
		if issuer.IsPrivate(name) {
			continue
		}
		expected, err := expectedOf(ctx, o, name, servers)
		if err != nil {
			checks = append(checks, unknown(check.DiscoveryServed, "tell whether pods rely on the documents of "+name, err)...)
		}
		o.say("fetching the documents of %s without credentials", name)
		checks = append(checks, o.Documents.Compare(ctx, expected)...)
	}
	return servers, checks
}

// expectedOf says what an issuer must and may serve. One that doesn't sign may be yet to be
// published, or long retired, unless the record says that AWS still gets its tokens.
func expectedOf(ctx context.Context, o *observer, name string, servers []issuer.Server) (oidc.Expected, error) {
	r := o.record
	e := oidc.Expected{Issuer: name}
	outgoing := r.Rotation == nil && name == r.From && r.From != r.To && r.To != ""
	for _, server := range servers {
		e.Known = append(e.Known, server.Keys...)
		if signs := server.Issuers.Signer() == name || outgoing && r.ServesOld(); signs && !slices.Contains(e.Signing, server.Keys[0]) {
			e.Signing = append(e.Signing, server.Keys[0])
		}
	}
	e.Known = append(e.Known, Snapshot{Record: *r}.keysOnTheirWay(e.Known)...)
	switch {
	case len(e.Signing) == 0:
		e.Optional = true
	case issuer.IsStoreURL(name), name == r.To && r.Store != nil, (outgoing || name == r.To) && r.ServesOld():
	case outgoing:
		e.Optional = true
	default:
		uses, err := o.Objects.RoleUses(ctx)
		e.Optional = len(uses) == 0
		return e, err
	}
	return e, nil
}

// keysOnTheirWay returns the kids that a rotation may have published although no server knows them: `kops update` comes
// before the roll. The record outlives the rotation, and must not excuse a key that has been retired, or has leaked.
func (s Snapshot) keysOnTheirWay(known []string) []string {
	r := s.Record.Rotation
	if r == nil || r.Incoming == nil {
		return nil
	}
	isKnown := func(kid string) bool { return slices.Contains(known, kid) }
	var kids []string
	givenUp := r.Incoming.Distrusted || slices.Contains(r.Distrusted, r.Incoming.ID) && s.headedBackTo() == ""
	if !givenUp && slices.ContainsFunc(r.KIDs(issuer.OldKey), isKnown) {
		kids = r.KIDs(issuer.NewKey)
	}
	// A rollback brings them back, and until the drop is confirmed a cache may still have them.
	if !r.Compromised && isKnown(r.Incoming.KID) && (s.unconfirmed(issuer.Drop) || s.unconfirmed(issuer.Switch) || s.headedBackTo() != "") {
		kids = append(kids, r.KIDs(issuer.OldKey)...)
	}
	return kids
}

// announceWatch leaves a Warning for each finding that blocks and each key that is overdue, or else says that the run passed.
func announceWatch(ctx context.Context, s *session, overdue issuer.Checks) {
	event := func(warning bool, reason, message string) {
		if err := s.write.Watch.Event(ctx, warning, reason, message); err != nil {
			s.say("could not leave the Event %s: %v", reason, err)
		}
	}
	failed := unmet(s.report.Checks)
	for _, c := range failed[:min(len(failed), maxEvents)] {
		event(true, "CheckFailed", fmt.Sprintf("%s: %s. %s", c.ID, c.Message, c.Remedy))
	}
	for _, c := range overdue {
		event(true, "SigningKeyOld", fmt.Sprintf("%s: %s. %s", c.ID, c.Message, c.Remedy))
	}
	if len(failed) == 0 {
		event(false, "ChecksPassed", "No check has failed.")
	}
}
