# The plain shape's only add-on. See test/cmd/calico.
apiVersion: v1
kind: ServiceAccount
metadata: {name: calico-node, namespace: kube-system}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: calico-cni-plugin, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: calico-node}
rules:
- apiGroups: [""]
  resources: [serviceaccounts/token]
  resourceNames: [calico-cni-plugin]
  verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: calico-node}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: calico-node}
subjects:
- {kind: ServiceAccount, name: calico-node, namespace: kube-system}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: calico-node
  namespace: kube-system
  labels: {k8s-app: calico-node}
spec:
  selector:
    matchLabels: {k8s-app: calico-node}
  updateStrategy:
    rollingUpdate: {maxUnavailable: 1}
  template:
    metadata:
      labels: {k8s-app: calico-node, kops.k8s.io/managed-by: kops}
    spec:
      serviceAccountName: calico-node
      priorityClassName: system-node-critical
      hostNetwork: true
      terminationGracePeriodSeconds: 1
      tolerations:
      - operator: Exists
      containers:
      - name: calico-node
        image: {{.Calico}}
        readinessProbe:
          tcpSocket: {port: 9099}
          periodSeconds: 1
        volumeMounts:
        - {name: cni-net-dir, mountPath: /host/etc/cni/net.d}
        - {name: lab, mountPath: /host/etc/lab, readOnly: true}
      volumes:
      - name: cni-net-dir
        hostPath: {path: /etc/cni/net.d}
      - name: lab
        hostPath: {path: /etc/lab}
