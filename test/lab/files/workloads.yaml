# Stand-ins that treat their tokens as real programs do. See test/cmd/client.
apiVersion: v1
kind: Namespace
metadata: {name: {{.Namespace}}}
{{- range $name, $mode := .Clients}}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: {{$name}}, namespace: {{$.Namespace}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: {{$name}}, namespace: {{$.Namespace}}}
spec:
  replicas: 2
  selector:
    matchLabels: {app: {{$name}}}
  template:
    metadata:
      labels: {app: {{$name}}}
    spec:
      serviceAccountName: {{$name}}
      terminationGracePeriodSeconds: 2
      nodeSelector: {node-role.kubernetes.io/node: ""}
      topologySpreadConstraints:
      - topologyKey: kubernetes.io/hostname
        maxSkew: 1
        whenUnsatisfiable: DoNotSchedule
        labelSelector:
          matchLabels: {app: {{$name}}}
      containers:
      - name: client
        image: {{$.Client}}
        args: [-name={{$name}}, -mode={{$mode}}]
{{- end}}
