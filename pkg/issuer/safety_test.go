package issuer

import (
	"slices"
	"testing"
)

const (
	oldURL   = "https://api.internal.prod.example.com"
	newURL   = "https://example-oidc.s3.eu-central-1.amazonaws.com/prod"
	newStore = "s3://example-oidc/prod"
)

var lists = map[Stage]Issuers{Initial: {oldURL}, Trust: {oldURL, newURL}, Switch: {newURL, oldURL}, Drop: {newURL}}

func at(stages ...Stage) []Acceptor {
	var all []Acceptor
	for _, s := range stages {
		all = append(all, Acceptor{Name: string(s), Issuers: lists[s]})
	}
	return all
}

func TestOnlyNeighbouringStagesAreSafeSteps(t *testing.T) {
	for i, from := range order {
		for j, to := range order {
			added, retired := State{Running: at(from)}.Step(lists[to])
			if safe := i-j >= -1 && i-j <= 1; safe != (len(added) == 0) {
				t.Errorf("%s to %s adds %v", from, to, added)
			}
			want := map[[2]Stage]Issuers{{Switch, Drop}: {oldURL}, {Trust, Initial}: {newURL}}[[2]Stage{from, to}]
			if len(added) == 0 && !slices.Equal(retired, want) {
				t.Errorf("%s to %s retires %v, want %v", from, to, retired, want)
			}
		}
	}
}

func TestSteps(t *testing.T) {
	for _, tc := range []struct {
		name  string
		state State
		next  Stage
		safe  bool
	}{
		{"switch, with one server yet to trust", State{Running: at(Trust, Trust, Initial)}, Switch, false},
		{"switch, while an instance could boot without trust", State{Running: at(Trust), Bootable: at(Initial)}, Switch, false},
		{"drop, with one signer left", State{Running: at(Switch, Trust)}, Drop, false},
		{"drop, while an instance could boot as a signer", State{Running: at(Switch), Bootable: at(Trust)}, Drop, false},
		{"drop, with a known token", State{Running: at(Switch), Tokens: Issuers{oldURL}}, Drop, false},
		{"out of the outage, by trust", State{Running: at(Drop, Initial), Bootable: at(Drop)}, Trust, true},
		{"out of the outage, by pressing on", State{Running: at(Drop, Initial), Bootable: at(Drop)}, Drop, false},
		{"out of the outage, by a plain revert", State{Running: at(Drop, Initial), Bootable: at(Drop)}, Initial, false},
		{"a revert before any server has booted it", State{Running: at(Initial), Bootable: at(Drop)}, Initial, true},
		{"switch before any server has booted the mistake", State{Running: at(Initial), Bootable: at(Drop)}, Switch, false},
	} {
		if added, _ := tc.state.Step(lists[tc.next]); (len(added) == 0) != tc.safe {
			t.Errorf("%s: adds %v", tc.name, added)
		}
	}
}

func TestIssuersAreComparedByteForByte(t *testing.T) {
	state := State{Running: []Acceptor{{"a", Issuers{oldURL}}, {"b", Issuers{oldURL + "/"}}}}
	if got := state.Violations(); len(got) != 2 {
		t.Errorf("got %v, want each to reject the other", got)
	}
}
