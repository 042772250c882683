package ticket

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"issuer-migrate/internal/english"
	"issuer-migrate/pkg/issuer"
)

const (
	// What kops usually takes to replace one instance on EC2. It is an estimate, and not measured here.
	fastRoll, slowRoll = 5 * time.Minute, 10 * time.Minute
	// longestWatch is that of an API server with the default --min-request-timeout.
	longestWatch = time.Hour
	// staleAfter is the age at which API servers count a default token as stale.
	staleAfter = time.Hour
	// renewalMargin is for the searches that find every pod on a new token.
	renewalMargin = 5 * time.Minute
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
	return []Fact{{TimeLabel, w.total()}, {"Instances", instances}, {PodsLabel, w.pods()}, {"Impact", w.notice()}}
}

// total is the time of the whole run, with its parts and with what can't be counted.
func (w writer) total() string {
	servers, _ := w.servers()
	guess := ""
	if servers == 0 {
		servers, guess = 3, " (for three API servers)"
	}
	rolls := servers * len(w.stages)
	parts := []string{english.Plural(rolls, "instance") + " at 5 to 10 min" + guess}
	var fixed, watching time.Duration
	count := func(d time.Duration, what string) {
		if fixed += d; d > 0 {
			parts = append(parts, span(d)+" "+what)
		}
	}
	if w.has(issuer.Switch) {
		watching += w.Settle
	}
	count(w.LeadTime, "for verifiers to fetch the key")
	var more []string
	if w.removes() {
		if !w.Migration.Leaked() {
			// The canary measures the usual rate, watches each server but the last, and ends with the soak.
			watching += time.Duration(servers)*min(w.Soak, time.Minute) + w.Soak
		}
		count(w.tokenWait(), "for pods to renew their tokens")
		if w.Live != nil {
			count(w.Live.RestartTime, "of restarts")
		}
		more = w.uncounted()
	}
	count(watching, "of watching")
	if w.Live != nil && slices.ContainsFunc(w.Live.Work, func(t Task) bool { return t.Certain && t.Fix == issuer.Fix{} }) {
		more = append(more, "your own work")
	}
	text := fmt.Sprintf("about %s to %s in all: %s.", span(time.Duration(rolls)*fastRoll+fixed), span(time.Duration(rolls)*slowRoll+fixed), strings.Join(parts, ", "))
	if len(more) > 0 {
		text += " Not counted: " + strings.Join(more, "; ") + "."
	}
	return text
}

// tokenWait is how long default tokens take to be proven gone.
func (w writer) tokenWait() time.Duration {
	switch {
	case w.Refresh == "all" || w.Migration.Leaked():
		return 0
	case w.LogsClear:
		return staleAfter + renewalMargin
	}
	// Without complete audit logs, the stale-token counter must then stay flat for as long as a watch can last.
	return staleAfter + cmp.Or(w.Window, longestWatch)
}

// uncounted lists what the wait for old tokens may take besides.
func (w writer) uncounted() (more []string) {
	switch {
	case w.Migration.Leaked():
	case w.Refresh == "none":
		return []string{"the pods that you replace yourself"}
	case w.Refresh == "system":
		more = append(more, "up to 24 h for tokens of a custom lifetime")
	case w.Refresh == "needed" && w.Wait > w.tokenWait():
		more = append(more, "tokens of a custom lifetime that expire within --wait")
	}
	if w.Live == nil || w.Live.Restarts == nil {
		more = append(more, "the restarts, which were not listed")
	}
	return more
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
	case minutes < 70:
		return fmt.Sprintf("%d min", minutes)
	}
	return strings.TrimSuffix(fmt.Sprintf("%d h %d min", minutes/60, minutes%60), " 0 min")
}

// evicts says which pods the run evicts, or "" if none.
func (w writer) evicts() string {
	if !w.removes() {
		return ""
	}
	if w.Migration.Leaked() && w.Refresh == "needed" {
		return "every pod that may hold a token of the old key"
	}
	return map[string]string{
		"all":    "every pod that started before the switch",
		"needed": "only the pods that can't be shown to have let go of their old token",
		"system": "the CNI and the other system pods that started before the switch",
	}[w.Refresh]
}

func (w writer) pods() string {
	which := w.evicts()
	const how = ", by eviction and within their disruption budgets."
	switch {
	case which == "":
		return "none, besides the pods on those instances."
	case w.Live == nil:
		return which + how + " A live plan lists them."
	case w.Live.Restarts == nil:
		return which + how + " They could not be listed."
	}
	return fmt.Sprintf("%s%s As of now, up to %s of %s.", which, how, english.Plural(len(w.Live.Restarts), "pod"), english.Plural(len(w.workloads()), "workload"))
}

func (w writer) workloads() []Workload {
	if w.Live == nil || w.evicts() == "" {
		return nil
	}
	counts := map[Workload]int{}
	for _, h := range w.Live.Restarts {
		counts[Workload{Namespace: h.Namespace, Name: cmp.Or(h.Workload, h.Kind+"/"+h.Name), Certain: h.Certain}]++
	}
	all := slices.SortedFunc(maps.Keys(counts), func(a, b Workload) int {
		if a.Certain != b.Certain {
			return map[bool]int{true: -1, false: 1}[a.Certain]
		}
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	for i := range all {
		all[i].Pods = counts[all[i]]
	}
	return all
}

func (w writer) notice() string {
	text := "Open connections to the API (watches, kubectl exec) break at each replacement."
	switch _, controlPlane := w.servers(); {
	case controlPlane == 0:
		text += " With fewer than three control-plane instances, the API is down for some minutes each time."
	case controlPlane < 3:
		text = "The API is down for some minutes at each replacement. Running pods carry on."
	}
	if w.evicts() != "" {
		text += " New pods and DNS on a node can stall while its CNI or DNS pod restarts."
	}
	if w.evicts() != "" && w.Refresh == "all" {
		text += " A workload with one replica is down while it restarts."
	}
	if w.has(issuer.Switch) && w.Live == nil { // a live plan names them
		text += " From the switch, an outside verifier that knows only OLD, such as Vault, refuses new tokens."
	}
	if w.has(issuer.Drop) {
		text += " From the drop, old tokens kept outside the cluster are refused."
	}
	if w.has(issuer.Drop) && w.Migration.Rotation != nil {
		text += " So are those of legacy Secrets from before the switch."
	}
	if w.has(issuer.Switch) && w.Migration.Rotation != nil {
		text += " An outside verifier with a fixed copy of the keys, such as Vault, needs the new one before the switch."
	}
	return text
}

// dropWork returns the drop's restarts and waits under this run's flags. The planner puts those of the roll in the middle.
func (w writer) dropWork(drop issuer.Step) (restarts, waits []string) {
	restarts = drop.Restarts[len(drop.Restarts)-1:]
	if which := w.evicts(); which != "" {
		restarts = append([]string{"first, " + which}, restarts...)
	}
	if wait := w.tokenWait(); wait > 0 {
		waits = []string{"first, " + span(wait) + " for pods to renew their tokens"}
	}
	return restarts, append(waits, drop.Waits[1], "a soak of "+span(w.Soak)+" after the last server")
}

func (w writer) rollback() []Fact {
	var ways []Fact
	for _, stage := range w.stages {
		way := wayBack(stage)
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

func wayBack(from issuer.Stage) string {
	return "`issuer-migrate rollback --to-stage " + string(from.Previous()) + " --yes` takes one roll, also from half way. "
}

func (w writer) canary() string {
	if !w.has(issuer.Drop) || w.Migration.Leaked() {
		return ""
	}
	return fmt.Sprintf("During the drop, %s compares the API servers' authentication errors with their earlier rate: for %s after each server, and for %s after the last. "+
		"If they rise, it restores OLD by itself, which replaces those servers once more. A client that calls seldom, or adds little to a noisy cluster, can go unseen.",
		w.Migration.Command(), span(min(w.Soak, time.Minute)), span(w.Soak))
}
