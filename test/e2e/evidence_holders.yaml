# What TestEvidenceHolders plants, in a namespace that it has made with the Secret "ci".
{{- define "deployment"}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: {{.}}, namespace: planted}
spec:
  selector:
    matchLabels: {app: {{.}}}
  template:
    metadata:
      labels: {app: {{.}}}
    spec:
      terminationGracePeriodSeconds: 1
{{- end}}
{{- range .Accounts}}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: {{.}}, namespace: planted}
{{- end}}

{{template "deployment" "reads-once"}}
      containers:
      - {name: main, image: {{.Client}}, args: [-name=reads-once, -mode=once, -every=1s]}

{{template "deployment" "custom-path"}}
      securityContext: {runAsUser: 1000, runAsNonRoot: true}
      containers:
      - name: main
        image: {{.Client}}
        args: [-name=custom-path, -token=/vault/jwt, -every=1s]
        volumeMounts: [{name: own, mountPath: /vault}]
      volumes:
      - {name: own, projected: {sources: [{serviceAccountToken: {path: jwt, expirationSeconds: 86400}}]}}

{{template "deployment" "sub-path"}}
      containers:
      - name: main
        image: {{.Client}}
        args: [-name=sub-path, -token=/jwt, -every=1s]
        volumeMounts: [{name: own, mountPath: /jwt, subPath: jwt}]
      volumes:
      - {name: own, projected: {sources: [{serviceAccountToken: {path: jwt, expirationSeconds: 86400}}]}}

{{template "deployment" "pasted"}}
      containers:
      - name: main
        image: {{.Holder}}
        args: [-name=pasted, -kubeconfig=/ci/kubeconfig]
        volumeMounts: [{name: ci, mountPath: /ci}]
      volumes:
      - {name: ci, secret: {secretName: ci}}

{{template "deployment" "minter"}}
      serviceAccountName: minter
      containers:
      - {name: main, image: {{.Holder}}, args: [-name=minter, -mint-for=app]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: minter, namespace: planted}
rules:
- {apiGroups: [""], resources: [serviceaccounts/token], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: minter, namespace: planted}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: minter}
subjects: [{kind: ServiceAccount, name: minter}]

{{template "deployment" "budgeted"}}
      containers:
      - {name: main, image: {{.Client}}, args: [-name=budgeted, -mode=once, -every=1s]}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: budgeted, namespace: planted}
spec:
  maxUnavailable: 0
  selector:
    matchLabels: {app: budgeted}
---
apiVersion: v1
kind: Pod
metadata: {name: bare, namespace: planted}
spec:
  terminationGracePeriodSeconds: 1
  containers:
  - {name: main, image: {{.Client}}, args: [-name=bare, -mode=once, -every=1s]}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: multus, namespace: planted}
spec:
  selector:
    matchLabels: {app: multus}
  template:
    metadata:
      labels: {app: multus}
    spec:
      serviceAccountName: multus
      terminationGracePeriodSeconds: 1
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchFields: [{key: metadata.name, operator: In, values: [{{.MultusNode}}]}]
      containers:
      - name: main
        image: {{.Holder}}
        args: [-name=multus, -copy-to=/host/multus.d/multus.kubeconfig]
        volumeMounts: [{name: cni, mountPath: /host}]
      volumes:
      - {name: cni, hostPath: {path: /etc/cni/net.d}}

# None of what follows may block.
---
apiVersion: v1
kind: Secret
metadata:
  name: legacy
  namespace: planted
  annotations: {kubernetes.io/service-account.name: legacy}
type: kubernetes.io/service-account-token

{{template "deployment" "legacy-only"}}
      automountServiceAccountToken: false
      containers:
      - name: main
        image: {{.Client}}
        args: [-name=legacy-only, -mode=once, -every=1s]
        volumeMounts: [{name: legacy, mountPath: /var/run/secrets/kubernetes.io/serviceaccount}]
      volumes:
      - {name: legacy, secret: {secretName: legacy}}

{{template "deployment" "legacy-beside"}}
      containers:
      - name: main
        image: {{.Client}}
        args: [-name=legacy-beside, -mode=once, -token=/legacy/token, -every=1s]
        volumeMounts: [{name: legacy, mountPath: /legacy}]
      volumes:
      - {name: legacy, secret: {secretName: legacy}}

{{template "deployment" "orphan"}}
      serviceAccountName: orphan
      containers:
      - {name: main, image: {{.Busybox}}, command: [sleep, inf]}
---
apiVersion: batch/v1
kind: Job
metadata: {name: finished, namespace: planted}
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
      - {name: main, image: {{.Busybox}}, command: ["true"]}
