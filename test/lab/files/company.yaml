{{- /* The production shape's workloads, as a company has them. */ -}}

{{define "deployment"}}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: {{.}}, namespace: shop}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: {{.}}, namespace: shop}
spec:
  selector:
    matchLabels: {app: {{.}}}
{{- end}}

{{define "pod"}}
  template:
    metadata:
      labels: {app: {{.}}}
    spec:
      serviceAccountName: {{.}}
      terminationGracePeriodSeconds: 2
{{- end}}

{{define "binding"}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: shop-{{.}}}
subjects:
- {kind: ServiceAccount, name: {{.}}, namespace: shop}
{{- end}}

# Most applications have a token and never use it.
{{template "deployment" "storefront"}}
  replicas: 3
{{- template "pod" "storefront"}}
      containers:
      - {name: app, image: {{.Busybox}}, command: [sleep, inf]}
{{template "deployment" "admin"}}
{{- template "pod" "admin"}}
      containers:
      - {name: app, image: {{.Busybox}}, command: [sleep, inf]}

# Nobody has noticed this one.
{{template "deployment" "broken"}}
{{- template "pod" "broken"}}
      containers:
      - {name: app, image: {{.Busybox}}, command: ["false"]}

# An operator that mints a token and keeps it in memory.
{{template "deployment" "operator"}}
{{- template "pod" "operator"}}
      containers:
      - {name: operator, image: {{.Holder}}, args: [-name=operator, -mint-for=default]}
{{template "binding" "operator"}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}

# A mesh's sidecar, with the token that Istio gives it.
{{template "deployment" "mesh"}}
{{- template "pod" "mesh"}}
      containers:
      - name: proxy
        image: {{.Client}}
        args: [-name=mesh, -mode=mesh, -token=/var/run/secrets/tokens/istio-token, -every=2s]
        volumeMounts:
        - {name: istio-token, mountPath: /var/run/secrets/tokens}
      volumes:
      - name: istio-token
        projected:
          sources:
          - serviceAccountToken: {audience: istio-ca, expirationSeconds: 43200, path: istio-token}
{{template "binding" "mesh"}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:auth-delegator"}

# Debian's python3-kubernetes.
{{template "deployment" "python"}}
{{- template "pod" "python"}}
      containers:
      - name: python
        image: {{.Busybox}}
        command: [/python/python3-kubernetes, -c, {{printf "%q" .Lister}}, "{{.Lab}}", shop]
        volumeMounts:
        - {name: python, mountPath: /python, readOnly: true}
      volumes:
      - name: python
        hostPath: {path: {{printf "%q" .Python}}}
{{template "binding" "python"}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: view}
---
# A database that elects its leader through the API.
apiVersion: v1
kind: ServiceAccount
metadata: {name: database, namespace: shop}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: database, namespace: shop}
spec:
  replicas: 3
  selector:
    matchLabels: {app: database}
  serviceName: database
{{- template "pod" "database"}}
      containers:
      - {name: database, image: {{.Client}}, args: [-name=database, -every=2s]}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: database, namespace: shop}
spec:
  minAvailable: 2
  selector:
    matchLabels: {app: database}
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: report, namespace: shop}
spec:
  schedule: "* * * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      template:
        spec:
          restartPolicy: Never
          containers:
          - {name: report, image: {{.Client}}, args: [-name=report, -every=0]}
---
apiVersion: batch/v1
kind: Job
metadata: {name: backfill, namespace: shop}
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
      - {name: backfill, image: {{.Busybox}}, command: [sleep, "86400"]}
