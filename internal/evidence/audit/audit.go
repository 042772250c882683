// Package audit reads API server audit logs for the service-account tokens that
// were in use. No event names an issuer, so it works out who issued each token, and when.
//
// Logs are streamed, and a Reader remembers how far it got. Memory grows with
// the number of distinct tokens, up to a fixed limit, and not with the number of events.
package audit

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"
)

// StaleAfter is the age from which API servers count and annotate the use of a
// default pod token, which asks for this long a life and gets a year.
const StaleAfter = 3607 * time.Second

// Use sums up the requests made with one token. A pod's token has one for each user agent.
type Use struct {
	// Account is the NAMESPACE/NAME of the ServiceAccount.
	Account string
	// PodUID is set for the token of a pod.
	PodUID string
	// ID is the token's jti. Servers log it from Kubernetes 1.30.
	ID string
	// Address and Agent are those of the last request.
	Address, Agent string
	// Issuer is the signer of the server that logged the token's issue, if one did.
	Issuer string
	// Issued is zero if the logs don't tell.
	Issued      time.Time
	First, Last time.Time
	// WatchEnds is when the last of its watches that are still open must end. It is zero if there is none.
	WatchEnds time.Time
	Requests  int
	// Legacy is true for a token from a legacy Secret.
	Legacy bool
	// Stale is true once it was used at an age over StaleAfter.
	Stale bool
}

// Log is what the audit logs have shown so far.
type Log struct {
	// Uses is sorted by account, then by time of last use.
	Uses []Use
	// End is the time of the last request by any service account.
	End time.Time
	// Servers says what the log of each server covers.
	Servers []Coverage
	// Discovery has the callers of the discovery paths, sorted by user, agent and address.
	Discovery []Visitor
}

// Visitor is a client that has fetched the API servers' discovery document or keys.
type Visitor struct {
	User, Agent, Address string
	Last                 time.Time
}

// Coverage is what the log of one running API server covers.
type Coverage struct {
	// Server is its ID.
	Server, Node string
	// Err says why the log could not be read to its end.
	Err error
	// Started is when the process started. The log has no gap from Since to Until.
	Started, Since, Until time.Time
	// Policy is nil if it is not known what the server leaves out.
	Policy *Policy
	// Counted has, for each second of Unix time, how much the logged requests added to the stale-token counter.
	Counted map[int64]int
}

// Reader reads logs, each byte once. Its zero value is ready, and it is safe for concurrent use.
type Reader struct {
	mu      sync.Mutex
	tally   *tally
	servers map[string]*serverLog
	shipped map[string]*shippedFile
}

// Read takes in what is new in the servers' logs and in the shipped ones at paths.
// The error is about the latter. What was read before an error is true, but not complete.
func (r *Reader) Read(ctx context.Context, servers []Server, paths []string) (Log, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.tally == nil {
		r.tally, r.servers, r.shipped = newTally(), map[string]*serverLog{}, map[string]*shippedFile{}
	}
	running := make([]*serverLog, len(servers))
	coverage := make([]Coverage, len(servers))
	var group sync.WaitGroup
	for i, server := range servers {
		if r.servers[server.ID] == nil {
			r.servers[server.ID] = newServerLog(r.tally)
		}
		running[i] = r.servers[server.ID]
		group.Go(func() { coverage[i] = running[i].update(ctx, server) })
	}
	var errs []error
	for _, path := range paths {
		if err := r.readPath(ctx, path); err != nil {
			errs = append(errs, fmt.Errorf("audit log %s: %w", path, err))
		}
	}
	group.Wait()
	log := r.tally.log(running)
	log.Servers = coverage
	return log, errors.Join(errs...)
}
