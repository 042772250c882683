package rollout

import (
	"maps"
	"slices"

	"issuer-migrate/internal/check"
	"issuer-migrate/pkg/issuer"
)

// waivers are those that a call was given. Each belongs to the first attempt in which it lifts something.
type waivers struct {
	given []issuer.Waiver
	// usedFor has the stage of that attempt, or over once it has ended.
	usedFor map[issuer.Waiver]issuer.Stage
	// foreseen would lift something in a later stage.
	foreseen []issuer.Waiver
	// unrecorded have lifted something since the record was last saved.
	unrecorded []issuer.Waiver
}

const over issuer.Stage = "over"

// copiedAtOnce is how many of a search's findings go to the waivers, which copy them. A large cluster has one for each pod.
const copiedAtOnce = 1000

// apply marks the findings that the waivers of this call, or the recorded ones, lift for a stage.
// A preflight check is about the cluster and not the stage, so its waiver holds for the whole call. So does a consent.
func (w *waivers) apply(recorded []issuer.Waiver, stage issuer.Stage, preflight bool, checks issuer.Checks) issuer.Checks {
	valid := slices.DeleteFunc(slices.Clone(recorded), func(r issuer.Waiver) bool { return r.Stage != stage })
	for _, given := range w.given {
		usedFor, used := w.usedFor[given]
		if !isFor(given, stage) || !slices.ContainsFunc(checks, given.Lifts) || used && usedFor != stage && !preflight && !check.Is(given.ID, check.WaivedByName) {
			continue
		}
		if valid = append(valid, given); !used {
			w.usedFor[given] = stage
			given.Stage = stage
			w.unrecorded = append(w.unrecorded, given)
		}
	}
	return checks.Waive(valid)
}

// peek is apply for a finding that is only foreseen. It leaves the waivers for when the finding is made.
func (w *waivers) peek(recorded []issuer.Waiver, stage issuer.Stage, checks issuer.Checks) issuer.Checks {
	trial := waivers{given: w.given, usedFor: maps.Clone(w.usedFor)}
	checks = trial.apply(recorded, stage, false, checks)
	for given := range trial.usedFor {
		if !slices.Contains(w.foreseen, given) {
			w.foreseen = append(w.foreseen, given)
		}
	}
	return checks
}

// isFor reports whether a given waiver may be used for a stage. One from a file names its own.
func isFor(given issuer.Waiver, stage issuer.Stage) bool {
	return given.Stage == "" || given.Stage == stage
}

// expire ends the waivers that have been used, since their attempt has ended.
func (w *waivers) expire() {
	for given := range w.usedFor {
		w.usedFor[given] = over
	}
}

// withdraw keeps the waivers of a check from lifting anything more in this call.
func (w *waivers) withdraw(id string) {
	w.given = slices.DeleteFunc(w.given, func(given issuer.Waiver) bool { return given.ID == id })
}

// unused warns of each waiver that has lifted nothing. Those that name their stage are given to every run, and are left out.
func (w *waivers) unused() (checks issuer.Checks) {
	for _, given := range w.given {
		if _, used := w.usedFor[given]; !used && given.Stage == "" && !slices.Contains(w.foreseen, given) {
			checks = append(checks, issuer.Found(check.WaiverUnused, issuer.Warn, "--waive %s lifted nothing, and was not recorded", given).
				WithRemedy("Compare it with the id and the subject of the check that you meant."))
		}
	}
	return checks
}
