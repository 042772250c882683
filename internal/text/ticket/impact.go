package ticket

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"issuer-migrate/internal/english"
	"issuer-migrate/internal/evidence/audit"
	"issuer-migrate/pkg/issuer"
)

const (
	// What kops usually takes to replace one instance on EC2. It is an estimate, and not measured here.
	fastRoll, slowRoll = 5 * time.Minute, 10 * time.Minute
	// longestWatch is that of an API server with the default --min-request-timeout.
	longestWatch = time.Hour
)

// servers counts the API servers, and those of them that run etcd. Both are zero if they are not known.
func (w writer) servers() (all, controlPlane int) {
	if w.Live != nil {
		for _, s := range w.Live.Servers {
			if all++; s.ControlPlane {
				controlPlane++
			}
		}
		return all, controlPlane
	}
	for _, g := range w.Cluster.Groups {
		if g.APIServer {
			all += g.MinSize
		}
		if g.ControlPlane {
			controlPlane += g.MinSize
		}
	}
	return all, controlPlane
}

func (w writer) overview() []Fact {
	all, _ := w.servers()
	instances := fmt.Sprintf("every instance that runs an API server, once in each of %s, one at a time. No workers.", english.Plural(len(w.stages), "stage"))
	if all > 0 {
		instances = fmt.Sprintf("%d, one at a time: the %s, in %s. No workers.", all*len(w.stages), english.Plural(all, "API server"), english.Plural(len(w.stages), "stage"))
	}
	return []Fact{{"Time", w.total()}, {"Instances replaced", instances}, {"Pods restarted", w.pods()}, {"Users will notice", w.notice()}}
}

func (w writer) total() string {
	servers, _ := w.servers()
	basis := "at 5 to 10 min an instance"
	if servers == 0 {
		servers, basis = 3, "for three API servers "+basis
	}
	var fixed time.Duration
	if w.has(issuer.Switch) {
		fixed += w.Settle
	}
	if w.has(issuer.Drop) {
		// The canary measures the usual rate, watches each server but the last, and ends with the soak.
		fixed += time.Duration(servers)*min(w.Soak, time.Minute) + w.Soak
	}
	rolls := time.Duration(servers * len(w.stages))
	text := fmt.Sprintf("about %s to %s, %s", span(rolls*fastRoll+fixed), span(rolls*slowRoll+fixed), basis)
	if !w.has(issuer.Drop) {
		return text + "."
	}
	return text + ". Before the drop, add " + w.tokenWait() + "."
}

// tokenWait is how long the old tokens take to go.
func (w writer) tokenWait() string {
	switch w.Refresh {
	case "all":
		return "the time that the slowest workload takes to restart"
	case "none":
		return "the time until you have replaced the pods with old tokens yourself"
	}
	// Without a log, the stale-token counter must stay flat for as long as a watch can last.
	usual := span(audit.StaleAfter + cmp.Or(w.Window, longestWatch))
	if w.audited() {
		usual = "about an hour"
	}
	return fmt.Sprintf("a wait for pods to renew their tokens: %s for default tokens, and up to 24 h for others", usual)
}

// audited reports whether the API servers will keep an audit log at the switch.
func (w writer) audited() bool {
	return w.Cluster.OwnAudit || w.Cluster.Fields.Audit || w.Migration.Audit && w.has(issuer.Switch)
}

// span writes a duration to the minute.
func span(d time.Duration) string {
	minutes := int(d.Round(time.Minute).Minutes())
	switch {
	case d < time.Minute:
		return fmt.Sprintf("%d s", int(d.Seconds()))
	case minutes < 120:
		return fmt.Sprintf("%d min", minutes)
	}
	return strings.TrimSuffix(fmt.Sprintf("%d h %d min", minutes/60, minutes%60), " 0 min")
}

// evicts says which pods the run evicts, or "" if none.
func (w writer) evicts() string {
	if !w.has(issuer.Drop) {
		return ""
	}
	return map[string]string{
		"all":    "every pod that started before the switch",
		"needed": "only the pods that won't let go of an old token by themselves",
		"system": "the CNI and the other system pods that started before the switch",
	}[w.Refresh]
}

func (w writer) pods() string {
	which, workloads := w.evicts(), w.workloads()
	const how = ", by eviction and within their disruption budgets."
	switch {
	case which == "":
		return "none, besides those on the instances that are replaced."
	case w.Live == nil:
		return which + how + " A live plan lists them."
	case w.Live.Restarts == nil:
		return which + how + " They could not be listed."
	}
	pods := 0
	for _, workload := range workloads {
		pods += workload.Pods
	}
	count := english.Plural(pods, "pod") + " of " + english.Plural(len(workloads), "workload")
	if w.Refresh == "needed" {
		return which + how + " So far that is " + count + ". Clients that read their token once show only after the switch."
	}
	return which + how + " As of now, up to " + count + "."
}

func (w writer) workloads() []Workload {
	if w.Live == nil || w.evicts() == "" {
		return nil
	}
	counts := map[Workload]int{}
	for _, h := range w.Live.Restarts {
		counts[Workload{Namespace: h.Namespace, Name: cmp.Or(h.Workload, h.Kind+"/"+h.Name)}]++
	}
	all := slices.SortedFunc(maps.Keys(counts), func(a, b Workload) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	for i := range all {
		all[i].Pods = counts[all[i]]
	}
	return all
}

func (w writer) notice() string {
	text := "The API stays up, but its open connections (watches, kubectl exec) break at each replacement, and controllers there fail over."
	switch _, controlPlane := w.servers(); {
	case controlPlane == 0:
		text = "Open connections to the API break at each replacement. With fewer than three control-plane instances, the API is down for some minutes each time."
	case controlPlane < 3:
		text = "The API is down for some minutes at each replacement. Running pods carry on."
	}
	switch {
	case w.evicts() == "":
	case w.Refresh == "system":
		text += " While a node's CNI or DNS pod restarts, new pods or lookups on that node can stall for some seconds."
	default:
		text += " A workload with one replica is down while it restarts."
	}
	if w.has(issuer.Switch) {
		text += " From the switch, a verifier outside the cluster that knows only OLD, such as Vault, refuses new tokens."
	}
	if w.has(issuer.Drop) {
		text += " From the drop, old tokens kept outside the cluster are refused."
	}
	return text
}

// dropWork returns the drop's restarts and waits under this run's flags. The planner puts those of the roll in the middle.
func (w writer) dropWork(drop issuer.Step) (restarts, waits []string) {
	restarts = drop.Restarts[len(drop.Restarts)-1:]
	if which := w.evicts(); which != "" {
		restarts = append([]string{"first, " + which}, restarts...)
	}
	return restarts, []string{"first, " + w.tokenWait(), drop.Waits[1], "a soak of " + span(w.Soak) + " after the last server"}
}

func (w writer) rollback() []Fact {
	var ways []Fact
	for _, stage := range w.stages {
		way := "`issuer-migrate rollback --to-stage " + string(stage.Previous()) + " --yes` takes one roll, also from half way. "
		switch {
		case stage == issuer.Trust:
			way += "It restores the spec as it was. If NEW has signed by then, its tokens must first be gone, as OLD's before the drop."
		case stage == issuer.Switch && w.Migration.ServesOld():
			way += "OLD signs again, and AWS accepts both."
		case stage == issuer.Switch && w.Migration.Store != nil:
			way += "OLD signs again. It is refused once a workload gets its AWS access through NEW. What was made in AWS stays."
		case stage == issuer.Switch:
			way += "OLD signs again."
		default:
			way += "Old tokens work again."
		}
		ways = append(ways, Fact{"From " + string(stage), way})
	}
	return ways
}

func (w writer) canary() string {
	if !w.has(issuer.Drop) {
		return ""
	}
	return fmt.Sprintf("During the drop, apply compares the API servers' authentication errors with their earlier rate: for %s after each server, and for %s after the last. "+
		"If they rise, it restores OLD by itself, which replaces those servers once more. A client that calls seldom, or adds little to a noisy cluster, can go unseen.",
		span(min(w.Soak, time.Minute)), span(w.Soak))
}
