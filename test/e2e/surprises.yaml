# What TestProductionSurprises adds, in a namespace that it has made. The pods stay on one worker that the autoscaler leaves alone.
{{- define "deployment"}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: {{.}}, namespace: team}
spec:
  selector:
    matchLabels: {app: {{.}}}
{{- end}}

{{- define "pod"}}
  template:
    metadata:
      labels: {app: {{.}}}
{{- end}}

{{- define "spec"}}
    spec:
      terminationGracePeriodSeconds: 1
      nodeSelector: {kubernetes.io/hostname: {{.Node}}}
{{- end}}

{{- define "workloads"}}
{{template "deployment" "queue"}}
{{- template "pod" "queue"}}
{{- template "spec" .}}
      containers:
      - name: main
        image: {{.Busybox}}
        command: [sh, -c, "echo unsent >/spool/job; exec sleep inf"]
        volumeMounts: [{name: spool, mountPath: /spool}]
      volumes: [{name: spool, emptyDir: {}}]
---
apiVersion: v1
kind: Pod
metadata: {name: bare, namespace: team}
spec:
  terminationGracePeriodSeconds: 1
  nodeSelector: {kubernetes.io/hostname: {{.Node}}}
  containers:
  - {name: main, image: {{.Client}}, args: [-name=bare, -mode=once, -every=2s]}

{{template "deployment" "payments"}}
{{- template "pod" "payments"}}
{{- template "spec" .}}
      containers:
      - name: main
        image: {{.Busybox}}
        command: [sleep, inf]
        volumeMounts: [{name: vault, mountPath: /vault}]
      volumes:
      - {name: vault, projected: {sources: [{serviceAccountToken: {audience: vault, expirationSeconds: 86400, path: jwt}}]}}
{{- end}}

{{- define "pasted"}}
---
apiVersion: v1
kind: Secret
metadata: {name: in-secret, namespace: team}
stringData: {token: {{token "in-secret"}}}
{{template "deployment" "secret-user"}}
{{- template "pod" "secret-user"}}
{{- template "spec" .}}
      containers:
      - name: main
        image: {{.Client}}
        args: [-name=secret-user, -mode=once, -token=/ci/token, -every=2s]
        volumeMounts: [{name: ci, mountPath: /ci}]
      volumes: [{name: ci, secret: {secretName: in-secret}}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: in-configmap, namespace: team}
data: {settings.ini: "token = {{token "in-configmap"}}"}

{{template "deployment" "in-annotation"}}
{{- template "pod" "in-annotation"}}
      annotations: {token: {{token "in-annotation"}}}
{{- template "spec" .}}
      containers:
      - name: main
        image: {{.Client}}
        args: [-name=in-annotation, -mode=once, -token=/own/token, -every=2s]
        volumeMounts: [{name: own, mountPath: /own}]
      volumes:
      - {name: own, downwardAPI: {items: [{path: token, fieldRef: {fieldPath: "metadata.annotations['token']"}}]}}

{{template "deployment" "in-env"}}
{{- template "pod" "in-env"}}
{{- template "spec" .}}
      containers:
      - {name: main, image: {{.Busybox}}, command: [sleep, inf], env: [{name: TOKEN, value: {{token "in-env"}}}]}

{{template "deployment" "in-command"}}
  replicas: 0
{{- template "pod" "in-command"}}
{{- template "spec" .}}
      containers:
      - {name: main, image: {{.Busybox}}, command: [sh, -c, "TOKEN={{token "in-command"}} exec sleep inf"]}
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: in-args, namespace: team}
spec:
  schedule: "0 0 29 2 *"
  jobTemplate:
    spec:
      template:
        spec:
          restartPolicy: Never
          containers:
          - {name: main, image: {{.Busybox}}, command: ["true"], args: [--token={{token "in-args"}}]}
---
apiVersion: example.com/v1
kind: Monitor
metadata: {name: in-custom-resource, namespace: team}
spec: {endpoints: [{bearerToken: {{token "in-custom-resource"}}}]}
---
apiVersion: v1
kind: Secret
type: helm.sh/release.v1
metadata:
  name: sh.helm.release.v1.in-release.v1
  namespace: team
  labels: {owner: helm, name: in-release, version: "1", status: deployed}
stringData: {release: {{token "in-release" | release}}}
{{- end}}

{{- define "kinds"}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: monitors.example.com}
spec:
  group: example.com
  names: {kind: Monitor, plural: monitors}
  scope: Namespaced
  versions:
  - name: v1
    served: true
    storage: true
    schema:
      openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
{{- end}}
