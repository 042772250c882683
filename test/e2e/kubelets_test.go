//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"issuer-migrate/test/lab"
)

// unusualKubelets has a storage driver that knows kubelet's folder, and placeholders for one node. There are more of
// those than fit, so the node is full again as soon as a pod leaves. Any scheduled pod displaces one.
const unusualKubelets = `
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: ebs-csi-node, namespace: kube-system}
spec:
  selector:
    matchLabels: {app: ebs-csi-node}
  template:
    metadata:
      labels: {app: ebs-csi-node}
    spec:
      priorityClassName: system-node-critical
      terminationGracePeriodSeconds: 1
      tolerations:
      - operator: Exists
      containers:
      - name: ebs-plugin
        image: %[1]s
        command: [sleep, inf]
        volumeMounts:
        - {name: kubelet-dir, mountPath: %[2]s}
      volumes:
      - name: kubelet-dir
        hostPath: {path: %[2]s, type: Directory}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: placeholder}
value: -10
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: placeholder, namespace: default}
spec:
  replicas: %[3]d
  selector:
    matchLabels: {app: placeholder}
  template:
    metadata:
      labels: {app: placeholder}
    spec:
      priorityClassName: placeholder
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 1
      nodeSelector: {kubernetes.io/hostname: %[4]s}
      containers:
      - {name: pause, image: "%[1]s", command: [sleep, inf]}
`

// A whole migration where the probes can't go their usual way: kubelet's folder is
// elsewhere, the control plane's kubelet serves no logs, and one node has no room.
func TestUnusualKubelets(t *testing.T) {
	long(t)
	const rootDir, maxPods = "/var/lib/data/kubelet", 12
	spec := fmt.Sprintf("isolateMasters: true\nkubelet: {rootDir: %s, maxPods: %d}", rootDir, maxPods)
	inLab(t, lab.Options{SingleControlPlane: true, Spec: spec}, func(s *scenario) {
		full := s.lab.Workers()[0].ID
		s.apply(fmt.Sprintf(unusualKubelets, lab.BusyboxImage, rootDir, maxPods, full))
		s.kubectl("rollout", "status", "daemonset/ebs-csi-node", "--namespace", "kube-system", "--timeout=3m")
		wantUnusual := func() []corev1.Pod {
			s.Helper()
			server := s.lab.Servers()[0].ID
			s.wantText(s.try("kubectl", "logs", "--namespace", "kube-system", "kube-apiserver-"+server).Stderr, "MethodNotAllowed")
			for _, node := range []string{server, full} {
				s.on(node, "test -d "+rootDir+"/pods && test -z \"$(ls /var/lib/kubelet/pods 2>/dev/null)\"")
			}
			return s.awaitRunningOn(full, maxPods)
		}
		wantUnusual()

		oldToken := s.newToken()
		s.migrate(0, applyArgs()...)
		s.wantMigrated()
		s.wantReplacements(3)
		s.wantAccepted(oldToken, false)

		s.step("the full node was read from inside its system pods")
		var hosts []string
		for _, pod := range wantUnusual() {
			if len(pod.Status.EphemeralContainerStatuses) > 0 {
				hosts = append(hosts, strings.TrimSuffix(pod.GenerateName, "-"))
			}
		}
		if slices.Sort(hosts); !slices.Equal(hosts, []string{"calico-node", "ebs-csi-node"}) {
			s.Errorf("the probe ran in %q", hosts)
		}
		s.wantNoRejections(1000)
	})
}

// awaitRunningOn returns the running pods of a node, once there are so many.
func (s *scenario) awaitRunningOn(node string, count int) (pods []corev1.Pod) {
	s.Helper()
	s.eventually(3*time.Minute, func() error {
		list, err := s.lab.Client.CoreV1().Pods("").List(s.Context(), metav1.ListOptions{FieldSelector: "status.phase=Running,spec.nodeName=" + node})
		if err != nil {
			return err
		}
		if pods = list.Items; len(pods) != count {
			return fmt.Errorf("%s runs %d pods, want %d", node, len(pods), count)
		}
		return nil
	})
	return pods
}
