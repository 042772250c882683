package refresh

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"issuer-migrate/internal/check"
	"issuer-migrate/internal/english"
	"issuer-migrate/internal/kube"
	"issuer-migrate/pkg/issuer"
)

// Stopped reports whether the checks of a run, with the waivers applied, say that it stopped early.
func Stopped(checks issuer.Checks) bool {
	return slices.ContainsFunc(checks, stops)
}

func stops(c issuer.Check) bool {
	return c.Blocks() && (c.ID == check.RefreshReady || c.ID == check.RefreshExclude)
}

// Merge joins two lists of checks. A later finding replaces an earlier one of
// the same check and subject, and a check passes only if it has no finding in either.
func Merge(earlier, later issuer.Checks) issuer.Checks {
	type key struct{ id, subject string }
	again, found := map[key]bool{}, map[string]bool{}
	for _, c := range later {
		again[key{c.ID, c.Subject}] = true
	}
	merged := slices.DeleteFunc(slices.Clone(earlier), func(c issuer.Check) bool { return again[key{c.ID, c.Subject}] })
	merged = append(merged, later...)
	for _, c := range merged {
		found[c.ID] = found[c.ID] || c.Result != issuer.Pass
	}
	return slices.DeleteFunc(merged, func(c issuer.Check) bool { return c.Result == issuer.Pass && found[c.ID] })
}

// finding is a check about a pod. problem completes "pod NAMESPACE/NAME ".
func finding(id string, result issuer.Result, pod *corev1.Pod, problem, remedy string) issuer.Check {
	subject := kube.Subject(pod)
	return issuer.Check{ID: id, Result: result, Subject: subject, Owner: kube.Owner(pod), Message: "pod " + subject + " " + problem, Remedy: remedy}
}

func obstructed(pod *corev1.Pod, obstacle *kube.Obstacle) issuer.Check {
	return finding(check.RefreshObstacle, issuer.Fail, pod, "can't be replaced: "+obstacle.Cause, obstacle.Remedy)
}

// record keeps a finding, and stops the run if the finding calls for that and is not waived.
func (r *run) record(check issuer.Check) {
	stop := stops(check) && !r.isWaived(check)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.findings = append(r.findings, check)
	if stop && r.stoppedBy == 0 {
		r.stoppedBy = len(r.findings)
	}
}

func (r *run) isWaived(check issuer.Check) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.options.Waived != nil && r.options.Waived(check)
}

func (r *run) isStopped() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.stoppedBy > 0
}

// noteStop adds to the finding that stopped the run how much was left undone.
func (r *run) noteStop(workloads []*workload) {
	left := 0
	for _, w := range workloads {
		left += len(w.queue)
	}
	if left > 0 {
		r.findings[r.stoppedBy-1].Message += ". The run stopped, with " + english.Plural(left, "pod") + " still to replace"
	}
}

// report returns the findings in order, and those of passes whose check has none.
func (r *run) report(passes ...issuer.Check) issuer.Checks {
	checks := Merge(passes, slices.Concat(r.findings, r.disruptionFindings()))
	slices.SortStableFunc(checks, func(a, b issuer.Check) int {
		return cmp.Or(cmp.Compare(a.ID, b.ID), cmp.Compare(a.Subject, b.Subject))
	})
	return checks
}
