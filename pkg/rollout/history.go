package rollout

import (
	"cmp"
	"context"
	"fmt"

	"issuer-migrate/internal/state"
	"issuer-migrate/internal/text/history"
	"issuer-migrate/pkg/issuer"
)

// log adds entries to the history, after the changes that it doesn't have yet. The next save writes them.
func (s *session) log(entries ...history.Entry) {
	if !s.locked {
		return
	}
	var earlier []history.Entry
	for _, change := range s.report.Changes[s.logged:] {
		earlier = append(earlier, history.Entry{Kind: history.Changed, Stage: s.snapshot().current(), Text: change})
	}
	s.logged = len(s.report.Changes)
	// Servers are observed, so that a pipeline's rolls are on record as ours are.
	earlier = append(earlier, s.record.History.Observe(s.snapshot().Servers, s.record.StageOf)...)
	s.record.History.Add(s.Clock.Now(), s.config.Run, append(earlier, entries...)...)
}

// reported is changed, for what the history has an entry of its own for.
func (s *session) reported(format string, args ...any) {
	if s.logged < len(s.report.Changes) {
		s.log()
	}
	s.changed(format, args...)
	s.logged = len(s.report.Changes)
}

// logEviction reports the pods that a round has replaced, and counts them by workload for the history.
func (s *session) logEviction(stage issuer.Stage, replaced []issuer.PodRef, found []issuer.Holder) {
	counts := map[string]int{}
	for _, pod := range holdersOf(replaced, found) {
		s.reported("replace pod %s/%s", pod.Namespace, pod.Name)
		counts[pod.Namespace+"/"+cmp.Or(pod.Workload, "Pod/"+pod.Name)]++
	}
	if len(counts) > 0 {
		s.log(history.Eviction(stage, counts))
	}
}

// holdersOf returns each pod with its workload, as far as a search has found that.
func holdersOf(pods []issuer.PodRef, found []issuer.Holder) []issuer.Holder {
	workloads := map[[2]string]string{}
	for _, h := range found {
		if h.Kind == "Pod" {
			workloads[[2]string{h.Namespace, h.Name}] = h.Workload
		}
	}
	holders := make([]issuer.Holder, len(pods))
	for i, pod := range pods {
		holders[i] = issuer.Holder{Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, Workload: workloads[[2]string{pod.Namespace, pod.Name}]}
	}
	return holders
}

func began(stage issuer.Stage) history.Entry {
	return history.Entry{Kind: history.Began, Stage: stage, Text: "the stage " + string(stage) + " began"}
}

// History sums up what the runs with Yes have recorded. It reads only the record.
func (e *Engine) History(ctx context.Context) (history.Report, error) {
	data, err := e.Writers.Records.Load(ctx)
	if err != nil {
		return history.Report{}, fmt.Errorf("reading %s: %w", state.Location, err)
	}
	if data == nil {
		return history.Report{}, fmt.Errorf("there is no %s: no run with --yes has been made on this cluster, or its record was removed", state.Location)
	}
	record, err := state.Parse(data)
	if err != nil {
		return history.Report{}, fmt.Errorf("the record in %s can't be used: %w", state.Location, err)
	}
	return record.History.Report(record.Cluster, record.Migration), nil
}
