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
)

// pod returns a probe, without a name. It bypasses the scheduler, so cordons
// don't keep it out. It has no priority class: kubelet would evict a workload to
// make room for a critical pod, and kOps' validation would wait for it.
func (r Runner) pod(kind Kind, node string, resources corev1.ResourceRequirements) *corev1.Pod {
	pod := &corev1.Pod{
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
				Name:            "probe",
				Image:           r.Image,
				ImagePullPolicy: corev1.PullIfNotPresent,
				Resources:       resources,
				SecurityContext: &corev1.SecurityContext{
					AllowPrivilegeEscalation: ptr.To(false),
					ReadOnlyRootFilesystem:   ptr.To(true),
					Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
					SeccompProfile:           &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
				},
			}},
		},
	}
	if kind == Node {
		asNodeProbe(pod)
	} else {
		asSandboxProbe(pod)
	}
	return pod
}

// asSandboxProbe has the pod do nothing, on the pod network. It meets the restricted Pod Security Standard.
func asSandboxProbe(pod *corev1.Pod) {
	c := &pod.Spec.Containers[0]
	c.Command = []string{"sh", "-c", ":"}
	c.SecurityContext.RunAsUser, c.SecurityContext.RunAsNonRoot = ptr.To[int64](65534), ptr.To(true)
}

// asNodeProbe has the pod run the script, on the host's network so that it needs no CNI.
func asNodeProbe(pod *corev1.Pod) {
	pod.Spec.HostNetwork = true
	c := &pod.Spec.Containers[0]
	// Kubelet expands $(NAME) in a command, and turns $$ into $.
	c.Command = []string{"sh", "-c", strings.ReplaceAll(script, "$", "$$"), "probe", "/host/pods", "/host/cni", "$(POD_UID)"}
	c.Env = []corev1.EnvVar{{
		Name:      "POD_UID",
		ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: "metadata.uid"}},
	}}
	// The token of a pod that sets runAsUser has mode 0600 and belongs to that user.
	c.SecurityContext.RunAsUser = ptr.To[int64](0)
	c.SecurityContext.Capabilities.Add = []corev1.Capability{"DAC_READ_SEARCH"}
	// SELinux keeps an ordinary container from the host's files and from other pods'.
	// kOps gives the same label to its own add-ons. Nodes without SELinux ignore it.
	c.SecurityContext.SELinuxOptions = &corev1.SELinuxOptions{Type: "spc_t", Level: "s0"}
	for _, folder := range []struct{ name, path string }{{"pods", PodsFolder}, {"cni", CNIFolder}} {
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{
			Name:         folder.name,
			VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: folder.path}},
		})
		c.VolumeMounts = append(c.VolumeMounts, corev1.VolumeMount{
			Name: folder.name, MountPath: "/host/" + folder.name,
			ReadOnly: true, RecursiveReadOnly: ptr.To(corev1.RecursiveReadOnlyIfPossible),
		})
	}
}
