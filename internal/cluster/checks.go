package cluster

import (
	"sync"

	corev1 "k8s.io/api/core/v1"

	"issuer-migrate/internal/kube"
	"issuer-migrate/pkg/issuer"
)

// podFinding is a check about a pod. problem completes "pod NAMESPACE/NAME ".
func podFinding(id string, result issuer.Result, pod *corev1.Pod, problem, remedy string) issuer.Check {
	return issuer.Check{
		ID: id, Result: result, Subject: kube.Subject(pod), Owner: kube.Owner(pod),
		Message: "pod " + kube.Subject(pod) + " " + problem, Remedy: remedy,
	}
}

// inParallel calls do for each item, a few at a time, and returns the results in order.
func inParallel[T, R any](items []T, do func(T) R) []R {
	results := make([]R, len(items))
	slots := make(chan struct{}, 16)
	var group sync.WaitGroup
	for i, item := range items {
		slots <- struct{}{}
		group.Go(func() {
			defer func() { <-slots }()
			results[i] = do(item)
		})
	}
	group.Wait()
	return results
}
