package refresh

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes"

	"issuer-migrate/internal/check"
	"issuer-migrate/internal/kube"
	"issuer-migrate/pkg/issuer"
)

// CheckDrain finds the workloads that need consent before kops replaces these nodes: those with local
// data there, and those that are excluded. A DaemonSet's pod, like a static one, is part of its node.
func CheckDrain(ctx context.Context, client kubernetes.Interface, nodes, excluded []string) (issuer.Checks, error) {
	volumes, harms := volumeStats{client: client}, map[string]sets.Set[string]{}
	for _, node := range nodes {
		options := metav1.ListOptions{FieldSelector: kube.Unfinished + ",spec.nodeName=" + node}
		pods, err := kube.Collect(ctx, client.CoreV1().Pods(metav1.NamespaceAll).List, options, func(pod *corev1.Pod) (*corev1.Pod, bool) {
			owner := metav1.GetControllerOfNoCopy(pod)
			return pod.DeepCopy(), pod.DeletionTimestamp == nil && !kube.IsMirror(pod) && (owner == nil || owner.Kind != "DaemonSet")
		})
		if err != nil {
			return nil, fmt.Errorf("listing the pods on %s: %w", node, err)
		}
		for _, pod := range pods {
			stakes := stakesOf(pod, time.Now())
			found, _ := volumes.losses(ctx, node, pod.UID, stakes.emptyDirs, time.Minute)
			if found = append(found, stakes.losses...); slices.ContainsFunc(excluded, func(name string) bool { return excludes(name, pod) }) {
				found = append(found, "evict it in spite of --exclude")
			}
			if owner := kube.Owner(pod); len(found) > 0 {
				harms[owner] = harms[owner].Union(sets.New(found...))
			}
		}
	}
	var checks issuer.Checks
	for _, owner := range slices.Sorted(maps.Keys(harms)) {
		found := issuer.Found(check.RefreshDisruption, issuer.Fail, "%s has a pod beside an API server, and replacing that instance would %s", owner, strings.Join(sets.List(harms[owner]), "; and ")).
			WithRemedy("Move it to a worker, or consent with `--waive %s=%s`.", check.RefreshDisruption, owner).WithFix(issuer.Consent)
		found.Subject, found.Owner = owner, owner
		checks = append(checks, found)
	}
	return checks, nil
}
