package cluster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"issuer-migrate/internal/check"
	"issuer-migrate/internal/english"
	"issuer-migrate/internal/evidence/rejection"
	"issuer-migrate/internal/kube"
	"issuer-migrate/pkg/issuer"
)

// Reading logs takes a request for each container, so it is bounded, whatever the size of the cluster.
const (
	logWindow   = 10 * time.Minute
	logMaxPods  = 200
	logMaxLines = 1000
	logMaxBytes = 2 << 20
	logBudget   = 2 * time.Minute
	// logQuiet is how long after its last rejection a pod counts as recovered.
	logQuiet = 2 * time.Minute
)

// containerLog is the end of one container's log.
type containerLog struct {
	rejection.Log
	container string
	// ended is true for a run of the container that is over.
	ended bool
	// from is where the stretch that was read begins.
	from time.Time
	err  error
}

// sampleForLogs takes pods from each workload in turn, the most suspicious
// first, and at least one of each. Static pods have no token; and an API
// server's log tells of the rejections of others. A node that has stopped serves no logs.
func (v *systemView) sampleForLogs() (sample []*systemPod, total int) {
	workloads := map[string][]*systemPod{}
	for _, p := range v.pods {
		if !kube.IsMirror(p.Pod) && p.Spec.NodeName != "" && !p.node.stopped {
			workloads[kube.Owner(p.Pod)] = append(workloads[kube.Owner(p.Pod)], p)
			total++
		}
	}
	names := slices.Sorted(maps.Keys(workloads))
	for _, pods := range workloads {
		slices.SortStableFunc(pods, v.bySuspicion)
	}
	want := min(total, max(logMaxPods, len(names)))
	for turn := 0; len(sample) < want; turn++ {
		for _, name := range names {
			if pods := workloads[name]; turn < len(pods) && len(sample) < want {
				sample = append(sample, pods[turn])
			}
		}
	}
	return sample, total
}

func (c *Cluster) readLogs(ctx context.Context, v *systemView) {
	ctx, cancel := context.WithTimeout(ctx, logBudget)
	defer cancel()
	sample, _ := v.sampleForLogs()
	for i, logs := range inParallel(sample, func(p *systemPod) []containerLog { return c.readPodLogs(ctx, v, p) }) {
		sample[i].logs = logs
	}
}

func (c *Cluster) readPodLogs(ctx context.Context, v *systemView, p *systemPod) (logs []containerLog) {
	for _, status := range kube.Statuses(p.Pod) {
		if running := status.State.Running; running != nil {
			log := c.readLog(ctx, p.Pod, corev1.PodLogOptions{Container: status.Name, SinceSeconds: new(int64(logWindow / time.Second))})
			log.from = latest(v.now.Add(-logWindow), running.StartedAt.Time)
			if log.Lines >= logMaxLines {
				log.from = log.First
			}
			logs = append(logs, log)
		}
		if exit := lastExit(status); !exit.IsZero() && (!exit.Before(v.since.At) || !kube.IsReady(p.Pod)) {
			// While a container is down, its current log is that of the run that ended.
			log := c.readLog(ctx, p.Pod, corev1.PodLogOptions{Container: status.Name, Previous: status.State.Running != nil})
			log.ended = true
			logs = append(logs, log)
		}
	}
	return slices.DeleteFunc(logs, func(log containerLog) bool { return isPodGone(log.err) })
}

// isPodGone tells the API server's word that there is no such pod from a kubelet's 404.
func isPodGone(err error) bool {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	return ok && apierrors.IsNotFound(err) && status.ErrStatus.Details != nil && status.ErrStatus.Details.Kind == "pods"
}

func (c *Cluster) readLog(ctx context.Context, pod *corev1.Pod, options corev1.PodLogOptions) containerLog {
	log := c.readLogOnce(ctx, pod, options)
	if kube.Interrupted(log.err) {
		return c.readLogOnce(ctx, pod, options)
	}
	return log
}

func (c *Cluster) readLogOnce(ctx context.Context, pod *corev1.Pod, options corev1.PodLogOptions) containerLog {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	options.Timestamps, options.TailLines, options.LimitBytes = true, new(int64(logMaxLines)), new(int64(logMaxBytes))
	log := containerLog{container: options.Container}
	stream, err := c.client.CoreV1().Pods(pod.Namespace).GetLogs(pod.Name, &options).Stream(ctx)
	if err != nil {
		log.err = err
		return log
	}
	defer func() { _ = stream.Close() }()
	log.Log, log.err = rejection.Read(stream)
	return log
}

func latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// exitLog reports whether the logs of the pod's ended runs were read, and whether one ends with a rejection.
func (p *systemPod) exitLog() (read, rejected bool) {
	for _, log := range p.logs {
		if log.ended && log.err == nil {
			read, rejected = true, rejected || log.AtEnd()
		}
	}
	return read, rejected
}

// hasNoLogs reports whether the pod's kubelet serves no logs at all, as on the control plane with isolateMasters.
func (p *systemPod) hasNoLogs() bool {
	return slices.ContainsFunc(p.logs, func(log containerLog) bool { return apierrors.IsMethodNotSupported(log.err) })
}

// minutes returns the length of a stretch of log, long enough to divide by.
func (v *systemView) minutes(from time.Time) float64 {
	return max(v.now.Sub(from), 10*time.Second).Minutes()
}

// rejectionRates returns each workload's rejections per minute and pod, where there are any.
func (v *systemView) rejectionRates() map[string]float64 {
	rates, pods := map[string]float64{}, map[string]float64{}
	for _, p := range v.pods {
		if len(p.logs) > 0 {
			pods[kube.Owner(p.Pod)]++
		}
		for _, log := range p.logs {
			if !log.ended && len(log.Times) > 0 {
				rates[kube.Owner(p.Pod)] += float64(len(log.Times)) / v.minutes(log.from)
			}
		}
	}
	for owner := range rates {
		rates[owner] /= pods[owner]
	}
	return rates
}

func (v *systemView) logChecks() issuer.Checks {
	var findings issuer.Checks
	_, total := v.sampleForLogs()
	read, closed := 0, 0
	for _, p := range v.pods {
		if p.hasNoLogs() {
			closed++
			continue
		}
		if slices.ContainsFunc(p.logs, func(log containerLog) bool { return log.err == nil }) {
			read++
		}
		for _, log := range p.logs {
			if check, found := v.judgeLog(p, log); found {
				findings = append(findings, check)
			}
		}
	}
	if closed > 0 {
		findings = append(findings, issuer.Found(check.SystemLogs, issuer.Warn,
			"the logs of %s were not read, as their kubelets serve none (isolateMasters or enableDebuggingHandlers)", english.Plural(closed, "system pod")))
	}
	return issuer.OrPass(check.SystemLogs, findings, fmt.Sprintf("no more rejections than before in the logs of %d of %s", read, english.Plural(total, "system pod")))
}

func (v *systemView) judgeLog(p *systemPod, log containerLog) (issuer.Check, bool) {
	if log.ended {
		return issuer.Check{}, false // system.restarts has those
	}
	if log.err != nil {
		check := kube.Unknown(check.SystemLogs, fmt.Sprintf("read the log of pod %s, container %s", kube.Subject(p.Pod), log.container), log.err)
		check.Subject, check.Owner = kube.Subject(p.Pod), kube.Owner(p.Pod)
		switch {
		case apierrors.IsForbidden(log.err):
		case p.isExcused():
			return issuer.Check{}, false
		case p.node.booting:
			check = waitFor(check, v.now, "Its node is new.")
		}
		return check, true
	}
	from := latest(log.from, v.since.At)
	ongoing := log.Ongoing(v.now)
	if !ongoing {
		from = latest(from, p.booted) // what a boot caused is over
	}
	count, expected := log.Since(from), v.since.Rejections[kube.Owner(p.Pod)]*v.minutes(from)
	excess := float64(count) > rejection.Limit(expected)
	check := podFinding(check.SystemLogs, issuer.Warn, p.Pod,
		fmt.Sprintf("has logged %s in container %s within %s, where its earlier rate gives %.0f",
			english.Plural(count, "rejection"), log.container, v.now.Sub(from).Round(time.Second), expected),
		fmt.Sprintf("Look for Unauthorized in `kubectl -n %s logs %s -c %s`. If its token is the cause, replace the pod.", p.Namespace, p.Name, log.container))
	switch {
	case excess && ongoing:
		check.Result = issuer.Fail
	case excess && v.hasSince && v.now.Sub(log.Last()) < logQuiet:
		check.Message += "; they seem to have stopped"
		check.Result, check.Until = issuer.Waiting, log.Last().Add(logQuiet)
	case excess:
		check.Message += "; they have stopped"
	default:
		return issuer.Check{}, false
	}
	return check, true
}
