package issuer

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"
)

// Every release opens the formats of all earlier ones. A rotation has a format of its own, so
// that a release which would take its keys for issuers leaves it alone.
const (
	migrationVersion = 1
	rotationVersion  = 2
	recordVersion    = rotationVersion
)

// Record is what a migration keeps in the cluster: only what can't be observed.
type Record struct {
	Version int    `json:"version"`
	Cluster string `json:"cluster"`
	Migration
	// Owner is "kops" once the user has said that nothing else rewrites the spec.
	Owner      string      `json:"owner,omitempty"`
	SwitchTime *SwitchTime `json:"switchTime,omitempty"`
	Baseline   *Baseline   `json:"baseline,omitempty"`
	Waivers    []Waiver    `json:"waivers,omitempty"`
	// DropRate is the cluster's authentication errors per second before the drop.
	DropRate *float64 `json:"dropRate,omitempty"`
	// Canary is set from the opening of the drop's gate to the end of its soak.
	Canary *Canary `json:"canary,omitempty"`
	// Tripped is what the canary said when it last stopped a drop.
	Tripped string `json:"tripped,omitempty"`
	// Repair is true while a stage restores an issuer that some server had lost.
	Repair bool `json:"repair,omitempty"`
	// Replacing is the ID of the server whose replacement has begun.
	Replacing string `json:"replacing,omitempty"`
	// RollbackTo is where an unfinished rollback is headed.
	RollbackTo Stage `json:"rollbackTo,omitempty"`
}

// SwitchTime is when the last signer of an outgoing issuer was known to be
// gone. It goes by the cluster's clock and is never earlier than the truth.
type SwitchTime struct {
	Issuer string `json:"issuer"`
	// At is zero if the issuer has never signed a token that is accepted.
	At time.Time `json:"at,omitzero"`
	// Servers are the IDs of the servers that were seen not to sign with it.
	Servers []string `json:"servers"`
	// Stamp changes whenever kOps' state is written. It is empty where that can't be told.
	Stamp string `json:"stamp,omitempty"`
	// Stale is the reading that opened the window over the stale-token counter.
	Stale []Counters `json:"stale,omitempty"`
	// GateOpened is true once the gate for removing the issuer has opened, until the canary trips.
	// It is nil if a release that didn't note this has recorded the switch time.
	GateOpened *bool `json:"gateOpened,omitempty"`
}

// Canary is the progress of a drop that is being watched.
type Canary struct {
	// Watched are the IDs of the servers without OLD that have been found in order.
	Watched []string `json:"watched,omitempty"`
}

// NewRecord starts the record of a migration.
func NewRecord(cluster string, m Migration) *Record {
	if m.Rotation != nil {
		return &Record{Version: rotationVersion, Cluster: cluster, Migration: m}
	}
	return &Record{Version: migrationVersion, Cluster: cluster, Migration: m}
}

// ErrNewerRecord is returned for a record that a later release wrote.
var ErrNewerRecord = errors.New("it was written by a newer release")

// ParseRecord reads a record in the format of this or any earlier release.
func ParseRecord(data []byte) (*Record, error) {
	var head struct {
		Version int `json:"version"`
	}
	if err := json.Unmarshal(data, &head); err != nil {
		return nil, fmt.Errorf("it is not valid JSON: %w", err)
	}
	if head.Version > recordVersion {
		return nil, fmt.Errorf("%w (format %d; this one reads up to %d)", ErrNewerRecord, head.Version, recordVersion)
	}
	var r Record
	if err := json.Unmarshal(data, &r); err != nil {
		return nil, fmt.Errorf("it has a wrong value: %w", err)
	}
	if _, err := ParseStage(string(r.RollbackTo)); err != nil && r.RollbackTo != "" {
		return nil, fmt.Errorf("it has a wrong value: %w", err)
	}
	if r.Version < 1 || r.From == "" || r.To == "" {
		return nil, errors.New("it lacks its version, from or to")
	}
	if (r.Version == rotationVersion) != (r.Rotation != nil && len(r.Rotation.Outgoing) > 0) {
		return nil, errors.New("its version doesn't go with its keys")
	}
	return &r, nil
}

// Void reports whether the issuer may have signed since: a server signs with
// it, or an unrecorded server accepts it and the spec may have changed. Such a
// server may have followed one that signed. stamp is kOps' state as it is now,
// and is asked for only when it decides.
func (s *SwitchTime) Void(servers []Server, stamp func() string) bool {
	unrecorded := false
	for _, server := range servers {
		if server.Issuers.Signer() == s.Issuer {
			return true
		}
		if server.Issuers.Accepts(s.Issuer) && !slices.Contains(s.Servers, server.ID) {
			unrecorded = true
		}
	}
	return unrecorded && (s.Stamp == "" || s.Stamp != stamp())
}
