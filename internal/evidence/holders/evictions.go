package holders

import (
	"slices"
	"strings"

	"issuer-migrate/internal/kube"
	"issuer-migrate/pkg/issuer"
)

// evictionWarnings says what replacing the pods that hold would cost, and what
// would hold it up. Each warning is given once for a workload.
func (j *judge) evictionWarnings() issuer.Checks {
	if len(j.toReplace) == 0 || j.dropped() {
		return nil
	}
	type workload struct{ namespace, name string }
	replicas := map[workload]int{}
	for _, pod := range j.Pods {
		if pod.Node != "" && pod.Deleted.IsZero() {
			replicas[workload{pod.Namespace, pod.Workload}]++
		}
	}
	type warning struct {
		workload
		remedy string
	}
	given := map[warning]bool{}
	checks := slices.Clone(j.InventoryWarnings)
	for _, pod := range j.toReplace {
		w := workload{pod.Namespace, pod.Workload}
		kind, name, _ := strings.Cut(pod.Workload, "/")
		risks := pod.Risks
		if pod.Obstacle != nil {
			risks = []kube.Risk{pod.Obstacle.Risk()}
		} else if replicas[w] == 1 && pod.Node != "" && kind != "DaemonSet" {
			risks = append(slices.Clip(risks), kube.LoneReplica())
		}
		for _, risk := range risks {
			if key := (warning{w, risk.Remedy}); !given[key] {
				given[key] = true
				checks = append(checks, risk.Warning(pod.Namespace+"/"+pod.Name, pod.Namespace+"/"+name))
			}
		}
	}
	slices.SortStableFunc(checks, func(a, b issuer.Check) int { return strings.Compare(a.ID, b.ID) })
	return checks
}
