APIServerConfig:
  API:
    dns: {}
  ClusterDNSDomain: cluster.local
  KubeAPIServer:
    allowPrivileged: true
    anonymousAuth: false
    apiAudiences:
    - kubernetes.svc.default
    apiServerCount: 1
    authorizationMode: Node,RBAC
    bindAddress: 0.0.0.0
    serviceAccountIssuer: https://api.internal.lab.example.com
ClusterName: lab.example.com
FileAssets:
- content: |
    apiVersion: kubescheduler.config.k8s.io/v1
    clientConnection:
      kubeconfig: /var/lib/kube-scheduler/kubeconfig

    kind: KubeSchedulerConfiguration
  path: /var/lib/kube-scheduler/config.yaml
KubernetesVersion: 1.34.3
