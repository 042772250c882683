package issuer

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"issuer-migrate/internal/check"
)

// Waiver lifts a check, or one finding of it, for one attempt at one stage.
type Waiver struct {
	ID string `json:"id"`
	// Subject narrows it to the findings with this Subject or Owner. It is a pattern
	// as in path.Match: in shop/*, the star matches any name, and never a slash.
	Subject string `json:"subject,omitempty"`
	// Reason is why, in the user's words.
	Reason string `json:"reason,omitempty"`
	// Stage is the stage that it was used for. On a waiver that is given, it is the only stage that it may be used for.
	Stage Stage `json:"stage,omitempty"`
	// Spent is true once that attempt has ended. It then lifts nothing more.
	Spent bool `json:"spent,omitempty"`
}

var checkID = regexp.MustCompile(`^[a-z][a-z-]*\.[a-z][a-z-]*$`)

// ParseWaiver reads ID or ID=NAMESPACE/NAME. It refuses checks that can't be waived.
func ParseWaiver(text string) (Waiver, error) {
	id, subject, narrowed := strings.Cut(text, "=")
	if !checkID.MatchString(id) || narrowed && subject == "" || strings.ContainsFunc(subject, unicode.IsControl) {
		return Waiver{}, fmt.Errorf("%q is not a waiver: write the id of a check, as in cluster.health or system.ready=kube-system/coredns", text)
	}
	if check.Is(id, check.Unwaivable) {
		return Waiver{}, fmt.Errorf("%s can't be waived: going on without it is a certain outage, or a guess. Follow the check's remedy", id)
	}
	if _, err := path.Match(subject, ""); err != nil {
		return Waiver{}, fmt.Errorf("%q is not a pattern: write NAMESPACE/NAME, with * for any name, as in shop/*", subject)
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
	return w.Subject == "" && !check.Is(c.ID, check.WaivedByName) || w.names(c.Subject) || w.names(c.Owner)
}

func (w Waiver) names(subject string) bool {
	matches, _ := path.Match(w.Subject, subject) // a pattern that is wrong matches nothing
	return subject != "" && (matches || w.Subject == subject)
}

// Waive returns the checks with the findings that the waivers lift marked Waived.
func (cs Checks) Waive(waivers []Waiver) Checks {
	lifted := slices.Clone(cs)
	for i, c := range lifted {
		if j := slices.IndexFunc(waivers, func(w Waiver) bool { return w.Lifts(c) }); j >= 0 {
			lifted[i].Result, lifted[i].Reason = Waived, waivers[j].Reason
		}
	}
	return lifted
}
