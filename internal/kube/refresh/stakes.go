package refresh

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"issuer-migrate/internal/kube"
)

// The annotations by which a pod tells the cluster autoscaler and Karpenter whether they may evict it.
const (
	safeToEvict        = "cluster-autoscaler.kubernetes.io/safe-to-evict"
	safeToEvictVolumes = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"
	doNotDisrupt       = "karpenter.sh/do-not-disrupt"
	// doNotEvict is what older releases of Karpenter read.
	doNotEvict = "karpenter.sh/do-not-evict"
)

// meshContainers are what service meshes add to a pod. Their volumes hold sockets, certificates and configuration.
var meshContainers = []string{
	"istio-proxy", "istio-init", "istio-validation",
	"linkerd-proxy", "linkerd-init",
	"kuma-sidecar", "kuma-init",
	"consul-dataplane", "consul-connect-inject-init",
}

// stakes is what a pod has to lose by an eviction, as far as the pod itself shows.
type stakes struct {
	// exempt is true for a pod that may be evicted unasked, even as an only replica.
	exempt bool
	// harms each complete "evicting it would ". losses are those of them that cost data.
	harms, losses []string
	// emptyDirs are harms unless they are empty.
	emptyDirs []string
}

func stakesOf(pod *corev1.Pod, now time.Time) (s stakes) {
	// A pod with no node has never run.
	if kube.IsKopsAddon(pod) || pod.Spec.NodeName == "" {
		return stakes{exempt: true}
	}
	for _, key := range []string{safeToEvict, doNotDisrupt, doNotEvict} {
		if protects(pod, key, now) {
			s.harms = append(s.harms, fmt.Sprintf("go against the annotation %s=%s", key, pod.Annotations[key]))
		}
	}
	if len(s.harms) == 0 && pod.Annotations[safeToEvict] == "true" {
		return stakes{exempt: true}
	}
	safe := strings.Split(pod.Annotations[safeToEvictVolumes], ",")
	for i := range pod.Spec.Volumes {
		switch v := &pod.Spec.Volumes[i]; {
		case slices.Contains(safe, v.Name) || isMeshVolume(pod, v.Name):
		case v.EmptyDir != nil:
			s.emptyDirs = append(s.emptyDirs, v.Name)
		case v.Ephemeral != nil || isScratch(v) && kube.Writes(pod, v.Name):
			// Its driver counts the files of the file system itself, so it never shows as empty.
			s.losses = append(s.losses, "erase the ephemeral volume "+v.Name)
		}
	}
	s.harms = append(s.harms, s.losses...)
	return s
}

// protects reports whether an annotation forbids the pod's eviction. Karpenter has
// no value that allows one: it reads any other as if the annotation were absent.
func protects(pod *corev1.Pod, key string, now time.Time) bool {
	value := pod.Annotations[key]
	if key == safeToEvict {
		return value == "false" || value == "on-completion"
	}
	if lasts, err := time.ParseDuration(value); err == nil && lasts > 0 && key == doNotDisrupt {
		return pod.Status.StartTime == nil || now.Sub(pod.Status.StartTime.Time) < lasts
	}
	return value == "true"
}

// isScratch reports whether a volume is of another kind that can be written, and ends with its pod.
func isScratch(v *corev1.Volume) bool {
	return v.GitRepo != nil || v.CSI != nil && !ptr.Deref(v.CSI.ReadOnly, false)
}

// isMeshVolume reports whether a mesh's containers mount the volume, and no others do.
func isMeshVolume(pod *corev1.Pod, volume string) (mounted bool) {
	for _, containers := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range containers {
			if !slices.ContainsFunc(containers[i].VolumeMounts, func(m corev1.VolumeMount) bool { return m.Name == volume }) {
				continue
			}
			if mounted = slices.Contains(meshContainers, containers[i].Name); !mounted {
				return false
			}
		}
	}
	return mounted
}
