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

// storageDriver takes its name, its image and the folder that it takes for kubelet's.
const storageDriver = `
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: %[1]s, namespace: kube-system}
spec:
  selector:
    matchLabels: {app: %[1]s}
  template:
    metadata:
      labels: {app: %[1]s}
    spec:
      priorityClassName: system-node-critical
      terminationGracePeriodSeconds: 1
      tolerations:
      - operator: Exists
      containers:
      - name: plugin
        image: %[2]s
        command: [sleep, inf]
        volumeMounts:
        - {name: kubelet-dir, mountPath: %[3]s}
      volumes:
      - name: kubelet-dir
        hostPath: {path: %[3]s, type: DirectoryOrCreate}
`

// placeholders are for one node. There are more of them than fit, so the node
// is full again as soon as a pod leaves. Any scheduled pod displaces one.
const placeholders = `
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: placeholder}
value: -10
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: placeholder, namespace: default}
spec:
  replicas: %[2]d
  selector:
    matchLabels: {app: placeholder}
  template:
    metadata:
      labels: {app: placeholder}
    spec:
      priorityClassName: placeholder
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 1
      nodeSelector: {kubernetes.io/hostname: %[3]s}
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
		// kOps' own driver has the default folder, whatever rootDir says.
		for driver, folder := range map[string]string{"ebs-csi-node": "/var/lib/kubelet", "efs-csi-node": rootDir} {
			s.apply(fmt.Sprintf(storageDriver, driver, lab.BusyboxImage, folder))
			s.kubectl("rollout", "status", "daemonset/"+driver, "--namespace", "kube-system", "--timeout=3m")
		}
		s.apply(fmt.Sprintf(placeholders, lab.BusyboxImage, maxPods, full))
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
		if slices.Sort(hosts); !slices.Equal(hosts, []string{"calico-node", "ebs-csi-node", "efs-csi-node"}) {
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
