// Package audit reads API server audit logs for the service-account tokens that
// were in use. No event names an issuer or a key, so it works out who issued each token, and when.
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

// Use sums up the requests that one user agent made with one token.
type Use struct {
	// Account is the NAMESPACE/NAME of the ServiceAccount.
	Account string
	// PodUID is set for the token of a pod.
	PodUID string
	// ID is the token's jti, which servers log from Kubernetes 1.30. For a legacy token it is the name of its Secret, from 1.27.
	ID string
	// Address is that of the last request.
	Address, Agent string
	// Issuer and Key are what the server that logged the token's issue signed with, if one did.
	Issuer, Key string
	// Issued is zero if the logs don't tell.
	Issued      time.Time
	First, Last time.Time
	// WatchOpened is when the first of its watches that are still open began, and WatchEnds when the last must end.
	// They are zero if there is none.
	WatchOpened, WatchEnds time.Time
	Requests               int32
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
	// Reviewed is true if anything but this program has asked for a TokenReview. No event names the token of one.
	Reviewed bool
	// Servers says what the log of each server covers.
	Servers []Coverage
	// Discovery has the callers of the discovery paths, sorted by user and agent.
	Discovery []Visitor
}

// Visitor is a client that has fetched the API servers' discovery document or keys.
type Visitor struct {
	User, Agent, Address string
	Last                 time.Time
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
	for i := range coverage {
		if !coverage[i].Since.IsZero() {
			coverage[i].Since = Later(coverage[i].Since, r.tally.forgotten)
		}
	}
	log.Servers = coverage
	return log, errors.Join(errs...)
}
