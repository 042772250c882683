package refresh

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"issuer-migrate/internal/check"
	"issuer-migrate/internal/english"
	"issuer-migrate/internal/kube"
	"issuer-migrate/pkg/issuer"
)

const loneReplica = "take down its only Ready replica until a new one is Ready"

// clearance says whether a pod may be evicted now.
type clearance int

const (
	cleared clearance = iota
	needsConsent
	// needsMeasuring: its emptyDirs were empty, but too long ago to act on.
	needsMeasuring
)

// disruption is all that is at stake in one workload. It becomes one finding, so that one waiver is informed consent.
type disruption struct {
	// owner is the workload's NAMESPACE/NAME.
	owner string
	// harms need consent, and costs don't. Each completes "evicting it would ".
	harms, costs sets.Set[string]
	// harmed has the names of the pods that have harms.
	harmed sets.Set[string]
}

func (d *disruption) finding() issuer.Check {
	c := issuer.Check{ID: check.RefreshDisruption, Result: issuer.Warn, Subject: d.owner, Owner: d.owner}
	stakes := strings.Join(slices.Concat(sets.List(d.harms), sets.List(d.costs)), "; and ")
	if len(d.harms) == 0 {
		c.Message = fmt.Sprintf("evicting the pods of %s would %s", d.owner, stakes)
		return c.WithRemedy("If that matters, add `--exclude %s`.", d.owner)
	}
	c.Result, c.Message = issuer.Fail, fmt.Sprintf("evicting %s of %s would %s", english.Plural(len(d.harmed), "pod"), d.owner, stakes)
	return c.WithRemedy("Restart the workload yourself at a good time, or consent with `--waive %s=%s`.", c.ID, d.owner).WithFix(issuer.Consent)
}

// screen takes the pods that lack consent out of the queue. A run and its dry run both
// begin with it. What else would hold such a pod up is recorded too, so that it comes as no surprise.
func (r *run) screen(ctx context.Context, w *workload, s *state) {
	w.screened = true
	w.queue = slices.DeleteFunc(w.queue, func(t *target) (spared bool) {
		if _, obstructed := r.obstacle(w, t, s); obstructed || r.clearance(ctx, w, t, s, time.Minute) != needsConsent {
			return false
		}
		if t.closed {
			held, _ := w.holdUp(t, s)
			r.record(r.underWaiver(held))
		}
		return true
	})
}

// clearance judges a pod by the last look at it, and adds what is at stake to its workload's
// finding. A kubelet's answer that is younger than reuse is not asked for again.
func (r *run) clearance(ctx context.Context, w *workload, t *target, s *state, reuse time.Duration) clearance {
	p := s.byUID[t.pod.UID]
	losses, fresh := r.volumes.losses(ctx, p.node, p.uid, p.stakes.emptyDirs, reuse)
	harms, costs := slices.Concat(p.stakes.harms, losses), t.costs
	switch {
	case !w.isLone(t, s):
	case r.options.SpareLoneReplicas:
		harms = append(harms, loneReplica)
	default:
		costs = append(slices.Clip(costs), loneReplica)
	}
	// A consent may be used hours later, and so must cover what is empty now.
	if len(harms) > 0 && len(losses) < len(p.stakes.emptyDirs) {
		costs = append(slices.Clip(costs), "erase whatever its emptyDirs hold by then")
	}

	consent := false
	if len(harms)+len(costs) > 0 {
		found := r.addStakes(t, harms, costs)
		consent = found.Blocks() && r.isWaived(found)
	}
	switch {
	case len(harms) > 0 && !consent:
		return needsConsent
	case !fresh && !consent:
		return needsMeasuring
	}
	return cleared
}

// isLone reports whether the pod is an application's only Ready replica. Where the
// workload should have others, no consent helps: it is held until they are back.
func (w *workload) isLone(t *target, s *state) bool {
	p := s.byUID[t.pod.UID]
	return p.ready && s.serving <= 1 && !p.stakes.exempt && t.class != classCNI && w.shortage(t, s) == ""
}

// addStakes returns the finding of the pod's workload as it then stands.
func (r *run) addStakes(t *target, harms, costs []string) issuer.Check {
	r.mu.Lock()
	defer r.mu.Unlock()
	owner := kube.Owner(t.pod)
	if r.disruptions[owner] == nil {
		r.disruptions[owner] = &disruption{owner: owner, harms: sets.New[string](), costs: sets.New[string](), harmed: sets.New[string]()}
	}
	d := r.disruptions[owner]
	d.harms.Insert(harms...)
	d.costs.Insert(costs...)
	if len(harms) > 0 {
		d.harmed.Insert(t.pod.Name)
	}
	return d.finding()
}

// disruptionFindings leaves the mere warnings to the dry run: afterwards they help nobody.
func (r *run) disruptionFindings() (findings issuer.Checks) {
	for _, d := range r.disruptions {
		if found := d.finding(); found.Blocks() || r.options.DryRun {
			findings = append(findings, found)
		}
	}
	return findings
}
