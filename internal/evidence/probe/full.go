package probe

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"path"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"

	"issuer-migrate/internal/kube"
)

// maxEphemeral keeps a pod small: its ephemeral containers stay listed for as long as it lives.
const maxEphemeral = 100

// readFullNode runs the script in ephemeral containers, which need no room of their own. They can mount
// only what their pod has, so they go into the system pods that have the two folders: in kOps, the
// EBS driver's and the CNI's.
func (r Runner) readFullNode(ctx context.Context, node string) (reading Reading) {
	options := metav1.ListOptions{FieldSelector: "status.phase=Running,spec.nodeName=" + node}
	agents, err := kube.Collect(ctx, r.Client.CoreV1().Pods("").List, options, func(pod *corev1.Pod) (*corev1.Pod, bool) {
		return pod, kube.IsDaemon(pod) && kube.IsSystem(pod, nil) && pod.DeletionTimestamp == nil && len(pod.Spec.EphemeralContainers) < maxEphemeral
	})
	if err != nil {
		return Reading{Err: fmt.Errorf("its pods can't be listed: %w", err)}
	}
	for _, folder := range []string{PodsFolder, CNIFolder} {
		reading.merge(r.readThrough(ctx, agents, folder))
	}
	return reading
}

// readThrough reads a folder from the first pod that has it. kOps' EBS driver mounts /var/lib/kubelet
// whatever kubelet's root directory is, so another driver may be the one.
func (r Runner) readThrough(ctx context.Context, agents []*corev1.Pod, folder string) Reading {
	for _, pod := range agents {
		volume, inside := mounting(pod, folder)
		if volume == "" {
			continue
		}
		mount := readOnly(volume)
		pods, cni := path.Join(mount.MountPath, inside), ""
		if folder == CNIFolder {
			pods, cni = cni, pods
		}
		reading := readInParts(func(uids string) (string, error) {
			return r.runInside(ctx, pod, mount, scriptCommand(pods, cni, string(pod.UID), uids))
		})
		if !errors.Is(reading.Err, errElsewhere) {
			return reading
		}
	}
	if folder == PodsFolder {
		folder = "kubelet's root directory"
	}
	return Reading{Err: fmt.Errorf("no system pod there that mounts %s can take an ephemeral container", folder)}
}

// mounting returns the pod's volume that is the folder or its parent, and where in that volume the folder is.
func mounting(pod *corev1.Pod, folder string) (volume, inside string) {
	for _, v := range pod.Spec.Volumes {
		switch {
		case v.HostPath == nil:
		case path.Clean(v.HostPath.Path) == folder:
			return v.Name, ""
		// CSI drivers give that name to kubelet's root directory, wherever it is.
		case path.Clean(v.HostPath.Path) == path.Dir(folder), folder == PodsFolder && v.Name == "kubelet-dir":
			return v.Name, path.Base(folder)
		}
	}
	return "", ""
}

func (r Runner) runInside(ctx context.Context, pod *corev1.Pod, mount corev1.VolumeMount, command []string) (string, error) {
	container := corev1.EphemeralContainerCommon{
		Name: Label + "-" + rand.String(8), Image: r.Image, ImagePullPolicy: corev1.PullIfNotPresent,
		// It can't be deleted, so it has to end by itself. The outer shell is process 1, which no signal from inside would end.
		Command:      slices.Concat([]string{"sh", "-c", `timeout -s KILL "$@"; exit`, "sh", strconv.Itoa(int(math.Ceil(r.Timeout.Seconds())))}, command),
		VolumeMounts: []corev1.VolumeMount{mount}, SecurityContext: rootReader(),
	}
	patch, err := json.Marshal(map[string]any{"spec": map[string]any{"ephemeralContainers": []any{container}}})
	if err != nil {
		return "", err
	}
	patchCtx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if _, err := r.Client.CoreV1().Pods(pod.Namespace).Patch(patchCtx, pod.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{}, "ephemeralcontainers"); err != nil {
		return "", fmt.Errorf("pod %s got no ephemeral container: %w", kube.Subject(pod), err)
	}
	return r.await(ctx, pod, container.Name)
}
