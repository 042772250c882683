package issuer

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"issuer-migrate/internal/check"
)

// Waiver lifts a check, or one finding of it, for one attempt at one stage.
type Waiver struct {
	ID string `json:"id"`
	// Subject narrows it to the findings with this Subject or Owner.
	Subject string `json:"subject,omitempty"`
	// Stage is the stage that it was used for.
	Stage Stage `json:"stage,omitempty"`
	// Spent is true once that attempt has ended. It then lifts nothing more.
	Spent bool `json:"spent,omitempty"`
}

var checkID = regexp.MustCompile(`^[a-z][a-z-]*\.[a-z][a-z-]*$`)

// ParseWaiver reads ID or ID=NAMESPACE/NAME. It refuses checks that can't be waived.
func ParseWaiver(text string) (Waiver, error) {
	id, subject, narrowed := strings.Cut(text, "=")
	if !checkID.MatchString(id) || narrowed && subject == "" {
		return Waiver{}, fmt.Errorf("%q is not a waiver: write the id of a check, as in cluster.health or system.ready=kube-system/coredns", text)
	}
	if check.Is(id, check.Unwaivable) {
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
	if w.Spent || w.ID != c.ID || check.Is(c.ID, check.Unwaivable) || !c.Blocks() && c.Result != Waiting {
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
