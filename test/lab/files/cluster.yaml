apiVersion: kops.k8s.io/v1alpha2
kind: Cluster
metadata:
  name: {{.Name}}
spec:
  {{- if .Zone}}
  api:
    dns: {}
  topology:
    dns:
      type: Private
  dnsZone: {{.Zone}}
  {{- else}}
  api:
    loadBalancer:
      class: Network
      type: Public
  topology:
    dns:
      type: None
  {{- end}}
  assets:
    fileRepository: {{.Assets}}
  authorization:
    rbac: {}
  channel: none
  cloudProvider: aws
  configBase: {{.StateStore}}/{{.Name}}
  etcdClusters:
  {{- range $name := .EtcdClusters}}
  - name: {{$name}}
    etcdMembers:
    {{- range $.Groups}}{{if eq .Role "Master"}}
    - name: {{.Zone}}
      instanceGroup: {{.Name}}
    {{- end}}{{end}}
  {{- end}}
  iam:
    legacy: false
  {{- if .AuditLog}}
  kubeAPIServer:
    auditLogPath: /var/log/kube-apiserver-audit.log
    auditLogMaxSize: 1
    auditLogMaxBackups: 100
    auditPolicyFile: /etc/kubernetes/audit/policy-config.yaml
  fileAssets:
  - name: audit-policy-config
    path: /etc/kubernetes/audit/policy-config.yaml
    roles: [ControlPlane, APIServer]
    content: |
      apiVersion: audit.k8s.io/v1
      kind: Policy
      omitStages: [RequestReceived]
      rules:
      - level: Metadata
  {{- end}}
  {{- if .Production}}
  kubeDNS:
    provider: CoreDNS
    nodeLocalDNS:
      enabled: true
  {{- end}}
  kubelet:
    anonymousAuth: false
  kubernetesApiAccess: [172.20.0.0/16]
  kubernetesVersion: {{.Kubernetes}}
  networkCIDR: 172.20.0.0/16
  networking:
    calico: {}
  nonMasqueradeCIDR: 100.64.0.0/10
  {{- with .DiscoveryStore}}
  serviceAccountIssuerDiscovery:
    discoveryStore: {{.}}
    enableAWSOIDCProvider: true
    additionalAudiences: [sts.amazonaws.com]
  {{- end}}
  sshAccess: [172.20.0.0/16]
  subnets:
  - {name: us-east-1a, zone: us-east-1a, cidr: 172.20.32.0/19, type: Public}
  - {name: us-east-1b, zone: us-east-1b, cidr: 172.20.64.0/19, type: Public}
  - {name: us-east-1c, zone: us-east-1c, cidr: 172.20.96.0/19, type: Public}
{{- range .Groups}}
---
apiVersion: kops.k8s.io/v1alpha2
kind: InstanceGroup
metadata:
  name: {{.Name}}
  labels:
    kops.k8s.io/cluster: {{$.Name}}
spec:
  role: {{.Role}}
  image: ami-1e749f67 # one of moto's
  machineType: t3.medium
  minSize: {{.Min}}
  maxSize: {{.Max}}
  {{- if $.GroupLabel}}
  nodeLabels:
    kops.k8s.io/instancegroup: {{.Name}}
  {{- end}}
  {{- if $.Production}}
  compressUserData: true
  {{- end}}
  subnets: [{{.Zone}}]
{{- end}}
