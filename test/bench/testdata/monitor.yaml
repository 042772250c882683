# A custom resource of the size of a ServiceMonitor.
apiVersion: example.com/v1
kind: Monitor
metadata:
  name: model
  labels:
    app.kubernetes.io/name: service
    app.kubernetes.io/managed-by: Helm
  annotations:
    meta.helm.sh/release-name: services
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: service, app.kubernetes.io/instance: production}
  endpoints:
  - port: metrics
    path: /metrics
    interval: 30s
    relabelings:
    - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
    - {action: drop, sourceLabels: [__name__], regex: go_gc_.*}
