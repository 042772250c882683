package probe

import (
	"math"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

// Label is the key of a probe's only label, so that no Service, budget or
// controller selects it by accident. Its value is the kind of probe.
const Label = "issuer-migrate-probe"

// Kind is a kind of probe.
type Kind string

// The kinds.
const (
	Node    Kind = "node"
	Sandbox Kind = "sandbox"
	// locate helps the node probe where kubelet has another root directory.
	locate Kind = "locate"
)

const (
	containerName = "probe"
	// locatorVolume follows the locator's own folder in a line of the mount table.
	locatorVolume = "/volumes/kubernetes.io~empty-dir/here "
)

// pod returns what all probes have in common, without a name. It bypasses the scheduler, so cordons
// don't keep it out. It has no priority class: kubelet would evict a workload to
// make room for a critical pod, and kOps' validation would wait for it.
func (r Runner) pod(kind Kind, node string, resources corev1.ResourceRequirements) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: r.Namespace,
			Labels:    map[string]string{Label: string(kind)},
			// A sidecar would never finish.
			Annotations: map[string]string{"sidecar.istio.io/inject": "false", "linkerd.io/inject": "disabled"},
		},
		Spec: corev1.PodSpec{
			NodeName:                      node,
			RestartPolicy:                 corev1.RestartPolicyNever,
			ActiveDeadlineSeconds:         ptr.To(int64(math.Ceil(r.Timeout.Seconds()))),
			TerminationGracePeriodSeconds: ptr.To[int64](0),
			AutomountServiceAccountToken:  ptr.To(false),
			EnableServiceLinks:            ptr.To(false),
			DNSPolicy:                     corev1.DNSDefault,
			Tolerations:                   []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
			Containers: []corev1.Container{{
				Name:            containerName,
				Image:           r.Image,
				ImagePullPolicy: corev1.PullIfNotPresent,
				Resources:       resources,
			}},
		},
	}
}

// sandboxProbe returns a pod that does nothing, on the pod network. It meets the restricted Pod Security Standard.
func (r Runner) sandboxProbe(node string, resources corev1.ResourceRequirements) *corev1.Pod {
	pod := r.pod(Sandbox, node, resources)
	c := &pod.Spec.Containers[0]
	c.Command, c.SecurityContext = []string{"sh", "-c", ":"}, confined()
	c.SecurityContext.RunAsUser, c.SecurityContext.RunAsNonRoot = ptr.To[int64](65534), ptr.To(true)
	return pod
}

// nodeProbe returns a pod that runs the script, on the host's network so that it needs no CNI.
// It reads those pods in the folder whose UIDs match the shell pattern.
func (r Runner) nodeProbe(node string, resources corev1.ResourceRequirements, podsFolder, uids string) *corev1.Pod {
	pod := r.pod(Node, node, resources)
	pod.Spec.HostNetwork = true
	c := &pod.Spec.Containers[0]
	c.Command, c.Env = scriptCommand("/host/pods", "/host/cni", "$(POD_UID)", uids), ownUID()
	c.SecurityContext = rootReader()
	mountHostPath(pod, "pods", podsFolder)
	mountHostPath(pod, "cni", CNIFolder)
	return pod
}

func scriptCommand(pods, cni, self, uids string) []string {
	// Kubelet expands $(NAME) in a command, and turns $$ into $.
	return []string{"sh", "-c", strings.ReplaceAll(script, "$", "$$"), "probe", pods, cni, self, uids, corev1.TerminationMessagePathDefault}
}

// locator returns a pod that finds its own volume in the host's mount table, and gives that line as its termination message.
// No API of kubelet tells its --root-dir.
func (r Runner) locator(node string, resources corev1.ResourceRequirements) *corev1.Pod {
	pod := r.pod(locate, node, resources)
	pod.Spec.HostNetwork = true
	pod.Spec.Volumes = []corev1.Volume{{Name: "here", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{Medium: corev1.StorageMediumMemory}}}}
	c := &pod.Spec.Containers[0]
	c.VolumeMounts = []corev1.VolumeMount{{Name: "here", MountPath: "/here"}}
	c.Command, c.Env = []string{"sh", "-c", "grep -m 1 -F '/pods/$(POD_UID)" + locatorVolume + "' /host/mounts >" + corev1.TerminationMessagePathDefault}, ownUID()
	c.SecurityContext = rootReader()
	mountHostPath(pod, "mounts", "/proc/1/mounts")
	return pod
}

func ownUID() []corev1.EnvVar {
	return []corev1.EnvVar{{Name: "POD_UID", ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: "metadata.uid"}}}}
}

func confined() *corev1.SecurityContext {
	return &corev1.SecurityContext{
		AllowPrivilegeEscalation: ptr.To(false),
		ReadOnlyRootFilesystem:   ptr.To(true),
		Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
		SeccompProfile:           &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
	}
}

func rootReader() *corev1.SecurityContext {
	s := confined()
	// The token of a pod that sets runAsUser has mode 0600 and belongs to that user.
	s.RunAsUser, s.RunAsNonRoot = ptr.To[int64](0), ptr.To(false)
	s.Capabilities.Add = []corev1.Capability{"DAC_READ_SEARCH"}
	// SELinux keeps an ordinary container from the host's files and from other pods'.
	// kOps gives the same label to its own add-ons. Nodes without SELinux ignore it.
	s.SELinuxOptions = &corev1.SELinuxOptions{Type: "spc_t", Level: "s0"}
	return s
}

func mountHostPath(pod *corev1.Pod, name, path string) {
	pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: path}}})
	pod.Spec.Containers[0].VolumeMounts = append(pod.Spec.Containers[0].VolumeMounts, readOnly(name))
}

// readOnly mounts a volume at /host/NAME.
func readOnly(name string) corev1.VolumeMount {
	return corev1.VolumeMount{Name: name, MountPath: "/host/" + name, ReadOnly: true, RecursiveReadOnly: ptr.To(corev1.RecursiveReadOnlyIfPossible)}
}
