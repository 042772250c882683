package cluster

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"issuer-migrate/internal/check"
	"issuer-migrate/internal/english"
	"issuer-migrate/internal/kube"
	"issuer-migrate/pkg/issuer"
)

// maxBaselineRestarts keeps a baseline small enough for a ConfigMap.
const maxBaselineRestarts = 1000

// Baseline records how the system pods behave now, for [Cluster.System] to
// compare with. A log that can't be read counts as one without rejections,
// which can only make the comparison stricter.
func (c *Cluster) Baseline(ctx context.Context, systemNamespaces []string) (issuer.Baseline, error) {
	view, err := c.viewSystem(ctx, systemNamespaces, nil)
	if err != nil {
		return issuer.Baseline{}, err
	}
	c.readLogs(ctx, view)
	if err := ctx.Err(); err != nil {
		return issuer.Baseline{}, err
	}
	baseline := issuer.Baseline{At: view.now, Restarts: map[string]int{}, Rejections: view.rejectionRates()}
	// Those that restarted last are the likeliest to do so again.
	restarted := slices.DeleteFunc(slices.Clone(view.pods), func(p *systemPod) bool { return kube.Restarts(p.Pod) == 0 })
	slices.SortStableFunc(restarted, func(a, b *systemPod) int { return b.lastRestart().Compare(a.lastRestart()) })
	for _, p := range restarted[:min(len(restarted), maxBaselineRestarts)] {
		baseline.Restarts[string(p.UID)] = kube.Restarts(p.Pod)
	}
	return baseline, nil
}

// System checks the CNI and the other system pods: those with a system priority
// class, and those in kube-system or systemNamespaces. Restarts and logged
// rejections are compared with since, or if that is nil, looked for in the last
// minutes. The checks are system.cni, system.ready, system.restarts,
// system.authenticates and system.logs. It mints short-lived tokens.
//
// The agents of a worker that is booting, and the pods of a node that is
// leaving, count only if they show that their tokens are rejected.
func (c *Cluster) System(ctx context.Context, servers []issuer.Server, systemNamespaces []string, since *issuer.Baseline) issuer.Checks {
	c.announceTokens()
	view, err := c.viewSystem(ctx, systemNamespaces, since)
	if err != nil {
		var checks issuer.Checks
		for _, id := range []string{check.SystemCNI, check.SystemReady, check.SystemRestarts, check.SystemAuthenticates, check.SystemLogs} {
			checks = append(checks, kube.Unknown(id, "look at the system pods", err))
		}
		return checks
	}
	c.readLogs(ctx, view)
	c.findDeparted(ctx, view)
	ready, summary := view.notReady()
	absent, err := c.absentAgents(ctx, systemNamespaces, view)
	if err != nil {
		absent = issuer.Checks{kube.Unknown(check.SystemReady, "list the DaemonSets", err)}
	}
	return slices.Concat(
		view.cni(),
		issuer.OrPass(check.SystemReady, append(ready, absent...), summary),
		issuer.OrPass(check.SystemRestarts, view.restarts(), "no system pod has restarted, but for those of nodes that were booting or leaving"),
		c.authenticates(ctx, servers, view),
		view.logChecks(),
	)
}

func (v *systemView) cni() issuer.Checks {
	agents := map[string]int{}
	for _, p := range v.pods {
		if p.cni != "" {
			agents[p.cni]++
		}
	}
	if len(agents) == 0 {
		return issuer.Checks{{
			ID: check.SystemCNI, Result: issuer.Warn,
			Message: "no network plugin's pods were found",
			Remedy:  "That is right for kubenet. Otherwise name the plugin's namespace with --system-namespace.",
		}}
	}
	var found []string
	for _, name := range slices.Sorted(maps.Keys(agents)) {
		found = append(found, fmt.Sprintf("%s (%s)", name, english.Plural(agents[name], "pod")))
	}
	return issuer.OrPass(check.SystemCNI, nil, "found "+strings.Join(found, ", "))
}

// notReady also returns the message for when there are no findings.
func (v *systemView) notReady() (findings issuer.Checks, summary string) {
	excused := 0
	for _, p := range v.pods {
		if kube.IsReady(p.Pod) || kube.IsJob(p.Pod) {
			continue
		}
		finding := podNotReady(check.SystemReady, p.Pod, p.node, v.now)
		_, rejected := p.exitLog()
		switch {
		case p.Spec.NodeName == "":
			// A spare replica with nowhere to go has no token, and is not a migration's doing.
			finding = podFinding(check.SystemReady, issuer.Warn, p.Pod, "has no node: "+kube.Trouble(p.Pod), "It holds no token. See whether its workload needs it.")
		case rejected:
			finding = podFinding(check.SystemReady, issuer.Fail, p.Pod, "is not Ready, having logged that its token was rejected: "+kube.Trouble(p.Pod), previousLogRemedy(p))
		case p.node.booting && kube.IsStuck(p.Pod):
			// It may never get Ready, so the finding stands.
		case p.isExcused():
			excused++
			continue
		}
		findings = append(findings, finding)
	}
	summary = fmt.Sprintf("all of %s are Ready", english.Plural(len(v.pods)-excused, "system pod"))
	if excused > 0 {
		summary += fmt.Sprintf(", leaving out %d on nodes that are booting or leaving", excused)
	}
	return findings, summary
}

func previousLogRemedy(p *systemPod) string {
	return fmt.Sprintf("Find the cause with `kubectl -n %s logs %s --all-containers --previous`.", p.Namespace, p.Name)
}

// absentAgents finds the system DaemonSets that lack pods, which no list of pods shows.
func (c *Cluster) absentAgents(ctx context.Context, namespaces []string, v *systemView) (issuer.Checks, error) {
	return kube.Collect(ctx, c.client.AppsV1().DaemonSets("").List, metav1.ListOptions{}, func(set *appsv1.DaemonSet) (issuer.Check, bool) {
		template := &corev1.Pod{ObjectMeta: set.Spec.Template.ObjectMeta, Spec: set.Spec.Template.Spec}
		template.Namespace = set.Namespace
		template.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(set, appsv1.SchemeGroupVersion.WithKind("DaemonSet"))}
		lacking := int(set.Status.DesiredNumberScheduled - set.Status.CurrentNumberScheduled)
		if lacking <= 0 || !kube.IsSystem(template, namespaces) {
			return issuer.Check{}, false
		}
		name := set.Namespace + "/" + set.Name
		finding := issuer.Check{
			ID: check.SystemReady, Result: issuer.Fail, Subject: name, Owner: name,
			Message: fmt.Sprintf("the DaemonSet %s has no pod on %s", name, english.Plural(lacking, "node")),
			Remedy:  fmt.Sprintf("Find the cause with `kubectl -n %s describe daemonset %s`.", set.Namespace, set.Name),
		}
		// This is not left out: it is also how a webhook that refuses every new pod shows.
		if v.changing > 0 {
			finding.Result, finding.Until = issuer.Waiting, v.now.Add(lookAgain)
		}
		return finding, true
	})
}

// restarts fails a restart unless something shows that it had another cause.
// Controllers do exit in a roll, when their API server goes and they lose their lease.
func (v *systemView) restarts() (findings issuer.Checks) {
	for _, p := range v.pods {
		count := v.newRestarts(p)
		if count == 0 {
			continue
		}
		last, ready := p.lastRestart(), kube.IsReady(p.Pod)
		problem := "has restarted " + english.Plural(count, "time")
		if !v.hasSince {
			problem = "has restarted in the last minutes"
		}
		finding := podFinding(check.SystemRestarts, issuer.Fail, p.Pod, problem, previousLogRemedy(p))
		read, rejected := p.exitLog()
		switch {
		case last.Before(p.booted) && ready:
			continue
		case !rejected && (p.isExcused() || p.node.booting && !ready):
			continue // system.ready has it, if it matters
		case !ready:
			finding.Message += ", and is not Ready"
		case rejected && v.now.Sub(last) < logQuiet:
			finding.Message += ", having logged that its token was rejected"
			finding.Result, finding.Until = issuer.Waiting, last.Add(logQuiet)
		case rejected:
			finding.Message += ", having logged that its token was rejected, but has stayed up since"
			finding.Result = issuer.Warn
		case p.hasNoLogs() && v.now.Sub(last) < logQuiet:
			finding.Message += ", and its kubelet serves no logs"
			finding.Result, finding.Until, finding.Remedy = issuer.Waiting, last.Add(logQuiet), "Wait to see whether it stays up."
		case p.hasNoLogs():
			finding.Message += ", but has stayed up since"
			finding.Result, finding.Remedy = issuer.Warn, ""
		case !read && v.now.Sub(last) < logWindow:
			finding.Message += ", and its earlier log was not read"
			finding.Result = issuer.Unknown
		default:
			finding.Message += ", with no sign of a rejected token, and is Ready again"
			finding.Result = issuer.Warn
		}
		findings = append(findings, finding)
	}
	return findings
}

// bySuspicion puts first the pods that are not Ready, then those that have
// restarted, then the oldest, whose tokens are the oldest too. A wave of new
// nodes must not fill the sample with pods that are merely starting.
func (v *systemView) bySuspicion(a, b *systemPod) int {
	rank := func(p *systemPod) int {
		switch {
		case !kube.IsReady(p.Pod) && !p.isExcused():
			return 0
		case v.newRestarts(p) > 0:
			return 1
		}
		return 2
	}
	return cmp.Or(cmp.Compare(rank(a), rank(b)), a.CreationTimestamp.Compare(b.CreationTimestamp.Time))
}
