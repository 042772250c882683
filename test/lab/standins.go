package lab

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"issuer-migrate/test/lab/workload"
)

// healthPort is where a stand-in answers the checks that the real image makes by running a program.
const healthPort = 9099

// cloudController names kOps' add-on, its pods and their container.
const cloudController = "aws-cloud-controller-manager"

// silentContainers are those of kOps' add-ons whose real programs have a token and never call the API.
var silentContainers = []string{"node-cache", "node-driver-registrar", "liveness-probe"}

// swapPrograms replaces the programs of an add-on's pod, which reports its requests under name.
// Where it is scheduled, its account, its security contexts and the timing of its checks stay as kOps rendered them.
func (l *Lab) swapPrograms(name string, pod *corev1.PodSpec) error {
	for i := range pod.InitContainers {
		setProgram(&pod.InitContainers[i], Image("addon"), "-exit")
	}
	for i := range pod.Containers {
		c := &pod.Containers[i]
		switch c.Name {
		case "coredns":
			script, err := render("coredns.sh", workload.LabURL)
			if err != nil {
				return err
			}
			c.Image, c.Command = BusyboxImage, []string{"sh", "-c", script, "sh"}
			mountHostPath(pod, c, l.tools["coredns"], "/coredns")
		case "calico-node":
			// With kOps' 0 the pod is gone before its program, whose last call would be refused whatever the issuer.
			pod.TerminationGracePeriodSeconds = new(int64(1))
			setProgram(c, Image("calico"))
			redirectProbes(c)
			mountHostPath(pod, c, "/etc/lab", "/host/etc/lab")
		case webhook:
			c.Image = Image(webhook) // the real program, with kOps' command
		case "cert-manager-controller", "cert-manager-cainjector", "cert-manager-webhook":
			setProgram(c, Image("certmanager"), append(portArgs(redirectProbes(c)), strings.TrimPrefix(c.Name, "cert-manager-"))...)
		default:
			setProgram(c, Image("addon"), addonArgs(name, c.Name, redirectProbes(c))...)
			if l.options.Addons && awsContainers[name] == c.Name {
				callAWS(pod, c)
			}
		}
	}
	// A machine shares these folders with the host, and may not write there.
	for _, volume := range pod.Volumes {
		if host := volume.HostPath; host != nil && hasAnyPrefix(host.Path, "/opt/", "/lib/", "/sys/") {
			host.Path, host.Type = "/var/lib/lab"+host.Path, new(corev1.HostPathDirectoryOrCreate)
		}
	}
	return nil
}

func portArgs(ports []string) (args []string) {
	for _, port := range ports {
		args = append(args, "-port="+port)
	}
	return args
}

func addonArgs(name, container string, ports []string) []string {
	args := portArgs(ports)
	if !slices.Contains(silentContainers, container) {
		args = append(args, "-name="+name)
	}
	if container == "calico-kube-controllers" {
		args = append(args, "-fragile", "-every=1s")
	}
	if container == cloudController {
		args = append(args, "-mint=node-controller", "-mint=service-controller")
	}
	return args
}

func setProgram(c *corev1.Container, image string, args ...string) {
	c.Image, c.Command, c.Args = image, nil, args
	c.Lifecycle = nil // its hooks run programs of the real image
}

// redirectProbes points a container's checks at its stand-in, and returns the ports on which that has to answer.
func redirectProbes(c *corev1.Container) (ports []string) {
	for _, probe := range []*corev1.Probe{c.StartupProbe, c.LivenessProbe, c.ReadinessProbe} {
		if probe == nil {
			continue
		}
		port := intstr.FromInt32(healthPort)
		if probe.HTTPGet != nil {
			port = probe.HTTPGet.Port
		}
		if i := slices.IndexFunc(c.Ports, func(p corev1.ContainerPort) bool { return p.Name == port.String() }); i >= 0 {
			port = intstr.FromInt32(c.Ports[i].ContainerPort)
		}
		probe.ProbeHandler = corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Port: port}}
		ports = append(ports, port.String())
	}
	slices.Sort(ports)
	return slices.Compact(ports)
}

func mountHostPath(pod *corev1.PodSpec, c *corev1.Container, host, inside string) {
	pod.Volumes = append(pod.Volumes, corev1.Volume{Name: "lab", HostPath: &corev1.HostPathVolumeSource{Path: host}})
	c.VolumeMounts = append(c.VolumeMounts, corev1.VolumeMount{Name: "lab", MountPath: inside, ReadOnly: true})
}

func hasAnyPrefix(text string, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(text, prefix) })
}
