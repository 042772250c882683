// Package state keeps in the cluster what a migration can't observe: the
// record, the lock, and Events.
package state

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"issuer-migrate/internal/evidence/rejection"
	"issuer-migrate/internal/text/history"
	"issuer-migrate/pkg/issuer"
)

// The record is a ConfigMap, and the lock a Lease, of this name.
const (
	namespace = "kube-system"
	name      = "issuer-migrate"
	recordKey = "record.json"

	// Location names the record for the user.
	Location = "ConfigMap " + namespace + "/" + name
	// DeleteCommand removes the record.
	DeleteCommand = "kubectl -n " + namespace + " delete configmap " + name
)

// Record is issuer.Record with the optional fields that only the engine reads.
type Record struct {
	issuer.Record
	// History is only ever added to, and outlasts the migration that it began with.
	History history.History `json:"history,omitzero"`
	// Attempt is the transition that the unspent waivers and the canary belong to.
	Attempt *Attempt `json:"attempt,omitempty"`
	// TrippedStage is the stage that Tripped is about. Empty means the drop.
	TrippedStage issuer.Stage `json:"trippedStage,omitempty"`
	// DropNoise goes with DropRate.
	DropNoise rejection.Noise `json:"dropNoise,omitzero"`
	// BootDigest stands for all that API servers boot with, but for our fields, when the check kops.unrolled last passed.
	BootDigest string `json:"bootDigest,omitempty"`
	// TrustingRoles has the IAM roles that were seen to trust OLD, each with the subjects that it admitted.
	TrustingRoles map[string][]string `json:"trustingRoles,omitempty"`
	// DiscoveryCallers says who was seen to fetch the issuer's keys, by the subject of the finding.
	DiscoveryCallers map[string]string `json:"discoveryCallers,omitempty"`
	// Exclude names what is never evicted.
	Exclude []string `json:"exclude,omitempty"`
	// Seen has the callers that audit logs have shown, and that are not yet accounted for.
	Seen issuer.Seen `json:"seen,omitzero"`
	// Leftovers are the issuers of earlier migrations that have not been cleaned up.
	Leftovers []Leftover `json:"leftovers,omitempty"`
}

// Leftover is an issuer of which AWS may still have something.
type Leftover struct {
	Issuer string        `json:"issuer"`
	Store  *issuer.Store `json:"store,omitempty"`
	// Target is true if it was a migration's NEW.
	Target bool `json:"target,omitempty"`
}

// Attempt is one try at taking the cluster to a stage.
type Attempt struct {
	Stage issuer.Stage `json:"stage"`
	Since time.Time    `json:"since"`
	// Servers are the IDs of the servers that it set out from.
	Servers []string `json:"servers"`
	// Started is true once the spec is at the stage, or is about to be written.
	Started bool `json:"started,omitempty"`
}

// Parse reads a record in the format of this or any earlier release.
func Parse(data []byte) (*Record, error) {
	base, err := issuer.ParseRecord(data)
	if err != nil {
		return nil, err
	}
	var r Record
	if err := json.Unmarshal(data, &r); err != nil {
		return nil, fmt.Errorf("it has a wrong value: %w", err)
	}
	r.Record = *base
	return &r, nil
}

// GateOpened reports whether the gate for removing an issuer has opened on its present switch time.
// Releases that didn't note that left a trace: an entry in the history, or the usual rate of errors.
func (r Record) GateOpened(outgoing string) bool {
	st, stage := r.SwitchTime, issuer.Drop
	switch {
	case st == nil || st.Issuer != outgoing:
		return false
	case st.GateOpened != nil:
		return *st.GateOpened
	case outgoing == r.To:
		stage = issuer.Initial
	}
	return r.Tripped == "" && (r.DropRate != nil || slices.ContainsFunc(r.History.Entries, func(e history.Entry) bool {
		return e.Kind == history.Gate && e.Stage == stage && !e.At.Before(st.At)
	}))
}
