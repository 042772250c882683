package kube

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// crashLoop is how many restarts are more than the stumbles of a start.
const crashLoop = 3

// Statuses returns the statuses of a pod's init containers and containers.
func Statuses(pod *corev1.Pod) []corev1.ContainerStatus {
	return slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses)
}

// Restarts returns the sum of a pod's container restarts.
func Restarts(pod *corev1.Pod) int {
	sum := 0
	for _, status := range Statuses(pod) {
		sum += int(status.RestartCount)
	}
	return sum
}

// IsStuck reports whether a pod is unlikely to get Ready without help: a
// container keeps crashing, or can't be made.
func IsStuck(pod *corev1.Pod) bool {
	return slices.ContainsFunc(Statuses(pod), func(status corev1.ContainerStatus) bool {
		if waiting := status.State.Waiting; waiting != nil && slices.Contains([]string{"ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName"}, waiting.Reason) {
			return true
		}
		return !status.Ready && status.RestartCount >= crashLoop
	})
}

// Trouble says in a few words why a pod is not Ready.
func Trouble(pod *corev1.Pod) string {
	for _, status := range Statuses(pod) {
		if waiting := status.State.Waiting; waiting != nil && waiting.Reason != "PodInitializing" {
			return "container " + status.Name + " is waiting (" + waiting.Reason + ")"
		}
		if ended := status.State.Terminated; ended != nil && ended.ExitCode != 0 {
			return "container " + status.Name + " has ended (" + ended.Reason + ")"
		}
	}
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled && condition.Status == corev1.ConditionFalse {
			return "it can't be scheduled (" + condition.Message + ")"
		}
	}
	for _, status := range pod.Status.ContainerStatuses {
		if !status.Ready && status.State.Running != nil {
			return "container " + status.Name + " runs but is not ready"
		}
	}
	return "its phase is " + string(pod.Status.Phase)
}
