package refresh

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"issuer-migrate/internal/check"
	"issuer-migrate/internal/kube"
	"issuer-migrate/pkg/issuer"
)

// CheckExclusion returns an error unless text is the NAMESPACE/NAME of a workload or a pod, or NAMESPACE/*.
func CheckExclusion(text string) error {
	namespace, name, _ := strings.Cut(text, "/")
	if len(validation.IsDNS1123Label(namespace)) > 0 || (name != "*" && len(validation.IsDNS1123Subdomain(name)) > 0) {
		return fmt.Errorf("%q names no workload: write NAMESPACE/NAME, as in shop/web, or NAMESPACE/* for a whole namespace", text)
	}
	return nil
}

func excludes(exclusion string, pod *corev1.Pod) bool {
	return exclusion == kube.Owner(pod) || exclusion == kube.Subject(pod) || exclusion == pod.Namespace+"/*"
}

func (r *run) isExcluded(pod *corev1.Pod) bool {
	names := func(exclusion string) bool { return excludes(exclusion, pod) }
	return slices.ContainsFunc(r.options.Exclude, names) || slices.ContainsFunc(r.options.Spare, names)
}

// checkExclusions stops the run for an exclusion that names no pod at all. After
// a typing error, the very workload that was to be spared would be evicted.
func (r *run) checkExclusions(ctx context.Context) error {
	for _, exclusion := range r.options.Exclude {
		namespace, _, _ := strings.Cut(exclusion, "/")
		matches, err := kube.Collect(ctx, r.client.CoreV1().Pods(namespace).List, metav1.ListOptions{}, func(pod *corev1.Pod) (struct{}, bool) {
			return struct{}{}, excludes(exclusion, pod)
		})
		if err != nil {
			return fmt.Errorf("listing the pods in %s: %w", namespace, err)
		}
		if len(matches) == 0 {
			r.record(issuer.Check{
				ID: check.RefreshExclude, Result: issuer.Fail, Subject: exclusion,
				Message: "--exclude " + exclusion + " names no pod, and no workload that has one",
				Remedy:  "Correct it or leave it out. `issuer-migrate tokens` shows the workloads' names.",
			})
		}
	}
	return nil
}
