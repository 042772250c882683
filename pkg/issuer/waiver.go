package issuer

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Waiver lifts a check, or one finding of it, for one stage.
type Waiver struct {
	ID string `json:"id"`
	// Subject narrows it to the findings with this Subject or Owner.
	Subject string `json:"subject,omitempty"`
	// Stage is the stage that it was used for.
	Stage Stage `json:"stage,omitempty"`
	// Spent is true once that stage is done. It then lifts nothing more.
	Spent bool `json:"spent,omitempty"`
}

// unwaivable are the checks whose failure is a certain outage, or leaves nothing to go by.
var unwaivable = []string{
	"kubernetes.version", "kops.version", "step.unsafe", "servers.known", "servers.quorum", "servers.replaced",
	"issuer.duplicate", "issuer.authenticator-clash", "issuer.url", "issuer.ambiguous", "issuer.from",
	"discovery.bucket-name", "discovery.region", "discovery.state-store", "discovery.unsupported",
	"cluster.identity", "lock.held", "spec.owner", "spec.changed", "spec.applied", "spec.issuers",
	"record.readable", "record.target", "switch.time",
}

var checkID = regexp.MustCompile(`^[a-z][a-z-]*\.[a-z][a-z-]*$`)

// ParseWaiver reads ID or ID=NAMESPACE/NAME. It refuses checks that can't be waived.
func ParseWaiver(text string) (Waiver, error) {
	id, subject, narrowed := strings.Cut(text, "=")
	if !checkID.MatchString(id) || narrowed && subject == "" {
		return Waiver{}, fmt.Errorf("%q is not a waiver: write the id of a check, as in cluster.health or system.ready=kube-system/coredns", text)
	}
	if slices.Contains(unwaivable, id) {
		return Waiver{}, fmt.Errorf("%s can't be waived: going on without it is a certain outage, or a guess. Follow the check's remedy", id)
	}
	return Waiver{ID: id, Subject: subject}, nil
}

// String returns the waiver as ParseWaiver reads it.
func (w Waiver) String() string {
	if w.Subject == "" {
		return w.ID
	}
	return w.ID + "=" + w.Subject
}

// Lifts reports whether the waiver applies to a finding that holds things up.
func (w Waiver) Lifts(c Check) bool {
	if w.Spent || w.ID != c.ID || slices.Contains(unwaivable, c.ID) || !c.Blocks() && c.Result != Waiting {
		return false
	}
	return w.Subject == "" || w.Subject == c.Subject || w.Subject == c.Owner
}

// Waive returns the checks with the findings that the waivers lift marked Waived.
func (cs Checks) Waive(waivers []Waiver) Checks {
	lifted := slices.Clone(cs)
	for i, c := range lifted {
		if slices.ContainsFunc(waivers, func(w Waiver) bool { return w.Lifts(c) }) {
			lifted[i].Result = Waived
		}
	}
	return lifted
}
