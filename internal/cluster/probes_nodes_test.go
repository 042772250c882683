package cluster

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"issuer-migrate/internal/evidence/probe"
	"issuer-migrate/internal/sleep"
	"issuer-migrate/internal/testcluster"
	"issuer-migrate/pkg/issuer"
)

// probeOutput is what the script prints for a node with one token.
const probeOutput = `pod uid {"iss":"https://old","sub":"system:serviceaccount:ns:sa"}` + "\nend"

func endWith(message string) corev1.ContainerState {
	return corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{Message: message}}
}

func packed(output string) string {
	var buffer bytes.Buffer
	writer := gzip.NewWriter(&buffer)
	_, _ = writer.Write([]byte(output)) // a buffer takes everything
	_ = writer.Close()
	return base64.StdEncoding.EncodeToString(buffer.Bytes())
}

func TestProbesOnUnusualNodes(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t)
	live, err := New(c.Config, nil)
	made(t)(nil, err)
	s, controlPlane := site{Cluster: c, verify: live}, c.Servers[0].Node
	c.StartKubelet(t, controlPlane).NoDebugging.Store(true)
	c.AddNode(t, "worker")
	kubelet := c.StartKubelet(t, "worker")
	read := func(t *testing.T, node string) probe.Reading {
		return live.probeRunner(Probes{Image: "busybox", Timeout: 30 * time.Second}, "").Read(t.Context(), []string{node})[node]
	}

	t.Run("another root directory", func(t *testing.T) {
		defer s.playKubelets(t, func(pod *corev1.Pod) {
			switch folder := pod.Spec.Volumes[0].HostPath; {
			case folder == nil:
				setState(pod, endWith("tmpfs /mnt/k/pods/"+string(pod.UID)+"/volumes/kubernetes.io~empty-dir/here tmpfs rw 0 0\n"))
				return
			case folder.Path == "/mnt/k/pods":
				kubelet.Log(pod, false, time.Now(), probeOutput)
			default:
				kubelet.Log(pod, false, time.Now(), "elsewhere\nend")
			}
			succeed(pod)
		})()
		if got := read(t, "worker"); got.Err != nil || len(got.Pods) != 1 {
			t.Errorf("got %+v", got)
		}
	})

	t.Run("isolateMasters", func(t *testing.T) {
		defer s.playKubelets(t, func(pod *corev1.Pod) {
			switch command := pod.Spec.Containers[0].Command; {
			case pod.Spec.NodeName != controlPlane:
				succeed(pod)
			case !pod.Spec.HostNetwork: // it never starts
			case slices.Contains(command, "*"):
				setState(pod, endWith(packed(probeOutput)[8:])) // the end of a message that is too long
			default:
				setState(pod, endWith(packed(strings.Replace(probeOutput, "uid", string(pod.UID), 1))))
			}
		})()
		if got := read(t, controlPlane); got.Err != nil || len(got.Pods) != 4 {
			t.Errorf("got %+v", got)
		}
		wantFindings(t, live.Sandboxes(t.Context(), Probes{Timeout: 30 * time.Second}), "nodes.sandbox", map[string]string{"": "pass: (1), leaving out the isolated control plane"})

		addon := c.AddPod(t, testcluster.Pod(metav1.NamespaceSystem, "kops-controller", controlPlane))
		servers, err := live.Servers(t.Context())
		made(t)(nil, err)
		wantFindings(t, live.System(t.Context(), servers, nil, nil), "system.logs", map[string]string{"": "warn: 1 system pod were not read"})
		made(t)(nil, c.Client.CoreV1().Pods(addon.Namespace).Delete(t.Context(), addon.Name, *metav1.NewDeleteOptions(0)))
	})

	t.Run("a full node", func(t *testing.T) {
		defer s.playKubelets(t, func(pod *corev1.Pod) {
			if setState(pod, endWith(packed(probeOutput))); pod.Spec.NodeName == "worker" {
				pod.Status = corev1.PodStatus{Phase: corev1.PodFailed, Reason: "OutOfpods", QOSClass: pod.Status.QOSClass}
			}
		})()
		agent := func(namespace, name, folder string) {
			pod := testcluster.Pod(namespace, name, "worker")
			pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "DaemonSet", Name: name, UID: "u", Controller: new(true)}}
			pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: "host", VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: folder}}})
			c.AddPod(t, pod)
		}
		preflight := func() issuer.Checks { return live.Permissions(t.Context(), Needs{TryProbes: true, StartProbes: true}) }
		agent("an-application", "backup", "/var/lib/kubelet")
		wantFindings(t, preflight(), "probes.admitted", map[string]string{"worker": "fail: no system pod there that mounts kubelet's root directory"})

		agent(metav1.NamespaceSystem, "ebs-csi-node", "/var/lib/kubelet")
		agent(metav1.NamespaceSystem, "a-misled-driver", "/var/lib/kubelet")
		agent(metav1.NamespaceSystem, "aws-node", "/etc/cni/net.d")
		var group sync.WaitGroup
		t.Cleanup(group.Wait)
		for name, folder := range map[string]string{"a-misled-driver": "/host/host/pods", "ebs-csi-node": "/host/host/pods", "aws-node": "/host/host"} {
			group.Go(func() {
				for pods := c.Client.CoreV1().Pods(metav1.NamespaceSystem); sleep.For(t.Context(), 200*time.Millisecond) == nil; {
					pod, err := pods.Get(t.Context(), name, metav1.GetOptions{})
					if err != nil || len(pod.Spec.EphemeralContainers) == len(pod.Status.EphemeralContainerStatuses) {
						continue
					}
					pod.Status.EphemeralContainerStatuses = nil
					for _, container := range pod.Spec.EphemeralContainers {
						if !slices.Contains(container.Command, folder) || !container.VolumeMounts[0].ReadOnly {
							t.Errorf("%s got %+v", name, container)
						}
						pod.Status.EphemeralContainerStatuses = append(pod.Status.EphemeralContainerStatuses, corev1.ContainerStatus{Name: container.Name, State: endWith("")})
					}
					output := strings.Replace(probeOutput, "uid", name, 1)
					if name == "a-misled-driver" {
						output = "elsewhere\n"
					}
					kubelet.Log(pod, false, time.Now(), output)
					_, _ = pods.UpdateStatus(t.Context(), pod, metav1.UpdateOptions{}) // the next turn tries again
				}
			})
		}
		if got := read(t, "worker"); got.Err != nil || len(got.Pods) != 2 {
			t.Errorf("got %+v", got)
		}
		wantFindings(t, preflight(), "probes.admitted", map[string]string{"": "pass: tried on 2 nodes"})
	})

	t.Run("a Windows node is refused beforehand", func(t *testing.T) {
		node := testcluster.Node("windows")
		node.Labels[corev1.LabelOSStable] = "windows"
		made(t)(c.Client.CoreV1().Nodes().Create(t.Context(), node, metav1.CreateOptions{}))
		wantFindings(t, live.Permissions(t.Context(), Needs{TryProbes: true}), "probes.admitted", map[string]string{"windows": "fail: runs Windows"})
	})
}
